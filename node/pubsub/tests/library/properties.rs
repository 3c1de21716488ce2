//! The codec on generated messages and on damaged bytes.

use plantmesh_pubsub::uadp::*;
use plantmesh_pubsub::*;
use proptest::collection::vec;
use proptest::option::of as maybe;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..4).prop_map(String::from_iter)
}

fn time() -> impl Strategy<Value = Option<DateTime>> {
    maybe(any::<i64>().prop_map(DateTime))
}

fn node_id() -> impl Strategy<Value = NodeId> {
    let identifier = prop_oneof![
        select(&[0, 255, 256, 65_535, 65_536, u32::MAX]).prop_map(Identifier::Numeric),
        text().prop_map(Identifier::String),
        any::<u128>().prop_map(|id| Identifier::Guid(Guid(id))),
        vec(any::<u8>(), 0..4).prop_map(Identifier::Opaque),
    ];
    (select(&[0, 1, 255, 256]), identifier)
        .prop_map(|(namespace, identifier)| NodeId { namespace, identifier })
}

fn scalar() -> impl Strategy<Value = Value> {
    let body = prop_oneof![
        Just(ExtensionBody::None),
        vec(any::<u8>(), 0..4).prop_map(ExtensionBody::Binary),
        text().prop_map(ExtensionBody::Xml),
    ];
    prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Boolean),
        any::<i16>().prop_map(Value::Int16),
        any::<u64>().prop_map(Value::UInt64),
        any::<f64>().prop_map(Value::Double),
        maybe(text().prop_map_into()).prop_map(Value::String),
        maybe(vec(any::<u8>(), 0..4).prop_map_into()).prop_map(Value::ByteString),
        node_id().prop_map_into().prop_map(Value::NodeId),
        (node_id(), maybe(text()), 0..2_u32).prop_map(|(node_id, namespace_uri, server_index)| {
            Value::ExpandedNodeId(ExpandedNodeId { node_id, namespace_uri, server_index }.into())
        }),
        (maybe(text()), maybe(text()))
            .prop_map(|(locale, text)| Value::LocalizedText(LocalizedText { locale, text }.into())),
        (node_id(), body).prop_map(|(type_id, body)| {
            Value::ExtensionObject(ExtensionObject { type_id, body }.into())
        }),
        any::<[Option<i32>; 2]>().prop_map(|[locale, localized_text]| {
            let inner = Some(Box::default());
            let info = DiagnosticInfo { locale, localized_text, inner, ..Default::default() };
            Value::DiagnosticInfo(info.into())
        }),
    ]
}

fn value() -> impl Strategy<Value = Value> {
    scalar().prop_recursive(3, 12, 3, |inner| {
        let matrix = (inner.clone(), 0..3_u32, 0..3_u32).prop_map(|(item, rows, columns)| {
            let item_type = item.built_in_type().filter(|_| !matches!(item, Value::Array(_)));
            let items = vec![item; (rows * columns) as usize];
            Array::new(
                item_type.unwrap_or(BuiltInType::Variant),
                Some(items),
                Some(vec![rows, columns]),
            )
        });
        let mixed = maybe(vec(inner.clone(), 0..3))
            .prop_map(|items| Array::new(BuiltInType::Variant, items, None));
        prop_oneof![
            prop_oneof![matrix, mixed].prop_map(|array| Value::Array(array.unwrap().into())),
            data_value(inner).prop_map_into().prop_map(Value::DataValue),
        ]
    })
}

fn data_value(value: impl Strategy<Value = Value>) -> impl Strategy<Value = DataValue> {
    (value, any::<Option<u32>>(), time(), time(), any::<[Option<u16>; 2]>()).prop_map(
        |(value, status, source_timestamp, server_timestamp, picoseconds)| DataValue {
            value,
            status: StatusCode(status.unwrap_or(0)),
            source_timestamp,
            source_picoseconds: picoseconds[0],
            server_timestamp,
            server_picoseconds: picoseconds[1],
        },
    )
}

