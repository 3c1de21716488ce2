//! `diff`, `export`, `deployments` and `rollback`, a deployment's warnings, and its audit events.

use std::fs;
use std::time::{Duration, SystemTime};

use plantmesh_core::audit::Event;
use plantmesh_core::plant::{self, Artifact, Field, Tag, Writer};
use plantmesh_core::report::{DeploymentReport, DiffReport, Outcome};
use plantmesh_tests::{Api, Cluster, Machine, Node, Port, wait_for};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Nothing listens at `port`, which a deployment does not mind.
fn plant_text(port: &Port, sampling: &str) -> String {
    let port = port.number;
    format!(
        r#"[[source]]
name = "press"
endpoint = "opc.tcp://127.0.0.1:{port}"
security = "none"
sampling = "{sampling}"
tags = [
  {{ name = "=Öl \"°C\", 'a'", node = 'ns=3;s="DB1"."Oil" ' }},
  {{ name = "Count", node = "ns=2;s=Count", type = "Int64" }},
]

[[publisher]]
name = "live"
url = "opc.udp://127.0.0.1:{port}"
publisher-id = 1
group = [{{ name = "fast", id = 1, interval = "1s", writer = [{{ name = "w", id = 1, tags = ["press/*"] }}] }}]
"#
    )
}

fn artifact(text: &str) -> Artifact {
    plant::compose(text, |_| unreachable!("it names no tags file")).unwrap()
}

#[track_caller]
fn ask<T: DeserializeOwned>(node: &Node, arguments: &[&str]) -> T {
    let output = node.plantmesh(&[arguments, &["--json"]].concat());
    output.success();
    output.json()
}

/// Starts a deployment, and does not wait for its outcome.
#[track_caller]
fn begin(node: &Node, artifact: &Artifact) -> DeploymentReport {
    let reply = Api::of(node).ask("POST", "/api/deployments", artifact.bytes());
    serde_json::from_value(reply.json()).unwrap()
}

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in:\n{text}");
}

fn one_node(machine: &Machine) -> Cluster {
    Cluster::form(vec![Node::new("a", machine)], "relaxed")
}

#[test]
fn a_diff_tells_what_would_change_and_an_export_changes_nothing() {
    let (machine, port) = (Machine::loopback(), Port::reserve());
    let cluster = one_node(&machine);
    let (node, write) = (&cluster["a"], |text: &str| machine.scratch.write("plant.toml", text));
    node.plantmesh(&["export"]).assert_refused(&["runs no plant yet"]);
    let text = plant_text(&port, "1s");
    let first = node.plantmesh(&["diff", &write(&text)]);
    assert_has(first.success(), &["Nothing is deployed yet", "+ tag press/Count", "2 tags added"]);
    assert_has(&first.stderr, &["Cell default has no standby"]);
    let revision = cluster.deploy(&write(&text)).revision;

    let exported = write(node.plantmesh(&["export"]).success());
    assert_has(node.plantmesh(&["diff", &exported]).success(), &["No changes"]);
    let folder = machine.scratch.path().join("export");
    let export_to = || node.plantmesh(&["export", "--to", folder.to_str().unwrap()]);
    export_to().success();
    assert_has(&fs::read_to_string(folder.join("press.csv")).unwrap(), &["Count,ns=2;s=Count"]);
    let again: Value = ask(node, &["deploy", folder.join("plant.toml").to_str().unwrap()]);
    assert_eq!([&again["outcome"], &again["revision"]], ["no-changes", &revision]);
    export_to().assert_refused(&["not empty"]);

    let rows: String = (0..100).map(|n| format!("T{n},i={n}\n")).collect();
    machine.scratch.write("more.csv", format!("name,node\n{rows}"));
    let file =
        write(&plant_text(&port, "2s").replace("sampling", "tags-file = 'more.csv'\nsampling"));
    let shown = node.plantmesh(&["diff", &file]).success().to_owned();
    let lines = [
        "~ source press: sampling 1s -> 2s",
        "100 tags added (20 are shown",
        "press/T4 and 95 more]",
        "source press reconnects",
        "stream live/fast changes",
    ];
    assert_has(&shown, &lines);
    assert!(shown.lines().count() < 35, "{shown}");
    assert_has(
        node.plantmesh(&["diff", &file, "--all"]).success(),
        &["+ tag press/T99: node i=99"],
    );
    let diff: Value = ask(node, &["diff", &file]);
    assert_eq!((&diff["from"], diff["changes"].as_array().unwrap().len()), (&json!(revision), 102));
    let change = json!({"action": "changed", "kind": "source", "name": "press",
        "old": {"sampling": "1s"}, "new": {"sampling": "2s"}});
    assert_eq!(diff["changes"][0], change);
    assert_eq!(node.status().revision, Some(revision));

    // An artifact counts a field by number, and a plant file spells out its long name.
    let mut large = artifact(&text).plant().clone();
    let tag =
        |n| Tag {
            name: format!("{n}{}", "😀".repeat(250)), node: "i=1".into(), ..Tag::default()
        };
    large.sources[0].tags = (0..101).map(tag).collect();
    let fields = Vec::from_iter((0..100).map(|tag| Field { source: "press".into(), tag }));
    let writer =
        |id: u16| Writer { name: id.to_string(), id, fields: fields.clone(), ..Writer::default() };
    let group = large.publishers[0].groups.remove(0);
    large.publishers[0].groups.extend([1, 2].map(|id| {
        let writers = (id * 100..id * 100 + 85).map(writer).collect();
        plant::Group { name: id.to_string(), id, writers, ..group.clone() }
    }));
    let large = begin(node, &Artifact::from_plant(large).unwrap()).revision;
    node.wait_for_status("the large plant", |status| status.revision.as_ref() == Some(&large));
    node.plantmesh(&["export"]).assert_refused(&["16 MiB", "export --to DIR"]);
    fs::remove_dir_all(&folder).unwrap();
    assert_has(&export_to().stderr, &["Even with tags files", "source/*"]);
}

