//! Connects the keeper to the clock, the network and the quorum, and offers it to applications.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::keeper::{Errand, Keeper};
use super::{Claim, Election, LeaseCommand, LeaseTable, SupportMessage, Tenure, Want};
use crate::host::{Delivery, Lane, Mono};
use crate::links::Links;
use crate::quorum::Quorum;
use crate::wire::Message;
use crate::{NodeId, Timing};

/// This node's leases.
#[derive(Clone)]
pub struct Leases(Arc<Service>);

struct Service {
    links: Arc<Links>,
    quorum: Quorum,
    state: Mutex<State>,
    /// The wants or a tenure have changed, or a command has ended.
    changed: Arc<Notify>,
    /// The keeper is due before the timer that is running.
    due_sooner: Notify,
    holds_nothing: watch::Sender<bool>,
}

struct State {
    keeper: Keeper,
    timer: Mono,
}

impl Leases {
    pub(crate) fn start(links: Arc<Links>, quorum: Quorum, timing: Timing) -> Leases {
        let host = links.host.clone();
        let keeper = Keeper::new(host.clock.now(), links.me, host.random(), timing.ttl());
        let service = Arc::new(Service {
            links,
            quorum,
            state: Mutex::new(State { keeper, timer: Mono::NEVER }),
            changed: Arc::default(),
            due_sooner: Notify::new(),
            holds_nothing: watch::Sender::new(true),
        });
        host.spawn(Lane::Control, service.clone().follow_changes());
        host.spawn(Lane::Control, service.clone().keep_time());
        Leases(service)
    }

    /// Handled on the spot, so that a heartbeat waits in no queue.
    pub(crate) fn receive(&self, from: NodeId, message: SupportMessage) {
        self.0.with_keeper(|keeper, now| keeper.receive(now, from, message));
    }

    /// Stands by for a lease until the candidacy is dropped, or replaced by another for `key`.
    pub fn request(&self, key: String, claims: Vec<Claim>) -> Candidacy {
        let won = Arc::new(Notify::new());
        self.0.state.lock().keeper.portfolio.want(Want { key: key.clone(), claims }, won.clone());
        self.0.changed.notify_one();
        Candidacy { service: self.0.clone(), key, won }
    }

    /// Stands for election as the one leader of `key`, until the result is dropped.
    pub fn elect(&self, key: String) -> Election {
        Election::start(self.clone(), &self.0.links.host, self.0.quorum.timing(), key)
    }

    /// The committed records as far as this node has applied them.
    pub fn table(&self) -> watch::Receiver<Arc<LeaseTable>> {
        self.0.quorum.lease_table()
    }

    /// Whether a majority of voters stands behind this node at this instant.
    pub fn has_support(&self) -> bool {
        self.0.state.lock().keeper.has_support(self.0.links.host.clock.now())
    }

    /// The token under which the lease check for `key` would pass at this instant.
    pub fn acting_token(&self, key: &str) -> Option<u64> {
        self.0.state.lock().keeper.portfolio.acting_token(self.0.links.host.clock.now(), key)
    }

    /// Completes once the table gives this node no lease.
    pub async fn all_released(&self) {
        let _ = self.0.holds_nothing.subscribe().wait_for(|nothing| *nothing).await;
    }
}

impl Service {
    fn with_keeper(self: &Arc<Self>, step: impl FnOnce(&mut Keeper, Mono)) {
        let State { keeper, timer } = &mut *self.state.lock();
        step(keeper, self.links.host.clock.now());
        for (to, message) in keeper.outbox.messages.drain(..) {
            self.links.send(to, Delivery::Datagram, &Message::Support(message));
        }
        for (errand, command) in keeper.outbox.commands.drain(..) {
            self.links.host.spawn(Lane::Control, self.clone().run_errand(errand, command));
        }
        let due = keeper.due();
        if due < *timer {
            *timer = due;
            self.due_sooner.notify_one();
        }
    }

    async fn run_errand(self: Arc<Self>, errand: Errand, command: LeaseCommand) {
        // The keeper reads the result from the table, so it needs no reply.
        self.quorum.commit_lease(command).await;
        self.state.lock().keeper.finish(errand);
        self.with_keeper(|keeper, now| keeper.refresh(now, self.table()));
    }

    fn table(&self) -> Arc<LeaseTable> {
        self.quorum.lease_table().borrow().clone()
    }

    async fn follow_changes(self: Arc<Self>) {
        let mut table = self.quorum.lease_table();
        loop {
            self.with_keeper(|keeper, now| {
                keeper.refresh(now, table.borrow_and_update().clone());
                self.holds_nothing.send_replace(keeper.portfolio.holds_nothing());
            });
            tokio::select! {
                biased;
                Ok(()) = table.changed() => {}
                () = self.changed.notified() => {}
            }
        }
    }

    async fn keep_time(self: Arc<Self>) {
        loop {
            let due = {
                let State { keeper, timer } = &mut *self.state.lock();
                *timer = keeper.due();
                *timer
            };
            tokio::select! {
                biased;
                () = self.links.host.clock.sleep_until(due) => self.with_keeper(Keeper::advance),
                () = self.due_sooner.notified() => {}
            }
        }
    }
}

/// A standing request for one lease.
pub struct Candidacy {
    service: Arc<Service>,
    key: String,
    won: Arc<Notify>,
}

impl Candidacy {
    /// Waits until this node holds the lease. Safe to cancel.
    pub async fn won(&self) -> Tenure {
        loop {
            if let Some(gate) =
                self.service.state.lock().keeper.portfolio.take(&self.key, &self.won)
            {
                let clock = self.service.links.host.clock.clone();
                return Tenure { gate, clock, wake_keeper: self.service.changed.clone() };
            }
            self.won.notified().await;
        }
    }
}

impl Drop for Candidacy {
    fn drop(&mut self) {
        self.service.state.lock().keeper.portfolio.withdraw(&self.key, &self.won);
        self.service.changed.notify_one();
    }
}
