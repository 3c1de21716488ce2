//! The OPC UA server's tags, as asyncua sees them.

use std::net::{TcpListener, TcpStream};

use plantmesh_tests::{
    Client, Cluster, Login, Machine, Node, Plc, Reading, Signal, tag_id, wait_for, wait_until,
};
use serde_json::{Value, json};

const ROOT: &str = "nsu=urn:plantmesh:tags;i=1";
const TAGS: [&str; 6] = ["Count", "Force", "Offset", "Profile", "Recipe", "Running"];
const OVERFLOW: u16 = 0x80;

fn on_plc(name: &str) -> String {
    format!("nsu=urn:example:press;s={name}")
}

fn press(name: &str) -> String {
    tag_id(&format!("press/{name}"))
}

fn deploy(cluster: &Cluster, plc: &Plc, sources: &[(&str, &[&str])]) {
    let source = |(name, tags): &(&str, &[&str])| {
        let tag = |tag: &&str| format!("{{ name = {tag:?}, node = {:?} }}", on_plc(tag));
        let (endpoint, tags) = (&plc.endpoint, Vec::from_iter(tags.iter().map(tag)).join(", "));
        format!(
            "[[source]]\nname = {name:?}\nendpoint = {endpoint:?}\nsecurity = 'none'\n\
             sampling = '20ms'\ntags = [{tags}]\n"
        )
    };
    let text = String::from_iter(sources.iter().map(source));
    cluster.deploy(&cluster.any().machine.scratch.write("plant.toml", text));
}

#[track_caller]
fn wait_until_good(client: &mut Client, node: &str) {
    wait_until("a Good value", || client.read(node).status == "Good");
}

/// All that must pass through unchanged.
fn essence(reading: &Reading) -> (Value, String, String, Option<String>) {
    let Reading { value, data_type, status, source_time, .. } = reading.clone();
    (value, data_type, status, source_time)
}

/// Field case 2.
#[test]
fn nodes_with_different_histories_show_the_same_tags_and_a_witness_shows_none() {
    let machine = Machine::loopback();
    let (plc, mut client) = (Plc::start(&machine), Client::start(&machine));
    let node = |name| Node::new(name, &machine).insecure();
    let mut cluster = Cluster::form(vec![node("a")], "relaxed");
    deploy(&cluster, &plc, &[("anvil", &["Offset"]), ("press", &["Running", "Count"])]);
    client.connect(&cluster["a"].endpoint(), &Login::default()).unwrap();
    assert_eq!(client.tree(ROOT).len(), 6);
    cluster.add(node("b"), &[]);
    deploy(&cluster, &plc, &[("press", &["Recipe"]), ("zinc", &["Force"])]);
    deploy(&cluster, &plc, &[("press", &TAGS), ("oven", &["Force"])]);
    cluster.add(node("c"), &[]);
    cluster.add(node("w"), &["--witness"]);
    cluster["w"].wait_for_log(&["the node is running"]);
    assert!(TcpStream::connect(cluster["w"].opcua).is_err());

    let [(a, mut namespaces), (b, b_namespaces), (c, c_namespaces)] = ["a", "b", "c"].map(|name| {
        client.connect(&cluster[name].endpoint(), &Login::default()).unwrap();
        TAGS.iter().for_each(|tag| wait_until_good(&mut client, &press(tag)));
        wait_until_good(&mut client, &tag_id("oven/Force"));
        (client.tree(ROOT), client.read("i=2255").value)
    });
    assert_eq!([&b, &c], [&a, &a]);
    assert_eq!(namespaces[2], "urn:plantmesh:tags");
    // The standard gives index 1 to each server's own URI.
    for other in [b_namespaces, c_namespaces] {
        assert_ne!(std::mem::replace(&mut namespaces[1], other[1].clone()), other[1]);
        assert_eq!(namespaces, other);
    }
    let folders = ["", "/2:oven", "/2:oven/2:Force", "/2:press"].map(String::from);
    assert!(
        a.keys().cloned().eq(folders.into_iter().chain(TAGS.map(|t| format!("/2:press/2:{t}"))))
    );
    let shape = |tag| {
        let node = &a[&format!("/2:press/2:{tag}")];
        json!(["NodeId", "DataType", "ValueRank", "ArrayDimensions"].map(|name| &node[name]))
    };
    assert_eq!(shape("Count"), json!(["ns=2;s=press/Count", "i=8", -1, null]));
    assert_eq!(shape("Profile"), json!(["ns=2;s=press/Profile", "i=10", 1, [0]]));

    check_navigation(&mut client);
    let constants = Vec::from_iter(TAGS[1..].iter().map(|tag| essence(&client.read(&press(tag)))));
    check_ranges_and_refusals(&mut client);
    client.connect(&plc.endpoint, &Login::default()).unwrap();
    let originals = Vec::from_iter(TAGS[1..].iter().map(|tag| essence(&client.read(&on_plc(tag)))));
    assert_eq!(constants, originals);
    assert!(originals.iter().all(|(.., source_time)| source_time.is_some()));
}