#[test]
fn a_rollback_deploys_an_earlier_revision_and_is_audited() {
    let (machine, port) = (Machine::loopback(), Port::reserve());
    let mut cluster = one_node(&machine);
    let node = &cluster["a"];
    let file = |text: String| machine.scratch.write("plant.toml", text);
    let started = SystemTime::now() - Duration::from_secs(1);
    assert_eq!(ask::<Value>(node, &["deployments"]), json!([]));
    let first = cluster.deploy(&file(plant_text(&port, "1s")));
    node.plantmesh(&["rollback"]).assert_refused(&["nothing to roll back to"]);
    let second = cluster.deploy(&file(plant_text(&port, "2s")));

    let token = |role| {
        node.plantmesh(&["token", "create", role, "--role", role]).success().trim().to_owned()
    };
    let (viewer, operator) = (token("viewer"), token("operator"));
    let edited = file(plant_text(&port, "3s"));
    for reading in [&["deployments"][..], &["export"], &["diff", &edited]] {
        node.plantmesh(&[reading, &["--token", &viewer]].concat()).success();
    }
    for writing in [&["rollback"][..], &["deploy", &edited]] {
        node.plantmesh(&[writing, &["--token", &viewer]].concat()).assert_refused(&["operator"]);
        let posing = [writing, &["--token", &operator, "--author", "boss"]].concat();
        node.plantmesh(&posing).assert_refused(&["the author is always operator"]);
    }
    let back: DeploymentReport = ask(node, &["rollback", "--token", &operator]);
    assert_eq!((back.outcome, &back.revision), (Outcome::Sealed, &first.revision));
    assert_eq!(node.status().revision.as_ref(), Some(&first.revision));

    let history: Vec<DeploymentReport> = ask(node, &["deployments"]);
    assert_eq!(history, [&back, &second, &first].map(Clone::clone));
    let written = humantime::parse_rfc3339(&back.time).unwrap();
    assert!((started..=SystemTime::now()).contains(&written), "{}", back.time);
    let table = node.plantmesh(&["deployments"]);
    let row = [&back.id, &back.time, "operator", &first.revision[..12], "sealed", "applied by a"];
    assert_has(table.success().lines().nth(1).unwrap(), &row);

    for (id, outcome) in [(&*second.id, "sealed"), ("2", "no-changes")] {
        let report: Value = ask(node, &["rollback", id]);
        assert_eq!([&report["outcome"], &report["revision"]], [outcome, &second.revision]);
    }
    node.plantmesh(&["rollback", "2-00000000"]).assert_refused(&["knows no deployment"]);

    cluster["a"].kill();
    cluster["a"].start();
    let node = &cluster["a"];
    let events = |action| ask::<Vec<Event>>(node, &["audit", "--action", action]);
    assert_eq!([events("deploy").len(), events("rollback").len()], [2, 3]);
    let event = &events("rollback")[0];
    assert_eq!(event.actor, "operator");
    assert_has(&event.detail, &[&format!("to {}: deployment {}", first.id, back.id)]);

    // The resolver turns down a name of this length without asking anyone.
    let nowhere = format!("opc.udp://{}invalid", "nowhere.".repeat(40));
    let refused = file(plant_text(&port, "1s").replace("opc.udp://127.0.0.1", &nowhere));
    node.plantmesh(&["deploy", &refused]).assert_refused(&["partially failed"]);
    let report: Value = ask(node, &["rollback"]);
    assert_eq!([&report["outcome"], &report["revision"]], ["sealed", &second.revision]);
    let event = wait_for("the refusal's event", || events("deployment-partially-failed").pop());
    assert_has(&event.detail, &["a refused it", "nowhere"]);

    let revisions = ["4s", "5s"].map(|sampling| artifact(&plant_text(&port, sampling)));
    revisions.iter().cycle().take(20).for_each(|artifact| drop(begin(node, artifact)));
    assert_eq!(ask::<Vec<Value>>(node, &["deployments"]).len(), 20);
    node.plantmesh(&["rollback", &first.id]).assert_refused(&["is retired", "newest 20"]);
}

