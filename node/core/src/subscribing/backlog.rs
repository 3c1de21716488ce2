//! One reader's messages that the application is not known to have, and how replicas agree on that.
//!
//! Sequence numbers wrap, restart or are absent, so replicas name a message by a fingerprint of its
//! content, and tell equal ones apart by when they arrived. The active reports *runs*: messages that
//! it heard with no gap, all confirmed. A standby trims a run once it has recognised a message at
//! one of its ends. Whatever is in doubt stays, and is repeated after a takeover.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use plantmesh_mesh::host::Mono;
use serde::{Deserialize, Serialize};

/// What a message takes beside its own bytes, roughly.
const ENTRY_BYTES: usize = 200;
/// So many messages at each end of a run are named, since a standby may have missed some.
const MARKS: usize = 4;
const RUNS_MAX: usize = 8;
/// How long the standbys keep a message that the active has missed.
const HOLE_KEPT: Duration = Duration::from_secs(10);
/// A hole this long is worth a handover to a standby that can fill it.
const OUTAGE: Duration = Duration::from_secs(1);
/// How far apart two replicas may place the arrival of one message.
const SKEW: Duration = Duration::from_secs(1);
/// So many confirmed messages can still be recognised.
const REMEMBERED_MAX: usize = 256;

/// A message's fingerprint, and its arrival by the clock of the node that made the mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Mark {
    fingerprint: u64,
    at: Mono,
}

impl Mark {
    fn at(&self, at: Mono) -> Mark {
        Mark { at, ..*self }
    }
}

/// What the active says of one reader.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Confirmed {
    /// Oldest first.
    runs: Vec<Ends>,
    /// It has messages of its own for the holes between them.
    is_filling_holes: bool,
}

/// The first and last messages of a run, oldest first. Neither list is empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Ends {
    head: Vec<Mark>,
    tail: Vec<Mark>,
}

struct Run {
    ends: Ends,
    /// The places of its first and last message.
    places: (u64, u64),
    /// Since when the hole before it has been on show.
    since: Mono,
}

struct Entry<M> {
    message: M,
    fingerprint: u64,
    /// One above that of the message before, or two after a gap.
    place: u64,
    bytes: usize,
}

pub struct Backlog<M> {
    /// By arrival, which no two share.
    waiting: BTreeMap<Mono, Entry<M>>,
    bytes: usize,
    /// Past this the oldest messages are dropped, and counted as lost.
    pub bytes_max: usize,
    /// The marks of all that wait or are remembered.
    index: BTreeSet<Mark>,
    remembered: VecDeque<Mark>,
    runs: Vec<Run>,
    newest: (Mono, u64),
    pub lost: u64,
}

impl<M> Default for Backlog<M> {
    fn default() -> Self {
        let (waiting, bytes, bytes_max, index, remembered, runs, newest, lost) = Default::default();
        Backlog { waiting, bytes, bytes_max, index, remembered, runs, newest, lost }
    }
}

impl<M> Backlog<M> {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Oldest first, each with its arrival and its size.
    pub fn waiting(&self) -> impl Iterator<Item = (Mono, &M, usize)> {
        self.waiting.iter().map(|(at, entry)| (*at, &entry.message, entry.bytes))
    }

    pub fn push(&mut self, message: M, content: Content, follows_gap: bool, now: Mono) {
        let (fingerprint, bytes) = (content.fingerprint, content.bytes + ENTRY_BYTES);
        let at = now.max(self.newest.0 + Duration::from_nanos(1));
        let place = self.newest.1 + 1 + u64::from(follows_gap);
        self.newest = (at, place);
        self.waiting.insert(at, Entry { message, fingerprint, place, bytes });
        self.index.insert(Mark { fingerprint, at });
        self.bytes += bytes;
        while self.bytes > self.bytes_max
            && self.len() > 1
            && let Some((at, oldest)) = self.waiting.pop_first()
        {
            self.index.remove(&Mark { fingerprint: oldest.fingerprint, at });
            self.bytes -= oldest.bytes;
            self.lost += 1;
        }
    }

    /// Counts all that wait as lost.
    pub fn abandon(&mut self) {
        let lost = self.lost + self.len() as u64;
        *self = Backlog { lost, newest: self.newest, bytes_max: self.bytes_max, ..Self::default() };
    }

    /// Notes that the message which arrived `at` needs no further dispatch, and whether it waited.
    pub fn confirm(&mut self, at: Mono, now: Mono) -> bool {
        let Some(Entry { fingerprint, place, bytes, .. }) = self.waiting.remove(&at) else {
            return false;
        };
        let mark = Mark { fingerprint, at };
        self.bytes -= bytes;
        self.remembered.push_back(mark);
        if self.remembered.len() > REMEMBERED_MAX {
            self.remembered.pop_front().map(|forgotten| self.index.remove(&forgotten));
        }
        let next = self.runs.partition_point(|run| run.places.0 < place);
        let ends = Ends { head: vec![mark], tail: vec![mark] };
        self.runs.insert(next, Run { ends, places: (place, place), since: now });
        for later in [next + 1, next] {
            if let Some([a, b]) = self.runs.get(later.saturating_sub(1)..=later)
                && a.places.1 + 1 >= b.places.0
            {
                self.close_hole(later);
            }
        }
        if self.runs.len() > RUNS_MAX {
            let width = |later: &usize| self.hole(*later).map(|(from, to)| to - from);
            match (1..self.runs.len()).filter(|later| width(later).is_some()).min_by_key(width) {
                Some(later) => self.close_hole(later),
                None => drop(self.runs.remove(0)),
            }
        }
        true
    }

