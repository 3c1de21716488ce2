//! `plantmesh validate`.

use plantmesh_core::plant::DEFAULT_CELL;
use plantmesh_tests::{Machine, repository};
use serde_json::Value;

use crate::plant_parts::{publisher, source};

#[test]
fn the_example_has_one_revision_however_it_is_saved() {
    let machine = Machine::loopback();
    let validate = |path: &str| {
        let output = machine.plantmesh(&["validate", path, "--json"]);
        output.success();
        output.json::<Value>()
    };
    let examples = repository().join("examples");
    let original = validate(examples.join("plant.toml").to_str().unwrap());
    assert_eq!(original["tags"], 5);
    assert_eq!(original["revision"].as_str().unwrap().len(), 64);

    let [_, copy] = ["oven.csv", "plant.toml"].map(|name| {
        let text = std::fs::read_to_string(examples.join(name)).unwrap();
        machine.scratch.write(name, format!("\u{feff}{}", text.replace('\n', "\r\n")))
    });
    assert_eq!(validate(&copy), original);

    let commas = std::fs::read_to_string(examples.join("oven.csv")).unwrap();
    let quoted = |row: &str| format!("\"{}\"\r\n", row.replace(',', "\";\""));
    let semicolons: String = commas.lines().map(quoted).collect();
    let tabs = commas.replace(',', "\t");
    for csv in [
        &semicolons,
        &tabs,
        &format!("sep=;\r\n{semicolons}"),
        &format!("\u{feff}Oven 2, all tags;;\r\n;;\r\n{semicolons};;\r\n"),
        &commas.replace("name,node,type", "Name,NODE, Type").replace('\n', "\n\n,,\n"),
    ] {
        machine.scratch.write("oven.csv", csv);
        assert_eq!(validate(&copy), original, "{csv}");
    }

    let refuse = |name: &str, content: &[u8], words: &[&str]| {
        machine.scratch.write(name, content);
        machine.plantmesh(&["validate", &copy]).assert_refused(words);
    };
    let utf16 = |text: &str| {
        Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes))
    };
    refuse("oven.csv", commas.replace(',', ";").as_bytes(), &["oven.csv:2:", "double quotes"]);
    refuse("oven.csv", &utf16(&tabs), &["oven.csv:1:", "not UTF-8", "CSV UTF-8"]);
    refuse("plant.toml", &utf16("source = []"), &["plant.toml:1:", "not UTF-8"]);
}

#[test]
fn unknown_tags_clashing_ids_and_sizes_are_reported_together() {
    let machine = Machine::loopback();
    let rows: String = (0..65_535).map(|tag| format!("T{tag},i={tag},Double\n")).collect();
    machine.scratch.write("tags.csv", format!("name,node,type\n{rows}"));
    let text = [
        source("press", DEFAULT_CELL, "opc.tcp://127.0.0.1") + "tags-file = 'tags.csv'\n",
        publisher("live", DEFAULT_CELL, "127.0.0.1", "press/Cuont"),
        publisher("live", DEFAULT_CELL, "127.0.0.1", "press/*"),
    ]
    .concat();
    let output = machine.plantmesh(&["validate", &machine.scratch.write("plant.toml", &text)]);
    output.assert_refused(&["has 5 errors"]);
    let lines = Vec::from_iter(text.lines());
    for (cause, last_line_with) in [
        ("has no tag `Cuont`", "press/Cuont"),
        ("already a publisher named `live`", "name = \"live\""),
        ("65536 tags; the limit is 65535", "id = 2"),
        ("group id 1 of publisher id `live` also belongs", "id = 1"),
        ("writer id 2 of publisher id `live` also belongs", "id = 2"),
    ] {
        let line = lines.iter().rposition(|line| line.contains(last_line_with)).unwrap() + 1;
        let error = output.stderr.split("\n\n").find(|error| error.contains(cause));
        let place = format!("plant.toml:{line}:");
        assert!(error.is_some_and(|error| error.contains(&place)), "{cause}:\n{}", output.stderr);
    }
}

#[test]
fn a_wrong_plant_file_gets_every_line_and_cure() {
    let machine = Machine::loopback();
    machine.scratch.write("tags.csv", "name,node\nCount,ns=2;s=Count\nForce,Force\n");
    let file = machine.scratch.write(
        "plant.toml",
        r#"[[source]]
        name = "press"
        endpoint = "opc.tcp://127.0.0.1:4855"
        samplng = "10ms"
        tags-file = "tags.csv"
        "#,
    );
    machine.plantmesh(&["validate", &file]).assert_refused(&[
        "plant.toml:4:9",
        "did you mean `sampling`?",
        "tags.csv:3:7",
        "ns=2;s=Name",
    ]);
    machine.plantmesh(&["validate", &format!("{file}.gone")]).assert_refused(&["plant.toml.gone"]);
    assert_eq!(machine.plantmesh(&["validate"]).status.code(), Some(2));
}
