//! What a sweep adds up and prints.

use std::collections::BTreeMap;
use std::fmt;

use console::style;
use plantmesh_sim::record::Violation;
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::screen::counted;
use super::summary::{Counts, Summary, describe, wrapped};

#[derive(Serialize)]
pub struct Tally {
    pub runs: u64,
    pub first_seed: u64,
    simulated_s: f64,
    pub wall_s: f64,
    /// The XOR of the SHA-256 of each run's trace hash, which does not depend on their order.
    #[serde(serialize_with = "as_hex")]
    trace_hash: [u8; 32],
    #[serde(flatten)]
    counts: Counts,
    pub runs_by_nodes: BTreeMap<usize, u64>,
    pub failures: Vec<Failure>,
}

#[derive(Serialize)]
pub struct Failure {
    pub seed: u64,
    pub violations: Vec<Violation>,
    /// Why the run did not end, if it did not.
    pub error: Option<String>,
    pub replay: String,
    pub shrunk: Option<Shrunk>,
}

#[derive(Serialize)]
pub struct Shrunk {
    pub file: String,
    pub events: usize,
    pub simulated_s: f64,
    pub replay: String,
}

impl Tally {
    pub fn new(first_seed: u64) -> Tally {
        Tally {
            runs: 0,
            first_seed,
            simulated_s: 0.0,
            wall_s: 0.0,
            trace_hash: [0; 32],
            counts: Counts::zero(),
            runs_by_nodes: BTreeMap::new(),
            failures: Vec::new(),
        }
    }

    pub fn add(&mut self, summary: &Summary) {
        self.simulated_s += summary.simulated_s;
        self.counts.add(&summary.counts);
        let digest = Sha256::digest(&summary.trace_hash);
        self.trace_hash.iter_mut().zip(digest).for_each(|(sum, byte)| *sum ^= byte);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { first_seed, simulated_s, wall_s, failures, .. } = self;
        let runs = counted(self.runs, "run");
        writeln!(
            f,
            "{runs} from seed {first_seed}: {simulated_s:.0} s simulated in {wall_s:.1} s"
        )?;
        let sizes = self.runs_by_nodes.iter();
        wrapped(
            f,
            "Runs:",
            sizes.map(|(nodes, n)| format!("{n} with {}", counted(*nodes, "node"))),
        )?;
        wrapped(f, "Never fired:", self.counts.never_fired())?;
        let violations = || failures.iter().flat_map(|failure| &failure.violations);
        self.counts.show(f, |promise| violations().any(|broken| broken.promise == promise))?;
        for failure in failures {
            writeln!(f, "{failure}")?;
            if let Some(Shrunk { events, simulated_s, replay, .. }) = &failure.shrunk {
                writeln!(
                    f,
                    "  shrunk to {} in {simulated_s} s: {replay}",
                    counted(*events, "event")
                )?;
            }
        }
        match failures.len() {
            0 => write!(f, "No run failed."),
            count => write!(f, "{}", style(format!("{count} of {runs} failed.")).red()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.violations.first().map(describe).or_else(|| self.error.clone());
        write!(f, "Seed {}: {}\n  replay: {}", self.seed, cause.unwrap_or_default(), self.replay)
    }
}

fn as_hex<S: Serializer>(bytes: &[u8; 32], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&hex::encode(bytes))
}
