//! Rolling a plant file out, and keeping it.

use std::time::Duration;

use plantmesh_core::report::{DeploymentReport, NodeState, Outcome, Progress, SourceState};
use plantmesh_tests::{Cluster, INTERVAL, Line, Machine};
use serde_json::{Value, json};

#[test]
fn a_deployment_is_sealed_and_its_repeat_changes_nothing() {
    let machine = Machine::loopback();
    let mut line = Line::around(Cluster::of_three(&machine, "relaxed"), machine);
    let file = line.plant_file(INTERVAL);
    let validated: Value = line.machine.plantmesh(&["validate", &file, "--json"]).json();
    let revision = &validated["revision"];
    assert_eq!(line.cluster["a"].status().revision, None);

    let deploy_on = |name: &str| {
        let output = line.cluster[name].plantmesh(&["deploy", &file, "--json"]);
        output.success();
        output.json::<Value>()
    };
    let report = deploy_on("b");
    assert_eq!((&report["outcome"], &report["revision"]), (&json!("sealed"), revision));
    assert_eq!(report["nodes"], json!({"a": "applied", "b": "applied", "c": "applied"}));
    assert!(report["id"].is_string() && report["author"].is_string(), "{report}");
    assert_eq!(deploy_on("b")["outcome"], "no-changes");

    line.wait_for_fresh_values();
    line.cluster.wait_until_whole();
    line.cluster["c"].wait_for_status("a lease, and one revision everywhere", |status| {
        status.streams[0].active.is_some()
            && status.nodes.iter().all(|node| json!(node.revision) == *revision)
    });
    // By name, since other programs read these members.
    let status: Value = line.cluster["c"].plantmesh(&["status", "--json"]).json();
    assert_eq!((&status["node"], &status["revision"]), (&json!("c"), revision));
    assert_eq!(status["consistency"], "eventual");
    assert_eq!(status["quorum"]["voters"], json!(["a", "b", "c"]));
    for (node, name) in status["nodes"].as_array().unwrap().iter().zip(["a", "b", "c"]) {
        assert_eq!([&node["name"], &node["cell"], &node["state"]], [name, "default", "alive"]);
        assert_eq!(node["sources"][0]["tags_accepted"], 6);
    }
    let mut leases = status["leases"].as_array().unwrap().iter();
    let lease = leases.find(|lease| lease["key"] == status["streams"][0]["lease"]).unwrap();
    assert!(lease["holder"].is_string() && lease["token"].is_u64(), "{lease}");
}

#[test]
fn a_dead_node_times_a_deployment_out_and_applies_it_on_its_return() {
    let mut line = Line::running("standard");
    line.cluster["c"].kill();
    line.cluster["a"].wait_for_status("c to be dead", |status| {
        status.nodes.iter().any(|node| node.name == "c" && node.state == NodeState::Dead)
    });

    let file = line.plant_file(Duration::from_millis(20));
    let output = line.cluster["a"].plantmesh(&["deploy", &file, "--deadline", "3s", "--json"]);
    output.assert_refused(&["timed out"]);
    let report: DeploymentReport = output.json();
    assert_eq!((report.outcome, report.nodes["c"]), (Outcome::TimedOut, Progress::Applying));
    assert!(
        report.warnings.iter().any(|text| text.contains("Node c is not answering")),
        "{report:?}"
    );

    let expect_revision = |line: &Line, name: &str| {
        line.cluster[name].wait_for_status("the new revision", |status| {
            status.revision.as_ref() == Some(&report.revision)
        });
    };
    expect_revision(&line, "a");
    expect_revision(&line, "b");
    line.cluster["c"].start();
    expect_revision(&line, "c");

    line.wait_for_fresh_values();
    line.takeovers();
    line.check_contents();
}

#[test]
fn a_node_restarts_alone_from_its_last_good_revision() {
    let mut line = Line::running("standard");
    let revision = line.cluster.deploy(&line.plant_file(Duration::from_millis(20))).revision;
    let wrong = line.machine.scratch.write("wrong.toml", "[[source]]\nname = 7\n");
    line.cluster["b"].plantmesh(&["deploy", &wrong]).assert_refused(&["wrong.toml:2:"]);
    line.cluster.nodes.iter_mut().for_each(|node| node.kill());
    let published = line.subscriber.catch_up().len();

    line.cluster["b"].start();
    let status = line.cluster["b"].wait_for_status("b to read the PLC", |status| {
        let b = status.nodes.iter().filter(|node| node.name == "b");
        b.flat_map(|b| &b.sources).any(|source| source.state == SourceState::Connected)
    });
    assert_eq!(status.revision, Some(revision));
    assert!(!status.quorum.available);
    assert_eq!(line.subscriber.catch_up().len(), published, "it publishes without a quorum");
}
