//! One tenure of a lease: whose beat is next, and what the role says meanwhile.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use plantmesh_mesh::host::Mono;
use plantmesh_pubsub::redundancy::{Denied, Lease, Origin, PubSubState};

use super::slot::{Fault, Output, Progress, Slot};
use super::{Activity, Charter, Context, Role};
use crate::plant::Redundancy;
use crate::runtime_state::liveliest;

/// Heartbeats stay small. The stored states tell of the other groups.
const BLOCKED_SHOWN_MAX: usize = 32;

pub(super) struct Turn {
    pub lease: Box<dyn Lease>,
    /// When each slot is due, and its rank among those that are due together.
    schedule: BinaryHeap<Reverse<(Mono, u64, usize)>>,
    was_denied: bool,
    /// The lease check failed when the role was last worked out.
    is_suspended: bool,
}

impl Turn {
    pub fn begin(
        lease: Box<dyn Lease>,
        charter: &Charter,
        slots: &mut [Slot],
        context: &Context,
    ) -> Turn {
        let (now, claims) = (context.mesh.host().clock.now(), charter.claims.list());
        // A lease that came straight back has had no other holder, so its groups keep their beat.
        let is_kept = lease.origin() == Origin::Kept;
        for slot in slots.iter_mut() {
            if !is_kept {
                slot.stand_by();
            }
            slot.begin(&*lease, |claim| claims[claim].jump_limit(), now);
        }
        let numbered = slots.iter().filter_map(|slot| slot.part.writing.as_ref());
        let numbered =
            numbered.flat_map(|it| it.claims.positions()).filter(|it| !claims[*it].is_nonce);
        let widest = numbered.map(|claim| lease.skipped(claim)).max();
        if let Some(skipped) = widest.filter(|it| ![0, u64::MAX].contains(it)) {
            tracing::info!(lease = charter.key, skipped, "sequence numbers jump by at most this");
        }
        Turn { lease, schedule: BinaryHeap::new(), was_denied: false, is_suspended: false }
    }

    /// Of the groups that are due together, a hot successor first serves those whose subscribers
    /// have waited longest for a keep-alive.
    pub fn plan(&mut self, charter: &Charter, slots: &[Slot], context: &Context) {
        let is_ranked = charter.mode == Redundancy::Hot && slots.len() > 1;
        let entry = |(position, slot): (usize, &Slot)| {
            let is_first = is_ranked && slot.part.writing.is_some() && slot.result().is_none();
            let progress = is_first.then(|| Progress::read(&*context.states, &slot.part.name));
            Reverse((slot.due, progress.flatten().map_or(0, |it| it.keep_alive_due_ms), position))
        };
        let is_settled = |(_, slot): &(usize, &Slot)| !matches!(slot.output, Output::Opening(_));
        self.schedule = slots.iter().enumerate().filter(is_settled).map(entry).collect();
    }

    pub fn due(&self) -> Mono {
        self.schedule.peek().map_or(Mono::NEVER, |Reverse((due, ..))| *due)
    }

    /// Gives each group that is due one beat. Returns whether the role has something new to say.
    pub fn run(&mut self, charter: &Charter, slots: &mut [Slot], context: &Context) -> bool {
        let (now, mut has_news) = (context.mesh.host().clock.now(), false);
        while let Some(mut next) = self.schedule.peek_mut().filter(|next| next.0.0 <= now) {
            let Reverse((due, _, position)) = &mut *next;
            let slot = &mut slots[*position];
            has_news |= slot.beat(context, &mut *self.lease, charter.mode == Redundancy::Hot);
            *due = slot.due;
        }
        has_news
    }

    pub fn store_states(&self, slots: &mut [Slot], context: &Context) {
        let (states, token) = (&*context.states, self.lease.token());
        let of_groups =
            Vec::from_iter(slots.iter_mut().map(|slot| slot.store_state(states, token)));
        let mut connections = BTreeMap::<&str, PubSubState>::new();
        for (slot, state) in slots.iter().zip(of_groups) {
            let best = connections.entry(&slot.part.connection).or_insert(state);
            *best = liveliest(*best, state);
        }
        for Slot { part, .. } in slots.iter().filter(|slot| slot.part.is_first) {
            states.set_state(&part.connection, token, connections[part.connection.as_str()]);
        }
    }

    /// `None` until a group has tried to send.
    pub fn role(&mut self, charter: &Charter, slots: &[Slot], context: &Context) -> Option<Role> {
        let faults =
            || slots.iter().filter_map(|slot| Some((slot, slot.result()?.as_ref().err()?)));
        let no_support = faults().find(|(_, fault)| **fault == Fault::Denied(Denied::NoSupport));
        if std::mem::replace(&mut self.is_suspended, no_support.is_some()) != self.is_suspended {
            context.coordinator.seats.send_modify(|_| {});
        }
        let mut blocked = BTreeMap::new();
        let is_active = no_support.is_none() && slots.iter().any(|it| it.result() == Some(&Ok(())));
        let (activity, reason) = if is_active {
            let shown = faults().take(BLOCKED_SHOWN_MAX);
            blocked.extend(shown.map(|(slot, fault)| (slot.part.name.clone(), fault.to_string())));
            (Activity::Active, self.why_active(charter))
        } else {
            let (_, fault) = no_support.or_else(|| faults().next())?;
            self.was_denied = matches!(fault, Fault::Denied(_));
            (Activity::Blocked, fault.to_string())
        };
        let cannot_send = slots.iter().any(|slot| slot.cannot_send(context));
        Some(Role { activity, token: Some(self.lease.token()), reason, cannot_send, blocked })
    }

    fn why_active(&self, charter: &Charter) -> String {
        match self.lease.origin() {
            _ if charter.is_solo() => "its redundancy is none, so it has no standby".into(),
            _ if self.was_denied => "the quorum is back, and no other node had taken over".into(),
            Origin::Free => "it was the first to ask for the free lease".into(),
            Origin::TakenFrom(node) => {
                format!("it took over from {node}, whose support had lapsed")
            }
            Origin::Kept => "it kept the lease when a deployment changed the group".into(),
            Origin::HandedOverBy(node) => format!("{node} handed over to it"),
        }
    }
}
