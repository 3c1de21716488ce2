//! Every planned way in which a node's streams pass to another: shutdown, maintenance, removal, and
//! a standby that can read more.

use std::collections::BTreeSet;
use std::time::Duration;

use plantmesh_mesh::{Duty, Member, MemberError};

use crate::Node;
use crate::publishing::Leave;
use crate::report::{SourceState, SourceStatus};

/// How long a source is down here before a peer's link to it is believed. When a PLC fails for
/// everyone, the others notice within this time.
const YIELD_AFTER: Duration = Duration::from_millis(750);

#[derive(Debug, thiserror::Error)]
pub enum DutyError {
    #[error(
        "{node} is the last running node of cell {cell}, whose streams would stop; start or resume \
         another first, or go ahead with --force"
    )]
    NoStandby { node: String, cell: String },
    #[error(transparent)]
    Mesh(#[from] MemberError),
}

impl Node {
    /// Passes this node's work to others, for a shutdown. Without a quorum it gives up in seconds.
    pub async fn hand_over(&self) {
        self.stand_down(Leave::Shutdown);
        let patience = Duration::from_secs(2).max(self.mesh.timing().ttl() * 2);
        let released = self.mesh.host().clock.timeout(patience, self.mesh.leases().all_released());
        if released.await.is_none() {
            tracing::warn!("the quorum did not confirm the handover; a standby must take over");
        }
        self.running.stop();
        self.mesh.step_down().await;
    }

    /// Takes a node, dead or alive, into maintenance: it hands its streams over and takes none.
    /// Unless `force` is set, the last node that could publish a cell's streams is refused.
    pub async fn drain(&self, name: &str, force: bool) -> Result<(), DutyError> {
        self.check_has_standby(name, force).await?;
        Ok(self.mesh.set_maintenance(name, true).await?)
    }

    pub async fn resume(&self, name: &str) -> Result<(), DutyError> {
        Ok(self.mesh.set_maintenance(name, false).await?)
    }

    /// Retires a node for good. `force` is as for [`drain`](Node::drain).
    pub async fn remove(&self, name: &str, force: bool) -> Result<(), DutyError> {
        self.check_has_standby(name, force).await?;
        Ok(self.mesh.remove(name).await?)
    }

    async fn check_has_standby(&self, name: &str, force: bool) -> Result<(), DutyError> {
        let _ = self.mesh.catch_up(self.mesh.timing().ttl()).await;
        let (roster, peers) =
            (self.mesh.roster().borrow().clone(), self.mesh.peers().borrow().clone());
        let is_able = |member: &&Member| member.is_working() && !peers.is_dead(member.id());
        let (Some(node), Some(artifact), false) =
            (roster.named(name).filter(is_able), self.artifact(), force)
        else {
            return Ok(());
        };
        let cell = &node.profile.cell;
        let able = roster.members().filter(is_able).filter(|member| member.profile.cell == *cell);
        if able.count() == 1 && artifact.plant().publishers.iter().any(|p| p.cell == *cell) {
            return Err(DutyError::NoStandby {
                node: node.profile.name.clone(),
                cell: cell.clone(),
            });
        }
        Ok(())
    }

    fn stand_down(&self, why: Leave) {
        let peers = self.cell_peers();
        self.running.stand_down(why, |lease| {
            let standbys = peers.iter().filter(|(_, heartbeat)| heartbeat.stands_by_for(lease));
            standbys.max_by_key(|(_, heartbeat)| heartbeat.service_level).map(|(id, _)| *id)
        });
    }

    pub(crate) fn duty(&self) -> Duty {
        self.mesh.roster().borrow().get(self.mesh.me().id()).map_or(Duty::Leaving, |me| me.duty)
    }

    fn do_duty(&self) {
        match self.duty() {
            Duty::Serving => self.running.resume(),
            Duty::Maintenance => self.stand_down(Leave::Maintenance),
            Duty::Leaving => self.stand_down(Leave::Removal),
        }
    }

    pub(crate) async fn follow_duty(self) {
        let mut roster = self.mesh.roster();
        loop {
            self.do_duty();
            if roster.changed().await.is_err() {
                return;
            }
        }
    }

    /// A node yields only to one that reads all that it does, and more, so two never take turns.
    pub(crate) async fn yield_to_healthier_standbys(self) {
        let mut changes = self.running.sources_changed.subscribe();
        let down = |sources: &[SourceStatus]| -> BTreeSet<String> {
            let down = sources.iter().filter(|source| source.state == SourceState::Down);
            down.map(|source| source.name.clone()).collect()
        };
        loop {
            let before = down(&self.running.sources());
            if before.is_empty() {
                match changes.changed().await {
                    Ok(()) => continue,
                    Err(_) => return,
                }
            }
            self.mesh.host().clock.sleep(YIELD_AFTER).await;
            // Without a quorum the lease could not be passed on, and the stream would stop.
            if self.mesh.catch_up(self.mesh.timing().ttl()).await.is_err() {
                continue;
            }
            let (now, peers) = (down(&self.running.sources()), self.cell_peers());
            self.running.yield_groups(|lease, sources| {
                let is_lost = |name: &&str| before.contains(*name) && now.contains(*name);
                let better = peers.iter().find(|(_, peer)| {
                    let reads = |name: &str| peer.reads(name);
                    peer.stands_by_for(lease)
                        && sources.iter().all(|name| now.contains(*name) || reads(name))
                        && sources.iter().copied().filter(is_lost).any(reads)
                });
                better.map(|(id, _)| *id)
            });
        }
    }
}
