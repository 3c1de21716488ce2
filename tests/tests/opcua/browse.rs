//! `plantmesh browse` without a node, against a PLC that makes it hard.

use std::collections::BTreeMap;

use plantmesh_tests::{Machine, Port, wait_for};
use serde_json::{Value, json};

const NAMESPACE: &str = "nsu=urn:example:a%3Bb%25";

#[test]
fn an_awkward_server_becomes_a_tags_file_that_validates() {
    let (machine, port) = (Machine::loopback(), Port::reserve());
    let url = format!("opc.tcp://{}:{}", machine.ip, port.number);
    let browse = |flags: &[&str]| machine.plantmesh(&[&["browse", &url], flags].concat());
    browse(&[]).assert_refused(&["cannot reach", &url]);
    let mut plc = machine.start_peer("browsed_plc.py", &[&url]);
    wait_for("the PLC to listen", || {
        plc.assert_running();
        plc.next_line()
    });

    let all = browse(&[]);
    let blocks = (0..100).map(|tag| format!("DB{}.T{:02}", tag / 20, tag % 20));
    let blocks: String = blocks.map(|name| format!("{name},N;s={name},Double\n")).collect();
    let expected = format!(
        r#"name,node,type
{blocks}Line.Force,N;s=Force,Double
Line.Force.Peak,"N;s=""DB1"".""Peak, kN""",Double
Line.In_Out_[2J,N;i=7,Double
Line.Twin,N;i=8,Double
Line.Twin_2,N;i=9,Double
Types.Duration,N;s=Duration,Double
Types.Number,N;s=Number,
Types.Range,N;s=Range,
Types.ServerState,N;s=ServerState,Int32
Types.Word,N;i=11,UInt16
_=1+1,N;i=10,Double
"#
    );
    assert_eq!(all.success(), expected.replace("N;", &format!("{NAMESPACE};")));
    for report in [
        "skipped 1 (`Line.Padded`): a tags file cannot hold the node id",
        "skipped 1 (`Line.Locked`): the server does not list what is below (BadUserAccessDenied)",
        "skipped 1 (`Line.Secret`): this user may not read",
        "`Line.Force.Unit`): properties are listed only with --properties",
        "Browsing without security, since the server offers no other way",
        "Found 111 tags.",
    ] {
        assert!(all.stderr.contains(report), "{report:?} is not in:\n{}", all.stderr);
    }
    let last_line = std::iter::from_fn(|| plc.next_line()).last().unwrap();
    let met: BTreeMap<String, u32> = serde_json::from_str(&last_line).unwrap();
    let obstacles = [
        "browse",
        "browse too large",
        "listening",
        "next page",
        "no continuation point",
        "read too large",
        "response too large",
    ];
    assert_eq!(Vec::from_iter(met.keys()), obstacles);
    assert!(met["browse too large"] <= 2 && met["read too large"] <= 3, "{met:?}");
    assert!(met["browse"] < 30, "the batches stayed small after the folders: {met:?}");

    machine.scratch.write("tags.csv", &all.stdout);
    let plant = format!("[[source]]\nname = 'a'\nendpoint = '{url}'\ntags-file = 'tags.csv'");
    let plant = machine.scratch.write("plant.toml", plant);
    assert_eq!(machine.plantmesh(&["validate", &plant, "--json"]).json::<Value>()["tags"], 111);

    let root = format!("{NAMESPACE};s=Force");
    let part: Value = browse(&["--root", &root, "--properties", "--json"]).json();
    let names = part["tags"].as_array().unwrap().iter().map(|tag| &tag["name"]);
    assert_eq!(Vec::from_iter(names), ["Force", "Force.Peak", "Force.Unit"]);
    assert_eq!(part["tags"][0], json!({"name": "Force", "node": root, "type": "Double"}));
    let server = browse(&["--root", "i=2256", "--security", "none"]);
    assert!(server.success().contains("\nServerStatus.State,i=2259,Int32\n"), "{server:?}");

    browse(&["--root", "ns=2;s=Nothing"]).assert_refused(&["no node `ns=2;s=Nothing`", "--root"]);
    browse(&["--root", "Line"]).assert_refused(&["is not a node id"]);
    browse(&["--root", "ns=2;s=Locked"]).assert_refused(&["no variables", "BadUserAccessDenied"]);
    browse(&["--root", "ns=2;s=Endless"]).assert_refused(&["empty pages"]);
    browse(&["--security", "sign-and-encrypt"]).assert_refused(&["runs on a node"]);
    machine.plantmesh(&["browse", "plc:4840"]).assert_refused(&["must start with opc.tcp://"]);
}
