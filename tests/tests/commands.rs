//! The command line and the admin API of a single node.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::UdpSocket;
use std::process::Command;

use plantmesh_tests::{Api, Cluster, Machine, Node, Signal, wait_until};
use serde_json::Value;

fn lone_node(machine: &Machine) -> Cluster {
    Cluster::form(vec![Node::new("a", machine)], "relaxed")
}

fn ask(node: &Node, method: &str, path: &str) -> (u16, Value) {
    let reply = Api::of(node).ask(method, path, "");
    (reply.status, reply.json())
}

#[test]
fn what_is_not_built_is_refused_and_changes_nothing() {
    let node = Node::new("a", &Machine::loopback());
    for line in ["config set admin-certificate a.pem", "init --admin 0.0.0.0:7480"] {
        let arguments: Vec<_> = line.split(' ').collect();
        node.plantmesh(&arguments).assert_refused(&["not available in this version"]);
    }
    assert!(!node.dir.exists());
}

#[test]
fn a_node_that_is_missing_or_stopped_is_explained() {
    let node = Node::new("a", &Machine::loopback());
    node.plantmesh(&["status"]).assert_refused(&["no node", "plantmesh init"]);
    node.init("relaxed");
    node.plantmesh(&["status"]).assert_refused(&["not running", "plantmesh run --dir"]);
    fs::remove_file(node.dir.join("state.redb")).unwrap();
    node.plantmesh(&["run"]).assert_refused(&["state.redb", "missing"]);
}

#[test]
fn a_join_on_a_taken_port_keeps_its_invitation() {
    let machine = Machine::loopback();
    let (cluster, b) = (lone_node(&machine), Node::new("b", &machine));
    let token = cluster["a"].invite();
    let squatter = UdpSocket::bind(b.listen).unwrap();
    b.join(&token).assert_refused(&[&b.listen.port().to_string(), "in use", "--listen"]);
    assert_eq!(cluster["a"].status().nodes.len(), 1);
    drop(squatter);
    b.join(&token).success();
}

#[test]
fn a_url_and_a_token_reach_a_node_past_any_proxy() {
    let mut machine = Machine::loopback();
    let cluster = lone_node(&machine);
    let (url, token) = (format!("http://{}", cluster["a"].admin), Api::of(&cluster["a"]).token);
    let dead_proxy = format!("ALL_PROXY=http://{}", Node::new("unused", &machine).admin);
    machine.prefix = ["env", "NO_PROXY=", "no_proxy=", &dead_proxy].map(String::from).into();

    let output = machine.plantmesh(&["status", "--url", &url, "--token", &token, "--json"]);
    assert_eq!(output.json::<Value>()["node"], "a");
    machine.plantmesh(&["status", "--url", &url, "--token", "x"]).assert_refused(&["admin.token"]);
    assert_eq!(machine.plantmesh(&["status", "--url", &url]).status.code(), Some(2));
}

#[test]
fn the_admin_api_explains_each_error_in_json() {
    let cluster = lone_node(&Machine::loopback());
    for (method, path, expected_status, word) in [
        ("GET", "/readyz", 503, "service level is 1"),
        ("GET", "/api/nothing", 404, "no such path"),
        ("GET", "/api/invitations", 405, "method"),
        ("GET", "/api/deployments/7", 404, "no deployment"),
        ("POST", "/api/invitations?valid-for=soon", 400, "valid-for"),
        ("POST", "/api/invitations?validfor=1h", 400, "valid-for"),
        ("POST", "/api/deployments?deadline=999999years", 400, "deadline"),
        ("POST", "/api/deployments?author=%1B", 400, "author"),
        ("POST", "/api/deployments", 400, "artifact"),
    ] {
        let (status, body) = ask(&cluster["a"], method, path);
        assert_eq!(status, expected_status, "{path}: {body}");
        assert!(body["message"].as_str().unwrap().contains(word), "{path}: {body}");
    }
}

#[test]
fn a_log_that_nobody_reads_does_not_hold_up_the_node() {
    let mut machine = Machine::loopback();
    let node = Node::new("a", &machine);
    node.init("fast");
    let pipe = machine.scratch.path().join("log.pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let log = File::options().read(true).write(true).open(&pipe).unwrap();
    let script = r#"RUST_LOG=trace exec "$@" >"$0" 2>&1"#;
    machine.prefix = ["sh", "-c", script, pipe.to_str().unwrap()].map(String::from).into();
    let mut run = machine.start_plantmesh("a", &["run", "--dir", node.dir.to_str().unwrap()]);
    wait_until("the node to answer", || node.plantmesh(&["status"]).status.success());

    // Each write to the quorum logs dozens of lines at this level.
    let overfill_the_log = || {
        for _ in 0..300 {
            assert_eq!(ask(&node, "POST", "/api/invitations?valid-for=1ms").0, 200);
        }
    };
    overfill_the_log();
    let mut lines = BufReader::new(log).lines();
    let started = std::time::Instant::now();
    while !lines.next().unwrap().unwrap().contains("log lines were dropped") {
        assert!(started.elapsed().as_secs() < 60, "the log never overflowed");
    }
    overfill_the_log();
    run.signal(Signal::TERM);
    assert_eq!(run.wait().code(), Some(0));
}
