//! The events that are not written yet, and when they are due.

use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_mesh::host::Mono;

use super::batch::Row;
use super::gate::{Gate, WINDOW};
use super::series::Series;
use super::{Action, SYSTEM};

pub(super) const BATCH_EVENTS_MAX: usize = 500;
pub(super) const BATCH_DELAY_MAX: Duration = Duration::from_secs(5);
/// For each series. Further events are only counted, unless someone waits for them.
pub(super) const QUEUED_MAX: usize = 10_000;
pub(super) const REFUSALS_BURST: u32 = 10;
/// A write that is listed waits for a sync of its own.
pub(super) const WRITES_BURST: u32 = 32;

#[derive(Clone, Copy)]
pub(super) struct Now {
    pub mono: Mono,
    pub wall_ms: u64,
}

pub(super) struct Line {
    pub once_key: Option<String>,
    pub action: Action,
    time_ms: u64,
    stamp: u64,
}

impl Line {
    pub fn row(&self) -> Row<'_> {
        let Action { actor, action, detail } = &self.action;
        Row { time_ms: self.time_ms, lead_ms: self.stamp - self.time_ms, actor, action, detail }
    }
}

pub(super) struct Queue {
    /// In the order of their arrival.
    lines: Vec<(Series, Line)>,
    counts: BTreeMap<Series, usize>,
    stamped: usize,
    dropped: u64,
    /// Differs between nodes, so that of those that derive one event, one writes it first.
    delay: Duration,
    due: Option<Mono>,
    refusals: Gate,
    writes: Gate,
}

impl Queue {
    pub fn new(random: u64) -> Queue {
        Queue {
            lines: Vec::new(),
            counts: BTreeMap::new(),
            stamped: 0,
            dropped: 0,
            delay: BATCH_DELAY_MAX - Duration::from_millis(random % 2000),
            due: None,
            refusals: Gate::new(REFUSALS_BURST),
            writes: Gate::new(WRITES_BURST),
        }
    }

    pub fn note(&mut self, once_key: Option<String>, action: Action, now: Now) {
        let series = Series::of(&action);
        match self.counts.get(&series).is_some_and(|count| *count >= QUEUED_MAX) {
            true => self.dropped += 1,
            false => self.push(series, once_key, action, now),
        }
    }

    pub fn note_refusal(&mut self, action: Action, now: Now) {
        let action = action.within_limits();
        if self.refusals.admit(&action.actor, now.mono) {
            self.push(Series::Refusals, None, action, now);
        }
    }

    pub fn admit_write(&mut self, actor: &str, now: Now) -> bool {
        self.writes.admit(actor, now.mono)
    }

    pub fn push(&mut self, series: Series, once_key: Option<String>, action: Action, now: Now) {
        let action = action.within_limits();
        self.lines.push((series, Line { once_key, action, time_ms: now.wall_ms, stamp: 0 }));
        *self.counts.entry(series).or_default() += 1;
        self.due.get_or_insert(now.mono + self.delay);
    }

    /// Queues the counts of what the rate limits left out, and makes them due.
    pub fn summarise(&mut self, now: Now, even_if_early: bool) {
        let report = |gate: &mut Gate| match gate.report_due() {
            Some(due) if even_if_early || due <= now.mono => gate.report(),
            _ => BTreeMap::new(),
        };
        let (refusals, writes) = (report(&mut self.refusals), report(&mut self.writes));
        for (series, action, what, counts) in [
            (Series::Refusals, "refusal-summary", "refusals", refusals),
            (Series::Store, "kv-summary", "writes", writes),
        ] {
            for (actor, count) in counts {
                let detail = format!("{count} more {what} within {WINDOW:?}, too many to list");
                self.push(series, None, Action::new(actor, action, detail), now);
                self.hurry(now);
            }
        }
    }

    pub fn hurry(&mut self, now: Now) {
        self.due = self.due.map(|_| now.mono);
    }

    pub fn has_unstamped(&self) -> bool {
        self.stamped < self.lines.len()
    }

    /// A stamp is the event's time, but above every stamp that the node has `seen`. So the order is
    /// that of time while clocks agree, and an effect follows its cause when they do not.
    pub fn stamp(&mut self, seen: u64) {
        let (stamped, unstamped) = self.lines.split_at_mut(self.stamped);
        let mut last =
            stamped.last().map(|(series, line)| (*series, line.once_key.is_some(), line.stamp));
        for (series, line) in unstamped {
            // Within one run of batches, keys and rows tell equal stamps apart.
            let floor = last.map_or(0, |(last_series, was_alone, stamp)| {
                let is_apart = last_series != *series || was_alone || line.once_key.is_some();
                stamp.saturating_add(is_apart.into())
            });
            line.stamp = line.time_ms.max(seen.saturating_add(1)).max(floor);
            last = Some((*series, line.once_key.is_some(), line.stamp));
        }
        self.stamped = self.lines.len();
    }

    pub fn is_due(&self, now: Mono) -> bool {
        self.lines.len() >= BATCH_EVENTS_MAX || self.due.is_some_and(|due| due <= now)
    }

    pub fn next_wake(&self) -> Option<Mono> {
        [self.due, self.refusals.report_due(), self.writes.report_due()].into_iter().flatten().min()
    }

    pub fn take(&mut self, seen: u64, now: Now) -> BTreeMap<Series, Vec<Line>> {
        if let dropped @ 1.. = std::mem::take(&mut self.dropped) {
            let detail = format!("{dropped} events came faster than they could be written");
            self.push(Series::Nodes, None, Action::new(SYSTEM, "audit-overflow", detail), now);
        }
        self.stamp(seen);
        (self.counts, self.stamped, self.due) = Default::default();
        let mut taken = BTreeMap::<Series, Vec<Line>>::new();
        for (series, line) in std::mem::take(&mut self.lines) {
            taken.entry(series).or_default().push(line);
        }
        taken
    }
}
