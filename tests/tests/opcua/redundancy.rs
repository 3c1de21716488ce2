//! The redundant server set, and the mesh's health, as asyncua clients see them.

use std::collections::BTreeMap;
use std::fs;

use plantmesh_tests::{
    Client, Cluster, Cut, INTERVAL, Line, Login, Machine, Network, Node, Plc, Port, Process,
    Reading, tag_id, wait_until,
};
use serde_json::{Value, json};

const SERVER_ARRAY: &str = "i=2254";
const STATE: &str = "i=2259";
const LEVEL: &str = "i=2267";
const REDUNDANCY: &str = "i=2296";
const SERVER_URIS: &str = "i=11314";
const HEALTHY: i64 = 200;

fn health(path: &str) -> String {
    format!("nsu=urn:plantmesh:health;s={path}")
}

#[track_caller]
fn wait_for_value(client: &mut Client, node: &str, value: Value) {
    client.wait_for_change(node, |reading| reading.value == value && reading.status == "Good");
}

fn is_healthy(reading: &Reading) -> bool {
    reading.value.as_i64().unwrap() >= HEALTHY
}

/// The client of tests/peers/follower.py.
struct Follower {
    process: Process,
    /// By URL.
    levels: BTreeMap<String, Vec<i64>>,
    moves: Vec<String>,
    count: Option<i64>,
}

impl Follower {
    fn start(machine: &Machine, url: &str) -> Self {
        let process = machine.start_peer("follower.py", &[url, "press/Count"]);
        Self { process, levels: BTreeMap::new(), moves: Vec::new(), count: None }
    }

    #[track_caller]
    fn wait_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        wait_until(what, || {
            self.process.assert_running();
            while let Some(line) = self.process.next_line() {
                match serde_json::from_str::<(&str, String, Option<i64>)>(&line).unwrap() {
                    ("level", url, level) => self.levels.entry(url).or_default().extend(level),
                    ("use", url, _) => self.moves.push(url),
                    (_, _, count) => self.count = count,
                }
            }
            holds(self)
        });
    }

    #[track_caller]
    fn wait_for_fresh_value(&mut self, plc: &mut Plc) {
        let now = plc.count();
        self.wait_until("the follower to get the present count", |it| it.count > Some(now));
    }

    /// How often a server has crossed 200, in either direction.
    fn crossings(&self, url: &str) -> usize {
        let is_crossing = |pair: &&[i64]| (pair[0] < HEALTHY) != (pair[1] < HEALTHY);
        self.levels[url].windows(2).filter(is_crossing).count()
    }
}

