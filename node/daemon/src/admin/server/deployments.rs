//! The routes for deployments, their history, diffs and exports.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use plantmesh_core::plant::{self, ARTIFACT_BYTES_MAX, Artifact, Grant, PLANT_FILE_BYTES_MAX};
use plantmesh_core::report::{DeploymentReport, DiffReport, Outcome, SourcesReport};
use plantmesh_core::tokens::Role::{Admin, Operator, Viewer};
use plantmesh_core::{HistoryError, Node};
use serde::Deserialize;

use super::access::{Caller, Routes};
use super::{Api, Refusal, duration};
use crate::admin::DEADLINE_DEFAULT;
use crate::admin::deployments::{DEPLOYMENTS, DIFF, EXPORT, ExportReply, ROLLBACK};
use crate::terminal::short_revision;

pub(super) fn routes() -> Routes<Api> {
    Routes::new()
        .route(Operator, DEPLOYMENTS, post(deploy))
        .route(Operator, ROLLBACK, post(roll_back))
        .route(Viewer, DEPLOYMENTS, get(deployments))
        .route(Viewer, &format!("{DEPLOYMENTS}/{{id}}"), get(deployment))
        .route(Viewer, &format!("{DEPLOYMENTS}/{{id}}/sources"), get(sources))
        .route(Viewer, DIFF, post(diff))
        .route(Viewer, EXPORT, get(export))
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
    let artifact = artifact(body).await?;
    check_grants(&api.node, &caller, &artifact)?;
    let report = api.node.deploy(artifact, author, deadline).await.map_err(Refusal::unavailable)?;
    caller.audit("deploy", summary(&report)).await?;
    Ok(Json(report))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RollbackQuery {
    id: Option<String>,
    deadline: Option<String>,
    author: Option<String>,
}

async fn roll_back(
    State(Api { node, .. }): State<Api>,
    caller: Caller,
    query: Result<Query<RollbackQuery>, QueryRejection>,
) -> Result<Json<DeploymentReport>, Refusal> {
    let Query(query) = query.map_err(Refusal::bad_request)?;
    let deadline = duration("deadline", query.deadline, DEADLINE_DEFAULT)?;
    let author = caller.author(query.author)?;
    let reader = node.clone();
    let (id, artifact) = aside(move || reader.rollback_artifact(query.id.as_deref())).await??;
    // An admin has deployed its logins before, but may since have withdrawn the rest on purpose.
    check_some_grants(&node, &caller, &artifact, |grant| !matches!(grant, Grant::Login { .. }))?;
    let report = node.deploy(artifact, author, deadline).await.map_err(Refusal::unavailable)?;
    caller.audit("rollback", format!("to {id}: {}", summary(&report))).await?;
    Ok(Json(report))
}

/// All but admins are held to what the running plant lets out of the mesh.
pub(super) fn check_grants(node: &Node, caller: &Caller, new: &Artifact) -> Result<(), Refusal> {
    check_some_grants(node, caller, new, |_| true)
}

fn check_some_grants(
    node: &Node,
    caller: &Caller,
    new: &Artifact,
    counts: fn(&Grant) -> bool,
) -> Result<(), Refusal> {
    if caller.role == Admin {
        return Ok(());
    }
    let running = node.artifact();
    let known = running.as_ref().map(|running| plant::grants(running.plant())).unwrap_or_default();
    let unknown =
        plant::grants(new.plant()).into_iter().find(|it| counts(it) && !known.contains(it));
    let Some(grant) = unknown else { return Ok(()) };
    Err(caller.refuse_role(format!(
        "this needs the role admin, since the running plant does not {grant}; have an admin deploy \
         that once"
    )))
}

/// What the audit log says of a deployment that has just begun.
pub(super) fn summary(report: &DeploymentReport) -> String {
    let DeploymentReport { id, revision, author, .. } = report;
    match report.outcome {
        Outcome::NoChanges => format!("no changes, as deployment {id} has revision {revision}"),
        _ => format!("deployment {id} of revision {revision}, by {author}"),
    }
}

async fn deployments(State(api): State<Api>) -> Json<Vec<DeploymentReport>> {
    Json(api.node.deployments())
}

async fn deployment(
    State(api): State<Api>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<DeploymentReport>, Refusal> {
    let Path(id) = id.map_err(Refusal::bad_request)?;
    Ok(Json(api.node.deployment(&id)?))
}

async fn sources(
    State(api): State<Api>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<SourcesReport>, Refusal> {
    let Path(id) = id.map_err(Refusal::bad_request)?;
    Ok(Json(aside(move || api.node.deployment_sources(&id)).await??))
}

async fn diff(
    State(api): State<Api>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<DiffReport>, Refusal> {
    let artifact = artifact(body).await?;
    Ok(Json(aside(move || api.node.diff(&artifact)).await??))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct ExportQuery {
    #[serde(default)]
    tags_files: bool,
}

async fn export(
    State(Api { node, .. }): State<Api>,
    query: Result<Query<ExportQuery>, QueryRejection>,
) -> Result<Json<ExportReply>, Refusal> {
    let Query(ExportQuery { tags_files: is_split }) = query.map_err(Refusal::bad_request)?;
    let artifact = node.artifact().ok_or_else(|| {
        let message = "this node runs no plant yet; deploy one with `plantmesh deploy FILE`";
        Refusal::new(StatusCode::NOT_FOUND, message)
    })?;
    let revision = artifact.revision().to_owned();
    let (plant, tags_files) = aside(move || match is_split {
        true => plant::export_files(artifact.plant()),
        false => (plant::export(artifact.plant()), Default::default()),
    })
    .await?;

    let mut warnings = Vec::new();
    if plant.len() > PLANT_FILE_BYTES_MAX {
        let cause =
            format!("the plant file is over the limit of {} MiB", PLANT_FILE_BYTES_MAX >> 20);
        if !is_split {
            let cure = "`plantmesh export --to DIR` puts its tags in files of their own";
            return Err(Refusal::new(StatusCode::CONFLICT, format!("{cause}; {cure}")));
        }
        warnings.push(format!(
            "Even with tags files, {cause}. Before you deploy it, shorten it: give each writer a \
             source of its own, so that `source/*` can stand for its list of tags."
        ));
    }
    warnings.extend(node.target_revision().filter(|target| *target != revision).map(|target| {
        format!(
            "This node runs revision {}, and has not applied the mesh's, {}. For that one, export \
             on a node that `plantmesh status` shows with it.",
            short_revision(&revision),
            short_revision(&target)
        )
    }));
    Ok(Json(ExportReply { revision, plant, tags_files, warnings }))
}

pub(super) async fn artifact(body: Result<Bytes, BytesRejection>) -> Result<Artifact, Refusal> {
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
    aside(move || Artifact::from_bytes(body)).await?.map_err(Refusal::bad_request)
}

/// Work on a large plant takes long enough to hold up the probes.
pub(super) async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|panic| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, panic))
}

impl From<HistoryError> for Refusal {
    fn from(error: HistoryError) -> Self {
        let status = match error {
            HistoryError::Unknown(_) => StatusCode::NOT_FOUND,
            HistoryError::Retired(_) => StatusCode::GONE,
            _ => StatusCode::CONFLICT,
        };
        Self::new(status, error)
    }
}
