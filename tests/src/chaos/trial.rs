//! The line under test, and what is required of it.

use std::time::Duration;

use plantmesh_core::report::{DeploymentReport, Outcome};
use plantmesh_judges::{Promise, resume_bound};
use plantmesh_mesh::Timing;

use super::{Report, Witness};
use crate::{Cluster, INTERVAL, KEEP_ALIVE, Line, Message, Network, Node, wait_for};

const TIMING: Timing = Timing::Standard;
/// Deployments switch between this and [`INTERVAL`], so each replaces the running writer group.
const OTHER_INTERVAL: Duration = Duration::from_millis(20);

pub struct Trial {
    pub line: Line,
    pub network: Network,
    pub witness: Witness,
    pub report: Report,
    interval: Duration,
    revision: String,
    token: u64,
    /// The promise that is broken if the present wait or assertion fails.
    at_stake: Option<Promise>,
}

impl Trial {
    pub fn start() -> Self {
        let mut network = Network::create();
        let nodes = ["a", "b", "c"].map(|name| Node::new(name, &network.add_machine()));
        let cluster = Cluster::form(nodes.into(), &TIMING.to_string());
        let line = Line::multicast_around(cluster, network.add_machine());
        let witness = Witness::new(&line.cluster, OTHER_INTERVAL);
        let revision = line.cluster.deploy(&line.plant_file(INTERVAL)).revision;
        let resume_bound = resume_bound(TIMING.ttl(), OTHER_INTERVAL, KEEP_ALIVE);
        let report = Report { resume_bound, ..Report::default() };
        let (interval, token, at_stake) = (INTERVAL, 0, None);
        let mut trial =
            Self { line, network, witness, report, interval, revision, token, at_stake };
        trial.require_recovery();
        trial
    }

    /// A panic in `check` counts against the promise.
    pub fn require<T>(&mut self, promise: Promise, check: impl FnOnce(&mut Self) -> T) -> T {
        self.at_stake = Some(promise);
        let result = check(self);
        self.at_stake = None;
        self.witness.findings.checked(promise);
        result
    }

    /// Names the promise behind a panic. A node that has ended explains any other failure.
    pub fn blame(&mut self, panic: Option<&str>) {
        let now = self.witness.now();
        let mut running = self.line.cluster.nodes.iter_mut().filter(|node| node.is_running());
        let ended = running.find_map(|node| node.process().has_ended().then(|| node.name.clone()));
        if let Some(name) = ended {
            self.witness.findings.violated(Promise::NoCrash, now, format!("{name} has ended"));
        } else if let Some(promise) = self.at_stake {
            self.witness.findings.violated(promise, now, panic.unwrap_or("it failed").into());
        }
    }

    pub fn take_report(&mut self) -> Report {
        let messages = self.line.subscriber.messages();
        self.witness.hear(messages);
        let findings = std::mem::take(&mut self.witness.findings);
        Report { message_count: messages.len(), findings, ..std::mem::take(&mut self.report) }
    }

    /// Judges all that has arrived by now, and returns how many messages that is.
    pub fn catch_up(&mut self) -> usize {
        let messages = self.line.subscriber.catch_up();
        self.witness.hear(messages);
        messages.len()
    }

    /// Deploys the other revision. It times out while a node is out of reach, and must still win.
    pub fn deploy(&mut self, author: &str, deadline: &str) -> Outcome {
        self.interval = if self.interval == INTERVAL { OTHER_INTERVAL } else { INTERVAL };
        let file = self.line.plant_file(self.interval);
        self.require(Promise::P6, |trial| {
            let command = ["deploy", &file, "--deadline", deadline, "--json"];
            let report: DeploymentReport = trial.line.cluster[author].plantmesh(&command).json();
            assert!(matches!(report.outcome, Outcome::Sealed | Outcome::TimedOut), "{report:?}");
            assert_ne!(std::mem::replace(&mut trial.revision, report.revision), trial.revision);
            report.outcome
        })
    }

    /// Waits for a new message that `accept` likes, and returns its index.
    pub fn require_message(
        &mut self,
        promise: Promise,
        what: &str,
        accept: impl Fn(&Message) -> bool,
    ) -> usize {
        let start = self.catch_up();
        self.require(promise, |trial| {
            let found = || trial.line.subscriber.messages()[start..].iter().position(&accept);
            start + wait_for(what, found)
        })
    }

    /// No node has a majority since `cut_at`, so all support has run out one TTL later.
    pub fn require_silence(&mut self, cut_at: Duration) {
        self.require(Promise::P1, |trial| {
            let newest_first = trial.line.subscriber.catch_up().iter().rev();
            let late =
                newest_first.take_while(|m| trial.witness.arrival(m) > cut_at + TIMING.ttl());
            // One may have passed its lease check, and then waited for a CPU.
            let count = late.count();
            assert!(count <= 1, "{count} messages were sent without a majority");
        });
    }

    /// After a heal: a whole mesh on the newest revision, which publishes the PLC's present values.
    pub fn require_recovery(&mut self) {
        self.require(Promise::NoCrash, |trial| {
            trial.line.cluster.nodes.iter_mut().for_each(|node| node.process().assert_running());
        });
        self.require(Promise::Liveness, |trial| {
            trial.line.wait_for_fresh_values();
        });
        let statuses = self.require(Promise::P6, |trial| {
            let (nodes, revision) = (trial.line.cluster.nodes.iter(), Some(&trial.revision));
            Vec::from_iter(nodes.map(|node| {
                node.wait_for_status("the newest revision on every node", |status| {
                    status.revision.as_ref() == revision
                        && status.nodes.iter().all(|node| node.revision.as_ref() == revision)
                })
            }))
        });
        self.require(Promise::Liveness, |trial| {
            trial.line.cluster.wait_until_whole();
            trial.line.wait_for_fresh_values();
        });
        self.require(Promise::P1, |trial| {
            let leases = statuses.iter().flat_map(|status| &status.leases);
            let leases = leases.filter(|lease| lease.key.starts_with("lease/pubsub/"));
            let token = leases.map(|lease| lease.token).max().expect("no node knows of a lease");
            assert!(token >= trial.token, "the fencing token fell from {} to {token}", trial.token);
            trial.token = token;
        });
        self.catch_up();
    }
}
