//! The JSON mapping on generated messages and on damaged text.
//!
//! The generators leave out what JSON cannot tell apart, such as the null array and the empty one.

use plantmesh_pubsub::json::*;
use plantmesh_pubsub::uadp::{FieldEncoding, MessageKind};
use plantmesh_pubsub::*;
use proptest::collection::vec;
use proptest::option::of as maybe;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

fn text() -> impl Strategy<Value = String> + Clone {
    let awkward = select(&["\"", "\\", "1", "-", ":", ";", "%3B", "nsu=", "{"]).prop_map_into();
    let piece = prop_oneof![any::<char>().prop_map(String::from), awkward];
    vec(piece, 0..4).prop_map(String::from_iter)
}

fn time() -> impl Strategy<Value = DateTime> {
    prop_oneof![0..2_650_467_743_990_000_000_i64, select(&[0, 1, i64::MAX])].prop_map(DateTime)
}

fn node_id() -> impl Strategy<Value = NodeId> {
    let identifier = prop_oneof![
        any::<u32>().prop_map(Identifier::Numeric),
        text().prop_map(Identifier::String),
        any::<u128>().prop_map(|id| Identifier::Guid(Guid(id))),
        vec(any::<u8>(), 0..4).prop_map(Identifier::Opaque),
    ];
    (select(&[0, 1, u16::MAX]), identifier)
        .prop_map(|(namespace, identifier)| NodeId { namespace, identifier })
}

fn name() -> impl Strategy<Value = QualifiedName> {
    (0..2_u16, text()).prop_map(|(namespace, name)| QualifiedName { namespace, name: Some(name) })
}

