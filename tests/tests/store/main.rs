//! The shared store, through the binary and the admin API.

mod commands;
mod faults;
mod switching;

use std::collections::BTreeMap;

use plantmesh_tests::{Cluster, Node, Output, wait_until};
use serde_json::Value;

type Contents = BTreeMap<String, String>;

/// Runs a command whose arguments have no spaces.
#[track_caller]
fn run(node: &Node, line: &str) -> Output {
    node.plantmesh(&Vec::from_iter(line.split(' ')))
}

#[track_caller]
fn report(node: &Node, line: &str) -> Value {
    let output = run(node, &format!("{line} --json"));
    output.success();
    output.json()
}

fn contents<const N: usize>(pairs: [(&str, &str); N]) -> Contents {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

/// `None` while the node cannot list its keys.
fn listed(node: &Node) -> Option<Contents> {
    let output = run(node, "kv list --json");
    let entries = output.status.success().then(|| output.json::<Vec<Contents>>())?;
    Some(entries.iter().map(|entry| (entry["key"].clone(), entry["value"].clone())).collect())
}

#[track_caller]
fn wait_until_all_list(cluster: &Cluster, expected: &Contents) {
    for node in cluster.running() {
        let what = format!("node {} to list {expected:?}", node.name);
        wait_until(&what, || listed(node).as_ref() == Some(expected));
    }
}

/// Repeats a command that an election may hold up, and that can safely take effect twice.
#[track_caller]
fn insist(node: &Node, line: &str) {
    wait_until(&format!("`{line}` to succeed"), || run(node, line).status.success());
}
