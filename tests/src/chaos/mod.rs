//! Real nodes in network namespaces, under a seeded schedule of faults. See docs/chaos.md.

mod episode;
mod report;
mod schedule;
mod trial;
mod witness;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

pub use report::{JUDGED, Report};
pub use schedule::{Episode, Fault, Target, schedule};
use trial::Trial;
pub use witness::Witness;

/// Prints each episode as it happens, and then the report. A broken promise ends the run, and
/// panics after the report, so that the logs are kept.
pub fn run(episodes: impl Iterator<Item = Episode>) -> Report {
    let mut trial = Trial::start();
    let ending = catch_unwind(AssertUnwindSafe(|| {
        for episode in episodes {
            episode.play(&mut trial);
            if !trial.witness.findings.violations.is_empty() {
                break;
            }
        }
    }));
    if let Err(panic) = &ending {
        let literal = || panic.downcast_ref::<&str>().copied();
        trial.blame(panic.downcast_ref::<String>().map(String::as_str).or_else(literal));
    }
    let report = trial.take_report();
    println!("\n{report}");
    ending.unwrap_or_else(|panic| resume_unwind(panic));
    assert_eq!(report.findings.violations, [], "a promise was broken");
    trial.line.check_contents();
    report
}
