//! `plantmesh validate`.

use plantmesh_tests::{Machine, repository};
use serde_json::Value;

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
        "plant.toml:1:1",
        "not available in this version",
        r#"add security = "none""#,
        "plant.toml:4:9",
        "did you mean `sampling`?",
        "tags.csv:3:7",
        "ns=2;s=Name",
    ]);
    machine.plantmesh(&["validate", &format!("{file}.gone")]).assert_refused(&["plant.toml.gone"]);
    assert_eq!(machine.plantmesh(&["validate"]).status.code(), Some(2));
}
