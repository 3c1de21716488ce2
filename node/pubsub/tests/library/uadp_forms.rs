//! Parts of UADP that open62541 does not send, against bytes spelled out from the specification.

use std::num::NonZeroUsize;

use plantmesh_pubsub::DecodeError::{BadSignature, Malformed, NoKey, Truncated, Unsupported};
use plantmesh_pubsub::security::{Key, Nonce, Policy, SecurityMode};
use plantmesh_pubsub::uadp::*;
use plantmesh_pubsub::*;

use crate::uadp_samples::keys;

fn bytes(spaced_hex: &str) -> Vec<u8> {
    hex::decode(String::from_iter(spaced_hex.split_whitespace())).unwrap()
}

fn decode(spaced_hex: &str) -> Result<Message, DecodeError> {
    Message::decode(&bytes(spaced_hex), &[], &[])
}

fn from_publisher_7(content: Content) -> Message {
    let publisher_id = Some(PublisherId::UInt16(7));
    Message::new(NetworkHeader { publisher_id, ..Default::default() }, content)
}

#[track_caller]
fn assert_wire(content: Content, spaced_hex: &str) {
    let message = from_publisher_7(content);
    assert_eq!(hex::encode(message.encode(&[], &[]).unwrap()), hex::encode(bytes(spaced_hex)));
    assert_eq!(decode(spaced_hex), Ok(message));
}

fn array(item_type: BuiltInType, items: &[Value], dimensions: Option<Vec<u32>>) -> Value {
    Value::Array(Array::new(item_type, Some(items.into()), dimensions).unwrap().into())
}

fn limited(of_type: BuiltInType, dimensions: &[u32], max_string_length: u32) -> FieldMetaData {
    let value_rank = if dimensions.is_empty() { -1 } else { dimensions.len() as i32 };
    let (array_dimensions, plain) = (dimensions.into(), FieldMetaData::new("", of_type));
    FieldMetaData { value_rank, array_dimensions, max_string_length, ..plain }
}

#[test]
fn a_chunk_has_one_writer_id_and_its_place_in_the_whole() {
    let pieces = |of| Chunk::split(of, 9, b"abcde", NonZeroUsize::new(3).unwrap()).unwrap();
    let last = |of| Content::Chunk(pieces(of).last().unwrap());
    let payload = "0900 03000000 05000000 02000000 6465";
    assert_wire(last(ChunkOf::DataSet(Some(5))), &format!("d1 81 01 0700 0500 {payload}"));
    assert_wire(last(ChunkOf::Announcement), &format!("91 91 09 0700 00 00000000 00 {payload}"));
    let beyond = decode("d1 81 01 0700 0500 0900 ffffffff 05000000 02000000 6465");
    assert_eq!(beyond, Err(Malformed("a chunk ends beyond its total size")));
}

#[test]
fn discovery_has_an_empty_security_header_and_is_also_read_without() {
    let probe = Content::Probe(Probe::MetaData(vec![1, 2]));
    assert_wire(probe.clone(), "91 91 04 0700 00 00000000 00  01 02 02000000 0100 0200");
    assert_eq!(decode("91 81 04 0700  01 02 02000000 0100 0200"), Ok(from_publisher_7(probe)));
}

#[test]
fn an_announcement_has_its_type_descriptions_before_its_fields() {
    let id = |number| NodeId { namespace: 0, identifier: Identifier::Numeric(number) };
    let name = |text: &str| QualifiedName { namespace: 1, name: Some(text.into()) };
    let text = |text: &str| LocalizedText { locale: None, text: Some(text.into()) };
    let meta_data = DataSetMetaData {
        namespaces: vec!["u".into()],
        structures: vec![StructureDescription {
            data_type: id(0xA1),
            name: name("S"),
            default_encoding: id(0xA2),
            base_data_type: id(22),
            structure_type: 1,
            fields: vec![StructureField {
                name: "m".into(),
                description: LocalizedText::default(),
                data_type: id(12),
                value_rank: 1,
                array_dimensions: vec![4],
                max_string_length: 8,
                is_optional: true,
            }],
        }],
        enums: vec![EnumDescription {
            data_type: id(0xB1),
            name: name("E"),
            fields: vec![EnumField {
                value: 3,
                display_name: text("d"),
                description: LocalizedText::default(),
                name: "e".into(),
            }],
            built_in_type: BuiltInType::Int32,
        }],
        simple_types: vec![SimpleTypeDescription {
            data_type: id(0xC1),
            name: name("T"),
            base_data_type: id(10),
            built_in_type: BuiltInType::Float,
        }],
        name: "N".into(),
        description: text("D"),
        fields: vec![FieldMetaData {
            flags: FieldMetaData::PROMOTED,
            properties: vec![Property { key: name("p"), value: Value::Byte(9) }],
            ..FieldMetaData::new("f", BuiltInType::Double)
        }],
        data_set_class_id: Guid(1),
        version: ConfigurationVersion { major: 2, minor: 3 },
    };
    let content =
        Announced::MetaData { writer_id: 5, meta_data: meta_data.into(), status: StatusCode::GOOD };
    assert_wire(
        Content::Announcement(Announcement { sequence_number: 4, content }),
        "91 91 08 0700 00 00000000 00  02 0400 0500
         01000000 0100000075
         01000000 00a1 0100 0100000053 00a2 0016 01000000
             01000000 010000006d 00 000c 01000000 01000000 04000000 08000000 01
         01000000 00b1 0100 0100000045  01000000 0300000000000000 02 0100000064 00 0100000065  06
         01000000 00c1 0100 0100000054 000a 0a
         010000004e 02 0100000044
         01000000 0100000066 00 0100 0b 000b ffffffff 00000000 00000000
             00000000000000000000000000000000 01000000 0100 0100000070 0309
         00000000000000000000000000000001 02000000 03000000  00000000",
    );
}

