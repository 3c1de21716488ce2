//! A running node, as the daemon and the simulator use it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plantmesh_mesh::host::Lane;
use plantmesh_mesh::{Duty, Member, Mesh, NodeId, StorageError};
use tokio::sync::watch;

use crate::audit::Audit;
use crate::deployment::{self, Applied, DeployError, History, Rollout};
use crate::fleet::{self, Heartbeat, HeartbeatWriter};
use crate::plant::Artifact;
use crate::ports::Ports;
use crate::publishing::{Leave, Role};
use crate::report::{DeploymentReport, NodeState, SourceState, SourceStatus, Status};
use crate::running::Running;
use crate::service_level::{Health, service_level};
use crate::status::status;

/// Changes that come faster than this share one heartbeat.
const HEARTBEAT_PAUSE: Duration = Duration::from_millis(50);
/// While a heartbeat carries warnings, how often to look whether they have ended.
const WARNINGS_CHECK: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Node {
    pub(crate) mesh: Mesh,
    pub(crate) running: Arc<Running>,
    audit: Audit,
    applied: watch::Receiver<Applied>,
}

impl Node {
    /// Starts from the last good revision, if there is one.
    pub async fn start(mesh: Mesh, ports: Arc<dyn Ports>) -> Result<Node, StorageError> {
        let audit = Audit::start(&mesh);
        let running = Running::new(mesh.clone(), ports);
        // Until it has looked at its duty, so that a drained node never asks for a lease.
        running.stand_down(Leave::Maintenance, |_| None);
        let applied = Rollout::start(mesh.clone(), running.clone())?;
        let node = Node { mesh, running, audit, applied };
        node.mesh.host().spawn(Lane::Background, node.clone().write_heartbeats());
        node.mesh.host().spawn(Lane::Background, node.clone().follow_duty());
        node.mesh.host().spawn(Lane::Background, node.clone().yield_to_healthier_standbys());
        node.mesh.host().spawn(Lane::Background, node.clone().yield_dead_outputs());
        Ok(node)
    }

    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    pub fn audit(&self) -> &Audit {
        &self.audit
    }

    /// Asks the quorum, and so takes a moment when there is none.
    pub async fn status(&self) -> Status {
        let patience = Duration::from_millis(500).max(self.mesh.timing().ttl());
        let has_quorum = self.mesh.catch_up(patience).await.is_ok();
        status(&self.mesh, self.heartbeat(), self.artifact().as_ref(), has_quorum)
    }

    /// The revision that this node runs.
    pub fn artifact(&self) -> Option<Artifact> {
        self.applied.borrow().artifact.clone()
    }

    /// This node's role in each writer group of its cell, by lease key.
    pub fn roles(&self) -> watch::Receiver<BTreeMap<String, Role>> {
        self.running.roles.0.subscribe()
    }

    pub fn service_level(&self) -> u8 {
        self.heartbeat().service_level
    }

    /// Returns once the deployment is on this node's disk, without waiting for its outcome.
    pub async fn deploy(
        &self,
        artifact: Artifact,
        author: String,
        deadline: Duration,
    ) -> Result<DeploymentReport, DeployError> {
        deployment::begin(&self.mesh, &artifact, &author, deadline).await
    }

    pub fn deployment(&self, id: &str) -> Option<DeploymentReport> {
        let history = History::read(&self.mesh);
        history.0.iter().find(|deployment| deployment.id() == id).map(|d| d.report(&self.mesh))
    }

    /// Newest first.
    pub fn deployments(&self) -> Vec<DeploymentReport> {
        History::read(&self.mesh).0.iter().rev().map(|d| d.report(&self.mesh)).collect()
    }

    /// The other nodes of this cell that are alive.
    pub(crate) fn cell_peers(&self) -> Vec<(NodeId, Heartbeat)> {
        let (me, roster) = (self.mesh.me(), self.mesh.roster().borrow().clone());
        let is_peer =
            |m: &&Member| m.id() != me.id() && m.is_working() && m.profile.cell == me.profile.cell;
        let alive = |member: &Member| match fleet::look_up(&self.mesh, member.id()) {
            (NodeState::Alive, Some(heartbeat)) => Some((member.id(), heartbeat)),
            _ => None,
        };
        roster.members().filter(is_peer).filter_map(alive).collect()
    }

    fn heartbeat(&self) -> Heartbeat {
        let Applied { artifact, is_behind, .. } = self.applied.borrow().clone();
        let sources = self.running.sources();
        let (voters, peers) = (self.mesh.quorum().voters, self.mesh.peers().borrow().clone());
        let heard = voters.iter().filter(|voter| peers.boot(**voter).is_some()).count();
        let health = Health {
            is_in_maintenance: self.duty() != Duty::Serving,
            has_started: artifact.is_some()
                && sources.iter().all(|source| source.state != SourceState::Connecting),
            sources: sources.len(),
            sources_missing: self.count_missing(&sources),
            has_quorum: heard * 2 > voters.len() || self.mesh.leases().has_support(),
            is_behind,
        };
        Heartbeat {
            version: env!("CARGO_PKG_VERSION").into(),
            revision: artifact.map(|artifact| artifact.revision().to_owned()),
            refusal: self.applied.borrow().refusal.clone().filter(|_| is_behind),
            service_level: service_level(&health),
            sources,
            roles: self.running.roles.0.borrow().clone(),
            quarantines: self.mesh.quarantines().borrow().clone(),
        }
    }

    /// A PLC that is down for everyone counts against nobody.
    fn count_missing(&self, sources: &[SourceStatus]) -> usize {
        let down: Vec<&SourceStatus> =
            sources.iter().filter(|s| s.state == SourceState::Down).collect();
        let peers = if down.is_empty() { Vec::new() } else { self.cell_peers() };
        let is_read_elsewhere = |name: &str| peers.iter().any(|(_, peer)| peer.reads(name));
        down.iter().filter(|source| peers.is_empty() || is_read_elsewhere(&source.name)).count()
    }

    async fn write_heartbeats(mut self) {
        let mut writer = HeartbeatWriter::default();
        let (mut roles, mut sources) = (self.roles(), self.running.sources_changed.subscribe());
        let (mut peers, mut roster) = (self.mesh.peers(), self.mesh.roster());
        let mut quarantines = self.mesh.quarantines();
        loop {
            writer.write(&self.mesh, self.heartbeat());
            self.mesh.host().clock.sleep(HEARTBEAT_PAUSE).await;
            let has_warnings = !quarantines.borrow().is_empty();
            let check = async { self.mesh.host().clock.sleep(WARNINGS_CHECK).await };
            // Gossip shows each change to a peer's documents too, and so to its sources.
            tokio::select! {
                biased;
                Ok(()) = roles.changed() => {}
                Ok(()) = sources.changed() => {}
                Ok(()) = self.applied.changed() => {}
                Ok(()) = peers.changed() => {}
                Ok(()) = roster.changed() => {}
                Ok(()) = quarantines.changed() => {}
                () = check, if has_warnings => {}
                else => return,
            }
        }
    }
}
