//! The faults of a run, and their table.

use std::collections::BTreeMap;
use std::time::Duration;

use super::markup::{
    self, NAMES_OPEN_MAX, counted, escape, length, moment_link, some_of, table, words,
};
use crate::record::{FaultKind, FaultRecord, Record};

/// Makes one fault of those that struck several nodes alike. One that struck all has no nodes.
pub fn merged(record: &Record) -> Vec<FaultRecord> {
    use FaultKind::{BridgedPartition, OneWayPartition, Partition};
    let (mut faults, mut indexes) = (Vec::<FaultRecord>::new(), BTreeMap::new());
    // A partition's nodes are one side of it, so two partitions do not add up to one.
    let has_sides = |kind| matches!(kind, Partition | OneWayPartition | BridgedPartition);
    for fault in &record.faults {
        let key = (fault.kind, fault.from, fault.until, &fault.detail);
        match indexes.get(&key).and_then(|index| faults.get_mut(*index)) {
            Some(FaultRecord { nodes, .. }) if !has_sides(fault.kind) => {
                nodes.extend_from_slice(&fault.nodes);
            }
            _ => {
                indexes.insert(key, faults.len());
                faults.push(fault.clone());
            }
        }
    }
    for fault in faults.iter_mut().filter(|f| f.nodes.len() > 1 && !has_sides(f.kind)) {
        let mut present = record.nodes.iter().filter(|node| node.joined <= fault.from);
        if present.all(|node| fault.nodes.contains(&node.name)) {
            fault.nodes.clear();
        }
    }
    faults
}

pub fn fault_text(fault: &FaultRecord) -> String {
    match fault.nodes.is_empty() {
        true => format!("{} (all nodes)", words(fault.kind)),
        false => format!("{} ({})", words(fault.kind), some_of(&fault.nodes, 4, ", ")),
    }
}

pub fn section(record: &Record, faults: &[FaultRecord]) -> String {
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
    if !record.passed_over.is_empty() {
        // These words are the simulator's own, so they need no escaping.
        let events = record
            .passed_over
            .iter()
            .map(|(at, why)| format!("at {:.3} s, {why}", at.as_secs_f64()));
        body +=
            &format!("<p><strong>Passed over:</strong> {}.</p>", Vec::from_iter(events).join("; "));
    }
    let rows = faults.iter().map(|fault| {
        let lasting = match fault.until.saturating_sub(fault.from) {
            Duration::ZERO => "–".into(),
            _ if fault.until >= record.scenario.duration => "to the end".into(),
            lasting => length(lasting),
        };
        let nodes = match fault.nodes.len() {
            0 => "all".into(),
            1..=NAMES_OPEN_MAX => escape(&fault.nodes.join(", ")),
            count => markup::folded(&counted(count, "node"), &escape(&fault.nodes.join(", "))),
        };
        [moment_link(fault.from), lasting, words(fault.kind), nodes, escape(&fault.detail)]
    });
    if !faults.is_empty() {
        let columns = [("From", 10), ("Length", 10), ("Fault", 17), ("Nodes", 18), ("Detail", 45)];
        body += &table("faults", columns, rows);
    }
    markup::section("faults", "Faults and events", &body)
}
