//! Nodes that come, go, vote and rest, while the stream goes on.

use std::fs;
use std::net::IpAddr;
use std::thread::sleep;
use std::time::Duration;

use plantmesh_core::report::{DeploymentReport, NodeState, NodeStatus, Outcome};
use plantmesh_tests::{Cluster, Cut, INTERVAL, Line, Machine, Network, Node, wait_until};
use serde_json::Value;

/// Each node has a machine of its own, so a message's sender tells the node.
fn line_on(network: &mut Network, names: &[&str], timing: &str) -> Line {
    let nodes = names.iter().map(|name| Node::new(name, &network.add_machine())).collect();
    Line::around(Cluster::form(nodes, timing), network.add_machine())
}

fn seen_by(viewer: &Node, name: &str) -> NodeStatus {
    viewer.status().nodes.into_iter().find(|node| node.name == name).unwrap()
}

/// Silence can only be shown by waiting. A message that passed its lease check may still leave.
fn assert_silent(line: &mut Line, node: &str) {
    let ip = line.cluster[node].listen.ip();
    let start = line.subscriber.catch_up().len();
    sleep(Duration::from_secs(1));
    let sent = line.subscriber.catch_up()[start..].iter().filter(|m| m.sender.ip() == ip).count();
    assert!(sent <= 1, "{node} sent {sent} messages");
}

fn wait_for_sender(line: &mut Line, node: &str) {
    let ip = line.cluster[node].listen.ip();
    line.subscriber.wait_for(&format!("a message from {node}"), |m| m.sender.ip() == ip);
}

#[test]
fn of_two_nodes_only_the_voter_carries_on_alone() {
    let mut network = Network::create();
    let mut line = line_on(&mut network, &["a", "b"], "standard");
    let warning = ["a is the only voter", "--witness"];
    let deployed = line.cluster["b"].plantmesh(&["deploy", &line.plant_file(INTERVAL)]);
    deployed.success();
    assert!(warning.iter().all(|words| deployed.stderr.contains(words)), "{deployed:?}");
    line.cluster.nodes.iter().for_each(|node| node.wait_for_warning(&warning));

    // Before each fault b is active, and so has something to give up.
    let activate_b = |line: &mut Line| {
        line.cluster.wait_until_whole();
        let drained = line.cluster["a"].plantmesh(&["drain", "a"]);
        assert!(drained.stderr.contains(warning[0]), "{drained:?}");
        wait_for_sender(line, "b");
        line.cluster["a"].plantmesh(&["resume", "a"]).success();
    };
    let lose_quorum = |line: &mut Line| {
        line.cluster["b"].wait_for_status("no quorum", |status| {
            !status.quorum.available && status.streams[0].active.is_none()
        });
        assert_silent(line, "b");
    };

    activate_b(&mut line);
    network.cut(&[Cut::Separate(&line.cluster["a"], &line.cluster["b"])]);
    wait_for_sender(&mut line, "a");
    lose_quorum(&mut line);
    network.heal();

    activate_b(&mut line);
    line.cluster["b"].kill();
    wait_for_sender(&mut line, "a");
    line.cluster["b"].start();

    activate_b(&mut line);
    line.cluster["a"].kill();
    lose_quorum(&mut line);
    line.cluster["a"].start();
    line.wait_for_fresh_values();
    line.takeovers();
}

/// Whether any TCP socket of the node's machine, open or lately closed, leads to `ip`.
fn has_called(node: &mut Node, ip: IpAddr) -> bool {
    let IpAddr::V4(ip) = ip else { panic!("the test network is IPv4") };
    let sockets = fs::read_to_string(format!("/proc/{}/net/tcp", node.process().id())).unwrap();
    sockets.contains(&format!(" {:08X}:", u32::from_ne_bytes(ip.octets())))
}

#[test]
fn a_witness_votes_and_does_nothing_else() {
    let mut network = Network::create();
    let mut line = line_on(&mut network, &["a", "b", "c"], "standard");
    line.cluster.add(Node::new("w", &network.add_machine()), &["--witness"]);
    line.cluster.wait_for_voters(&["a", "b", "w"]);
    line.cluster["a"].plantmesh(&["remove", "c"]).success();
    line.cluster.take("c");
    line.start();
    assert!(seen_by(&line.cluster["a"], "w").witness);
    assert!(line.cluster["a"].plantmesh(&["status"]).success().contains("(witness)"));

    for name in ["w", "a", "b"] {
        line.cluster[name].kill();
        // Longer than the promises of the dead node last.
        line.cluster.any().wait_for_status("the loss to be noticed", |status| {
            status.nodes.iter().any(|node| node.name == name && node.state == NodeState::Dead)
        });
        line.wait_for_fresh_values();
        line.cluster[name].start();
        line.cluster.wait_until_whole();
    }

    assert!(!line.takeovers().is_empty());
    assert!(has_called(&mut line.cluster["a"], line.machine.ip), "the search is blind");
    assert!(!has_called(&mut line.cluster["w"], line.machine.ip));
    let witness = line.cluster["w"].listen.ip();
    assert!(line.subscriber.catch_up().iter().all(|message| message.sender.ip() != witness));
}

