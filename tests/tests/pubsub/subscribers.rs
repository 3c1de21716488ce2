//! Redundant subscribers, from the wire to the application and to the tags.

mod callback;
mod input;
mod modes;
mod takeover;

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use plantmesh_core::report::Status;
use plantmesh_core::subscribing::ReaderStatus;
use plantmesh_pubsub::uadp::{DataSetHeader, DataSetMessage, Field, MessageKind, NetworkMessage};
use plantmesh_pubsub::{PublisherId, Value};
use plantmesh_tests::{Node, Post};

/// The reader on each node that has it, by the node's name.
fn readers<'s>(status: &'s Status, name: &str) -> Vec<(&'s str, &'s ReaderStatus)> {
    let all = status.nodes.iter().flat_map(|n| n.readers.iter().map(|it| (n.name.as_str(), it)));
    all.filter(|(_, reader)| reader.name == name).collect()
}

/// Waits until the node's own reader is as `accept` likes it.
#[track_caller]
fn wait_for_reader(
    node: &Node,
    name: &str,
    accept: impl Fn(&ReaderStatus) -> bool,
) -> ReaderStatus {
    let own = |status: &Status| {
        let own = readers(status, name).into_iter().find(|(on, _)| *on == node.name);
        own.map(|(_, reader)| reader.clone()).filter(&accept)
    };
    own(&node.wait_for_status(&format!("reader {name}"), |status| own(status).is_some())).unwrap()
}

/// The field `Count` of each of the reader's messages that the receiver has accepted.
fn counts<'p>(posts: impl IntoIterator<Item = &'p Post>, reader: &str) -> Vec<u64> {
    let accepted = posts.into_iter().filter(|post| post.status == 204).flat_map(Post::messages);
    let own = accepted.filter(|message| message["DataSetWriterName"] == reader);
    own.filter_map(|message| message["Payload"]["Count"]["Value"].as_u64()).collect()
}

/// From writer 1 of publisher 7.
fn datagram(kind: MessageKind, number: u16, fields: &[(u16, Value)]) -> Vec<u8> {
    let header = DataSetHeader { kind, sequence_number: Some(number), ..Default::default() };
    let fields = fields.iter().cloned().map(|(index, value)| Field { index, data: value.into() });
    let fields = fields.collect();
    let mut message = NetworkMessage::default();
    message.header.publisher_id = Some(PublisherId::UInt16(7));
    message.data_sets.push(DataSetMessage { writer_id: Some(1), header, fields, undecoded: None });
    message.encode().unwrap()
}

/// A key frame whose one field is its number.
fn counted(count: u32) -> Vec<u8> {
    datagram(MessageKind::KeyFrame, count as u16, &[(0, Value::UInt32(count))])
}

fn send(datagram: &[u8], to: SocketAddr) {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    socket.set_broadcast(true).unwrap();
    socket.send_to(datagram, to).unwrap();
}

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in:\n{text}");
}
