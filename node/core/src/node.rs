//! A running node, as the daemon and the simulator use it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use plantmesh_mesh::host::Lane;
use plantmesh_mesh::{Member, Mesh, NodeId, StorageError};
use tokio::sync::watch;

use crate::audit::Audit;
use crate::catalog::Catalog;
use crate::deployment::{self, Applied, DeployError, Rollout};
use crate::draft::Pen;
use crate::events::Audience;
use crate::fleet::{self, Heartbeat, HeartbeatWriter, Sighting};
use crate::plant::Artifact;
use crate::ports::Ports;
use crate::primary::Primary;
use crate::publishing::{Leave, Role};
use crate::report::{DeploymentReport, Status};
use crate::running::Running;
use crate::status;
use crate::trust::Trust;

/// Changes that come faster than this share one heartbeat.
const HEARTBEAT_PAUSE: Duration = Duration::from_millis(50);
/// While a heartbeat carries warnings, how often to look whether they have ended.
const WARNINGS_CHECK: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Node {
    pub(crate) mesh: Mesh,
    pub(crate) running: Arc<Running>,
    audit: Audit,
    pub(crate) draft_pen: Arc<Pen>,
    deploy_turns: Arc<tokio::sync::Mutex<()>>,
    pub(crate) applied: watch::Receiver<Applied>,
    pub(crate) primary: Arc<Primary>,
    pub(crate) audience: Arc<Audience>,
    pub(crate) trust: Arc<OnceLock<Trust>>,
}

impl Node {
    /// Starts from the last good revision, if there is one.
    pub async fn start(mesh: Mesh, ports: Arc<dyn Ports>) -> Result<Node, StorageError> {
        Node::start_after(mesh, ports, Vec::new()).await
    }

    /// As [`start`](Node::start), with audit events that belong before that of the start.
    pub async fn start_after(
        mesh: Mesh,
        ports: Arc<dyn Ports>,
        earlier: Vec<crate::audit::Earlier>,
    ) -> Result<Node, StorageError> {
        let audit = Audit::start(&mesh);
        let running = Running::new(mesh.clone(), ports.clone());
        // Until it has looked at its duty, so that a drained node never asks for a lease.
        running.stand_down(Leave::Maintenance, |_| None);
        let applied = Rollout::start(mesh.clone(), running.clone())?;
        running.keys.start(applied.clone(), audit.clone(), ports);
        mesh.host()
            .spawn(Lane::Background, deployment::audit_outcomes(mesh.clone(), audit.clone()));
        let node = Node {
            mesh,
            running,
            audit,
            draft_pen: Arc::default(),
            deploy_turns: Arc::default(),
            applied,
            primary: Arc::default(),
            audience: Arc::default(),
            trust: Arc::default(),
        };
        node.review_level();
        node.mesh.host().spawn(Lane::Background, node.clone().write_heartbeats());
        node.mesh.host().spawn(Lane::Background, node.clone().follow_duty());
        node.mesh.host().spawn(Lane::Background, node.clone().keep_level());
        node.mesh.host().spawn(Lane::Background, node.clone().yield_to_healthier_standbys());
        node.mesh.host().spawn(Lane::Background, node.clone().yield_dead_outputs());
        node.mesh.host().spawn(Lane::Background, node.clone().spread_leases());
        node.mesh.host().spawn(Lane::Background, node.clone().yield_to_fuller_backlogs());
        node.mesh.host().spawn(Lane::Background, node.clone().tidy_draft());
        node.mesh.host().spawn(Lane::Background, node.clone().inform_listeners());
        node.keep_chronicle(earlier)?;
        Ok(node)
    }

    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    pub fn audit(&self) -> &Audit {
        &self.audit
    }

    /// From now on its refusals are audited and listed, and `status` has its warnings.
    pub fn attach_trust(&self, trust: &Trust) {
        if self.trust.set(trust.clone()).is_ok() {
            self.mesh.host().spawn(Lane::Background, trust.clone().keep_offers(self.audit.clone()));
        }
    }

    /// Asks the quorum, and so takes a moment when there is none.
    pub async fn status(&self) -> Status {
        let mut status = self.status_with(self.ask_quorum().await);
        status::add_last_heard(&self.mesh, &mut status);
        let roles = self.running.roles.0.borrow().clone();
        status.components = self.running.states.report(&roles);
        status
    }

