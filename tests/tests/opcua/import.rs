//! `plantmesh import`: each format, what it reports, and what it refuses.

use std::fs;

use plantmesh_core::import::Imported;
use plantmesh_core::plant::{self, Plant, Source};
use plantmesh_tests::{Machine, Output, repository};

const ENDPOINT: [&str; 2] = ["--endpoint", "opc.tcp://192.0.2.7"];
const KEPWARE: [&str; 6] = [ENDPOINT[0], ENDPOINT[1], "--channel", "Line 1", "--device", "Oven"];
/// In every fixture that can hold one.
const PASSWORD: &str = "hunter2";

fn fixture(name: &str) -> String {
    fs::read_to_string(repository().join("tests/tests/opcua/imports").join(name)).unwrap()
}

/// The file's name does not tell its format.
#[track_caller]
fn import(content: impl AsRef<[u8]>, flags: &[&str]) -> Output {
    let machine = Machine::loopback();
    let file = machine.scratch.write("tags", content);
    let output = machine.plantmesh(&[&["import", &file], flags].concat());
    assert!(![&output.stdout, &output.stderr].iter().any(|text| text.contains(PASSWORD)));
    output
}

#[track_caller]
fn plant_of(output: &Output) -> Plant {
    plant::compose(output.success(), |_| unreachable!()).unwrap().plant().clone()
}

/// A line for each source, and one for each of its tags.
fn describe(plant: &Plant) -> Vec<String> {
    let lines = plant.sources.iter().flat_map(|source| {
        let Source { name, endpoint, sampling, user, password_secret, queue_size, .. } = source;
        let tags = source.tags.iter().map(|tag| {
            let kind = tag.data_type.map(|kind| kind.name().to_owned());
            let cells =
                [Some(format!("  {} = {}", tag.name, tag.node)), kind, tag.deadband.clone()];
            Vec::from_iter(cells.into_iter().flatten()).join(", ")
        });
        let own = format!("{name} at {endpoint}, {}, {sampling:?}", source.security.name());
        let cells =
            [Some(own), user.clone(), password_secret.clone(), queue_size.map(|n| n.to_string())];
        std::iter::once(Vec::from_iter(cells.into_iter().flatten()).join(", ")).chain(tags)
    });
    lines.collect()
}

/// Checks the plant and every note, in both forms of output and as Windows saves the file.
#[track_caller]
fn assert_imports(text: &str, flags: &[&str], plant: &[&str], notes: &[&str]) {
    let output = import(text, flags);
    assert_eq!(describe(&plant_of(&output)), plant);
    let mut said = Vec::from_iter(output.stderr.lines());
    assert!(said.pop().unwrap().starts_with("Imported "));
    assert_eq!(said.len(), notes.len(), "{}", output.stderr);
    for note in notes {
        assert!(said.iter().any(|line| line.starts_with(note)), "{note:?} in\n{}", output.stderr);
    }
    let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let json: Imported = import(from_windows, &[flags, &["--json"]].concat()).json();
    assert_eq!(json.plant, output.stdout);
    assert_eq!(Vec::from_iter(json.notes.iter().map(ToString::to_string)), said);
}

#[test]
fn our_own_csv_gets_valid_and_unique_names() {
    let plant = [
        "plc at opc.tcp://192.0.2.7:4840, sign-and-encrypt, 250ms",
        "  In.Out = ns=2;i=7",
        "  Oven.Zone1 = ns=2;s=Oven.Zone1, Double",
        r#"  Speed = ns=3;s="DB1"."Speed"[2], Float, 0.5"#,
        "  Speed_2 = ns=2;i=9",
        "  Speed_3 = ns=2;i=8",
        "  Tür offen = nsu=urn:example:press;s=Door, Boolean",
    ];
    let notes = [
        "ignored: the header: a plant file has no `comment`",
        "ignored: line 4: `Real` is no OPC UA type",
        "added: the file: it does not settle the security",
        "left out: line 7: `Speed` is not a node id",
        "left out: line 8: it repeats line 3",
        "changed: line 4: the name `In/Out` is not valid, and became `In.Out`",
        "changed: line 5: the name `Speed` is taken, and became `Speed_3`",
    ];
    assert_imports(&fixture("tags.csv"), &ENDPOINT, &plant, &notes);

    let from_excel = "Press 7;\n;\nNAME;Node\n\nForce;\"ns=2;s=Force\"\n";
    let flags = ["--name", "press", "--security", "sign", "--user", "me", "--password-secret", "s"];
    let plant = ["press at opc.tcp://192.0.2.7:4840, sign, 250ms, me, s", "  Force = ns=2;s=Force"];
    assert_imports(from_excel, &[&ENDPOINT[..], &flags].concat(), &plant, &[]);
}

