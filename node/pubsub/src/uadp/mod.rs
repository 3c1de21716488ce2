//! UADP, the binary message mapping. `None` in a header means "not on the wire".
//!
//! | To | Read with | Write with |
//! |---|---|---|
//! | handle unsecured data in one call | [`NetworkMessage::decode`] | [`NetworkMessage::encode`] |
//! | handle any message in one call | [`Message::decode`] | [`Message::encode`] |
//! | go in steps and reuse buffers | [`Envelope`], [`Payload`], [`DataSets`] | [`DataSetEncoder`], [`DatagramEncoder`] |
//!
//! ```
//! use plantmesh_pubsub::Value;
//! use plantmesh_pubsub::security::{Key, Nonce, Policy, SecurityMode};
//! use plantmesh_pubsub::uadp::*;
//!
//! let key = Key::new(Policy::Aes256Ctr, 1, &[7; 68])?;
//! let mut fields = DataSetEncoder::default();
//! fields.begin(&DataSetHeader::default());
//! fields.push_variant(&Value::Double(21.5).into());
//! fields.finish(0)?;
//! let seal = Seal::new(&key, SecurityMode::SignAndEncrypt, Nonce { prefix: *b"rand", counter: 1 });
//! let mut encoder = DatagramEncoder::default();
//! let datagram = encoder.data_sets(&NetworkHeader::default(), &[1], [fields.bytes()], Some(seal))?;
//!
//! let (mut buffer, mut messages) = (Vec::new(), Vec::new());
//! let envelope = Envelope::read(datagram)?;
//! assert_eq!(envelope.security.map(|security| security.token_id), Some(1));
//! if let Payload::DataSets(data_sets) = envelope.open(&key, &mut buffer)? {
//!     data_sets.read_all(&[], &mut messages)?;
//! }
//! assert_eq!(messages[0].fields[0].data.value, Value::Double(21.5));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod chunk;
mod data_set;
mod data_set_encoder;
mod data_set_header;
mod data_sets;
mod datagram_encoder;
mod discovery;
mod envelope;
mod message;
mod network;
mod raw;

pub use chunk::{Chunk, ChunkOf};
pub use data_set::{DataSetMessage, Field, Layout};
pub use data_set_encoder::DataSetEncoder;
pub use data_set_header::{DataSetHeader, FieldEncoding, MessageKind};
pub use data_sets::{DataSets, Slot};
pub use datagram_encoder::{DatagramEncoder, Seal};
pub use discovery::{Announced, Announcement, Probe};
pub use envelope::{Envelope, Payload};
pub use message::{Content, Message, NetworkMessage};
pub use network::{GroupHeader, NetworkHeader, SecurityHeader, WRITERS_MAX};
pub use raw::PADDING_BYTES_MAX;
