//! A rate limit that counts what it leaves out.

use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_mesh::host::Mono;

/// After a burst, one is admitted this often.
pub(super) const PACE: Duration = Duration::from_secs(1);
/// How long those that are left out are counted for one report.
pub(super) const WINDOW: Duration = Duration::from_secs(5);
/// Further actors share one count.
const ACTORS_MAX: usize = 16;
const OTHERS: &str = "others";

pub(super) struct Gate {
    burst: u32,
    /// When a whole burst would be admitted again.
    rested: Mono,
    left_out: BTreeMap<String, u64>,
    report_due: Option<Mono>,
}

impl Gate {
    pub fn new(burst: u32) -> Gate {
        Gate { burst, rested: Mono::default(), left_out: BTreeMap::new(), report_due: None }
    }

    pub fn admit(&mut self, actor: &str, now: Mono) -> bool {
        let rested = self.rested.max(now) + PACE;
        if rested <= now + PACE * self.burst {
            self.rested = rested;
            return true;
        }
        self.report_due.get_or_insert(now + WINDOW);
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
