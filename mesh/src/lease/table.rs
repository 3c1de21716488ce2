//! The strong records: epochs, leases and sequence ceilings, and the commands that change them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::NodeId;
use crate::planted::Bug;

/// Never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EpochId {
    pub node: NodeId,
    /// Drawn at random each time the node starts.
    #[serde(with = "postcard::fixint::le")]
    pub incarnation: u64,
    pub serial: u64,
}

/// One unbroken stretch of a node's life, as its voters see it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Epoch {
    pub id: EpochId,
    pub voters: BTreeSet<NodeId>,
    pub ttl: Duration,
}

/// An identity on the wire, with a sequence counter. No two leases claim the same one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Claim {
    pub name: String,
    /// How many numbers to reserve ahead.
    pub block: u64,
}

/// A lease that a node asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Want {
    pub key: String,
    pub claims: Vec<Claim>,
}

/// A claim as it was granted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grant {
    pub claim: Claim,
    /// The holder's first number.
    pub first: u64,
    /// How many numbers before `first` may never have been sent.
    pub skipped: u64,
    /// No other grant of this generation has it, not even one of the same lease.
    pub serial: u64,
}

/// How a lease came to its holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Origin {
    /// Nobody held it.
    Free,
    /// This node's support had lapsed.
    TakenFrom(NodeId),
    HandedOverBy(NodeId),
}

/// A lease belongs to its holder's current epoch: a renewal keeps it and a revocation ends it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lease {
    pub holder: NodeId,
    /// The fencing token: higher than that of every earlier lease, of any key.
    pub token: u64,
    pub grants: Vec<Grant>,
    pub origin: Origin,
}

/// How far a holder has counted, with one number per claim.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Usage {
    pub key: String,
    pub token: u64,
    pub next: Vec<u64>,
}

/// The end of a tenure whose last message has been sent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Transfer {
    pub usage: Usage,
    /// The successor and its claims. Without one that can take it, the lease is left free.
    pub to: Option<(NodeId, Vec<Claim>)>,
}

/// Each is a compare-and-swap: it does nothing if what it names has moved on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LeaseCommand {
    /// Starts an epoch for a node that has none, or whose `previous` one was revoked.
    Open {
        previous: Option<EpochId>,
        epoch: Epoch,
    },
    /// Replaces the current epoch, and keeps its leases and tokens.
    Renew {
        old: EpochId,
        new: Epoch,
    },
    /// Revokes the epochs that are proven to have lapsed, then grants `by` whatever is free.
    Acquire {
        lapsed: Vec<EpochId>,
        by: Option<EpochId>,
        wants: Vec<Want>,
    },
    /// Raises ceilings to a block above the numbers in use.
    Reserve(Vec<Usage>),
    Transfer(Vec<Transfer>),
    /// Names the voters of every epoch from now on.
    SetVoters(BTreeSet<NodeId>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct EpochRecord {
    epoch: Epoch,
    /// The record stays, so that a late copy of the command that opened it does nothing.
    revoked: bool,
}

/// Outlives every lease that claims it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Counter {
    /// No number from here up has been used.
    ceiling: u64,
    /// The number before this one is known to have been sent.
    sent: u64,
    claimed_by: Option<String>,
    /// The last lease that has let go of it, or was revoked.
    freed_by: Option<String>,
    /// Since a recovery nothing has been sent, and subscribers may have heard any number before.
    is_in_doubt: bool,
}

/// Who holds which lease, as the quorum has committed it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LeaseTable {
    voters: BTreeSet<NodeId>,
    epochs: BTreeMap<NodeId, EpochRecord>,
    leases: BTreeMap<String, Lease>,
    counters: BTreeMap<String, Counter>,
    last_token: u64,
    last_serial: u64,
}

/// A token's high bits count recoveries, so that it rises past all that a lost quorum gave out.
pub(super) const GENERATION_SHIFT: u32 = 44;

