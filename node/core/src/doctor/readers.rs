//! Each reader as every node of its cell finds it.

use std::collections::BTreeMap;

use plantmesh_pubsub::redundancy::PubSubState;

use super::Check::Readers;
use super::Severity::{self, Broken, Fine, Warning};
use super::{Facts, Findings, nodes, splits};
use crate::subscribing::ReaderStatus;

pub fn judge(facts: &Facts, findings: &mut Findings) {
    // Nodes that find the same share a finding.
    let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for node in &facts.status.nodes {
        for reader in &node.readers {
            for finding in findings_of(reader) {
                alike.entry((&reader.name, finding)).or_default().push(&node.name);
            }
        }
    }
    for ((name, (severity, cause, cure)), names) in &alike {
        findings.add(
            Readers,
            *severity,
            &format!("reader {name} on {}: {cause}", nodes(names)),
            cure,
        );
    }
}

fn findings_of(reader: &ReaderStatus) -> Vec<(Severity, String, &str)> {
    let told =
        reader.detail.as_deref().map(|text| splits(text).last().unwrap_or((text, "see its log")));
    let mut found = Vec::from_iter(match (reader.state, told) {
        (PubSubState::Paused | PubSubState::Disabled, _) => None,
        (PubSubState::Operational, None) => Some((Fine, "it receives its stream".into(), "")),
        (PubSubState::Error | PubSubState::Operational, Some((cause, cure))) => {
            Some((Broken, cause.into(), cure))
        }
        (_, Some((cause, cure))) => Some((Warning, cause.into(), cure)),
        (_, None) => Some((Warning, "it has only just begun".into(), "ask again in a few seconds")),
    });
    if reader.state == PubSubState::Operational && !reader.refused.is_empty() {
        let causes = Vec::from_iter(reader.refused.keys().map(ToString::to_string)).join(", or ");
        let cure =
            "if `plantmesh status` shows the count rising, find who else sends to this address";
        found.push((Warning, format!("it has refused some input, as {causes}"), cure));
    }
    if let Some(cause) = reader.dispatch_failure.as_ref().filter(|_| reader.active) {
        let cure = "start the receiver, or correct the group's `dispatch-url`";
        found.push((Broken, format!("it cannot dispatch, as {cause}"), cure));
    }
    if reader.rejected > 0 {
        let cause = "the receiver has rejected messages with status 400, 413 or 422";
        found.push((Warning, cause.into(), "look at the receiver's log, and at `json-version`"));
    }
    if reader.lost > 0 {
        let cause = "messages have left its backlog unconfirmed";
        let cure = "keep the receiver and the quorum running, and use `redundancy = \"hot\"`";
        found.push((Warning, cause.into(), cure));
    }
    found
}
