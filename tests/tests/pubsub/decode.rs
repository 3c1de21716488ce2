//! `plantmesh decode` on what open62541 wrote, and on other messages that users meet.

use std::fs;
use std::path::Path;

use plantmesh_tests::{Machine, Output, binary, repository};
use serde_json::{Value, json};

fn vector(name: &str) -> String {
    repository().join("node/pubsub/tests/vectors").join(name).display().to_string()
}

fn decode(file: &str, options: &[&str]) -> Output {
    Machine::loopback().plantmesh(&[&["decode", file], options].concat())
}

fn decode_bytes(bytes: impl AsRef<[u8]>, options: &[&str]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    decode(file.path().to_str().unwrap(), options)
}

fn bytes(digits: &str) -> Vec<u8> {
    hex::decode(digits.replace(' ', "")).unwrap()
}

fn items(list: &mut Value) -> &mut Vec<Value> {
    list.as_array_mut().unwrap()
}

fn values(output: &Output) -> Value {
    output.success();
    let of_one = |message: &mut Value| {
        Value::from_iter(items(&mut message["fields"]).iter().map(|field| field["value"].clone()))
    };
    items(&mut output.json::<Value>()["dataset_messages"]).iter_mut().map(of_one).collect()
}

#[test]
fn each_vector_comes_out_with_its_stated_content() {
    let mut count = 0;
    for entry in fs::read_dir(vector("")).unwrap() {
        let path = entry.unwrap().path();
        let described = serde_json::from_slice::<Value>(&fs::read(&path).unwrap());
        let Some(mut expected) = described.ok().filter(|it| it["dataset_messages"].is_array())
        else {
            continue;
        };
        count += 1;

        // Take out what the wire does not tell, and make options of it.
        let (mut key, mut types) = (String::new(), Vec::new());
        if let Some(security) = expected["security"].as_object_mut() {
            for part in ["signing_key", "encrypting_key", "key_nonce"] {
                key += security[part].take().as_str().unwrap();
            }
            security["first_counter_block"].take();
        }
        let is_uadp = path.with_extension("bin").exists();
        let has_writer_ids = !is_uadp || expected["network_message"]["payload_header"] == true;
        for message in items(&mut expected["dataset_messages"]).iter_mut().filter(|_| is_uadp) {
            if !has_writer_ids {
                message["writer_id"].take();
            }
            let is_raw = message["field_encoding"] == "RawData";
            for field in items(&mut message["fields"]) {
                field["name"].take();
                types.extend(is_raw.then(|| field["type"].as_str().unwrap().to_owned()));
            }
        }
        let types = types.join(",");
        let given = [["--key-data", &key], ["--types", &types]];
        let options = given.into_iter().filter(|[_, value]| !value.is_empty()).flatten();

        let file = path.with_extension(if is_uadp { "bin" } else { "msg.json" });
        let file = file.display().to_string();
        let actual: Value = decode(&file, &Vec::from_iter(options.chain(["--json"]))).json();
        for part in ["network_message", "security", "dataset_messages"] {
            assert_eq!(actual[part], expected[part], "{part} of {file}");
        }
    }
    assert!(count >= 27, "only {count} vectors were found");
}

#[test]
fn a_good_status_is_shown_where_the_wire_has_it() {
    let in_json = r#"{"a": {"UaType": 3, "Value": 7, "Status": {"Code": 0}},
        "b": {"UaType": 3, "Value": 7}}"#;
    for message in [bytes("01  05 0200  03 0307 00000000  01 0307"), in_json.into()] {
        let report: Value = decode_bytes(message, &["--json"]).json();
        let fields = &report["dataset_messages"][0]["fields"];
        let statuses = [0, 1].map(|place| &fields[place]["data_value"]["status"]);
        assert_eq!(json!(statuses), json!([0, null]));
    }
}

#[test]
fn a_message_that_is_marked_invalid_hides_neither_itself_nor_its_neighbours() {
    let alone = decode_bytes(bytes("41 01 0100  08 0500 0100 0101"), &["--json"]);
    let shown = &alone.json::<Value>()["dataset_messages"][0];
    assert_eq!(json!([shown["valid"], shown["sequence_number"]]), json!([false, 5]));
    assert_eq!(values(&alone), json!([[true]]));
    let before_raw = bytes("41 02 0100 0200  0300 0300  fe ffff  03 0700");
    assert_eq!(
        values(&decode_bytes(before_raw, &["--json", "--types", "Int16"])),
        json!([[], [7]])
    );
}

