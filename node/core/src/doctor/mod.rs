//! Why something does not work. A node gathers [`Facts`], and pure functions judge them.

mod machines;
mod peers;
mod readers;
mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use plantmesh_mesh::{DiskHealth, Timing};
use serde::{Deserialize, Serialize};

use self::Severity::{Broken, Fine, Warning};
use crate::plant::Source;
use crate::report::Status;
use crate::trust::Trust;
use crate::{Node, warnings};

/// The JSON of `doctor`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    /// The node that answered, unless none is running.
    pub node: Option<String>,
    pub broken: bool,
    /// In the order of their checks.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub check: Check,
    pub severity: Severity,
    /// What is wrong, or what was found in order.
    pub cause: String,
    /// Absent only where all is fine.
    pub cure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Node,
    Peers,
    Quorum,
    Clocks,
    Disk,
    Certificates,
    Keys,
    Sources,
    Readers,
    Streams,
    Mesh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    #[serde(rename = "ok")]
    Fine,
    Warning,
    Broken,
}

/// What one node knows of the mesh.
struct Facts {
    /// Its `warnings` are those that no member below holds.
    status: Status,
    /// The nodes that answered, by name.
    machines: BTreeMap<String, Machine>,
    sources: Vec<Source>,
    no_quorum: Option<String>,
    too_few_nodes: Option<String>,
    certificates: Vec<(Severity, String)>,
    keys: Vec<(Severity, String)>,
}

/// One node's PC.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// The names of the nodes that answer it.
    pub reaches: BTreeSet<String>,
    pub timing: Timing,
    pub disk: DiskHealth,
    /// Its wall clock, since 1970.
    pub wall: Duration,
    /// Of its wall clock, against that of the node that asked.
    pub ahead_s: f64,
}

impl Node {
    /// Asks every node, and so takes seconds when one does not answer.
    pub async fn diagnose(&self) -> Diagnosis {
        judge(&self.gather().await)
    }

    async fn gather(&self) -> Facts {
        let (mut status, examined) = tokio::join!(biased; self.status(), self.mesh.examine());
        let roster = self.mesh.roster().borrow().clone();
        let machines = examined.into_iter().map(|(node, examined)| {
            let (ahead_s, vitals) = (examined.ahead_s, examined.vitals);
            let reaches = vitals.reaches.iter().map(|node| roster.name(*node)).collect();
            let (timing, disk, wall) = (vitals.timing, vitals.disk, vitals.wall);
            (roster.name(node), Machine { reaches, timing, disk, wall, ahead_s })
        });
        let no_quorum = (!status.quorum.available).then(|| warnings::no_quorum(&self.mesh));
        let too_few_nodes = warnings::too_few_nodes(&self.mesh);
        let (trust, artifact) = (self.trust.get(), self.artifact());
        let faults = trust.map(Trust::faults).unwrap_or_default();
        let certificates = trust.into_iter().flat_map(Trust::warnings);
        let certificates = Vec::from_iter(
            certificates.map(|text| (if faults.contains(&text) { Broken } else { Warning }, text)),
        );
        let disk = warnings::disk_fault(&self.mesh);
        let apart = [&no_quorum, &too_few_nodes, &disk].into_iter().flatten();
        let keys = self.key_problems();
        let apart =
            Vec::from_iter(apart.chain(certificates.iter().chain(&keys).map(|(_, text)| text)));
        status.warnings.retain(|text| !apart.contains(&text));
        let plant = artifact.as_ref().map(|artifact| artifact.plant());
        status.warnings.extend(plant.into_iter().flat_map(|p| warnings::of_plant(&self.mesh, p)));
        let sources = plant.map(|plant| plant.sources.clone()).unwrap_or_default();
        let machines = machines.collect();
        Facts { status, machines, sources, no_quorum, too_few_nodes, certificates, keys }
    }
}

fn judge(facts: &Facts) -> Diagnosis {
    let mut findings = Findings::default();
    peers::judge(facts, &mut findings);
    peers::judge_quorum(facts, &mut findings);
    let machines = facts.machines.iter().map(|(name, machine)| (format!("node {name}"), machine));
    machines::judge(&Vec::from_iter(machines), &mut findings);
    for (severity, text) in &facts.certificates {
        findings.add_told(Check::Certificates, *severity, text);
    }
    findings.otherwise(Check::Certificates, "None expires soon, and no client waits for trust");
    for (severity, text) in &facts.keys {
        findings.add_told(Check::Keys, *severity, text);
    }
    sources::judge(facts, &mut findings);
    readers::judge(facts, &mut findings);
    sources::judge_streams(facts, &mut findings);
    for text in &facts.status.warnings {
        findings.add_told(Check::Mesh, Warning, text);
    }
    findings.finish(Some(facts.status.node.clone()))
}

/// For a node that does not answer. Each obstacle is an error's text, with its cause and its cure.
pub fn judge_absent(obstacles: &[String], machine: Option<&Machine>) -> Diagnosis {
    let mut findings = Findings::default();
    obstacles.iter().for_each(|text| findings.add_told(Check::Node, Broken, text));
    if let Some(machine) = machine {
        machines::judge(&[("this PC".into(), machine)], &mut findings);
    }
    findings.finish(None)
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, check: Check, severity: Severity, cause: &str, cure: &str) {
        let cure = (severity != Fine).then(|| sentence(cure));
        self.0.push(Finding { check, severity, cause: sentence(cause), cure });
    }

    /// Takes a text that has its cause first and its cure after that.
    fn add_told(&mut self, check: Check, severity: Severity, text: &str) {
        let (cause, cure) = splits(text).next().unwrap_or((text, "look at the node's log"));
        self.add(check, severity, cause, cure);
    }

    /// Says what is in order, if the check has found nothing.
    fn otherwise(&mut self, check: Check, text: &str) {
        if self.0.iter().all(|finding| finding.check != check) {
            self.add(check, Fine, text, "");
        }
    }

    fn finish(mut self, node: Option<String>) -> Diagnosis {
        self.0.sort_by_key(|finding| (finding.check, std::cmp::Reverse(finding.severity)));
        let broken = self.0.iter().any(|finding| finding.severity == Broken);
        Diagnosis { node, broken, findings: self.0 }
    }
}

/// The text's halves at each full stop or semicolon that is not in brackets or quotes.
fn splits(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let (mut depth, mut is_quoted) = (0, false);
    text.char_indices().filter_map(move |(at, c)| {
        is_quoted ^= c == '`';
        depth += i32::from(c == '(') - i32::from(c == ')');
        let is_stop = depth == 0 && !is_quoted && matches!(c, '.' | ';');
        is_stop.then(|| Some((&text[..at], text[at + 1..].strip_prefix(' ')?))).flatten()
    })
}

/// A first word that may be a name or an address keeps its letter case.
fn sentence(text: &str) -> String {
    let text = text.trim_end_matches('.');
    let is_word = text.split(' ').next().is_some_and(|w| w.bytes().all(|b| b.is_ascii_lowercase()));
    match text.split_at_checked(1).filter(|_| is_word) {
        Some((first, rest)) => format!("{}{rest}.", first.to_ascii_uppercase()),
        None => format!("{text}."),
    }
}

/// `node a`, or `nodes a, b and c`.
fn nodes(names: &[&str]) -> String {
    match names {
        [] => "no node".into(),
        [one] => format!("node {one}"),
        [most @ .., last] => format!("nodes {} and {last}", most.join(", ")),
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
