//! Every planned way in which a node's streams pass to another: shutdown, maintenance, removal, and
//! a standby that is better able to read or to send.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_mesh::{Duty, Member, MemberError};
use plantmesh_pubsub::redundancy::UNFENCED;

use crate::Node;
use crate::plant::{self, Redundancy};
use crate::publishing::{Leave, Motive, Role};
use crate::service_level::HEALTHY;
use crate::shortfall::{Cell, NOTICE, Shortfall};
use crate::spreading;

/// When every standby has failed to send too, the lease goes round at this pace, since only trying
/// shows whose output is back.
const RETRY_OUTPUTS_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum DutyError {
    #[error(
        "{node} is the last running node of cell {cell}, whose streams would stop; start or resume \
         another first, or go ahead with --force"
    )]
    NoStandby { node: String, cell: String },
    #[error(
        "only {node} runs {connection}, whose redundancy is none, so it would stop; deploy it with \
         another `node` or mode first, or go ahead with --force"
    )]
    OnlyNode { node: String, connection: String },
    #[error(transparent)]
    Mesh(#[from] MemberError),
}

impl Node {
    /// Passes this node's work to others, for a shutdown. Without a quorum it gives up in seconds.
    pub async fn hand_over(&self) {
        self.stand_down(Leave::Shutdown);
        self.resign_for_good();
        let patience = Duration::from_secs(2).max(self.mesh.timing().ttl() * 2);
        let released = self.mesh.host().clock.timeout(patience, self.mesh.leases().all_released());
        if released.await.is_none() {
            tracing::warn!("the quorum did not confirm the handover; a standby must take over");
        }
        self.running.stop();
        tokio::join!(biased; self.close_chronicle(), self.mesh.step_down());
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
        let roster = self.mesh.roster().borrow().clone();
        let peers = self.mesh.peers().borrow().clone();
        let is_able = |member: &&Member| member.is_working() && !peers.is_dead(member.id());
        let (Some(node), Some(artifact), false) =
            (roster.named(name).filter(is_able), self.artifact(), force)
        else {
            return Ok(());
        };
        let cell = &node.profile.cell;
        let able = roster.members().filter(is_able).filter(|member| member.profile.cell == *cell);
        let leases = plant::leases(artifact.plant(), cell, name);
        let pinned =
            leases.iter().find(|it| it.redundancy == Redundancy::None && it.node.is_some());
        if let Some((connection, _)) = pinned.and_then(|it| it.group_names().next()) {
            return Err(DutyError::OnlyNode { node: name.into(), connection: connection.into() });
        }
        if able.count() == 1 && !leases.is_empty() {
            return Err(DutyError::NoStandby {
                node: node.profile.name.clone(),
                cell: cell.clone(),
            });
        }
        Ok(())
    }

    fn stand_down(&self, why: Leave) {
        let (peers, table) = (self.cell_peers(), self.mesh.leases().table().borrow().clone());
        let mut loads = spreading::loads(&table);
        self.running.stand_down(why, |lease| {
            let standbys = peers.iter().filter(|(_, heartbeat)| heartbeat.stands_by_for(lease));
            let (successor, _) = standbys.max_by_key(|(id, peer)| {
                let (level, load) = (peer.service_level, Reverse(loads.get(id).copied()));
                (!peer.could_not_send(lease), level.min(HEALTHY), load, level)
            })?;
            if table.lease(lease).is_some_and(|it| it.holder == self.mesh.me().id()) {
                *loads.entry(*successor).or_default() += 1;
            }
            Some(*successor)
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

    pub(crate) async fn yield_dead_outputs(self) {
        let (mut roles, clock) = (self.roles(), &self.mesh.host().clock);
        let is_stuck =
            |role: &Role| role.cannot_send && role.token.is_some_and(|it| it != UNFENCED);
        // Who was last offered a lease comes last, since one that cannot take it gives no reason.
        let mut offered_at = BTreeMap::new();
        while roles.wait_for(|roles| roles.values().any(is_stuck)).await.is_ok() {
            for is_last_resort in [false, true] {
                let (me, peers) = (self.mesh.me().id(), self.cell_peers());
                offered_at.retain(|node, _| peers.iter().any(|(id, _)| id == node));
                let before = offered_at.clone();
                self.running.yield_groups(Motive::Output, |lease, role, _| {
                    let standbys = peers.iter().filter(|(_, peer)| {
                        is_stuck(role)
                            && peer.stands_by_for(lease)
                            && (is_last_resort || !peer.could_not_send(lease))
                    });
                    let turn = |id: &_| (before.get(id).copied(), *id < me, *id);
                    let next = standbys.map(|(id, _)| *id).min_by_key(turn)?;
                    offered_at.insert(next, clock.now());
                    Some(next)
                });
                let is_solved =
                    async { roles.wait_for(|roles| !roles.values().any(is_stuck)).await.is_ok() };
                if clock.timeout(RETRY_OUTPUTS_AFTER, is_solved).await.is_some() || is_last_resort {
                    // A lease comes straight back from a successor that is frozen or cut off.
                    clock.sleep(self.mesh.timing().ttl() / 2).await;
                    if !roles.borrow().values().any(is_stuck) {
                        break;
                    }
                }
            }
        }
    }

    /// A node yields only to one that reads all that it does, and more, so two never take turns.
    pub(crate) async fn yield_to_healthier_standbys(self) {
        let mut shortfalls = self.shortfalls();
        while shortfalls.wait_for(|it| it.lost().next().is_some()).await.map(drop).is_ok() {
            // Without a quorum the lease could not be passed on, and the stream would stop.
            if self.mesh.catch_up(self.mesh.timing().ttl()).await.is_ok() {
                let shortfall = shortfalls.borrow_and_update().clone();
                self.yield_for(&shortfall);
            }
            self.mesh.host().clock.timeout(NOTICE, shortfalls.changed()).await;
        }
    }

    fn yield_for(&self, shortfall: &Shortfall) {
        let (own, peers) = (self.running.sources(), self.cell_peers());
        let heartbeats = peers.iter().map(|(_, peer)| peer).collect();
        let cell = Cell { own: &own, peers: heartbeats, awaits_peer: false };
        self.running.yield_groups(Motive::Source, |lease, _, mut sources| {
            // Nodes do not list a reader that only the active runs.
            sources.retain(|name| own.binary_search_by(|it| it.name.as_str().cmp(name)).is_ok());
            let better = peers.iter().filter(|(_, peer)| {
                let reads = |name: &str| cell.is_read(&peer.sources, name);
                peer.stands_by_for(lease)
                    && !peer.could_not_send(lease)
                    && sources.iter().all(|name| shortfall.unread.contains(*name) || reads(name))
                    && shortfall.lost().any(|name| sources.contains(name.as_str()) && reads(name))
            });
            better.max_by_key(|(_, peer)| peer.service_level).map(|(id, _)| *id)
        });
    }
}