#[test]
fn deployments_warn_of_cells_and_the_loser_of_two_is_audited_once() {
    let (machine, port) = (Machine::loopback(), Port::reserve());
    let mut cluster = Cluster::of_three(&machine, "standard");
    let text = plant_text(&port, "1s");
    let source = |cell: &str| {
        let endpoint = format!("opc.tcp://127.0.0.1:{}/{cell}", port.number);
        format!(
            "[[source]]\nname = '{cell}'\ncell = '{cell}'\nendpoint = '{endpoint}'\n\
             security = 'none'\ntags = [{{ name = 'Heat', node = 'i=1' }}]\n"
        )
    };
    let calm = machine.scratch.write("calm.toml", &text);
    let crowded = machine.scratch.write("crowded.toml", text + &source("oven") + &source("kiln"));
    cluster.add(Node::new("d", &machine), &["--cell", "oven"]);
    cluster.wait_until_whole();
    assert_eq!(ask::<DiffReport>(&cluster["a"], &["diff", &calm]).warnings, [""; 0]);
    let warnings = ask::<DiffReport>(&cluster["a"], &["diff", &crowded]).warnings;
    let crowd = format!("4 nodes (a, b, c, d) would read the PLC at 127.0.0.1:{}", port.number);
    let words = [&crowd, "Cell oven has no standby", "No node works in cell kiln"];
    assert_has(&warnings.concat(), &words);
    let output = cluster["a"].plantmesh(&["deploy", &crowded, "--json"]);
    assert_has(&output.stderr, &words);
    let sealed: DeploymentReport = output.json();
    assert_eq!((sealed.outcome, &sealed.warnings), (Outcome::Sealed, &warnings));

    // Each is written while its node is the only one running.
    cluster.nodes.iter_mut().for_each(Node::kill);
    let rivals = [("a", "2s"), ("b", "3s")].map(|(name, sampling)| {
        cluster[name].start();
        let report = begin(&cluster[name], &artifact(&plant_text(&port, sampling)));
        cluster[name].kill();
        report.id
    });
    assert!(rivals.iter().all(|id| id.starts_with("2-")), "they saw each other: {rivals:?}");
    cluster.nodes.iter_mut().for_each(Node::start);
    let (loser, winner) = (rivals.iter().min().unwrap(), rivals.iter().max().unwrap());

    let events = wait_for("the same outcomes in every node's audit log", || {
        // An operator's action makes a node write the events that it has queued.
        cluster.nodes.iter().for_each(|node| drop(node.plantmesh(&["kv", "put", "k", "v"])));
        let read = |node| ask::<Vec<Event>>(node, &["audit", "--action", "deployment"]);
        let logs = Vec::from_iter(cluster.nodes.iter().map(read));
        (logs[0].len() >= 4 && logs.iter().all(|log| *log == logs[0])).then(|| logs[0].clone())
    });
    let mut found = Vec::from_iter(
        events.iter().map(|event| (&*event.action, event.detail.split(' ').nth(1).unwrap())),
    );
    found.sort_unstable();
    let expected = [
        ("deployment-lost", &**loser),
        ("deployment-sealed", &sealed.id),
        ("deployment-sealed", winner),
        ("deployment-superseded", loser),
    ];
    assert_eq!(found, expected);
    let lost = events.iter().find(|event| event.action == "deployment-lost").unwrap();
    assert_has(&lost.detail, &[&format!("concurrent deployment {winner}")]);
    cluster["c"].plantmesh(&["rollback", "2"]).assert_refused(&["several deployments"]);
}
