//! How large a group's UADP message gets, as far as the plant tells.

use plantmesh_pubsub::{BuiltInType, PublisherId};

/// Two flag bytes, a full group header, the count of the payload header and a timestamp.
const NETWORK_HEADER_BYTES: usize = 2 + 11 + 1 + 8;
/// Its id and size, two flag bytes, number, timestamp, status, two versions and the field count.
const WRITER_HEADER_BYTES: usize = 2 + 2 + 2 + 2 + 8 + 2 + 8 + 2;

/// The bytes around the fields, with room for every optional header of an unsecured message.
pub fn header_bytes(publisher_id: &PublisherId, writer_count: usize) -> usize {
    let id_bytes = match publisher_id {
        PublisherId::Byte(_) => 1,
        PublisherId::UInt16(_) => 2,
        PublisherId::UInt32(_) => 4,
        PublisherId::UInt64(_) => 8,
        PublisherId::String(text) => 4 + text.len(),
    };
    NETWORK_HEADER_BYTES + id_bytes + writer_count * WRITER_HEADER_BYTES
}

/// The room that a Variant field is sure to need. Any field may turn Bad, and is then a StatusCode.
pub fn field_bytes(data_type: Option<BuiltInType>) -> usize {
    use BuiltInType::{DateTime, Double, Guid, Int64, UInt64};
    1 + match data_type {
        Some(Guid) => 16,
        Some(Int64 | UInt64 | Double | DateTime) => 8,
        _ => 4,
    }
}
