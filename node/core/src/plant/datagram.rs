//! How large a group's UADP messages get, as far as the plant tells.

use plantmesh_pubsub::uadp::FieldEncoding;
use plantmesh_pubsub::{BuiltInType, PublisherId};

use super::limits::NAME_CHARS_MAX;
use super::{Group, NODE_PLACEHOLDER};

/// Three flag bytes, a full group header, the count of the payload header and a timestamp.
const NETWORK_HEADER_BYTES: usize = 3 + 11 + 1 + 8;
/// The security header with its nonce, and the signature.
const SECURITY_BYTES: usize = 14 + 32;
/// Its id and size, two flag bytes, number, timestamp, status, two versions and the field count.
pub const WRITER_HEADER_BYTES: usize = 2 + 2 + 2 + 2 + 8 + 2 + 8 + 2;
/// The writer's id, the message's number, the offset, the total size and the chunk's own.
const CHUNK_HEADER_BYTES: usize = 2 + 2 + 4 + 4 + 4;
/// With less room than this, a datagram would be nearly all header.
const ROOM_MIN: usize = 64;

/// The bytes of a datagram that are left for DataSetMessages, unless they are too few.
pub fn room(publisher_id: &PublisherId, group: &Group) -> Option<usize> {
    let id_bytes = match publisher_id {
        PublisherId::Byte(_) => 1,
        PublisherId::UInt16(_) => 2,
        PublisherId::UInt32(_) => 4,
        PublisherId::UInt64(_) => 8,
        PublisherId::String(text) => {
            4 + text.len() + text.matches(NODE_PLACEHOLDER).count() * NAME_CHARS_MAX
        }
    };
    let security_bytes = if group.security.is_some() { SECURITY_BYTES } else { 0 };
    let room = group.max_message_size.checked_sub(NETWORK_HEADER_BYTES + id_bytes + security_bytes);
    room.filter(|room| *room >= ROOM_MIN)
}

/// The datagrams that DataSetMessages of these sizes take. One that fits into none goes in chunks.
pub fn count(room: usize, sizes: &[usize]) -> usize {
    let (mut count, mut left) = (0, 0);
    for &size in sizes {
        (count, left) = match size {
            _ if size <= left => (count, left - size),
            _ if size <= room => (count + 1, room - size),
            _ => (count + size.div_ceil(room - CHUNK_HEADER_BYTES), 0),
        };
    }
    count
}

/// The room to allow for a field. A Variant may turn Bad, and is then a StatusCode.
pub fn field_bytes(encoding: FieldEncoding, data_type: Option<BuiltInType>) -> usize {
    use BuiltInType::{DateTime, Double, Guid, Int64, UInt64};
    let value = match data_type {
        Some(Guid) => 16,
        Some(Int64 | UInt64 | Double | DateTime) => 8,
        _ => 4,
    };
    match encoding {
        FieldEncoding::RawData => value,
        FieldEncoding::Variant => 1 + value,
        // A mask, the Variant, a status and the source's time.
        FieldEncoding::DataValue => 1 + 1 + value + 4 + 8,
    }
}
