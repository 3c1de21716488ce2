//! A subscriber's check of sequence numbers (Part 14, 7.2.3).

use std::collections::BTreeMap;
use std::time::Duration;

use crate::PublisherId;
use crate::uadp::{DataSetMessage, MessageKind, NetworkHeader};

/// A number is newer if fewer than this many were skipped.
const SKIPPED_LIMIT: u16 = 16_384;
/// A number is older if it looks as though more than this many were skipped.
const OLD_ABOVE: u16 = 49_152;

/// The messages of one writer, which share one counter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId {
    /// `None` if the messages name no publisher.
    pub publisher_id: Option<PublisherId>,
    /// `None` if the messages have no payload header.
    pub writer_id: Option<u16>,
}

impl StreamId {
    /// The stream that a DataSetMessage belongs to.
    pub fn of(header: &NetworkHeader, data_set: &DataSetMessage) -> Self {
        Self { publisher_id: header.publisher_id.clone(), writer_id: data_set.writer_id }
    }
}

/// How a DataSetMessage relates to the last accepted one of its stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The stream is new, or was forgotten after a silence.
    First,
    /// It follows directly.
    Next,
    /// It is newer, and this many numbers were skipped.
    Gap(u16),
    /// It has the same number.
    Duplicate,
    /// It has an earlier number.
    Old,
    /// Its number is too far away to be newer or older, or its sender marked it as not valid.
    Invalid,
    /// It has no number, or the tracker is full.
    Unchecked,
}

impl Verdict {
    /// Whether a subscriber should process the message.
    pub fn is_accepted(self) -> bool {
        !matches!(self, Self::Duplicate | Self::Old | Self::Invalid)
    }
}

/// Remembers the last accepted number of each stream.
#[derive(Debug)]
pub struct SequenceTracker {
    reset_after: Duration,
    streams: BTreeMap<StreamId, Accepted>,
    swept_at: Duration,
}

#[derive(Debug)]
struct Accepted {
    number: u16,
    at: Duration,
}

impl SequenceTracker {
    /// How many live streams are tracked. Further ones are [`Verdict::Unchecked`].
    pub const STREAMS_MAX: usize = 4096;

    /// A stream is forgotten after twice `keep_alive` without an accepted message.
    pub fn new(keep_alive: Duration) -> Self {
        let reset_after = keep_alive.saturating_mul(2);
        Self { reset_after, streams: BTreeMap::new(), swept_at: Duration::ZERO }
    }

    /// Judges a message and, if it is accepted, remembers it. `now` is monotonic time from any
    /// fixed start.
    pub fn observe(
        &mut self,
        header: &NetworkHeader,
        data_set: &DataSetMessage,
        now: Duration,
    ) -> Verdict {
        let kind = data_set.header.kind;
        if kind == MessageKind::Invalid {
            return Verdict::Invalid;
        }
        let Some(number) = data_set.header.sequence_number else { return Verdict::Unchecked };
        let is_live = |last: &Accepted| now.saturating_sub(last.at) < self.reset_after;
        if now.saturating_sub(self.swept_at) >= self.reset_after {
            self.streams.retain(|_, last| is_live(last));
            self.swept_at = now;
        }
        let stream = StreamId::of(header, data_set);
        let verdict = match self.streams.get(&stream) {
            Some(last) if is_live(last) => compare(last.number, number),
            None if self.streams.len() == Self::STREAMS_MAX => return Verdict::Unchecked,
            _ => Verdict::First,
        };
        if verdict.is_accepted() {
            // A keep-alive announces the next number without using it up.
            let number = number.wrapping_sub((kind == MessageKind::KeepAlive).into());
            self.streams.insert(stream, Accepted { number, at: now });
        }
        verdict
    }
}

fn compare(last: u16, received: u16) -> Verdict {
    match received.wrapping_sub(last).wrapping_sub(1) {
        0 => Verdict::Next,
        skipped @ ..SKIPPED_LIMIT => Verdict::Gap(skipped),
        SKIPPED_LIMIT..=OLD_ABOVE => Verdict::Invalid,
        u16::MAX => Verdict::Duplicate,
        _ => Verdict::Old,
    }
}
