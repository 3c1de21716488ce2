//! OPC UA PubSub (Part 14) codecs, and writer and reader state, without I/O.
//!
//! A publisher encodes key frames with a [`GroupWriter`]. A subscriber decodes them with
//! [`uadp::NetworkMessage::decode`] and drops repeats with a [`SequenceTracker`]. The caller owns
//! the socket, the clock and the sequence numbers.
//!
//! ```
//! use std::time::{Duration, SystemTime};
//! use plantmesh_pubsub::uadp::NetworkMessage;
//! use plantmesh_pubsub::{GroupWriter, PublisherId, SequenceTracker, Value, Verdict};
//!
//! let mut group = GroupWriter::new(PublisherId::UInt16(2234), 100, vec![1])?;
//! let datagram = group.encode(7, SystemTime::now().into(), |_writer| 7, |_writer, fields| {
//!     fields.push(&Value::Double(21.5).into());
//! })?;
//!
//! let message = NetworkMessage::decode(datagram)?;
//! let data_set = &message.data_sets[0];
//! assert_eq!(data_set.fields[0].data.value, Value::Double(21.5));
//!
//! let mut tracker = SequenceTracker::new(Duration::from_secs(1));
//! let mut judge = || tracker.observe(&message.header, data_set, Duration::ZERO);
//! assert_eq!([judge(), judge()], [Verdict::First, Verdict::Duplicate]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod binary;
mod built_in_type;
mod date_time;
mod error;
mod group_writer;
mod identifiers;
pub mod json;
mod metadata;
mod publisher_id;
pub mod redundancy;
pub mod security;
mod sequence;
mod status_code;
pub mod uadp;
mod value;
mod value_binary;
mod value_json;

pub use binary::NESTING_MAX;
pub use built_in_type::{BuiltInType, UnknownType};
pub use date_time::DateTime;
pub use error::{DecodeError, EncodeError};
pub use group_writer::{DATAGRAM_BYTES_MAX, Fields, GroupWriter};
pub use identifiers::{ExpandedNodeId, Guid, Identifier, NodeId, QualifiedName};
pub use metadata::{
    ConfigurationVersion, DataSetMetaData, EnumDescription, EnumField, FieldMetaData, Property,
    SimpleTypeDescription, StructureDescription, StructureField,
};
pub use publisher_id::PublisherId;
pub use sequence::{SequenceTracker, StreamId, Verdict};
pub use status_code::StatusCode;
pub use value::{
    Array, DataValue, DiagnosticInfo, ExtensionBody, ExtensionObject, LocalizedText, Value,
};
