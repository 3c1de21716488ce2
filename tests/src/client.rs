//! The asyncua client of tests/peers/client.py.

use std::collections::BTreeMap;
use std::io::{PipeWriter, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Machine, Process, wait_for};

pub struct Client {
    process: Process,
    orders: PipeWriter,
    changes: BTreeMap<String, Vec<Reading>>,
}

/// The default is unsecured and anonymous.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Login {
    /// A `.der` file, with its key in the `.pem` beside it. Both are made if it is missing.
    pub certificate: Option<PathBuf>,
    /// With a certificate; `Basic256Sha256` unless given.
    pub policy: Option<&'static str>,
    /// With a certificate; `SignAndEncrypt` unless given.
    pub mode: Option<&'static str>,
    /// A name and a password.
    pub user: Option<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Reading {
    pub value: Value,
    pub data_type: String,
    /// Such as `Good` or `BadNoCommunication`.
    pub status: String,
    /// The status code's low 16 bits.
    pub flags: u16,
    pub source_time: Option<String>,
    pub server_time: Option<String>,
}

/// The node id of `source/tag` on a node's server.
pub fn tag_id(path: &str) -> String {
    format!("nsu=urn:plantmesh:tags;s={path}")
}

impl Client {
    /// Not yet connected.
    pub fn start(machine: &Machine) -> Self {
        let (reader, orders) = std::io::pipe().unwrap();
        let mut command = machine.peer_command("client.py");
        let process = Process::start("client.py", command.stdin(reader), &machine.scratch);
        Self { process, orders, changes: BTreeMap::new() }
    }

    /// Unsecured and anonymous.
    #[track_caller]
    pub fn connected(machine: &Machine, url: &str) -> Self {
        let mut client = Self::start(machine);
        client.connect(url, &Login::default()).unwrap();
        client
    }

    /// Later orders go to this server. Earlier subscriptions go on.
    pub fn connect(&mut self, url: &str, login: &Login) -> Result<(), String> {
        self.try_ask(json!(["connect", url, login]))
    }

    #[track_caller]
    pub fn read(&mut self, node: &str) -> Reading {
        self.read_attribute(node, "Value")
    }

    #[track_caller]
    pub fn read_attribute(&mut self, node: &str, attribute: &str) -> Reading {
        self.ask::<Vec<_>>(json!(["read", [node], attribute, null])).remove(0)
    }

    /// Returns the status.
    #[track_caller]
    pub fn write(&mut self, node: &str, data_type: &str, value: Value) -> String {
        self.ask(json!(["write", node, data_type, value]))
    }

    /// The attributes and references of every node from `root` down, by browse path.
    #[track_caller]
    pub fn tree(&mut self, root: &str) -> BTreeMap<String, Value> {
        self.ask(json!(["tree", root]))
    }

    /// Makes a subscription, all of whose items must be accepted. The peer lists the options.
    #[track_caller]
    pub fn subscribe(&mut self, nodes: &[&str], options: Value) {
        let statuses: Vec<String> = self.ask(json!(["subscribe", nodes, options]));
        assert_eq!(statuses, vec!["Good"; nodes.len()]);
    }

    /// What subscriptions have brought for a node so far.
    pub fn changes(&mut self, node: &str) -> &[Reading] {
        assert!(self.receive().is_none(), "an answer without an order");
        self.changes.get(node).map_or(&[], Vec::as_slice)
    }

    /// Waits until the latest change of a node is one that `accept` likes.
    #[track_caller]
    pub fn wait_for_change(&mut self, node: &str, accept: impl Fn(&Reading) -> bool) -> Reading {
        wait_for(&format!("a change of {node}"), || {
            self.changes(node).last().filter(|latest| accept(latest)).cloned()
        })
    }

    /// An order is an array: a method of the peer, then its arguments.
    #[track_caller]
    pub fn ask<T: DeserializeOwned>(&mut self, order: Value) -> T {
        self.try_ask(order).unwrap()
    }

    #[track_caller]
    pub fn try_ask<T: DeserializeOwned>(&mut self, order: Value) -> Result<T, String> {
        writeln!(self.orders, "{order}").unwrap();
        let answer = wait_for(&format!("the client's answer to {}", order[0]), || self.receive());
        answer.map(|value| serde_json::from_value(value).unwrap())
    }

    /// Takes in changes, up to the next answer.
    fn receive(&mut self) -> Option<Result<Value, String>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "lowercase")]
        enum Line {
            Ok(Value),
            Error(String),
            Change(String, Reading),
        }

        self.process.assert_running();
        loop {
            match serde_json::from_str(&self.process.next_line()?).unwrap() {
                Line::Ok(value) => return Some(Ok(value)),
                Line::Error(error) => return Some(Err(error)),
                Line::Change(node, reading) => self.changes.entry(node).or_default().push(reading),
            }
        }
    }
}
