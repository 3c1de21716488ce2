use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Identifier, NodeId};

macro_rules! built_in_types {
    ($($name:ident = $id:literal),* $(,)?) => {
        /// One of the 25 types that OPC UA encodes directly. The discriminant is its id on the wire.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[repr(u8)]
        pub enum BuiltInType {
            $(#[doc = concat!("Type id ", $id, ".")] $name = $id),*
        }

        impl BuiltInType {
            /// Every type, in the order of their ids.
            pub const ALL: [Self; 25] = [$(Self::$name),*];

            /// The name as the specification spells it.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name)),*
                }
            }
        }
    };
}

built_in_types! {
    Boolean = 1, SByte = 2, Byte = 3, Int16 = 4, UInt16 = 5, Int32 = 6, UInt32 = 7, Int64 = 8,
    UInt64 = 9, Float = 10, Double = 11, String = 12, DateTime = 13, Guid = 14, ByteString = 15,
    XmlElement = 16, NodeId = 17, ExpandedNodeId = 18, StatusCode = 19, QualifiedName = 20,
    LocalizedText = 21, ExtensionObject = 22, DataValue = 23, Variant = 24, DiagnosticInfo = 25,
}

impl BuiltInType {
    /// The type with this id, if there is one.
    pub fn from_id(id: u8) -> Option<Self> {
        Self::ALL.get(usize::from(id.checked_sub(1)?)).copied()
    }

    /// The id of its DataType node.
    pub const fn data_type(self) -> NodeId {
        NodeId { namespace: 0, identifier: Identifier::Numeric(self as u32) }
    }
}

impl fmt::Display for BuiltInType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is not one of [`BuiltInType::ALL`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an OPC UA built-in type, such as Boolean, Int32, Double or String")]
pub struct UnknownType(pub String);

impl FromStr for BuiltInType {
    type Err = UnknownType;

    /// Ignores letter case.
    fn from_str(name: &str) -> Result<Self, UnknownType> {
        Self::ALL
            .into_iter()
            .find(|candidate| candidate.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| UnknownType(name.to_owned()))
    }
}
