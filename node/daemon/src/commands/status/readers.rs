//! The table of readers.

use console::style;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::report::{NodeState, Status};
use plantmesh_core::subscribing::ReaderStatus;
use plantmesh_pubsub::redundancy::PubSubState;

use super::changes::word;
use crate::terminal::table;

pub fn render(status: &Status) -> Option<String> {
    let alive = status.nodes.iter().filter(|node| node.state != NodeState::Dead);
    let readers = alive.flat_map(|node| node.readers.iter().map(|reader| row(&node.name, reader)));
    let mut rows = Vec::from_iter(readers);
    rows.sort();
    let headings = [
        "READER",
        "NODE",
        "ROLE",
        "STATE",
        "RECEIVED",
        "GAPS",
        "DUPLICATES",
        "REFUSED",
        "DISPATCHED",
        "BACKLOG",
        "LOST",
        "",
    ];
    (!rows.is_empty()).then(|| table(headings, rows))
}

fn row(node: &str, reader: &ReaderStatus) -> [String; 12] {
    let state = match reader.state {
        PubSubState::Operational => style(reader.state).green(),
        PubSubState::PreOperational => style(reader.state).yellow(),
        PubSubState::Error => style(reader.state).red().bold(),
        PubSubState::Paused | PubSubState::Disabled => style(reader.state),
    };
    [
        printable(&reader.name),
        printable(node),
        if reader.active { "active" } else { "standby" }.to_owned(),
        state.to_string(),
        reader.received.to_string(),
        reader.gaps.to_string(),
        reader.duplicates.to_string(),
        reader.refused.values().sum::<u64>().to_string(),
        reader.dispatched.to_string(),
        reader.backlog.to_string(),
        reader.lost.to_string(),
        printable(&note(reader)),
    ]
}

fn note(reader: &ReaderStatus) -> String {
    let refused = reader.refused.iter().map(|(cause, count)| format!("{count} {}", word(cause)));
    let refused = Vec::from_iter(refused).join(", ");
    let notes = [
        reader.detail.clone(),
        (!refused.is_empty()).then(|| format!("refused: {refused}")),
        reader.dispatch_failure.clone().filter(|_| reader.active),
        (reader.rejected > 0).then(|| format!("the receiver rejected {}", reader.rejected)),
    ];
    Vec::from_iter(notes.into_iter().flatten()).join("; ")
}
