//! What a reader group listens for.

use std::sync::Arc;
use std::time::Duration;

use crate::security::SecurityMode;
use crate::{DataSetMetaData, PublisherId};

/// The settings of a [`GroupReader`](super::GroupReader).
#[derive(Clone, Debug)]
pub struct GroupReaderConfig {
    /// Events and queries name a reader by its place here. Readers do not affect each other, so
    /// two may take the same stream.
    pub readers: Vec<ReaderConfig>,
    /// With `None`, only unsecured messages are read.
    pub security: Option<ReaderSecurity>,
    /// The publishers' keep-alive time. After twice this much silence, a stream may start again
    /// with any sequence number.
    pub keep_alive: Duration,
}

/// The protection that every message must have.
#[derive(Clone, Debug)]
pub struct ReaderSecurity {
    /// Whose keys to ask the key store for.
    pub security_group: String,
    /// The least that is accepted.
    pub mode: SecurityMode,
}

/// One DataSetReader. The default takes everything on the wire.
#[derive(Clone, Debug, Default)]
pub struct ReaderConfig {
    /// Whose messages to take.
    pub publisher: PublisherFilter,
    /// Compared only with messages that name their writer group.
    pub group_id: Option<u16>,
    /// `None` takes every writer, and also messages that name none.
    pub writer_id: Option<u16>,
    /// The fields to expect. A key frame with fewer is a mismatch, as is another major version
    /// unless this one is 0. Raw fields are read by these types until the publisher announces its
    /// own; a field of type Variant counts as having none. A reader of every writer applies this
    /// to raw messages only.
    pub metadata: Option<Arc<DataSetMetaData>>,
    /// The silence after which the reader is in Error. The default is three keep-alive times.
    pub receive_timeout: Option<Duration>,
}

/// Which PublisherIds a reader takes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum PublisherFilter {
    /// All, and also messages that name no publisher.
    #[default]
    Any,
    /// This number, in any width.
    Number(u64),
    /// This value in this type.
    Exact(PublisherId),
}

impl PublisherFilter {
    /// The longest text id that [`Self::Any`] takes, in bytes. It bounds what strangers can make
    /// a reader remember.
    pub const TEXT_BYTES_MAX: usize = 1024;

    /// Whether a message with this id passes.
    pub fn matches(&self, id: Option<&PublisherId>) -> bool {
        match (self, id) {
            (Self::Any, Some(PublisherId::String(text))) => text.len() <= Self::TEXT_BYTES_MAX,
            (Self::Any, _) => true,
            (Self::Exact(wanted), Some(id)) => wanted == id,
            (Self::Number(wanted), Some(PublisherId::Byte(id))) => *wanted == u64::from(*id),
            (Self::Number(wanted), Some(PublisherId::UInt16(id))) => *wanted == u64::from(*id),
            (Self::Number(wanted), Some(PublisherId::UInt32(id))) => *wanted == u64::from(*id),
            (Self::Number(wanted), Some(PublisherId::UInt64(id))) => wanted == id,
            _ => false,
        }
    }
}
