//! Rolling a plant file out, and keeping it.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use plantmesh_core::plant::DEFAULT_CELL;
use plantmesh_core::report::{DeploymentReport, NodeState, Outcome, Progress, SourceState};
use plantmesh_tests::{
    Api, Cluster, Field, INTERVAL, Line, Machine, Message, Mounts, Node, Port, Scratch, Subscriber,
    WRITER_IDS, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::plant_parts::{publisher, source};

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

/// With `relaxed`, so that any change of sender is a deployment's doing.
#[test]
fn a_deployment_disturbs_only_what_it_changes_and_a_refused_one_nothing() {
    let (knowing, ignorant) = (Mounts::create(), Mounts::create());
    fs::write(knowing.add_hosts_file(), "127.0.0.1 historian\n").unwrap();
    ignorant.add_hosts_file();
    let nodes = [("a", &knowing), ("b", &knowing), ("c", &ignorant)];
    let nodes = nodes.map(|(name, mounts)| Node::new(name, mounts.machine()));
    let mut line = Line::around(Cluster::form(nodes.into(), "relaxed"), Machine::loopback());
    let file = line.plant_file(INTERVAL);
    let first = line.cluster.deploy(&file);
    line.cluster.wait_until_whole();
    line.wait_for_fresh_values();
    let subscriptions = line.plc.subscriptions();
    assert!(subscriptions.ids.len() == 3 && subscriptions.item_requests >= 3, "{subscriptions:?}");

    let mut second_subscriber = Subscriber::start(&line.machine);
    let port = second_subscriber.address.port();
    let (plant, scratch) = (fs::read_to_string(&file).unwrap(), line.machine.scratch.clone());
    let with_publisher = |plant: &str, host: &str| {
        let added = publisher("added", DEFAULT_CELL, &format!("{host}:{port}"), "press/Count");
        scratch.write("changed.toml", added + plant)
    };

    let partly = with_publisher(&plant.replace("20ms", "30ms"), "historian");
    let output = line.cluster["a"].plantmesh(&["deploy", &partly, "--json"]);
    let reason = "publisher added cannot send to opc.udp://historian";
    output.assert_refused(&["partially failed", &format!("c failed: {reason}")]);
    let refused: DeploymentReport = output.json();
    assert_eq!((refused.outcome, refused.nodes["c"]), (Outcome::PartiallyFailed, Progress::Failed));
    assert_eq!(Vec::from_iter(refused.reasons.keys()), ["c"]);

    let again = line.cluster.deploy(&file);
    assert_eq!(again.revision, first.revision);
    assert_ne!(again.id, first.id);
    for node in &line.cluster.nodes {
        assert_eq!(node.applied_revisions(), [first.revision.as_str()], "node {}", node.name);
    }
    assert!(second_subscriber.catch_up().is_empty());

    // In another order, which is nothing to the PLC.
    let tags = plant.lines().find_map(|line| line.trim().strip_prefix("tags = [{ ")).unwrap();
    let tags = tags.strip_suffix(" }]").unwrap();
    let reversed = Vec::from_iter(tags.rsplit(" }, { ")).join(" }, { ");
    let plant = plant.replace(tags, &reversed);
    line.cluster.deploy(&with_publisher(&plant, "127.0.0.1"));
    second_subscriber.wait_for("the added stream", |m| !m.fields().any(Field::is_bad));
    line.wait_for_fresh_values();
    line.check_contents();

    let writer = r#"writer = [ { name = "added", id = 3, tags = ["press/Force"] },"#;
    line.cluster.deploy(&with_publisher(&plant.replace("writer = [", writer), "127.0.0.1"));
    line.subscriber.wait_for("the added writer", |message| message.data_sets.len() == 3);

    assert_eq!(line.plc.subscriptions(), subscriptions);
    let numbers = |message: &Message| {
        let of = |id| message.data_sets.iter().find(|set| set.writer_id == id).unwrap().sequence;
        [message.sequence, of(WRITER_IDS[0]), of(WRITER_IDS[1])]
    };
    for pair in line.subscriber.catch_up().windows(2) {
        assert_eq!(numbers(&pair[1]), numbers(&pair[0]).map(|number| number.wrapping_add(1)));
        assert_eq!(pair[1].sender, pair[0].sender);
        assert!(!pair[1].fields().any(Field::is_bad), "{:?}", pair[1]);
    }
}

#[test]
fn a_newer_deployment_supersedes_one_that_waits_and_a_minority_cannot_in_strong_mode() {
    let machine = Machine::loopback();
    let mut cluster = Cluster::of_three(&machine, "standard");
    let (port, scratch) = (Port::reserve(), &machine.scratch);
    let [older, newer] = ["older", "newer"].map(|name| unread_plant(scratch, name, &port));
    cluster["a"].plantmesh(&["consistency", "strong"]).success();
    cluster["c"].kill();
    wait_until("the quorum to do without c", || {
        cluster["a"].plantmesh(&["kv", "put", "ready", "yes"]).status.success()
    });

    let start = |node: &Node, file: &str| {
        let mut command = node.start_plantmesh(&["deploy", file, "--json"]);
        let progress = ["to 3 nodes", "Node c is not answering", "a applied", "b applied"];
        wait_until("its progress", || progress.iter().all(|words| command.log().contains(words)));
        command.assert_running();
        command
    };
    let (older, newer) = (start(&cluster["a"], &older), start(&cluster["b"], &newer));
    let older = older.finish();
    older.assert_refused(&["superseded"]);
    let older: DeploymentReport = older.json();
    assert_eq!(older.outcome, Outcome::Superseded);

    cluster["c"].start();
    let newer = newer.finish();
    newer.success();
    assert!(newer.stderr.contains("c applied"), "{}", newer.stderr);
    let newer: DeploymentReport = newer.json();
    assert_eq!(newer.outcome, Outcome::Sealed);
    assert_eq!(cluster["c"].applied_revisions().last(), Some(&newer.revision));
    wait_for_outcome(&cluster, &older.id, Outcome::Superseded);

    ["a", "b"].iter().for_each(|name| cluster[name].kill());
    let third = unread_plant(scratch, "third", &port);
    cluster["c"].plantmesh(&["deploy", &third]).assert_refused(&["nothing was deployed", "quorum"]);
    assert_eq!(cluster["c"].status().revision, Some(newer.revision));
}

#[test]
fn a_deadline_outlasts_its_starter_and_restarts_and_a_timeout_stands() {
    const DEADLINE: Duration = Duration::from_secs(8);
    const HEAD_START: Duration = Duration::from_millis(2500);
    /// Too short for a count that is saved once a second.
    const SHORT_RUN: Duration = Duration::from_millis(500);
    const SHORT_RUNS_MAX: usize = 40;
    let machine = Machine::loopback();
    let mut cluster = Cluster::of_three(&machine, "standard");
    let port = Port::reserve();
    let file = unread_plant(&machine.scratch, "press", &port);
    ["b", "c"].iter().for_each(|name| cluster[name].kill());

    let began = Instant::now();
    let deadline = format!("{DEADLINE:?}");
    let command = cluster["a"].start_plantmesh(&["deploy", &file, "--deadline", &deadline]);
    let id = cluster["a"].wait_for_log(&["a deployment began"])["id"].as_str().unwrap().to_owned();
    sleep(HEAD_START);
    cluster["b"].start();
    let taken_up = cluster["b"].wait_for_log(&["took up a deadline", &id]);
    cluster["a"].kill();
    let left = Duration::from_millis(taken_up["left_ms"].as_u64().unwrap());
    assert!(left <= DEADLINE - Duration::from_secs(1), "{left:?}");
    command.finish().assert_refused(&["lost sight", &id]);
    assert_eq!(report_on(&cluster["b"], &id).unwrap().outcome, Outcome::Applying);

    let restarts = (1..=SHORT_RUNS_MAX).find(|_| {
        cluster["b"].kill();
        cluster["b"].start();
        sleep(SHORT_RUN);
        report_on(&cluster["b"], &id).is_some_and(|report| report.outcome == Outcome::TimedOut)
    });
    assert!(restarts.expect("the restarts kept the deadline from passing") > 1);
    assert!(began.elapsed() >= DEADLINE, "it timed out after {:?}", began.elapsed());

    cluster["a"].start();
    wait_for_outcome(&cluster, &id, Outcome::TimedOut);
    cluster["c"].start();
    let late = wait_for("c to apply it", || {
        report_on(&cluster["a"], &id).filter(|report| report.nodes["c"] == Progress::Applied)
    });
    assert_eq!(late.outcome, Outcome::TimedOut);
    assert!(late.reasons["c"].contains("after the deployment had ended"), "{late:?}");
    assert_eq!(cluster["c"].status().revision, Some(late.revision));
    cluster["a"].wait_for_event("deployment-timed-out", &id);

    cluster.nodes.iter_mut().for_each(Node::kill);
    cluster.nodes.iter_mut().for_each(Node::start);
    wait_for_outcome(&cluster, &id, Outcome::TimedOut);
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

/// For tests that need neither a PLC nor a subscriber: nothing listens at `port`.
fn unread_plant(scratch: &Scratch, name: &str, port: &Port) -> String {
    let endpoint = format!("opc.tcp://127.0.0.1:{}", port.number);
    scratch.write(&format!("{name}.toml"), source(name, DEFAULT_CELL, &endpoint))
}

/// `None` until the node has heard of the deployment.
fn report_on(node: &Node, id: &str) -> Option<DeploymentReport> {
    let reply = Api::of(node).ask("GET", &format!("/api/deployments/{id}"), "");
    (reply.status == 200).then(|| serde_json::from_value(reply.json()).unwrap())
}

#[track_caller]
fn wait_for_outcome(cluster: &Cluster, id: &str, outcome: Outcome) {
    for node in cluster.running() {
        wait_until(&format!("node {} to see {id} as {outcome:?}", node.name), || {
            report_on(node, id).is_some_and(|report| report.outcome == outcome)
        });
    }
}
