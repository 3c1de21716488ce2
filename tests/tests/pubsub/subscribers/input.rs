//! What one node makes of bad input, of a bad receiver and of deployments.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use plantmesh_pubsub::Value;
use plantmesh_pubsub::reader::DropCause::{BadSignature, Mismatch, Replayed, Truncated, Unsigned};
use plantmesh_pubsub::redundancy::PubSubState::{Error, Operational};
use plantmesh_pubsub::uadp::MessageKind::{DeltaFrame, KeyFrame};
use plantmesh_tests::{Client, Cluster, Machine, Node, Port, Receiver, tag_id, wait_until};

use super::{assert_has, counted, counts, datagram, send, wait_for_reader};

struct Bench {
    cluster: Cluster,
    receiver: Receiver,
    address: SocketAddr,
    _port: Port,
}

impl Bench {
    fn new() -> Self {
        let (machine, port) = (Machine::loopback(), Port::reserve());
        let receiver = Receiver::start(&machine);
        let cluster = Cluster::form(vec![Node::new("a", &machine).insecure()], "relaxed");
        Self { cluster, receiver, address: (Ipv4Addr::LOCALHOST, port.number).into(), _port: port }
    }

    /// The subscriber has one group, with the reader `oven` last.
    fn deploy(&self, group: &str, fields: &str, rest: &str) {
        let text = format!(
            r#"
            [[subscriber]]
            name = "upstream"
            url = "opc.udp://{}"
            [[subscriber.group]]
            name = "ovens"
            keep-alive = "1m"
            {group}
            [[subscriber.group.reader]]
            name = "oven"
            publisher-id = 7
            writer-id = 1
            fields = {fields}
            {rest}"#,
            self.address
        );
        let node = self.cluster.any();
        let file = node.machine.scratch.write("plant.toml", text);
        node.plantmesh(&["deploy", &file, "--source-wait", "1ms"]).success();
    }

    fn wait_until_listening(&self) {
        let socket = format!(": 0100007F:{:04X} ", self.address.port());
        wait_until("the reader's socket", || {
            std::fs::read_to_string("/proc/net/udp").unwrap().contains(&socket)
        });
    }
}

#[test]
fn a_secured_reader_counts_bad_datagrams_and_dispatches_none() {
    let mut bench = Bench::new();
    // The node's own publisher makes the genuine datagrams, and the test is the wire.
    let (wire, absent_plc) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Port::reserve());
    wire.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let publisher = format!(
        r#"
        [[security-group]]
        name = "line"
        [[source]]
        name = "press"
        endpoint = "opc.tcp://127.0.0.1:{}"
        security = "none"
        tags = [{{ name = "Count", node = "i=1" }}]
        [[publisher]]
        name = "live"
        url = "opc.udp://{}"
        publisher-id = 7
        security-group = "line"
        [[publisher.group]]
        name = "fast"
        id = 1
        interval = "20ms"
        writer = [{{ name = "press", id = 1, tags = ["press/Count"] }}]
        "#,
        absent_plc.number,
        wire.local_addr().unwrap()
    );
    let group = format!("security-group = \"line\"\ndispatch-url = \"{}\"", bench.receiver.url);
    bench.deploy(&group, r#"["Count"]"#, &publisher);
    bench.wait_until_listening();
    let heard = std::iter::repeat_with(|| {
        let mut buffer = [0; 2048];
        let length = wire.recv(&mut buffer).unwrap();
        buffer[..length].to_vec()
    });
    // The first may be an announcement.
    let genuine = Vec::from_iter(heard.skip(2).take(4));

    let mut altered = genuine[1].clone();
    let last_of_payload = altered.len() - 33;
    altered[last_of_payload] ^= 1;
    let (cut_short, unsigned) = (&genuine[2][..12], counted(9));
    for datagram in [&genuine[0], &altered, cut_short, &genuine[0], &unsigned, &genuine[3]] {
        send(datagram, bench.address);
    }
    let node = bench.cluster.any();
    let reader = wait_for_reader(node, "oven", |it| it.dispatched >= 2 && it.backlog == 0);
    let refused = [(Truncated, 1), (Unsigned, 1), (BadSignature, 1), (Replayed, 1)];
    assert_eq!((reader.received, reader.gaps, reader.refused), (2, 1, refused.into()));
    let messages = bench.receiver.posts().iter().flat_map(|post| post.messages());
    let numbers = Vec::from_iter(messages.map(|it| it["SequenceNumber"].as_u64().unwrap()));
    assert_eq!(numbers, [numbers[0], numbers[0] + 3]);
    assert_has(node.plantmesh(&["status"]).success(), &["REFUSED", "1 unsigned", "1 replayed"]);
    assert_has(&node.plantmesh(&["doctor"]).stdout, &["has refused some input", "not signed"]);
}

