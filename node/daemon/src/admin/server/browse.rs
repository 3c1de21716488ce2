//! Browsing a server with this node's certificate and secrets.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use futures_util::StreamExt;
use plantmesh_core::plant::catalogue::Request;
use plantmesh_core::tokens::Role::Admin;
use tokio::sync::Semaphore;

use super::{Api, Caller, Refusal, Routes};
use crate::admin::browse::{BROWSE, steps};

const BROWSES_MAX: usize = 2;
const REQUEST_BYTES_MAX: usize = 64 << 10;

/// For admins only, since the caller chooses both a secret and the address that it goes to.
pub(super) fn routes() -> Routes<Api> {
    let places = Arc::new(Semaphore::new(BROWSES_MAX));
    let handler = move |api, caller, request| browse(api, places, caller, request);
    Routes::new().route(Admin, BROWSE, post(handler)).body_bytes_max(REQUEST_BYTES_MAX)
}

async fn browse(
    State(api): State<Api>,
    places: Arc<Semaphore>,
    caller: Caller,
    request: Result<Json<Request>, JsonRejection>,
) -> Result<impl IntoResponse, Refusal> {
    let Json(request) = request.map_err(Refusal::bad_request)?;
    let request = (request.checked())
        .map_err(|problem| Refusal::bad_request(format!("{}; {}", problem.cause, problem.cure)))?;
    let place = places.try_acquire_owned().map_err(|_| {
        let busy = format!("this node runs {BROWSES_MAX} browses already; wait, or use another");
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, busy)
    })?;
    let who = match request.user.as_ref().zip(request.password_secret.as_ref()) {
        Some((user, secret)) => format!("as {user} with the secret {secret}"),
        None => "anonymously".to_owned(),
    };
    // The address is last, as a long detail is cut.
    let detail = format!("{who}, security {}: {}", request.security.name(), request.endpoint);
    caller.audit("browse", detail).await?;
    let lines = steps(api.dialer, request).map(move |step| {
        let _held_until_the_reply_ends = &place;
        serde_json::to_string(&step).map(|line| line + "\n")
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}
