//! The JSON mapping on what other stacks write, and its own exact text.

use plantmesh_pubsub::json::*;
use plantmesh_pubsub::redundancy::PubSubState;
use plantmesh_pubsub::uadp::{FieldEncoding, MessageKind};
use plantmesh_pubsub::{BuiltInType, DataSetMetaData, DataValue, DateTime, FieldMetaData};
use plantmesh_pubsub::{StatusCode, Value};
use serde_json::{Value as Json, json};

const NEW_YEAR: DateTime = DateTime(134_116_992_000_000_000);

#[track_caller]
fn data(text: &str, described: Option<&DataSetMetaData>) -> NetworkMessage {
    match Message::decode_with(text.as_bytes(), |_, _| described).unwrap() {
        Message::Data(message) => message,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn field(text: &str, declared: Option<BuiltInType>) -> DataValue {
    let described = DataSetMetaData::of_types(declared);
    data(&format!(r#"{{"a":{text}}}"#), Some(&described)).data_sets[0].fields[0].data.clone()
}

fn refusal(text: &str) -> String {
    Message::decode(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn each_vector_of_open62541_decodes_to_its_content() {
    for name in ["json_scalars", "json_datavalue", "json_publisher_string_id"] {
        let path = |end| format!("{}/tests/vectors/{name}.{end}", env!("CARGO_MANIFEST_DIR"));
        let read = |end| std::fs::read_to_string(path(end)).unwrap();
        let expected: Json = serde_json::from_str(&read("json")).unwrap();
        let NetworkMessage { header, data_sets } = data(&read("msg.json"), None);

        let network = &expected["network_message"];
        let id = network["publisher_id"]["value"].to_string();
        assert_eq!(header.publisher_id.unwrap(), id.trim_matches('"'));
        assert_eq!(json!(header.message_id), network["message_id"]);
        let class_id = header.data_set_class_id.map(|id| id.to_string());
        assert_eq!(json!(class_id), network["dataset_class_id"]);

        let [DataSetMessage { header, fields }] = &data_sets[..] else { panic!("{data_sets:?}") };
        let ticks = |time: Option<DateTime>| time.map(|time| time.0.to_string());
        let fields = fields.iter().enumerate().map(|(index, Field { name, data })| {
            let typed = data.value.to_typed_json();
            json!({
                "index": index, "name": name, "type": typed["type"], "value": typed["value"],
                "array_dimensions": null, "max_string_length": null,
                "data_value": (header.encoding == FieldEncoding::DataValue).then(|| json!({
                    "has_value": data.value != Value::Null,
                    "status": (data.status.0 != 0).then_some(data.status.0),
                    "source_timestamp": ticks(data.source_timestamp),
                    "source_picoseconds": data.source_picoseconds,
                    "server_timestamp": ticks(data.server_timestamp),
                    "server_picoseconds": data.server_picoseconds,
                })),
            })
        });
        let actual = json!([{
            "writer_id": header.writer_id, "valid": true,
            "message_type": format!("{:?}", header.kind),
            "field_encoding": format!("{:?}", header.encoding),
            "sequence_number": header.sequence_number, "timestamp": ticks(header.timestamp),
            "picoseconds": null, "status": header.status.map(|status| status.0 >> 16),
            "major_version": header.major_version, "minor_version": header.minor_version,
            "configured_size": null, "fields": Vec::from_iter(fields),
        }]);
        assert_eq!(actual, expected["dataset_messages"], "{name}");
    }
}

#[test]
fn each_edition_is_written_in_its_own_words() {
    let written = |version, encoding| {
        let mut encoder = Encoder::new(version);
        let (message_id, publisher_id) = (Some("m".into()), Some("7".into()));
        let mut message =
            encoder.data(&NetworkHeader { message_id, publisher_id, ..<_>::default() });
        let (writer_id, sequence_number) = (Some(1), Some(70_000));
        let header = DataSetHeader { writer_id, sequence_number, encoding, ..<_>::default() };
        let mut fields = message.data_set(&header);
        let timed = DataValue { source_timestamp: Some(NEW_YEAR), ..Value::Int64(-5).into() };
        fields.push("z\"", &timed);
        fields.push("bad", &DataValue::new(Value::Null, StatusCode(0x8031_0000)));
        fields.push("unsure", &DataValue::new(Value::Float(0.1), StatusCode(0x4000_0000)));
        String::from_utf8(message.finish().to_vec()).unwrap()
    };
    let head = r#"{"MessageId":"m","MessageType":"ua-data","PublisherId":"7","Messages":[{"DataSetWriterId":1,"SequenceNumber":70000,"#;
    for (version, encoding, payload) in [
        (
            Version::V105,
            FieldEncoding::Variant,
            r#"{"z\"":{"UaType":8,"Value":"-5"},"bad":{"UaType":19,"Value":{"Code":2150694912}},"unsure":{"UaType":23,"Value":{"UaType":10,"Value":0.1,"Status":{"Code":1073741824}}}}"#,
        ),
        (
            Version::V105,
            FieldEncoding::DataValue,
            r#"{"z\"":{"UaType":8,"Value":"-5","SourceTimestamp":"2026-01-01T00:00:00Z"},"bad":{"Status":{"Code":2150694912}},"unsure":{"UaType":10,"Value":0.1,"Status":{"Code":1073741824}}}"#,
        ),
        (Version::V105, FieldEncoding::RawData, r#"{"z\"":"-5","bad":null,"unsure":0.1}"#),
        (
            Version::V104,
            FieldEncoding::DataValue,
            r#"{"z\"":{"Value":{"Type":8,"Body":"-5"},"SourceTimestamp":"2026-01-01T00:00:00Z"},"bad":{"Status":2150694912},"unsure":{"Value":{"Type":10,"Body":0.1},"Status":1073741824}}"#,
        ),
    ] {
        let kind = if version == Version::V105 { r#""MessageType":"ua-keyframe","# } else { "" };
        assert_eq!(written(version, encoding), format!(r#"{head}{kind}"Payload":{payload}}}]}}"#));
    }
}

#[test]
fn any_header_may_be_missing() {
    let payload = r#"{"b":{"UaType":6,"Value":1},"Status":true}"#;
    let data_set = format!(r#"{{"DataSetWriterId":"3","Payload":{payload}}}"#);
    for (content, writer_id) in [(payload, None), (&data_set, Some(3))] {
        for messages in [content.to_owned(), format!("[{content}]")] {
            let typed = format!(r#"{{"MessageType":"ua-data","Messages":{messages}}}"#);
            let untyped = format!("\u{FEFF}{{\"PublisherId\":7,\r\n\"Messages\":{messages}}}");
            for text in [messages, typed, untyped] {
                let [only] = &data(&text, None).data_sets[..] else { panic!("{text}") };
                let names = Vec::from_iter(only.fields.iter().map(|field| &field.name));
                assert_eq!(names, ["b", "Status"], "{text}");
                assert_eq!(only.header.writer_id, writer_id, "{text}");
            }
        }
    }
}

#[test]
fn a_header_is_read_in_each_stack_s_spelling() {
    let header = |text: &str| data(text, None).data_sets.remove(0).header;
    for status in [
        "16384",
        r#""16384""#,
        "1073741824",
        r#""1073741824""#,
        r#"{"Code":1073741824}"#,
        r#""Uncertain""#,
    ] {
        let read = header(&format!(r#"{{"SequenceNumber":4294967295,"Status":{status}}}"#));
        assert_eq!(read.status, Some(StatusCode(0x4000_0000)), "{status}");
        assert_eq!((read.kind, read.sequence_number), (MessageKind::KeepAlive, Some(u32::MAX)));
    }
    let named = header(r#"{"DataSetWriterId":"oven","MinorVersion":9,"Payload":{},"Vendor":1}"#);
    assert_eq!((named.writer_name.as_deref(), named.minor_version), (Some("oven"), Some(9)));
    assert_eq!(header(r#"{"MessageType":"ua-keyframe"}"#).kind, MessageKind::Heartbeat);
}

#[test]
fn a_value_is_read_in_every_form() {
    use BuiltInType::*;
    for (text, declared, of_type, value) in [
        (r#"{"Body":7,"Type":6}"#, Some(Double), "Int32", json!(7)),
        (r#"{"UaType":6}"#, None, "Int32", json!(0)),
        (r#"{"UaType":6,"Value":null}"#, None, "Null", json!(null)),
        (r#"{"UaType":19.0,"Value":{"Code":7.0}}"#, None, "StatusCode", json!(7)),
        (r#"{"UaType":9,"Value":7}"#, None, "UInt64", json!("7")),
        (r#"{"Body":7}"#, None, "Double", json!(7.0)),
        (r#"{"Value":7,"Status":0}"#, Some(Int16), "Int16", json!(7)),
        ("7", None, "Double", json!(7.0)),
        ("7", Some(Variant), "Double", json!(7.0)),
        ("9007199254740993", None, "Int64", json!("9007199254740993")),
        ("1.7976931348623157e308", None, "Double", json!(f64::MAX)),
        (r#""-Infinity""#, Some(Float), "Float", json!("-Infinity")),
        (r#""Running_2""#, Some(Int32), "Int32", json!(2)),
        (
            r#""2026-01-01T01:00:00+01:00""#,
            Some(DateTime),
            "DateTime",
            json!(NEW_YEAR.0.to_string()),
        ),
        (r#""hot""#, Some(LocalizedText), "LocalizedText", json!({"locale": null, "text": "hot"})),
        ("{}", Some(StatusCode), "StatusCode", json!(0)),
        (r#"{"Symbol":"BadX"}"#, Some(StatusCode), "StatusCode", json!(1_u32 << 31)),
        (r#"{"IdType":1,"Id":"x","Namespace":2}"#, Some(NodeId), "NodeId", json!("ns=2;s=x")),
        (r#""nsu=urn:far;i=1""#, Some(NodeId), "NodeId", json!("s=nsu=urn:far;i=1")),
        ("[[1,2],[3,4]]", Some(Byte), "Byte", json!([1, 2, 3, 4])),
        (r#"{"Type":3,"Body":[1,2],"Dimension":[2,1]}"#, None, "Byte", json!([1, 2])),
        (
            r#"[true,null]"#,
            None,
            "Variant",
            json!([{"type": "Boolean", "value": true}, {"type": "Null", "value": null}]),
        ),
        (
            r#"{"Type":"pump","Rate":1.50}"#,
            None,
            "ExtensionObject",
            json!({"type_id": "i=0", "body": r#"{"Type":"pump","Rate":1.50}"#}),
        ),
        (
            r#"{"UaType":22,"Value":{"X":1,"UaTypeId":"i=884"}}"#,
            None,
            "ExtensionObject",
            json!({"type_id": "i=884", "body": r#"{"X":1}"#}),
        ),
    ] {
        let read = field(text, declared).value.to_typed_json();
        assert_eq!(read, json!({"type": of_type, "value": value}), "{text}");
    }
}

#[test]
fn metadata_types_bare_values_by_name() {
    let text = r#"{"MessageType":"ua-metadata","PublisherId":"7","DataSetWriterId":"1","MetaData":{
        "Namespaces":["urn:plant"],"Name":"Oven","ConfigurationVersion":{"MajorVersion":5},"Fields":[
        {"Name":"Count","BuiltInType":5,"DataType":{"Id":5},"ValueRank":-1},
        {"Name":"Node","Description":"Where","BuiltInType":17,"DataType":"i=17","ValueRank":-1}]}}"#;
    let Ok(Message::MetaData(message)) = Message::decode(text.as_bytes()) else { panic!() };
    assert_eq!((message.writer_id, message.meta_data.version.major), (Some(1), 5));
    assert_eq!(message.meta_data.fields[0], FieldMetaData::new("Count", BuiltInType::UInt16));

    let read = data(r#"{"Node":"nsu=urn:plant;s=x","Count":3}"#, Some(&message.meta_data));
    let values = read.data_sets[0].fields.iter().map(|field| field.data.value.to_json());
    assert_eq!(Vec::from_iter(values), [json!("ns=1;s=x"), json!(3)]);
    assert_eq!(read.data_sets[0].header.encoding, FieldEncoding::RawData);
}

#[test]
fn a_status_is_read_flat_or_nested_and_written_flat() {
    let flat = r#"{"MessageType":"ua-status","PublisherId":"7","Timestamp":"2026-01-01T00:00:00Z","IsCyclic":true,"Status":2}"#;
    let nested = r#"{"MessageType":"ua-status","PublisherId":7,"ApplicationStatus":
        {"Timestamp":"2026-01-01T00:00:00.000Z","IsCyclic":true,"Status":"Operational_2"}}"#;
    for text in [flat, nested, &flat.replace(":2}", r#":"Operational"}"#)] {
        let Ok(Message::Status(status)) = Message::decode(text.as_bytes()) else {
            panic!("{text}")
        };
        assert_eq!((status.state, status.timestamp), (PubSubState::Operational, Some(NEW_YEAR)));
        assert_eq!(Encoder::new(Version::V105).status(&status), flat.as_bytes());
    }
}

#[test]
fn an_error_names_its_place() {
    for (text, error) in [
        (
            r#"{"MessageType":"ua-data","Messages":[{"Payload":{"a":{"UaType":3,"Value":[1,256]}}}]}"#,
            "/Messages/0/Payload/a/Value/1 should be a whole number from 0 to 255",
        ),
        (
            r#"{"a":{"UaType":3,"Value":[1],"Dimensions":[4294967295,2]}}"#,
            "/a/Dimensions should be lengths that multiply to the number of items",
        ),
        (r#"{"MessageType":"ua-data"}"#, "/Messages should be present"),
        (r#"{"a":{"UaType":11,"Value":[null]}}"#, "/a/Value/0 should be a number"),
        ("7", "the message should be an object or an array"),
        (r#"{"a":1,"a":2}"#, r#"not valid JSON: "a" appears twice at line 1 column 13"#),
    ] {
        assert_eq!(refusal(text), error);
    }
    assert!(refusal(r#"{"MessageType":"ua-connection"}"#).contains("not supported"));
}

#[test]
fn size_and_nesting_are_bounded() {
    let nested = |depth: usize| {
        format!(r#"{{"a":{}{}}}"#, "[1,".repeat(depth - 1) + "1", "]".repeat(depth - 1))
    };
    assert!(Message::decode(nested(NESTING_MAX).as_bytes()).is_ok());
    for depth in [NESTING_MAX + 1, 100_000] {
        assert_eq!(Message::decode(nested(depth).as_bytes()), Err(JsonError::TooDeep));
    }
    assert_eq!(Message::decode(&vec![b' '; MESSAGE_BYTES_MAX + 1]), Err(JsonError::TooLarge));
}

#[test]
fn a_bare_field_does_not_cost_its_neighbours_their_types() {
    let read = Message::decode(br#"{"a":{"UaType":3,"Value":7},"b":true}"#).unwrap();
    let written = Encoder::new(Version::V105).encode(&read).to_vec();
    let Ok(Message::Data(again)) = Message::decode(&written) else { panic!("{read:?}") };
    assert_eq!(again.data_sets[0].fields[0].data.value, Value::Byte(7));
}

#[test]
fn a_structure_with_a_reserved_member_name_stays_a_structure() {
    for name in ["UaType", "UaTypeId", "UaEncoding", "UaBody"] {
        let text = format!(r#"{{"a":{{"UaBody":{{"{name}":1,"Value":{{}}}}}}}}"#);
        let read = Message::decode(text.as_bytes()).unwrap();
        assert_eq!(Message::decode(Encoder::new(Version::V105).encode(&read)), Ok(read));
    }
}