    /// All that this node knows to be confirmed, by itself or by its predecessors.
    pub fn confirmed(&mut self, now: Mono) -> Confirmed {
        for later in (1..self.runs.len()).rev() {
            if now - self.runs[later].since >= HOLE_KEPT && self.hole(later).is_some() {
                self.close_hole(later);
            }
        }
        let oldest = self.waiting.keys().next().zip(self.runs.last());
        Confirmed {
            runs: self.runs.iter().map(|run| run.ends.clone()).collect(),
            is_filling_holes: oldest.is_some_and(|(at, run)| *at < run.ends.head[0].at),
        }
    }

    /// Whether [`confirmed`](Backlog::confirmed) may change as time passes.
    pub fn has_holes(&self) -> bool {
        self.runs.len() > 1
    }

    /// Trims what another node has confirmed. `localise` turns a reading of that node's clock into
    /// one of this node's. Returns whether messages remain here from an outage of that node, or from
    /// before it listened.
    pub fn trim(&mut self, by: &Confirmed, localise: impl Fn(Mono) -> Mono, now: Mono) -> bool {
        let mut holds_outage = false;
        // When the run before ended, by their clock and by ours.
        let mut before: Option<(Mono, Mono)> = None;
        for ends in &by.runs {
            let (Some(first), Some(last)) = (ends.head.first(), ends.tail.last()) else { continue };
            let Some((mut from, to)) = self.locate(ends, &localise) else {
                before = Some((last.at, localise(last.at)));
                continue;
            };
            // Replicas begin to listen at slightly different instants. The active's is the start.
            if let (None, Some(&oldest)) = (before, self.waiting.keys().next())
                && self.runs.first().is_none_or(|run| oldest < run.ends.head[0].at)
                && from - oldest < OUTAGE
            {
                from = from.min(oldest);
            }
            while let Some((&at, _)) = self.waiting.range(from..=to).next() {
                self.confirm(at, now);
            }
            let is_outage = before.is_none_or(|(theirs, _)| first.at - theirs >= OUTAGE);
            let hole = before.map_or(Mono(0), |(_, ours)| ours.min(from))..from;
            holds_outage |= is_outage && self.waiting.range(hole).next().is_some();
            before = Some((last.at, to));
        }
        holds_outage && !by.is_filling_holes
    }

    /// The arrivals here that surely belong to a run.
    fn locate(&self, ends: &Ends, localise: impl Fn(Mono) -> Mono) -> Option<(Mono, Mono)> {
        let (to, theirs) =
            ends.tail.iter().rev().chain(ends.head.iter().rev()).find_map(|mark| {
                let expected = localise(mark.at);
                // Then the checkpoint was slow in coming.
                let long_before =
                    || self.index.range(mark.at(Mono(0))..mark.at(expected)).next_back();
                Some((self.find(mark, expected).or_else(long_before)?.at, mark.at))
            })?;
        let start =
            ends.head.iter().find_map(|mark| self.find(mark, earlier(to, theirs - mark.at)));
        // The other clock may run a twentieth faster.
        let reckoned = earlier(to, (theirs - ends.head.first()?.at) / 20 * 19);
        // A process that was frozen has received the start in a burst with earlier messages.
        let in_burst = |mark: &Mark| self.index.range(mark.at(reckoned)..=mark.at(to)).next();
        let start = start.or_else(|| ends.head.iter().find_map(in_burst));
        Some((start.map_or(reckoned, |mark| mark.at.min(to)), to))
    }

    /// Of equal messages it takes the earliest, so that too little is trimmed and not too much.
    fn find(&self, mark: &Mark, expected: Mono) -> Option<&Mark> {
        self.index.range(mark.at(earlier(expected, SKEW))..=mark.at(expected + SKEW)).next()
    }

    /// The time between a run and the one before, unless this node has a message to put there.
    fn hole(&self, later: usize) -> Option<(Mono, Mono)> {
        let (from, to) = (self.runs[later - 1].ends.tail.last()?, &self.runs[later].ends.head[0]);
        self.waiting.range(from.at..to.at).next().is_none().then_some((from.at, to.at))
    }

    fn close_hole(&mut self, later: usize) {
        let later_run = self.runs.remove(later);
        let Run { ends: Ends { head, tail }, places, .. } = &mut self.runs[later - 1];
        head.extend(later_run.ends.head.iter().take(MARKS - head.len()));
        tail.extend(later_run.ends.tail);
        tail.drain(..tail.len().saturating_sub(MARKS));
        places.1 = places.1.max(later_run.places.1);
    }
}

/// What the backlog needs to know of a message.
#[derive(Clone, Copy)]
pub struct Content {
    /// The same on every replica.
    pub fingerprint: u64,
    pub bytes: usize,
}

pub fn earlier(time: Mono, span: Duration) -> Mono {
    Mono(0) + (time - Mono(0)).saturating_sub(span)
}

#[cfg(test)]
mod tests;