impl LeaseTable {
    /// The table of a new generation of the mesh, in which nobody holds anything.
    pub(crate) fn reborn(mut self, voter: NodeId) -> LeaseTable {
        for counter in self.counters.values_mut() {
            (counter.claimed_by, counter.freed_by, counter.is_in_doubt) = (None, None, true);
        }
        let last_token = (self.generation() + 1) << GENERATION_SHIFT;
        let (voters, counters) = (BTreeSet::from([voter]), self.counters);
        LeaseTable { voters, counters, last_token, ..LeaseTable::default() }
    }

    /// Drops the epochs of nodes that have left, unless a lease still rests on one.
    pub(crate) fn keep_epochs_of(&mut self, is_member: impl Fn(NodeId) -> bool) {
        self.epochs
            .retain(|node, _| is_member(*node) || self.leases.values().any(|l| l.holder == *node));
    }

    /// Rises with each recovery, and each restored backup.
    pub fn generation(&self) -> u64 {
        self.last_token >> GENERATION_SHIFT
    }

    pub fn voters(&self) -> &BTreeSet<NodeId> {
        &self.voters
    }

    /// The node's epoch, unless it was revoked.
    pub fn current_epoch(&self, node: NodeId) -> Option<&Epoch> {
        self.epochs.get(&node).filter(|record| !record.revoked).map(|record| &record.epoch)
    }

    /// The node's latest epoch, revoked or not.
    pub fn last_epoch(&self, node: NodeId) -> Option<EpochId> {
        self.epochs.get(&node).map(|record| record.epoch.id)
    }

    /// The current epochs that still rest on an earlier set of voters.
    pub fn outdated_epochs(&self) -> impl Iterator<Item = &Epoch> {
        let current = self.epochs.keys().filter_map(|node| self.current_epoch(*node));
        current.filter(|epoch| epoch.voters != self.voters)
    }

    pub fn lease(&self, key: &str) -> Option<&Lease> {
        self.leases.get(key)
    }

    pub fn leases(&self) -> impl Iterator<Item = (&String, &Lease)> {
        self.leases.iter()
    }

    /// No number of this claim from here up has been used.
    pub fn ceiling(&self, claim: &str) -> u64 {
        self.counters.get(claim).map_or(0, |counter| counter.ceiling)
    }

    /// The key of the lease that has the claim, or else had it last.
    pub fn last_claimant(&self, claim: &str) -> Option<&str> {
        self.counters.get(claim)?.claimed_by.as_deref().or_else(|| self.former_claimant(claim))
    }

    /// The key of the last lease that had the claim and has ended.
    pub fn former_claimant(&self, claim: &str) -> Option<&str> {
        self.counters.get(claim)?.freed_by.as_deref()
    }

    /// The leases that stand in the way of `want`, by its key or by one of its claims.
    pub fn blockers<'a>(&'a self, want: &'a Want) -> impl Iterator<Item = &'a Lease> {
        let claimants = want.claims.iter().filter_map(|claim| {
            self.counters.get(&claim.name).and_then(|counter| counter.claimed_by.as_ref())
        });
        std::iter::once(&want.key).chain(claimants).filter_map(|key| self.leases.get(key))
    }

    pub fn apply(&mut self, command: LeaseCommand) {
        match command {
            LeaseCommand::Open { previous, epoch } => {
                let node = epoch.id.node;
                if self.last_epoch(node) == previous && self.current_epoch(node).is_none() {
                    self.install(epoch);
                }
            }
            LeaseCommand::Renew { old, new } => {
                if self.is_current(old) && old.node == new.id.node {
                    self.install(new);
                }
            }
            LeaseCommand::Acquire { lapsed, by, wants } => self.acquire(&lapsed, by, wants),
            LeaseCommand::Reserve(usages) => {
                for usage in usages {
                    self.record(&usage, |counter, next, claim| {
                        counter.ceiling = counter.ceiling.max(next.saturating_add(claim.block));
                    });
                }
            }
            LeaseCommand::Transfer(transfers) => self.transfer(transfers),
            LeaseCommand::SetVoters(voters) => self.voters = voters,
        }
    }