prop_compose! {
    fn data_set()(
        kind in select(&[
            MessageKind::KeyFrame, MessageKind::DeltaFrame, MessageKind::Event, MessageKind::KeepAlive,
        ]),
        encoding in select(&[FieldEncoding::Variant, FieldEncoding::DataValue]),
        [sequence_number, picoseconds, status] in any::<[Option<u16>; 3]>(),
        [major_version, minor_version] in any::<[Option<u32>; 2]>(),
        timestamp in time(),
        values in vec(data_value(value()), 0..3),
    ) -> DataSetMessage {
        let step = if kind == MessageKind::DeltaFrame { 300 } else { 1 };
        let field = |(index, data): (u16, DataValue)| match encoding {
            FieldEncoding::Variant => Field { index, data: data.value.into() },
            _ => Field { index, data },
        };
        let fields = (0..).step_by(step).zip(values).filter(|_| kind.has_fields()).map(field);
        let header = DataSetHeader {
            kind, encoding, sequence_number, timestamp, picoseconds, status, major_version,
            minor_version,
        };
        DataSetMessage { writer_id: None, header, fields: fields.collect(), undecoded: None }
    }
}

prop_compose! {
    fn message()(
        publisher_id in maybe(prop_oneof![
            any::<u8>().prop_map(PublisherId::Byte),
            any::<u16>().prop_map(PublisherId::UInt16),
            any::<u32>().prop_map(PublisherId::UInt32),
            any::<u64>().prop_map(PublisherId::UInt64),
            text().prop_map(PublisherId::String),
        ]),
        data_set_class_id in maybe(any::<u128>().prop_map(Guid)),
        group in any::<Option<([Option<u16>; 3], Option<u32>)>>(),
        timestamp in time(),
        [picoseconds, writer_id] in any::<[Option<u16>; 2]>(),
        promoted_fields in maybe(vec(scalar(), 0..3)),
        mut data_sets in vec(data_set(), 1..4),
    ) -> NetworkMessage {
        for (place, data_set) in (0..).zip(&mut data_sets) {
            data_set.writer_id = writer_id.map(|first| first.wrapping_add(place));
        }
        let group = group.map(|(numbers, group_version)| {
            let [writer_group_id, network_message_number, sequence_number] = numbers;
            GroupHeader { writer_group_id, group_version, network_message_number, sequence_number }
        });
        let header = NetworkHeader {
            publisher_id, data_set_class_id, group, timestamp, picoseconds, promoted_fields,
        };
        NetworkMessage { header, data_sets }
    }
}

/// Whatever is accepted must have a stable encoding. Bytes are compared, as NaN differs from itself.
fn check_any_bytes(bytes: &[u8]) {
    let Ok(message) = NetworkMessage::decode(bytes) else { return };
    let encoded = message.encode().unwrap();
    // Without a payload header, a message marked as not valid is written like padding.
    if message.data_sets.iter().all(|data_set| data_set.header.kind != MessageKind::Invalid) {
        assert_eq!(NetworkMessage::decode(&encoded).unwrap().encode().unwrap(), encoded);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(14),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_message_survives_the_wire(message in message()) {
        prop_assert_eq!(NetworkMessage::decode(&message.encode()?)?, message);
    }

    #[test]
    fn a_cut_message_is_never_taken_for_the_whole(message in message()) {
        let bytes = message.encode()?;
        for length in 0..bytes.len() {
            prop_assert!(NetworkMessage::decode(&bytes[..length]).ok().as_ref() != Some(&message));
        }
    }

    #[test]
    fn damage_causes_no_panic(message in message(), damage in any::<[(Index, u8); 16]>()) {
        for (place, byte) in damage {
            let mut bytes = message.encode()?;
            *place.get_mut(&mut bytes) = byte;
            check_any_bytes(&bytes);
        }
    }

    #[test]
    fn noise_causes_no_panic(noise in vec(any::<u8>(), 0..64)) {
        check_any_bytes(&noise);
        // The headers of a key frame with one field, so that the noise is read as a value.
        check_any_bytes(&[&[1, 1, 1, 0], &noise[..]].concat());
    }
}

#[test]
fn nesting_and_claimed_lengths_are_bounded() {
    const ARRAY_OF_ONE_VARIANT: &[u8] = &[0x98, 1, 0, 0, 0];
    const DATA_VALUE: &[u8] = &[23, 1];
    for level in [ARRAY_OF_ONE_VARIANT, DATA_VALUE] {
        let nested = |depth| Value::decode(&[level.repeat(depth), vec![0]].concat());
        assert!(nested(NESTING_MAX).is_ok());
        assert_eq!(nested(NESTING_MAX + 1), Err(DecodeError::TooDeep));
    }
    let diagnostics = [vec![25], vec![0x40; 60_000]].concat();
    assert_eq!(Value::decode(&diagnostics), Err(DecodeError::TooDeep));
    assert_eq!(Value::decode(&[0x86, 0xFF, 0xFF, 0xFF, 0x7F]), Err(DecodeError::Truncated));
}
