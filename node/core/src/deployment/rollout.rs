//! This node's part in each deployment: prepare, wait for the others, activate, acknowledge.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use plantmesh_mesh::documents::Serial;
use plantmesh_mesh::host::{Lane, Mono};
use plantmesh_mesh::{Mesh, NodeId, StorageError};
use tokio::sync::watch;

use super::deadline;
use super::record::{Ack, shelf};
use super::{Deployment, History, Versions};
use crate::plant::Artifact;
use crate::running::Running;

const RETRY: Duration = Duration::from_secs(5);
const LAST_GOOD_KEY: &str = "core/last-good";

/// What a node runs, and what it should run.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Applied {
    pub artifact: Option<Artifact>,
    /// Whether there is a newer revision that it has not applied, or has refused.
    pub is_behind: bool,
    /// Why it cannot apply that revision.
    pub refusal: Option<String>,
}

/// An artifact, and the metadata versions that a deployment gave it.
struct Release {
    artifact: Artifact,
    versions: Versions,
    version_bytes: Bytes,
}

impl Release {
    fn new(artifact: Artifact, version_bytes: Bytes) -> Result<Release, String> {
        Ok(Release { artifact, versions: Versions::from_bytes(&version_bytes)?, version_bytes })
    }
}

pub(crate) struct Rollout {
    mesh: Mesh,
    running: Arc<Running>,
    applied: watch::Sender<Applied>,
    /// Those of the running revision.
    version_bytes: Bytes,
    prepared: Option<(Serial, Release)>,
    /// What it could not prepare, and when to try again.
    refused: Option<(Serial, Mono)>,
}

impl Rollout {
    /// Runs the last good revision at once, whether or not any other node is there.
    pub fn start(
        mesh: Mesh,
        running: Arc<Running>,
    ) -> Result<watch::Receiver<Applied>, StorageError> {
        let applied = watch::Sender::default();
        let receiver = applied.subscribe();
        let mut rollout = Rollout {
            mesh: mesh.clone(),
            running,
            applied,
            version_bytes: Bytes::new(),
            prepared: None,
            refused: None,
        };
        if let Some((bytes, version_bytes)) = mesh.storage().take(LAST_GOOD_KEY)? {
            let damaged = |error| StorageError::Damaged(format!("{LAST_GOOD_KEY} ({error})"));
            let artifact = Artifact::from_bytes(bytes).map_err(|e| damaged(e.to_string()))?;
            tracing::info!(revision = artifact.revision(), "starting from the last good revision");
            rollout.run(Release::new(artifact, version_bytes).map_err(damaged)?);
        }
        mesh.host().spawn(Lane::Background, deadline::keep(mesh.clone()));
        mesh.host().spawn(Lane::Background, rollout.follow());
        Ok(receiver)
    }

    async fn follow(mut self) {
        let mut documents = self.mesh.documents().watch(&shelf());
        let mut peers = self.mesh.peers();
        loop {
            let history = History::read(&self.mesh);
            if let Some(target) = history.target() {
                let was_prepared = self.prepared.as_ref().map(|(serial, _)| *serial);
                self.step(target).await;
                if self.prepared.as_ref().is_some_and(|(serial, _)| Some(*serial) != was_prepared) {
                    continue;
                }
                let is_behind = !self.runs(target);
                self.applied.send_if_modified(|applied| {
                    applied.refusal.take_if(|_| !is_behind);
                    std::mem::replace(&mut applied.is_behind, is_behind) != is_behind
                });
            }
            let retry = self.refused.map_or(Mono::NEVER, |(_, retry)| retry);
            tokio::select! {
                biased;
                Ok(()) = documents.changed() => {}
                () = self.mesh.host().clock.sleep_until(retry) => self.refused = None,
                Ok(()) = peers.changed(), if self.prepared.is_some() => {}
            }
        }
    }

    /// The target can be older than what runs: a node that activated a revision before it heard of
    /// another's refusal goes back, so that the cell runs one plant.
    ///
    /// Each step that waits ends the call, so that the next one starts from fresh documents.
    async fn step(&mut self, target: &Deployment) {
        let now = self.mesh.host().clock.now();
        self.prepared.take_if(|(serial, _)| *serial != target.serial);
        self.refused.take_if(|(serial, retry)| *serial != target.serial || now >= *retry);
        if self.runs(target) {
            self.acknowledge(target.serial, Ok(()));
        } else if self.prepared.is_none() {
            if self.refused.is_none() {
                self.prepare(target).await;
            }
        } else if self.all_have_prepared(target)
            && let Some((serial, release)) = self.prepared.take()
        {
            self.activate(serial, release).await;
        }
    }

    fn runs(&self, target: &Deployment) -> bool {
        let applied = self.applied.borrow();
        applied.artifact.as_ref().map(Artifact::revision) == Some(&target.header.revision)
            && self.version_bytes == target.version_bytes()
    }

    async fn prepare(&mut self, target: &Deployment) {
        let checked = async {
            let release = Release::new(target.artifact()?, target.version_bytes())?;
            self.running.check(release.artifact.plant()).await.map(|()| release)
        };
        match checked.await {
            Ok(release) => {
                self.prepared = Some((target.serial, release));
                target.acknowledge(&self.mesh, Ack::Prepared, "");
            }
            Err(reason) => {
                self.refused = Some((target.serial, self.mesh.host().clock.now() + RETRY));
                self.applied
                    .send_if_modified(|applied| applied.refusal.replace(reason.clone()).is_none());
                self.acknowledge(target.serial, Err(reason));
            }
        }
    }

    /// In every cell, since a refusal in any would undo it here. A dead node holds nobody up.
    fn all_have_prepared(&self, target: &Deployment) -> bool {
        let peers = self.mesh.peers();
        target.header.expected.iter().map(|node| NodeId(node.id)).all(|node| {
            target.has(node, &[Ack::Prepared, Ack::Applied, Ack::AppliedLate, Ack::FailedLate])
                || peers.borrow().is_dead(node)
        })
    }

    async fn activate(&mut self, serial: Serial, release: Release) {
        let Release { artifact, version_bytes, .. } = &release;
        self.mesh.storage().put(LAST_GOOD_KEY, &(artifact.bytes(), version_bytes)).wait().await;
        tracing::info!(revision = artifact.revision(), "applied a revision");
        self.run(release);
        self.acknowledge(serial, Ok(()));
    }

    fn run(&mut self, Release { artifact, versions, version_bytes }: Release) {
        self.version_bytes = version_bytes;
        self.running.apply(artifact.plant(), &versions);
        self.applied.send_replace(Applied {
            artifact: Some(artifact),
            is_behind: false,
            refusal: None,
        });
    }

    fn acknowledge(&self, serial: Serial, result: Result<(), String>) {
        let (me, history) = (self.mesh.me().id(), History::read(&self.mesh));
        let Some(deployment) = history.0.iter().find(|d| d.serial == serial) else { return };
        let is_late = deployment.is_over_for(me);
        match result {
            Ok(()) if deployment.has(me, &[Ack::Applied, Ack::AppliedLate]) => {}
            Ok(()) => {
                let ack = if is_late { Ack::AppliedLate } else { Ack::Applied };
                deployment.acknowledge(&self.mesh, ack, "");
            }
            Err(_) if deployment.has(me, &[Ack::Failed, Ack::FailedLate]) => {}
            Err(reason) => {
                tracing::error!(id = %deployment.id(), %reason, "refused a deployment");
                let ack = if is_late { Ack::FailedLate } else { Ack::Failed };
                deployment.acknowledge(&self.mesh, ack, &reason);
            }
        }
    }
}
