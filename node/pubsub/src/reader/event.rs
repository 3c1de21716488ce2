//! What a reader group says about a datagram.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::uadp::DataSetMessage;
use crate::{DataSetMetaData, DateTime, DecodeError, StreamId, Verdict};

/// One result of [`GroupReader::receive`](super::GroupReader::receive).
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A DataSetMessage to act on.
    Accepted(Accepted),
    /// A publisher announced metadata that was not known before.
    MetaData(StreamId, Arc<DataSetMetaData>),
    /// Something was refused. It is already in the [`Counts`].
    Dropped(Dropped),
}

/// A DataSetMessage that passed every check. Keep-alives and heartbeats are among them.
#[derive(Clone, Debug, PartialEq)]
pub struct Accepted {
    /// The reader's place in the configuration.
    pub reader: usize,
    /// Who wrote it.
    pub stream: StreamId,
    /// The writer group, if the NetworkMessage names it.
    pub group_id: Option<u16>,
    /// The time in the NetworkMessage's header.
    pub sent_at: Option<DateTime>,
    /// How its number follows the one before.
    pub verdict: Verdict,
    /// Whether whoever has applied every accepted message now holds all the publisher's values.
    /// It is false before the first key frame, and from a gap or a reset until the next one. The
    /// fields of a delta frame are then still true, but those that it leaves out are in doubt.
    pub is_in_step: bool,
    /// Whether its major version differs from the one before, so that fields may have moved.
    pub is_new_major_version: bool,
    /// What the publisher announced for this major version.
    pub metadata: Option<Arc<DataSetMetaData>>,
    /// The header and the fields.
    pub message: DataSetMessage,
}

/// A datagram, or one DataSetMessage of it, that was refused.
#[derive(Clone, Debug, PartialEq)]
pub struct Dropped {
    /// Why.
    pub cause: DropCause,
    /// What the decoder said, if it was the one to refuse.
    pub error: Option<DecodeError>,
    /// The reader and the stream, unless the whole datagram was refused.
    pub stream: Option<(usize, StreamId)>,
    /// For diagnosis, if it could be read. It is never there if a security check failed.
    pub message: Option<Box<DataSetMessage>>,
}

impl From<DropCause> for Dropped {
    fn from(cause: DropCause) -> Self {
        Self { cause, error: None, stream: None, message: None }
    }
}

impl From<DecodeError> for Dropped {
    fn from(error: DecodeError) -> Self {
        let cause = match error {
            DecodeError::Truncated => DropCause::Truncated,
            DecodeError::BadSignature => DropCause::BadSignature,
            DecodeError::NoKey(_) => DropCause::UnknownKey,
            _ => DropCause::Malformed,
        };
        Self { error: Some(error), ..cause.into() }
    }
}

macro_rules! drop_causes {
    ($($name:ident = $text:literal),* $(,)?) => {
        /// Why something was refused.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum DropCause {
            $(#[doc = concat!("Because ", $text, ".")] $name),*
        }

        impl fmt::Display for DropCause {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$name => $text),*
                })
            }
        }
    };
}

drop_causes! {
    Truncated = "it is cut short",
    Malformed = "it is not valid UADP",
    Unsigned = "it is not signed",
    Unencrypted = "it is signed but not encrypted",
    Secured = "it is secured, and the reader has no security group",
    UnknownKey = "the key of its token is not at hand",
    BadSignature = "its signature does not fit the key",
    Replayed = "it is a replay, or too old to tell from one",
    PastKey = "its publisher has moved on to a newer key",
    Duplicate = "it repeats the last sequence number",
    Old = "it has an earlier sequence number",
    Invalid = "its sequence number is far off, or it is marked as not valid",
    NoMetadata = "its fields are raw, and their types are not known",
    Mismatch = "its fields or its version do not fit the metadata",
    Incomplete = "some of its chunks did not arrive in time",
    OverLimit = "it is past a limit of the reader's memory",
}

/// What has happened to the input of a group, or of one reader, since it was made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// DataSetMessages, with keep-alives and heartbeats.
    pub accepted: u64,
    /// How often numbers were skipped.
    pub gaps: u64,
    /// The numbers in those gaps. A takeover skips numbers that were never sent.
    pub skipped: u64,
    /// How often a stream's numbering was forgotten after a silence.
    pub resets: u64,
    /// Only causes that have occurred are listed.
    pub dropped: BTreeMap<DropCause, u64>,
}

impl Counts {
    /// How many were dropped for this cause.
    pub fn dropped_as(&self, cause: DropCause) -> u64 {
        self.dropped.get(&cause).copied().unwrap_or(0)
    }

    /// How many were dropped for any cause.
    pub fn dropped_total(&self) -> u64 {
        self.dropped.values().sum()
    }

    /// Adds an event, for those who count by something other than group or reader.
    pub fn add(&mut self, event: &Event) {
        match event {
            Event::Accepted(Accepted { verdict, .. }) => {
                self.accepted += 1;
                self.resets += u64::from(*verdict == Verdict::Reset);
                if let Verdict::Gap(skipped) = verdict {
                    self.gaps += 1;
                    self.skipped += u64::from(*skipped);
                }
            }
            Event::Dropped(dropped) => *self.dropped.entry(dropped.cause).or_default() += 1,
            Event::MetaData(..) => {}
        }
    }
}
