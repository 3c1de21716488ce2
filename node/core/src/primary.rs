//! This node's own service level, and its part in electing its cell's primary.

use std::time::Duration;

use futures_util::future::select_all;
use parking_lot::Mutex;
use plantmesh_mesh::host::Mono;
use plantmesh_mesh::lease::Election;
use plantmesh_mesh::{Duty, Member};
use tokio::sync::watch;

use crate::report::{NodeState, SourceState, SourceStatus};
use crate::service_level::{HEALTHY, Health, MAINTENANCE, service_level};
use crate::shortfall::{Cell, Links, Shortfall};
use crate::{Node, fleet};

/// How long a primary that is not healthy keeps its lease, though not its level. A moment without
/// a quorum, or without a PLC, lowers every node, and is no reason for another election.
const RESIGN_AFTER: Duration = Duration::from_millis(750);
/// Every node is behind while a deployment is prepared, which is no reason to move clients.
const BEHIND_AFTER: Duration = Duration::from_secs(2);

pub(crate) fn lease_key(cell: &str) -> String {
    format!("lease/primary/{cell}")
}

#[derive(Default)]
pub(crate) struct Primary {
    candidate: Mutex<Candidate>,
    level: watch::Sender<u8>,
    shortfall: watch::Sender<Shortfall>,
}

#[derive(Default)]
struct Candidate {
    election: Option<Election>,
    unhealthy_since: Option<Mono>,
    is_stopping: bool,
    /// Its first attempts have ended. A later deployment does not take it back to the start.
    has_started: bool,
    behind_at: Option<Mono>,
    links: Links,
}

impl Node {
    /// The level at this instant. It rests on the lease check, so no two nodes of a cell answer 250.
    pub fn service_level(&self) -> u8 {
        service_level(&self.health(&mut self.primary.candidate.lock()))
    }

    /// Follows [`service_level`](Node::service_level) with no debounce, and falls before this node
    /// resigns. A process that was frozen finds the old value here for a moment, so answer a
    /// client's read from `service_level`.
    pub fn service_levels(&self) -> watch::Receiver<u8> {
        self.primary.level.subscribe()
    }

    /// Whether it is shutting down, as opposed to drained. Either makes its level 0.
    pub fn is_stopping(&self) -> bool {
        self.primary.candidate.lock().is_stopping
    }

    pub(crate) fn shortfalls(&self) -> watch::Receiver<Shortfall> {
        self.primary.shortfall.subscribe()
    }

    /// For a shutdown: the level falls to 0, and stays there.
    pub fn resign_for_good(&self) {
        self.primary.candidate.lock().is_stopping = true;
        self.review_level();
        // Also when a drained node was at 0 already.
        self.primary.level.send_modify(|_| {});
    }

    pub(crate) async fn keep_level(self) {
        let (mut sources, mut applied) =
            (self.running.sources_changed.subscribe(), self.applied.clone());
        let (mut peers, mut roster) = (self.mesh.peers(), self.mesh.roster());
        let (mut table, mut shortfalls) = (self.mesh.leases().table(), self.shortfalls());
        loop {
            let mut standing =
                self.primary.candidate.lock().election.as_ref().map(Election::standing);
            standing.iter_mut().for_each(watch::Receiver::mark_unchanged);
            let mut heartbeats = fleet::watch(&self.mesh);
            let Some(due) = self.review_level() else { continue };
            let standing_changed = async { standing.as_mut()?.changed().await.ok() };
            let peers_matter =
                !heartbeats.is_empty() && *shortfalls.borrow_and_update() != Shortfall::default();
            let heartbeat =
                async { select_all(heartbeats.iter_mut().map(|h| Box::pin(h.changed()))).await.0 };
            tokio::select! {
                biased;
                Some(()) = standing_changed => {}
                Ok(()) = sources.changed() => {}
                Ok(()) = applied.changed() => {}
                Ok(()) = peers.changed() => {}
                Ok(()) = roster.changed() => {}
                Ok(()) = table.changed() => {}
                Ok(()) = shortfalls.changed() => {}
                Ok(()) = heartbeat, if peers_matter => {}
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
        let behind_at = candidate.behind_at.filter(|at| *at > now).unwrap_or(Mono::NEVER);
        let due = due.min(behind_at).min(candidate.links.due(now));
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

    fn health(&self, candidate: &mut Candidate) -> Health {
        let (has_revision, is_behind, has_refused) = {
            let applied = self.applied.borrow();
            (applied.artifact.is_some(), applied.is_behind, applied.refusal.is_some())
        };
        let (sources, now) = (self.running.sources(), self.mesh.host().clock.now());
        let is_starting = !candidate.has_started;
        let sources_missing = self.count_missing(&mut candidate.links, &sources, is_starting);
        let has_started = has_revision
            && (!is_starting || sources.iter().all(|it| it.state != SourceState::Connecting));
        candidate.has_started = has_started && !sources.is_empty();
        let grace = if has_refused || is_starting { Duration::ZERO } else { BEHIND_AFTER };
        candidate.behind_at =
            is_behind.then(|| candidate.behind_at.unwrap_or(Mono::NEVER).min(now + grace));
        Health {
            is_in_maintenance: candidate.is_stopping || self.duty() != Duty::Serving,
            has_started,
            sources: sources.len(),
            sources_missing,
            has_quorum: self.hears_majority() || self.mesh.leases().has_support(),
            is_behind: candidate.behind_at.is_some_and(|at| now >= at),
            is_primary: candidate.election.as_ref().and_then(Election::fence).is_some(),
        }
    }

    fn hears_majority(&self) -> bool {
        let (voters, peers) = (self.mesh.quorum().voters, self.mesh.peers().borrow().clone());
        voters.iter().filter(|voter| peers.boot(**voter).is_some()).count() * 2 > voters.len()
    }

    fn count_missing(&self, links: &mut Links, own: &[SourceStatus], is_starting: bool) -> usize {
        let now = self.mesh.host().clock.now();
        let needs_peers = links.needs_peers(now, own);
        let peers = if needs_peers { self.cell_peers() } else { Vec::new() };
        let peers = peers.iter().map(|(_, peer)| peer).collect();
        let cell = Cell { own, peers, awaits_peer: needs_peers && self.awaits_cell_peer() };
        let shortfall = links.observe(now, &cell, is_starting);
        let count = shortfall.missing.len();
        self.primary.shortfall.send_if_modified(|shown| {
            let is_new = *shown != shortfall;
            *shown = shortfall;
            is_new
        });
        count
    }

    fn awaits_cell_peer(&self) -> bool {
        let roster = self.mesh.roster().borrow().clone();
        let is_awaited = |member: &Member| {
            let sighting = fleet::look_up(&self.mesh, member.id());
            sighting.state == NodeState::Stale && !sighting.is_running
        };
        roster.members().filter(|member| fleet::is_cell_peer(&self.mesh, member)).any(is_awaited)
    }
}
