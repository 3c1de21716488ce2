//! `plantmesh subscribe`.

use std::net::UdpSocket;
use std::num::NonZeroUsize;
use std::time::Duration;

use plantmesh_pubsub::security::{Key, Nonce, Policy, SecurityMode};
use plantmesh_pubsub::uadp::{
    Announced, Announcement, Chunk, ChunkOf, Content, DataSetHeader, DataSetMessage, Field,
    FieldEncoding, Message, MessageKind, NetworkHeader, Probe, SecurityHeader,
};
use plantmesh_pubsub::{
    BuiltInType, DataSetMetaData, FieldMetaData, PublisherId, StatusCode, Value as Variant,
};
use plantmesh_tests::{Machine, Node, Output, Port, Process, wait_for, wait_until};
use serde_json::{Value, json};

/// The command, and a socket that plays the publisher.
struct Session {
    process: Process,
    socket: UdpSocket,
    url: String,
    _port: Port,
}

impl Session {
    /// It ends after `count` messages.
    fn start(count: &str, flags: &[&str]) -> Self {
        let port = Port::reserve();
        let url = format!("opc.udp://127.0.0.1:{}", port.number);
        // With this keep-alive time, no stall of the test resets the numbering.
        let keep_alive = ["--keep-alive", "1h"];
        let keep_alive = if flags.contains(&keep_alive[0]) { &[][..] } else { &keep_alive };
        let arguments = [&["subscribe", &url, "--count", count], keep_alive, flags].concat();
        let process = Machine::loopback().start_plantmesh("subscribe", &arguments);
        wait_until("it to listen", || process.log().contains("Listening"));
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(("127.0.0.1", port.number)).unwrap();
        Self { process, socket, url, _port: port }
    }

    fn send(&self, datagrams: impl IntoIterator<Item = Vec<u8>>) {
        datagrams.into_iter().for_each(|datagram| _ = self.socket.send(&datagram).unwrap());
    }
}

/// From a publisher whose name would clear a terminal.
fn message(content: Content) -> Message {
    let publisher_id = Some(PublisherId::String("a\x1b[2J".into()));
    Message::new(NetworkHeader { publisher_id, ..Default::default() }, content)
}

fn data_set(kind: MessageKind, number: u16, fields: &[(u16, Variant)]) -> DataSetMessage {
    let field =
        |(index, value): &(u16, Variant)| Field { index: *index, data: value.clone().into() };
    DataSetMessage {
        writer_id: Some(1),
        header: DataSetHeader { kind, sequence_number: Some(number), ..Default::default() },
        fields: fields.iter().map(field).collect(),
        undecoded: None,
    }
}

fn plain(data_set: DataSetMessage) -> Vec<u8> {
    message(Content::DataSets(vec![data_set])).encode(&[], &[]).unwrap()
}

/// An Int16 of -2 and a Boolean.
fn raw(number: u16) -> Vec<u8> {
    let mut raw = data_set(MessageKind::KeyFrame, number, &[]);
    (raw.header.encoding, raw.undecoded) = (FieldEncoding::RawData, Some(vec![0xfe, 0xff, 1]));
    plain(raw)
}

fn secured(key: &Key, counter: u32) -> Vec<u8> {
    let frame = data_set(MessageKind::KeyFrame, counter as u16, &[(0, Variant::UInt32(counter))]);
    let security = Some(SecurityHeader {
        mode: SecurityMode::SignAndEncrypt,
        token_id: key.token_id(),
        nonce: Nonce { prefix: [0; 4], counter },
        force_key_reset: false,
    });
    let message = Message { security, ..message(Content::DataSets(vec![frame])) };
    message.encode(std::slice::from_ref(key), &[]).unwrap()
}

#[track_caller]
fn assert_shown(text: &str, phrases: &[&str]) {
    for words in phrases {
        assert!(text.contains(words), "{words:?} is not in:\n{text}");
    }
    assert!(!text.contains('\x1b'), "{text}");
}

/// Publisher 2234, group 100, writer 1, and one Int32 field that holds 42.
fn datagram(sequence: u16) -> Vec<u8> {
    let [low, high] = sequence.to_le_bytes();
    let network_header = [0xf1, 0x01, 0xba, 0x08, 0x09, 100, 0, low, high, 1, 1, 0];
    let data_set = [0x09, low, high, 1, 0, 0x06, 42, 0, 0, 0];
    [&network_header[..], &data_set].concat()
}

