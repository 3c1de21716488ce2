//! The routes for maintenance, removal, timing, backup and recovery.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::{QueryRejection, StringRejection};
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use plantmesh_core::DutyError;
use plantmesh_core::tokens::Role::{Admin, Operator, Viewer};
use plantmesh_mesh::{MemberError, Mesh, NodeId, Timing};
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Api, Refusal, Routes};
use crate::admin::life::{
    BACKUP, DutyChange, DutyReply, RECOVERY, RecoveryReply, TIMING, TimingReply,
};
use crate::passphrase;

/// Less than the command line waits for a reply.
const PATIENCE: Duration = Duration::from_secs(25);
/// An election, or a start, must not be taken for a quorum that is lost.
const QUORUM_PATIENCE_MIN: Duration = Duration::from_secs(3);

pub(super) fn routes(recovery: Arc<Notify>) -> Routes<Api> {
    let duty = |change| post(move |api, query| change_duty(api, query, change));
    Routes::new()
        .route(Operator, DutyChange::Drain.path(), duty(DutyChange::Drain))
        .route(Operator, DutyChange::Resume.path(), duty(DutyChange::Resume))
        .route(Admin, DutyChange::Remove.path(), duty(DutyChange::Remove))
        .route(Viewer, TIMING, get(timing))
        .route(Admin, TIMING, post(set_timing))
        .route(Admin, BACKUP, post(backup))
        .route(Admin, RECOVERY, post(move |api| recover(api, recovery)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DutyQuery {
    name: String,
    #[serde(default)]
    force: bool,
}

async fn change_duty(
    State(Api { mesh, node }): State<Api>,
    query: Result<Query<DutyQuery>, QueryRejection>,
    change: DutyChange,
) -> Result<Json<DutyReply>, Refusal> {
    let Query(DutyQuery { name, force }) = query.map_err(Refusal::bad_request)?;
    let mut warnings = Vec::new();
    let state = match change {
        DutyChange::Drain => {
            node.drain(&name, force).await?;
            let id = mesh.roster().borrow().named(&name).map(|member| member.id());
            if let Some(id) = id {
                timeout(PATIENCE, idle_or_dead(&mesh, id)).await.map_err(|_| {
                    Refusal::unavailable(format!(
                        "{name} is in maintenance, but still holds a lease; `plantmesh status` \
                         says why"
                    ))
                })?;
                if mesh.quorum().voters.iter().eq([&id]) {
                    warnings.push(format!(
                        "{name} is the only voter, so nothing is published while it is off; \
                         first add a witness with `plantmesh join TOKEN --witness`"
                    ));
                }
            }
            "maintenance"
        }
        DutyChange::Resume => node.resume(&name).await.map(|()| "serving")?,
        DutyChange::Remove => {
            let is_me =
                mesh.roster().borrow().named(&name).is_some_and(|m| m.id() == mesh.me().id());
            let removal = async {
                node.remove(&name, force).await?;
                if is_me {
                    // The process lets this reply out before it ends.
                    mesh.failed().await;
                }
                Ok(())
            };
            let still_leaving = |_| Err(DutyError::from(MemberError::StillLeaving(name.clone())));
            timeout(PATIENCE, removal).await.unwrap_or_else(still_leaving)?;
            "removed"
        }
    };
    Ok(Json(DutyReply { node: name, state: state.to_owned(), warnings }))
}

async fn idle_or_dead(mesh: &Mesh, node: NodeId) {
    let (mut table, mut peers) = (mesh.leases().table(), mesh.peers());
    let idle = table.wait_for(|table| table.leases().all(|(_, lease)| lease.holder != node));
    let dead = peers.wait_for(|peers| peers.is_dead(node));
    tokio::select! {
        () = async { drop(idle.await) } => {}
        () = async { drop(dead.await) } => {}
    }
}

impl From<DutyError> for Refusal {
    fn from(error: DutyError) -> Self {
        let status = match error {
            DutyError::Mesh(MemberError::NoSuchNode(_)) => StatusCode::NOT_FOUND,
            DutyError::NoStandby { .. } | DutyError::Mesh(MemberError::LastNode(_)) => {
                StatusCode::CONFLICT
            }
            DutyError::Mesh(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

async fn timing(State(api): State<Api>) -> Json<TimingReply> {
    Json(TimingReply { timing: api.mesh.roster().borrow().timing(), changed: false })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TimingQuery {
    timing: Timing,
}

async fn set_timing(
    State(api): State<Api>,
    query: Result<Query<TimingQuery>, QueryRejection>,
) -> Result<Json<TimingReply>, Refusal> {
    let Query(TimingQuery { timing }) = query.map_err(Refusal::bad_request)?;
    let changed = api.mesh.roster().borrow().timing() != timing;
    api.mesh.set_timing(timing).await.map_err(Refusal::unavailable)?;
    Ok(Json(TimingReply { timing, changed }))
}

async fn backup(
    State(api): State<Api>,
    passphrase: Result<String, StringRejection>,
) -> Result<Vec<u8>, Refusal> {
    let passphrase = passphrase.map_err(Refusal::bad_request)?;
    passphrase::check(&passphrase).map_err(Refusal::bad_request)?;
    let backup = api.mesh.backup().await.map_err(Refusal::unavailable)?;
    tracing::info!("making a backup");
    tokio::task::spawn_blocking(move || backup.encrypt(api.mesh.host(), passphrase.as_bytes()))
        .await
        .map_err(|panic| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, panic))
}

async fn recover(
    State(Api { mesh, .. }): State<Api>,
    recovery: Arc<Notify>,
) -> Result<Json<RecoveryReply>, Refusal> {
    if mesh.catch_up(QUORUM_PATIENCE_MIN.max(mesh.timing().ttl() * 4)).await.is_ok() {
        return Err(Refusal::new(
            StatusCode::CONFLICT,
            "the quorum is available, so there is nothing to recover; retire a dead node with \
             `plantmesh remove NAME`",
        ));
    }
    if let Some(fault) = mesh.storage().fault() {
        return Err(Refusal::unavailable(format!(
            "this node cannot write to its disk ({fault}); free some space first"
        )));
    }
    let roster = mesh.roster().borrow().clone();
    let others = roster.members().filter(|member| member.id() != mesh.me().id());
    let mut removed: Vec<_> = others.map(|member| member.profile.name.clone()).collect();
    removed.sort();
    recovery.notify_one();
    Ok(Json(RecoveryReply { removed }))
}
