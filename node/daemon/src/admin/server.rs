//! The node's side of the admin API.

mod access;
mod consistency;
mod life;
mod secrets;
mod store;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use plantmesh_core::Node;
use plantmesh_core::plant::{ARTIFACT_BYTES_MAX, Artifact};
use plantmesh_core::report::{DeploymentReport, Status};
use plantmesh_core::tokens::Role::{Admin, Operator, Viewer};
use plantmesh_mesh::Mesh;
use serde::Deserialize;
use tokio::sync::Notify;

use self::access::{Caller, Routes};
use super::{
    DEADLINE_DEFAULT, DEPLOYMENTS, ErrorReply, INVITATIONS, InvitationReply, STATUS,
    VALID_FOR_DEFAULT,
};
use crate::durations;

/// The level from which OPC UA clients stay with a server.
const READY_SERVICE_LEVEL_MIN: u8 = 200;
/// Kept for a write that may still take effect.
const FATE_UNKNOWN: StatusCode = StatusCode::GATEWAY_TIMEOUT;

#[derive(Clone)]
struct Api {
    mesh: Mesh,
    node: Node,
}

/// `recovery` is notified when an operator has asked this process to recover.
pub fn router(mesh: Mesh, node: Node, token: &str, recovery: Arc<Notify>) -> Router {
    Routes::new()
        .merge(store::routes(mesh.clone()))
        .route(Viewer, STATUS, get(status))
        .route(Admin, INVITATIONS, post(invite))
        .route(Operator, DEPLOYMENTS, post(deploy))
        .route(Viewer, &format!("{DEPLOYMENTS}/{{id}}"), get(deployment))
        .merge(life::routes(recovery))
        .body_bytes_max(ARTIFACT_BYTES_MAX)
        .guarded(node.clone(), token)
        // Only the routes below this line are open to everyone.
        .route("/livez", get(async || "alive\n"))
        .route("/readyz", get(ready))
        .with_state(Api { mesh, node })
}

async fn ready(State(api): State<Api>) -> Result<&'static str, Refusal> {
    match api.node.service_level() {
        READY_SERVICE_LEVEL_MIN.. => Ok("ready\n"),
        level => Err(Refusal::unavailable(format!(
            "the service level is {level}, below {READY_SERVICE_LEVEL_MIN}; `plantmesh status` \
             says why"
        ))),
    }
}

async fn status(State(api): State<Api>) -> Json<Status> {
    Json(api.node.status().await)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct InviteQuery {
    valid_for: Option<String>,
}

async fn invite(
    State(api): State<Api>,
    caller: Caller,
    query: Result<Query<InviteQuery>, QueryRejection>,
) -> Result<Json<InvitationReply>, Refusal> {
    let Query(query) = query.map_err(Refusal::bad_request)?;
    let valid_for = duration("valid-for", query.valid_for, VALID_FOR_DEFAULT)?;
    let invitation = api.mesh.invite(valid_for).await.map_err(Refusal::unavailable)?;
    let detail = format!("valid for {}", humantime::format_duration(valid_for));
    caller.audit("invite", detail).await?;
    Ok(Json(InvitationReply { token: invitation.to_string() }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DeployQuery {
    deadline: Option<String>,
    author: Option<String>,
}

async fn deploy(
    State(api): State<Api>,
    caller: Caller,
    query: Result<Query<DeployQuery>, QueryRejection>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<DeploymentReport>, Refusal> {
    let Query(query) = query.map_err(Refusal::bad_request)?;
    let deadline = duration("deadline", query.deadline, DEADLINE_DEFAULT)?;
    let author = caller.author(query.author)?;
    let body = body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => Refusal::new(
            status,
            format!(
                "the body is larger than the {} MiB that an artifact may have",
                ARTIFACT_BYTES_MAX >> 20
            ),
        ),
        _ => Refusal::bad_request(rejection),
    })?;
    // Checking a large plant takes long enough to hold up the probes.
    let artifact = tokio::task::spawn_blocking(move || Artifact::from_bytes(body))
        .await
        .map_err(|panic| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, panic))?
        .map_err(Refusal::bad_request)?;
    api.node.deploy(artifact, author, deadline).await.map(Json).map_err(Refusal::unavailable)
}

async fn deployment(
    State(api): State<Api>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<DeploymentReport>, Refusal> {
    let Path(id) = id.map_err(Refusal::bad_request)?;
    api.node.deployment(&id).map(Json).ok_or_else(|| {
        Refusal::new(StatusCode::NOT_FOUND, format!("this node knows no deployment {id:?}"))
    })
}

fn duration(name: &str, given: Option<String>, default: &str) -> Result<Duration, Refusal> {
    durations::parse(given.as_deref().unwrap_or(default))
        .map_err(|problem| Refusal::bad_request(format!("{name}: {problem}")))
}

struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let fate_unknown = self.status == FATE_UNKNOWN;
        (self.status, Json(ErrorReply { message: self.message, fate_unknown })).into_response()
    }
}
