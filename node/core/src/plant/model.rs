//! What a plant is, once its file has been read: every default filled in, every `*` spelled out.
//!
//! The JSON of these types is the artifact, so the names and order of their members decide every
//! revision. Give a new setting `#[serde(default, skip_serializing_if = ...)]`: plants that do not
//! use it then keep their revision, and an older node refuses a plant that does.

use std::time::Duration;

use plantmesh_pubsub::{BuiltInType, PublisherId};
use serde::{Deserialize, Serialize};

use super::deadband;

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
    /// The other server of a redundant PLC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup_endpoint: Option<String>,
    #[serde(default = "Security::unstated", skip_serializing_if = "Security::is_none")]
    pub security: Security,
    /// Without one, the session is anonymous.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The name of the secret that holds the password. It is there exactly when `user` is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_secret: Option<String>,
    /// For the tags that have none of their own. See [`Source::deadband_of`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadband: Option<String>,
    /// How many changes of a tag the PLC is asked to hold. Without it, that follows from `sampling`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue_size: Option<u32>,
    pub tags: Vec<Tag>,
}

/// The plant file's defaults, with no name, endpoint or tags.
impl Default for Source {
    fn default() -> Self {
        Self {
            name: String::new(),
            endpoint: String::new(),
            cell: DEFAULT_CELL.into(),
            sampling: Duration::from_millis(250),
            backup_endpoint: None,
            security: Security::default(),
            user: None,
            password_secret: None,
            deadband: None,
            queue_size: None,
            tags: Vec::new(),
        }
    }
}

impl Source {
    /// The preferred one first.
    pub fn endpoints(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.endpoint.as_str()).chain(self.backup_endpoint.as_deref())
    }

    /// By how much one of its tags must change to be reported, unless every change is.
    pub fn deadband_of(&self, tag: &Tag) -> Option<f64> {
        let text = tag.deadband.as_ref().or(self.deadband.as_ref())?;
        Some(deadband::number(text)).filter(|number| *number > 0.0)
    }
}

/// How the messages between a node and a PLC are protected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Security {
    None,
    Sign,
    #[default]
    SignAndEncrypt,
}

impl Security {
    pub const ALL: [Self; 3] = [Self::None, Self::Sign, Self::SignAndEncrypt];

    /// As the plant file spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Sign => "sign",
            Self::SignAndEncrypt => "sign-and-encrypt",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|security| security.name() == name)
    }

    pub fn is_none(&self) -> bool {
        *self == Self::None
    }

    /// An artifact states the protection that it needs.
    fn unstated() -> Self {
        Self::None
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tag {
    pub name: String,
    /// The node id in canonical text: `i=`, `s=`, `g=` or `b=`, after `ns=INDEX;` or `nsu=URI;`
    /// unless the namespace is 0.
    pub node: String,
    pub data_type: Option<BuiltInType>,
    /// A number in canonical text. It overrides the source's, also when it is 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadband: Option<String>,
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
