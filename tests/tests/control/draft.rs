//! The draft, through the command line and the admin API.

use plantmesh_core::draft::DraftReport;
use plantmesh_core::report::{DeploymentReport, Outcome};
use plantmesh_tests::{Api, Cluster, Cut, Machine, Mounts, Network, Node, Output, wait_for};
use serde_json::{Value, json};

const SAMPLING: &str = "source/press/sampling";
const INTERVAL: &str = "publisher/live/group/fast/interval";

/// A plant file with a tag for each letter. No PLC answers, and a deployment needs none.
fn plant_file(machine: &Machine, sampling: &str, interval: &str, tags: &str) -> String {
    let rows = tags.chars().map(|name| format!("{{ name = '{name}', node = 's={name}' }},"));
    let text = format!(
        "[[source]]\nname = 'press'\nendpoint = 'opc.tcp://127.0.0.1:9'\nsecurity = 'none'\n\
         sampling = '{sampling}'\ntags = [{}]\n\
         [[publisher]]\nname = 'live'\nurl = 'opc.udp://127.0.0.1:9'\npublisher-id = 1\n\
         [[publisher.group]]\nname = 'fast'\nid = 1\ninterval = '{interval}'\n\
         [[publisher.group.writer]]\nname = 'all'\nid = 1\ntags = ['press/*']\n",
        String::from_iter(rows)
    );
    machine.scratch.write(&format!("plant-{sampling}-{interval}-{tags}.toml"), text)
}

fn revision_of(machine: &Machine, file: &str) -> String {
    let validated: Value = machine.plantmesh(&["validate", file, "--json"]).json();
    validated["revision"].as_str().unwrap().to_owned()
}

#[track_caller]
fn draft(node: &Node, line: &str) -> Output {
    node.plantmesh(&Vec::from_iter(["draft"].into_iter().chain(line.split_whitespace())))
}

#[track_caller]
fn wait_for_draft(node: &Node, what: &str, accept: impl Fn(&DraftReport) -> bool) -> DraftReport {
    let what = format!("{what} in the draft of {}", node.name);
    wait_for(&what, || Some(draft(node, "--json").json()).filter(&accept))
}

fn paths(report: &DraftReport) -> Vec<&str> {
    report.edits.iter().map(|edit| edit.path.as_str()).collect()
}

#[test]
fn edits_on_both_sides_of_a_partition_merge_and_deploy() {
    let mut network = Network::create();
    let nodes = ["a", "b", "c"].map(|name| Node::new(name, &network.add_machine()));
    let mut cluster = Cluster::form(nodes.into(), "standard");
    let machine = cluster["a"].machine.clone();
    cluster.deploy(&plant_file(&machine, "50ms", "500ms", "AB"));
    let (a, c) = (&cluster["a"], &cluster["c"]);

    network.cut(&[Cut::Isolate(c)]);
    draft(a, "set source/press/tags/X {node='s=X'}").success();
    draft(a, &format!("set {SAMPLING} 10ms")).success();
    draft(a, &format!("set {INTERVAL} 200ms")).success();
    draft(c, "remove source/press/tags/A").success();
    draft(c, "set source/press/tags/Y {node='s=Y'}").success();
    draft(c, &format!("set {SAMPLING} 20ms")).success();
    // Straight after the acknowledgement, while no other node has the edits.
    cluster["c"].kill();
    cluster["c"].start();
    let (a, b, c) = (&cluster["a"], &cluster["b"], &cluster["c"]);
    let alone: DraftReport = draft(c, "show --json").json();
    assert_eq!(paths(&alone), [SAMPLING, "source/press/tags/A", "source/press/tags/Y"]);
    assert!(network.heal() > 0);

    let is_merged = |report: &DraftReport| report.conflicts.len() == 1 && report.edits.len() == 4;
    let merged = [a, b, c].map(|node| wait_for_draft(node, "both sides' edits", is_merged));
    assert!(merged[0] == merged[1] && merged[1] == merged[2]);
    let sides = merged[0].conflicts[0].sides.iter().map(|side| json!([side.node, side.value]));
    assert_eq!(Vec::from_iter(sides), [json!(["a", "10ms"]), json!(["c", "20ms"])]);
    let shown = draft(b, "");
    for words in ["Conflict", SAMPLING, "\"10ms\"", "\"20ms\"", "on a", "on c"] {
        assert!(shown.success().contains(words), "{}", shown.stdout);
    }
    draft(b, "deploy").assert_refused(&["conflict", SAMPLING]);

    draft(b, &format!("set {SAMPLING} 20ms")).success();
    wait_for_draft(c, "the resolution", |report| report.conflicts.is_empty());
    let report: DeploymentReport = draft(c, "deploy --json").json();
    let expected = revision_of(&machine, &plant_file(&machine, "20ms", "200ms", "BXY"));
    assert_eq!((report.outcome, &report.revision), (Outcome::Sealed, &expected));
    for node in [a, b, c] {
        let is_empty = |d: &DraftReport| d.base.as_ref() == Some(&expected) && d.edits.is_empty();
        wait_for_draft(node, "nothing", is_empty);
    }

    // One side deploys the draft, and the other goes on editing it.
    draft(a, &format!("set {INTERVAL} 300ms")).success();
    wait_for_draft(c, "an edit", |report| report.edits.len() == 1);
    network.cut(&[Cut::Isolate(c)]);
    draft(a, &format!("set {SAMPLING} 30ms")).success();
    draft(a, "deploy --deadline 300ms").assert_refused(&["timed out"]);
    draft(c, &format!("set {INTERVAL} 400ms")).success();
    draft(c, &format!("set {SAMPLING} 40ms")).success();
    assert!(network.heal() > 0);
    let after = wait_for_draft(b, "a conflict", |report| report.conflicts.len() == 1);
    assert_eq!(paths(&after), [INTERVAL]);
    let sides = &after.conflicts[0].sides;
    assert_eq!(json!([sides[0].value, sides[1].value]), json!(["40ms", "30ms"]));
    assert!(sides[1].deployment.is_some());

    wait_for("strong mode", || {
        a.plantmesh(&["consistency", "strong"]).status.success().then_some(())
    });
    c.wait_for_status("strong mode", |status| json!(status.consistency) == "strong");
    network.cut(&[Cut::Isolate(c)]);
    draft(c, "discard").assert_refused(&["unchanged", "quorum"]);
    wait_for("an edit", || draft(a, &format!("revert {SAMPLING}")).status.success().then_some(()));
    assert!(network.heal() > 0);
    let last = wait_for_draft(c, "no conflict", |report| report.conflicts.is_empty());
    assert_eq!(paths(&last), [INTERVAL]);
}

