//! What a machine has been through, and so what the judges may expect of it.

use std::time::Duration;

use plantmesh_core::publishing::Role;
use plantmesh_mesh::lease::Denied;

use super::{Fate, Kind, Machine};
use crate::world::World;

impl Machine {
    /// As a member in good standing.
    pub fn runs_since(&self, since: Duration) -> bool {
        self.is_up_since(since) && self.is_member()
    }

    pub fn is_up_since(&self, since: Duration) -> bool {
        self.state.lock().absence.none_since(since)
    }

    /// Whether it has been neither a witness nor in maintenance.
    pub fn serves_since(&self, since: Duration) -> bool {
        self.state.lock().maintenance.none_since(since)
    }

    pub fn reaches_plcs_since(&self, since: Duration) -> bool {
        self.state.lock().plc.none_since(since)
    }

    pub fn lacks_plcs_since(&self, since: Duration) -> bool {
        self.state.lock().without_plcs.is_some_and(|from| from <= since)
    }

    pub fn can_send_since(&self, since: Duration) -> bool {
        self.state.lock().output.none_since(since)
    }

    pub fn can_hear_since(&self, since: Duration) -> bool {
        self.state.lock().input.none_since(since)
    }

    pub fn can_dispatch_since(&self, since: Duration) -> bool {
        self.state.lock().dispatch.none_since(since)
    }

    pub(in crate::world) fn is_tampered_with(&self) -> bool {
        self.state.lock().conditions.is_tampered_with
    }

    pub fn starts_since(&self, since: Duration) -> usize {
        self.state.lock().starts.iter().rev().take_while(|at| **at >= since).count()
    }

    /// When the first freeze began that had not ended by `since`.
    pub fn frozen_from(&self, since: Duration) -> Option<Duration> {
        self.state.lock().freezes.iter().find(|freeze| freeze.end >= since).map(|it| it.start)
    }

    /// Enrolled, and not on its way out.
    pub fn is_member(&self) -> bool {
        let state = self.state.lock();
        state.is_enrolled && state.fate.is_none()
    }

    /// On its way out, and the mesh may still count on it.
    pub fn is_departing(&self) -> bool {
        let state = self.state.lock();
        state.fate.is_some()
            && if self.kind == Kind::Copy { !state.is_retired } else { !state.has_departed }
    }

    /// Whether what it did at that time must outlast it.
    pub fn has_passed_on(&self, at: Duration) -> bool {
        self.is_member() || self.state.lock().passed_on_until.is_some_and(|until| at < until)
    }

    pub fn has_departed(&self) -> bool {
        self.state.lock().has_departed
    }

    /// Whether what it believes no longer matters.
    pub fn is_lost(&self) -> bool {
        let state = self.state.lock();
        state.is_retired || state.has_departed || state.fate == Some(Fate::Quarantined)
    }

    pub(in crate::world) fn is_retired(&self) -> bool {
        self.state.lock().is_retired
    }

    pub(in crate::world) fn is_garbling(&self) -> bool {
        self.state.lock().conditions.is_garbling
    }

    /// Returns whether it was on duty.
    pub(in crate::world) fn go_off_duty(&self, now: Duration) -> bool {
        let maintenance = &mut self.state.lock().maintenance;
        let was_on_duty = !maintenance.is_present;
        maintenance.set(true, now);
        was_on_duty
    }

    pub(in crate::world) fn return_to_duty(&self, now: Duration) {
        self.state.lock().maintenance.set(false, now);
    }

    pub(in crate::world) fn doom(&self, world: &World, fate: Fate) {
        let since = world.now().saturating_sub(world.timing.gossip() * 15);
        let was_heard = world.are_healthy_since(&world.members(), since);
        self.state.lock().passed_on_until = was_heard.then_some(since);
        self.state.lock().fate = Some(fate);
        world.observer.lock().last_change = world.now();
    }

    pub(in crate::world) fn note_departed(&self) {
        self.state.lock().has_departed = true;
    }

    pub(in crate::world) fn retire(&self, world: &World) {
        self.state.lock().is_retired = true;
        self.kill(world);
    }

    pub fn is_running(&self) -> bool {
        !self.state.lock().absence.is_present
    }

    pub fn is_frozen(&self) -> bool {
        let state = self.state.lock();
        state.conditions.is_frozen && state.process.is_some()
    }

    pub fn has_revision_since(&self, since: Duration) -> bool {
        self.state.lock().configured.is_some_and(|at| at <= since)
    }

    pub fn runs_revision(&self, revision: &str) -> bool {
        self.node().and_then(|node| node.artifact()).is_some_and(|a| a.revision() == revision)
    }

    pub fn note_revision(&self, now: Duration) {
        self.state.lock().configured.get_or_insert(now);
    }

    pub fn is_out_of_numbers(&self) -> bool {
        let reason = Denied::NumbersExhausted.to_string();
        let says_so = |role: &Role| {
            role.blocked.values().chain([&role.reason]).any(|it| it.contains(&reason))
        };
        self.node().is_some_and(|node| node.roles().borrow().values().any(says_so))
    }
}