#[test]
fn kepware_is_read_through_its_own_server() {
    let plant = [
        "Oven at opc.tcp://192.0.2.7:4840, sign-and-encrypt, 500ms",
        "  Batch = ns=2;s=Line 1.Oven.Batch",
        "  Running = ns=2;s=Line 1.Oven.Running, Boolean",
        "  Zone1.Profile = ns=2;s=Line 1.Oven.Zone1.Profile, Float",
        "  Zone1.Temperature = ns=2;s=Line 1.Oven.Zone1.Temperature, Double",
    ];
    let notes = [
        "ignored: the header: a plant file has no `Address`, `Respect Data Type`",
        "ignored: line 5: the type `Default`",
        "left out: line 6: it has no `Tag Name`",
        "added: the file: it does not settle the security",
        "changed: line 3: it is sampled every 500ms",
    ];
    let text = fixture("kepware.csv");
    assert_imports(&text, &KEPWARE, &plant, &notes);
    assert_imports(&text.replace(',', ";"), &KEPWARE, &plant, &notes);
    assert_imports(&text.replace(",500,", ",500.0,"), &KEPWARE, &plant, &notes);
    import(&text, &[]).assert_refused(&["--endpoint", "--channel", "--device"]);
    let unnamed = import(&text, &ENDPOINT);
    assert_eq!(plant_of(&unnamed).sources[0].tags[0].node, "ns=2;s=CHANNEL.DEVICE.Batch");
    for cure in ["replace `CHANNEL`", "--channel NAME", "replace `DEVICE`", "--device NAME"] {
        assert!(unnamed.stderr.contains(cure), "{}", unnamed.stderr);
    }
}

