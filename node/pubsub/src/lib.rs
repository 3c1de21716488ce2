//! OPC UA PubSub (Part 14) codecs, and writer and reader state, without I/O.

mod built_in_type;
mod publisher_id;

pub use built_in_type::{BuiltInType, UnknownType};
pub use publisher_id::PublisherId;
