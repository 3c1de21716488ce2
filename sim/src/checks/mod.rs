//! The judges. [`StreamJudge`] needs only what a subscriber sees, so it judges real nodes too.

pub(crate) mod agreement;
pub(crate) mod continuity;
pub(crate) mod store;
mod stream;

use std::collections::BTreeMap;
use std::time::Duration;

pub use stream::{Counter, Heard, StreamJudge};

use crate::record::{Promise, Violation};

/// One broken promise tends to show again with every message.
const VIOLATIONS_PER_PROMISE_MAX: usize = 5;

/// How often each promise was checked, and where it was broken.
#[derive(Debug, Default)]
pub struct Findings {
    pub checks: BTreeMap<Promise, u64>,
    pub violations: Vec<Violation>,
}

impl Findings {
    pub fn checked(&mut self, promise: Promise) {
        *self.checks.entry(promise).or_default() += 1;
    }

    pub fn violated(&mut self, promise: Promise, at: Duration, detail: String) {
        let earlier = self.violations.iter().filter(|violation| violation.promise == promise);
        if earlier.count() < VIOLATIONS_PER_PROMISE_MAX {
            tracing::error!(?promise, "{detail}");
            self.violations.push(Violation { promise, at_s: at.as_secs_f64(), detail });
        }
    }
}

/// How long publishing may take to resume once a majority of voters is healthy. It includes the
/// silence that a successor keeps after several takeovers in a row.
pub fn resume_bound(ttl: Duration, interval: Duration, keep_alive: Duration) -> Duration {
    ttl * 5 + Duration::from_secs(1) + interval + keep_alive * 9 / 4
}
