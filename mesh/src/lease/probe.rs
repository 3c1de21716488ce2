//! A standby's search for proof that another epoch has lapsed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Epoch, Promise, drift, heartbeat_interval, majority_of};
use crate::NodeId;
use crate::host::Mono;
use crate::planted::Bug;

/// Answers to older queries are ignored. These span well over a TTL.
const ROUNDS_MAX: usize = 16;
/// Added when timing the next query, so that it does not arrive a moment too soon.
const SLACK: Duration = Duration::from_micros(500);

/// Make one only for an epoch that is committed: before that it may never have had support, and
/// a lack of promises would prove nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Probe {
    epoch: Epoch,
    /// For each query, by the time it was sent, the voters that had no live promise at that time.
    rounds: BTreeMap<Mono, BTreeSet<NodeId>>,
    /// When each voter is next worth asking.
    worth_asking: BTreeMap<NodeId, Mono>,
    lapsed: bool,
}

impl Probe {
    pub fn new(epoch: Epoch) -> Probe {
        let worth_asking = epoch.voters.iter().map(|voter| (*voter, Mono(0))).collect();
        Probe { epoch, rounds: BTreeMap::new(), worth_asking, lapsed: false }
    }

    pub fn epoch(&self) -> &Epoch {
        &self.epoch
    }

    /// Whether there was an instant at which the epoch had no support.
    pub fn has_lapsed(&self) -> bool {
        self.lapsed
    }

    /// Which voter is known to have had no live promise, at the time of which query.
    pub fn evidence(&self) -> impl Iterator<Item = (NodeId, Mono)> {
        self.rounds.iter().flat_map(|(asked, voters)| voters.iter().map(|voter| (*voter, *asked)))
    }

    /// The earliest time at which a query could find a lapse.
    pub fn due(&self) -> Mono {
        let mut times: Vec<Mono> = self.worth_asking.values().copied().collect();
        times.sort_unstable();
        let due = times.get(majority_of(times.len()) - 1).filter(|_| !self.lapsed);
        due.copied().unwrap_or(Mono::NEVER)
    }

    /// Notes that a query goes to every voter of the epoch, no earlier than `now`.
    pub fn ask(&mut self, now: Mono) {
        self.rounds.entry(now).or_default();
        if self.rounds.len() > ROUNDS_MAX {
            self.rounds.pop_first();
        }
        let retry = now + heartbeat_interval(self.epoch.ttl);
        self.worth_asking.values_mut().for_each(|time| *time = retry);
    }

    pub fn on_answer(&mut self, now: Mono, voter: NodeId, asked: Mono, promise: Promise) {
        let is_latest = self.rounds.last_key_value().is_some_and(|(time, _)| *time == asked);
        let (Some(without_promise), Some(worth_asking)) =
            (self.rounds.get_mut(&asked), self.worth_asking.get_mut(&voter))
        else {
            return;
        };
        // Rule 4: the voter read its clock at some point in the round trip. Only a promise that ran
        // out longer ago than all of it was surely over when the query was sent, and that is the
        // one instant that all the answers share.
        let round_trip = now - asked;
        let needed = if Bug::RoundTripIgnored.is_planted() {
            Duration::ZERO
        } else {
            round_trip + drift(round_trip)
        };
        let next = match promise {
            Promise::RanOut { ago } if ago > needed => {
                without_promise.insert(voter);
                self.lapsed |= without_promise.len() >= majority_of(self.epoch.voters.len());
                now
            }
            Promise::RanOut { ago } => now + (needed - ago) + SLACK,
            Promise::Live { left } => now + left.min(self.epoch.ttl) + SLACK,
        };
        if is_latest {
            *worth_asking = next;
        }
    }
}