#[test]
fn tags_are_bad_while_in_doubt_and_the_backlog_outlasts_deployments_and_a_rejected_message() {
    const FIELDS: &str = r#"["Count", { name = "Batch", type = "String" }]"#;
    let mut bench = Bench::new();
    let mut client = Client::start(&bench.cluster.any().machine);
    let (squatter, absent_receiver) = (UdpSocket::bind(bench.address).unwrap(), Port::reserve());
    let wrong_url = format!("dispatch-url = \"http://127.0.0.1:{}\"", absent_receiver.number);
    bench.deploy(&wrong_url, FIELDS, "");
    let node = bench.cluster.any();
    let reader = wait_for_reader(node, "oven", |it| it.state == Error);
    assert_has(&reader.detail.unwrap(), &["cannot listen", "has the port"]);
    drop(squatter);
    bench.wait_until_listening();

    client.connect(&node.endpoint(), &Default::default()).unwrap();
    let mut wait_for_batch = |is_good: bool| {
        let status = |client: &mut Client| client.read(&tag_id("oven/Batch")).status;
        wait_until("the tag's quality", || (status(&mut client) == "Good") == is_good);
    };
    // The numbers wrap at the third message.
    let publish = |kind, count: u32, batch: Option<&str>| {
        let batch = batch.map(|text| (1, Value::String(Some(text.into()))));
        let fields = Vec::from_iter([(0, Value::UInt32(count))].into_iter().chain(batch));
        send(&datagram(kind, (count + 65_533) as u16, &fields), bench.address);
    };
    publish(KeyFrame, 1, Some("bread"));
    publish(DeltaFrame, 2, None);
    publish(DeltaFrame, 2, None);
    wait_for_reader(node, "oven", |it| it.duplicates == 1 && it.dispatch_failure.is_some());
    wait_for_batch(true);
    assert_has(&node.plantmesh(&["doctor"]).stdout, &["cannot dispatch", "`dispatch-url`"]);

    let sibling = "[[subscriber.group.reader]]\nname = \"other\"\npublisher-id = 7\nwriter-id = 2\n\
                   fields = [\"Count\"]";
    bench.deploy(&wrong_url, FIELDS, sibling);
    publish(DeltaFrame, 2, None);
    publish(DeltaFrame, 3, None);
    let reader = wait_for_reader(node, "oven", |it| it.received >= 3);
    assert_eq!((reader.state, reader.duplicates, reader.backlog), (Operational, 2, 3));

    publish(DeltaFrame, 5, None);
    wait_for_batch(false);
    publish(KeyFrame, 6, Some("poison"));
    wait_for_batch(true);
    publish(KeyFrame, 7, None);
    wait_for_batch(false);
    let reader = wait_for_reader(node, "oven", |it| it.state == Error);
    assert_eq!((reader.gaps, reader.refused), (1, [(Mismatch, 1)].into()));
    assert_has(&node.plantmesh(&["doctor"]).stdout, &["do not fit", "order of the wire"]);
    publish(KeyFrame, 8, Some("rolls"));
    send(&datagram(DeltaFrame, 6, &[(1, Value::Int32(1))]), bench.address);
    let reader = wait_for_reader(node, "oven", |it| it.state == Operational && it.detail.is_some());
    assert_has(&reader.detail.unwrap(), &["Batch (its type is Int32, not String)"]);

    bench.deploy(&format!("dispatch-url = \"{}\"", bench.receiver.url), FIELDS, "");
    let reader = wait_for_reader(node, "oven", |it| it.backlog == 0);
    assert_eq!((reader.dispatched, reader.rejected, reader.lost), (6, 1, 0));
    assert_eq!(counts(bench.receiver.posts(), "oven"), [1, 2, 3, 5, 8]);
}
