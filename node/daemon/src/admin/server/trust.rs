//! The routes of the trust list, and of the cells' client certificates.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use plantmesh_core::diagnostic::quoted;
use plantmesh_core::tokens::Role::{Admin, Viewer};
use plantmesh_core::trust::{
    Choice, Entry, Generation, LIFETIME, OwnCertificate, Purpose, Ruling, TrustError,
};

use super::store::{RawBody, json};
use super::{Caller, FATE_UNKNOWN, Refusal, Routes};
use crate::admin::trust::{CellRequest, Changed, DecisionRequest, TRUST, TrustList};
use crate::pki::{Pki, parse_lifetime, x509};

type Reply<T> = Result<Json<T>, Refusal>;

pub(super) fn routes<S>(pki: Pki) -> Routes<S> {
    let decision = |ruling| post(move |pki, caller, body| decide(pki, caller, ruling, body));
    Routes::new()
        .route(Viewer, TRUST, get(list))
        .route(Admin, &format!("{TRUST}/accept"), decision(Ruling::Accept { allow_expired: false }))
        .route(Admin, &format!("{TRUST}/reject"), decision(Ruling::Reject))
        .route(Admin, &format!("{TRUST}/forget"), decision(Ruling::Forget))
        .route(Admin, &format!("{TRUST}/client/make"), post(make))
        .route(Admin, &format!("{TRUST}/client/renew"), post(renew))
        .route(Admin, &format!("{TRUST}/client/switch"), post(switch))
        .body_bytes_max(2 * x509::FILE_BYTES_MAX)
        .with_state(pki)
}

async fn list(State(pki): State<Pki>) -> Json<TrustList> {
    let (certificates, own) = (pki.trust().entries(), pki.trust().own_certificates());
    Json(TrustList { certificates, own, cell: pki.cell() })
}

async fn decide(
    State(pki): State<Pki>,
    caller: Caller,
    ruling: Ruling,
    body: RawBody,
) -> Reply<Changed<Entry>> {
    const FORM: &str = r#"{"name": TEXT} or {"file": BASE64, "kind": "plc" or "client"}"#;
    let DecisionRequest { name, file, kind, allow_expired } =
        json(Ok(body.map_err(Refusal::bad_request)?), FORM)?;
    let choice = match (name, file) {
        (Some(name), None) => Choice::Named(name),
        (None, Some(file)) => {
            let file = BASE64_STANDARD.decode(file).map_err(anyhow::Error::from);
            let given = file.and_then(|file| x509::parse_file(&file));
            let refusal = |error| Refusal::bad_request(format!("cannot use the file: {error:#}"));
            Choice::Given(Box::new(given.map_err(refusal)?))
        }
        _ => return Err(Refusal::bad_request(format!("the body must be {FORM}"))),
    };
    let (ruling, action) = match ruling {
        Ruling::Accept { .. } => (Ruling::Accept { allow_expired }, "trust-accept"),
        _ if allow_expired => return Err(Refusal::bad_request("only accept takes allow_expired")),
        Ruling::Reject => (ruling, "trust-reject"),
        Ruling::Forget => (ruling, "trust-forget"),
    };
    let entry = pki.trust().find(&choice, kind, ruling).await.map_err(Refusal::of_write)?;
    let mut detail = format!("{} certificate {}", entry.kind, entry.certificate);
    if allow_expired {
        let (from, to) = (entry.certificate.not_before, entry.certificate.not_after);
        detail += &format!(", with an exception for its dates ({from} to {to})");
    }
    let decided = pki.trust().decide(entry, ruling, &caller.name).await.map_err(Refusal::of_write);
    let what = caller.audited(action, detail, decided).await?;
    Ok(Json(Changed { what, unreached: pki.silent_nodes() }))
}

/// Returns the cell's certificate, which it makes unless there is one.
async fn make(State(pki): State<Pki>, body: RawBody) -> Reply<OwnCertificate> {
    let (owner, lifetime) = cell_request(&pki, body)?;
    let made = pki.cell_credentials(owner.clone(), Generation::Current, lifetime).await;
    let certificate = made.map_err(unmade)?.certificate;
    Ok(Json(OwnCertificate { purpose: Purpose::Client, owner, certificate }))
}

async fn renew(State(pki): State<Pki>, caller: Caller, body: RawBody) -> Reply<OwnCertificate> {
    let (owner, lifetime) = cell_request(&pki, body)?;
    let made = pki.cell_credentials(owner.clone(), Generation::Next, lifetime).await;
    let certificate = made.map_err(unmade)?.certificate;
    let detail = format!("the next client certificate of cell {owner} is {certificate}");
    caller.audit("trust-renew", detail).await?;
    Ok(Json(OwnCertificate { purpose: Purpose::NextClient, owner, certificate }))
}

async fn switch(State(pki): State<Pki>, caller: Caller, body: RawBody) -> Reply<OwnCertificate> {
    let (owner, _) = cell_request(&pki, body)?;
    let switched = pki.trust().switch_client_credentials(&owner).await.map_err(Refusal::of_write);
    let to = switched.as_ref().map_or("its next client certificate".into(), ToString::to_string);
    let detail = format!("cell {owner} now shows {to}");
    let certificate = caller.audited("trust-switch", detail, switched).await?;
    Ok(Json(OwnCertificate { purpose: Purpose::Client, owner, certificate }))
}

fn cell_request(pki: &Pki, body: RawBody) -> Result<(String, std::time::Duration), Refusal> {
    let CellRequest { cell, valid_for } = json(body, r#"{} or {"cell": TEXT, "valid_for": "5y"}"#)?;
    let cell = cell.unwrap_or_else(|| pki.cell());
    if !pki.has_cell(&cell) {
        let cell = quoted(&cell);
        let message = format!("no data node is in cell {cell}; name another with --cell");
        return Err(Refusal::new(StatusCode::NOT_FOUND, message));
    }
    let lifetime = valid_for.as_deref().map_or(Ok(LIFETIME), parse_lifetime);
    Ok((cell, lifetime.map_err(|problem| Refusal::bad_request(format!("valid_for: {problem}")))?))
}

fn unmade(error: anyhow::Error) -> Refusal {
    Refusal::unavailable(format!("{error:#}"))
}

impl From<TrustError> for Refusal {
    fn from(error: TrustError) -> Refusal {
        match error {
            TrustError::Store(error) if error.is_fate_unknown() => Refusal::new(
                FATE_UNKNOWN,
                "the quorum or this node's disk did not answer in time, so the change may or may \
                 not take effect; once `plantmesh status` shows both to be well, look at the list",
            ),
            TrustError::Store(error) => error.into(),
            TrustError::Secret(error) => error.into(),
            TrustError::Invalid(message) => Refusal::bad_request(message),
            TrustError::Absent(message) => Refusal::new(StatusCode::NOT_FOUND, message),
            TrustError::Conflict(message) => Refusal::new(StatusCode::CONFLICT, message),
        }
    }
}