/// Field case 1. With `relaxed`, so that a busy PC moves no lease.
#[test]
fn clients_and_the_stream_leave_only_a_node_that_lacks_a_plc_alone() {
    let mut network = Network::create();
    let nodes = ["a", "b", "c"].map(|name| Node::new(name, &network.add_machine()).insecure());
    let mut line = Line::around(Cluster::form(nodes.into(), "relaxed"), network.add_machine());
    let (press, oven, desk) = (line.machine.clone(), network.add_machine(), network.add_machine());
    let oven_plc = Plc::start(&oven);
    let plant = fs::read_to_string(line.plant_file(INTERVAL)).unwrap();
    let (before, after) = plant.rsplit_once(']').unwrap();
    let plant = format!(
        r#"{before} {{ name = "oven", id = 3, tags = ["oven/Count"] }}] {after}
        [[source]]
        name = "oven"
        endpoint = "{}"
        security = "none"
        sampling = "20ms"
        tags = [{{ name = "Count", node = "nsu=urn:example:press;s=Count" }}]
        "#,
        oven_plc.endpoint
    );
    let mut scada = Client::start(&desk);
    line.cluster.deploy(&press.scratch.write("plant.toml", &plant));
    line.cluster.wait_until_whole();
    line.wait_for_fresh_values();

    let victim = line.cluster.active();
    let (url, token) = (line.cluster[&victim].endpoint(), line.token());
    let mut follower = Follower::start(&desk, &url);
    let [all_well, press_state, bad_tags, has_bad_tags, active] = [
        "AllWell",
        "Sources/press/State",
        "Sources/oven/BadTags",
        "Sources/press/HasBadTags",
        "Streams/live/fast/ActiveNode",
    ]
    .map(health);
    let (oven_count, press_count) = (tag_id("oven/Count"), tag_id("press/Count"));
    scada.connect(&url, &Login::default()).unwrap();
    let watched =
        [&all_well, &press_state, &bad_tags, &has_bad_tags, &active, &oven_count, &press_count];
    scada.subscribe(&watched.map(String::as_str), json!({}));
    wait_for_value(&mut scada, &all_well, json!(true));
    wait_for_value(&mut scada, &active, json!(victim));
    follower.wait_until("three levels", |it| it.levels.len() == 3);
    follower.wait_for_fresh_value(&mut line.plc);

    // One PLC fails for all and returns, and then a deployment changes it.
    network.cut(&Vec::from_iter(line.cluster.nodes.iter().map(|node| Cut::Unplug(node, &oven))));
    scada.wait_for_change(&oven_count, |count| count.status == "BadNoCommunication");
    wait_for_value(&mut scada, &bad_tags, json!(1));
    wait_for_value(&mut scada, &all_well, json!(false));
    let now = line.plc.count();
    line.subscriber.wait_for("the press's values beside a Bad oven", |message| {
        let bad = Vec::from_iter(message.data_sets.iter().map(|set| set.fields[0].is_bad()));
        bad == [false, false, true] && message.data_sets[0].fields[0].value.as_i64() > Some(now)
    });
    network.heal();
    wait_for_value(&mut scada, &bad_tags, json!(0));
    wait_for_value(&mut scada, &all_well, json!(true));
    let (before, after) = plant.rsplit_once("20ms").unwrap();
    line.cluster.deploy(&press.scratch.write("plant.toml", format!("{before}30ms{after}")));
    line.cluster.wait_until_whole();
    follower.wait_for_fresh_value(&mut line.plc);
    assert!(follower.levels.values().flatten().all(|it| *it >= HEALTHY), "{:?}", follower.levels);
    assert_eq!((follower.moves.len(), line.takeovers().len(), line.token()), (0, 0, token));
    assert!(scada.changes(&press_count).iter().all(|count| count.status == "Good"));
    assert_eq!(scada.changes(&has_bad_tags).len(), 1);

    // One node loses the other PLC.
    line.takeover_after(|nodes| network.cut(&[Cut::Unplug(&nodes[&victim], &press)]));
    let successor = line.cluster.active();
    assert_ne!(successor, victim);
    line.wait_for_fresh_values();
    follower.wait_until("the follower to move", |it| !it.moves.is_empty());
    follower.wait_for_fresh_value(&mut line.plc);
    wait_for_value(&mut scada, &press_state, json!("down"));
    wait_for_value(&mut scada, &active, json!(successor));
    assert_eq!(scada.read(LEVEL).value, 50, "it lacks one source of two");

    // The link comes back, only to fail again.
    network.heal();
    wait_for_value(&mut scada, &press_state, json!("connected"));
    network.cut(&[Cut::Unplug(&line.cluster[&victim], &press)]);
    wait_for_value(&mut scada, &press_state, json!("down"));
    follower.wait_for_fresh_value(&mut line.plc);
    assert_eq!(follower.crossings(&url), 1, "{:?}", follower.levels);

    // It boots without the link, and is healthy only once it has that PLC's values.
    line.cluster[&victim].kill();
    line.cluster[&victim].start();
    let mut client = scada;
    client.connect(&url, &Login::default()).unwrap();
    client.subscribe(&[LEVEL], json!({}));
    wait_for_value(&mut client, LEVEL, json!(50));
    assert!(!client.changes(LEVEL).iter().any(is_healthy));
    assert_ne!(client.read(&press_count).status, "Good");
    network.heal();
    client.wait_for_change(LEVEL, is_healthy);
    assert_eq!(client.read(&press_count).status, "Good");

    line.wait_for_fresh_values();
    follower.wait_for_fresh_value(&mut line.plc);
    assert_eq!((follower.moves.len(), line.takeovers().len()), (1, 1));
    let mut others = follower.levels.iter().filter(|(other, _)| **other != url);
    assert!(others.all(|(_, levels)| levels.iter().all(|level| *level >= HEALTHY)));
}

