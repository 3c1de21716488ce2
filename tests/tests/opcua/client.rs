//! The PLC client, against a mock PLC that misbehaves.

mod limits;
mod recovery;
mod redundant;
mod tags;

use std::time::{Duration, SystemTime};

use plantmesh_core::report::{SourceState, SourceStatus};
use plantmesh_tests::{Cluster, Machine, Message, MockPlc, Node, Subscriber, wait_for};
use serde_json::Value;

/// The time that the manual states for noticing a silence.
const QUIET_LIMIT: Duration = Duration::from_secs(2);

/// Nodes and a mock PLC, which is off. The source `press` has the tags Count, T0, T1 and so on.
struct Bench {
    cluster: Cluster,
    plc: MockPlc,
    machine: Machine,
    /// Where the plant file publishes Count and T0, if anywhere.
    destination: Option<String>,
}

impl Bench {
    fn of(names: &[&str]) -> Self {
        let machine = Machine::loopback();
        let plc = MockPlc::new(&machine);
        let nodes = names.iter().map(|name| Node::new(name, &machine).insecure()).collect();
        Self { cluster: Cluster::form(nodes, "standard"), plc, machine, destination: None }
    }

    fn new() -> Self {
        Self::of(&["a"])
    }

    fn subscriber(&mut self) -> Subscriber {
        let subscriber = Subscriber::start(&self.machine);
        self.destination = Some(subscriber.address.to_string());
        subscriber
    }

    fn node(&self) -> &Node {
        &self.cluster.nodes[0]
    }

    fn plant_file(&self, constants: usize, settings: &str) -> String {
        let names = (0..constants).map(|number| format!("T{number}")).chain(["Count".into()]);
        let rows = names.map(|name| format!("{name},nsu=urn:example:press;s={name}\n"));
        self.machine.scratch.write("tags.csv", format!("name,node\n{}", String::from_iter(rows)));
        let publisher = self.destination.as_ref().map(|destination| {
            format!(
                r#"
                [[publisher]]
                name = "live"
                url = "opc.udp://{destination}"
                publisher-id = 1

                [[publisher.group]]
                name = "fast"
                id = 1
                interval = "20ms"
                writer = [{{ name = "press", id = 1, tags = ["press/Count", "press/T0"] }}]
                "#
            )
        });
        let text = format!(
            r#"
            [[source]]
            name = "press"
            endpoint = "{}"
            security = "none"
            sampling = "20ms"
            tags-file = "tags.csv"
            {settings}
            {}"#,
            self.plc.endpoint,
            publisher.unwrap_or_default()
        );
        self.machine.scratch.write("plant.toml", text)
    }

    /// Returns the sources that the sealed deployment reports as not fully read.
    #[track_caller]
    fn deploy(&self, constants: usize, settings: &str) -> Vec<Value> {
        let file = self.plant_file(constants, settings);
        let output = self.node().plantmesh(&["deploy", &file, "--json"]);
        output.success();
        let report: Value = output.json();
        assert_eq!(report["outcome"], "sealed");
        report["sources"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn deploy_cleanly(&self, constants: usize, settings: &str) {
        assert_eq!(self.deploy(constants, settings), [Value::Null; 0]);
    }

    fn source(&self) -> SourceStatus {
        self.node().status().nodes.remove(0).sources.remove(0)
    }

    #[track_caller]
    fn wait_for_source(&self, what: &str, accept: impl Fn(&SourceStatus) -> bool) -> SourceStatus {
        let mut status = self
            .node()
            .wait_for_status(what, |status| status.nodes[0].sources.first().is_some_and(&accept));
        status.nodes.remove(0).sources.remove(0)
    }

    #[track_caller]
    fn wait_until_all_are_read(&self) {
        self.wait_for_source("every tag", |source| {
            source.state == SourceState::Connected && source.tags_accepted == source.tags_requested
        });
    }

    fn status_text(&self) -> String {
        self.node().plantmesh(&["status"]).success().to_owned()
    }
}

fn wall_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

fn count_in(message: &Message) -> Option<u64> {
    message.fields().next().filter(|field| field.data_type == "Int64")?.value.as_u64()
}

/// The first message with no Bad field and a count that the PLC reached after this time.
#[track_caller]
fn values_since(subscriber: &mut Subscriber, wall_ns: u64) -> Message {
    let is_fresh = |message: &&Message| {
        count_in(message).is_some_and(|count| count * 20_000_000 > wall_ns)
            && !message.fields().any(|field| field.is_bad())
    };
    wait_for("fresh values", || subscriber.messages().iter().find(is_fresh).cloned())
}

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in:\n{text}");
    }
}
