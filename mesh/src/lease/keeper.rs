//! One node's whole part in the lease protocol. Time comes in as an argument; messages and
//! commands are left in the outbox for the caller to send.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::portfolio::Portfolio;
use super::{
    EpochId, Holder, LeaseCommand, LeaseTable, Probe, Round, SupportMessage, Voter, Want,
    heartbeat_interval,
};
use crate::NodeId;
use crate::host::Mono;

/// At most one command of each kind is under way, which bounds what a node can ask of the quorum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Errand {
    Epoch,
    Acquire,
    Reserve,
    Transfer,
}

#[derive(Default)]
pub(super) struct Outbox {
    pub messages: Vec<(NodeId, SupportMessage)>,
    pub commands: Vec<(Errand, LeaseCommand)>,
}

pub(super) struct Keeper {
    me: NodeId,
    incarnation: u64,
    ttl: Duration,
    table: Arc<LeaseTable>,
    holder: Holder,
    voter: Voter,
    probes: BTreeMap<EpochId, Probe>,
    errands: BTreeSet<Errand>,
    next_heartbeat: Mono,
    /// The newest epoch that has had a heartbeat.
    announced: Option<EpochId>,
    /// The epoch that had authority when the leases were last reviewed.
    reviewed_under: Option<EpochId>,
    needs_review: bool,
    pub portfolio: Portfolio,
    pub outbox: Outbox,
}

impl Keeper {
    pub fn new(now: Mono, me: NodeId, incarnation: u64, ttl: Duration) -> Keeper {
        Keeper {
            me,
            incarnation,
            ttl,
            table: Arc::default(),
            holder: Holder::new(me, incarnation, ttl),
            voter: Voter::new(now),
            probes: BTreeMap::new(),
            errands: BTreeSet::new(),
            next_heartbeat: now,
            announced: None,
            reviewed_under: None,
            needs_review: false,
            portfolio: Portfolio::default(),
            outbox: Outbox::default(),
        }
    }

    pub fn has_support(&self, now: Mono) -> bool {
        self.holder.authority(now).is_some()
    }

    /// When [`advance`](Keeper::advance) next has something to do.
    pub fn due(&self) -> Mono {
        let heartbeat = if self.announced.is_some() { self.next_heartbeat } else { Mono::NEVER };
        self.probes.values().map(Probe::due).fold(heartbeat, Mono::min)
    }

    /// The table, the wants or a tenure may have changed.
    pub fn refresh(&mut self, now: Mono, table: Arc<LeaseTable>) {
        self.table = table;
        self.needs_review = true;
        self.advance(now);
    }

    /// Follow this with a [`refresh`](Keeper::refresh).
    pub fn finish(&mut self, errand: Errand) {
        self.errands.remove(&errand);
    }

    pub fn receive(&mut self, now: Mono, from: NodeId, message: SupportMessage) {
        self.handle(now, from, message);
        if matches!(message, SupportMessage::Promised { .. } | SupportMessage::Answer { .. }) {
            self.advance(now);
        }
    }

    pub fn advance(&mut self, now: Mono) {
        self.holder.observe(now, &self.table, !self.portfolio.is_idle());
        self.send_heartbeats(now);
        if !self.errands.contains(&Errand::Epoch) {
            let proposal = self.holder.proposal(now, &self.table);
            self.start(Errand::Epoch, proposal);
        }
        let authority = self.holder.authority(now);
        let epoch = authority.map(|authority| authority.epoch);
        self.needs_review |= std::mem::replace(&mut self.reviewed_under, epoch) != epoch;
        // A query that this node answers for itself can prove a lapse, and call for another review.
        loop {
            if std::mem::take(&mut self.needs_review) {
                self.review(epoch);
            }
            self.send_queries(now);
            if !self.needs_review {
                break;
            }
        }
        self.portfolio.open_gates_until(authority.map_or(Mono(0), |authority| authority.until));
    }

    fn send(&mut self, now: Mono, to: NodeId, message: SupportMessage) {
        if to == self.me {
            self.handle(now, to, message);
        } else {
            self.outbox.messages.push((to, message));
        }
    }

