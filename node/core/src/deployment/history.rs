//! The deployments that are kept, and what operators ask of them.

use std::time::Duration;

use plantmesh_mesh::Mesh;
use plantmesh_mesh::documents::Serial;

use super::Deployment;
use super::record::{DEPLOYMENTS_KEPT, shelf};
use crate::diagnostic::quoted;
use crate::plant::{self, Artifact, Plant};
use crate::report::{DeploymentReport, DiffReport, Outcome};
use crate::{Node, warnings};

/// It never comes if its node died just after the quorum had confirmed it.
const ARRIVAL_TIME_MAX: Duration = Duration::from_secs(2);

/// Why the history does not have what was asked for.
#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("this node knows no deployment {}; `plantmesh deployments` lists them", quoted(.0))]
    Unknown(String),
    #[error(
        "deployment {} is retired, as only the newest {DEPLOYMENTS_KEPT} are kept; deploy its \
         plant file again, or choose one from `plantmesh deployments`",
        quoted(.0)
    )]
    Retired(String),
    #[error(
        "several deployments have the number {0}; give a whole id from `plantmesh deployments`"
    )]
    Ambiguous(String),
    #[error(
        "there is nothing to roll back to: no other revision was sealed in the newest \
         {DEPLOYMENTS_KEPT} deployments; name one from `plantmesh deployments`, or deploy a file"
    )]
    NothingEarlier,
    #[error("deployment {id} cannot be read: {reason}")]
    Unreadable { id: String, reason: String },
}

/// Oldest first.
pub(crate) struct History(pub Vec<Deployment>);

impl History {
    pub fn read(mesh: &Mesh) -> History {
        let documents = mesh.documents().read(&shelf()).into_iter();
        let mut deployments = Vec::from_iter(documents.filter_map(Deployment::parse));
        deployments.last_mut().into_iter().for_each(|newest| newest.is_newest = true);
        History(deployments)
    }

    pub fn newest(&self) -> Option<&Deployment> {
        self.0.last()
    }

    /// Waits a moment for a deployment that the quorum has confirmed to reach this node.
    pub async fn read_up_to(mesh: &Mesh, confirmed: Option<Serial>) -> History {
        let (mut changes, clock) = (super::watch(mesh), &mesh.host().clock);
        let deadline = clock.now() + ARRIVAL_TIME_MAX;
        loop {
            let history = History::read(mesh);
            if history.newest().map(|newest| newest.serial) >= confirmed {
                return history;
            }
            tokio::select! {
                biased;
                () = clock.sleep_until(deadline) => return history,
                Ok(()) = changes.changed() => {}
            }
        }
    }

    /// The target, if a few more refused deployments would push it out.
    pub fn endangered_target(&self) -> Option<&Deployment> {
        let refused = self.0.iter().rev().take_while(|d| d.outcome() == Outcome::PartiallyFailed);
        self.target().filter(|_| refused.count() >= usize::from(DEPLOYMENTS_KEPT) / 2)
    }

    /// The one that every node should run: the newest that none has refused.
    pub fn target(&self) -> Option<&Deployment> {
        self.0.iter().rev().find(|deployment| deployment.outcome() != Outcome::PartiallyFailed)
    }

    /// The deployment that took the place of `loser` without knowing of it. One that may yet be
    /// refused has not won, and one that was replaced on purpose has not lost.
    pub fn winner_over(&self, loser: &Deployment) -> Option<&Deployment> {
        let is_replaced = self.0.iter().any(|d| d.header.follows == Some(loser.serial));
        if is_replaced || loser.outcome() == Outcome::PartiallyFailed {
            return None;
        }
        self.0.iter().find(|other| {
            other.serial > loser.serial
                && other.header.follows < Some(loser.serial)
                && !matches!(other.outcome(), Outcome::Applying | Outcome::PartiallyFailed)
        })
    }

    /// By its id, or by the number before the dash.
    fn find(&self, id: &str) -> Result<&Deployment, HistoryError> {
        let is_meant =
            |d: &&Deployment| d.id().eq_ignore_ascii_case(id) || id.parse() == Ok(d.serial.0);
        let number = id.split('-').next().and_then(|number| number.parse::<u64>().ok());
        let is_retired = self.0.len() >= usize::from(DEPLOYMENTS_KEPT)
            && number.is_some_and(|number| (1..self.0[0].serial.0).contains(&number));
        match Vec::from_iter(self.0.iter().filter(is_meant))[..] {
            [found] => Ok(found),
            [] if is_retired => Err(HistoryError::Retired(id.into())),
            [] => Err(HistoryError::Unknown(id.into())),
            _ => Err(HistoryError::Ambiguous(id.into())),
        }
    }

    /// Judged against the newest, not the target: a rollback after a refusal must not also undo
    /// the good revision before it.
    fn previous(&self) -> Result<&Deployment, HistoryError> {
        let undone = self.newest().map(|newest| &newest.header.revision);
        let mut sealed = self.0.iter().rev().filter(|d| d.outcome() == Outcome::Sealed);
        sealed.find(|d| Some(&d.header.revision) != undone).ok_or(HistoryError::NothingEarlier)
    }
}

impl Node {
    pub fn deployment(&self, id: &str) -> Result<DeploymentReport, HistoryError> {
        Ok(History::read(&self.mesh).find(id)?.report(&self.mesh))
    }

    /// Newest first.
    pub fn deployments(&self) -> Vec<DeploymentReport> {
        History::read(&self.mesh).0.iter().rev().map(|d| d.report(&self.mesh)).collect()
    }

    /// The revision that every node should run.
    pub fn target_revision(&self) -> Option<String> {
        History::read(&self.mesh).target().map(|target| target.header.revision.clone())
    }

    /// The artifact of [`target_revision`](Node::target_revision). Slow for a large plant, as are
    /// the calls below.
    pub fn target_artifact(&self) -> Result<Option<Artifact>, HistoryError> {
        History::read(&self.mesh).target().map(|target| self.artifact_of(target)).transpose()
    }

    /// What deploying `artifact` would change.
    pub fn diff(&self, artifact: &Artifact) -> Result<DiffReport, HistoryError> {
        let (target, nothing) = (self.target_artifact()?, Plant::default());
        Ok(DiffReport {
            from: target.as_ref().map(|target| target.revision().to_owned()),
            to: artifact.revision().to_owned(),
            diff: plant::diff(target.as_ref().map_or(&nothing, Artifact::plant), artifact.plant()),
            warnings: warnings::before_deploying(&self.mesh, artifact),
        })
    }

    /// The deployment to go back to, as its id and its artifact.
    pub fn rollback_artifact(&self, id: Option<&str>) -> Result<(String, Artifact), HistoryError> {
        let history = History::read(&self.mesh);
        let earlier = id.map_or_else(|| history.previous(), |id| history.find(id))?;
        Ok((earlier.id(), self.artifact_of(earlier)?))
    }

    pub(crate) fn artifact_of(&self, deployment: &Deployment) -> Result<Artifact, HistoryError> {
        let running = self.artifact().filter(|a| a.revision() == deployment.header.revision);
        let artifact = running.map_or_else(|| deployment.artifact(), Ok);
        artifact.map_err(|reason| HistoryError::Unreadable { id: deployment.id(), reason })
    }
}
