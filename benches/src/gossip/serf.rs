//! Agents of Serf with its default LAN profile, driven and observed over its RPC protocol.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use plantmesh_tests::{Machine, Port, Process, Signal, wait_for, wait_until};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Fleet, Sightings, node_name};
use crate::peer::loopback;

pub struct Serf {
    agents: Vec<Agent>,
    program: PathBuf,
    machine: Machine,
    logs: Sightings,
}

struct Agent {
    process: Process,
    gossip: Port,
    rpc: Port,
}

impl Serf {
    pub fn start(program: PathBuf, machine: &Machine, nodes: usize) -> Self {
        let (machine, logs) = (machine.clone(), Sightings::new());
        let mut serf = Self { agents: Vec::new(), program, machine, logs };
        for node in 0..nodes {
            let agent = serf.start_agent(node, Port::reserve(), Port::reserve());
            serf.agents.push(agent);
        }
        serf.wait_until_whole();
        serf
    }

    /// Discovery by mDNS is off, since `-discover` is not given.
    fn start_agent(&self, node: usize, gossip: Port, rpc: Port) -> Agent {
        let mut flags = vec![
            format!("-node={}", node_name(node)),
            format!("-bind={}", loopback(&gossip)),
            format!("-rpc-addr={}", loopback(&rpc)),
        ];
        // Joining all of them leaves no agent waiting for a repair of gossip that it missed.
        flags.extend(self.agents.iter().map(|other| format!("-join={}", loopback(&other.gossip))));
        let arguments: Vec<_> =
            ["agent"].into_iter().chain(flags.iter().map(String::as_str)).collect();
        let mut process = self.machine.start("serf", &self.program, &arguments);
        let mut monitor = wait_for("a Serf agent to answer", || {
            process.assert_running();
            Rpc::connect(&rpc)
        });
        // Its stream of member events holds each back for a second or more, and its log does not.
        monitor.call("monitor", Some(json!({"LogLevel": "INFO"})));
        self.logs.follow(node, monitor.records().filter_map(|record| record.log));
        Agent { process, gossip, rpc }
    }

    fn wait_until_whole(&self) {
        for agent in &self.agents {
            let mut rpc = Rpc::connect(&agent.rpc).unwrap();
            wait_until("every Serf agent to be alive", || {
                rpc.call("members", None);
                let members = rpc.read().unwrap().members;
                members.iter().filter(|member| member.status == "alive").count()
                    == self.agents.len()
            });
        }
    }
}

impl Fleet for Serf {
    fn listen(&mut self, sightings: &Sightings) {
        for (node, agent) in self.agents.iter().enumerate() {
            let mut rpc = Rpc::connect(&agent.rpc).unwrap();
            rpc.call("stream", Some(json!({"Type": "user"})));
            sightings.follow(node, rpc.records().filter_map(|record| record.payload));
        }
    }

    fn write(&mut self, node: usize, value: &str) -> Instant {
        let mut rpc = Rpc::connect(&self.agents[node].rpc).unwrap();
        let sent = Instant::now();
        rpc.call("event", Some(json!({"Name": "spread", "Payload": value, "Coalesce": false})));
        sent
    }

    fn kill(&mut self, node: usize) -> Duration {
        let killed = Instant::now();
        self.agents[node].process.signal(Signal::KILL);
        let words = format!("EventMemberFailed: {}", node_name(node));
        self.logs.last_of(self.agents.len() - 1, &words, killed)
    }

    fn restart(&mut self, node: usize) {
        let Agent { gossip, rpc, .. } = self.agents.remove(node);
        let agent = self.start_agent(node, gossip, rpc);
        self.agents.insert(node, agent);
        self.wait_until_whole();
    }
}

/// Each way, a header is followed by a body if the command has one. All are MessagePack maps.
struct Rpc(BufReader<TcpStream>);

/// The members that are of use here, of any header or body.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Record {
    error: String,
    log: Option<String>,
    payload: Option<String>,
    members: Vec<Member>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Member {
    status: String,
}

impl Rpc {
    fn connect(port: &Port) -> Option<Self> {
        let stream = TcpStream::connect(loopback(port)).ok()?;
        stream.set_nodelay(true).unwrap();
        let mut rpc = Self(BufReader::new(stream));
        rpc.call("handshake", Some(json!({"Version": 1})));
        Some(rpc)
    }

    fn call(&mut self, command: &str, body: Option<Value>) {
        let parts = [json!({"Command": command, "Seq": 0})].into_iter().chain(body);
        let request: Vec<u8> = parts.flat_map(|part| rmp_serde::to_vec(&part).unwrap()).collect();
        self.0.get_mut().write_all(&request).unwrap();
        assert_eq!(self.read().unwrap().error, "", "Serf refused `{command}`");
    }

    fn read(&mut self) -> Result<Record, rmp_serde::decode::Error> {
        rmp_serde::from_read(&mut self.0)
    }

    /// All that follows, until the agent ends.
    fn records(mut self) -> impl Iterator<Item = Record> {
        std::iter::from_fn(move || self.read().ok())
    }
}
