//! Turns events, which each hold a whole state, into a line for each thing that has changed.

use std::collections::{BTreeMap, VecDeque};

use plantmesh_core::diagnostic::printable;
use plantmesh_core::events::{Event, Redundancy};
use plantmesh_core::report::{DeploymentReport, Status};
use serde::Serialize;

use crate::terminal::short_revision;

/// More than the deployments that a node keeps. One that is forgotten is printed in full again.
const TOPICS_MAX: usize = 64;

/// What is said of each subject.
type Facts = Vec<(String, String)>;

#[derive(Default)]
pub struct Changes {
    /// The latest topic comes first.
    topics: VecDeque<(String, BTreeMap<String, String>)>,
}

impl Changes {
    pub fn of(&mut self, event: &Event) -> Vec<String> {
        let (topic, facts) = match event {
            Event::Status(status) => (event.name(), status_facts(status)),
            Event::Redundancy(state) => (event.name(), redundancy_facts(state)),
            Event::Deployment(report) => (report.id.as_str(), deployment_facts(report)),
        };
        let known = self.topics.iter().position(|(known, _)| known == topic);
        let (_, mut before) = known.and_then(|at| self.topics.remove(at)).unwrap_or_default();
        let new =
            facts.iter().filter(|(subject, fact)| before.remove(subject).as_ref() != Some(fact));
        let mut lines: Vec<_> = new.map(|(subject, fact)| format!("{subject}: {fact}")).collect();
        lines.extend(before.into_keys().map(|subject| format!("{subject}: gone")));
        self.topics.push_front((topic.to_owned(), facts.into_iter().collect()));
        self.topics.truncate(TOPICS_MAX);
        lines.iter().map(|line| printable(line)).collect()
    }
}

/// A state as the JSON spells it.
pub fn word(state: &impl Serialize) -> String {
    serde_json::json!(state).as_str().unwrap_or_default().to_owned()
}

fn with_reason(fact: String, reason: Option<&String>) -> String {
    reason.map_or(fact.clone(), |reason| format!("{fact} ({reason})"))
}

fn status_facts(status: &Status) -> Facts {
    let quorum = match (status.quorum.available, &status.quorum.leader) {
        (true, Some(leader)) => format!("available, led by {leader}"),
        (true, None) => "available".to_owned(),
        (false, _) => "not available".to_owned(),
    };
    let mut facts = vec![
        ("quorum".to_owned(), quorum),
        ("voters".to_owned(), status.quorum.voters.join(", ")),
        ("consistency".to_owned(), status.consistency.clone()),
    ];
    for node in &status.nodes {
        let name = &node.name;
        facts.push((format!("node {name}"), word(&node.state)));
        let revision = node.revision.as_deref().map(short_revision);
        facts.extend(revision.map(|revision| (format!("revision on {name}"), revision)));
        facts.extend(node.sources.iter().map(|source| {
            let fact = with_reason(word(&source.state), source.detail.as_ref());
            (format!("source {} on {name}", source.name), fact)
        }));
        facts.extend(node.readers.iter().map(|reader| {
            let fact = with_reason(reader.state.to_string(), reader.detail.as_ref());
            (format!("reader {} on {name}", reader.name), fact)
        }));
    }
    facts.extend(status.streams.iter().map(|stream| {
        let fact = format!("{} is active", stream.active.as_deref().unwrap_or("no node"));
        let subject = format!("stream {}/{}", stream.publisher, stream.group);
        (subject, with_reason(fact, Some(&stream.reason)))
    }));
    if !status.warnings.is_empty() {
        facts.push(("warnings".to_owned(), status.warnings.join(" ")));
    }
    facts
}

fn redundancy_facts(state: &Redundancy) -> Facts {
    let mut facts = Facts::new();
    for node in &state.nodes {
        let (name, level) = (&node.name, super::level(node.service_level, node.primary));
        facts.push((format!("service level of {name}"), level));
        let roles = node.roles.iter();
        facts.extend(roles.map(|(lease, role)| (format!("role of {name} in {lease}"), word(role))));
    }
    facts
}

/// The outcome comes last, after the acknowledgements that led to it.
fn deployment_facts(report: &DeploymentReport) -> Facts {
    let DeploymentReport { id, author, .. } = report;
    let revision = format!("{} by {author}", short_revision(&report.revision));
    let mut facts = vec![(format!("revision of deployment {id}"), revision)];
    facts.extend(report.nodes.iter().map(|(name, progress)| {
        (
            format!("deployment {id} on {name}"),
            with_reason(word(progress), report.reasons.get(name)),
        )
    }));
    facts.push((format!("deployment {id}"), word(&report.outcome)));
    facts
}