fn scalar() -> BoxedStrategy<Value> {
    let body = prop_oneof![
        Just(ExtensionBody::None),
        vec(any::<u8>(), 0..4).prop_map(ExtensionBody::Binary),
        text().prop_map(|text| ExtensionBody::Xml(format!("<a>{text}</a>"))),
        Just(ExtensionBody::Json(r#"{"Z":[1.50,null],"A":{"UaTypeId":"i=1"}}"#.into())),
    ];
    let expanded = (node_id(), maybe(text()), 0..2_u32).prop_map(|(id, uri, server_index)| {
        let node_id = NodeId { namespace: if uri.is_some() { 0 } else { id.namespace }, ..id };
        ExpandedNodeId { node_id, namespace_uri: uri, server_index }
    });
    let diagnostics = any::<[Option<i32>; 2]>().prop_map(|[locale, localized_text]| {
        let (inner, inner_status) = (Some(Box::default()), Some(StatusCode(7)));
        DiagnosticInfo { locale, localized_text, inner, inner_status, ..Default::default() }
    });
    prop_oneof![
        any::<bool>().prop_map(Value::Boolean),
        any::<i8>().prop_map(Value::SByte),
        any::<u8>().prop_map(Value::Byte),
        any::<i16>().prop_map(Value::Int16),
        any::<u16>().prop_map(Value::UInt16),
        any::<i32>().prop_map(Value::Int32),
        any::<u32>().prop_map(Value::UInt32),
        any::<i64>().prop_map(Value::Int64),
        any::<u64>().prop_map(Value::UInt64),
        (any::<f32>() | proptest::num::f32::INFINITE).prop_map(Value::Float),
        (any::<f64>() | proptest::num::f64::INFINITE).prop_map(Value::Double),
        text().prop_map(|text| Value::String(Some(text.into()))),
        time().prop_map(Value::DateTime),
        any::<u128>().prop_map(|id| Value::Guid(Guid(id).into())),
        vec(any::<u8>(), 0..4).prop_map(|bytes| Value::ByteString(Some(bytes.into()))),
        text().prop_map(|text| Value::XmlElement(Some(text.into()))),
        node_id().prop_map_into().prop_map(Value::NodeId),
        expanded.prop_map_into().prop_map(Value::ExpandedNodeId),
        any::<u32>().prop_map(|code| Value::StatusCode(StatusCode(code))),
        name().prop_map_into().prop_map(Value::QualifiedName),
        (maybe(text()), maybe(text()))
            .prop_map(|(locale, text)| Value::LocalizedText(LocalizedText { locale, text }.into())),
        (node_id(), body).prop_map(|(type_id, body)| {
            Value::ExtensionObject(ExtensionObject { type_id, body }.into())
        }),
        diagnostics.prop_map_into().prop_map(Value::DiagnosticInfo),
    ]
    .boxed()
}

/// An array or a matrix.
fn repeated(item: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    (item, vec(0..3_u32, 1..4)).prop_map(|(item, lengths)| {
        let item_type = item.built_in_type().filter(|_| !matches!(item, Value::Array(_)));
        let items = vec![item; lengths.iter().product::<u32>() as usize];
        let dimensions = (lengths.len() > 1).then_some(lengths);
        let array = Array::new(item_type.unwrap_or(BuiltInType::Variant), Some(items), dimensions);
        Value::Array(array.unwrap().into())
    })
}

fn value() -> impl Strategy<Value = Value> {
    let null = select(vec![Value::Null, Value::String(None), Value::ByteString(None)]);
    prop_oneof![8 => scalar(), 1 => null].prop_recursive(3, 12, 3, |inner| {
        let nested = data_value(inner.clone()).prop_map_into().prop_map(Value::DataValue);
        prop_oneof![repeated(inner), nested]
    })
}

fn data_value(value: impl Strategy<Value = Value>) -> impl Strategy<Value = DataValue> {
    (value, any::<Option<u32>>(), time(), maybe(time()), any::<[Option<u16>; 2]>()).prop_map(
        |(value, status, source_timestamp, server_timestamp, picoseconds)| DataValue {
            source_timestamp: Some(source_timestamp),
            source_picoseconds: picoseconds[0],
            server_timestamp,
            server_picoseconds: picoseconds[1],
            ..DataValue::new(value, StatusCode(status.unwrap_or(0)))
        },
    )
}

fn named(values: impl IntoIterator<Item = DataValue>, stem: &str) -> Vec<Field> {
    // Counting down shows that the order is the wire's, not the alphabet's.
    let field = |(data, number)| Field { name: format!("{stem}{number}"), data };
    values.into_iter().zip((0..9).rev()).map(field).collect()
}

prop_compose! {
    fn data_set(version: Version)(
        kind in select(&[
            MessageKind::KeyFrame, MessageKind::DeltaFrame, MessageKind::Event, MessageKind::KeepAlive,
        ]),
        (writer_id, status, as_variants) in any::<(u16, Option<u16>, bool)>(),
        [sequence_number, major_version, minor_version] in any::<[Option<u32>; 3]>(),
        (timestamp, writer_name, stem) in (maybe(time()), maybe(text()), text()),
        values in vec(data_value(value()), 0..3),
    ) -> DataSetMessage {
        let is_old = version == Version::V104;
        let kind = if is_old && kind.has_fields() { MessageKind::KeyFrame } else { kind };
        let values = values.into_iter().filter(|_| kind.has_fields());
        let fields = named(values.map(|it| if as_variants { it.value.into() } else { it }), &stem);
        let as_variants = as_variants || fields.is_empty();
        let header = DataSetHeader {
            writer_id: Some(writer_id),
            writer_name: writer_name.filter(|_| !is_old),
            encoding: if as_variants { FieldEncoding::Variant } else { FieldEncoding::DataValue },
            status: status.map(|upper| StatusCode(u32::from(upper) << 16)),
            kind, sequence_number, timestamp, major_version, minor_version,
            ..Default::default()
        };
        DataSetMessage { header, fields }
    }
}

prop_compose! {
    fn meta_data()(
        (id, key, value, words) in (node_id(), name(), value(), text()),
        (built_in_type, lengths) in (select(&BuiltInType::ALL), vec(any::<u32>(), 0..3)),
        (number, guid) in any::<(u32, u128)>(),
    ) -> DataSetMetaData {
        let description = LocalizedText { locale: None, text: Some(words.clone()) };
        let member = StructureField {
            name: words.clone(), description: description.clone(), data_type: id.clone(),
            value_rank: -1, array_dimensions: lengths.clone(), max_string_length: number,
            is_optional: true,
        };
        let choice = EnumField {
            value: -i64::from(number), display_name: description.clone(),
            description: LocalizedText::default(), name: words.clone(),
        };
        DataSetMetaData {
            namespaces: vec![words.clone()],
            structures: vec![StructureDescription {
                data_type: id.clone(), name: key.clone(), default_encoding: id.clone(),
                base_data_type: built_in_type.data_type(), structure_type: 1, fields: vec![member],
            }],
            enums: vec![EnumDescription {
                data_type: id.clone(), name: key.clone(), fields: vec![choice], built_in_type,
            }],
            simple_types: vec![SimpleTypeDescription {
                data_type: id.clone(), name: key.clone(), base_data_type: id, built_in_type,
            }],
            fields: vec![FieldMetaData {
                flags: 1, value_rank: lengths.len() as i32, array_dimensions: lengths,
                max_string_length: number, field_id: Guid(!guid),
                properties: vec![Property { key, value }],
                ..FieldMetaData::new(words.clone(), built_in_type)
            }],
            name: words, description, data_set_class_id: Guid(guid),
            version: ConfigurationVersion { major: number, minor: !number },
        }
    }
}

fn version() -> impl Strategy<Value = Version> {
    select(&[Version::V104, Version::V105])
}

fn header() -> impl Strategy<Value = NetworkHeader> {
    (maybe(text()), maybe(text()), any::<Option<u128>>()).prop_map(|(message_id, id, class)| {
        let (publisher_id, data_set_class_id) = (id.map(|id| format!("p{id}")), class.map(Guid));
        NetworkHeader { message_id, publisher_id, data_set_class_id, writer_group_name: None }
    })
}

fn message(version: Version) -> impl Strategy<Value = Message> {
    let data = (header(), vec(data_set(version), 0..3))
        .prop_map(|(header, data_sets)| Message::Data(NetworkMessage { header, data_sets }));
    let described =
        (header(), any::<Option<u16>>(), meta_data()).prop_map(|(header, id, meta_data)| {
            let (writer_id, writer_name, timestamp) = (id, None, None);
            let message = MetaDataMessage { header, writer_id, writer_name, timestamp, meta_data };
            Message::MetaData(message.into())
        });
    prop_oneof![5 => data, 1 => described]
}

fn versioned_message() -> impl Strategy<Value = (Version, Message)> {
    let both = [Version::V104, Version::V105].map(|version| (Just(version), message(version)));
    proptest::strategy::Union::new(both)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(14),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_message_survives_the_wire(
        (version, mut message) in versioned_message(),
        [network_header, single] in any::<[bool; 2]>(),
    ) {
        let layout = Layout { network_header, single, data_set_header: true };
        let text = Encoder::with_layout(version, layout).encode(&message).to_vec();
        if let Message::Data(data) = &mut message && !network_header {
            data.header = NetworkHeader::default();
        }
        prop_assert_eq!(Message::decode(&text)?, message, "{}", String::from_utf8_lossy(&text));
    }

    #[test]
    fn a_bare_payload_survives_with_its_metadata(
        version in version(),
        values in vec(prop_oneof![scalar(), repeated(scalar())], 1..4),
    ) {
        let types = DataSetMetaData::of_types(values.iter().filter_map(Value::built_in_type));
        let fields = named(values.into_iter().map(DataValue::from), "f");
        let layout = Layout { network_header: false, data_set_header: false, single: true };
        let mut encoder = Encoder::with_layout(version, layout);
        let mut message = encoder.data(&NetworkHeader::default());
        let header = DataSetHeader { encoding: FieldEncoding::RawData, ..Default::default() };
        let mut payload = message.data_set(&header);
        fields.iter().for_each(|field| payload.push(&field.name, &field.data));
        let Message::Data(read) = Message::decode_with(message.finish(), |_, _| Some(&types))? else {
            panic!("not a data message");
        };
        prop_assert_eq!(&read.data_sets[0].fields, &fields);
    }

    #[test]
    fn damaged_text_is_refused_or_can_be_written_again(
        (version, message) in versioned_message(),
        damage in vec((any::<Index>(), select(&b"0129-.e\"\\,:{}[]aU \xFF"[..])), 8),
    ) {
        let mut encoder = Encoder::new(version);
        let intact = encoder.encode(&message).to_vec();
        for (place, byte) in damage {
            let mut text = intact.clone();
            *place.get_mut(&mut text) = byte;
            if let Ok(read) = Message::decode(&text) {
                serde_json::from_slice::<serde_json::Value>(encoder.encode(&read))?;
            }
            prop_assert!(Message::decode(&intact[..place.index(intact.len())]).is_err());
        }
    }
}
