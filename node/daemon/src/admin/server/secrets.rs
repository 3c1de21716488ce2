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
use super::{Caller, FATE_UNKNOWN, Refusal, Routes};
use crate::admin::store::{KEYS, KeyRingReport, SECRETS, SecretMatch, SecretName, SecretReport};

pub(super) fn routes() -> Routes<Arc<Mesh>> {
    Routes::new()
        .route(Admin, SECRETS, get(async |mesh| Json(keys(mesh).await.0.secrets)))
        .route(Admin, &format!("{SECRETS}/{{name}}"), put(set).delete(delete))
        .route(Admin, &format!("{SECRETS}/{{name}}/check"), post(check))
        .route(Admin, KEYS, get(keys))
        .route(Admin, &format!("{KEYS}/rotate"), post(rotate))
}

async fn set(
    State(mesh): Shared,
    caller: Caller,
    name: Name,
    value: RawBody,
) -> Result<Json<SecretName>, Refusal> {
    let Path(name) = name.map_err(Refusal::bad_request)?;
    let set = mesh.secrets().set(&name, &secret(value)?).await.map_err(Refusal::of_write);
    caller.audited("secret-set", &name, set).await?;
    Ok(Json(SecretName { name }))
}

async fn delete(
    State(mesh): Shared,
    caller: Caller,
    name: Name,
) -> Result<Json<SecretName>, Refusal> {
    let Path(name) = name.map_err(Refusal::bad_request)?;
    let deleted = mesh.secrets().delete(&name).await.map_err(Refusal::of_write);
    caller.audited("secret-delete", &name, deleted).await?;
    Ok(Json(SecretName { name }))
}

async fn check(
    State(mesh): Shared,
    caller: Caller,
    name: Name,
    offered: RawBody,
) -> Result<Json<SecretMatch>, Refusal> {
    let Path(name) = name.map_err(Refusal::bad_request)?;
    let offered = secret(offered)?;
    freshen(&mesh).await;
    let matches = mesh.secrets().get(&name)?.expose().ct_eq(&offered).into();
    let verdict = if matches { "matches" } else { "does not match" };
    caller.audit("secret-check", format!("{name}: the value {verdict}")).await?;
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

async fn rotate(mesh: Shared, caller: Caller) -> Result<Json<KeyRingReport>, Refusal> {
    let rotated = mesh.secrets().rotate().await.map_err(Refusal::of_write);
    caller.audited("keys-rotate", "the key that encrypts the secrets", rotated).await?;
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
