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
use plantmesh_mesh::{MemberError, Mesh, NodeId, QuorumError, Timing};
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Api, Caller, FATE_UNKNOWN, Refusal, Routes};
use crate::admin::life::{
    BACKUP, DutyChange, DutyReply, RECOVERY, RecoveryReply, TIMING, TimingReply,
};
use crate::passphrase;

/// Less than the command line waits for a reply.
const PATIENCE: Duration = Duration::from_secs(25);
/// An election, or a start, must not be taken for a quorum that is lost.
const QUORUM_PATIENCE_MIN: Duration = Duration::from_secs(3);

pub(super) fn routes(recovery: Arc<Notify>) -> Routes<Api> {
    let duty = |change| post(move |api, caller, query| change_duty(api, caller, query, change));
    Routes::new()
        .route(Operator, DutyChange::Drain.path(), duty(DutyChange::Drain))
        .route(Operator, DutyChange::Resume.path(), duty(DutyChange::Resume))
        .route(Admin, DutyChange::Remove.path(), duty(DutyChange::Remove))
        .route(Viewer, TIMING, get(timing))
        .route(Admin, TIMING, post(set_timing))
        .route(Admin, BACKUP, post(backup))
        .route(Admin, RECOVERY, post(move |api, caller| recover(api, caller, recovery)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DutyQuery {
    name: String,
    #[serde(default)]
    force: bool,
}

async fn change_duty(
    State(Api { mesh, node, .. }): State<Api>,
    caller: Caller,
    query: Result<Query<DutyQuery>, QueryRejection>,
    change: DutyChange,
) -> Result<Json<DutyReply>, Refusal> {
    let Query(DutyQuery { name, force }) = query.map_err(Refusal::bad_request)?;
    let mut warnings = Vec::new();
    let detail = if force { format!("{name}, forced") } else { name.clone() };
    let state = match change {
        DutyChange::Drain => {
            let drained = node.drain(&name, force).await.map_err(Refusal::from);
            caller.audited("node-drain", detail, drained).await?;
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
        DutyChange::Resume => {
            let resumed = node.resume(&name).await.map_err(Refusal::from);
            caller.audited("node-resume", &name, resumed).await?;
            "serving"
        }
        DutyChange::Remove => {
            let is_me =
                mesh.roster().borrow().named(&name).is_some_and(|m| m.id() == mesh.me().id());
            let deadline = Instant::now() + PATIENCE;
            let still_leaving = || DutyError::from(MemberError::StillLeaving(name.clone()));
            let removal = timeout_at(deadline, node.remove(&name, force)).await;
            let removal = removal.unwrap_or_else(|_| Err(still_leaving()));
            caller.audited("node-remove", detail, removal.map_err(Refusal::from)).await?;
            if is_me {
                // The process lets this reply out before it ends.
                timeout_at(deadline, mesh.failed()).await.map_err(|_| still_leaving())?;
            }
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
            DutyError::NoStandby { .. }
            | DutyError::OnlyNode { .. }
            | DutyError::Mesh(MemberError::LastNode(_)) => StatusCode::CONFLICT,
            DutyError::Mesh(
                MemberError::StillLeaving(_) | MemberError::Quorum(QuorumError::Unknown),
            ) => FATE_UNKNOWN,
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
    caller: Caller,
    query: Result<Query<TimingQuery>, QueryRejection>,
) -> Result<Json<TimingReply>, Refusal> {
    let Query(TimingQuery { timing }) = query.map_err(Refusal::bad_request)?;
    let before = api.mesh.roster().borrow().timing();
    let set = api.mesh.set_timing(timing).await.map_err(|error| match error {
        QuorumError::Unknown => Refusal::new(FATE_UNKNOWN, error),
        _ => Refusal::unavailable(error),
    });
    caller.audited("config-set", format!("timing, from {before} to {timing}"), set).await?;
    let changed = before != timing;
    Ok(Json(TimingReply { timing, changed }))
}

async fn backup(
    State(api): State<Api>,
    caller: Caller,
    passphrase: Result<String, StringRejection>,
) -> Result<Vec<u8>, Refusal> {
    let passphrase = passphrase.map_err(Refusal::bad_request)?;
    passphrase::check(&passphrase).map_err(Refusal::bad_request)?;
    let backup = api.mesh.backup().await.map_err(Refusal::unavailable)?;
    tracing::info!("making a backup");
    caller.audit("backup", "the mesh's state, with its secrets").await?;
    tokio::task::spawn_blocking(move || backup.encrypt(api.mesh.host(), passphrase.as_bytes()))
        .await
        .map_err(|panic| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, panic))
}

async fn recover(
    State(Api { mesh, .. }): State<Api>,
    caller: Caller,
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
    // First, since the process then starts again.
    let recorded = caller.audit("recover", format!("removes {}", removed.join(", "))).await;
    recovery.notify_one();
    recorded?;
    Ok(Json(RecoveryReply { removed }))
}
