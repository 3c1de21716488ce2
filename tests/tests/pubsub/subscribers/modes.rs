//! Warm, cold and none, on the loopback's broadcast address, which every node hears.

use std::net::SocketAddr;

use plantmesh_core::report::Status;
use plantmesh_pubsub::redundancy::PubSubState::{Disabled, Operational, Paused};
use plantmesh_tests::{Cluster, Machine, Node, Port, Receiver, wait_for, wait_until};

use super::{counted, counts, readers, send};

const MODES: [&str; 3] = ["warm", "cold", "none"];

fn sockets_at(address: SocketAddr) -> usize {
    let table = std::fs::read_to_string("/proc/net/udp").unwrap();
    table.matches(&format!(": FFFFFF7F:{:04X} ", address.port())).count()
}

#[test]
fn a_warm_standby_is_paused_a_cold_one_has_no_socket_and_none_is_always_active() {
    let machine = Machine::loopback();
    let mut receiver = Receiver::start(&machine);
    let mut cluster = Cluster::of_three(&machine, "standard");
    let ports = MODES.map(|_| Port::reserve());
    let addresses = ports.each_ref().map(|it| SocketAddr::from(([127, 255, 255, 255], it.number)));
    let subscribers = MODES.iter().zip(addresses).map(|(mode, address)| {
        let node = if *mode == "none" { "node = \"a\"" } else { "" };
        format!(
            r#"
            [[subscriber]]
            name = "{mode}"
            url = "opc.udp://{address}"
            redundancy = "{mode}"
            {node}
            dispatch-url = "{}/{mode}"
            [[subscriber.group]]
            name = "all"
            [[subscriber.group.reader]]
            name = "{mode}"
            publisher-id = 7
            writer-id = 1
            receive-timeout = "1s"
            fields = ["Count"]
            "#,
            receiver.url
        )
    });
    let file = machine.scratch.write("plant.toml", String::from_iter(subscribers));
    cluster.any().plantmesh(&["deploy", &file, "--source-wait", "1ms"]).success();

    let mut count = 0;
    let mut publish = || {
        count += 1;
        addresses.iter().for_each(|address| send(&counted(count), *address));
        u64::from(count)
    };
    let states = |status: &Status, mode| {
        let mut states = Vec::from_iter(readers(status, mode).iter().map(|(_, it)| it.state));
        states.sort();
        states
    };
    let expected =
        [&[Paused, Paused, Operational][..], &[Disabled, Disabled, Operational], &[Operational]];
    wait_for("each mode's states", || {
        publish();
        Some(cluster.any().status()).filter(|status| {
            MODES.map(|mode| states(status, mode)) == expected
                && addresses.map(sockets_at) == [3, 1, 1]
                && status.nodes.iter().all(|node| node.service_level >= 240)
        })
    });

    for mode in ["warm", "cold"] {
        let own = |receiver: &mut Receiver| {
            Vec::from_iter(receiver.posts().iter().filter(|it| it.path[1..] == *mode).cloned())
        };
        let lease = format!("lease/pubsub/{mode}/all");
        let held = |status: &Status| status.leases.iter().find(|it| it.key == lease).cloned();
        let before = wait_for("a holder", || {
            publish();
            let held = held(&cluster.any().status())?;
            (own(&mut receiver).last()?.token == Some(held.token)).then_some(held)
        });
        cluster[&before.holder].kill();
        wait_until("a successor to dispatch", || {
            publish();
            own(&mut receiver).last().unwrap().token > Some(before.token)
        });
        if mode == "warm" || before.holder == "a" {
            cluster[&before.holder].start();
        }
    }

    // Mode none needs no quorum.
    let others = cluster.nodes.iter_mut().filter(|node| node.name != "a" && node.is_running());
    others.for_each(Node::kill);
    cluster["a"].wait_for_status("no quorum", |status| !status.quorum.available);
    let first = publish();
    wait_until("a dispatch without a quorum", || {
        publish();
        counts(receiver.posts(), "none").last() >= Some(&first)
    });
    let mut none = receiver.posts().iter().filter(|post| post.path == "/none");
    assert!(none.all(|post| post.token.is_none() && post.lease.is_none()));
}
