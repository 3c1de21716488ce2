//! The route that reads the audit log.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use plantmesh_core::audit::{Event, Filter};
use plantmesh_core::tokens::Role::Viewer;
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::{Api, Refusal, Routes};
use crate::admin::audit::{AUDIT, PAGE_EVENTS_MAX, parse_time};

/// Searches take turns, so that they keep one core busy at most.
static SEARCHES: Semaphore = Semaphore::const_new(1);

pub(super) fn routes() -> Routes<Api> {
    Routes::new().route(Viewer, AUDIT, get(events))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AuditQuery {
    actor: Option<String>,
    node: Option<String>,
    action: Option<String>,
    since: Option<String>,
    until: Option<String>,
    text: Option<String>,
    before: Option<String>,
    limit: Option<usize>,
}

async fn events(
    State(api): State<Api>,
    query: Result<Query<AuditQuery>, QueryRejection>,
) -> Result<Json<Vec<Event>>, Refusal> {
    let Query(AuditQuery { actor, node, action, since, until, text, before, limit }) =
        query.map_err(Refusal::bad_request)?;
    let time = |name: &str, text: Option<String>| {
        let time = text.as_deref().map(parse_time).transpose();
        time.map_err(|problem| Refusal::bad_request(format!("{name}: {problem}")))
    };
    let (since, until) = (time("since", since)?, time("until", until)?);
    let before = before.map(|id| id.parse()).transpose().map_err(Refusal::bad_request)?;
    let limit = limit.or(Some(PAGE_EVENTS_MAX));
    if limit > Some(PAGE_EVENTS_MAX) {
        return Err(Refusal::bad_request(format!(
            "a reply has at most {PAGE_EVENTS_MAX} events; for more, ask again with `before` set \
             to the id of its first"
        )));
    }
    let filter = Filter { actor, node, action, since, until, text, before, limit };
    let turn = SEARCHES.acquire().await;
    let search = tokio::task::spawn_blocking(move || (api.node.audit().events(&filter), turn).0);
    search.await.map(Json).map_err(|panic| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, panic))
}
