//! Addresses, cells and timing that change after a mesh was made.

use std::fs;
use std::net::Ipv4Addr;

use plantmesh_tests::{Cluster, Machine, Mounts, Node};
use serde_json::{Value, json};

/// Returns whether a restart is needed.
#[track_caller]
fn set(node: &Node, arguments: &[&str]) -> bool {
    let output = node.plantmesh(&[&["config", "set", "--json"], arguments].concat());
    output.success();
    output.json::<Value>()["restart_needed"].as_bool().unwrap()
}

#[track_caller]
fn get(node: &Node, key: &str) -> String {
    node.plantmesh(&["config", "get", key]).success().trim().to_owned()
}

/// Gives a stopped node the same port on another loopback address.
fn readdress(node: &mut Node, last_byte: u8) {
    node.listen.set_ip(Ipv4Addr::new(127, 0, 0, last_byte).into());
    assert!(!set(node, &["listen", &node.listen.to_string()]));
}

#[track_caller]
fn wait_for_addresses(cluster: &Cluster, address: impl Fn(&Node) -> String) {
    let addresses = Vec::from_iter(cluster.nodes.iter().map(address));
    for node in &cluster.nodes {
        node.wait_for_status("the new addresses", |status| {
            status.nodes.iter().map(|node| &node.address).eq(&addresses)
        });
    }
    cluster.wait_until_whole();
}

#[test]
fn one_node_is_readdressed_and_then_all() {
    let mut cluster = Cluster::of_three(&Machine::loopback(), "standard");
    cluster["a"].plantmesh(&["kv", "put", "strong/recipe", "7"]).success();
    cluster["c"].kill();
    readdress(&mut cluster["c"], 2);
    cluster["c"].start();
    wait_for_addresses(&cluster, |node| node.listen.to_string());

    cluster.nodes.iter_mut().for_each(Node::kill);
    for node in &mut cluster.nodes {
        readdress(node, 3);
        node.start();
    }
    assert!(!cluster["a"].status().quorum.available, "they found each other without a hint");
    let a = cluster["a"].listen.to_string();
    for name in ["b", "c"] {
        assert!(set(&cluster[name], &["peer.a", &a]));
        cluster[name].kill();
        cluster[name].start();
    }
    wait_for_addresses(&cluster, |node| node.listen.to_string());
    assert_eq!(cluster["c"].plantmesh(&["kv", "get", "strong/recipe"]).success().trim(), "7");
}

#[test]
fn peers_are_found_by_name_wherever_it_points() {
    let mounts = Mounts::create();
    let hosts = mounts.add_hosts_file();
    let mut nodes = ["a", "b"].map(|name| Node::new(name, mounts.machine()));
    let by_name = |node: &Node| format!("{}.plant.test:{}", node.name, node.listen.port());
    fs::write(&hosts, "127.0.0.1 a.plant.test b.plant.test\n").unwrap();
    let [a, b] = &mut nodes;
    a.enrol(&["init", "--advertise", "a.plant.test"]).success();
    a.start();
    a.wait_for_status("a quorum", |status| status.quorum.available);
    b.enrol(&["join", &a.invite(), "--advertise", &by_name(b)]).success();
    b.start();
    let mut cluster = Cluster { nodes: nodes.into() };
    wait_for_addresses(&cluster, by_name);

    cluster.nodes.iter_mut().for_each(Node::kill);
    fs::write(&hosts, "127.0.0.2 a.plant.test b.plant.test\n").unwrap();
    for node in &mut cluster.nodes {
        readdress(node, 2);
        node.start();
    }
    wait_for_addresses(&cluster, by_name);
}

#[test]
fn settings_change_at_the_next_start() {
    let machine = Machine::loopback();
    let (mut a, other) = (Node::new("a", &machine), Node::new("other", &machine));
    a.init("standard");
    let refused = |node: &Node, line: &str, words: &[&str]| {
        let arguments = Vec::from_iter(["config", "set"].into_iter().chain(line.split(' ')));
        node.plantmesh(&arguments).assert_refused(words);
    };
    refused(&a, "--cell oven --timing fast", &["timing", "not running"]);
    a.start();
    refused(&a, "cell a/b --timing fast", &["cannot name"]);
    refused(&a, "--cell oven --timing slow", &["standard, fast or relaxed"]);
    refused(&a, "listen 7400", &["listen", "IP address and a port"]);
    refused(&a, "admin 0.0.0.0:7480", &["loopback"]);
    refused(&a, "advertise 0.0.0.0", &["peers cannot connect"]);
    assert_eq!(a.plantmesh(&["config", "set", "colour", "red"]).status.code(), Some(2));
    a.plantmesh(&["config", "get", "peer.b"]).assert_refused(&["not set"]);
    let unchanged = json!({
        "listen": a.listen, "advertise": a.listen, "admin": a.admin, "opcua": a.opcua,
        "opcua-insecure": "false",
        "cell": "default", "timing": "standard",
    });
    assert_eq!(a.plantmesh(&["config", "get", "--json"]).json::<Value>(), unchanged);

    assert!(!set(&a, &["cell", "default"]));
    assert!(set(&a, &["timing", "relaxed"]));
    assert!(set(&a, &["--cell", "oven", "--admin", &other.admin.to_string()]));
    assert_eq!([get(&a, "timing"), get(&a, "cell")], ["relaxed", "oven"]);
    // It is still found at its old admin address.
    a.wait_for_warning(&["timing is relaxed", "still runs with standard"]);
    assert_eq!(a.status().nodes[0].cell, "default");

    a.terminate();
    a.start();
    a.wait_for_status("the new cell and timing", |status| {
        status.nodes[0].cell == "oven" && status.warnings.is_empty()
    });
    std::net::TcpStream::connect(other.admin).unwrap();
}
