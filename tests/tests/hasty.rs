//! Commands given at a bad moment, or by mistake, cost neither the quorum nor a write.

use std::fs;

use plantmesh_core::report::{DeploymentReport, Outcome, Progress};
use plantmesh_tests::{Cluster, INTERVAL, Line, Machine, Network, Node, wait_until};

fn cluster_of(names: &[&str]) -> Cluster {
    let machine = Machine::loopback();
    Cluster::form(names.iter().map(|name| Node::new(name, &machine)).collect(), "standard")
}

fn wait_for_silence_of(viewer: &Node, name: &str) {
    let is_missed = |status: &plantmesh_core::report::Status| {
        status.nodes.iter().any(|node| node.name == name && node.service_level == 0)
    };
    viewer.wait_for_status("a dead node", is_missed);
}

#[test]
fn removing_the_only_voter_as_it_starts_passes_its_vote_on() {
    let mut cluster = cluster_of(&["a", "b"]);
    cluster["a"].kill();
    wait_for_silence_of(&cluster["b"], "a");
    cluster["a"].launch();
    wait_until("a is removed", || cluster["b"].plantmesh(&["remove", "a"]).status.success());
    cluster["b"].wait_for_status("a quorum of b alone", |status| {
        status.quorum.available && status.quorum.voters == ["b"] && status.nodes.len() == 1
    });
}

#[test]
fn a_node_that_has_just_stopped_is_not_made_the_only_voter() {
    let mut cluster = cluster_of(&["a", "b", "c"]);
    let leader = cluster.leader();
    let others = Vec::from_iter(["a", "b", "c"].into_iter().filter(|name| *name != leader));
    // Left to choose, a leader that is leaving prefers the first of them.
    let (preferred, survivor) = (others[0], others[1]);
    cluster[preferred].kill();
    cluster[survivor].plantmesh(&["remove", &leader]).success();
    cluster[survivor].wait_for_status("a quorum of the survivor alone", |status| {
        status.quorum.available && status.quorum.voters == [survivor]
    });
}

#[test]
fn a_straggler_hands_in_its_writes_before_it_is_removed() {
    let mut cluster = cluster_of(&["a", "b", "c"]);
    cluster["c"].kill();
    cluster["a"].plantmesh(&["consistency", "strong", "--force"]).success();
    ["a", "b"].into_iter().for_each(|name| cluster[name].kill());
    cluster["c"].start();
    cluster["c"].plantmesh(&["kv", "put", "late", "from c"]).success();
    ["a", "b"].into_iter().for_each(|name| cluster[name].start());
    wait_until("c is removed", || cluster["a"].plantmesh(&["remove", "c"]).status.success());
    assert_eq!(cluster["b"].plantmesh(&["kv", "get", "late"]).success().trim(), "from c");
}

#[test]
fn recover_refuses_a_node_whose_peers_run_or_that_was_removed() {
    let mut cluster = cluster_of(&["a", "b", "c"]);
    cluster["c"].kill();
    cluster["c"].plantmesh(&["recover"]).assert_refused(&["nothing was changed", "still running"]);
    cluster["a"].plantmesh(&["remove", "c"]).success();
    cluster["c"].launch();
    cluster["c"].wait_for_failure(&["removed from the mesh"]);
    ["a", "b"].into_iter().for_each(|name| cluster[name].kill());
    cluster["c"].plantmesh(&["recover"]).assert_refused(&["removed from its mesh"]);
}

/// The namespaces have no way out, so no name server hears of it.
#[test]
fn a_plant_that_no_node_can_open_is_refused_and_leaves_the_stream_alone() {
    let mut network = Network::create();
    let nodes = ["a", "b", "c"].map(|name| Node::new(name, &network.add_machine())).into();
    let mut line = Line::around(Cluster::form(nodes, "standard"), network.add_machine());
    line.start();
    let (file, running) = (line.plant_file(INTERVAL), line.cluster.any().status().revision);
    let text = fs::read_to_string(&file).unwrap();
    let (before, after) = text.split_once("opc.udp://").unwrap();
    let after = &after[after.find(':').unwrap()..];
    fs::write(&file, format!("{before}opc.udp://nowhere.invalid{after}")).unwrap();

    let refused = line.cluster.any().plantmesh(&["deploy", &file, "--json"]);
    let report: DeploymentReport = refused.json();
    assert_eq!((refused.status.code(), report.outcome), (Some(1), Outcome::PartiallyFailed));
    assert!(report.nodes.values().any(|progress| *progress == Progress::Failed));
    assert!(report.reasons.values().all(|reason| reason.contains("nowhere.invalid")));
    line.wait_for_fresh_values();
    assert!(line.cluster.nodes.iter().all(|node| node.status().revision == running));
}
