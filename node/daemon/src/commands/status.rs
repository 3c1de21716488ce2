//! `plantmesh status`.

mod changes;
mod components;
mod readers;
mod watch;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use console::style;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::report::{
    NodeState, NodeStatus, SourceState, SourceStatus, Status, describe_clock_skew,
};

use crate::admin::client::Target;
use crate::terminal::{self, short_revision, table};

/// Stands in a cell whose value is unknown.
const NOTHING: &str = "-";

#[derive(clap::Args)]
pub struct Args {
    /// Keep showing it: redrawn on a terminal, otherwise a line for each change
    #[arg(long)]
    watch: bool,

    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let client = args.target.client(dir)?;
    if args.watch {
        return watch::run(&client, json);
    }
    let status = client.status()?;
    if json { terminal::print_json(&status) } else { terminal::print(render(&status)) }
}

fn render(status: &Status) -> String {
    let sections = [
        Some(summary(status)),
        Some(nodes(status)),
        sources(status),
        streams(status),
        components::render(status),
        readers::render(status),
        warnings(status),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

fn summary(status: &Status) -> String {
    let quorum = &status.quorum;
    let health = match (quorum.available, &quorum.leader) {
        (true, Some(leader)) => {
            format!("{}, led by {}", style("available").green(), printable(leader))
        }
        (true, None) => style("available").green().to_string(),
        (false, _) => style("not available").red().bold().to_string(),
    };
    let revision = status.revision.as_deref().map_or_else(
        || "none yet; roll one out with `plantmesh deploy FILE`".to_owned(),
        short_revision,
    );
    let lines = [
        ("Node", printable(&status.node)),
        ("Quorum", format!("{health}; voters: {}", printable(&quorum.voters.join(", ")))),
        ("Revision", revision),
        ("Dropped", format!("{} malformed messages from peers", status.dropped_messages)),
    ];
    lines.map(|(label, value)| format!("{:<10}{value}", style(label).bold())).join("\n")
}

fn nodes(status: &Status) -> String {
    let row = |node: &NodeStatus| {
        let state = match node.state {
            NodeState::Alive => style("alive").green(),
            NodeState::Stale => style("stale").yellow(),
            NodeState::Maintenance => style("maintenance").yellow(),
            NodeState::Dead => style("dead").red().bold(),
        };
        [
            printable(&node.name),
            state.to_string(),
            last_heard(node.last_heard_ms),
            if node.witness { "(witness)".to_owned() } else { printable(&node.cell) },
            printable(&node.address),
            printable(node.opcua_url.as_deref().unwrap_or(NOTHING)),
            level(node.service_level, node.primary),
            short_revision(node.revision.as_deref().unwrap_or(NOTHING)),
            printable(node.version.as_deref().unwrap_or(NOTHING)),
        ]
    };
    let headings = [
        "NODE",
        "STATE",
        "HEARD",
        "CELL",
        "ADDRESS",
        "OPC UA",
        "SERVICE LEVEL",
        "REVISION",
        "VERSION",
    ];
    table(headings, status.nodes.iter().map(row))
}

fn last_heard(ms: Option<u64>) -> String {
    match ms.map(|ms| ms / 1000) {
        None => NOTHING.to_owned(),
        Some(0) => "now".to_owned(),
        Some(seconds) => {
            format!("{} ago", humantime::format_duration(Duration::from_secs(seconds)))
        }
    }
}

fn level(service_level: u8, is_primary: bool) -> String {
    format!("{service_level}{}", if is_primary { " (primary)" } else { "" })
}

fn sources(status: &Status) -> Option<String> {
    // What a node last said of its PLCs is no longer true once it is gone.
    let alive = status.nodes.iter().filter(|node| node.state == NodeState::Alive);
    let mut rows: Vec<_> =
        alive.flat_map(|node| node.sources.iter().map(|source| source_row(node, source))).collect();
    rows.sort();
    let headings = ["SOURCE", "NODE", "STATE", "TAGS ACCEPTED", "SAMPLING", ""];
    (!rows.is_empty()).then(|| table(headings, rows))
}

fn source_row(node: &NodeStatus, source: &SourceStatus) -> [String; 6] {
    let state = match source.state {
        SourceState::Connected => style("connected").green(),
        SourceState::Connecting => style("connecting").yellow(),
        SourceState::Down => style("down").red().bold(),
    };
    let tags = style(format!("{} of {}", source.tags_accepted, source.tags_requested));
    [
        printable(&source.name),
        printable(&node.name),
        state.to_string(),
        if source.tags_accepted < source.tags_requested { tags.yellow() } else { tags }.to_string(),
        source.sampling_ms.map_or(NOTHING.to_owned(), |ms| format!("{ms}ms")),
        printable(&source_note(source)),
    ]
}

/// The reason why a source is down already names its clock.
fn source_note(source: &SourceStatus) -> String {
    let skew = source.clock_skew_s.filter(|_| source.state == SourceState::Connected);
    let overflows = (source.queue_overflows > 0).then(|| {
        let count = terminal::counted(source.queue_overflows as usize, "queue overflow");
        format!("changes were lost in {count}, so raise `queue-size` or `sampling`")
    });
    let endpoint = source.endpoint.as_ref().map(|url| format!("using {url}"));
    let notes = [endpoint, source.detail.clone(), overflows, skew.and_then(describe_clock_skew)];
    notes.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn streams(status: &Status) -> Option<String> {
    let rows = status.streams.iter().map(|stream| {
        let active = match &stream.active {
            Some(node) => style(printable(node)).green(),
            None => style("none".to_owned()).red().bold(),
        };
        let name = printable(&format!("{}/{}", stream.publisher, stream.group));
        [name, active.to_string(), printable(&stream.reason)]
    });
    (!status.streams.is_empty()).then(|| table(["STREAM", "ACTIVE", "WHY"], rows))
}

fn warnings(status: &Status) -> Option<String> {
    let label = style("warning:").yellow().bold();
    let lines: Vec<_> =
        status.warnings.iter().map(|warning| format!("{label} {}", printable(warning))).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mesh_without_its_quorum_reads_as_tables() {
        let node = |name: &str, state: &str, source_state: &str| {
            json!({
                "name": name, "cell": "default", "address": "192.0.2.1:7400", "state": state,
                "witness": name == "b", "primary": false, "roles": {},
                "opcua_url": (name == "a").then_some("opc.tcp://192.0.2.1:4840"),
                "last_heard_ms": if state == "dead" { 72_400 } else { 0 },
                "service_level": 100, "revision": "ab".repeat(32), "version": "0.1.0",
                "sources": [{
                    "name": "press", "state": source_state, "detail": "BadTimeout\u{1b}[2J",
                    "tags_requested": 2, "tags_accepted": 0, "sampling_ms": 10.0,
                }],
            })
        };
        let status = serde_json::from_value(json!({
            "node": "a", "consistency": "eventual", "revision": "ab".repeat(32),
            "quorum": {"available": false, "leader": "b", "voters": ["a", "b", "c"]},
            "nodes": [node("a", "alive", "down"), node("b", "dead", "connected")],
            "leases": [], "dropped_messages": 3,
            "streams": [{"publisher": "live", "group": "fast", "lease": "", "reason": "no quorum"}],
            "warnings": ["Start b or c."],
        }));
        let expected = "\
Node      a
Quorum    not available; voters: a, b, c
Revision  abababababab
Dropped   3 malformed messages from peers

NODE  STATE  HEARD       CELL       ADDRESS         OPC UA                    SERVICE LEVEL  REVISION      VERSION
a     alive  now         default    192.0.2.1:7400  opc.tcp://192.0.2.1:4840  100            abababababab  0.1.0
b     dead   1m 12s ago  (witness)  192.0.2.1:7400  -                         100            abababababab  0.1.0

SOURCE  NODE  STATE  TAGS ACCEPTED  SAMPLING
press   a     down   0 of 2         10ms      BadTimeout\u{fffd}[2J

STREAM     ACTIVE  WHY
live/fast  none    no quorum

warning: Start b or c.";
        assert_eq!(console::strip_ansi_codes(&render(&status.unwrap())), expected);
    }
}