    pub(crate) async fn ask_quorum(&self) -> bool {
        let patience = Duration::from_millis(500).max(self.mesh.timing().ttl());
        self.mesh.catch_up(patience).await.is_ok()
    }

    pub(crate) fn status_with(&self, has_quorum: bool) -> Status {
        let mut status =
            status::status(&self.mesh, self.heartbeat(), self.artifact().as_ref(), has_quorum);
        status.warnings.extend(self.trust.get().into_iter().flat_map(Trust::warnings));
        status.warnings.extend(self.key_problems().into_iter().map(|(_, text)| text));
        status
    }

    /// The revision that this node runs.
    pub fn artifact(&self) -> Option<Artifact> {
        self.applied.borrow().artifact.clone()
    }

    /// The tags that this node reads.
    pub fn catalog(&self) -> watch::Receiver<Arc<Catalog>> {
        self.running.catalog.subscribe()
    }

    /// This node's role under each lease of its cell, by lease key.
    pub fn roles(&self) -> watch::Receiver<BTreeMap<String, Role>> {
        self.running.roles.0.subscribe()
    }

    /// This node's readers, with their counters as they are now.
    pub fn readers(&self) -> Vec<crate::subscribing::ReaderStatus> {
        self.running.subscribers.readers()
    }

    /// Returns once the deployment is on this node's disk, without waiting for its outcome.
    pub async fn deploy(
        &self,
        artifact: Artifact,
        author: String,
        deadline: Duration,
    ) -> Result<DeploymentReport, DeployError> {
        deployment::begin(&self.mesh, &self.deploy_turns, &artifact, &author, deadline).await
    }

    /// The other nodes of this cell that are alive.
    pub(crate) fn cell_peers(&self) -> Vec<(NodeId, Heartbeat)> {
        let roster = self.mesh.roster().borrow().clone();
        let alive = |member: &Member| {
            let Sighting { last, is_running, .. } = fleet::look_up(&self.mesh, member.id());
            Some((member.id(), last.filter(|_| is_running)?))
        };
        roster
            .members()
            .filter(|member| fleet::is_cell_peer(&self.mesh, member))
            .filter_map(alive)
            .collect()
    }

    fn heartbeat(&self) -> Heartbeat {
        let Applied { artifact, is_behind, refusal, .. } = self.applied.borrow().clone();
        let service_level = self.service_level();
        let outages_held = self.running.subscribers.shown.borrow().outages_held.clone();
        Heartbeat {
            version: env!("CARGO_PKG_VERSION").into(),
            revision: artifact.map(|artifact| artifact.revision().to_owned()),
            refusal: refusal.filter(|_| is_behind),
            service_level,
            sources: self.running.sources(),
            readers: self.running.subscribers.readers(),
            outages_held,
            unsteady: self.shortfalls().borrow().unsteady.clone(),
            roles: self.running.roles.0.borrow().clone(),
            quarantines: self.mesh.quarantines().borrow().clone(),
        }
    }

    async fn write_heartbeats(mut self) {
        let mut writer = HeartbeatWriter::default();
        let (mut roles, mut sources) = (self.roles(), self.running.sources_changed.subscribe());
        let (mut level, mut quarantines) = (self.service_levels(), self.mesh.quarantines());
        let (mut shortfalls, mut readers) =
            (self.shortfalls(), self.running.subscribers.shown.subscribe());
        loop {
            // The level as announced, so that every change to it is followed by another heartbeat.
            let service_level = *level.borrow_and_update();
            writer.write(&self.mesh, Heartbeat { service_level, ..self.heartbeat() });
            self.mesh.host().clock.sleep(HEARTBEAT_PAUSE).await;
            let has_warnings = !quarantines.borrow().is_empty();
            let check = async { self.mesh.host().clock.sleep(WARNINGS_CHECK).await };
            tokio::select! {
                biased;
                Ok(()) = roles.changed() => {}
                Ok(()) = sources.changed() => {}
                Ok(()) = readers.changed() => {}
                Ok(()) = self.applied.changed() => {}
                Ok(()) = level.changed() => {}
                Ok(()) = shortfalls.changed() => {}
                Ok(()) = quarantines.changed() => {}
                () = check, if has_warnings => {}
                else => return,
            }
        }
    }
}
