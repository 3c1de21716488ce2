//! The leases that this node wants and the ones it holds, kept in step with the table.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Notify;

use super::tenure::Gate;
use super::{LeaseCommand, LeaseTable, Transfer, Want};
use crate::NodeId;
use crate::host::Mono;

#[derive(Default)]
pub(super) struct Portfolio {
    wanted: BTreeMap<String, Wanted>,
    /// An entry stays until the table moves on, so that no token is taken up twice.
    held: BTreeMap<String, Held>,
}

struct Wanted {
    want: Want,
    /// Tells the candidacy that a tenure is waiting, and is its identity.
    won: Arc<Notify>,
}

struct Held {
    gate: Arc<Gate>,
    /// Whether the application has been given the tenure.
    taken: bool,
}

impl Held {
    fn has_claims_of(&self, want: &Want) -> bool {
        self.gate.lease.grants.iter().map(|grant| &grant.claim).eq(&want.claims)
    }
}

impl Portfolio {
    /// Replaces any earlier candidacy for the same key.
    pub fn want(&mut self, want: Want, won: Arc<Notify>) {
        self.wanted.insert(want.key.clone(), Wanted { want, won });
    }

    pub fn withdraw(&mut self, key: &str, won: &Arc<Notify>) {
        if self.wanted.get(key).is_some_and(|wanted| Arc::ptr_eq(&wanted.won, won)) {
            self.wanted.remove(key);
        }
    }

    pub fn take(&mut self, key: &str, won: &Arc<Notify>) -> Option<Arc<Gate>> {
        let wanted = self.wanted.get(key).filter(|wanted| Arc::ptr_eq(&wanted.won, won))?;
        let held = self.held.get_mut(key).filter(|held| !held.taken)?;
        held.taken = held.has_claims_of(&wanted.want);
        held.taken.then(|| held.gate.clone())
    }

    pub fn is_idle(&self) -> bool {
        self.wanted.is_empty() && self.held.is_empty()
    }

    pub fn holds_nothing(&self) -> bool {
        self.held.is_empty()
    }

    /// The wants that are not met yet.
    pub fn unmet(&self) -> impl Iterator<Item = &Want> {
        let wants = self.wanted.values().map(|wanted| &wanted.want);
        wants.filter(|want| !self.held.contains_key(&want.key))
    }

    /// The token under which a message for `key` could be sent at this instant.
    pub fn acting_token(&self, now: Mono, key: &str) -> Option<u64> {
        let gate = &self.held.get(key)?.gate;
        (gate.is_open(now) && !gate.is_stopped()).then_some(gate.lease.token)
    }

    /// `holder` is this node, or `None` while its epoch in the table is not of this run's making.
    pub fn follow(&mut self, table: &LeaseTable, holder: Option<NodeId>) {
        self.held.retain(|key, held| {
            let is_kept =
                table.lease(key).is_some_and(|lease| lease.token == held.gate.lease.token);
            if !is_kept {
                held.gate.open_until(Mono(0));
                held.gate.end();
            }
            is_kept
        });
        for (key, lease) in table.leases().filter(|(_, lease)| Some(lease.holder) == holder) {
            if !self.held.contains_key(key) {
                let gate = Arc::new(Gate::new(lease.clone()));
                self.held.insert(key.clone(), Held { gate, taken: false });
            }
        }
        for (key, held) in &mut self.held {
            held.gate.follow(table);
            match self.wanted.get(key).filter(|wanted| held.has_claims_of(&wanted.want)) {
                Some(wanted) if !held.taken => wanted.won.notify_one(),
                Some(_) => {}
                None if held.taken => held.gate.end(),
                None => {
                    held.taken = true;
                    held.gate.stop();
                }
            }
        }
    }

    pub fn open_gates_until(&self, until: Mono) {
        self.held.values().for_each(|held| held.gate.open_until(until));
    }

    /// One write tops up every lease, as soon as any is half used.
    pub fn reservation(&self) -> Option<LeaseCommand> {
        let running = || self.held.iter().filter(|(_, held)| !held.gate.is_stopped());
        running().any(|(_, held)| held.gate.needs_numbers()).then(|| {
            LeaseCommand::Reserve(running().map(|(key, held)| held.gate.usage(key)).collect())
        })
    }

    /// Passes on every lease whose sender has stopped: to the successor it named, or back to this
    /// node if the lease is still wanted, perhaps with other claims.
    pub fn transfer(&self, me: NodeId) -> Option<LeaseCommand> {
        let stopped = self.held.iter().filter(|(_, held)| held.gate.is_stopped());
        let transfer = |(key, Held { gate, .. }): (&String, &Held)| {
            let claims = || gate.lease.grants.iter().map(|grant| grant.claim.clone()).collect();
            let again = || self.wanted.get(key).map(|wanted| (me, wanted.want.claims.clone()));
            let to = gate.successor().map(|successor| (successor, claims())).or_else(again);
            Transfer { usage: gate.usage(key), to }
        };
        let transfers: Vec<Transfer> = stopped.map(transfer).collect();
        (!transfers.is_empty()).then_some(LeaseCommand::Transfer(transfers))
    }
}
