//! What a chaos run did and found.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use plantmesh_judges::{Findings, Promise};

use super::Fault;

/// P3 needs exact timing and P4 a client of the store, so they are left to the simulator.
pub const JUDGED: [Promise; 6] =
    [Promise::P1, Promise::P2, Promise::P6, Promise::P8, Promise::Liveness, Promise::NoCrash];

#[derive(Default)]
pub struct Report {
    pub message_count: usize,
    /// The episodes that ran to their end. Each was shown to have taken effect.
    pub fired: BTreeMap<Fault, u32>,
    pub dropped_packets: u64,
    /// The silence at each change of sender, while a majority was connected.
    pub takeover_gaps: Vec<Duration>,
    /// One for each gap between two stretches, counted from when a majority was connected.
    pub waits: Vec<Duration>,
    /// What the simulator allows for such a wait. A real machine may be too busy to keep it.
    pub resume_bound: Duration,
    pub findings: Findings,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults: u32 = self.fired.values().sum();
        let (kinds, all) = (self.fired.len(), Fault::ALL.len());
        let dropped = self.dropped_packets;
        writeln!(
            f,
            "Faults     {faults}, of {kinds} kinds out of {all}; {dropped} packets dropped"
        )?;
        writeln!(f, "Messages   {}", self.message_count)?;

        let mut gaps = self.takeover_gaps.clone();
        gaps.sort();
        write!(f, "Takeovers  {}", gaps.len())?;
        if let Some(longest) = gaps.last() {
            let (median, longest) = (gaps[gaps.len() / 2].as_millis(), longest.as_millis());
            write!(f, ", with a median gap of {median} ms and a longest of {longest} ms")?;
        }
        let longest = self.waits.iter().max().map_or(0, Duration::as_millis);
        let over = self.waits.iter().filter(|wait| **wait > self.resume_bound).count();
        let bound = self.resume_bound.as_millis();
        writeln!(f, "\nSilences   {longest} ms at most; {over} over the bound of {bound} ms\n")?;

        for promise in JUDGED {
            let violations = self.findings.violations.iter().filter(|it| it.promise == promise);
            let checks = self.findings.checks.get(&promise).copied().unwrap_or(0);
            let verdict = match (violations.clone().count(), checks) {
                (1.., _) => "BROKEN",
                (0, 0) => "untested",
                (0, 1..) => "held",
            };
            let (name, statement) = (format!("{promise:?}"), promise.statement());
            writeln!(f, "{verdict:<8} {name:<8} {checks:>7} checks  {statement}")?;
            for violation in violations {
                writeln!(f, "         at {:.1} s: {}", violation.at_s, violation.detail)?;
            }
        }
        Ok(())
    }
}
