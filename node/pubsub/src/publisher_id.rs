use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Value;

/// The name of a publisher on the wire. The type is part of it: `Byte(1)` is not `UInt16(1)`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum PublisherId {
    /// One byte on the wire.
    Byte(u8),
    /// Two bytes on the wire.
    UInt16(u16),
    /// Four bytes on the wire.
    UInt32(u32),
    /// Eight bytes on the wire.
    UInt64(u64),
    /// Text.
    String(String),
}

impl From<&PublisherId> for Value {
    fn from(id: &PublisherId) -> Self {
        match id {
            PublisherId::Byte(id) => Self::Byte(*id),
            PublisherId::UInt16(id) => Self::UInt16(*id),
            PublisherId::UInt32(id) => Self::UInt32(*id),
            PublisherId::UInt64(id) => Self::UInt64(*id),
            PublisherId::String(id) => Self::String(Some(id.as_str().into())),
        }
    }
}

impl fmt::Display for PublisherId {
    /// Shows the number or the text, without the type.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Byte(id) => id.fmt(f),
            Self::UInt16(id) => id.fmt(f),
            Self::UInt32(id) => id.fmt(f),
            Self::UInt64(id) => id.fmt(f),
            Self::String(id) => id.fmt(f),
        }
    }
}
