//! The routes of secrets and the key ring. A secret comes in as a body, and never goes out.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use plantmesh_core::tokens::Role::Admin;
use plantmesh_mesh::secrets::{KeyRingStatus, SecretError, SecretStatus};
use plantmesh_mesh::{Mesh, QuorumError};
use subtle::ConstantTimeEq;

use super::store::{Name, RawBody, Shared, freshen};
use super::{FATE_UNKNOWN, Refusal, Routes};
use crate::admin::store::{KEYS, KeyRingReport, SECRETS, SecretMatch, SecretName, SecretReport};

pub(super) fn routes() -> Routes<Arc<Mesh>> {
    Routes::new()
        .route(Admin, SECRETS, get(async |mesh| Json(keys(mesh).await.0.secrets)))
        .route(Admin, &format!("{SECRETS}/{{name}}"), put(set).delete(delete))
        .route(Admin, &format!("{SECRETS}/{{name}}/check"), post(check))
        .route(Admin, KEYS, get(keys))
        .route(Admin, &format!("{KEYS}/rotate"), post(rotate))
}

async fn set(State(mesh): Shared, name: Name, value: RawBody) -> Result<Json<SecretName>, Refusal> {
    let Path(name) = name.map_err(Refusal::bad_request)?;
    mesh.secrets().set(&name, &secret(value)?).await.map_err(Refusal::of_write)?;
    Ok(Json(SecretName { name }))
}

async fn delete(State(mesh): Shared, name: Name) -> Result<Json<SecretName>, Refusal> {
    let Path(name) = name.map_err(Refusal::bad_request)?;
    mesh.secrets().delete(&name).await.map_err(Refusal::of_write)?;
    Ok(Json(SecretName { name }))
}

async fn check(
    State(mesh): Shared,
    name: Name,
    offered: RawBody,
) -> Result<Json<SecretMatch>, Refusal> {
    let Path(name) = name.map_err(Refusal::bad_request)?;
    let offered = secret(offered)?;
    freshen(&mesh).await;
    let matches = mesh.secrets().get(&name)?.expose().ct_eq(&offered).into();
    Ok(Json(SecretMatch { name, matches }))
}

async fn keys(State(mesh): Shared) -> Json<KeyRingReport> {
    freshen(&mesh).await;
    let KeyRingStatus { key_id, holders, secrets } = mesh.secrets().status();
    let report = |SecretStatus { name, key_id, is_intact }| SecretReport {
        name,
        key_id,
        verifies: is_intact,
    };
    Json(KeyRingReport { key_id, holders, secrets: secrets.into_iter().map(report).collect() })
}

async fn rotate(mesh: Shared) -> Result<Json<KeyRingReport>, Refusal> {
    mesh.secrets().rotate().await.map_err(Refusal::of_write)?;
    Ok(keys(mesh).await)
}

fn secret(body: RawBody) -> Result<axum::body::Bytes, Refusal> {
    body.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => SecretError::Size.into(),
        _ => Refusal::bad_request(rejection),
    })
}

impl From<SecretError> for Refusal {
    fn from(error: SecretError) -> Refusal {
        match error {
            SecretError::Quorum(QuorumError::Unknown) => Refusal::new(
                FATE_UNKNOWN,
                "the quorum did not answer in time, so the change may or may not take effect; \
                 start or reconnect a majority of the voters, and make it again",
            ),
            SecretError::Name | SecretError::Size => Refusal::bad_request(error),
            SecretError::Absent(_) => Refusal::new(StatusCode::NOT_FOUND, error),
            SecretError::Damaged(_) => Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error),
            SecretError::Full => Refusal::new(StatusCode::INSUFFICIENT_STORAGE, error),
            _ => Refusal::unavailable(error),
        }
    }
}
