//! The replay check for one publisher under one key.
//!
//! Each accepted message leaves a fingerprint, and soon afterwards raises a floor to its nonce
//! counter, timestamp and sequence number. A message is fresh if its fingerprint is unknown and it
//! lies above the floor. The floor covers a message before its fingerprint is forgotten and never
//! falls, so nothing is accepted twice. The floor's lag is the window for reordering.
//!
//! No floor covers a message whose counter is stuck and whose timestamp is absent or stands still,
//! since sequence numbers come round again. Its fingerprint lasts as long as its key is in use.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::DropCause;
use crate::{SequenceNumber, Verdict};

/// A datagram may be overtaken by this many others of its publisher.
pub const REORDER_WINDOW: usize = 256;
/// How many of the latest signatures are remembered for each publisher and key.
pub const FINGERPRINTS_MAX: usize = 1024;
/// How many older signatures a group remembers, of messages that nothing else tells from their
/// replays. Beyond that, it refuses such messages until their publisher changes its key.
pub const LASTING_FINGERPRINTS_MAX: usize = 1 << 20;
const _: () = assert!(REORDER_WINDOW <= FINGERPRINTS_MAX);

/// How many writers of one publisher can be told fresh by their sequence numbers alone.
const WRITERS_MAX: usize = 256;
/// How far, in ticks of 100 ns, timestamps may lie before the first one heard.
const FIRST_TIME_SLACK: i64 = 20_000_000;

/// What a signed message says of its place in time. It must depend on the message's bytes alone.
#[derive(Clone, Copy, Debug)]
pub(super) struct Marks {
    pub fingerprint: u64,
    pub counter: u32,
    pub time: Option<i64>,
    /// A writer or writer group, and its sequence number.
    pub sequence: Option<(u32, u16)>,
}

/// The highest marks of the messages that have left the window.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Floor {
    counters: Unused,
    time: Option<i64>,
    /// For as long as every message has had the same counter, as with open62541.
    stuck: Option<Stuck>,
}

/// A run of counters that no accepted message has had. It only shrinks, so a counter that wraps or
/// starts afresh cannot make an old message look new.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Unused {
    after: u32,
    length: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stuck {
    counter: u32,
    sequences: BTreeMap<u32, u16>,
}

impl Floor {
    /// Leaves room for what the first message may have overtaken.
    fn below(first: &Marks) -> Self {
        let after = first.counter.wrapping_sub(REORDER_WINDOW as u32 + 1);
        Self {
            counters: Unused { after, length: u32::MAX },
            time: first.time.map(|time| time.saturating_sub(FIRST_TIME_SLACK)),
            stuck: Some(Stuck { counter: first.counter, sequences: BTreeMap::new() }),
        }
    }

    /// Whether the timestamp proves the message to be later than all below the floor.
    pub fn is_before_time_of(&self, marks: &Marks) -> bool {
        self.time.is_some() && marks.time > self.time
    }

    fn is_below(&self, marks: &Marks) -> bool {
        if self.counters.admits(marks.counter) || self.is_before_time_of(marks) {
            return true;
        }
        let Some(stuck) = self.stuck.as_ref().filter(|stuck| stuck.counter == marks.counter) else {
            return false;
        };
        match (marks.time.zip(self.time), marks.sequence) {
            // Sequence numbers come round again, so they never overrule a timestamp.
            (Some((time, floor)), _) if time < floor => false,
            (_, Some((writer, number))) => match stuck.sequences.get(&writer) {
                Some(&floor) => number.after(floor).is_newer(),
                None => stuck.sequences.len() < WRITERS_MAX,
            },
            // With neither, only the fingerprints tell a replay.
            (times, None) => times.is_none(),
        }
    }

    /// Whether a message that has raised the floor can never lie above it again.
    fn covers_for_good(&self, time: Option<i64>) -> bool {
        self.stuck.is_none() || time.is_some() && time < self.time
    }

    fn raise(&mut self, marks: &Marks) {
        self.counters.take(marks.counter);
        self.time = self.time.max(marks.time);
        self.stuck.take_if(|stuck| stuck.counter != marks.counter);
        if let Some((stuck, (writer, number))) = self.stuck.as_mut().zip(marks.sequence) {
            stuck.raise(writer, number);
        }
    }

    fn merge(&mut self, other: &Self) {
        self.counters = self.counters.shared_with(other.counters);
        self.time = self.time.max(other.time);
        match self.stuck.as_mut().zip(other.stuck.as_ref()) {
            Some((own, other)) if own.counter == other.counter => {
                other.sequences.iter().for_each(|(&writer, &number)| own.raise(writer, number));
            }
            _ => self.stuck = None,
        }
    }
}

