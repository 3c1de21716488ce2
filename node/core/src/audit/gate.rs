//! A rate limit that counts what it leaves out.

use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_mesh::host::Mono;

pub(super) const WINDOW: Duration = Duration::from_secs(5);
/// Further actors share one count.
const ACTORS_MAX: usize = 16;
const OTHERS: &str = "others";

pub(super) struct Gate {
    admitted_max: u64,
    /// Whether a window that was over the limit closes the whole of the next one.
    stays_shut: bool,
    window_end: Mono,
    arrivals: u64,
    is_shut: bool,
    left_out: BTreeMap<String, u64>,
    report_due: Option<Mono>,
}

impl Gate {
    pub fn new(admitted_max: u64, stays_shut: bool) -> Gate {
        let (window_end, arrivals, is_shut, left_out, report_due) = Default::default();
        Gate { admitted_max, stays_shut, window_end, arrivals, is_shut, left_out, report_due }
    }

    pub fn admit(&mut self, actor: &str, now: Mono) -> bool {
        if now >= self.window_end {
            let was_flooded = self.arrivals > self.admitted_max && now < self.window_end + WINDOW;
            self.is_shut = self.stays_shut && was_flooded;
            (self.window_end, self.arrivals) = (now + WINDOW, 0);
        }
        self.arrivals += 1;
        if !self.is_shut && self.arrivals <= self.admitted_max {
            return true;
        }
        self.report_due.get_or_insert(self.window_end);
        if let Some(count) = self.left_out.get_mut(actor) {
            *count += 1;
        } else {
            let actor = if self.left_out.len() < ACTORS_MAX { actor } else { OTHERS };
            *self.left_out.entry(actor.into()).or_default() += 1;
        }
        false
    }

    pub fn report_due(&self) -> Option<Mono> {
        self.report_due
    }

    /// How many were left out since the last report, by actor.
    pub fn report(&mut self) -> BTreeMap<String, u64> {
        self.report_due = None;
        std::mem::take(&mut self.left_out)
    }
}
