//! The tables of deployments and faults.

use std::time::Duration;

use plantmesh_core::report::Progress;

use super::markup::{self, counted, escape, length, moment_link, some_of, table, words};
use crate::record::{DeploymentRecord, FaultKind, FaultRecord, Record, Violation};

/// With more, the nodes that applied a deployment are summed up.
const NODES_LISTED_MAX: usize = 8;

pub fn fault_text(fault: &FaultRecord) -> String {
    match fault.nodes.is_empty() {
        true => words(fault.kind),
        false => format!("{} ({})", words(fault.kind), some_of(&fault.nodes, 4, ", ")),
    }
}

pub fn violation_time(violation: &Violation) -> Duration {
    Duration::try_from_secs_f64(violation.at_s).unwrap_or_default()
}

pub fn deployments(record: &Record) -> String {
    let rows = record.deployments.iter().map(|deployment| {
        let report = &deployment.report;
        [
            moment_link(deployment.at),
            format!("<code>{}</code>", escape(&format!("{:.8}", report.revision))),
            escape(&report.author),
            format!("<strong>{}</strong>", words(report.outcome)),
            progress(deployment),
        ]
    });
    let columns = [
        ("At", 10),
        ("Revision", 10),
        ("From node", 10),
        ("Outcome", 13),
        ("Progress by node", 57),
    ];
    let body = match record.deployments.is_empty() {
        true => "<p>Nothing was deployed during the run.</p>".into(),
        false => format!(
            "<p>A deployment is sealed once every node has applied it. The others were refused by \
             a node (partially failed), passed their deadline (timed out), gave way to a newer \
             one (superseded) or had not ended (applying).</p>{}",
            table("deployments", columns, rows)
        ),
    };
    markup::section("deployments", "Deployments", &body)
}

fn progress(DeploymentRecord { at, report, applied }: &DeploymentRecord) -> String {
    let (mut done, mut others) = (String::new(), String::new());
    let mut count = 0;
    for (name, progress) in &report.nodes {
        let delay = applied.get(name).map(|time| length(time.saturating_sub(*at)));
        let (sign, mut text) = match (progress, delay) {
            (Progress::Failed, _) => ("✗", "refused it".into()),
            (Progress::Applied, Some(delay)) => ("✓", format!("applied after {delay}")),
            (Progress::Applied, None) => ("✓", "applied".into()),
            (_, Some(delay)) => ("…", format!("ran it after {delay}, unconfirmed")),
            (_, None) => ("…", "did not confirm".into()),
        };
        text.extend(report.reasons.get(name).map(|reason| format!(": {reason}")));
        let is_done = *progress == Progress::Applied;
        count += usize::from(is_done);
        *(if is_done { &mut done } else { &mut others }) +=
            &format!("<li>{sign} <b>{}</b> {}</li>", escape(name), escape(&text));
    }
    let list = |items: &str, count: usize, summary: &str| match count {
        0 => String::new(),
        1..=NODES_LISTED_MAX => format!("<ul>{items}</ul>"),
        _ => markup::folded(
            &format!("{count} of {} nodes {summary}", report.nodes.len()),
            &format!("<ul>{items}</ul>"),
        ),
    };
    list(&done, count, "applied it") + &list(&others, report.nodes.len() - count, "did not")
}

pub fn faults(record: &Record) -> String {
    let fired = |kind: &FaultKind| record.fired.get(kind).copied().filter(|count| *count > 0);
    let used = FaultKind::ALL.iter().filter_map(|k| Some(format!("{} ({})", words(k), fired(k)?)));
    let unused = FaultKind::ALL.iter().filter(|kind| fired(kind).is_none()).map(words);
    let (used, unused) = (Vec::from_iter(used).join(", "), Vec::from_iter(unused).join(", "));
    let mut body = String::new();
    if !used.is_empty() {
        body += &format!(
            "<p><strong>Took effect:</strong> {used}. Loss, delay, duplication and reordering \
             count messages between nodes.</p>"
        );
    }
    if !unused.is_empty() {
        body += &format!("<p><strong>Not in this run:</strong> {unused}.</p>");
    }
    let rows = record.faults.iter().map(|fault| {
        let lasting = match fault.until.saturating_sub(fault.from) {
            Duration::ZERO => "–".into(),
            _ if fault.until >= record.scenario.duration => "to the end".into(),
            lasting => length(lasting),
        };
        let nodes = match fault.nodes.len() {
            0 => "whole network".into(),
            1..=NODES_LISTED_MAX => escape(&fault.nodes.join(", ")),
            count => markup::folded(&counted(count, "node"), &escape(&fault.nodes.join(", "))),
        };
        [moment_link(fault.from), lasting, words(fault.kind), nodes, escape(&fault.detail)]
    });
    if !record.faults.is_empty() {
        let columns = [("From", 10), ("Length", 10), ("Fault", 17), ("Nodes", 18), ("Detail", 45)];
        body += &table("faults", columns, rows);
    }
    markup::section("faults", "Faults and events", &body)
}
