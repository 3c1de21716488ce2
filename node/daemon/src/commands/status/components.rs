//! The PubSubState of each connection, group, writer and reader.

use console::style;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::report::Status;
use plantmesh_core::runtime_state::ComponentStatus;
use plantmesh_pubsub::redundancy::PubSubState::{Error, Operational};

use super::NOTHING;
use crate::terminal::table;

/// A larger plant shows only the first that are not Operational.
const ROWS_MAX: usize = 24;

pub(super) fn render(status: &Status) -> Option<String> {
    let all = &status.components;
    let is_fine = |it: &ComponentStatus| it.state == Some(Operational) && it.here != Error;
    let shown = all.iter().filter(|it| all.len() <= ROWS_MAX || !is_fine(it)).take(ROWS_MAX);
    let rows = Vec::from_iter(shown.map(|it| {
        let state = match it.state {
            Some(Operational) => style(Operational).green().to_string(),
            Some(Error) => style(Error).red().bold().to_string(),
            state => state.map_or(NOTHING.into(), |state| state.to_string()),
        };
        [printable(&it.name), state, it.here.to_string()]
    }));
    let summary = (rows.len() < all.len()).then(|| {
        let (fine, all) = (all.iter().filter(|it| is_fine(it)).count(), all.len());
        format!("{fine} of {all} PubSub components are Operational; --json lists them all")
    });
    let table = (!rows.is_empty()).then(|| table(["COMPONENT", "STATE", "ON THIS NODE"], rows));
    Some(Vec::from_iter(table.into_iter().chain(summary)).join("\n")).filter(|it| !it.is_empty())
}
