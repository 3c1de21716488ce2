//! The structured and enumerated types of a source, under ids of our own.
//!
//! A PLC's type id holds one of its namespace indexes, and stays the same when a new program
//! changes the type's fields. Ours is made of the source's name, the namespace's URI, the PLC's
//! identifier and a fingerprint of the definition. So every node arrives at the same id, and a
//! client that remembers a definition never applies it to another layout.

mod gate;
mod registry;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use gate::{Answers, Gate, Questions};
use plantmesh_pubsub::{Identifier, NodeId};
pub use registry::{Registry, Survey};

pub const NAMESPACE_URI: &str = "urn:plantmesh:types";
/// The index of [`NAMESPACE_URI`] on every server and in every stream.
pub const NAMESPACE: u16 = 3;

/// For each source. A type beyond any of these has no definition, and its values stay opaque.
pub const TYPES_MAX: usize = 4096;
pub const FIELDS_MAX: usize = 100_000;
pub const DEPTH_MAX: usize = 32;

/// Its ids are the PLC's on the way into a [`Registry`], and ours in [`SourceTypes`].
#[derive(Clone, Debug, PartialEq)]
pub struct DataType {
    pub name: String,
    pub parent: NodeId,
    pub is_abstract: bool,
    /// The type id in its binary values.
    pub encoding: Option<NodeId>,
    pub definition: Option<Definition>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Definition {
    /// `kind` is a StructureType of Part 3: plain, with optional fields, a union, and so on.
    Structure {
        kind: i32,
        fields: Vec<Field>,
    },
    Enumeration(Vec<Member>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub description: String,
    pub data_type: NodeId,
    pub value_rank: i32,
    pub dimensions: Option<Vec<u32>>,
    pub string_length_max: u32,
    pub is_optional: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: String,
    pub display_name: String,
    pub description: String,
    pub value: i64,
}

impl DataType {
    fn fields(&self) -> &[Field] {
        match &self.definition {
            Some(Definition::Structure { fields, .. }) => fields,
            _ => &[],
        }
    }

    /// The types that a client needs in order to decode this one.
    fn dependencies(&self) -> impl Iterator<Item = &NodeId> {
        self.fields().iter().map(|field| &field.data_type).chain([&self.parent])
    }
}

/// What the server shows of a source's types: those that its latest connection has met.
#[derive(Debug, Default, PartialEq)]
pub struct SourceTypes {
    types: BTreeMap<NodeId, DataType>,
    subtypes: BTreeMap<NodeId, BTreeSet<NodeId>>,
    by_encoding: BTreeMap<NodeId, NodeId>,
    by_tag: BTreeMap<usize, NodeId>,
}

impl SourceTypes {
    pub fn get(&self, id: &NodeId) -> Option<&DataType> {
        self.types.get(id)
    }

    /// `parent` may be a standard type.
    pub fn subtypes(&self, parent: &NodeId) -> impl Iterator<Item = &NodeId> {
        self.subtypes.get(parent).into_iter().flatten()
    }

    pub fn of_encoding(&self, encoding: &NodeId) -> Option<&NodeId> {
        self.by_encoding.get(encoding)
    }

    /// `None` for a tag of a built-in type.
    pub fn of_tag(&self, index: usize) -> Option<&NodeId> {
        self.by_tag.get(&index)
    }

    fn insert(&mut self, id: NodeId, data_type: DataType) {
        self.subtypes.entry(data_type.parent.clone()).or_default().insert(id.clone());
        self.by_encoding.extend(data_type.encoding.clone().map(|encoding| (encoding, id.clone())));
        self.types.insert(id, data_type);
    }
}

/// The name of the source that one of our type ids belongs to.
pub fn source_of(id: &NodeId) -> Option<&str> {
    match &id.identifier {
        Identifier::String(text) if id.namespace == NAMESPACE => Some(text.split_once('/')?.0),
        _ => None,
    }
}

fn standard(number: u32) -> NodeId {
    NodeId { namespace: 0, identifier: Identifier::Numeric(number) }
}

fn standard_number(id: &NodeId) -> Option<u32> {
    match id.identifier {
        Identifier::Numeric(number) if id.namespace == 0 => Some(number),
        _ => None,
    }
}
