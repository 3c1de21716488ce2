//! The routes that show and switch the consistency mode.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::routing::{get, post};
use plantmesh_core::diagnostic::quoted;
use plantmesh_core::tokens::Role::{Admin, Viewer};
use plantmesh_mesh::store::{Conflict, Consistency, Mode, STRONG_PREFIX, SwitchError};
use plantmesh_mesh::{Mesh, QuorumError};

use super::store::{RawBody, Shared, freshen, json};
use super::{Caller, FATE_UNKNOWN, Refusal, Routes};
use crate::admin::store::{
    CONSISTENCY, ConflictReport, ConsistencyReport, Entry, ModeName, SwitchReport, SwitchRequest,
    Value,
};

pub(super) fn routes() -> Routes<Arc<Mesh>> {
    Routes::new().route(Viewer, CONSISTENCY, get(show)).route(Admin, CONSISTENCY, post(switch))
}

async fn show(State(mesh): Shared) -> Json<ConsistencyReport> {
    freshen(&mesh).await;
    Json(report(&mesh))
}

async fn switch(
    State(mesh): Shared,
    caller: Caller,
    body: RawBody,
) -> Result<Json<ConsistencyReport>, Refusal> {
    const FORM: &str = r#"{"mode": "eventual" or "strong", "strong_prefixes": [TEXT], "drop_prefixes": [TEXT], "force": BOOLEAN}, each optional"#;
    let request = json(body, FORM)?;
    let (mut objection, mut detail) = (None, None);
    let change = |mode: &mut Mode| match changed(mode, &request) {
        Ok(target) if target == *mode => {}
        Ok(target) => {
            detail = Some(describe(mode, &target, request.force));
            *mode = target;
        }
        Err(message) => objection = Some(message),
    };
    let switched = mesh.store().switch(change, request.force).await;
    if let Some(message) = objection {
        return Err(Refusal::bad_request(message));
    }
    match (detail, switched.map_err(Refusal::from)) {
        (Some(detail), switched) => caller.audited("consistency-switch", detail, switched).await?,
        (None, switched) => switched?,
    };
    Ok(Json(report(&mesh)))
}

fn describe(before: &Mode, after: &Mode, is_forced: bool) -> String {
    let (old, new) = (&before.strong_prefixes, &after.strong_prefixes);
    let mode = (before.is_strong != after.is_strong).then(|| format!("from {before} to {after}"));
    let added = new.difference(old).map(|prefix| format!("strong prefix {} added", quoted(prefix)));
    let dropped =
        old.difference(new).map(|prefix| format!("strong prefix {} dropped", quoted(prefix)));
    let parts = mode.into_iter().chain(added).chain(dropped);
    Vec::from_iter(parts.chain(is_forced.then(|| "forced".to_owned()))).join(", ")
}

fn changed(before: &Mode, request: &SwitchRequest) -> Result<Mode, String> {
    let mut mode = before.clone();
    mode.is_strong = request.mode.map_or(before.is_strong, |name| name == ModeName::Strong);
    for prefix in &request.drop_prefixes {
        let objection = if prefix.starts_with(STRONG_PREFIX) {
            "is strong in every mode; keep eventual keys under another prefix"
        } else if request.strong_prefixes.contains(prefix) {
            "cannot be both added and dropped; choose one"
        } else if !before.strong_prefixes.contains(prefix) {
            "is not one of the strong prefixes; `plantmesh consistency` lists them"
        } else {
            mode.strong_prefixes.remove(prefix);
            continue;
        };
        return Err(format!("{} {objection}", quoted(prefix)));
    }
    let added = request.strong_prefixes.iter().filter(|prefix| !prefix.starts_with(STRONG_PREFIX));
    mode.strong_prefixes.extend(added.cloned());
    Ok(mode)
}

fn report(mesh: &Mesh) -> ConsistencyReport {
    let Consistency { mode, switching_to, awaited, stragglers, conflicts } =
        mesh.store().consistency();
    let name = |mode: &Mode| if mode.is_strong { ModeName::Strong } else { ModeName::Eventual };
    let conflict = |Conflict { node, key, value }| ConflictReport {
        node,
        write: Entry { key, value: Value::new(value.as_deref()) },
    };
    ConsistencyReport {
        consistency: name(&mode),
        mode: name(&mode),
        strong_prefixes: Vec::from_iter(mode.strong_prefixes),
        switch: switching_to.map(|target| SwitchReport {
            mode: name(&target),
            strong_prefixes: Vec::from_iter(target.strong_prefixes),
            awaited,
        }),
        stragglers,
        conflicts: conflicts.into_iter().map(conflict).collect(),
    }
}

impl From<SwitchError> for Refusal {
    fn from(error: SwitchError) -> Refusal {
        match error {
            SwitchError::Quorum(QuorumError::Unknown) => Refusal::new(
                FATE_UNKNOWN,
                "the quorum did not answer in time, so the switch may or may not take effect; \
                 start or reconnect a majority of the voters, and ask `plantmesh consistency`",
            ),
            SwitchError::Quorum(_) => Refusal::of_write(Refusal::unavailable(error)),
            SwitchError::Prefix | SwitchError::TooManyPrefixes => Refusal::bad_request(error),
            _ => Refusal::unavailable(error),
        }
    }
}