#[test]
fn raw_strings_and_arrays_are_padded_to_their_limits() {
    use BuiltInType::{Byte, String, UInt16};
    let text = |text: &str| Value::String(Some(text.into()));
    let matrix = array(Byte, &[Value::Byte(1), Value::Byte(2)], Some(vec![1, 2]));
    for (value, field, wire) in [
        (Value::String(None), limited(String, &[], 2), "ffffffff 0000"),
        (
            array(UInt16, &[Value::UInt16(1)], None),
            limited(UInt16, &[3], 0),
            "01000000 0100 00000000",
        ),
        (
            array(String, &[text("a")], None),
            limited(String, &[2], 2),
            "01000000 01000000 6100 000000000000",
        ),
        (matrix, limited(Byte, &[2, 2], 0), "01000000 02000000 0102 0000"),
    ] {
        let wire = bytes(wire);
        assert_eq!(field.read_raw(&wire), Ok((value.clone(), wire.len())));
        assert_eq!(
            raw_message(&[(value.into(), field)]).unwrap(),
            [&[0x13, 0, 0], &wire[..]].concat()
        );
    }
}

fn raw_message(fields: &[(DataValue, FieldMetaData)]) -> Result<Vec<u8>, EncodeError> {
    let mut encoder = DataSetEncoder::default();
    let encoding = FieldEncoding::RawData;
    encoder.begin(&DataSetHeader { encoding, status: Some(0), ..Default::default() });
    fields.iter().for_each(|(data, described)| encoder.push_raw(data, described));
    encoder.finish(0).map(|_| encoder.bytes().into())
}

#[test]
fn a_raw_field_that_is_bad_or_does_not_fit_becomes_its_default_and_shows_in_the_status() {
    let byte = |status| {
        (DataValue::new(Value::Byte(5), StatusCode(status)), limited(BuiltInType::Byte, &[], 0))
    };
    let long = (Value::String(Some("abc".into())).into(), limited(BuiltInType::String, &[], 2));
    let mistyped = (Value::Byte(5).into(), limited(BuiltInType::Int16, &[1], 0));
    for (fields, wire) in [
        ([byte(0), byte(0x4000_0000)], "13 0040 05 05"),
        ([byte(0), byte(0x8000_0000)], "13 9540 05 00"),
        ([long, mistyped], "13 0080 000000000000 000000000000"),
    ] {
        assert_eq!(raw_message(&fields), Ok(bytes(wire)));
    }
}

#[test]
fn what_metadata_or_a_sender_claims_costs_no_memory() {
    let huge = limited(BuiltInType::String, &[u32::MAX; 3], u32::MAX);
    assert_eq!(huge.read_raw(&bytes("ffffff7f ffffff7f ffffff7f 00000000")), Err(Truncated));
    let rank = FieldMetaData { value_rank: i32::MAX, ..huge.clone() };
    assert_eq!(rank.read_raw(&[0; 64]), Err(Truncated));
    assert!(matches!(raw_message(&[(DataValue::default(), huge)]), Err(EncodeError::TooLong(_))));

    let mut message = NetworkMessage::default();
    assert_eq!(message.decode_from(&bytes("01 01 ffff 00"), &[]), Err(Truncated));
    assert_eq!(message.data_sets[0].fields.capacity(), 0);
    message.decode_from(&[bytes("01 01 00f0"), vec![0; 0xF000]].concat(), &[]).unwrap();
    message.decode_from(&bytes("01 01 0100 00"), &[]).unwrap();
    assert!(message.data_sets[0].fields.capacity() <= 1024);
}

