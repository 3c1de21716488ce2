//! The routes of OPC UA users. A password comes in as a body, and never goes out.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::routing::{get, post, put};
use plantmesh_core::tokens::Role::Admin;
use plantmesh_core::trust::{Account, TrustError, User};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::store::{Name, RawBody};
use super::{Caller, Refusal, Routes};
use crate::admin::trust::{Changed, USERS, UserName};
use crate::pki::{Pki, password};

type Reply = Result<Json<Changed<UserName>>, Refusal>;

type RolesGiven = Result<Query<RolesQuery>, QueryRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RolesQuery {
    /// With commas between them.
    #[serde(default)]
    roles: String,
}

pub(super) fn routes<S>(pki: Pki) -> Routes<S> {
    Routes::new()
        .route(Admin, USERS, get(async |State(pki): State<Pki>| Json(pki.trust().users())))
        .route(Admin, &format!("{USERS}/{{name}}"), post(add).put(change).delete(remove))
        .route(Admin, &format!("{USERS}/{{name}}/roles"), put(set_roles))
        .body_bytes_max(password::BYTES_MAX)
        .with_state(pki)
}

async fn add(
    State(pki): State<Pki>,
    caller: Caller,
    name: Name,
    given: RolesGiven,
    password: RawBody,
) -> Reply {
    let mut account = account(&pki, &caller, name, password).await?;
    account.user.roles = roles(given)?;
    let added = pki.trust().add_user(&account).await;
    reply(&pki, &caller, "user-add", account.user.name, &account.user.roles, added).await
}

async fn set_roles(State(pki): State<Pki>, caller: Caller, name: Name, given: RolesGiven) -> Reply {
    let (Path(name), roles) = (name.map_err(Refusal::bad_request)?, roles(given)?);
    let set = pki.trust().set_roles(&name, roles.clone()).await;
    reply(&pki, &caller, "user-roles", name, &roles, set).await
}

fn roles(given: RolesGiven) -> Result<BTreeSet<String>, Refusal> {
    let Query(RolesQuery { roles }) = given.map_err(Refusal::bad_request)?;
    Ok(roles.split(',').map(str::trim).filter(|role| !role.is_empty()).map(str::to_owned).collect())
}

async fn change(State(pki): State<Pki>, caller: Caller, name: Name, password: RawBody) -> Reply {
    let account = account(&pki, &caller, name, password).await?;
    let changed = pki.trust().change_password(&account).await;
    reply(&pki, &caller, "user-passwd", account.user.name, &BTreeSet::new(), changed).await
}

async fn remove(State(pki): State<Pki>, caller: Caller, name: Name) -> Reply {
    let Path(name) = name.map_err(Refusal::bad_request)?;
    let removed = pki.trust().remove_user(&name).await;
    reply(&pki, &caller, "user-remove", name, &BTreeSet::new(), removed).await
}

async fn account(
    pki: &Pki,
    caller: &Caller,
    name: Name,
    body: RawBody,
) -> Result<Account, Refusal> {
    /// Each hash takes 19 MiB.
    static HASHING: Semaphore = Semaphore::const_new(1);
    let Path(name) = name.map_err(Refusal::bad_request)?;
    let text = body.ok().and_then(|body| String::from_utf8(body.into()).ok());
    let text = text.filter(|text| !text.is_empty() && !text.contains(['\n', '\r']));
    let text = text.ok_or_else(|| {
        let limit = password::BYTES_MAX;
        Refusal::bad_request(format!("a password is one line of 1 to {limit} bytes, in UTF-8"))
    })?;
    let (changed_by, changed) = (caller.name.clone(), pki.trust().now());
    let user = User { name, roles: BTreeSet::new(), changed_by, changed };
    let _turn = HASHING.acquire().await;
    let hashed = tokio::task::spawn_blocking(move || password::account(user, &text));
    hashed.await.map_err(Refusal::unavailable)
}

async fn reply(
    pki: &Pki,
    caller: &Caller,
    action: &str,
    name: String,
    roles: &BTreeSet<String>,
    result: Result<(), TrustError>,
) -> Reply {
    let detail = match Vec::from_iter(roles.iter().cloned()).join(", ") {
        none if none.is_empty() => name.clone(),
        roles => format!("{name}, with the roles {roles}"),
    };
    caller.audited(action, detail, result.map_err(Refusal::of_write)).await?;
    Ok(Json(Changed { what: UserName { name }, unreached: pki.silent_nodes() }))
}
