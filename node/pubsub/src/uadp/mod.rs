//! UADP, the binary message mapping. `None` in a header means "not on the wire".

mod data_set;
mod network;

pub use data_set::{DataSetHeader, DataSetMessage, Field, FieldEncoding, MessageKind};
pub(crate) use network::write_payload;
pub use network::{GroupHeader, NetworkHeader, NetworkMessage, WRITERS_MAX};
