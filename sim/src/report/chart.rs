//! The time chart: streams, deployments, and each node's roles and faults.

use std::time::Duration;

use super::deployments::during_run;
use super::faults::fault_text;
use super::gaps::Stream;
use super::lane::{Lane, Mark, Scale};
use super::markup::{self, counted, moment, some_of, violation_time, words};
use super::states::{Span, State, spans};
use crate::record::{FaultKind, FaultRecord, NodeRecord, Record, Topology};

const MAIN: (u32, u32) = (3, 16);
const BAD: (u32, u32) = (20, 6);
const LEADER: (u32, u32) = (20, 4);
const VOTER: (u32, u32) = (21, 1);
const APPLIED: (u32, u32) = (1, 5);
const FAULT_HEIGHT: u32 = 13;
/// Faults beyond this many at once share the last row.
const FAULT_ROWS_MAX: usize = 4;

const LEGEND: [(&str, &str); 14] = [
    ("active", "active, or sending"),
    ("standby", "standby"),
    ("blocked", "blocked"),
    ("frozen", "frozen"),
    ("down", "down"),
    ("idle", "no role"),
    ("leader", "Raft leader"),
    ("voter", "voter"),
    ("fault", "fault"),
    ("deployment", "deployment"),
    ("applied", "revision applied"),
    ("gap", "gap"),
    ("bad", "Bad values"),
    ("violation", "violation"),
];

pub fn section(
    record: &Record,
    states: &[Vec<Span<State>>],
    streams: &[Stream],
    faults: &[FaultRecord],
) -> String {
    let overall = [violations(record), deployments(record), all_nodes(faults)];
    let mut lanes = Vec::from_iter(streams.iter().map(|s| ("stream", stream(record, s))));
    lanes.extend(overall.into_iter().filter(|lane| !lane.marks.is_empty()).map(|l| ("overall", l)));
    lanes.extend(
        states.iter().enumerate().map(|(at, states)| ("node", node(record, at, states, faults))),
    );
    let scale = Scale::new(record.scenario.duration, lanes.iter().map(|(_, lane)| lane));
    let lanes = String::from_iter(lanes.iter().map(|(class, lane)| scale.draw(class, lane)));
    let legend = LEGEND.map(|(class, name)| {
        let (width, height) = match class {
            "leader" => (22, LEADER.1),
            "voter" => (22, VOTER.1),
            "bad" => (22, BAD.1),
            "applied" => (1, APPLIED.1),
            "violation" => (1, 12),
            _ => (22, 12),
        };
        let (x, y) = (12 - width / 2, 7 - height / 2);
        format!(
            r#"<li><svg width="24" height="14"><rect class="{class}" x="{x}" y="{y}" width="{width}" height="{height}"/></svg>{name}</li>"#
        )
    });
    let body = format!(
        r#"<p>The top lanes show which node a subscriber heard. Below, each node has its role, then its part in the quorum, then its faults. A node is active when it publishes at least one writer group. <span class="screen">Point at a mark for its details.</span></p>
<ul class="legend">{}</ul>
<p class="controls">Zoom <button data-zoom="1" aria-pressed="true">1×</button><button data-zoom="10">10×</button><button data-zoom="100">100×</button> Click the chart to see the links at that moment.</p>
<div class="scroller"><div class="lanes" data-zoom="1">{}{lanes}<div class="cursor"></div></div></div>"#,
        legend.concat(),
        scale.axis()
    );
    markup::section("chart", "What happened when", &body)
}

fn mark(
    class: &'static str,
    (from, until): (Duration, Duration),
    band: (u32, u32),
    label: &str,
    detail: String,
) -> Mark {
    Mark { class, from, until, band, label: label.to_owned(), detail }
}

fn stream(record: &Record, stream: &Stream) -> Lane {
    let stretches = &stream.record.stretches;
    let sent = stretches.iter().map(|stretch| {
        let (sender, count) =
            (&stretch.sender, counted(stretch.last - stretch.first + 1, "message"));
        mark(
            "active",
            (stretch.from, stretch.until),
            MAIN,
            sender,
            format!("{sender} sent {count}"),
        )
    });
    let bad = stretches.iter().flat_map(|stretch| &stretch.bad);
    let bad = bad.map(|span| mark("bad", *span, BAD, "", "Values were sent as Bad".into()));
    let gaps = stream.gaps().map(|gap| {
        let (senders, skipped) = (gap.senders(), counted(gap.skipped(), "number"));
        let (span, detail) = (gap.span(), format!("Gap: {senders}, {skipped} skipped"));
        mark("gap", span, (1, 20), &markup::length(gap.length()), detail)
    });
    let silence = stream.silent_from.map(|from| {
        let detail = "No message until the end of the run".into();
        mark("idle", (from, record.scenario.duration), MAIN, "silent", detail)
    });
    Lane { name: stream.name(), marks: sent.chain(bad).chain(silence).chain(gaps).collect() }
}

