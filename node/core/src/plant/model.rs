//! What a plant is, once its file has been read: every default filled in, every `*` spelled out.
//!
//! The JSON of these types is the artifact, so the names and order of their members decide every
//! revision. Give a new setting `#[serde(default, skip_serializing_if = ...)]`: plants that do not
//! use it then keep their revision, and an older node refuses a plant that does.

use std::time::Duration;

use plantmesh_pubsub::{BuiltInType, PublisherId};
use serde::{Deserialize, Serialize};

/// The cell of a source or publisher that names none.
pub const DEFAULT_CELL: &str = "default";

/// Everything that a mesh reads and publishes. In an artifact the sources, tags, publishers and
/// groups are sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plant {
    pub sources: Vec<Source>,
    pub publishers: Vec<Publisher>,
}

/// One OPC UA server and the tags read from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub name: String,
    /// An `opc.tcp://` URL.
    pub endpoint: String,
    pub cell: String,
    pub sampling: Duration,
    pub tags: Vec<Tag>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tag {
    pub name: String,
    /// The node id in canonical text: `i=`, `s=`, `g=` or `b=`, after `ns=INDEX;` or `nsu=URI;`
    /// unless the namespace is 0.
    pub node: String,
    pub data_type: Option<BuiltInType>,
}

/// One PubSub connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publisher {
    pub name: String,
    /// `opc.udp://host:port`, always with the port.
    pub url: String,
    pub cell: String,
    pub publisher_id: PublisherId,
    pub groups: Vec<Group>,
}

/// A writer group: one NetworkMessage per interval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: String,
    pub id: u16,
    pub interval: Duration,
    pub keep_alive: Duration,
    pub writers: Vec<Writer>,
}

/// A data set writer: one DataSetMessage in each message of its group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Writer {
    pub name: String,
    pub id: u16,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Field {
    /// The name of a source.
    pub source: String,
    /// An index into that source's tags.
    pub tag: usize,
}