/// Sends it a wrap, a gap of three, a duplicate and a datagram that is cut short.
fn subscribe_to_a_flawed_stream(flags: &[&str]) -> Output {
    let session = Session::start("5", flags);
    let mut datagrams = [65535, 0, 4, 4, 5].map(datagram).to_vec();
    datagrams.insert(1, datagram(9)[..8].to_vec());
    session.send(datagrams);
    session.process.finish()
}

#[test]
fn gaps_and_duplicates_are_shown() {
    let output = subscribe_to_a_flawed_stream(&[]);
    assert_shown(output.success(), &["2234", "42", "gap of 3", "duplicate from", "cannot decode"]);
}

#[test]
fn gaps_and_duplicates_are_counted() {
    let summary: Value = subscribe_to_a_flawed_stream(&["--json"]).json();
    assert_eq!([&summary["messages"], &summary["undecodable"]], [5, 1]);
    let writer = &summary["writers"][0];
    let counts = ["accepted", "gaps", "skipped", "duplicates", "old"].map(|name| &writer[name]);
    assert_eq!(json!(counts), json!([4, 1, 3, 1, 0]), "{summary}");
}

#[test]
fn it_ends_in_time_and_says_that_nothing_arrived() {
    let port = Port::reserve();
    let url = format!("opc.udp://127.0.0.1:{}", port.number);
    let output = Machine::loopback().plantmesh(&["subscribe", &url, "--for", "100ms"]);
    assert!(output.success().contains("Nothing arrived"), "{output:?}");
}

#[test]
fn a_silence_is_shown_and_lets_the_numbering_start_afresh() {
    let session = Session::start("2", &["--keep-alive", "1ms", "--json"]);
    session.send([datagram(9)]);
    wait_until("the silence to be noticed", || session.process.log().contains("silent for"));
    let second = Machine::loopback().plantmesh(&["subscribe", &session.url]);
    second.assert_refused(&["has the port"]);
    session.send([datagram(0)]);
    assert_eq!(session.process.finish().json::<Value>()["writers"][0]["resets"], 1);
}

#[test]
fn a_probe_brings_names_and_types_for_raw_fields_chunks_deltas_and_events() {
    let session = Session::start("6", &["--probe", "--interface", "lo", "--json"]);
    session.send([raw(1)]);
    let mut buffer = [0; 100];
    session.socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let length = session.socket.recv(&mut buffer).unwrap();
    let probe = message(Content::Probe(Probe::MetaData(vec![1])));
    assert_eq!(Message::decode(&buffer[..length], &[], &[]), Ok(probe));

    let fields = [("Level", BuiltInType::Int16), ("Open\x1b", BuiltInType::Boolean)];
    let fields = fields.map(|(name, of_type)| FieldMetaData::new(name, of_type)).into();
    let meta_data = DataSetMetaData { name: "Tank".into(), fields, ..Default::default() }.into();
    let content = Announced::MetaData { writer_id: 1, meta_data, status: StatusCode::GOOD };
    let answer = message(Content::Announcement(Announcement { sequence_number: 0, content }));
    session.send([answer.encode(&[], &[]).unwrap(), raw(2)]);

    let bad = Variant::StatusCode(StatusCode::BAD_NO_COMMUNICATION);
    let both = |level| [(0, Variant::Int16(level)), (1, bad.clone())];
    let whole = data_set(MessageKind::KeyFrame, 3, &both(33)).encode(None).unwrap();
    let chunks = Chunk::split(ChunkOf::DataSet(Some(1)), 3, &whole, NonZeroUsize::MIN).unwrap();
    let chunks =
        chunks.map(|it| message(Content::Chunk(it.into_owned())).encode(&[], &[]).unwrap());
    session.send(Vec::from_iter(chunks).into_iter().rev());
    let delta = |number| data_set(MessageKind::DeltaFrame, number, &[(0, Variant::Int16(55))]);
    session.send(
        [data_set(MessageKind::Event, 4, &both(44)), delta(1), delta(30_000), delta(6)].map(plain),
    );

    let output = session.process.finish();
    let phrases = [
        "give --probe or --types",
        "metadata \"Tank\", version 0.0: Level (Int16)",
        "#2  Level=-2",
        "#3  Level=33",
        "#4  event  Level=44",
        "old, from",
        "invalid, from",
        "incomplete until the next key frame",
        "#6  delta  Level=55",
    ];
    assert_shown(&output.stderr, &phrases);
    let writer = &output.json::<Value>()["writers"][0];
    let values = json!([
        {"index": 0, "name": "Level", "type": "Int16", "value": 55, "status": "Good"},
        {"index": 1, "name": "Open\x1b", "type": "Null", "value": null, "status": "BadNoCommunication"},
    ]);
    assert_eq!([&writer["values"], &writer["in_step"]], [&values, &json!(false)]);
}

