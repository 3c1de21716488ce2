use std::time::Duration;

use crate::security::SecurityMode;
use crate::uadp::FieldEncoding;
use crate::{DataSetMetaData, PublisherId};

/// The most that one UDP datagram carries over IPv4.
pub const DATAGRAM_BYTES_MAX: usize = 65_507;
/// A subscriber holds all chunks of a DataSetMessage until the last has come.
pub const DATA_SET_BYTES_MAX: usize = 1 << 20;
/// How many datagrams one DataSetMessage may take. Each uses up a sequence number of the group.
pub const CHUNKS_MAX: usize = 1024;

/// What a [`GroupWriter`](super::GroupWriter) publishes, and how.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupSettings {
    /// Who sends.
    pub publisher_id: PublisherId,
    /// Unique within the publisher.
    pub group_id: u16,
    /// How often the caller will publish.
    pub interval: Duration,
    /// The longest that a writer stays silent. It is rounded down to whole intervals.
    pub keep_alive: Duration,
    /// No datagram is longer.
    pub max_message_size: usize,
    /// Without it, messages are neither signed nor encrypted.
    pub security: Option<GroupSecurity>,
    /// At least one. A writer is known by its position here.
    pub writers: Vec<WriterSettings>,
}

impl GroupSettings {
    /// Unsecured, in datagrams of any size, with a keep-alive time of one second.
    pub fn new(
        publisher_id: PublisherId,
        group_id: u16,
        interval: Duration,
        writers: Vec<WriterSettings>,
    ) -> Self {
        Self {
            publisher_id,
            group_id,
            interval,
            keep_alive: Duration::from_secs(1),
            max_message_size: DATAGRAM_BYTES_MAX,
            security: None,
            writers,
        }
    }
}

/// How a group's messages are protected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSecurity {
    /// The SecurityGroupId that the key store knows the keys by.
    pub group: String,
    /// Whether they are encrypted as well as signed.
    pub mode: SecurityMode,
}

/// One data set writer.
#[derive(Clone, Debug, PartialEq)]
pub struct WriterSettings {
    /// Unique within the publisher.
    pub id: u16,
    /// What is announced. Each message carries its version.
    pub metadata: DataSetMetaData,
    /// Events always have Variant fields.
    pub encoding: FieldEncoding,
    /// A key frame goes out every so many intervals, and what has changed in between. With 0 there
    /// are only events: all fields, whenever one has changed. Raw fields have no delta frame, and
    /// go out in every interval.
    pub key_frame_count: u32,
}

impl WriterSettings {
    /// Key frames only, with Variant fields.
    pub fn new(id: u16, metadata: DataSetMetaData) -> Self {
        Self { id, metadata, encoding: FieldEncoding::Variant, key_frame_count: 1 }
    }
}
