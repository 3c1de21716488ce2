//! A source or publisher runs only in its cell.

use std::fs;

use plantmesh_core::plant::DEFAULT_CELL;
use plantmesh_core::report::{DeploymentReport, Outcome};
use plantmesh_tests::{Cluster, Field, Line, Machine, Mounts, Node, wait_until};

use crate::plant_parts::{publisher, source};

#[test]
fn each_cell_runs_its_own_parts_and_no_others() {
    let (machine, east) = (Machine::loopback(), Mounts::create());
    let hosts = east.add_hosts_file();
    fs::write(&hosts, "127.0.0.1 historian\n").unwrap();
    let mut cluster = Cluster::form(["a", "b"].map(|n| Node::new(n, &machine)).into(), "standard");
    cluster.add(Node::new("c", east.machine()), &["--cell", "east"]);
    cluster.wait_until_whole();
    let Line { mut cluster, mut plc, mut subscriber, machine } = Line::around(cluster, machine);
    let destination = |host: &str| format!("{host}:{}", subscriber.address.port());
    let plant = [
        source("press", DEFAULT_CELL, &plc.endpoint),
        publisher("press", DEFAULT_CELL, &destination("127.0.0.1"), "press/*"),
        source("oven", "east", &plc.endpoint),
        publisher("oven", "east", &destination("historian"), "oven/*"),
    ]
    .concat();
    let file = machine.scratch.write("plant.toml", &plant);
    let revision = cluster.deploy(&file).revision;

    cluster.wait_until_whole();
    for id in ["press", "oven"] {
        subscriber.wait_for(id, |m| m.publisher_id == id && !m.fields().any(Field::is_bad));
    }
    let status = cluster["a"].wait_for_status("both streams", |status| {
        status.streams.iter().all(|stream| stream.active.is_some())
    });
    let readers = status.nodes.iter().flat_map(|node| {
        node.sources.iter().map(|source| format!("{} reads {}", node.name, source.name))
    });
    assert_eq!(Vec::from_iter(readers), ["a reads press", "b reads press", "c reads oven"]);
    assert_eq!(plc.subscriptions().ids.len(), 3);
    for stream in &status.streams {
        assert_eq!(stream.active.as_deref() == Some("c"), stream.publisher == "oven", "{stream:?}");
    }

    // One cell's refusal keeps the revision from the other too.
    fs::write(&hosts, "").unwrap();
    let slower = machine.scratch.write("slower.toml", plant.replace("20ms", "40ms"));
    let refused: DeploymentReport = cluster["a"].plantmesh(&["deploy", &slower, "--json"]).json();
    assert_eq!(refused.outcome, Outcome::PartiallyFailed);
    assert_eq!(Vec::from_iter(refused.reasons.keys()), ["c"]);
    // c could not prepare this one either, so it must have acknowledged at once.
    cluster.deploy(&file);
    for node in &cluster.nodes {
        assert_eq!(node.applied_revisions(), [revision.as_str()], "node {}", node.name);
    }

    cluster["c"].kill();
    let start = subscriber.catch_up().len();
    // Several times as long as a takeover would take.
    wait_until("the other cell to go on", || subscriber.messages().len() > start + 75);
    assert!(subscriber.messages()[start..].iter().all(|message| message.publisher_id == "press"));
}