    fn handle(&mut self, now: Mono, from: NodeId, message: SupportMessage) {
        match message {
            SupportMessage::Heartbeat { epoch, sent } if epoch.node == from => {
                self.voter.promise(now, epoch);
                self.send(now, from, SupportMessage::Promised { epoch, sent });
            }
            SupportMessage::Promised { epoch, sent } => {
                self.holder.on_promise(now, from, epoch, sent);
            }
            SupportMessage::Query { round, ttl } => {
                let promise = self.voter.answer(now, round.epoch, ttl);
                self.send(now, from, SupportMessage::Answer { round, promise });
            }
            SupportMessage::Answer { round, promise } if round.incarnation == self.incarnation => {
                if let Some(probe) = self.probes.get_mut(&round.epoch) {
                    probe.on_answer(now, from, round.asked, promise);
                    self.needs_review |= probe.has_lapsed();
                }
            }
            SupportMessage::Heartbeat { .. } | SupportMessage::Answer { .. } => {}
        }
    }

    fn send_heartbeats(&mut self, now: Mono) {
        let newest = self.holder.epochs(now).last().map(|epoch| epoch.id);
        let is_new = std::mem::replace(&mut self.announced, newest) != newest;
        if !is_new && now < self.next_heartbeat {
            return;
        }
        self.next_heartbeat = now + heartbeat_interval(self.ttl);
        let epochs = self.holder.epochs(now);
        let pairs = epochs.flat_map(|epoch| epoch.voters.iter().map(|voter| (*voter, epoch.id)));
        for (voter, epoch) in pairs.collect::<Vec<_>>() {
            self.send(now, voter, SupportMessage::Heartbeat { epoch, sent: now });
        }
    }

    fn send_queries(&mut self, now: Mono) {
        let mut queries = Vec::new();
        for probe in self.probes.values_mut().filter(|probe| probe.due() <= now) {
            probe.ask(now);
            let epoch = probe.epoch();
            let round = Round { epoch: epoch.id, incarnation: self.incarnation, asked: now };
            let query = SupportMessage::Query { round, ttl: epoch.ttl };
            queries.extend(epoch.voters.iter().map(|voter| (*voter, query)));
        }
        for (voter, query) in queries {
            self.send(now, voter, query);
        }
    }

    fn start(&mut self, errand: Errand, command: Option<LeaseCommand>) {
        if let Some(command) = command
            && self.errands.insert(errand)
        {
            self.outbox.commands.push((errand, command));
        }
    }

    fn review(&mut self, supported: Option<EpochId>) {
        let own = self.table.current_epoch(self.me).filter(|epoch| self.holder.made(epoch.id));
        self.portfolio.follow(&self.table, own.map(|epoch| epoch.id.node));
        self.choose_probes();
        self.start(Errand::Transfer, self.portfolio.transfer(self.me));
        self.start(Errand::Reserve, self.portfolio.reservation());
        self.start(Errand::Acquire, self.acquisition(supported));
    }

    /// Watches the epochs that stand in this node's way: those that hold what it wants, the one
    /// left by its own previous run, and any that hold up a change of voters.
    fn choose_probes(&mut self) {
        let table = &self.table;
        let blockers = self.portfolio.unmet().flat_map(|want| table.blockers(want));
        let holders = blockers.map(|lease| lease.holder).chain([self.me]);
        let outdated = table.outdated_epochs().filter(|_| table.voters().contains(&self.me));
        let watched = holders.filter_map(|node| table.current_epoch(node)).chain(outdated);
        let mut before = std::mem::take(&mut self.probes);
        for epoch in watched.filter(|epoch| !self.holder.made(epoch.id)) {
            self.probes.entry(epoch.id).or_insert_with(|| {
                before.remove(&epoch.id).unwrap_or_else(|| Probe::new(epoch.clone()))
            });
        }
    }

    fn acquisition(&self, by: Option<EpochId>) -> Option<LeaseCommand> {
        // Without support of its own a node could not take over, so it leaves the leases where
        // they are: their holder may yet renew, and keep its tokens and numbers.
        let is_worth_revoking = |probe: &&Probe| {
            let epoch = probe.epoch();
            by.is_some() || epoch.id.node == self.me || epoch.voters != *self.table.voters()
        };
        let proven = self.probes.values().filter(|probe| probe.has_lapsed());
        let lapsed: Vec<EpochId> = proven.filter(is_worth_revoking).map(|p| p.epoch().id).collect();
        let is_within_reach = |want: &&Want| {
            let mut holders = self.table.blockers(want).map(|lease| lease.holder);
            by.is_some() && holders.all(|holder| lapsed.iter().any(|epoch| epoch.node == holder))
        };
        let wants: Vec<Want> = self.portfolio.unmet().filter(is_within_reach).cloned().collect();
        (!lapsed.is_empty() || !wants.is_empty()).then_some(LeaseCommand::Acquire {
            lapsed,
            by,
            wants,
        })
    }
}
