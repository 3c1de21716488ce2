//! The tree: Objects, the folder of all tags, a folder for each source, and its tags.

use opcua::server::node_manager::NodeMetadata;
use opcua::types::{
    Identifier, NodeClass, NodeId, ObjectId, ObjectTypeId, QualifiedName, VariableTypeId,
};
use plantmesh_core::catalog::{Catalog, Entry};

use super::NAMESPACE;

/// A number, since any text could be a source's name.
const ROOT_ID: u32 = 1;
const ROOT_NAME: &str = "Tags";

#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// The standard folder, of which only the reference to the root is ours.
    Objects,
    Root,
    Source(&'a Entry),
    Tag(&'a Entry, usize),
}

impl<'a> Place<'a> {
    /// Among the nodes of our own namespace.
    pub fn find(catalog: &'a Catalog, id: &NodeId) -> Option<Self> {
        match &id.identifier {
            _ if id.namespace != NAMESPACE => None,
            Identifier::Numeric(ROOT_ID) => Some(Self::Root),
            Identifier::String(path) => match catalog.find(path.as_ref()) {
                Some((entry, index)) => Some(Self::Tag(entry, index)),
                None => catalog.entry(path.as_ref()).map(Self::Source),
            },
            _ => None,
        }
    }

    /// Among all nodes that have references of ours.
    pub fn find_start(catalog: &'a Catalog, id: &NodeId) -> Option<Self> {
        if *id == ObjectId::ObjectsFolder { Some(Self::Objects) } else { Self::find(catalog, id) }
    }

    pub fn id(self) -> NodeId {
        match self {
            Self::Objects => ObjectId::ObjectsFolder.into(),
            Self::Root => NodeId::new(NAMESPACE, ROOT_ID),
            Self::Source(_) => NodeId::new(NAMESPACE, self.name().to_owned()),
            Self::Tag(entry, _) => {
                NodeId::new(NAMESPACE, format!("{}/{}", entry.source().name, self.name()))
            }
        }
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Objects => "Objects",
            Self::Root => ROOT_NAME,
            Self::Source(entry) => &entry.source().name,
            Self::Tag(entry, index) => &entry.source().tags[index].name,
        }
    }

    pub fn browse_name(self) -> QualifiedName {
        QualifiedName::new(if matches!(self, Self::Objects) { 0 } else { NAMESPACE }, self.name())
    }

    pub fn class(self) -> NodeClass {
        if matches!(self, Self::Tag(..)) { NodeClass::Variable } else { NodeClass::Object }
    }

    pub fn metadata(self) -> NodeMetadata {
        NodeMetadata {
            node_id: self.id().into(),
            type_definition: self.type_id().into(),
            browse_name: self.browse_name(),
            display_name: self.name().into(),
            node_class: self.class(),
        }
    }

    pub fn type_metadata(self) -> NodeMetadata {
        let (name, node_class) = match self {
            Self::Tag(..) => ("BaseDataVariableType", NodeClass::VariableType),
            _ => ("FolderType", NodeClass::ObjectType),
        };
        NodeMetadata {
            node_id: self.type_id().into(),
            type_definition: NodeId::null().into(),
            browse_name: name.into(),
            display_name: name.into(),
            node_class,
        }
    }

    pub fn parent(self) -> Option<Self> {
        match self {
            Self::Objects => None,
            Self::Root => Some(Self::Objects),
            Self::Source(_) => Some(Self::Root),
            Self::Tag(entry, _) => Some(Self::Source(entry)),
        }
    }

    /// In the order of their names, from `first` or the next after it.
    pub fn children(self, catalog: &'a Catalog, first: &str) -> impl Iterator<Item = Self> + 'a {
        let (entries, tags) = (catalog.entries(), |entry: &'a Entry| &entry.source().tags);
        let indexes = match self {
            Self::Objects => usize::from(ROOT_NAME < first)..1,
            Self::Root => entries.partition_point(|it| *it.source().name < *first)..entries.len(),
            Self::Source(it) => tags(it).partition_point(|tag| *tag.name < *first)..tags(it).len(),
            Self::Tag(..) => 0..0,
        };
        indexes.map(move |index| match self {
            Self::Root => Self::Source(&entries[index]),
            Self::Source(entry) => Self::Tag(entry, index),
            Self::Objects | Self::Tag(..) => Self::Root,
        })
    }

    fn type_id(self) -> NodeId {
        match self {
            Self::Tag(..) => VariableTypeId::BaseDataVariableType.into(),
            _ => ObjectTypeId::FolderType.into(),
        }
    }
}