#[test]
fn types_are_fitted_to_raw_fields_or_refused() {
    let raw = |message, types| decode_bytes(bytes(message), &["--json", "--types", types]);
    // A raw DataSetMessage and its padding, one of Variants, and a raw one again.
    let mixed = "01  03 0700 0000  01 0100 0101  03 0800";
    for types in ["Int16", "Int16,Int16", "int16 / int16"] {
        assert_eq!(values(&raw(mixed, types)), json!([[7], [true], [8]]), "{types}");
    }
    let matrix = "01  03 02000000 01000000 0506  09";
    for types in ["Byte,Byte", "Byte[][],Byte"] {
        assert_eq!(values(&raw(matrix, types)), json!([[[5, 6], 9]]), "{types}");
    }
    raw(matrix, "Double").assert_refused(&["--types does not fit", "11 bytes"]);

    // The string's padding and the message's leave the number's place open.
    let padded = "01  03 01000000 61 0000 2a00 00";
    raw(padded, "String,UInt16").assert_refused(&["several ways", "String(2),", "String(3),"]);
    assert_eq!(values(&raw(padded, "String(3),UInt16")), json!([["a", 42]]));

    // Many of these bytes could pass for the header of another DataSetMessage.
    let every_byte = [vec![0x01, 0x03], Vec::from_iter((0..=255).cycle().take(4000))].concat();
    let long = decode_bytes(every_byte, &["--json", "--types", &["Byte"; 4000].join(",")]);
    assert_eq!(values(&long)[0].as_array().unwrap().len(), 4000);

    let guessed = decode(&vector("raw_arrays.bin"), &["--types", "Float,String,UInt16"]);
    assert!(guessed.stderr.contains("Float[],String[],UInt16"), "{}", guessed.stderr);
    assert_eq!(raw(matrix, "Real").status.code(), Some(2));
}

#[test]
fn what_cannot_be_read_is_explained() {
    let secured = vector("encrypt_aes128.bin");
    decode(&secured, &[]).assert_refused(&["encrypt_aes128.bin", "token 1", "--key-data"]);
    decode(&secured, &["--key-data", &"00".repeat(52)])
        .assert_refused(&["signature", "--key-data"]);
    decode(&secured, &["--key-data", "0011"]).assert_refused(&["2 bytes", "52", "68"]);
    decode(&vector("raw_scalars.bin"), &[]).assert_refused(&["raw fields", "--types"]);
    decode("missing.bin", &[]).assert_refused(&["cannot read missing.bin"]);
    decode("-", &[]).assert_refused(&["standard input", "empty"]);
    decode_bytes(bytes("f1 01 ba"), &[]).assert_refused(&["cut short"]);
    decode_bytes("f101ba08\n", &[]).assert_refused(&["xxd"]);
    decode_bytes(b"\xFF\xFE{\0}\0", &[]).assert_refused(&["UTF-16"]);
    decode_bytes("{\n\"a\": }", &[]).assert_refused(&["line 2"]);
}

#[test]
fn chunks_discovery_metadata_and_status_are_shown() {
    let report = |message: Vec<u8>| decode_bytes(message, &["--json"]).json::<Value>();
    let chunk = report(bytes("c1 80 01  0500  0900 04000000 10000000 02000000 abcd"));
    let expected = json!({
        "part_of": "DataSetMessage", "writer_id": 5, "sequence_number": 9, "offset": 4, "size": 2,
        "total_size": 16, "data": "abcd",
    });
    assert_eq!(chunk["chunk"], expected);
    let probe = report(bytes("91 90 04 07  00 00000000 00  01 02 01000000 0500"));
    assert_eq!(probe["probe"], json!({"type": "MetaData", "writer_ids": [5]}));

    let (no_lists, no_guid) = ("00".repeat(16), "00".repeat(16));
    let field =
        format!("01000000 54 00 0000 0b 000b ffffffff 00000000 00000000 {no_guid} 00000000");
    let announced = bytes(&format!(
        "91 90 08 07  00 00000000 00  02 0300 0500  {no_lists} 01000000 4f 00 01000000 {field} \
         {no_guid} 08000000 09000000  00000000"
    ));
    let in_json = r#"{"MessageType": "ua-metadata", "DataSetWriterId": 5, "MetaData": {"Name": "O",
        "Fields": [{"Name": "T", "BuiltInType": 11}], "ConfigurationVersion": {"MinorVersion": 9}}}"#;
    for message in [announced, in_json.into()] {
        let metadata = &report(message)["metadata"];
        let shown = ["/writer_id", "/name", "/minor_version", "/fields/0/name", "/fields/0/type"];
        let shown = json!(shown.map(|place| metadata.pointer(place)));
        assert_eq!(shown, json!([5, "O", 9, "T", "Double"]));
    }
    let status = report(r#"{"MessageType": "ua-status", "Status": 3}"#.into());
    assert_eq!(status["status"]["state"], "Error");
}

#[test]
fn people_get_names_times_and_statuses_as_harmless_text() {
    let script = r#"printf '\357\273\277' | cat - "$1" | "$0" decode -"#;
    let arguments =
        ["-c", script, &binary().display().to_string(), &vector("json_datavalue.msg.json")];
    let piped = Machine::loopback().start("decode", Path::new("sh"), &arguments).finish();
    for words in ["ValueOnly   Double  1.5", "BadNoCommunication", "2026-01-01T00:00:00.123457Z"] {
        assert!(piped.success().contains(words), "{words:?} is not in:\n{}", piped.stdout);
    }
    let bare = r#"{"a\u001b[2J\u0000": "\u001b[2J", "b": 7}"#;
    let shown = decode_bytes(bare, &["--types", "String,Int16"]);
    assert!(!shown.success().contains('\x1b') && shown.stdout.contains("Int16   7"), "{shown:?}");
}
