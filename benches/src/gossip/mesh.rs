//! Real nodes, observed through watch streams and their logs.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use plantmesh_tests::{Cluster, Machine, Node, wait_for};
use serde_json::Value;

use super::{Fleet, Sightings, node_name};
use crate::api::{self, Api};
use crate::block_on;

const KEY: &str = "bench/spread";
const SILENT: &str = "a node went silent";
const ALIVE: &str = "a node is alive";

pub struct Mesh {
    cluster: Cluster,
    formed: SystemTime,
    /// How many of the log lines about silent nodes were true.
    true_alarms: usize,
}

impl Mesh {
    pub fn start(machine: &Machine, nodes: usize) -> Self {
        let nodes = (0..nodes).map(|node| Node::new(&node_name(node), machine)).collect();
        let cluster = Cluster::form(nodes, "standard");
        Self { cluster, formed: SystemTime::now(), true_alarms: 0 }
    }

    /// A detector that is quick because it is hasty shows here.
    pub fn false_alarms(&self) -> usize {
        let lines = self.cluster.nodes.iter().flat_map(Node::log);
        let alarms = lines.filter(|line| line["message"] == SILENT && time_of(line) > self.formed);
        alarms.count().saturating_sub(self.true_alarms)
    }
}

impl Fleet for Mesh {
    fn listen(&mut self, sightings: &Sightings) {
        for (index, node) in self.cluster.nodes.iter().enumerate() {
            sightings.follow(index, api::watch(node, KEY));
        }
    }

    fn write(&mut self, node: usize, value: &str) -> Instant {
        block_on(async {
            let mut api = Api::connect(&self.cluster.nodes[node]).await.unwrap();
            let sent = Instant::now();
            api.put(KEY, value).await.unwrap();
            sent
        })
    }

    fn kill(&mut self, node: usize) -> Duration {
        let killed = SystemTime::now();
        self.cluster.nodes[node].kill();
        // The logs hold the times, so reading them can wait until the nodes are likely done.
        sleep(Duration::from_secs(2));
        let name = node_name(node);
        let noticed = self.cluster.running().map(|observer| {
            let what = format!("{} to miss {name}", observer.name);
            wait_for(&what, || silent_since(observer, &name))
        });
        let last = noticed.max().unwrap();
        self.true_alarms += self.cluster.running().count();
        last.duration_since(killed).expect("the node was taken for dead before it was killed")
    }

    fn restart(&mut self, node: usize) {
        self.cluster.nodes[node].start();
        self.cluster.wait_until_whole();
    }
}

fn silent_since(observer: &Node, name: &str) -> Option<SystemTime> {
    let is_verdict = |line: &Value| line["message"] == SILENT || line["message"] == ALIVE;
    let latest =
        observer.log().into_iter().rfind(|line| line["node"] == name && is_verdict(line))?;
    (latest["message"] == SILENT).then(|| time_of(&latest))
}

fn time_of(line: &Value) -> SystemTime {
    humantime::parse_rfc3339(line["timestamp"].as_str().unwrap()).unwrap()
}
