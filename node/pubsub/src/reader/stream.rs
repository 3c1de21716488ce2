//! What a reader remembers of one writer.

use std::time::Duration;

use super::probe::Probing;
use crate::uadp::{DataSetHeader, MessageKind};
use crate::{SequenceTracker, Verdict};

#[derive(Debug)]
pub(super) struct Stream {
    pub numbers: SequenceTracker<u16>,
    pub probing: Probing,
    /// Of any message, accepted or not.
    pub heard_at: Duration,
    pub is_in_step: bool,
    major_version: Option<u32>,
}

impl Stream {
    pub fn new(keep_alive: Duration, now: Duration) -> Self {
        Self {
            numbers: SequenceTracker::new(keep_alive),
            probing: Probing::Idle,
            heard_at: now,
            is_in_step: false,
            major_version: None,
        }
    }

    pub fn judge(&self, number: Option<u16>, now: Duration) -> Verdict {
        number.map_or(Verdict::Unchecked, |number| self.numbers.judge(number, now))
    }

    /// Takes note of an accepted message, and says whether its major version is new.
    pub fn accept(&mut self, header: &DataSetHeader, verdict: Verdict, now: Duration) -> bool {
        if let Some(number) = header.sequence_number.filter(|_| verdict != Verdict::Unchecked) {
            self.numbers.observe(number, header.kind == MessageKind::KeepAlive, now);
        }
        let major = known_major(header);
        let is_new_major = major.zip(self.major_version).is_some_and(|(new, old)| new != old);
        self.major_version = major.or(self.major_version);
        let follows = matches!(verdict, Verdict::Next | Verdict::Unchecked) && !is_new_major;
        self.is_in_step = has_every_field(header.kind) || (self.is_in_step && follows);
        is_new_major
    }
}

pub(super) fn has_every_field(kind: MessageKind) -> bool {
    matches!(kind, MessageKind::KeyFrame | MessageKind::Event)
}

/// Version 0 means unknown.
pub(super) fn known_major(header: &DataSetHeader) -> Option<u32> {
    header.major_version.filter(|&major| major != 0)
}
