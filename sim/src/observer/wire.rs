//! Reads a published datagram as a subscriber with the right keys would.

use plantmesh_pubsub::security::Key;
use plantmesh_pubsub::uadp::{
    Announced, Announcement, ChunkOf, Content, DataSetMessage, FieldEncoding, Message, MessageKind,
};
use plantmesh_pubsub::{DataSetMetaData, StatusCode, Value};

/// What one datagram says or, with its last chunk, completes.
#[derive(Default)]
pub(super) struct Reading {
    /// The group's id and number.
    pub group: Option<(u16, u16)>,
    pub numbers: Vec<Number>,
    pub data_sets: Vec<DataSetMessage>,
    pub announced: Option<(u16, Box<DataSetMetaData>)>,
}

pub(super) struct Number {
    pub writer: u16,
    pub number: u16,
    pub is_keep_alive: bool,
    pub has_bad_field: bool,
}

/// `whole` holds the sender's earlier chunks, which arrive in order.
pub(super) fn read(datagram: &[u8], keys: &[Key], whole: &mut Vec<u8>) -> Option<Reading> {
    let message = Message::decode(datagram, keys, &[]).ok()?;
    let group = message.header.group.and_then(|it| it.writer_group_id.zip(it.sequence_number));
    let mut reading = Reading { group, ..Reading::default() };
    match message.content {
        Content::DataSets(data_sets) => {
            reading.numbers = data_sets.iter().map(number_of).collect::<Option<_>>()?;
            reading.data_sets = data_sets;
        }
        Content::Announcement(announcement) => reading.announced = meta_data_of(announcement),
        Content::Chunk(chunk) => {
            whole.truncate(chunk.offset as usize);
            whole.extend_from_slice(&chunk.data);
            let is_whole = whole.len() == chunk.total_size as usize;
            match chunk.of {
                ChunkOf::DataSet(writer) => {
                    let (number, is_keep_alive, has_bad_field) =
                        (chunk.sequence_number, false, false);
                    let number = Number { writer: writer?, number, is_keep_alive, has_bad_field };
                    reading.numbers.extend((chunk.offset == 0).then_some(number));
                    if is_whole {
                        reading.data_sets.push(DataSetMessage::decode(writer, whole, None).ok()?);
                    }
                }
                ChunkOf::Announcement if is_whole => {
                    reading.announced = meta_data_of(Announcement::decode(whole).ok()?);
                }
                ChunkOf::Announcement => {}
            }
        }
        Content::Probe(_) => return None,
    }
    Some(reading)
}

fn meta_data_of(announcement: Announcement) -> Option<(u16, Box<DataSetMetaData>)> {
    match announcement.content {
        Announced::MetaData { writer_id, meta_data, .. } => Some((writer_id, meta_data)),
        Announced::Other { .. } => None,
    }
}

fn number_of(data_set: &DataSetMessage) -> Option<Number> {
    Some(Number {
        writer: data_set.writer_id?,
        number: data_set.header.sequence_number?,
        is_keep_alive: data_set.header.kind == MessageKind::KeepAlive,
        has_bad_field: has_bad_field(data_set),
    })
}

pub(super) fn has_bad_field(data_set: &DataSetMessage) -> bool {
    let status = StatusCode(u32::from(data_set.header.status.unwrap_or(0)) << 16);
    (data_set.header.encoding == FieldEncoding::RawData && !status.is_good())
        || data_set.fields.iter().any(|field| {
            field.data.status.is_bad()
                || matches!(field.data.value, Value::StatusCode(status) if status.is_bad())
        })
}