fn check_navigation(client: &mut Client) {
    for (node, count) in [(tag_id("press"), TAGS.len() + 2), (ROOT.into(), 4), (press("Count"), 2)]
    {
        let whole: Vec<Value> = client.ask(json!(["references", node]));
        assert_eq!(whole.len(), count);
        for page in [1, 2, 3] {
            assert_eq!(client.ask::<Vec<Value>>(json!(["references", node, page])), whole);
        }
    }
    for page in [0, 1, 2] {
        let objects: Vec<Value> = client.ask(json!(["references", "i=85", page]));
        assert_eq!(objects.iter().filter(|child| child["BrowseName"] == "2:Tags").count(), 1);
    }
    let unknown = client.try_ask::<Value>(json!(["references", press("Nothing")]));
    assert!(unknown.unwrap_err().contains("BadNodeIdUnknown"));

    let mut translate = |tag| {
        client.try_ask::<String>(json!([
            "translate",
            "i=84",
            ["0:Objects", "2:Tags", "2:press", tag]
        ]))
    };
    assert_eq!(translate("2:Force").unwrap(), "ns=2;s=press/Force");
    assert!(translate("2:For").unwrap_err().contains("BadNoMatch"));
    let registered: Vec<String> = client.ask(json!(["register", [press("Offset")]]));
    assert_eq!(client.read(&registered[0]).value, -321);
}

fn check_ranges_and_refusals(client: &mut Client) {
    let mut part = |tag, range| {
        let [read]: [Reading; 1] = client.ask(json!(["read", [press(tag)], "Value", range]));
        json!([read.status, read.value])
    };
    assert_eq!(part("Profile", "1:7"), json!(["Good", [-1.25, 8.0]]));
    assert_eq!(part("Recipe", "1"), json!(["Good", "ü"]));
    assert_eq!(part("Profile", "3"), json!(["BadIndexRangeNoData", null]));
    let [profile, recipe] = ["Profile", "Recipe"].map(press);
    client.subscribe(&[&recipe, &profile], json!({"range": "1"}));
    assert_eq!(client.wait_for_change(&profile, |_| true).value, json!([-1.25]));
    assert_eq!(client.wait_for_change(&recipe, |_| true).status, "BadIndexRangeNoData");

    assert_eq!(client.write(&press("Force"), "Double", json!(1.5)), "BadNotWritable");
    assert_eq!(client.read_attribute(&press("Force"), "UserAccessLevel").value, 1);
    assert_eq!(client.ask::<String>(json!(["call", ROOT, press("Force")])), "BadMethodInvalid");
    assert_eq!(client.read(&press("Nothing")).status, "BadNodeIdUnknown");
    assert_eq!(client.read(ROOT).status, "BadAttributeIdInvalid");
    let refused: [String; 1] = client.ask(json!(["subscribe", [press("Nothing")], {}]));
    assert_eq!(refused, ["BadNodeIdUnknown"]);
}

