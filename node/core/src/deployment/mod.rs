//! Deployments, without a coordinator: any node writes one, each node acknowledges it, and any
//! node can derive the outcome.

mod deadline;
mod history;
mod order;
mod outcomes;
mod record;
mod rollout;
mod sources;
mod versions;

use std::time::Duration;

pub(crate) use history::History;
pub use history::HistoryError;
pub(crate) use outcomes::audit_outcomes;
use plantmesh_mesh::documents::DocumentError;
use plantmesh_mesh::store::StoreError;
use plantmesh_mesh::{Mesh, StorageError};
pub(crate) use record::{Deployment, shelf};
pub(crate) use rollout::{Applied, Rollout};
pub(crate) use versions::Versions;

use self::order::{Confirmed, serial_after};
use self::record::Stamped;
use crate::plant::Artifact;
use crate::report::{DeploymentReport, Outcome};
use crate::{audit, warnings};

const AUTHOR_CHARS_MAX: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum DeployError {
    #[error("the deployment cannot be recorded: {0}")]
    Document(#[from] DocumentError),
    #[error("the deployment was sent to the other nodes, but not saved on this one: {0}")]
    Storage(#[from] StorageError),
    #[error(
        "nothing was deployed, because in strong mode the quorum must confirm a deployment; \
         start or reconnect a majority of the voters"
    )]
    Unconfirmed(#[from] StoreError),
}

/// Fires when a deployment begins, is answered or ends.
pub(crate) fn watch(mesh: &Mesh) -> tokio::sync::watch::Receiver<()> {
    mesh.documents().watch(&record::shelf())
}

/// Records a deployment, unless the newest one is sealed with this revision and no node that has
/// joined since has refused it.
pub(crate) async fn begin(
    mesh: &Mesh,
    turns: &tokio::sync::Mutex<()>,
    artifact: &Artifact,
    author: &str,
    deadline: Duration,
) -> Result<DeploymentReport, DeployError> {
    loop {
        let confirmed = Confirmed::read(mesh).await?;
        // Two at once on this node would give out the same version. A quorum orders them itself.
        let turn = match confirmed {
            Confirmed::NotNeeded => Some(turns.lock().await),
            Confirmed::Newest(_) => None,
        };
        let history = History::read_up_to(mesh, confirmed.serial()).await;
        let follows = history.newest().map(|newest| newest.serial).max(confirmed.serial());
        if let Some(newest) = history.newest()
            && Some(newest.serial) == follows
            && newest.header.revision == artifact.revision()
            && newest.outcome() == Outcome::Sealed
            && mesh.roster().borrow().members().all(|member| newest.refusal(member.id()).is_none())
        {
            let (outcome, warnings) =
                (Outcome::NoChanges, warnings::before_deploying(mesh, artifact));
            return Ok(DeploymentReport { outcome, warnings, ..newest.report(mesh) });
        }
        let renewal = history.endangered_target().and_then(|target| target.artifact().ok());
        let renewal = renewal.map(|running| (serial_after(mesh, follows), running));
        let previous = renewal.as_ref().map(|(serial, _)| *serial).or(follows);
        let serial = serial_after(mesh, previous);
        let highest = history.0.iter().map(|deployment| deployment.header.highest_version);
        let highest = highest.chain(confirmed.highest_version()).max().unwrap_or(0);
        let current =
            history.target().and_then(|it| Versions::from_bytes(&it.version_bytes()).ok());
        let current = current.unwrap_or_default();
        let versions = current.next(artifact.plant(), versions::fresh(mesh, highest));
        let highest_version = highest.max(versions.highest());
        if !confirmed.advance_to(mesh, serial, highest_version).await? {
            continue;
        }
        if let Some((serial, running)) = renewal {
            let running = Stamped { artifact: &running, versions: current, highest_version };
            Deployment::write(mesh, serial, follows, running, audit::SYSTEM.into(), deadline)?;
        }
        let stamped = Stamped { artifact, versions, highest_version };
        let (deployment, saved) =
            Deployment::write(mesh, serial, previous, stamped, author_name(author), deadline)?;
        drop(turn);
        let (id, revision) = (deployment.id(), artifact.revision());
        tracing::info!(%id, revision, author = %deployment.header.author, "a deployment began");
        saved.or_fault().await?;
        return Ok(deployment.report(mesh));
    }
}

pub(crate) fn author_name(author: &str) -> String {
    author.chars().filter(|c| !c.is_control()).take(AUTHOR_CHARS_MAX).collect()
}