impl Unused {
    /// From 1, if the counter lies in the run.
    fn place_of(self, counter: u32) -> Option<u32> {
        Some(counter.wrapping_sub(self.after)).filter(|place| (1..=self.length).contains(place))
    }

    fn admits(self, counter: u32) -> bool {
        counter.after(self.after).is_newer() && self.place_of(counter).is_some()
    }

    /// Keeps the part after the counter, unless the counter comes from behind.
    fn take(&mut self, counter: u32) {
        match self.place_of(counter) {
            Some(place) if counter.after(self.after) == Verdict::Old => self.length = place - 1,
            Some(place) => *self = Self { after: counter, length: self.length - place },
            None => {}
        }
    }

    fn shared_with(self, other: Self) -> Self {
        let is_other_later = other.after.after(self.after).is_newer();
        let (earlier, later) = if is_other_later { (self, other) } else { (other, self) };
        let left = earlier.length.saturating_sub(later.after.wrapping_sub(earlier.after));
        Self { length: later.length.min(left), ..later }
    }
}

impl Stuck {
    fn raise(&mut self, writer: u32, number: u16) {
        let has_room = self.sequences.len() < WRITERS_MAX;
        match self.sequences.get_mut(&writer) {
            Some(floor) if number.after(*floor).is_newer() => *floor = number,
            None if has_room => _ = self.sequences.insert(writer, number),
            _ => {}
        }
    }
}

#[derive(Debug)]
pub(super) struct History {
    floor: Floor,
    window: VecDeque<(Duration, Marks)>,
    fingerprints: BTreeSet<u64>,
    /// The latest of them, each with its message's timestamp. The others are lasting.
    latest: VecDeque<(u64, Option<i64>)>,
}

impl History {
    pub fn starting_at(first: &Marks) -> Self {
        Self::above(Floor::below(first))
    }

    pub fn above(floor: Floor) -> Self {
        Self {
            floor,
            window: VecDeque::new(),
            fingerprints: BTreeSet::new(),
            latest: VecDeque::new(),
        }
    }

    pub fn floor(&self) -> &Floor {
        &self.floor
    }

    /// Raises the floor over the messages that were accepted `reorder_time` ago or earlier.
    pub fn settle(&mut self, reorder_time: Duration, now: Duration) {
        let is_due = |(at, _): &mut (Duration, Marks)| now.saturating_sub(*at) >= reorder_time;
        while let Some((_, marks)) = self.window.pop_front_if(is_due) {
            self.floor.raise(&marks);
        }
    }

    /// Passes a fresh message, which then is not fresh again. `has_room` is for one more lasting
    /// fingerprint.
    pub fn admit(&mut self, marks: &Marks, has_room: bool, now: Duration) -> Result<(), DropCause> {
        if !self.floor.is_below(marks) || self.fingerprints.contains(&marks.fingerprint) {
            return Err(DropCause::Replayed);
        }
        let oldest = self.latest.front().filter(|_| self.latest.len() == FINGERPRINTS_MAX);
        let must_last = oldest.is_some_and(|&(_, time)| !self.floor.covers_for_good(time));
        if must_last && !has_room {
            return Err(DropCause::OverLimit);
        }
        self.fingerprints.insert(marks.fingerprint);
        if let Some((_, oldest)) = push_bounded(&mut self.window, (now, *marks), REORDER_WINDOW) {
            self.floor.raise(&oldest);
        }
        let oldest =
            push_bounded(&mut self.latest, (marks.fingerprint, marks.time), FINGERPRINTS_MAX);
        if let Some((fingerprint, _)) = oldest.filter(|_| !must_last) {
            self.fingerprints.remove(&fingerprint);
        }
        Ok(())
    }

    pub fn lasting_fingerprints(&self) -> usize {
        self.fingerprints.len() - self.latest.len()
    }

    /// Gives up its lasting fingerprints. From then on, only a later counter or timestamp is fresh.
    pub fn retire(&mut self) {
        if self.lasting_fingerprints() > 0 {
            self.floor.stuck = None;
            self.fingerprints = self.latest.iter().map(|&(fingerprint, _)| fingerprint).collect();
        }
    }

    /// A floor over everything accepted, which needs no fingerprints beside it.
    pub fn summary(&self) -> Floor {
        let mut floor = self.floor.clone();
        self.window.iter().for_each(|(_, marks)| floor.raise(marks));
        floor
    }

    pub fn merge(&mut self, summary: &Floor) {
        self.floor.merge(summary);
    }
}

/// Returns the item that had to make room.
fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, length_max: usize) -> Option<T> {
    let oldest = if queue.len() == length_max { queue.pop_front() } else { None };
    queue.push_back(item);
    oldest
}
