//! The codec against datagrams that open62541 wrote.

use std::fs;
use std::path::{Path, PathBuf};

use plantmesh_pubsub::security::{Key, Nonce, Policy, SecurityMode};
use plantmesh_pubsub::uadp::*;
use plantmesh_pubsub::*;
use serde_json::{Value as Json, json};

fn directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/vectors")
}

fn load(name: &str) -> (Vec<u8>, Json) {
    let file = |extension| fs::read(directory().join(name).with_extension(extension)).unwrap();
    (file("bin"), serde_json::from_slice(&file("json")).unwrap())
}

fn list(json: &Json) -> &[Json] {
    json.as_array().unwrap()
}

fn key(security: &Json) -> Option<Key> {
    let policy = security["policy_uri"].as_str()?.parse().unwrap();
    let parts = ["signing_key", "encrypting_key", "key_nonce"];
    let data = hex::decode(parts.map(|part| security[part].as_str().unwrap()).concat()).unwrap();
    Some(Key::new(policy, security["token_id"].as_u64().unwrap() as u32, &data).unwrap())
}

fn meta_data(data_set: &Json) -> DataSetMetaData {
    let field = |field: &Json| {
        let of_type = field["type"].as_str().unwrap().parse().unwrap_or(BuiltInType::Variant);
        let lengths: Option<Vec<u32>> =
            serde_json::from_value(field["array_dimensions"].clone()).unwrap();
        FieldMetaData {
            value_rank: lengths.as_ref().map_or(FieldMetaData::SCALAR, |all| all.len() as i32),
            array_dimensions: lengths.unwrap_or_default(),
            max_string_length: field["max_string_length"].as_u64().unwrap_or(0) as u32,
            ..FieldMetaData::new("", of_type)
        }
    };
    let fields = list(&data_set["fields"]).iter().map(field).collect();
    DataSetMetaData { fields, ..Default::default() }
}

#[test]
fn each_vector_decodes_to_its_content_and_encodes_to_its_bytes() {
    let paths = fs::read_dir(directory()).unwrap().map(|entry| entry.unwrap().path());
    let datagrams: Vec<_> = paths.filter(|path| path.extension().unwrap() == "bin").collect();
    assert_eq!(datagrams.len(), 24);
    for path in datagrams {
        println!("{}", path.display());
        let (bytes, expected) = load(path.file_stem().unwrap().to_str().unwrap());
        let described = list(&expected["dataset_messages"]);
        let keys = Vec::from_iter(key(&expected["security"]));
        let meta_data = Vec::from_iter(described.iter().map(meta_data));
        let layouts = Vec::from_iter(described.iter().zip(&meta_data).map(|(set, meta_data)| {
            let configured_size = set["configured_size"].as_u64().unwrap_or(0) as u16;
            Layout { configured_size, ..meta_data.into() }
        }));
        let message = Message::decode(&bytes, &keys, &layouts).unwrap();
        let Content::DataSets(data_sets) = &message.content else { panic!("{message:?}") };

        assert_members(network_json(&message.header, data_sets), &expected["network_message"]);
        assert_eq!(message.security.is_some(), !expected["security"].is_null());
        if let Some(SecurityHeader { mode, token_id, nonce, .. }) = message.security {
            let security = json!({
                "mode": format!("{mode:?}"),
                "token_id": token_id,
                "message_nonce": hex::encode(nonce.to_bytes()),
                "payload_offset": Envelope::read(&bytes).unwrap().payload_offset(),
            });
            assert_members(security, &expected["security"]);
        }
        assert_eq!(data_sets.len(), described.len());
        for (data_set, expected) in data_sets.iter().zip(described) {
            assert_members(data_set_json(data_set), expected);
            assert_eq!(data_set.fields.len(), list(&expected["fields"]).len());
            for (field, expected) in data_set.fields.iter().zip(list(&expected["fields"])) {
                assert_members(field_json(field, data_set.header.encoding), expected);
            }
        }
        assert_eq!(hex::encode(message.encode(&keys, &layouts).unwrap()), hex::encode(bytes));
    }
}

#[test]
fn raw_fields_without_their_types_still_give_the_headers_and_the_same_bytes() {
    for name in ["raw_scalars", "raw_arrays", "raw_padded", "fixed_layout"] {
        let (bytes, expected) = load(name);
        let message = NetworkMessage::decode(&bytes).unwrap();
        let [first] = &message.data_sets[..] else { panic!("{message:?}") };
        let network = network_json(&message.header, &message.data_sets);
        assert_members(network, &expected["network_message"]);
        assert_members(data_set_json(first), &expected["dataset_messages"][0]);
        assert!(first.fields.is_empty() && bytes.ends_with(first.undecoded.as_ref().unwrap()));
        assert_eq!(message.encode().unwrap(), bytes);
    }
}

