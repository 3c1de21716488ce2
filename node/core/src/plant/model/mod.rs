//! What a plant is, once its file has been read: every default filled in, every `*` spelled out.
//!
//! The JSON of these types is the artifact, so the names and order of their members decide every
//! revision. Give a new setting `#[serde(default, skip_serializing_if = ...)]`: plants that do not
//! use it then keep their revision, and an older node refuses a plant that does.

mod publisher;
mod security_group;
pub(super) mod spelled;
mod subscriber;

use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_pubsub::BuiltInType;
pub use publisher::{Field, Group, NODE_PLACEHOLDER, Publisher, Writer};
pub use security_group::{KeyService, Protection, SecurityGroup};
use serde::{Deserialize, Serialize};
pub use subscriber::{Reader, ReaderField, ReaderGroup, ReaderTags, Subscriber};

use super::deadband;

/// The cell of a source or publisher that names none.
pub const DEFAULT_CELL: &str = "default";

/// Everything that a mesh reads and publishes. In an artifact every list is sorted by name, except
/// those whose order shows on the wire: writers, and the fields of writers and readers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plant {
    pub sources: Vec<Source>,
    pub publishers: Vec<Publisher>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subscribers: Vec<Subscriber>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub security_groups: Vec<SecurityGroup>,
}

impl Plant {
    pub fn security_group(&self, name: &str) -> Option<&SecurityGroup> {
        self.security_groups.iter().find(|group| group.name == name)
    }

    pub fn writer_groups(&self) -> impl Iterator<Item = (&Publisher, &Group)> {
        self.publishers.iter().flat_map(|p| p.groups.iter().map(move |group| (p, group)))
    }

    pub fn reader_groups(&self) -> impl Iterator<Item = (&Subscriber, &ReaderGroup)> {
        self.subscribers.iter().flat_map(|s| s.groups.iter().map(move |group| (s, group)))
    }

    pub fn readers(&self) -> impl Iterator<Item = (&Subscriber, &ReaderGroup, &Reader)> {
        self.reader_groups().flat_map(|(s, g)| g.readers.iter().map(move |reader| (s, g, reader)))
    }

    /// The name and type of each tag that a [`Field`] can stand for, by source or reader.
    pub fn tag_types(&self) -> BTreeMap<&str, Vec<(&str, Option<BuiltInType>)>> {
        let mut all = BTreeMap::new();
        for Source { name, tags, .. } in &self.sources {
            let tags = tags.iter().map(|tag| (tag.name.as_str(), tag.data_type));
            all.entry(name.as_str()).or_insert_with(|| tags.collect());
        }
        for (_, _, Reader { name, fields, .. }) in self.readers() {
            let mut tags = Vec::from_iter(fields.iter().map(|f| (f.name.as_str(), f.data_type)));
            tags.sort_by_key(|(name, _)| *name);
            all.entry(name.as_str()).or_insert(tags);
        }
        all
    }
}

/// What the nodes do that are not active.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Redundancy {
    /// There is no standby, and no lease.
    None,
    /// A standby holds only the artifact.
    Cold,
    /// A standby is connected, but paused.
    Warm,
    /// A standby samples or receives, and continues the numbering.
    #[default]
    Hot,
}

/// What one lease covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LeaseScope {
    /// Everything in the cell that has this scope.
    Instance,
    /// A publisher or a subscriber.
    Connection,
    #[default]
    Group,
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

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
