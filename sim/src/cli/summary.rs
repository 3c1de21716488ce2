//! What `run` prints, and what a sweep reads back from each of its runs.

use std::collections::BTreeMap;
use std::fmt;

use console::style;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::report::DeploymentReport;
use plantmesh_sim::record::{FaultKind, Promise, Record, Violation};
use serde::{Deserialize, Serialize};

use super::screen::counted;

const LINE_CHARS_MAX: usize = 96;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub seed: u64,
    pub trace_hash: String,
    /// At the start.
    pub nodes: usize,
    pub simulated_s: f64,
    pub wall_s: f64,
    #[serde(flatten)]
    pub counts: Counts,
    /// Those that were acknowledged, oldest first. The first is the set-up's.
    pub deployments: Vec<DeploymentReport>,
    /// When an event had no effect, in seconds, and why.
    pub passed_over: Vec<(f64, String)>,
    pub violations: Vec<Violation>,
}

/// What happened, in one run or in many.
#[derive(Serialize, Deserialize)]
pub struct Counts {
    faults: usize,
    takeovers: usize,
    fired: BTreeMap<FaultKind, u64>,
    checks: BTreeMap<Promise, u64>,
}

impl Summary {
    pub fn of(record: &Record) -> Summary {
        let mut counts =
            Counts { faults: record.faults.len(), takeovers: record.takeovers(), ..Counts::zero() };
        counts.fired.extend(&record.fired);
        counts.checks.extend(&record.checks);
        Summary {
            seed: record.seed,
            trace_hash: record.trace_hash.clone(),
            nodes: record.scenario.nodes.len(),
            simulated_s: record.scenario.duration.as_secs_f64(),
            wall_s: record.wall.as_secs_f64(),
            counts,
            deployments: record.deployments.iter().map(|it| it.report.clone()).collect(),
            passed_over: record
                .passed_over
                .iter()
                .map(|(at, why)| (at.as_secs_f64(), why.clone()))
                .collect(),
            violations: record.violations.clone(),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Summary { seed, trace_hash, simulated_s, wall_s, violations, .. } = self;
        let nodes = counted(self.nodes, "node");
        write!(f, "Seed {seed}: {nodes}, {simulated_s} s simulated in {wall_s:.2} s")?;
        writeln!(f, ", trace {trace_hash:.12}")?;
        self.counts.show(f, |promise| violations.iter().any(|broken| broken.promise == promise))?;
        self.passed_over
            .iter()
            .try_for_each(|(at, why)| writeln!(f, "Passed over at {at:.3} s: {why}."))?;
        violations.iter().try_for_each(|violation| writeln!(f, "{}", describe(violation)))?;
        match violations.len() {
            0 => write!(f, "No promise was broken."),
            count => write!(f, "{}.", counted(count, "violation")),
        }
    }
}

impl Counts {
    /// Lists every kind and every promise, so that one that never came up shows as 0.
    pub fn zero() -> Counts {
        let fired = FaultKind::ALL.iter().map(|&kind| (kind, 0)).collect();
        let checks = Promise::ALL.iter().map(|&promise| (promise, 0)).collect();
        Counts { faults: 0, takeovers: 0, fired, checks }
    }

    pub fn add(&mut self, more: &Counts) {
        self.faults += more.faults;
        self.takeovers += more.takeovers;
        more.fired.iter().for_each(|(kind, n)| *self.fired.entry(*kind).or_default() += n);
        more.checks.iter().for_each(|(promise, n)| *self.checks.entry(*promise).or_default() += n);
    }

    /// The faults, and then a verdict for each promise.
    pub fn show(&self, f: &mut fmt::Formatter, is_broken: impl Fn(Promise) -> bool) -> fmt::Result {
        writeln!(f, "{}, {}", counted(self.faults, "fault"), counted(self.takeovers, "takeover"))?;
        let fired = self.fired.iter().filter(|(_, count)| **count > 0);
        wrapped(f, "Fired:", fired.map(|(kind, count)| format!("{} {count}", name(kind))))?;
        writeln!(f)?;
        for (promise, checks) in &self.checks {
            let verdict = match checks {
                _ if is_broken(*promise) => style("BROKEN").red().bold(),
                0 => style("not put to the test").yellow(),
                _ => style("held").green(),
            };
            writeln!(f, "  {:<11} {verdict:<20} {}", name(promise), promise.statement())?;
        }
        writeln!(f)
    }

    pub fn never_fired(&self) -> impl Iterator<Item = String> {
        self.fired.iter().filter(|(_, count)| **count == 0).map(|(kind, _)| name(kind))
    }
}

pub fn describe(Violation { promise, at_s, detail }: &Violation) -> String {
    format!("{} at {at_s:.3} s: {}", name(promise), printable(detail))
}

/// Writes nothing for an empty list.
pub fn wrapped(
    f: &mut fmt::Formatter,
    label: &str,
    items: impl Iterator<Item = String>,
) -> fmt::Result {
    let mut line = label.to_owned();
    for (index, item) in items.enumerate() {
        line += if index > 0 { "," } else { "" };
        if line.len() + item.len() > LINE_CHARS_MAX {
            writeln!(f, "{line}")?;
            line = " ".repeat(label.len());
        }
        line = format!("{line} {item}");
    }
    if line == label { Ok(()) } else { writeln!(f, "{line}") }
}

/// As the JSON spells it.
fn name(variant: &impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}
