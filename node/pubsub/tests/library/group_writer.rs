//! What a writer group puts on the wire.

use plantmesh_pubsub::uadp::{NetworkMessage, WRITERS_MAX};
use plantmesh_pubsub::*;

fn group(writers: usize) -> Result<GroupWriter, EncodeError> {
    GroupWriter::new(PublisherId::UInt16(1), 100, (1..=writers as u16).collect())
}

fn encode<'a>(group: &'a mut GroupWriter, data: &[DataValue]) -> Result<&'a [u8], EncodeError> {
    let sequence = |writer| 0x2_0008 + writer as u64;
    group.encode(0x1_0007, DateTime(5), sequence, |_, fields| {
        data.iter().for_each(|field| fields.push(field));
    })
}

#[test]
fn a_key_frame_has_its_ids_and_the_low_bits_of_its_numbers() {
    let expected =
        "f1 01 0100 09 6400 0700 01 0100 99 10 0800 0500000000000000 0000 0100 06 2a000000";
    let bytes = hex::encode(encode(&mut group(1).unwrap(), &[Value::Int32(42).into()]).unwrap());
    assert_eq!(bytes, expected.replace(' ', ""));
}

#[test]
fn a_field_that_is_not_good_shows_it() {
    let uncertain = DataValue::new(Value::Int32(1), StatusCode(0x4090_0000));
    let bad = DataValue::new(Value::Int32(2), StatusCode::BAD_NO_COMMUNICATION);
    let too_deep =
        (0..=NESTING_MAX).fold(Value::Null, |inner, _| Value::DataValue(Box::new(inner.into())));
    let fields = [uncertain.clone(), bad, too_deep.into(), Value::Int32(4).into()];
    let message = NetworkMessage::decode(encode(&mut group(1).unwrap(), &fields).unwrap()).unwrap();
    let sent: Vec<_> = message.data_sets[0].fields.iter().map(|f| f.data.value.clone()).collect();
    let expected = [
        Value::DataValue(uncertain.into()),
        Value::StatusCode(StatusCode::BAD_NO_COMMUNICATION),
        Value::StatusCode(StatusCode::BAD_ENCODING_LIMITS_EXCEEDED),
        Value::Int32(4),
    ];
    assert_eq!(sent, expected);
}

#[test]
fn a_group_has_up_to_255_writers_each_with_its_own_number() {
    let mut full = group(WRITERS_MAX).unwrap();
    let message = NetworkMessage::decode(encode(&mut full, &[]).unwrap()).unwrap();
    let sent = message.data_sets.iter().map(|set| (set.writer_id, set.header.sequence_number));
    assert!(sent.eq((1..=255).map(|id| (Some(id), Some(id + 7)))));
    assert_eq!(group(256).unwrap_err(), EncodeError::WriterCount(256));
    assert_eq!(group(0).unwrap_err(), EncodeError::WriterCount(0));
}

#[test]
fn a_datagram_fills_to_its_last_byte_and_the_buffer_is_reused() {
    let bytes = |length| [Value::ByteString(Some(vec![0; length].into())).into()];
    let mut group = group(1).unwrap();
    let room = DATAGRAM_BYTES_MAX - encode(&mut group, &bytes(0)).unwrap().len();
    assert_eq!(encode(&mut group, &bytes(room + 1)), Err(EncodeError::DatagramFull));
    let full = encode(&mut group, &bytes(room)).unwrap();
    assert_eq!(full.len(), DATAGRAM_BYTES_MAX);
    let buffer = full.as_ptr();
    assert_eq!(encode(&mut group, &bytes(1)).unwrap().as_ptr(), buffer);
}
