//! Publishers, their groups and their writers.

use std::time::Duration;

use plantmesh_pubsub::uadp::FieldEncoding;
use plantmesh_pubsub::{DATAGRAM_BYTES_MAX, PublisherId};
use serde::{Deserialize, Serialize};

use super::{DEFAULT_CELL, LeaseScope, Protection, is_default, spelled};
use crate::plant::Redundancy;

/// In a publisher id, it stands for the name of the node that sends.
pub const NODE_PLACEHOLDER: &str = "{node}";

/// One PubSub connection that sends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publisher {
    pub name: String,
    /// `opc.udp://host:port`, always with the port.
    pub url: String,
    pub cell: String,
    /// As the plant file has it. [`Publisher::id_on`] gives what goes on the wire.
    pub publisher_id: PublisherId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub redundancy: Redundancy,
    /// The one node that runs it, in mode none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lease: LeaseScope,
    /// The network card to send from. Without one, the routing table decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interface: Option<String>,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub multicast_ttl: u8,
    pub groups: Vec<Group>,
}

/// The plant file's defaults, with no name, URL or groups.
impl Default for Publisher {
    fn default() -> Self {
        Self {
            name: String::new(),
            url: String::new(),
            cell: DEFAULT_CELL.into(),
            publisher_id: PublisherId::UInt16(1),
            redundancy: Redundancy::default(),
            node: None,
            lease: LeaseScope::default(),
            interface: None,
            multicast_ttl: 1,
            groups: Vec::new(),
        }
    }
}

impl Publisher {
    /// Whether this node runs it, as the active or as a standby.
    pub fn runs_on(&self, cell: &str, node: &str) -> bool {
        self.cell == cell && self.node.as_ref().is_none_or(|named| named == node)
    }

    pub fn has_id_per_node(&self) -> bool {
        matches!(&self.publisher_id, PublisherId::String(id) if id.contains(NODE_PLACEHOLDER))
    }

    /// The id that this node sends.
    pub fn id_on(&self, node: &str) -> PublisherId {
        match &self.publisher_id {
            PublisherId::String(id) => PublisherId::String(id.replace(NODE_PLACEHOLDER, node)),
            number => number.clone(),
        }
    }
}

/// A writer group: what is sent together, once per interval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: String,
    pub id: u16,
    pub interval: Duration,
    pub keep_alive: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub security: Option<Protection>,
    /// The bytes of one datagram.
    #[serde(default = "largest_size", skip_serializing_if = "is_largest_size")]
    pub max_message_size: usize,
    pub writers: Vec<Writer>,
}

/// The plant file's defaults, with no name, id, interval or writers.
impl Default for Group {
    fn default() -> Self {
        Self {
            name: String::new(),
            id: 0,
            interval: Duration::ZERO,
            keep_alive: Duration::from_secs(1),
            security: None,
            max_message_size: largest_size(),
            writers: Vec::new(),
        }
    }
}

/// A data set writer: at most one DataSetMessage in each interval of its group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Writer {
    pub name: String,
    pub id: u16,
    /// The plant file's `fields`.
    #[serde(default, with = "spelled", skip_serializing_if = "is_default")]
    pub encoding: FieldEncoding,
    /// The intervals from one key frame to the next. With 0 it sends events.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub key_frame_count: u32,
    pub fields: Vec<Field>,
}

/// The plant file's defaults, with no name, id or fields.
impl Default for Writer {
    fn default() -> Self {
        let (name, id, encoding, fields) = Default::default();
        Self { name, id, encoding, key_frame_count: 1, fields }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Field {
    /// The name of a source or of a reader.
    pub source: String,
    /// An index into that source's tags, or into those of [`Reader::tags`](super::Reader::tags).
    pub tag: usize,
}

fn one<T: From<u8>>() -> T {
    1.into()
}

fn is_one<T: From<u8> + PartialEq>(number: &T) -> bool {
    *number == one()
}

fn largest_size() -> usize {
    DATAGRAM_BYTES_MAX
}

fn is_largest_size(size: &usize) -> bool {
    *size == largest_size()
}
