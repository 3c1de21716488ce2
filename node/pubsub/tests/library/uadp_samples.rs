//! Generates values and UADP messages.

use plantmesh_pubsub::security::{Key, Nonce, Policy, SecurityMode};
use plantmesh_pubsub::uadp::*;
use plantmesh_pubsub::*;
use proptest::collection::vec;
use proptest::option::of as maybe;
use proptest::prelude::*;
use proptest::sample::select;

/// One key of each policy, with the token ids 1 and 2.
pub fn keys() -> [Key; 2] {
    [(Policy::Aes128Ctr, 1), (Policy::Aes256Ctr, 2)].map(|(policy, token_id)| {
        let data = Vec::from_iter((token_id..).take(policy.key_data_bytes()));
        Key::new(policy, token_id.into(), &data).unwrap()
    })
}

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

fn name() -> impl Strategy<Value = QualifiedName> {
    (any::<u16>(), maybe(text())).prop_map(|(namespace, name)| QualifiedName { namespace, name })
}

fn localized() -> impl Strategy<Value = LocalizedText> {
    (maybe(text()), maybe(text())).prop_map(|(locale, text)| LocalizedText { locale, text })
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..4)
}

fn scalar() -> BoxedStrategy<Value> {
    let body = prop_oneof![
        Just(ExtensionBody::None),
        bytes().prop_map(ExtensionBody::Binary),
        text().prop_map(ExtensionBody::Xml),
    ];
    prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Boolean),
        any::<i8>().prop_map(Value::SByte),
        any::<u8>().prop_map(Value::Byte),
        any::<i16>().prop_map(Value::Int16),
        any::<u16>().prop_map(Value::UInt16),
        any::<i32>().prop_map(Value::Int32),
        any::<u32>().prop_map(Value::UInt32),
        any::<i64>().prop_map(Value::Int64),
        any::<f32>().prop_map(Value::Float),
        any::<i64>().prop_map(|ticks| Value::DateTime(DateTime(ticks))),
        any::<u128>().prop_map(|id| Value::Guid(Guid(id).into())),
        any::<u32>().prop_map(|code| Value::StatusCode(StatusCode(code))),
        maybe(text().prop_map_into()).prop_map(Value::XmlElement),
        name().prop_map_into().prop_map(Value::QualifiedName),
        any::<u64>().prop_map(Value::UInt64),
        any::<f64>().prop_map(Value::Double),
        maybe(text().prop_map_into()).prop_map(Value::String),
        maybe(bytes().prop_map_into()).prop_map(Value::ByteString),
        node_id().prop_map_into().prop_map(Value::NodeId),
        (node_id(), maybe(text()), 0..2_u32).prop_map(|(node_id, namespace_uri, server_index)| {
            Value::ExpandedNodeId(ExpandedNodeId { node_id, namespace_uri, server_index }.into())
        }),
        localized().prop_map_into().prop_map(Value::LocalizedText),
        (node_id(), body).prop_map(|(type_id, body)| {
            Value::ExtensionObject(ExtensionObject { type_id, body }.into())
        }),
        any::<[Option<i32>; 2]>().prop_map(|[locale, localized_text]| {
            let inner = Some(Box::default());
            let info = DiagnosticInfo { locale, localized_text, inner, ..Default::default() };
            Value::DiagnosticInfo(info.into())
        }),
    ]
    .boxed()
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
            source_timestamp,
            source_picoseconds: picoseconds[0],
            server_timestamp,
            server_picoseconds: picoseconds[1],
            ..DataValue::new(value, StatusCode(status.unwrap_or(0)))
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
    pub fn network_message()(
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

prop_compose! {
    /// A raw field with metadata that it fits, often with room to spare.
    pub fn raw_field()(
        item in scalar(),
        value_rank in select(&[FieldMetaData::ANY_RANK, FieldMetaData::SCALAR, 1, 2, 3]),
        lengths in [0..3_u32, 0..3, 0..3],
        spare_items in maybe(0..2_u32),
        max_string_length in select(&[0, 12, 20]),
    ) -> (Value, FieldMetaData) {
        let of_type = item.built_in_type().unwrap_or(BuiltInType::Variant);
        let lengths = &lengths[..value_rank.max(0) as usize];
        let limits = spare_items.iter().flat_map(|spare| lengths.iter().map(move |n| n + spare));
        let described = FieldMetaData {
            value_rank, array_dimensions: limits.collect(), max_string_length,
            ..FieldMetaData::new("", of_type)
        };
        if lengths.is_empty() {
            return (item, described);
        }
        let items = vec![item; lengths.iter().product::<u32>() as usize];
        let array = Array::new(of_type, Some(items), (value_rank > 1).then(|| lengths.into()));
        (Value::Array(array.unwrap().into()), described)
    }
}

prop_compose! {
    fn meta_data()(
        [first, second] in [text(), text()],
        [data_type, other_type] in [node_id(), node_id()],
        (name, description, value) in (name(), localized(), scalar()),
        (_, field) in raw_field(),
        (major, minor, id, flags) in any::<(u32, u32, u128, u16)>(),
        counts in [0..3_usize, 0..3, 0..3, 0..3],
    ) -> DataSetMetaData {
        let built_in_type = field.built_in_type;
        let member = StructureField {
            name: first.clone(), description: description.clone(), data_type: other_type.clone(),
            value_rank: field.value_rank, array_dimensions: field.array_dimensions.clone(),
            max_string_length: minor, is_optional: flags % 2 == 1,
        };
        let structure = StructureDescription {
            data_type: data_type.clone(), name: name.clone(), default_encoding: other_type.clone(),
            base_data_type: built_in_type.data_type(), structure_type: (flags % 5).into(),
            fields: vec![member; counts[1]],
        };
        let choice = EnumField {
            value: id as i64, display_name: description.clone(), description: Default::default(),
            name: second.clone(),
        };
        let enumeration = EnumDescription {
            data_type: data_type.clone(), name: name.clone(), fields: vec![choice; counts[2]],
            built_in_type,
        };
        let properties = vec![Property { key: name.clone(), value }; counts[0]];
        let simple =
            SimpleTypeDescription { data_type, name, base_data_type: other_type, built_in_type };
        let field =
            FieldMetaData { name: second.clone(), flags, field_id: Guid(!id), properties, ..field };
        DataSetMetaData {
            namespaces: vec![second; counts[3]],
            structures: vec![structure; counts[0]],
            enums: vec![enumeration; counts[1]],
            simple_types: vec![simple; counts[2]],
            name: first,
            description,
            fields: vec![field; counts[3]],
            data_set_class_id: Guid(id),
            version: ConfigurationVersion { major, minor },
        }
    }
}

/// Anything but DataSetMessages.
fn other_content() -> impl Strategy<Value = Content> {
    let of =
        prop_oneof![Just(ChunkOf::Announcement), any::<Option<u16>>().prop_map(ChunkOf::DataSet)];
    let chunk = (of, any::<u16>(), 0..9_u32, 0..2_u32, bytes()).prop_map(
        |(of, sequence_number, offset, after, data)| {
            let total_size = offset + data.len() as u32 + after;
            Chunk { of, sequence_number, offset, total_size, data: data.into() }
        },
    );
    let probe = prop_oneof![
        vec(any::<u16>(), 0..3).prop_map(Probe::MetaData),
        bytes().prop_map(|body| Probe::Other([vec![2], body].concat())),
    ];
    let announced = prop_oneof![
        3 => (any::<(u16, u32)>(), meta_data()).prop_map(|((writer_id, code), meta_data)| {
            Announced::MetaData { writer_id, meta_data: meta_data.into(), status: StatusCode(code) }
        }),
        1 => (3..6_u8, bytes()).prop_map(|(kind, body)| Announced::Other { kind, body }),
    ];
    prop_oneof![
        chunk.prop_map(Content::Chunk),
        probe.prop_map(Content::Probe),
        (any::<u16>(), announced).prop_map(|(sequence_number, content)| {
            Content::Announcement(Announcement { sequence_number, content })
        }),
    ]
}

prop_compose! {
    pub fn signed_message()(
        NetworkMessage { header, data_sets } in network_message(),
        other in maybe(other_content()),
        mode in select(&[SecurityMode::Sign, SecurityMode::SignAndEncrypt]),
        token_id in 1..=2_u32,
        (prefix, counter, force_key_reset) in any::<([u8; 4], u32, bool)>(),
        footer in bytes(),
    ) -> Message {
        let nonce = Nonce { prefix, counter };
        let security = Some(SecurityHeader { mode, token_id, nonce, force_key_reset });
        Message { header, security, content: other.unwrap_or(Content::DataSets(data_sets)), footer }
    }
}

pub fn unsigned_message() -> impl Strategy<Value = Message> {
    signed_message().prop_map(|signed| Message::new(signed.header, signed.content))
}
