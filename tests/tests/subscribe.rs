//! `plantmesh subscribe`.

use std::net::UdpSocket;

use plantmesh_tests::{Machine, Output, Port, wait_until};
use serde_json::{Value, json};

/// Publisher 2234, group 100, writer 1, and one Int32 field that holds 42.
fn datagram(sequence: u16) -> Vec<u8> {
    let [low, high] = sequence.to_le_bytes();
    let network_header = [0xf1, 0x01, 0xba, 0x08, 0x09, 100, 0, low, high, 1, 1, 0];
    let data_set = [0x09, low, high, 1, 0, 0x06, 42, 0, 0, 0];
    [&network_header[..], &data_set].concat()
}

/// Sends it a wrap, a gap of three, a duplicate and a datagram that is cut short.
fn subscribe_to_a_flawed_stream(flags: &[&str]) -> Output {
    let port = Port::reserve();
    let url = format!("opc.udp://127.0.0.1:{}", port.number);
    // With this keep-alive time, no stall of the test resets the numbering.
    let arguments = [&["subscribe", &url, "--count", "5", "--keep-alive", "1h"], flags].concat();
    let subscribe = Machine::loopback().start_plantmesh("subscribe", &arguments);
    wait_until("it to listen", || subscribe.log().contains("Listening"));

    let mut datagrams = [65535, 0, 4, 4, 5].map(datagram).to_vec();
    datagrams.insert(1, datagram(9)[..8].to_vec());
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for datagram in datagrams {
        socket.send_to(&datagram, ("127.0.0.1", port.number)).unwrap();
    }
    subscribe.finish()
}

#[test]
fn gaps_and_duplicates_are_shown() {
    let output = subscribe_to_a_flawed_stream(&[]);
    for words in ["2234", "42", "gap of 3", "duplicate from", "cannot decode"] {
        assert!(output.success().contains(words), "{words:?} is not in:\n{}", output.stdout);
    }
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
