//! The built-in types that name things.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};

/// A GUID. The number's hex digits are those of the text form, in the same order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(pub u128);

/// The address of a node in one server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId {
    /// An index into the server's namespace array.
    pub namespace: u16,
    /// Unique within the namespace.
    pub identifier: Identifier,
}

/// The part of a [`NodeId`] within its namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Identifier {
    /// `i=`
    Numeric(u32),
    /// `s=`
    String(String),
    /// `g=`
    Guid(Guid),
    /// `b=`
    Opaque(Vec<u8>),
}

/// A [`NodeId`] that may lie in another server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExpandedNodeId {
    /// The node.
    pub node_id: NodeId,
    /// Overrides the namespace index.
    pub namespace_uri: Option<String>,
    /// 0 is the local server.
    pub server_index: u32,
}

/// A name within a namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QualifiedName {
    /// An index into the server's namespace array.
    pub namespace: u16,
    /// `None` is the null string.
    pub name: Option<String>,
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", self.0);
        write!(f, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace != 0 {
            write!(f, "ns={};", self.namespace)?;
        }
        match &self.identifier {
            Identifier::Numeric(id) => write!(f, "i={id}"),
            Identifier::String(id) => write!(f, "s={id}"),
            Identifier::Guid(id) => write!(f, "g={id}"),
            Identifier::Opaque(id) => write!(f, "b={}", BASE64_STANDARD.encode(id)),
        }
    }
}
