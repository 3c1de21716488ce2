//! Takeovers in quick succession, and for an output that is lost.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use plantmesh_tests::{Cluster, Machine, Network, Node, wait_until};

use super::tap::Tap;
use super::{Plants, settings, streams_of};

/// Field case 7. A subscriber forgets a stream's numbers after twice its keep-alive time.
#[test]
fn subscribers_accept_takeovers_inside_and_outside_their_reset_period() {
    let (machine, tap) = (Machine::loopback(), Tap::start());
    let (mut cluster, mut plants) =
        (Cluster::of_three(&machine, "standard"), Plants::new(&machine, tap.address));
    let live = streams_of(["live"]);
    let mut take_over = |keep_alive, times| {
        plants.keep_alive = keep_alive;
        cluster.deploy(&plants.file(&[("live", settings("hot", "connection"))]));
        tap.hear(&live);
        let mark = tap.mark();
        for _ in 0..times {
            let (active, sender) = (cluster.active(), tap.hear(&live).pop().unwrap().sender);
            cluster[&active].freeze();
            wait_until("another sender", || tap.hear(&live).iter().all(|it| it.sender != sender));
            cluster[&active].thaw();
            wait_until("all to know", || cluster.active() != active);
        }
        tap.judge(mark, keep_alive).remove(&live[0]).unwrap()
    };

    let long = Duration::from_secs(60);
    let inside = take_over(long, 5);
    assert!(inside.iter().all(|it| it.silence < 2 * long && it.skipped <= 4096), "{inside:?}");
    let jumps: u32 = inside.iter().map(|it| u32::from(it.skipped)).sum();
    assert!(jumps > 16_384, "together they must pass the window: {inside:?}");

    let short = Duration::from_millis(50);
    let outside = take_over(short, 1);
    assert!(outside.iter().any(|it| it.silence > 2 * short && it.skipped > 0), "{outside:?}");
}

#[test]
fn every_mode_and_scope_leaves_a_node_that_cannot_send() {
    let mut network = Network::create();
    let [a, b, c, scada] = [(); 4].map(|()| network.add_machine());
    let nodes = [("a", &a), ("b", &b), ("c", &c)].map(|(name, machine)| Node::new(name, machine));
    let cluster = Cluster::form(nodes.into(), "standard");
    let publishers = [("cold", "connection"), ("warm", "instance"), ("hot", "group")];
    let publishers = publishers.map(|(mode, scope)| (mode, settings(mode, scope)));
    cluster.deploy(&Plants::new(&a, SocketAddr::new(scada.ip, 4840)).file(&publishers));

    let route = |machine: &Machine, verb| {
        let arguments = ["route", verb, "unreachable", &scada.ip.to_string()];
        machine.start("ip", Path::new("ip"), &arguments).finish().success();
    };
    let wait_for_all_on = |name: &str| {
        cluster[name].wait_for_status(&format!("{name} to send everything"), |status| {
            status.streams.iter().all(|stream| stream.active.as_deref() == Some(name))
        })
    };
    route(&a, "add");
    route(&b, "add");
    wait_for_all_on("c");
    route(&a, "del");
    route(&c, "add");
    wait_for_all_on("a");
    cluster["c"].wait_for_log(&["it could not send, and handed over"]);
}
