//! The routes that make, list and revoke admin tokens.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{delete, get};
use plantmesh_core::tokens::Role::Admin;
use plantmesh_core::tokens::{Token, TokenError, Tokens};

use super::store::{Name, RawBody, json};
use super::{Caller, FATE_UNKNOWN, Refusal, Routes};
use crate::admin::tokens::{CreateRequest, Created, Revoked, TOKENS};

const BODY_BYTES_MAX: usize = 4096;

pub(super) fn routes<S>(tokens: Tokens) -> Routes<S> {
    Routes::new()
        .route(Admin, TOKENS, get(list).post(create))
        .route(Admin, &format!("{TOKENS}/{{name}}"), delete(revoke))
        .body_bytes_max(BODY_BYTES_MAX)
        .with_state(tokens)
}

async fn list(State(tokens): State<Tokens>) -> Json<Vec<Token>> {
    Json(tokens.list().await)
}

async fn create(
    State(tokens): State<Tokens>,
    caller: Caller,
    body: RawBody,
) -> Result<Json<Created>, Refusal> {
    const FORM: &str = r#"{"name": TEXT, "role": "viewer", "operator" or "admin"}"#;
    let CreateRequest { name, role } = json(Ok(body.map_err(Refusal::bad_request)?), FORM)?;
    let created = tokens.create(&name, role, &caller.name).await.map_err(Refusal::of_write);
    let detail = format!("{name}, with the role {role}");
    let (about, token) = caller.audited("token-create", detail, created).await?;
    Ok(Json(Created { token, unreached: tokens.confirm_creation(&about).await, about }))
}

async fn revoke(
    State(tokens): State<Tokens>,
    caller: Caller,
    name: Name,
) -> Result<Json<Revoked>, Refusal> {
    let Path(name) = name.map_err(Refusal::bad_request)?;
    let revoked = match tokens.revoke(&name).await.map_err(Refusal::of_write) {
        Ok(0) => 0,
        revoked => caller.audited("token-revoke", &name, revoked).await?,
    };
    Ok(Json(Revoked { unreached: tokens.confirm_revocation(&name).await, name, revoked }))
}

impl From<TokenError> for Refusal {
    fn from(error: TokenError) -> Refusal {
        let status = match error {
            TokenError::Store(error) if error.is_fate_unknown() => {
                return Refusal::new(
                    FATE_UNKNOWN,
                    "the quorum or this node's disk did not answer in time, so the change may or \
                     may not take effect; once `plantmesh status` shows both to be well, look at \
                     `plantmesh token list`",
                );
            }
            TokenError::Store(error) => return error.into(),
            TokenError::Name | TokenError::Reserved(_) => StatusCode::BAD_REQUEST,
            TokenError::Exists(_) => StatusCode::CONFLICT,
            TokenError::Absent(_) => StatusCode::NOT_FOUND,
            TokenError::Full(_) => StatusCode::INSUFFICIENT_STORAGE,
        };
        Refusal::new(status, error)
    }
}