#[test]
fn subscribers_see_what_the_plc_says_across_deployments_and_its_loss() {
    let machine = Machine::loopback();
    let (mut client, mut operator) = (Client::start(&machine), Client::start(&machine));
    let mut plc = Plc::start(&machine);
    let cluster = Cluster::form(vec![Node::new("a", &machine).insecure()], "relaxed");
    deploy(&cluster, &plc, &[("press", &["Count", "Force", "Offset"])]);
    client.connect(&cluster["a"].endpoint(), &Login::default()).unwrap();
    operator.connect(&plc.endpoint, &Login::default()).unwrap();
    let [count, force, offset] = ["Count", "Force", "Offset"].map(press);
    [&count, &force, &offset].iter().for_each(|tag| wait_until_good(&mut client, tag));
    client.subscribe(&[&count, &force, &offset], json!({"queue": 1000}));
    client.subscribe(&[&count], json!({"label": "slow ", "sampling_ms": 500}));
    client.subscribe(&[&force], json!({"label": "coarse ", "deadband": 10}));
    // The default of many clients: as often as the subscription publishes.
    client.subscribe(&[&force], json!({"label": "lazy ", "sampling_ms": -1}));
    client.subscribe(&[&count], json!({"label": "latest ", "queue": 1, "publishing_ms": 500}));
    client.subscribe(&[&force], json!({"label": "edited ", "sampling_ms": 3_600_000}));
    let [latest, edited] = [format!("latest {count}"), format!("edited {force}")];
    assert_eq!(client.ask::<String>(json!(["set_sampling", edited, 30])), "Good");
    let [slow, coarse, lazy] =
        [format!("slow {count}"), format!("coarse {force}"), format!("lazy {force}")];

    // The PLC's clock is ahead of ours, and one status changes without its value.
    let steps = [
        (100.0, "Good"),
        (105.0, "Good"),
        (105.0, "UncertainSensorNotAccurate"),
        (105.0, "Good"),
        (120.0, "Good"),
        (0.0, "BadSensorFailure"),
        (0.0, "BadOutOfService"),
        (7.0, "Good"),
    ];
    let mut said = vec![essence(&operator.read(&on_plc("Force")))];
    for (second, (value, status)) in steps.into_iter().enumerate() {
        let time = format!("2099-01-01T00:00:0{second}.000250+00:00");
        let order = json!(["write", on_plc("Force"), "Double", value, status, time]);
        assert_eq!(operator.ask::<String>(order), "Good");
        let expected = essence(&operator.read(&on_plc("Force")));
        assert_eq!((&*expected.2, expected.3.as_ref()), (status, Some(&time)));
        for item in [&force, &lazy, &edited] {
            client.wait_for_change(item, |change| essence(change) == expected);
        }
        assert_eq!(essence(&client.read(&force)), expected);
        said.push(expected);
    }
    for item in [&force, &lazy, &edited] {
        assert_eq!(Vec::from_iter(client.changes(item).iter().map(essence)), said, "{item}");
        assert!(client.changes(item).iter().all(|change| change.flags == 0), "{item}");
    }
    client.wait_for_change(&coarse, |change| change.value == 7.0);
    let numbers = client.changes(&coarse).iter().filter_map(|change| change.value.as_f64());
    assert_eq!(Vec::from_iter(numbers), [1234.5678, 100.0, 105.0, 105.0, 120.0, 7.0]);

    assert_eq!(client.ask::<String>(json!(["set_mode", force, "Disabled"])), "Good");
    // The PLC's clock steps back.
    assert_eq!(operator.write(&on_plc("Force"), "Double", json!(8.0)), "Good");
    let after_step = essence(&operator.read(&on_plc("Force")));
    client.wait_for_change(&lazy, |change| essence(change) == after_step);
    assert_eq!(client.changes(&force).last().unwrap().value, 7.0);
    assert_eq!(client.ask::<String>(json!(["set_mode", force, "Reporting"])), "Good");
    let resumed = client.wait_for_change(&force, |change| change.value == 8.0);
    assert_eq!(essence(&resumed), after_step);

    wait_until("three slow samples", || client.changes(&slow).len() >= 3);
    wait_until("three of the latest", || client.changes(&latest).len() >= 3);
    let [all, sampled] = [&count, &slow].map(|item| client.changes(item).to_vec());
    assert!(all.windows(2).all(|pair| pair[0].value.as_i64() < pair[1].value.as_i64()));
    assert!(all.len() > 2 * sampled.len(), "{} and {}", all.len(), sampled.len());
    let latest = client.changes(&latest).to_vec();
    assert!(all.len() > 2 * latest.len(), "{} and {}", all.len(), latest.len());
    assert!(all.iter().chain(&latest).all(|change| change.flags & OVERFLOW == 0));

    deploy(&cluster, &plc, &[("press", &["Count", "Force", "Recipe"])]);
    client.wait_for_change(&offset, |change| change.status == "BadNodeIdUnknown");
    wait_until_good(&mut client, &press("Recipe"));
    deploy(&cluster, &plc, &[("press", &TAGS)]);
    client.wait_for_change(&offset, |change| change.value == -321);
    let now = plc.count();
    client.wait_for_change(&count, |change| change.value.as_i64() > Some(now));
    assert!(client.changes(&count).iter().all(|change| change.status == "Good"));

    // P8: the connection stays open, and nothing comes.
    plc.process().unwrap().signal(Signal::STOP);
    for item in [&count, &slow, &coarse, &lazy, &offset] {
        let lost = client.wait_for_change(item, |change| change.status == "BadNoCommunication");
        assert_eq!((lost.value, lost.source_time), (Value::Null, None));
    }
    assert_eq!(client.read(&offset).status, "BadNoCommunication");
    plc.process().unwrap().signal(Signal::CONT);
    for item in [&count, &slow, &coarse, &lazy, &offset] {
        client.wait_for_change(item, |change| change.status == "Good");
    }
}

