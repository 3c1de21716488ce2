//! The judges that need only what a subscriber sees, so that simulated and real runs share them.
//!
//! They are a crate of their own because the simulator replaces `getrandom` in every program that
//! links it, and tests of real processes need ports and names that do not repeat.

mod findings;
mod stream;

use std::time::Duration;

pub use findings::{Findings, Promise, Violation};
pub use stream::{Counter, Heard, StreamJudge, StreamRecord, Stretch};

/// How long publishing may take to resume once a majority of voters is healthy. It includes the
/// silence that a successor keeps after several takeovers in a row.
pub fn resume_bound(ttl: Duration, interval: Duration, keep_alive: Duration) -> Duration {
    ttl * 5 + Duration::from_secs(1) + interval + keep_alive * 9 / 4
}
