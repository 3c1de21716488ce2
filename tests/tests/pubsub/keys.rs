//! The security key service.

mod callers;
mod pulled;
mod streams;

use std::collections::BTreeMap;

use plantmesh_tests::{Client, Login, Machine, Node, search, wait_for, wait_until};
use serde_json::Value;

#[track_caller]
fn run(node: &Node, line: &str) -> Value {
    let output = node.plantmesh(&Vec::from_iter(line.split(' ').chain(["--json"])));
    output.success();
    output.json()
}

/// In hex, by token id. It waits until the node has a valid key.
#[track_caller]
fn exported(node: &Node, group: &str) -> BTreeMap<u64, String> {
    let export: Value = wait_for("a valid key", || {
        let output = node.plantmesh(&["keys", "export", group, "--json"]);
        (!output.stdout.is_empty()).then(|| output.json())
    });
    let entry = |key: &Value| (key["token"].as_u64().unwrap(), text(&key["key_data"]));
    export["keys"].as_array().unwrap().iter().map(entry).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// Its application URI is `urn:example:client:NAME`. It has no user.
fn trusted_login(machine: &Machine, client: &mut Client, node: &Node, name: &str) -> Login {
    let file = machine.scratch.path().join(format!("{name}.der"));
    let login = Login { certificate: Some(file.clone()), ..Login::default() };
    client.connect(&node.endpoint(), &login).unwrap_err();
    node.plantmesh(&["trust", "accept", file.to_str().unwrap(), "--as", "client"]).success();
    login
}

/// Other nodes hear of a change a moment later.
#[track_caller]
fn enter(client: &mut Client, node: &Node, login: &Login) {
    wait_until("the client to get in", || {
        client.connect(&node.endpoint(), login).inspect_err(|error| eprintln!("{error}")).is_ok()
    });
}

/// Looks for the signing key and the encrypting key of each.
#[track_caller]
fn assert_kept_secret<'a>(node: &Node, keys: impl IntoIterator<Item = &'a String>) {
    let mut haystack = search::files_under(node.dir.as_ref());
    haystack.extend(format!("{:?}{:?}{:?}", node.log(), node.status(), node.audit(&[])).bytes());
    haystack.extend(run(node, "keys groups").to_string().bytes());
    let keys = Vec::from_iter(keys.into_iter().map(|key| hex::decode(key).unwrap()));
    assert!(!keys.is_empty() && search::holds(&haystack, "system/security-groups/"));
    for part in keys.iter().flat_map(|key| [&key[..16], &key[32..48]]) {
        assert!(!search::holds(&haystack, part), "node {} shows a key", node.name);
    }
}