/// With field case 23.
#[test]
fn the_port_and_the_insecure_endpoint_are_settings_and_urls_suit_the_caller() {
    let machine = Machine::loopback();
    let (mut a, mut client) = (Node::new("a", &machine), Client::start(&machine));
    a.init("relaxed");
    let squatter = TcpListener::bind(a.opcua).unwrap();
    let port = a.opcua.port().to_string();
    a.plantmesh(&["run"]).assert_refused(&[&port, "in use", "config set opcua"]);
    drop(squatter);
    a.plantmesh(&["config", "set", "opcua-insecure", "maybe"]).assert_refused(&["true or false"]);
    a.plantmesh(&["config", "set", "--opcua-insecure"]).success();
    a.start();

    for url in [a.endpoint(), format!("opc.tcp://localhost:{port}")] {
        let endpoints: Vec<Value> = client.ask(json!(["endpoints", url]));
        assert!(endpoints.iter().any(|endpoint| endpoint["SecurityMode"] == "None_"));
        let servers: Vec<Value> = client.ask(json!(["servers", url]));
        let offered = endpoints.iter().map(|endpoint| &endpoint["EndpointUrl"]);
        for offer in offered.chain([&servers[0]["DiscoveryUrls"][0]]) {
            assert_eq!(offer.as_str().unwrap().trim_end_matches('/'), url);
        }
        client.connect(&url, &Login::default()).unwrap();
    }
    let level = wait_for("a ServiceLevel", || client.read("i=2267").value.as_u64());
    assert!(level < 200, "it has no plant, and its ServiceLevel is {level}");
}