#[test]
fn raw_fields_are_read_by_the_types_given_and_nothing_is_sent_unasked() {
    let session = Session::start("2", &["--types", "int16,Boolean"]);
    session.send([raw(1), datagram(7)]);
    assert_shown(session.process.finish().success(), &["#1  -2  true", "#7  42"]);

    let of_array = Session::start("1", &["--types", "Byte[]"]);
    let mut array = data_set(MessageKind::KeyFrame, 1, &[]);
    (array.header.encoding, array.undecoded) = (FieldEncoding::RawData, Some(vec![1, 0, 0, 0, 9]));
    of_array.send([plain(array)]);
    assert_shown(of_array.process.finish().success(), &["#1  [9]"]);

    let idle = Session::start("2", &[]);
    idle.send([datagram(7)]);
    // That is longer than any probe waits.
    idle.socket.set_read_timeout(Some(Duration::from_millis(800))).unwrap();
    assert!(idle.socket.recv(&mut [0; 100]).is_err());
}

#[test]
fn a_secured_stream_is_read_with_its_key_and_all_else_is_counted() {
    let key = |token_id, byte| Key::new(Policy::Aes256Ctr, token_id, &[byte; 68]).unwrap();
    let session = Session::start("2", &["--key-data", &"07".repeat(68), "--json"]);
    let first = secured(&key(5, 7), 1);
    session.send([first.clone(), first.clone(), secured(&key(5, 8), 2), datagram(1)]);
    session.send([secured(&key(5, 7), 3)]);
    let summary: Value = session.process.finish().json();
    assert_eq!(summary["dropped"], json!({"replayed": 1, "bad_signature": 1, "unsigned": 1}));
    assert_eq!(summary["writers"][0]["values"][0]["value"], 3);

    let keyless = Session::start("1", &[]);
    keyless.send([first, datagram(1)]);
    assert_shown(keyless.process.finish().success(), &["it is secured; give --key-data"]);
}

#[test]
fn the_keys_of_a_security_group_come_from_the_node_also_after_they_change() {
    let machine = Machine::loopback();
    let mut node = Node::new("a", &machine);
    node.init("relaxed");
    node.start();
    let plant = machine.scratch.write("plant.toml", "[[security-group]]\nname = \"line1\"\n");
    node.plantmesh(&["deploy", &plant]).success();
    let key_above = |past: u32| {
        wait_for("a new key", || {
            let export = node.plantmesh(&["keys", "export", "line1", "--json"]).stdout;
            let first = &serde_json::from_str::<Value>(&export).ok()?["keys"][0];
            let data = hex::decode(first["key_data"].as_str()?).unwrap();
            let key = Key::new(Policy::Aes256Ctr, first["token"].as_u64()? as u32, &data).unwrap();
            (key.token_id() > past).then_some(key)
        })
    };
    let first = key_above(0);
    let unknown = ["subscribe", "opc.udp://127.0.0.1:0", "--security-group", "line2"];
    node.plantmesh(&unknown).assert_refused(&["line2"]);

    let mut session = Session::start(
        "2",
        &["--security-group", "line1", "--dir", node.dir.to_str().unwrap(), "--json"],
    );
    session.send([secured(&first, 1)]);
    wait_until("the first message", || session.process.log().contains("first message"));
    node.plantmesh(&["keys", "invalidate", "line1"]).success();
    let second = secured(&key_above(first.token_id()), 2);
    wait_until("it to fetch the new key", || {
        // The port closes when it ends.
        _ = session.socket.send(&second);
        session.process.has_ended()
    });
    assert_eq!(session.process.finish().json::<Value>()["writers"][0]["values"][0]["value"], 2);
}

#[test]
fn wrong_flags_are_refused_with_their_cure() {
    for (flags, words) in [
        (["--key-data", "0102"], ["has 2 bytes", "52 bytes"]),
        (["--key-data", "xy"], ["--key-data", "not hex"]),
        (["--interface", "absent7"], ["absent7", "127.0.0.1"]),
    ] {
        let arguments = [&["subscribe", "opc.udp://127.0.0.1:0"][..], &flags].concat();
        Machine::loopback().plantmesh(&arguments).assert_refused(&words);
    }
}
