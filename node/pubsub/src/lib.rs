//! Start from [`GroupWriter`] to publish and from [`reader::GroupReader`] to subscribe. The codecs
//! are [`uadp`] and [`json`], and [`redundancy`] has the traits for replicas and keys.
//!
#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod binary;
mod built_in_type;
mod date_time;
mod error;
mod identifiers;
pub mod json;
mod metadata;
mod publisher_id;
pub mod reader;
pub mod redundancy;
pub mod security;
mod sequence;
mod status_code;
pub mod uadp;
mod value;
mod value_binary;
mod value_json;
mod writer;

pub use binary::NESTING_MAX;
pub use built_in_type::{BuiltInType, UnknownType};
pub use date_time::DateTime;
pub use error::{DecodeError, EncodeError};
pub use identifiers::{ExpandedNodeId, Guid, Identifier, NodeId, QualifiedName};
pub use metadata::{
    ConfigurationVersion, DataSetMetaData, EnumDescription, EnumField, FieldMetaData, Property,
    SimpleTypeDescription, StructureDescription, StructureField,
};
pub use publisher_id::PublisherId;
pub use sequence::{SequenceNumber, SequenceTracker, StreamId, Verdict};
pub use status_code::StatusCode;
pub use value::{
    Array, DataValue, DiagnosticInfo, ExtensionBody, ExtensionObject, LocalizedText, SpelledOut,
    Value,
};
pub use writer::{
    ANNOUNCEMENT_GAP, CHUNKS_MAX, DATA_SET_BYTES_MAX, DATAGRAM_BYTES_MAX, Fields, GroupSecurity,
    GroupSettings, GroupWriter, PublishError, WriterSettings,
};
