//! The routes of the draft.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{delete, get, post, put};
use plantmesh_core::draft::{self, DraftChange, DraftError, DraftReport, Value};
use plantmesh_core::report::{DeploymentReport, DiffReport};
use plantmesh_core::tokens::Role::{Admin, Operator, Viewer};
use serde::Deserialize;
use tokio::runtime::Handle;

use super::access::{Caller, Routes};
use super::deployments::{artifact, aside, check_grants, summary};
use super::{Api, FATE_UNKNOWN, Refusal, duration};
use crate::admin::DEADLINE_DEFAULT;
use crate::admin::draft::{DEPLOY, DIFF, DRAFT, DraftFile, EDITS, ENTRIES, EXPORT, Edited};

/// Of a value, in the audit log.
const AUDITED_CHARS_MAX: usize = 400;

type EntryPath = Result<Path<String>, PathRejection>;
type Body = Result<Bytes, BytesRejection>;
type Reply<T> = Result<Json<T>, Refusal>;

pub(super) fn routes() -> Routes<Api> {
    let entry_path = format!("{ENTRIES}/{{*path}}");
    let value_limit = DefaultBodyLimit::max(draft::BYTES_MAX);
    Routes::new()
        .route(Viewer, DRAFT, get(show))
        .route(Viewer, &entry_path, get(entry))
        .route(Viewer, DIFF, get(diff))
        .route(Viewer, EXPORT, get(export))
        .route(Operator, DRAFT, put(load).delete(discard))
        .route(Operator, &entry_path, put(set).delete(remove).layer(value_limit))
        .route(Operator, &format!("{EDITS}/{{*path}}"), delete(revert))
        .route(Operator, DEPLOY, post(deploy))
}

async fn show(State(api): State<Api>) -> Reply<DraftReport> {
    Ok(Json(aside(move || api.node.draft()).await??))
}

async fn entry(State(api): State<Api>, path: EntryPath) -> Reply<Value> {
    let Path(path) = path.map_err(Refusal::bad_request)?;
    Ok(Json(aside(move || api.node.draft_entry(&path)).await??))
}

async fn diff(State(api): State<Api>) -> Reply<DiffReport> {
    Ok(Json(aside(move || api.node.diff_draft()).await??))
}

async fn export(State(api): State<Api>) -> Reply<DraftFile> {
    Ok(Json(DraftFile { plant: aside(move || api.node.export_draft()).await?? }))
}

async fn set(State(api): State<Api>, caller: Caller, path: EntryPath, body: Body) -> Reply<Edited> {
    let Path(path) = path.map_err(Refusal::bad_request)?;
    let body = body.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => DraftError::Full.into(),
        _ => Refusal::bad_request(rejection),
    })?;
    let read = move || {
        let value: Value = serde_json::from_slice(&body)?;
        serde_json::to_string(&value).map(|text| (value, text))
    };
    let (value, text) = aside(read).await?.map_err(|error| {
        Refusal::bad_request(format!(
            "the body must be the entry's value as JSON, such as \"100ms\" in quotes: {error}"
        ))
    })?;
    let detail = format!("{path} = {}", console::truncate_str(&text, AUDITED_CHARS_MAX, "…"));
    edit(api, caller, DraftChange::Set(path, value), "draft-set", detail).await
}

async fn remove(State(api): State<Api>, caller: Caller, path: EntryPath) -> Reply<Edited> {
    let Path(path) = path.map_err(Refusal::bad_request)?;
    edit(api, caller, DraftChange::Remove(path.clone()), "draft-remove", path).await
}

async fn revert(State(api): State<Api>, caller: Caller, path: EntryPath) -> Reply<Edited> {
    let Path(path) = path.map_err(Refusal::bad_request)?;
    edit(api, caller, DraftChange::Revert(path.clone()), "draft-revert", path).await
}

async fn load(State(api): State<Api>, caller: Caller, body: Body) -> Reply<Edited> {
    let artifact = artifact(body).await?;
    let detail = format!("revision {}", artifact.revision());
    edit(api, caller, DraftChange::Load(artifact), "draft-load", detail).await
}

async fn discard(State(api): State<Api>, caller: Caller) -> Reply<Edited> {
    edit(api, caller, DraftChange::Discard, "draft-discard", "all edits".into()).await
}

async fn edit(
    Api { node, .. }: Api,
    caller: Caller,
    change: DraftChange,
    action: &'static str,
    detail: String,
) -> Reply<Edited> {
    to_the_end(async move {
        node.edit_draft(change, &caller.name).await?;
        caller.audit(action, &detail).await?;
        Ok(Json(Edited { action: action.into(), detail }))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DeployQuery {
    deadline: Option<String>,
    author: Option<String>,
    #[serde(default)]
    revision: String,
}

async fn deploy(
    State(Api { node, .. }): State<Api>,
    caller: Caller,
    query: Result<Query<DeployQuery>, QueryRejection>,
) -> Reply<DeploymentReport> {
    let Query(query) = query.map_err(Refusal::bad_request)?;
    let deadline = duration("deadline", query.deadline, DEADLINE_DEFAULT)?;
    let author = caller.author(query.author)?;
    to_the_end(async move {
        let mut revision = query.revision;
        if caller.role != Admin {
            let artifact = node.draft_artifact()?;
            if !artifact.revision().starts_with(&revision) {
                return Err(DraftError::Changed(artifact.revision().to_owned()).into());
            }
            check_grants(&node, &caller, &artifact)?;
            // Only what was checked may go out.
            revision = artifact.revision().to_owned();
        }
        let report = node.deploy_draft(&revision, author, deadline).await?;
        caller.audit("draft-deploy", summary(&report)).await?;
        Ok(Json(report))
    })
    .await
}

/// Runs on a thread of its own, so a client that hangs up cannot part a change from its audit.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Reply<T>> + Send + 'static,
) -> Reply<T> {
    let runtime = Handle::current();
    aside(move || runtime.block_on(work)).await?
}

impl From<DraftError> for Refusal {
    fn from(error: DraftError) -> Self {
        use DraftError::*;
        let status = match error {
            Input(_) => StatusCode::BAD_REQUEST,
            NoEntry(_) | NoEdit(_) => StatusCode::NOT_FOUND,
            Full => StatusCode::PAYLOAD_TOO_LARGE,
            Empty | Conflicts(_) | Invalid(_) | Changed(_) | Base(_) => StatusCode::CONFLICT,
            Unconfirmed(_) | Document(_) | Deploy(_) => StatusCode::SERVICE_UNAVAILABLE,
            Unsaved(_) => FATE_UNKNOWN,
        };
        Self::new(status, error)
    }
}