/// With `relaxed`, so that a busy PC does not turn the handover into a takeover.
#[test]
fn an_active_node_that_alone_loses_its_plc_hands_over() {
    let mut network = Network::create();
    let mut line = line_on(&mut network, &["a", "b"], "relaxed");
    line.start();
    let (active, plc) = (line.cluster.active(), line.machine.clone());
    let handover = line.takeover_after(|nodes| network.cut(&[Cut::Unplug(&nodes[&active], &plc)]));
    assert_eq!(handover.skipped, 0, "{handover:?}");
    line.wait_for_fresh_values();
    assert!(seen_by(&line.cluster[&active], &active).service_level < 100);
    line.check_contents();
}

#[test]
fn a_drained_node_hands_over_and_holds_no_deployment_up() {
    let mut line = Line::running("relaxed");
    let drain_active = |line: &mut Line| {
        let active = line.cluster.active();
        let handover = line.takeover_after(|cluster| {
            let drained = cluster["a"].plantmesh(&["drain", &active, "--json"]);
            assert_eq!(drained.json::<Value>()["state"], "maintenance");
            assert!(cluster["a"].status().leases.iter().all(|lease| lease.holder != active));
        });
        assert_eq!(handover.skipped, 0, "{handover:?}");
        active
    };
    let (first, second) = (drain_active(&mut line), drain_active(&mut line));
    let resting = seen_by(&line.cluster[&first], &first);
    assert_eq!((resting.state, resting.service_level), (NodeState::Maintenance, 0));
    let last = line.cluster.active();
    line.cluster["a"].plantmesh(&["drain", &last]).assert_refused(&["last running", "--force"]);
    line.cluster["a"].plantmesh(&["drain", "z"]).assert_refused(&["no node named z"]);

    line.cluster["a"].plantmesh(&["resume", &first]).success();
    line.cluster["a"].plantmesh(&["drain", &last, "--force"]).success();
    line.cluster[&first].wait_for_status("the resumed node to publish", |status| {
        status.streams[0].active.as_ref() == Some(&first)
    });
    for name in [&second, &last] {
        line.cluster["a"].plantmesh(&["resume", name]).success();
    }
    line.cluster.wait_until_whole();

    line.cluster[&second].kill();
    let slower = line.plant_file(INTERVAL * 2);
    let mut deploy = line.cluster[&first].start_plantmesh(&["deploy", &slower, "--json"]);
    wait_until("deploy to name the cure", || deploy.log().contains(&format!("drain {second}")));
    deploy.assert_running();
    line.cluster[&first].plantmesh(&["drain", &second]).success();
    assert_eq!(deploy.finish().json::<DeploymentReport>().outcome, Outcome::Sealed);
    line.wait_for_fresh_values();
    line.takeovers();
}

fn four_nodes() -> Cluster {
    let machine = Machine::loopback();
    let mut cluster = Cluster::of_three(&machine, "standard");
    cluster.add(Node::new("d", &machine), &[]);
    cluster.wait_until_whole();
    cluster.wait_for_voters(&["a", "b", "c"]);
    cluster
}

#[test]
fn a_removed_node_leaves_its_keys_and_never_returns() {
    let mut cluster = four_nodes();
    let key_ring = |node: &Node| node.plantmesh(&["keys", "--json"]).json::<Value>();
    let has_key = |node: &Node, key| node.plantmesh(&["kv", "get", key]).stdout.trim() == "kept";
    cluster["a"].plantmesh_with_input(&["secret", "set", "plc"], "password").success();

    let key_id = key_ring(&cluster["d"])["key_id"].as_u64();
    cluster["a"].plantmesh(&["kv", "put", "from/a", "kept"]).success();
    assert!(cluster["a"].plantmesh(&["remove", "a"]).success().contains("a is removed"));
    cluster["a"].wait_for_failure(&["removed from the mesh", "empty data directory"]);
    cluster["a"].plantmesh(&["run"]).assert_refused(&["removed from the mesh"]);
    cluster.wait_for_voters(&["b", "c", "d"]);
    wait_until("a new key", || key_ring(&cluster["d"])["key_id"].as_u64() > key_id);

    let key_id = key_ring(&cluster["d"])["key_id"].as_u64();
    cluster["b"].plantmesh(&["kv", "put", "from/b", "kept"]).success();
    wait_until("the write to spread", || cluster.running().all(|node| has_key(node, "from/b")));
    cluster["b"].kill();
    cluster["c"].plantmesh(&["remove", "b"]).success();
    wait_until("another key", || key_ring(&cluster["d"])["key_id"].as_u64() > key_id);
    assert_eq!(key_ring(&cluster["d"])["holders"], serde_json::json!(["c", "d"]));
    cluster["b"].launch();
    cluster["b"].wait_for_failure(&["removed from the mesh"]);

    // It never met the two, so it can have their keys only from the others.
    let newcomer = Node::new("e", &cluster["a"].machine);
    cluster.add(newcomer, &[]);
    cluster.wait_for_voters(&["c", "d", "e"]);
    for node in cluster.running() {
        wait_until("the keys", || has_key(node, "from/a") && has_key(node, "from/b"));
        wait_until("the secret", || {
            node.plantmesh_with_input(&["secret", "check", "plc"], "password").status.success()
        });
    }
}

#[test]
fn a_long_dead_voter_is_replaced_by_a_fourth_node() {
    let mut cluster = four_nodes();
    cluster["a"].kill();
    cluster.wait_for_voters(&["b", "c", "d"]);
    cluster["b"].kill();
    wait_until("c and d to commit by themselves", || {
        cluster["d"].plantmesh(&["kv", "put", "strong/batch", "7"]).status.success()
    });
}
