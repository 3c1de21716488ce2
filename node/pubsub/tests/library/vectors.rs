//! The codec against datagrams that open62541 wrote.

use std::fs;
use std::path::{Path, PathBuf};

use plantmesh_pubsub::uadp::*;
use plantmesh_pubsub::{DateTime, PublisherId, Value};
use serde_json::{Value as Json, json};

fn directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/vectors")
}

#[test]
fn each_vector_decodes_to_its_content_and_encodes_to_its_bytes() {
    let paths = fs::read_dir(directory()).unwrap().map(|entry| entry.unwrap().path());
    let described: Vec<_> = paths
        .filter(|path| path.extension().unwrap() == "json" && path.with_extension("bin").exists())
        .filter(|path| {
            let text = fs::read_to_string(path).unwrap();
            !text.contains("RawData") && !text.contains("signing_key")
        })
        .collect();
    assert_eq!(described.len(), 17);
    for path in described {
        println!("{}", path.display());
        let expected: Json = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let bytes = fs::read(path.with_extension("bin")).unwrap();
        let message = NetworkMessage::decode(&bytes).unwrap();

        assert_members(network_json(&message), &expected["network_message"]);
        let data_sets = expected["dataset_messages"].as_array().unwrap();
        assert_eq!(message.data_sets.len(), data_sets.len());
        for (data_set, expected) in message.data_sets.iter().zip(data_sets) {
            assert_members(data_set_json(data_set), expected);
            let fields = expected["fields"].as_array().unwrap();
            assert_eq!(data_set.fields.len(), fields.len());
            for (field, expected) in data_set.fields.iter().zip(fields) {
                assert_members(field_json(field, data_set.header.encoding), expected);
            }
        }
        assert_eq!(hex::encode(message.encode().unwrap()), hex::encode(bytes));
    }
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

fn network_json(NetworkMessage { header, data_sets }: &NetworkMessage) -> Json {
    let publisher_id = header.publisher_id.clone().map(|id| match id {
        PublisherId::Byte(id) => Value::Byte(id),
        PublisherId::UInt16(id) => Value::UInt16(id),
        PublisherId::UInt32(id) => Value::UInt32(id),
        PublisherId::UInt64(id) => Value::UInt64(id),
        PublisherId::String(id) => Value::String(Some(id.into())),
    });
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
            "has_value": data.value != Value::Null,
            "status": (data.status.0 != 0).then_some(data.status.0),
            "source_timestamp": ticks(data.source_timestamp),
            "source_picoseconds": data.source_picoseconds,
            "server_timestamp": ticks(data.server_timestamp),
            "server_picoseconds": data.server_picoseconds,
        }),
    };
    described
}
