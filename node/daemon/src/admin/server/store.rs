//! The routes of the shared store, and what the routes of its modes and secrets share with them.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use plantmesh_core::diagnostic::quoted;
use plantmesh_core::runtime_state;
use plantmesh_core::tokens::Role::{Admin, Operator, Viewer};
use plantmesh_mesh::Mesh;
use plantmesh_mesh::store::{Change, Quota, Store, StoreError, Swap, VALUE_BYTES_MAX, prefix_of};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::{Caller, Refusal, Routes, consistency, secrets};
use crate::admin::store::{
    CAS, Entry, Found, KV, QUOTAS, QuotaReport, QuotaRequest, SwapReply, SwapRequest, Value, WATCH,
    Written,
};

const WATCHERS_MAX: usize = 64;
const FRESHEN_PATIENCE: Duration = Duration::from_secs(2);
/// Room for a swap of the largest values, with every byte escaped.
const BODY_BYTES_MAX: usize = 16 * VALUE_BYTES_MAX;

pub(super) type Shared = State<Arc<Mesh>>;
pub(super) type Name = Result<Path<String>, PathRejection>;
pub(super) type RawBody = Result<Bytes, BytesRejection>;

pub(super) fn routes<S>(mesh: Mesh) -> Routes<S> {
    let watchers = Arc::new(Semaphore::new(WATCHERS_MAX));
    let no_key = async || Refusal::from(StoreError::Key);
    let key = format!("{KV}/{{*key}}");
    Routes::new()
        .route(Viewer, KV, get(list))
        .route(Viewer, &format!("{KV}/"), get(no_key).put(no_key).delete(no_key))
        .route(Viewer, &key, get(read))
        .route(Operator, &key, axum::routing::put(put).delete(delete))
        .route(Operator, CAS, post(swap))
        .route(Viewer, WATCH, get(move |mesh, query| watch(mesh, query, watchers)))
        .route(Viewer, QUOTAS, get(quotas))
        .route(Admin, QUOTAS, post(set_quota))
        .merge(consistency::routes())
        .merge(secrets::routes())
        .body_bytes_max(BODY_BYTES_MAX)
        .with_state(Arc::new(mesh))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PrefixQuery {
    prefix: Option<String>,
}

type Prefix = Result<Query<PrefixQuery>, QueryRejection>;

/// Of the product's own keys, only PubSub's states and checkpoints are shown, and only on request.
fn readable(mesh: &Mesh, key_or_prefix: &str) -> Store {
    match key_or_prefix.starts_with(runtime_state::PREFIX) {
        true => mesh.store().with_system_keys(),
        false => mesh.store().clone(),
    }
}

async fn read(State(mesh): Shared, key: Name) -> Result<Bytes, Refusal> {
    let Path(key) = key.map_err(Refusal::bad_request)?;
    readable(&mesh, &key).get(&key).await?.ok_or_else(|| {
        let message = format!("there is no key {}; `plantmesh kv list` shows all", quoted(&key));
        Refusal::new(StatusCode::NOT_FOUND, message)
    })
}

async fn put(
    State(mesh): Shared,
    caller: Caller,
    key: Name,
    value: RawBody,
) -> Result<Json<Written>, Refusal> {
    let Path(key) = key.map_err(Refusal::bad_request)?;
    // A stored slice of the connection's buffer would keep the whole buffer alive.
    let value = Bytes::copy_from_slice(&bytes(value)?);
    mesh.store().put(&key, value).await.map_err(Refusal::of_write)?;
    caller.audit_write("kv-put", &key).await?;
    Ok(Json(Written { key }))
}

async fn delete(State(mesh): Shared, caller: Caller, key: Name) -> Result<Json<Written>, Refusal> {
    let Path(key) = key.map_err(Refusal::bad_request)?;
    mesh.store().delete(&key).await.map_err(Refusal::of_write)?;
    caller.audit_write("kv-delete", &key).await?;
    Ok(Json(Written { key }))
}

async fn list(State(mesh): Shared, query: Prefix) -> Result<Json<Vec<Entry>>, Refusal> {
    let Query(PrefixQuery { prefix }) = query.map_err(Refusal::bad_request)?;
    let prefix = prefix.unwrap_or_default();
    let listed = readable(&mesh, &prefix).list(&prefix).await?.into_iter();
    Ok(Json(listed.map(|(key, value)| Entry { key, value: Value::new(Some(&value)) }).collect()))
}

async fn swap(State(mesh): Shared, caller: Caller, body: RawBody) -> Result<Response, Refusal> {
    const FORM: &str = r#"{"key": TEXT, "expect": TEXT or null, "value": TEXT or null}"#;
    let SwapRequest { key, expect, value } = json(body, FORM)?;
    let expect = expect.into_bytes().map_err(Refusal::bad_request)?;
    let value = value.into_bytes().map_err(Refusal::bad_request)?;
    let swap = mesh.store().compare_and_swap(&key, expect, value).await;
    let (status, found) = match swap.map_err(Refusal::of_write)? {
        Swap::Won => {
            caller.audit_write("kv-cas", &key).await?;
            (StatusCode::OK, None)
        }
        Swap::Lost { found } => (StatusCode::CONFLICT, Some(Found::new(found.as_deref()))),
    };
    Ok((status, Json(SwapReply { won: found.is_none(), found })).into_response())
}

async fn watch(
    State(mesh): Shared,
    query: Prefix,
    watchers: Arc<Semaphore>,
) -> Result<Response, Refusal> {
    let Query(PrefixQuery { prefix }) = query.map_err(Refusal::bad_request)?;
    let place = watchers.try_acquire_owned().map_err(|_| {
        Refusal::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("this node has its limit of {WATCHERS_MAX} watchers; end one, or use another"),
        )
    })?;
    let prefix = prefix.unwrap_or_default();
    let watch = readable(&mesh, &prefix).watch(&prefix);
    let lines = futures_util::stream::unfold((watch, place), async |(mut watch, place)| {
        let Change { key, value } = watch.next().await;
        let line = serde_json::to_string(&Entry { key, value: Value::new(value.as_deref()) });
        Some((line.map(|line| line + "\n"), (watch, place)))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

async fn quotas(State(mesh): Shared, query: Prefix) -> Result<Json<Vec<QuotaReport>>, Refusal> {
    let Query(PrefixQuery { prefix }) = query.map_err(Refusal::bad_request)?;
    freshen(&mesh).await;
    Ok(Json(match prefix {
        Some(prefix) => vec![quota_of(&mesh, prefix)?],
        None => mesh.store().quotas().into_iter().map(quota_report).collect(),
    }))
}

async fn set_quota(
    State(mesh): Shared,
    caller: Caller,
    body: RawBody,
) -> Result<Json<Vec<QuotaReport>>, Refusal> {
    const FORM: &str = r#"{"prefix": TEXT, "keys_max": NUMBER, "bytes_max": NUMBER}"#;
    let QuotaRequest { prefix, keys_max, bytes_max } = json(body, FORM)?;
    freshen(&mesh).await;
    let old = quota_of(&mesh, prefix)?;
    let (keys, bytes) = (keys_max.unwrap_or(old.keys_max), bytes_max.unwrap_or(old.bytes_max));
    if keys > Quota::TOTAL.keys || bytes > Quota::TOTAL.bytes {
        return Err(Refusal::bad_request(format!(
            "the store as a whole holds at most {} keys and {}MiB; choose a quota within that",
            Quota::TOTAL.keys,
            Quota::TOTAL.bytes >> 20
        )));
    }
    let set = mesh.store().set_quota(&old.prefix, Quota { keys, bytes }).await;
    let detail = format!("{}: {keys} keys and {bytes} bytes", quoted(&old.prefix));
    caller.audited("quota-set", detail, set.map_err(Refusal::of_write)).await?;
    Ok(Json(vec![QuotaReport { keys_max: keys, bytes_max: bytes, ..old }]))
}

fn quota_of(mesh: &Mesh, prefix: String) -> Result<QuotaReport, StoreError> {
    if prefix_of(&prefix) != prefix {
        return Err(StoreError::QuotaPrefix);
    }
    let known = mesh.store().quotas().remove(&prefix);
    Ok(quota_report((prefix, known.unwrap_or((Quota::default(), Quota::DEFAULT)))))
}

fn quota_report((prefix, (used, max)): (String, (Quota, Quota))) -> QuotaReport {
    let Quota { keys, bytes } = used;
    QuotaReport { prefix, keys, keys_max: max.keys, bytes, bytes_max: max.bytes }
}

/// Lets a report show what was just done through another node. Without a quorum, this node's own
/// copy has to do.
pub(super) async fn freshen(mesh: &Mesh) {
    let _ = mesh.catch_up(FRESHEN_PATIENCE).await;
}

pub(super) fn bytes(body: RawBody) -> Result<Bytes, Refusal> {
    body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => Refusal::new(
            status,
            format!("the body is too large; a value has at most {VALUE_BYTES_MAX} bytes"),
        ),
        _ => Refusal::bad_request(rejection),
    })
}

pub(super) fn json<T: DeserializeOwned>(body: RawBody, form: &str) -> Result<T, Refusal> {
    serde_json::from_slice(&bytes(body)?)
        .map_err(|error| Refusal::bad_request(format!("the body must be {form}: {error}")))
}

impl Refusal {
    /// Where doubt is natural, says that there is none.
    pub(super) fn of_write(error: impl Into<Refusal>) -> Refusal {
        match error.into() {
            Refusal { status: StatusCode::SERVICE_UNAVAILABLE, message, .. } => {
                Refusal::unavailable(format!("nothing was changed: {message}"))
            }
            refusal => refusal,
        }
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Refusal {
        let status = match error {
            _ if error.is_fate_unknown() => super::FATE_UNKNOWN,
            StoreError::Key | StoreError::QuotaPrefix | StoreError::NotStrong(_) => {
                StatusCode::BAD_REQUEST
            }
            StoreError::ValueTooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            StoreError::Reserved(_) => StatusCode::FORBIDDEN,
            StoreError::Quota(_) | StoreError::TooManyQuotas => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Refusal::new(status, error)
    }
}