#[test]
fn a_data_value_keeps_the_defaults_that_its_sender_spelled_out() {
    // An empty Variant, a Good status, both, and neither.
    let bytes = hex::decode(["01050400", "0100", "0200000000", "030000000000", "00"].concat());
    let bytes = bytes.unwrap();
    let message = NetworkMessage::decode(&bytes).unwrap();
    let fields = &message.data_sets[0].fields;
    let stated = fields.iter().map(|it| (it.data.stated_value(), it.data.stated_status()));
    let (null, good) = (Some(&Value::Null), Some(StatusCode::GOOD));
    assert_eq!(Vec::from_iter(stated), [(null, None), (None, good), (null, good), (None, None)]);
    assert!(fields.iter().all(|field| field.data == DataValue::default()));
    assert_eq!(message.encode().unwrap(), bytes);
}

/// These bytes were computed from the specification, by other means than this library.
#[test]
fn a_worked_example_is_secured_to_the_same_bytes() {
    let plain = hex::decode("f101010009640007000101000907000100062a000000").unwrap();
    let secured = concat!(
        "f11101000964000700010100030100000008aabbccdd01000000",
        "ead5cf83ab34323589bf",
        "da33d4ff8d867e9e663f5a0dcac92d889ca3cb91860842d0407b2b3a23988347",
    );
    let keys = [Key::new(Policy::Aes128Ctr, 1, &Vec::from_iter(0..52)).unwrap()];
    let security = Some(SecurityHeader {
        mode: SecurityMode::SignAndEncrypt,
        token_id: 1,
        nonce: Nonce { prefix: [0xAA, 0xBB, 0xCC, 0xDD], counter: 1 },
        force_key_reset: false,
    });
    let message = Message { security, ..Message::decode(&plain, &[], &[]).unwrap() };
    assert_eq!(hex::encode(message.encode(&keys, &[]).unwrap()), secured);
    assert_eq!(Message::decode(&hex::decode(secured).unwrap(), &keys, &[]), Ok(message));
}

/// A description also holds what the wire does not tell, such as names.
fn assert_members(actual: Json, expected: &Json) {
    for (name, value) in actual.as_object().unwrap() {
        assert_eq!(Some(value), expected.get(name), "{name}");
    }
}

fn ticks(time: Option<DateTime>) -> Option<String> {
    time.map(|time| time.0.to_string())
}

fn network_json(header: &NetworkHeader, data_sets: &[DataSetMessage]) -> Json {
    let publisher_id = header.publisher_id.as_ref().map(Value::from);
    let group = header.group.unwrap_or_default();
    let promoted = header.promoted_fields.as_ref();
    json!({
        "publisher_id": publisher_id.as_ref().map(Value::to_typed_json),
        "dataset_class_id": header.data_set_class_id.map(|id| id.to_string()),
        "group_header": header.group.is_some(),
        "writer_group_id": group.writer_group_id,
        "group_version": group.group_version,
        "network_message_number": group.network_message_number,
        "sequence_number": group.sequence_number,
        "payload_header": data_sets[0].writer_id.is_some(),
        "timestamp": ticks(header.timestamp),
        "picoseconds": header.picoseconds,
        "promoted_fields": promoted.map(|all| Json::from_iter(all.iter().map(Value::to_typed_json))),
    })
}

fn data_set_json(DataSetMessage { writer_id, header, .. }: &DataSetMessage) -> Json {
    let kind = match header.kind {
        MessageKind::Heartbeat => MessageKind::KeyFrame,
        kind => kind,
    };
    let mut described = json!({
        "valid": kind != MessageKind::Invalid,
        "message_type": format!("{kind:?}"),
        "field_encoding": format!("{:?}", header.encoding),
        "sequence_number": header.sequence_number,
        "timestamp": ticks(header.timestamp),
        "picoseconds": header.picoseconds,
        "status": header.status,
        "major_version": header.major_version,
        "minor_version": header.minor_version,
    });
    if let Some(id) = writer_id {
        described["writer_id"] = json!(id);
    }
    described
}

fn field_json(Field { index, data }: &Field, encoding: FieldEncoding) -> Json {
    let mut described = data.value.to_typed_json();
    described["index"] = json!(index);
    described["array_dimensions"] = match &data.value {
        Value::Array(array) if let Some(dimensions) = array.dimensions() => json!(dimensions),
        Value::Array(array) => json!([array.items().unwrap().len()]),
        _ => Json::Null,
    };
    described["data_value"] = match encoding {
        FieldEncoding::Variant | FieldEncoding::RawData => Json::Null,
        FieldEncoding::DataValue => json!({
            "has_value": data.stated_value().is_some(),
            "status": data.stated_status().map(|status| status.0),
            "source_timestamp": ticks(data.source_timestamp),
            "source_picoseconds": data.source_picoseconds,
            "server_timestamp": ticks(data.server_timestamp),
            "server_picoseconds": data.server_picoseconds,
        }),
    };
    described
}
