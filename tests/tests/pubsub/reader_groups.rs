//! Reader groups that share an address, and the kinds of message that asyncua does not publish.

use std::net::UdpSocket;

use plantmesh_pubsub::uadp::MessageKind::{DeltaFrame, Event, KeepAlive, KeyFrame};
use plantmesh_pubsub::uadp::{DataSetHeader, DataSetMessage, Field, NetworkMessage};
use plantmesh_pubsub::{PublisherId, Value};
use plantmesh_tests::{Client, Cluster, Machine, Node, Port, Receiver, tag_id, wait_until};
use serde_json::json;

const BAD_OUT_OF_SERVICE: u16 = 0x808D;

#[test]
fn each_group_gets_its_own_and_a_bad_data_set_has_no_good_tag() {
    let (machine, port) = (Machine::loopback(), Port::reserve());
    let (mut receiver, mut client) = (Receiver::start(&machine), Client::start(&machine));
    let cluster = Cluster::form(vec![Node::new("a", &machine).insecure()], "relaxed");
    let (node, address) = (cluster.any(), format!("127.0.0.1:{}", port.number));
    let plant = format!(
        r#"
        [[subscriber]]
        name = "upstream"
        url = "opc.udp://{address}"
        [[subscriber.group]]
        name = "ovens"
        keep-alive = "1m"
        reader = [{{ name = "oven", publisher-id = 7, writer-id = 1, fields = ["A", "B"] }}]
        [[subscriber.group]]
        name = "doors"
        keep-alive = "1m"
        dispatch-url = "{}"
        json-version = "1.04"
        reader = [
            {{ name = "back", publisher-id = 7, writer-id = 2, fields = ["A"] }},
            {{ name = "front", publisher-id = 7, writer-id = 3, fields = ["A"] }},
            {{ name = "gate", publisher-id = 8, writer-id = 1, fields = ["A"] }},
        ]"#,
        receiver.url
    );
    let file = machine.scratch.write("plant.toml", plant);
    node.plantmesh(&["deploy", &file, "--source-wait", "1ms"]).success();
    client.connect(&node.endpoint(), &Default::default()).unwrap();

    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    // Without sequence numbers, a message can be repeated until the reader's socket is open.
    let send = |(publisher, writer), kind, status, values: &[u32]| {
        let field =
            |(index, value): (u16, &u32)| Field { index, data: Value::UInt32(*value).into() };
        let mut message = NetworkMessage::default();
        message.header.publisher_id = Some(PublisherId::Byte(publisher));
        message.data_sets.push(DataSetMessage {
            writer_id: Some(writer),
            header: DataSetHeader { kind, status: Some(status), ..Default::default() },
            fields: (0..).zip(values).map(field).collect(),
            undecoded: None,
        });
        socket.send_to(&message.encode().unwrap(), &address).unwrap();
    };
    for (kind, values) in [(KeepAlive, &[][..]), (DeltaFrame, &[3])] {
        let mut has_status = |status: &str| {
            ["oven/A", "oven/B"].iter().all(|tag| client.read(&tag_id(tag)).status == status)
        };
        wait_until("a key frame to make the tags Good", || {
            send((7, 1), KeyFrame, 0, &[1, 2]);
            has_status("Good")
        });
        send((7, 1), kind, BAD_OUT_OF_SERVICE, values);
        wait_until("both tags to be Bad", || has_status("BadNoCommunication"));
    }

    let doors = [(7, 3), (7, 2), (9, 1), (7, 3), (8, 1)];
    (1..).zip(doors).for_each(|(value, writer)| send(writer, Event, 0, &[value]));
    let mut dispatched = || {
        let messages = receiver.posts().iter().flat_map(|post| post.messages());
        Vec::from_iter(messages.map(|it| it["Payload"]["A"]["Value"].clone()))
    };
    wait_until("the events", || dispatched().len() >= 4);
    assert_eq!(dispatched(), [1, 2, 4, 5].map(|value| json!({ "Type": 7, "Body": value })));
}