/// Each server's application URI and discovery URL.
#[track_caller]
fn find_servers(client: &mut Client, url: &str) -> Vec<(Value, Value)> {
    let servers: Vec<Value> = client.ask(json!(["servers", url]));
    servers.iter().map(|it| (it["ApplicationUri"].clone(), it["DiscoveryUrls"].clone())).collect()
}

#[test]
fn the_set_is_the_cells_data_nodes_dead_or_alive() {
    let machine = Machine::loopback();
    let mut cluster = Cluster::of_three_insecure(&machine, "standard");
    let [a, b, c] = ["a", "b", "c"].map(|name| cluster[name].endpoint());
    let mut client = Client::connected(&machine, &b);
    client.subscribe(&[SERVER_URIS, SERVER_ARRAY], json!({}));
    let uris = client.wait_for_change(SERVER_URIS, |it| it.value.get(2).is_some()).value;
    let [uri_a, uri_b, uri_c] = [0, 1, 2].map(|index| uris[index].clone());
    let set =
        [(&uri_b, &b), (&uri_a, &a), (&uri_c, &c)].map(|(uri, url)| (uri.clone(), json!([url])));
    assert_eq!(find_servers(&mut client, &b), set);
    wait_for_value(&mut client, SERVER_ARRAY, json!([uri_b, uri_a, uri_c]));
    let endpoints: Vec<Value> = client.ask(json!(["endpoints", b]));
    assert!(endpoints.iter().all(|it| it["EndpointUrl"] == b), "{endpoints:?}");

    let redundancy = client.tree(REDUNDANCY);
    assert!(redundancy.keys().eq(["", "/0:RedundancySupport", "/0:ServerUriArray"]));
    let references = redundancy[""]["References"].as_array().unwrap().iter();
    let types = references.filter(|it| it["ReferenceTypeId"] == "i=40").map(|it| &it["BrowseName"]);
    assert_eq!(Vec::from_iter(types), ["0:NonTransparentRedundancyType"]);
    assert_eq!(client.read("i=3709").value, 3, "hot");
    assert_eq!(client.read_attribute(LEVEL, "DataType").value, "i=3");
    let level = client.read(LEVEL);
    assert_eq!((level.value, level.data_type.as_str()), (json!(1), "Byte"), "it has no plant");

    // The health variables follow membership and deployments, under a subscription.
    let [outcome, revision, quorum, c_state] =
        ["Deployment/Outcome", "Revision", "Quorum/Available", "Nodes/c/State"].map(health);
    client.subscribe(&[&outcome, &revision, &quorum, &c_state].map(String::as_str), json!({}));
    let unknown: Vec<String> = client.ask(json!(["subscribe", [health("Nodes/w/State")], {}]));
    assert_eq!(unknown, ["BadNodeIdUnknown"]);
    assert_eq!(client.write(&quorum, "Boolean", json!(false)), "BadNotWritable");
    cluster.add(Node::new("w", &machine), &["--witness"]);
    cluster.add(Node::new("p", &machine).insecure(), &["--cell", "paint"]);
    let no_plc = Port::reserve();
    let plant = format!(
        r#"
        [[source]]
        name = "press"
        endpoint = "opc.tcp://127.0.0.1:{}"
        security = "none"
        tags = [{{ name = "Count", node = "ns=2;s=Count" }}]
        "#,
        no_plc.number
    );
    let report = cluster.deploy(&machine.scratch.write("plant.toml", plant));
    wait_for_value(&mut client, &outcome, json!("sealed"));
    wait_for_value(&mut client, &revision, json!(report.revision));
    wait_until("the new nodes", || client.read(&health("Nodes/p/Healthy")).value == true);
    let tree = client.tree(&health("Nodes/c/Sources"));
    let index =
        client.ask::<Vec<Reading>>(json!(["read", ["i=2255"], "Value", null])).remove(0).value;
    let index =
        index.as_array().unwrap().iter().position(|it| it == "urn:plantmesh:health").unwrap();
    let names =
        ["Health", "Nodes", "c", "Sources", "press", "Connected"].map(|it| format!("{index}:{it}"));
    let connected = &tree[&format!("/{}", names[4..].join("/"))];
    assert_eq!(connected["DataType"], "i=1");
    let c_source = health("Nodes/c/Sources/press/State");
    client.subscribe(&[&c_source], json!({}));
    wait_for_value(&mut client, &c_source, json!("down"));
    client.connect(&a, &Login::default()).unwrap();
    assert_eq!(client.ask::<Value>(json!(["translate", "i=85", names])), connected["NodeId"]);
    let urls = cluster["w"].status().nodes.into_iter().map(|node| node.opcua_url);
    let p = cluster["p"].endpoint();
    assert_eq!(
        Vec::from_iter(urls),
        [Some(&a), Some(&b), Some(&c), Some(&p), None].map(|it| it.cloned())
    );
    assert_eq!(find_servers(&mut client, &b), set);
    assert_eq!(find_servers(&mut client, &p).len(), 1);

    // Maintenance, and a shutdown that waits for its client to be told.
    client.subscribe(&[LEVEL, STATE], json!({"publishing_ms": 500}));
    let (running, suspended, shutdown) = (json!(0), json!(3), json!(4));
    cluster["b"].plantmesh(&["drain", "a"]).success();
    wait_for_value(&mut client, LEVEL, json!(0));
    wait_for_value(&mut client, STATE, suspended);
    assert_eq!(client.read("i=12885").value, "1601-01-01T00:00:00.000000+00:00", "no return time");
    cluster["b"].plantmesh(&["resume", "a"]).success();
    client.wait_for_change(LEVEL, is_healthy);
    wait_for_value(&mut client, STATE, running);
    cluster["a"].terminate();
    wait_for_value(&mut client, LEVEL, json!(0));
    wait_for_value(&mut client, STATE, shutdown);

    // Alone, and just started, b has the set from its own disk.
    cluster["c"].kill();
    wait_for_value(&mut client, &c_state, json!("dead"));
    wait_for_value(&mut client, &c_source, json!("unknown"));
    ["w", "p"].into_iter().for_each(|name| cluster[name].kill());
    wait_for_value(&mut client, &quorum, json!(false));
    cluster["b"].kill();
    cluster["b"].start();
    client.connect(&b, &Login::default()).unwrap();
    assert_eq!(client.read(SERVER_URIS).value, uris);
    client.subscribe(&[SERVER_URIS, &c_state], json!({}));
    assert_eq!(find_servers(&mut client, &b), set);

    ["a", "w", "p"].into_iter().for_each(|name| cluster[name].start());
    cluster["b"].wait_for_status("a quorum", |status| status.quorum.available);
    cluster["b"].plantmesh(&["remove", "c"]).success();
    wait_for_value(&mut client, SERVER_URIS, json!([uri_a, uri_b]));
    client.wait_for_change(&c_state, |state| state.status == "BadNodeIdUnknown");
    assert_eq!(find_servers(&mut client, &b), set[..2]);
}
