//! The routes of security groups. Only one gives out keys, and not before its audit event is on disk.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderName, StatusCode, header};
use axum::routing::{get, post};
use plantmesh_core::security_groups::{SecurityGroupError, SecurityGroupReport};
use plantmesh_core::tokens::Role::{Admin, Viewer};

use super::store::{Name, freshen};
use super::{Api, Caller, Refusal, Routes};
use crate::admin::security_groups::{GroupKey, GroupKeys, SECURITY_GROUPS};

type Reply = Result<Json<SecurityGroupReport>, Refusal>;

pub(super) fn routes() -> Routes<Api> {
    Routes::new()
        .route(Viewer, SECURITY_GROUPS, get(list))
        .route(Admin, &format!("{SECURITY_GROUPS}/{{name}}/rotate"), post(rotate))
        .route(Admin, &format!("{SECURITY_GROUPS}/{{name}}/invalidate"), post(invalidate))
        .route(Admin, &format!("{SECURITY_GROUPS}/{{name}}/export"), post(export))
}

async fn list(State(api): State<Api>) -> Json<Vec<SecurityGroupReport>> {
    freshen(&api.mesh).await;
    Json(api.node.security_groups().reports())
}

async fn rotate(State(api): State<Api>, caller: Caller, name: Name) -> Reply {
    let Path(name) = name.map_err(Refusal::bad_request)?;
    let rotated = api.node.security_groups().rotate(&name).await.map_err(Refusal::of_write);
    caller.audited("security-group-rotate", &name, rotated).await?;
    Ok(Json(api.node.security_groups().report(&name)?))
}

async fn invalidate(State(api): State<Api>, caller: Caller, name: Name) -> Reply {
    let Path(name) = name.map_err(Refusal::bad_request)?;
    let replaced = api.node.security_groups().invalidate(&name).await.map_err(Refusal::of_write);
    caller.audited("security-group-invalidate", &name, replaced).await?;
    Ok(Json(api.node.security_groups().report(&name)?))
}

async fn export(
    State(api): State<Api>,
    caller: Caller,
    name: Name,
) -> Result<([(HeaderName, &'static str); 1], Json<GroupKeys>), Refusal> {
    let Path(name) = name.map_err(Refusal::bad_request)?;
    let (grant, current_token) = api.node.security_groups().export(&name)?;
    let keys = Vec::from_iter(
        grant
            .tokens()
            .zip(&grant.keys)
            .map(|(token, data)| GroupKey { token, key_data: hex::encode(data) }),
    );
    let (first, last) = (grant.first_token, grant.tokens().last().unwrap_or_default());
    caller.audit("security-group-export", format!("{name}: token ids {first} to {last}")).await?;
    let keys = GroupKeys {
        name,
        policy: grant.policy_uri.parse().expect("it is that of a policy"),
        current_token,
        time_to_next_key_ms: grant.time_to_next_key.as_millis() as u64,
        key_lifetime_ms: grant.key_lifetime.as_millis() as u64,
        keys,
    };
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(keys)))
}

impl From<SecurityGroupError> for Refusal {
    fn from(error: SecurityGroupError) -> Refusal {
        match error {
            SecurityGroupError::Secret(error) => error.into(),
            SecurityGroupError::Unknown(_) => Refusal::new(StatusCode::NOT_FOUND, error),
            SecurityGroupError::Pulled(..) => Refusal::new(StatusCode::CONFLICT, error),
            _ => Refusal::unavailable(error),
        }
    }
}
