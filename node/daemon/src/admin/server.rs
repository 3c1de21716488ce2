//! The node's side of the admin API.

mod access;
mod audit;
mod browse;
mod consistency;
mod deployments;
mod draft;
mod events;
mod life;
mod secrets;
mod security_groups;
mod store;
mod tokens;
mod trust;
mod users;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use plantmesh_core::Node;
use plantmesh_core::doctor::Diagnosis;
use plantmesh_core::plant::ARTIFACT_BYTES_MAX;
use plantmesh_core::report::Status;
use plantmesh_core::tokens::Role::{Admin, Viewer};
use plantmesh_core::tokens::Tokens;
use plantmesh_mesh::Mesh;
use serde::Deserialize;
use tokio::sync::Notify;

use self::access::{Caller, Routes};
use super::{ErrorReply, INVITATIONS, InvitationReply, STATUS, VALID_FOR_DEFAULT};
use crate::adapters::plc::Dialer;
use crate::durations;
use crate::pki::Pki;

/// The level from which OPC UA clients stay with a server.
const READY_SERVICE_LEVEL_MIN: u8 = 200;
/// Kept for a write that may still take effect.
const FATE_UNKNOWN: StatusCode = StatusCode::GATEWAY_TIMEOUT;

#[derive(Clone)]
struct Api {
    mesh: Mesh,
    node: Node,
    dialer: Dialer,
}

/// `recovery` is notified when an operator has asked this process to recover.
pub fn router(
    mesh: Mesh,
    node: Node,
    dialer: Dialer,
    tokens: Tokens,
    pki: Pki,
    own_token: &str,
    recovery: Arc<Notify>,
) -> Router {
    Routes::new()
        .merge(audit::routes())
        .merge(browse::routes())
        .merge(store::routes(mesh.clone()))
        .route(Viewer, STATUS, get(status))
        .route(Viewer, super::DOCTOR, get(diagnose))
        .route(Admin, INVITATIONS, post(invite))
        .merge(deployments::routes())
        .merge(tokens::routes(tokens.clone()))
        .merge(trust::routes(pki.clone()))
        .merge(users::routes(pki))
        .merge(security_groups::routes())
        .merge(draft::routes())
        .merge(events::routes())
        .merge(life::routes(recovery))
        .body_bytes_max(ARTIFACT_BYTES_MAX)
        .guarded(node.clone(), tokens, own_token)
        // Only the routes below this line are open to everyone.
        .route("/livez", get(async || "alive\n"))
        .route("/readyz", get(ready))
        .with_state(Api { mesh, node, dialer })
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

async fn diagnose(State(api): State<Api>) -> Json<Diagnosis> {
    Json(api.node.diagnose().await)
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
