//! The PubSub settings in `validate`, `deploy`, `diff`, `export` and the draft.

use plantmesh_tests::{Cluster, Machine, Node, Port, repository};
use serde_json::Value;

const EXAMPLE: &str = include_str!("../../../examples/pubsub.toml");

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in:\n{text}");
}

#[test]
fn the_example_is_valid_and_each_slip_in_it_is_named() {
    let (machine, example) = (Machine::loopback(), repository().join("examples/pubsub.toml"));
    let output = machine.plantmesh(&["validate", example.to_str().unwrap()]);
    assert_has(output.success(), &["5 tags, 2 publishers, 1 subscriber, 2 security groups"]);

    let slips = [("http:", "https:"), ("group = \"line1", "group = \"line"), ("-{node}", "")];
    let text = slips.iter().fold(EXAMPLE.to_owned(), |text, (from, to)| text.replace(from, to));
    let place = |words| {
        format!("plant.toml:{}:", text.lines().position(|line| line.contains(words)).unwrap() + 1)
    };
    machine.plantmesh(&["validate", &machine.scratch.write("plant.toml", &text)]).assert_refused(
        &[
            &place("https:"),
            "dispatch to http://",
            &place("group = \"line"),
            "did you mean `line1`?",
            &place("redundancy = "),
            "every node would send under this publisher id",
            "has 3 errors",
        ],
    );
}

#[test]
fn every_setting_survives_export_and_the_draft_and_only_an_admin_lets_keys_out() {
    let (machine, port) = (Machine::loopback(), Port::reserve());
    let cluster = Cluster::form(vec![Node::new("a", &machine)], "relaxed");
    let (node, write) = (&cluster["a"], |text: &str| machine.scratch.write("plant.toml", text));
    // In a cell that has no node, nothing is sent. Only the key service is outside of cells.
    let mut text = EXAMPLE.replace("192.168.0.30:4840", &format!("127.0.0.1:{}", port.number));
    for heading in ["[[source]]", "[[publisher]]", "[[subscriber]]"] {
        text = text.replace(heading, &format!("{heading}\ncell = 'east'"));
    }
    let run = |line: &str| node.plantmesh(&Vec::from_iter(line.split(' ')));
    let revision_of =
        |line: &str| run(&format!("{line} --json")).json::<Value>()["revision"].clone();
    let revision = revision_of(&format!("validate {}", write(&text)));
    assert!(revision.is_string());

    run(&format!("draft load {}", write(&text))).success();
    assert_eq!(revision_of("draft deploy"), revision);
    for export in ["export", "draft export"] {
        assert_has(
            run(&format!("diff {}", write(run(export).success()))).success(),
            &["No changes"],
        );
    }

    for edit in [
        "security-group/line1/key-lifetime 1h",
        "subscriber/upstream/url opc.udp://127.0.0.1",
        "subscriber/upstream/group/ovens/reader/oven/fields/Batch/type Int32",
        "subscriber/upstream/group/ovens/reader/oven/fields/Door {}",
        "publisher/line/redundancy warm",
        "publisher/monitor/node ghost",
    ] {
        run(&format!("draft set {edit}")).success();
    }
    run("draft remove subscriber/upstream/group/ovens/json-version").success();
    run("draft set subscriber/upstream/group/ovens/interval 1s")
        .assert_refused(&["a reader group"]);
    let diff = run("draft diff");
    assert_has(
        diff.success(),
        &[
            "~ security group line1: key-lifetime 30m -> 1h",
            "~ reader group upstream/ovens: json-version 1.04 -> 1.05",
            "~ reader upstream/ovens/oven: fields (gain [Batch/Int32, Door]; lose [Batch])",
            "~ publisher line: redundancy hot -> warm",
            "security group line1 gets new keys",
            "reader group upstream/ovens changes",
            "stream line/control changes",
        ],
    );
    assert_has(&diff.stderr, &["no node ghost, so monitor will not run", "upstream is redundant"]);

    let token = run("token create shift --role operator");
    let as_operator = |line: &str| run(&format!("{line} --token {}", token.success().trim()));
    assert_has(&as_operator("draft deploy").stderr, &["no node ghost", "unicast address"]);
    assert_eq!(cluster["a"].status().revision.map(Value::from), Some(revision_of("draft")));
    for (from, to, words) in [
        ("\"gateway\"", "'other'", "send the secret oven-keys"),
        ("urn:example:scada", "urn:other", "keys of security group line1 to `urn:other`"),
        ("historian", "guest", "to the role guest"),
        ("8080", "8081", "on to http://192.168.0.40:8081"),
        ("\"50ms\"", "'50ms'\nsecurity-mode = 'none'", "opc.udp://239.0.0.2:4840 unsecured"),
    ] {
        let deploy = format!("deploy {}", write(&text.replace(from, to)));
        as_operator(&deploy).assert_refused(&["needs the role admin", words]);
    }
    // An operator may withdraw a caller, and cannot bring it back.
    as_operator(&format!("deploy {}", write(&text.replace("\"urn:example:scada\"", "")))).success();
    as_operator("rollback").assert_refused(&["needs the role admin", "urn:example:scada"]);
    run("rollback").success();

    run(&format!("draft load {}", write("source = []"))).success();
    assert_has(run("draft").success(), &["subscriber/upstream", "security-group/ovens"]);
}
