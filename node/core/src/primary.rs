//! This node's own service level, and its part in electing its cell's primary.

use std::time::Duration;

use parking_lot::Mutex;
use plantmesh_mesh::Duty;
use plantmesh_mesh::host::Mono;
use plantmesh_mesh::lease::Election;
use tokio::sync::watch;

use crate::Node;
use crate::report::{SourceState, SourceStatus};
use crate::service_level::{HEALTHY, Health, MAINTENANCE, service_level};

/// How long a primary that is not healthy keeps its lease, though not its level. A deployment, or a
/// PLC that fails for everyone, lowers every node for a moment, and is no reason to move clients.
const RESIGN_AFTER: Duration = Duration::from_millis(750);

pub(crate) fn lease_key(cell: &str) -> String {
    format!("lease/primary/{cell}")
}

#[derive(Default)]
pub(crate) struct Primary {
    candidate: Mutex<Candidate>,
    level: watch::Sender<u8>,
}

#[derive(Default)]
struct Candidate {
    election: Option<Election>,
    unhealthy_since: Option<Mono>,
    is_stopping: bool,
}

impl Node {
    /// The level at this instant. It rests on the lease check, so no two nodes of a cell answer 250.
    pub fn service_level(&self) -> u8 {
        service_level(&self.health(&self.primary.candidate.lock()))
    }

    /// Follows [`service_level`](Node::service_level) with no debounce, and falls before this node
    /// resigns. A process that was frozen finds the old value here for a moment, so answer a
    /// client's read from `service_level`.
    pub fn service_levels(&self) -> watch::Receiver<u8> {
        self.primary.level.subscribe()
    }

    /// For a shutdown: the level falls to 0, and stays there.
    pub(crate) fn resign_for_good(&self) {
        self.primary.candidate.lock().is_stopping = true;
        self.review_level();
    }

    pub(crate) async fn keep_level(self) {
        let (mut sources, mut applied) =
            (self.running.sources_changed.subscribe(), self.applied.clone());
        let (mut peers, mut roster) = (self.mesh.peers(), self.mesh.roster());
        let mut table = self.mesh.leases().table();
        loop {
            let mut standing =
                self.primary.candidate.lock().election.as_ref().map(Election::standing);
            standing.iter_mut().for_each(watch::Receiver::mark_unchanged);
            let Some(due) = self.review_level() else { continue };
            let standing_changed = async { standing.as_mut()?.changed().await.ok() };
            // Gossip shows each change to a peer's documents too, and so to its sources.
            tokio::select! {
                biased;
                Some(()) = standing_changed => {}
                Ok(()) = sources.changed() => {}
                Ok(()) = applied.changed() => {}
                Ok(()) = peers.changed() => {}
                Ok(()) = roster.changed() => {}
                Ok(()) = table.changed() => {}
                () = self.mesh.host().clock.sleep_until(due) => {}
            }
        }
    }

    /// Publishes the level, then stands or resigns. Returns when to look again if nothing happens,
    /// or `None` if it has just begun to stand.
    pub(crate) fn review_level(&self) -> Option<Mono> {
        let candidate = &mut *self.primary.candidate.lock();
        let (me, now) = (self.mesh.me(), self.mesh.host().clock.now());
        let level = service_level(&self.health(candidate));
        self.primary.level.send_if_modified(|shown| std::mem::replace(shown, level) != level);

        let key = lease_key(&me.profile.cell);
        let table = self.mesh.leases().table().borrow().clone();
        let is_holder = table.lease(&key).is_some_and(|lease| lease.holder == me.id());
        // Support begins and ends with no event.
        let awaits_support = !self.hears_majority() || is_holder && level == HEALTHY;
        let due = if awaits_support { now + self.mesh.timing().ttl() } else { Mono::NEVER };
        if level >= HEALTHY {
            candidate.unhealthy_since = None;
            if candidate.election.is_none() && !me.profile.is_witness {
                candidate.election = Some(self.mesh.leases().elect(key));
                return None;
            }
            return Some(due);
        }
        let resign_at = *candidate.unhealthy_since.get_or_insert(now) + RESIGN_AFTER;
        if level != MAINTENANCE && is_holder && now < resign_at {
            return Some(due.min(resign_at));
        }
        candidate.election = None;
        Some(due)
    }

    fn health(&self, candidate: &Candidate) -> Health {
        let (has_revision, is_behind) = {
            let applied = self.applied.borrow();
            (applied.artifact.is_some(), applied.is_behind)
        };
        let sources = self.running.sources();
        Health {
            is_in_maintenance: candidate.is_stopping || self.duty() != Duty::Serving,
            has_started: has_revision
                && sources.iter().all(|source| source.state != SourceState::Connecting),
            sources: sources.len(),
            sources_missing: self.count_missing(&sources),
            has_quorum: self.hears_majority() || self.mesh.leases().has_support(),
            is_behind,
            is_primary: candidate.election.as_ref().and_then(Election::fence).is_some(),
        }
    }

    fn hears_majority(&self) -> bool {
        let (voters, peers) = (self.mesh.quorum().voters, self.mesh.peers().borrow().clone());
        voters.iter().filter(|voter| peers.boot(**voter).is_some()).count() * 2 > voters.len()
    }

    /// A PLC that is down for everyone counts against nobody.
    fn count_missing(&self, sources: &[SourceStatus]) -> usize {
        let down: Vec<&SourceStatus> =
            sources.iter().filter(|s| s.state == SourceState::Down).collect();
        let peers = if down.is_empty() { Vec::new() } else { self.cell_peers() };
        let is_read_elsewhere = |name: &str| peers.iter().any(|(_, peer)| peer.reads(name));
        down.iter().filter(|source| peers.is_empty() || is_read_elsewhere(&source.name)).count()
    }
}
