//! Hands what the subscriber received to the simulator's judge.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use plantmesh_judges::{Counter, Findings, Heard, StreamJudge, Stretch};

use crate::{Cluster, KEEP_ALIVE, Message};

/// It tells nodes apart by address, so each needs a machine of its own.
pub struct Witness {
    pub findings: Findings,
    judge: StreamJudge,
    /// On the wall clock, which stamps each arrival.
    start: Duration,
    /// The longest that is ever deployed.
    interval: Duration,
    names: BTreeMap<IpAddr, String>,
    /// Those that have sent nothing since they were frozen.
    frozen: BTreeSet<String>,
    heard_count: usize,
}

impl Witness {
    pub fn new(cluster: &Cluster, interval: Duration) -> Self {
        Self {
            findings: Findings::default(),
            judge: StreamJudge::default(),
            start: wall_clock(),
            interval,
            names: cluster.nodes.iter().map(|node| (node.listen.ip(), node.name.clone())).collect(),
            frozen: BTreeSet::new(),
            heard_count: 0,
        }
    }

    pub fn now(&self) -> Duration {
        wall_clock().saturating_sub(self.start)
    }

    pub fn arrival(&self, message: &Message) -> Duration {
        Duration::from_nanos(message.arrival_ns).saturating_sub(self.start)
    }

    /// Judges those of all the subscriber's messages that it has not yet heard.
    pub fn hear(&mut self, messages: &[Message]) {
        for message in &messages[self.heard_count..] {
            let sender = &self.names[&message.sender.ip()];
            let was_frozen = self.frozen.remove(sender);
            let publisher = || message.publisher_id.to_string();
            let writers = message.data_sets.iter().map(|set| {
                (Counter::Writer { publisher: publisher(), id: set.writer_id }, set.sequence)
            });
            let group = Counter::Group { publisher: publisher(), id: message.group_id };
            for (counter, number) in writers.chain([(group, message.sequence)]) {
                let heard = Heard {
                    at: self.arrival(message),
                    sender,
                    counter: &counter,
                    number,
                    has_bad_field: message.fields().any(|field| field.is_bad()),
                    was_frozen,
                    interval: self.interval,
                    keep_alive: KEEP_ALIVE,
                };
                self.judge.hear(&heard, &mut self.findings);
            }
        }
        self.heard_count = messages.len();
    }

    /// Allows the node one late message. All that it sent before must have been heard.
    pub fn note_frozen(&mut self, name: &str) {
        self.frozen.insert(name.to_owned());
    }

    /// The first writer's stream. The others are in the same datagrams.
    pub fn stretches(&self) -> Vec<Stretch> {
        self.judge.streams().into_iter().next().unwrap_or_default().stretches
    }
}

fn wall_clock() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}
