//! UADP, the binary message mapping. `None` in a header means "not on the wire".
//!
//! | To | Read with | Write with |
//! |---|---|---|
//! | handle unsecured data in one call | [`NetworkMessage::decode`] | [`NetworkMessage::encode`] |
//! | handle any message in one call | [`Message::decode`] | [`Message::encode`] |
//! | go in steps and reuse buffers | [`Envelope`], [`Payload`], [`DataSets`] | [`DataSetEncoder`], [`DatagramEncoder`] |

mod chunk;
mod data_set;
mod data_set_encoder;
mod data_sets;
mod datagram_encoder;
mod discovery;
mod envelope;
mod message;
mod network;
mod raw;

pub use chunk::{Chunk, ChunkOf};
pub use data_set::{DataSetHeader, DataSetMessage, Field, FieldEncoding, Layout, MessageKind};
pub use data_set_encoder::DataSetEncoder;
pub use data_sets::{DataSets, Slot};
pub use datagram_encoder::{DatagramEncoder, Seal};
pub use discovery::{Announced, Announcement, Probe};
pub use envelope::{Envelope, Payload};
pub use message::{Content, Message, NetworkMessage};
pub use network::{GroupHeader, NetworkHeader, SecurityHeader, WRITERS_MAX};
pub use raw::PADDING_BYTES_MAX;