#[test]
fn a_message_that_is_not_valid_or_is_malformed_does_not_spoil_its_neighbour() {
    let invalid = bytes("41 02 0100 0200 0300 0400  08 ffff  01 0100 00");
    let message = NetworkMessage::decode(&invalid).unwrap();
    let kinds = Vec::from_iter(message.data_sets.iter().map(|data_set| data_set.header.kind));
    assert_eq!(kinds, [MessageKind::Invalid, MessageKind::KeyFrame]);
    assert_eq!(message.encode(), Ok(invalid));

    let malformed = bytes("41 02 0100 0200 0300 0400  01 ffff  01 0100 00");
    let payload = Envelope::read(&malformed).unwrap().unverified();
    let Ok(Payload::DataSets(mut data_sets)) = payload else { panic!("{payload:?}") };
    let mut read = DataSetMessage::default();
    assert_eq!(data_sets.read_next(None, &mut read), Err(Truncated));
    assert_eq!(data_sets.read_next(None, &mut read), Ok(()));
    assert_eq!((&read, data_sets.peek()), (&message.data_sets[1], None));
}

#[test]
fn a_message_that_no_reader_could_read_is_not_written() {
    let with = |kind, encoding| {
        let header = DataSetHeader { kind, encoding, ..Default::default() };
        DataSetMessage { header, ..Default::default() }
    };
    for data_sets in [
        vec![with(MessageKind::Heartbeat, FieldEncoding::Variant); 2],
        vec![with(MessageKind::DeltaFrame, FieldEncoding::RawData)],
        vec![with(MessageKind::KeyFrame, FieldEncoding::RawData)],
    ] {
        let message = NetworkMessage { data_sets, ..Default::default() };
        assert!(matches!(message.encode(), Err(EncodeError::Inconsistent(_))), "{message:?}");
    }
    let layout = Layout { writer_id: None, meta_data: &Default::default(), configured_size: 2 };
    let too_long = EncodeError::ExceedsConfiguredSize { bytes: 3, configured_size: 2 };
    assert_eq!(DataSetMessage::default().encode(Some(layout)), Err(too_long));
    let heartbeat = with(MessageKind::Heartbeat, FieldEncoding::RawData);
    assert!(matches!(heartbeat.encode(Some(layout)), Err(EncodeError::Inconsistent(_))));
}

#[test]
fn the_footer_and_the_key_reset_are_under_the_signature() {
    let keys = keys();
    let seal = Seal::new(&keys[0], SecurityMode::Sign, Nonce { prefix: *b"abcd", counter: 2 });
    let seal = Some(Seal { force_key_reset: true, footer: b"xy", ..seal });
    let mut encoder = DatagramEncoder::default();
    let datagram = encoder.data_sets(&NetworkHeader::default(), &[], [&[1][..]], seal).unwrap();
    let signed = bytes("81 10  0d 01000000 08 61626364 02000000 0200  01  7879");
    assert_eq!(datagram[..datagram.len() - 32], signed);
    assert_eq!(Message::decode(datagram, &keys, &[]).unwrap().footer, b"xy");

    let other = Key::new(Policy::Aes128Ctr, 1, &[0; 52]).unwrap();
    assert_eq!(Message::decode(datagram, &[other], &[]), Err(BadSignature));
    assert_eq!(Message::decode(datagram, &keys[1..], &[]), Err(NoKey(1)));
    assert_eq!(NetworkMessage::decode(datagram), Err(NoKey(1)));
}

#[test]
fn what_is_reserved_or_lacking_is_refused_by_name() {
    for (wire, error) in [
        ("81 10 02 01000000 00", Malformed("it is encrypted but not signed")),
        ("81 10 10 01000000 00", Malformed("a reserved flag is set")),
        ("81 80 0c", Malformed("its message type is reserved")),
        ("01 83 01 0000", Malformed("only a key frame can have raw fields")),
        ("81 80 20", Unsupported("action messages")),
        (
            "81 10 01 01000000 0c 000000000000000000000000",
            Unsupported("nonces of another length than the standard's 8 bytes"),
        ),
    ] {
        assert_eq!(decode(wire), Err(error), "{wire}");
    }
}

#[test]
fn a_key_takes_only_its_policy_s_length_and_never_shows_itself() {
    for name in ["aes128-ctr", "pubsub-aes128-ctr", Policy::Aes128Ctr.uri()] {
        assert_eq!(name.parse(), Ok(Policy::Aes128Ctr));
    }
    let error = Key::new(Policy::Aes256Ctr, 1, &[0; 76]).unwrap_err().to_string();
    assert!(error.contains("68 bytes") && error.contains("has 76"), "{error}");
    assert_eq!(format!("{:?}", keys()[1]), "Key { token_id: 2, policy: Aes256Ctr, .. }");
}
