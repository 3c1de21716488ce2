//! A gateway with two network cards.

use std::collections::BTreeSet;

use plantmesh_tests::{Cluster, MULTICAST_GROUP, Network, Node, Signal, wait_until};

use crate::wire::Wire;

fn plant(publishers: &[(&str, &str)]) -> String {
    let source = r#"
        [[source]]
        name = "press"
        endpoint = "opc.tcp://127.0.0.1:1"
        security = "none"
        tags = [{ name = "Count", node = "ns=2;s=Count" }]
    "#;
    let publishers = (1..).zip(publishers).map(|(id, (host, settings))| {
        format!(
            r#"
            [[publisher]]
            name = "p{id}"
            url = "opc.udp://{host}:4840"
            publisher-id = {id}
            {settings}
            [[publisher.group]]
            name = "g"
            id = 1
            interval = "100ms"
            writer = [{{ name = "w", id = 1, tags = ["press/Count"] }}]
            "#
        )
    });
    source.to_owned() + &publishers.collect::<String>()
}

#[test]
fn each_stream_leaves_by_its_interface() {
    let mut network = Network::create();
    let [gateway, office] = [(); 2].map(|()| network.add_machine());
    let floor = network.add_machine_behind(&gateway);
    let mut wires = [&office, &floor].map(|pc| Wire::start(pc, MULTICAST_GROUP.into(), 4840));
    let cluster = Cluster::form(vec![Node::new("a", &gateway)], "relaxed");
    let group = &*MULTICAST_GROUP.to_string();

    let file = gateway.scratch.write("plant.toml", plant(&[(group, "interface = 'eth7'")]));
    let refusal = cluster.any().plantmesh(&["deploy", &file]);
    assert!(!refusal.status.success());
    let said = refusal.stdout + &refusal.stderr;
    assert!(
        said.contains("no interface \"eth7\"") && said.contains("eth1 (198.51.100.1)"),
        "{said}"
    );

    let publishers = [
        (group, "interface = 'eth1'\nmulticast-ttl = 5"),
        (group, "interface = '198.51.100.1'"),
        ("255.255.255.255", "interface = 'eth1'"),
        ("198.51.100.255", ""),
        (group, ""),
    ];
    cluster.deploy(&gateway.scratch.write("plant.toml", plant(&publishers)));
    let heard =
        |wire: &mut Wire| BTreeSet::from_iter(wire.datagrams().iter().map(|it| it.publisher_id));
    let [office, floor] = &mut wires;
    wait_until("all five streams", || heard(office).len() + heard(floor).len() >= 5);

    // The group is joined a moment after the first message.
    wait_until("an answer to a probe to the group", || {
        floor.process.signal(Signal::USR1);
        floor.announcements(1, 1).len() > 1
    });
    assert_eq!(floor.announcements(2, 1).len(), 1, "it answered for another publisher");

    assert_eq!((heard(office), heard(floor)), ([5].into(), [1, 2, 3, 4].into()));
    let ttls = floor.datagrams().iter().map(|it| (it.publisher_id, it.ttl));
    assert_eq!(BTreeSet::from_iter(ttls.filter(|(id, _)| *id <= 2)), [(1, 5), (2, 1)].into());
}
