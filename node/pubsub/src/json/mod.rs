//! The JSON mapping of Part 14. It writes 1.05 or 1.04, and reads both.
//!
//! ```
//! use plantmesh_pubsub::Value;
//! use plantmesh_pubsub::json::{DataSetHeader, Encoder, Message, NetworkHeader, Version};
//!
//! let mut encoder = Encoder::new(Version::V105);
//! let header = NetworkHeader { message_id: Some("m-1".into()), ..Default::default() };
//! let mut message = encoder.data(&header);
//! let mut fields = message.data_set(&DataSetHeader { writer_id: Some(1), ..Default::default() });
//! fields.push("Temperature", &Value::Double(21.5).into());
//! let text = message.finish();
//!
//! let Message::Data(message) = Message::decode(text)? else { panic!("not a data message") };
//! assert_eq!(message.data_sets[0].fields[0].data.value, Value::Double(21.5));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod decode;
mod encode;
mod error;
mod message;
mod metadata;
mod output;
mod read_field;
mod read_value;
mod text_forms;
mod tree;
mod write_value;

pub use encode::{DataWriter, Encoder, FieldWriter, Layout};
pub use error::JsonError;
pub use message::{
    DataSetHeader, DataSetMessage, Field, Message, MetaDataMessage, NetworkHeader, NetworkMessage,
    StatusMessage, Version,
};
pub use tree::{MESSAGE_BYTES_MAX, NESTING_MAX};
