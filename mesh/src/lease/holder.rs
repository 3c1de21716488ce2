//! A node's own epoch: gathering support, noticing a lapse, and renewing.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::time::Duration;

use super::{Epoch, EpochId, LeaseCommand, LeaseTable, drift, majority_of};
use crate::NodeId;
use crate::host::Mono;
use crate::planted::Bug;

/// The right to act on every lease that the table gives this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Authority {
    pub epoch: EpochId,
    /// The first instant at which it may no longer act.
    pub until: Mono,
}

/// Each `now` must be read after whatever is passed with it has arrived, and each table must be
/// no older than the one before.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Holder {
    last_id: EpochId,
    ttl: Duration,
    /// The epoch that the table shows as current, while its support is unbroken.
    current: Option<Support>,
    /// The epoch that is to replace it.
    candidate: Option<Support>,
    candidate_proposed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Support {
    epoch: Epoch,
    /// When the latest heartbeat that each voter has answered was sent.
    promised: BTreeMap<NodeId, Mono>,
    /// `None` until a majority has been live at once.
    until: Option<Mono>,
}

impl Support {
    fn has_lapsed(&self, now: Mono) -> bool {
        self.until.is_some_and(|until| now >= until) && !Bug::LapseNotFinal.is_planted()
    }

    fn add_promise(&mut self, now: Mono, voter: NodeId, sent: Mono) {
        if !self.epoch.voters.contains(&voter) || sent > now {
            return;
        }
        let latest = self.promised.entry(voter).or_default();
        *latest = sent.max(*latest);
        let needed = majority_of(self.epoch.voters.len());
        let times = || self.promised.values().copied();
        let covered = times().filter(|time| times().filter(|t| t >= time).count() >= needed).max();
        let until = covered.map(|sent| sent + (self.epoch.ttl - drift(self.epoch.ttl)));
        if until.is_some_and(|until| until > now) {
            self.until = until;
        }
    }
}

impl Holder {
    pub fn new(node: NodeId, incarnation: u64, ttl: Duration) -> Holder {
        let last_id = EpochId { node, incarnation, serial: 0 };
        Holder { last_id, ttl, current: None, candidate: None, candidate_proposed: false }
    }

    /// Whether this run of the node made the epoch. A run inherits nothing from an earlier one,
    /// which for all it knows is a copy that is still alive: it must prove a lapse like anyone.
    pub fn made(&self, epoch: EpochId) -> bool {
        epoch.node == self.last_id.node && epoch.incarnation == self.last_id.incarnation
    }

    /// Takes in the time and the table. With `needed`, starts a new epoch if one is called for.
    pub fn observe(&mut self, now: Mono, table: &LeaseTable, needed: bool) {
        self.drop_lapsed(now);
        let committed = table.current_epoch(self.last_id.node);
        if self.candidate.as_ref().is_some_and(|support| Some(&support.epoch) == committed) {
            self.current = self.candidate.take();
            self.candidate_proposed = false;
        }
        self.current.take_if(|support| Some(&support.epoch) != committed);
        let is_spent = |support: &Support| {
            support.epoch.voters != *table.voters()
                || table.last_epoch(self.last_id.node) == Some(support.epoch.id)
        };
        if self.candidate.as_ref().is_some_and(is_spent) {
            self.drop_candidate();
        }
        let up_to_date = self.current.as_ref().is_some_and(|s| s.epoch.voters == *table.voters());
        let needed = needed || self.current.is_some();
        if needed && !up_to_date && self.candidate.is_none() && !table.voters().is_empty() {
            self.last_id.serial += 1;
            let epoch = Epoch { id: self.last_id, voters: table.voters().clone(), ttl: self.ttl };
            self.candidate = Some(Support { epoch, promised: BTreeMap::new(), until: None });
        }
    }

    /// The epochs to send heartbeats for.
    pub fn epochs(&mut self, now: Mono) -> impl Iterator<Item = &Epoch> {
        self.drop_lapsed(now);
        self.current.iter().chain(&self.candidate).map(|support| &support.epoch)
    }

    /// A voter has answered the heartbeat that was sent at `sent`.
    pub fn on_promise(&mut self, now: Mono, voter: NodeId, epoch: EpochId, sent: Mono) {
        self.drop_lapsed(now);
        let mut supports = self.current.iter_mut().chain(&mut self.candidate);
        if let Some(support) = supports.find(|support| support.epoch.id == epoch) {
            support.add_promise(now, voter, sent);
        }
    }

    /// The command that makes the candidate current, once a majority supports it. Asking counts as
    /// proposing it.
    pub fn proposal(&mut self, now: Mono, table: &LeaseTable) -> Option<LeaseCommand> {
        self.drop_lapsed(now);
        let supported = |support: &&Support| support.until.is_some_and(|until| now < until);
        let epoch = self.candidate.as_ref().filter(supported)?.epoch.clone();
        let command = match table.current_epoch(epoch.id.node) {
            Some(old) if self.made(old.id) => LeaseCommand::Renew { old: old.id, new: epoch },
            Some(_) => return None,
            None => LeaseCommand::Open { previous: table.last_epoch(epoch.id.node), epoch },
        };
        self.candidate_proposed = true;
        Some(command)
    }

    pub fn authority(&self, now: Mono) -> Option<Authority> {
        let current = self.current.as_ref()?;
        let mut until = current.until?;
        // Rule 2: the leases may belong to the candidate already, and be revoked with it.
        if self.renewal_is_pending() {
            until = until.min(self.candidate.as_ref()?.until?);
        }
        (now < until).then_some(Authority { epoch: current.epoch.id, until })
    }

    /// For the model check, which merges holders that differ only in the hour or in voters' names:
    /// everything but the [`promises`](Holder::promises), with times counted from `now`.
    pub fn outline(&self, now: Mono) -> impl Hash {
        let Holder { last_id, ttl, current, candidate, candidate_proposed } = self;
        let supports = [current, candidate].map(|support| {
            let Support { epoch, promised: _, until } = support.as_ref()?;
            Some((epoch, until.map(|until| until - now)))
        });
        (last_id, ttl, supports, candidate_proposed)
    }

    /// Which voter has answered for which epoch, and when that heartbeat was sent.
    pub fn promises(&self) -> impl Iterator<Item = (NodeId, EpochId, Mono)> {
        self.current.iter().chain(&self.candidate).flat_map(|support| {
            support.promised.iter().map(|(voter, sent)| (*voter, support.epoch.id, *sent))
        })
    }

    fn renewal_is_pending(&self) -> bool {
        self.candidate_proposed && !Bug::RenewalOnOldSupport.is_planted()
    }

    /// Rule 1: a standby may have seen the gap, so no later promise can close it.
    fn drop_lapsed(&mut self, now: Mono) {
        self.current.take_if(|support| support.has_lapsed(now));
        if self.candidate.as_ref().is_some_and(|support| support.has_lapsed(now)) {
            self.drop_candidate();
        }
    }

    fn drop_candidate(&mut self) {
        if self.renewal_is_pending() {
            self.current = None;
        }
        self.candidate = None;
        self.candidate_proposed = false;
    }
}