#[test]
fn opc_publisher_keeps_its_security_and_loses_its_passwords() {
    let plant = [
        "plc at opc.tcp://192.0.2.7:4840, none, 1s",
        "  i2258 = i=2258",
        "plc_2 at opc.tcp://192.0.2.8:4840, sign-and-encrypt, 1s",
        "  Level = ns=2;s=Level",
        "press at opc.tcp://press.example:4840, sign-and-encrypt, 500ms, gateway, press-password, 5",
        "  Count = nsu=http://example.com/press;i=7, 2.0",
        r#"  DB1.Force = ns=3;s="DB1"."Force""#,
        "  Die = nsu=http://example.com/press;s=Die #1",
    ];
    let notes = [
        "ignored: entry 1: `DataSetWriterGroup`",
        "ignored: entry 1, node 3: its deadband is not absolute",
        "left out: entry 1, node 4: it subscribes to events",
        "left out: entry 1, node 5: it has `IndexRange`",
        "added: entry 3: it does not settle the security",
        "left out: entry 4: the URL must not hold a user or a password",
        "changed: source `plc_2`: `plc` is taken",
        "left out: entry 5: it lists no `OpcNodes`",
        "changed: entry 1, node 2, and 1 more: it is sampled every 500ms",
        "added: source `press`: no password is copied; store that of user `gateway` with \
         `plantmesh secret set press-password`",
    ];
    let text = fixture("publishednodes.json");
    assert_imports(&text, &[], &plant, &notes);

    let weakened = import(&text, &["--security", "none"]);
    assert!(weakened.stderr.contains("entry 1: --security makes it none, from sign-and-encrypt"));
    let entry = |url: &str, more: &str| {
        format!(r#"{{"EndpointUrl": "opc.tcp://{url}", {more} "OpcNodes": [{{"Id": "i=1"}}]}}"#)
    };
    let overridden = entry("a", r#""UseSecurity": false, "EndpointSecurityPolicy": "Basic256","#);
    assert!(!plant_of(&import(overridden, &[])).sources[0].security.is_none());

    let placeholder = entry("<your server>", "");
    import(&placeholder, &[]).assert_refused(&[
        "entry 1: the URL holds a placeholder",
        "--endpoint",
        "no tag",
    ]);
    let replaced = plant_of(&import(&placeholder, &ENDPOINT));
    assert_eq!(replaced.sources[0].endpoint, "opc.tcp://192.0.2.7:4840");
    let two = format!("[{}, {}]", entry("a", ""), entry("b", ""));
    import(two, &ENDPOINT).assert_refused(&["names 2 servers"]);
}

#[test]
fn telegraf_groups_supply_defaults() {
    let plant = [
        "mixer at opc.tcp://mixer:4840, sign-and-encrypt, 50ms, 20",
        "  Torque = ns=2;s=Torque, 0.25",
        "oven-1 at opc.tcp://192.0.2.7:4840, sign, 2s, gateway, oven-1-password",
        "  Batch = ns=2;i=1001",
        "  Temperature = ns=3;s=Zone1.T",
        "  zone2.Temperature = nsu=urn:example:oven;s=Zone2.T",
    ];
    let notes = [
        "left out: inputs.opcua 1, node 2: neither it nor its group has a `namespace`",
        "ignored: the file: `outputs`",
        "changed: inputs.opcua 1: `oven 1` is no valid name, and became `oven-1`",
        "added: inputs.opcua_listener 1: it does not settle the security",
        "changed: inputs.opcua 1, group 2, node 1: the name `Temperature` is taken",
        "added: source `oven-1`: no password is copied",
    ];
    assert_imports(&fixture("telegraf.conf"), &[], &plant, &notes);
}

#[test]
fn a_stream_is_split_so_that_each_message_fits() {
    let rows = (0..7500).map(|tag| format!("Same,ns=2;i={tag},Double\n"));
    let text = format!("name,node,type\n{}", rows.collect::<String>());
    let flags = [&ENDPOINT[..], &["--publish", "opc.udp://192.0.2.20"]].concat();
    let output = import(&text, &flags);
    assert!(output.stderr.contains("every 250ms, as groups and writers 1 to 8"));
    let plant = plant_of(&output);
    let groups = plant.publishers[0].groups.iter();
    let fields = groups.flat_map(|group| &group.writers[0].fields);
    let nodes = fields.map(|field| plant.sources[0].tags[field.tag].node.clone());
    assert!(nodes.eq((0..7500).map(|tag| format!("ns=2;i={tag}"))));

    let machine = Machine::loopback();
    let folder = machine.scratch.path().join("plant");
    let written = import(&text, &[&flags[..], &["--to", folder.to_str().unwrap()]].concat());
    assert!(folder.join("plc.csv").exists());
    assert!(machine.plantmesh(&["validate", written.success().trim()]).success().contains("7500"));

    // The advice works once its comment signs are gone.
    let advised = import(fixture("tags.csv"), &ENDPOINT).stdout;
    let (sources, advice) = advised.split_once("# Nothing is published").unwrap();
    let publisher = advice.split_once("\n#\n").unwrap().1.replace('#', "");
    let artifact = plant::compose(&[sources, &publisher].concat(), |_| unreachable!()).unwrap();
    assert_eq!(artifact.plant().publishers[0].groups[0].writers[0].fields.len(), 6);
}

#[test]
fn a_file_that_cannot_be_imported_is_refused_with_the_place_and_no_password() {
    let deep = "[".repeat(100_000);
    let refusals = [
        (String::new(), &["is empty"][..]),
        (format!("user = {PASSWORD}"), &["no format"]),
        (format!("[{{\n\"OpcAuthenticationPassword\": {PASSWORD}}}]"), &["not JSON", "line 2"]),
        (format!("[[inputs.opcua]]\npassword = {PASSWORD}"), &["line 2 is not TOML"]),
        (format!("{{\"OpcNodes\": {deep}"), &["127 levels"]),
        (format!("[[inputs.opcua]]\nnodes = {deep}"), &["line 2 is not TOML", "recurs"]),
        (format!("[{}{{}}]", "{},".repeat(700_000)), &["millions of values"]),
        (
            format!(
                "[[inputs.opcua]]\n[[inputs.opcua.group]]\nname = '{}'\nnodes = [{}]",
                "n".repeat(1 << 20),
                "1,".repeat(100)
            ),
            &["defaults add"],
        ),
        ("name;node\nA;ns=2;s=A\n".into(), &["line 2", "double quotes"]),
        ("name,node\nA,i=1\n".into(), &["--endpoint"]),
        (" ".repeat((64 << 20) + 1), &["64 MiB"]),
    ];
    for (text, words) in refusals {
        let output = import(text, &[]);
        output.assert_refused(words);
        assert_eq!(output.stdout, "");
    }
    import(b"name,node\nT\xfcr,i=1\n", &[]).assert_refused(&["line 2 is not UTF-8"]);
    let refusal: serde_json::Value = import("[{}]", &["--json"]).json();
    assert_eq!(refusal["notes"][0]["entry"], "entry 1");
}
