//! A subscriber's check of sequence numbers (Part 14, 7.2.3).

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::PublisherId;

/// The messages of one writer, which share one counter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId {
    /// `None` if the messages name no publisher.
    pub publisher_id: Option<PublisherId>,
    /// `None` if the messages have no payload header.
    pub writer_id: Option<u16>,
}

/// How a DataSetMessage relates to the last accepted one of its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The stream is new.
    First,
    /// The stream was silent for so long that any number may follow.
    Reset,
    /// It follows directly.
    Next,
    /// It is newer, and this many numbers were skipped.
    Gap(u32),
    /// It has the same number.
    Duplicate,
    /// It has an earlier number.
    Old,
    /// Its number is too far away to be newer or older.
    Invalid,
    /// It has no number.
    Unchecked,
}

impl Verdict {
    /// Whether a subscriber should process the message.
    pub fn is_accepted(self) -> bool {
        !matches!(self, Self::Duplicate | Self::Old | Self::Invalid)
    }

    /// Whether the number was compared with another, and comes after it.
    pub fn is_newer(self) -> bool {
        matches!(self, Self::Next | Self::Gap(_))
    }
}

/// A counter that wraps: `u16` in UADP, and `u32` in JSON and in nonces.
pub trait SequenceNumber: Copy {
    /// A quarter of the range after `last` is newer, and a quarter before it is older.
    fn after(self, last: Self) -> Verdict;

    /// The number before this one.
    fn previous(self) -> Self;
}

macro_rules! sequence_number {
    ($($width:ty),*) => {$(
        impl SequenceNumber for $width {
            fn after(self, last: Self) -> Verdict {
                const QUARTER: $width = <$width>::MAX / 4 + 1;
                match self.wrapping_sub(last).previous() {
                    0 => Verdict::Next,
                    Self::MAX => Verdict::Duplicate,
                    skipped if skipped < QUARTER => Verdict::Gap(skipped.into()),
                    skipped if skipped > 3 * QUARTER => Verdict::Old,
                    _ => Verdict::Invalid,
                }
            }

            fn previous(self) -> Self {
                self.wrapping_sub(1)
            }
        }
    )*};
}

sequence_number!(u16, u32);

/// Remembers the last accepted number of one stream. Times are monotonic, from any fixed start.
#[derive(Clone, Debug)]
pub struct SequenceTracker<N> {
    reset_after: Duration,
    last: Option<(N, Duration)>,
}

impl<N: SequenceNumber> SequenceTracker<N> {
    /// Any number may follow twice `keep_alive` without an accepted message.
    pub fn new(keep_alive: Duration) -> Self {
        Self { reset_after: keep_alive.saturating_mul(2), last: None }
    }

    /// The last number that was used up.
    pub fn last(&self) -> Option<N> {
        self.last.map(|(number, _)| number)
    }

    /// Judges a number without remembering it.
    pub fn judge(&self, number: N, now: Duration) -> Verdict {
        match self.last {
            None => Verdict::First,
            Some((_, at)) if now.saturating_sub(at) >= self.reset_after => Verdict::Reset,
            Some((last, _)) => number.after(last),
        }
    }

    /// Judges a number and, if it is accepted, remembers it. A keep-alive announces the next
    /// number without using it up.
    pub fn observe(&mut self, number: N, is_keep_alive: bool, now: Duration) -> Verdict {
        let verdict = self.judge(number, now);
        if verdict.is_accepted() {
            self.last = Some((if is_keep_alive { number.previous() } else { number }, now));
        }
        verdict
    }
}
