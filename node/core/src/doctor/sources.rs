//! Each source as every node of its cell finds it, and the streams.

use std::collections::BTreeMap;

use super::Check::{Clocks, Sources, Streams};
use super::Severity::{Broken, Fine, Warning};
use super::{Facts, Findings, nodes, splits};
use crate::plant::Source;
use crate::report::{SourceState, SourceStatus, describe_clock_skew};

type Readings<'f> = [(&'f str, &'f SourceStatus)];

pub fn judge(facts: &Facts, findings: &mut Findings) {
    let mut readings: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for node in &facts.status.nodes {
        for reading in &node.sources {
            readings.entry(&reading.name).or_default().push((node.name.as_str(), reading));
        }
    }
    for source in &facts.sources {
        let readings = readings.get(source.name.as_str()).map_or(&[][..], Vec::as_slice);
        judge_source(source, readings, findings);
        judge_clock(source, readings, findings);
    }
    if facts.sources.is_empty() && facts.status.nodes.iter().all(|node| node.readers.is_empty()) {
        let cure =
            "make a plant file with `plantmesh browse` and `plantmesh import`, and deploy it";
        findings.add(Sources, Warning, "no source is deployed", cure);
    }
}

fn judge_source(source: &Source, readings: &Readings, findings: &mut Findings) {
    let Source { name, cell, .. } = source;
    if readings.is_empty() {
        let cause = format!("source {name} is read by no node, as none runs it in cell {cell}");
        let cure = "start a node of that cell, or correct `cell` in the plant file";
        return findings.add(Sources, Broken, &cause, cure);
    }
    let connected = readings.iter().filter(|(_, reading)| reading.state == SourceState::Connected);
    let connected = Vec::from_iter(connected.map(|(node, _)| *node));
    // Nodes that find the same share a finding.
    let mut alike: Vec<(&SourceStatus, Vec<&str>)> = Vec::new();
    for (node, reading) in readings {
        let is_alike = |other: &SourceStatus| {
            (other.state, &other.detail, other.tags_accepted)
                == (reading.state, &reading.detail, reading.tags_accepted)
                && (other.queue_overflows > 0) == (reading.queue_overflows > 0)
        };
        match alike.iter_mut().find(|(other, _)| is_alike(other)) {
            Some((_, names)) => names.push(node),
            None => alike.push((reading, vec![node])),
        }
    }
    for (reading, names) in alike {
        let (on, detail) = (nodes(&names), reading.detail.as_deref().unwrap_or_default());
        let (accepted, requested) = (reading.tags_accepted, reading.tags_requested);
        match reading.state {
            SourceState::Connecting => {
                let cause = format!("source {name} is still connecting on {on}");
                findings.add(Sources, Warning, &cause, "ask again in a few seconds");
            }
            SourceState::Down => {
                let (cause, cure) =
                    splits(detail).last().unwrap_or((detail, "check the PLC and its link"));
                let cause = format!("source {name} is down on {on}: {cause}");
                let cure = match connected[..] {
                    [] => cure.to_owned(),
                    _ => format!(
                        "the PLC serves {}, so check the network and the name resolution of {on}, \
                         and the PLC's limit of sessions",
                        nodes(&connected)
                    ),
                };
                findings.add(Sources, Broken, &cause, &cure);
            }
            SourceState::Connected if accepted < requested => {
                let cause =
                    format!("source {name} gives {accepted} of {requested} tags on {on}: {detail}");
                let cure = "compare their node ids with `plantmesh browse`, and check the PLC's \
                            limit of monitored items and the user's rights";
                findings.add(Sources, Broken, &cause, cure);
            }
            SourceState::Connected => judge_healthy(source, reading, &on, findings),
        }
    }
}

fn judge_healthy(source: &Source, reading: &SourceStatus, on: &str, findings: &mut Findings) {
    let (name, asked_ms) = (&source.name, source.sampling.as_secs_f64() * 1e3);
    let user = source.user.as_ref().map_or("anonymous".into(), |user| format!("user {user}"));
    let fine = format!(
        "source {name} gives all {} tags on {on} (security {}, {user})",
        reading.tags_accepted,
        source.security.name()
    );
    findings.add(Sources, Fine, &fine, "");
    if let Some(detail) = &reading.detail {
        let cure = "mend that on the PLC, or take it out of the plant file";
        findings.add(Sources, Warning, &format!("source {name} on {on}: {detail}"), cure);
    }
    if reading.queue_overflows > 0 {
        let cause = format!("the PLC of source {name} has dropped changes for {on}");
        findings.add(Sources, Warning, &cause, "raise `queue-size`, or sample more slowly");
    }
    if let Some(granted_ms) = reading.sampling_ms.filter(|granted| *granted > asked_ms * 1.5) {
        let cause =
            format!("source {name} is sampled every {granted_ms} ms on {on}, not {asked_ms} ms");
        let cure = "lower the PLC's minimum sampling interval, or raise `sampling` to match";
        findings.add(Sources, Warning, &cause, cure);
    }
}

/// A PLC that agrees with any node is right, and the other nodes have findings of their own.
fn judge_clock(source: &Source, readings: &Readings, findings: &mut Findings) {
    let skews = readings.iter().filter_map(|(node, reading)| Some((node, reading.clock_skew_s?)));
    let Some((node, least)) = skews.min_by_key(|(_, skew)| skew.unsigned_abs()) else { return };
    if let Some(skew) = describe_clock_skew(least) {
        let cause = format!("at source {}, as node {node} finds, {skew}", source.name);
        let cure = "let the PLC follow the same NTP server as the PCs. Its timestamps are passed \
                    on as they are, and it may refuse secure connections";
        findings.add(Clocks, Warning, &cause, cure);
    }
}

pub fn judge_streams(facts: &Facts, findings: &mut Findings) {
    let streams = &facts.status.streams;
    let mut silent: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for stream in streams.iter().filter(|stream| stream.active.is_none()) {
        let name = format!("{}/{}", stream.publisher, stream.group);
        silent.entry(&stream.reason).or_default().push(name);
    }
    for (reason, names) in silent {
        let which = match names.len() - 1 {
            0 => format!("stream {} is", names[0]),
            more => format!("stream {} and {more} more are", names[0]),
        };
        let cure = "mend what is listed above, or else the publisher's `url` and the route to it";
        findings.add(Streams, Broken, &format!("{which} silent: {reason}"), cure);
    }
    if !streams.is_empty() {
        findings.otherwise(
            Streams,
            &format!("every writer group has an active node ({} in all)", streams.len()),
        );
    }
}