    fn is_current(&self, id: EpochId) -> bool {
        self.current_epoch(id.node).is_some_and(|epoch| epoch.id == id)
    }

    fn install(&mut self, epoch: Epoch) {
        if epoch.voters == self.voters {
            self.epochs.insert(epoch.id.node, EpochRecord { epoch, revoked: false });
        }
    }

    fn acquire(&mut self, lapsed: &[EpochId], by: Option<EpochId>, wants: Vec<Want>) {
        let origin_of = |want| {
            self.blockers(want).next().map_or(Origin::Free, |lease| Origin::TakenFrom(lease.holder))
        };
        let origins: Vec<Origin> = wants.iter().map(origin_of).collect();
        for epoch in lapsed {
            // Rule 5: the proof of a lapse says nothing about the epoch that has replaced it.
            if self.is_current(*epoch) || Bug::RevokesAnyEpoch.is_planted() {
                self.revoke(epoch.node);
            }
        }
        if let Some(by) = by.filter(|by| self.is_current(*by)) {
            for (want, origin) in wants.into_iter().zip(origins) {
                self.grant(by.node, want, origin);
            }
        }
    }

    fn revoke(&mut self, node: NodeId) {
        if let Some(record) = self.epochs.get_mut(&node) {
            record.revoked = true;
        }
        let held = self.leases.iter().filter(|(_, lease)| lease.holder == node);
        for key in held.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.free(&key);
        }
    }

    fn free(&mut self, key: &str) -> Option<NodeId> {
        let lease = self.leases.remove(key)?;
        for grant in &lease.grants {
            if let Some(counter) = self.counters.get_mut(&grant.claim.name) {
                counter.freed_by = counter.claimed_by.take();
            }
        }
        Some(lease.holder)
    }

    fn grant(&mut self, holder: NodeId, want: Want, origin: Origin) {
        if self.current_epoch(holder).is_none() || self.blockers(&want).next().is_some() {
            return;
        }
        let Want { key, claims } = want;
        let grant = |claim: Claim| {
            let counter = self.counters.entry(claim.name.clone()).or_default();
            let first = counter.ceiling;
            counter.ceiling = first.saturating_add(claim.block);
            counter.claimed_by = Some(key.clone());
            let skipped =
                if counter.is_in_doubt { u64::MAX } else { first.saturating_sub(counter.sent) };
            self.last_serial += 1;
            Grant { claim, first, skipped, serial: self.last_serial }
        };
        let grants = claims.into_iter().map(grant).collect();
        self.last_token += 1;
        self.leases.insert(key, Lease { holder, token: self.last_token, grants, origin });
    }

    /// Notes what was sent and calls `update` for each claim, if the token is still the lease's.
    fn record(&mut self, usage: &Usage, update: impl Fn(&mut Counter, u64, &Claim)) -> bool {
        let lease = self.leases.get(&usage.key).filter(|lease| lease.token == usage.token);
        let Some(lease) = lease else { return false };
        for (grant, next) in lease.grants.iter().zip(&usage.next) {
            if let Some(counter) = self.counters.get_mut(&grant.claim.name) {
                if *next > grant.first {
                    (counter.sent, counter.is_in_doubt) = (counter.sent.max(*next), false);
                }
                update(counter, *next, &grant.claim);
            }
        }
        true
    }

    fn transfer(&mut self, transfers: Vec<Transfer>) {
        // All are freed before any is granted, so that claims can move between them.
        let mut successions = Vec::new();
        for Transfer { usage, to } in transfers {
            if self.record(&usage, |counter, next, _| counter.ceiling = next)
                && let (Some(from), Some((to, claims))) = (self.free(&usage.key), to)
            {
                successions.push((to, Want { key: usage.key, claims }, from));
            }
        }
        for (to, want, from) in successions {
            self.grant(to, want, Origin::HandedOverBy(from));
        }
    }
}