fn violations(record: &Record) -> Lane {
    let marks = record.violations.iter().map(|violation| {
        let at = violation_time(violation);
        let detail = format!("{} broken: {}", words(violation.promise), violation.detail);
        mark("violation", (at, at), MAIN, "", detail)
    });
    Lane { name: "Violations".into(), marks: marks.collect() }
}

fn deployments(record: &Record) -> Lane {
    let marks = during_run(record).iter().map(|deployment| {
        let (report, outcome) = (&deployment.report, words(deployment.report.outcome));
        let applied = report.nodes.keys().filter_map(|name| deployment.applied.get(name));
        let until = applied.fold(deployment.at, |a, b| a.max(*b));
        let detail =
            format!("{} deploys revision {:.8}: {outcome}", report.author, report.revision);
        mark("deployment", (deployment.at, until), MAIN, &outcome, detail)
    });
    Lane { name: "Deployments".into(), marks: marks.collect() }
}

fn all_nodes(faults: &[FaultRecord]) -> Lane {
    let faults = faults.iter().filter(|fault| fault.nodes.is_empty());
    Lane { name: "All nodes".into(), marks: stacked(faults, MAIN.0) }
}

fn node(record: &Record, index: usize, states: &[Span<State>], faults: &[FaultRecord]) -> Lane {
    let node = &record.nodes[index];
    let present = states.iter().filter(|span| span.value != State::Absent);
    let mut marks = Vec::from_iter(present.map(|span| {
        let name = span.value.name();
        let label = if span.value == State::Idle { "no role" } else { name };
        let detail = format!("{}: {label}\n{}", node.name, reasons(node, span));
        mark(name, (span.from, span.until), MAIN, label, detail)
    }));
    let office = |topology: &Topology| match topology.leader == Some(index) {
        true => Some(("leader", LEADER, "Raft leader")),
        false => topology.voters.contains(&index).then_some(("voter", VOTER, "Voter")),
    };
    let offices = record.topology.iter().map(|topology| (topology.at, office(topology)));
    marks.extend(spans(offices, record.scenario.duration).into_iter().filter_map(|span| {
        let (class, band, name) = span.value?;
        Some(mark(class, (span.from, span.until), band, "", name.into()))
    }));
    let top = marks.iter().map(|mark| mark.band.0 + mark.band.1 + 2).max().unwrap_or(MAIN.0);
    let is_own = |f: &&FaultRecord| f.kind != FaultKind::Deployment && f.nodes.contains(&node.name);
    marks.extend(stacked(faults.iter().filter(is_own), top));
    marks.extend(during_run(record).iter().filter_map(|deployment| {
        let at = *deployment.applied.get(&node.name)?;
        let detail = format!("Applied revision {:.8}", deployment.report.revision);
        Some(mark("applied", (at, at), APPLIED, "", detail))
    }));
    Lane { name: node.name.clone(), marks }
}

/// The node's own account of each role that it had in the span.
fn reasons(node: &NodeRecord, span: &Span<State>) -> String {
    let first = node.roles.partition_point(|(at, _)| *at <= span.from).saturating_sub(1);
    let changes = node.roles.iter().enumerate().skip(first);
    let lines =
        changes.take_while(|(_, (at, _))| *at < span.until).flat_map(|(index, (at, roles))| {
            let before = (index > first).then(|| &node.roles[index - 1].1);
            let news = roles
                .iter()
                .filter(move |(key, role)| before.and_then(|b| b.get(*key)) != Some(role));
            news.map(|(key, role)| {
                let (group, activity) =
                    (key.trim_start_matches("lease/pubsub/"), words(role.activity));
                format!("{}, {group}, {activity}: {}", moment(*at), role.reason)
            })
        });
    some_of(lines, 8, "\n")
}

/// Puts each fault in the first row that is free.
fn stacked<'a>(faults: impl Iterator<Item = &'a FaultRecord>, top: u32) -> Vec<Mark> {
    let mut busy_until = [Duration::ZERO; FAULT_ROWS_MAX];
    let marks = faults.map(|fault| {
        let row = busy_until.iter().position(|at| *at <= fault.from).unwrap_or(FAULT_ROWS_MAX - 1);
        busy_until[row] = busy_until[row].max(fault.until);
        let band = (top + row as u32 * (FAULT_HEIGHT + 2), FAULT_HEIGHT);
        let detail = format!("{}: {}", fault_text(fault), fault.detail);
        mark("fault", (fault.from, fault.until), band, &words(fault.kind), detail)
    });
    marks.collect()
}