#[test]
fn a_draft_is_loaded_checked_and_carried_from_base_to_base() {
    let mounts = Mounts::create();
    mounts.add_hosts_file();
    let machine = mounts.machine().clone();
    let cluster = Cluster::form(vec![Node::new("a", &machine)], "relaxed");
    let (a, api) = (&cluster["a"], Api::of(&cluster["a"]));
    let shown = || draft(a, "--json").json::<DraftReport>();
    draft(a, "deploy").assert_refused(&["empty"]);
    let first = plant_file(&machine, "50ms", "500ms", "AB");
    draft(a, &format!("load {first}")).success();
    draft(a, "deploy --revision x").assert_refused(&["has changed"]);
    draft(a, &format!("deploy --revision {}", &revision_of(&machine, &first)[..12])).success();

    draft(a, "set source/press/samplng 1s").assert_refused(&["samplng", "`sampling`"]);
    draft(a, "set source/press/tags/C {node=s=C}").assert_refused(&["not TOML"]);
    draft(a, &format!("set {SAMPLING} soon")).success();
    assert_eq!(shown().invalid.errors[0].path, SAMPLING);
    draft(a, "deploy").assert_refused(&[SAMPLING, "not a duration"]);
    let entry = format!("/api/draft/entries/{SAMPLING}");
    assert_eq!(api.ask("PUT", &entry, "10ms").status, 400);
    assert_eq!(api.ask("PUT", &entry, "\"10ms\"").status, 200);
    assert_eq!(draft(a, &format!("get {SAMPLING}")).success(), "\"10ms\"\n");
    assert!(draft(a, "diff").success().contains("50ms -> 10ms"));
    let exported = machine.scratch.write("exported.toml", draft(a, "export").success());
    assert_eq!(Some(revision_of(&machine, &exported)), shown().revision);

    // A node refuses a destination that it cannot send to.
    draft(a, "set publisher/live/url opc.udp://nowhere:4840").success();
    draft(a, "deploy").assert_refused(&["partially failed"]);
    assert_eq!(paths(&shown()), ["publisher/live/url", SAMPLING]);
    draft(a, "revert publisher/live").success();

    cluster.deploy(&plant_file(&machine, "70ms", "500ms", "ABC"));
    assert_eq!(shown().conflicts[0].path, SAMPLING);
    a.plantmesh(&["rollback"]).success();
    assert_eq!(paths(&shown()), [SAMPLING]);

    // More edits than one document holds.
    for round in 1..=150 {
        assert_eq!(api.ask("PUT", &entry, format!("\"{round}ms\"")).status, 200);
    }
    assert_eq!(api.ask("GET", &entry, "").json(), "150ms");
    draft(a, "discard").success();
    assert_eq!(draft(a, "deploy --json").json::<Value>()["outcome"], "no-changes");

    let audit = a.plantmesh(&["audit", "--json", "--limit", "1000"]).json::<Vec<Value>>();
    let count = |action: &str| audit.iter().filter(|event| event["action"] == action).count();
    let actions = ["draft-load", "draft-set", "draft-revert", "draft-discard", "draft-deploy"];
    assert_eq!(actions.map(count), [1, 153, 1, 1, 3]);
}
