//! Who reaches whom, in which version, and whether that makes a quorum.

use std::collections::BTreeMap;

use super::Check::{Peers, Quorum};
use super::Severity::{Broken, Warning};
use super::{Facts, Findings, nodes};
use crate::report::{NodeState, NodeStatus};

pub fn judge(facts: &Facts, findings: &mut Findings) {
    let all = &facts.status.nodes;
    let reaches = |from: &NodeStatus, to: &NodeStatus| {
        facts.machines.get(&from.name).map(|machine| machine.reaches.contains(&to.name))
    };
    let is_running = |node: &&NodeStatus| {
        facts.machines.contains_key(&node.name)
            || all.iter().any(|n| reaches(n, node) == Some(true))
    };
    for node @ NodeStatus { name, address, state, .. } in all {
        if *state == NodeState::Maintenance {
            let cure = format!("when its work is done, run `plantmesh resume {name}`");
            findings.add(Peers, Warning, &format!("node {name} is in maintenance"), &cure);
        } else if !is_running(&node) {
            let asked = nodes(&Vec::from_iter(facts.machines.keys().map(String::as_str)));
            let cause = format!("node {name} at {address} does not answer {asked}");
            let cure = format!(
                "run `plantmesh doctor` on its PC, and let UDP through to {address}. If it is gone \
                 for good, replace it with `plantmesh join TOKEN --replace {name}`"
            );
            findings.add(Peers, Broken, &cause, &cure);
        }
    }
    let running = Vec::from_iter(all.iter().filter(is_running));
    for (index, a) in running.iter().enumerate() {
        let is_cut = |b: &&&NodeStatus| [reaches(a, b), reaches(b, a)].contains(&Some(false));
        for b in running[index + 1..].iter().filter(is_cut) {
            let cause = format!("nodes {} and {} run, but cannot reach each other", a.name, b.name);
            let cure = format!(
                "let UDP through both ways between {} and {}; check cables, routes and firewalls",
                a.address, b.address
            );
            findings.add(Peers, Broken, &cause, &cure);
        }
    }

    let mut versions: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (version, name) in running.iter().filter_map(|n| Some((n.version.as_ref()?, &n.name))) {
        versions.entry(version).or_default().push(name);
    }
    if versions.len() > 1 {
        let each = versions.iter().map(|(version, names)| format!("{version} on {}", nodes(names)));
        let cause = format!("the versions differ: {}", Vec::from_iter(each).join("; "));
        findings.add(Peers, Warning, &cause, "upgrade the older nodes, one at a time");
    }
    let version = versions.into_keys().next().unwrap_or_default();
    let fine = match all.len() {
        1 => format!("this is the only node, at version {version}"),
        count => format!("all {count} nodes reach each other, at version {version}"),
    };
    findings.otherwise(Peers, &fine);
}

pub fn judge_quorum(facts: &Facts, findings: &mut Findings) {
    let quorum = &facts.status.quorum;
    let voters = Vec::from_iter(quorum.voters.iter().map(String::as_str));
    let silent = voters.iter().copied().filter(|voter| !facts.machines.contains_key(*voter));
    let silent = Vec::from_iter(silent);
    if let Some(text) = &facts.no_quorum {
        findings.add_told(Quorum, Broken, text);
    } else if !silent.is_empty() && voters.len() - silent.len() <= voters.len() / 2 + 1 {
        let cause = format!("without {}, one more failure ends the quorum", nodes(&silent));
        findings.add(Quorum, Warning, &cause, "restart no other voter until all are back");
    }
    if let Some(text) = &facts.too_few_nodes {
        findings.add_told(Quorum, Warning, text);
    } else if facts.status.nodes.len() == 1 {
        let cure = "add two nodes with `plantmesh invite` and `plantmesh join`";
        findings.add(Quorum, Warning, "one node alone has no standby", cure);
    }
    findings.otherwise(Quorum, &format!("the voters are {}, and all answer", nodes(&voters)));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::Machine;
    use super::*;

    /// One build cannot run two versions, so real nodes never show this.
    #[test]
    fn each_version_is_named_with_its_nodes() {
        let names = ["a", "b", "c"];
        let node = |name, version| {
            json!({
                "name": name, "version": version, "cell": "default", "address": "", "witness": false,
                "state": "alive", "service_level": 1, "primary": false, "sources": [], "roles": {},
            })
        };
        let status = json!({
            "node": "a", "consistency": "eventual", "quorum": { "available": true, "voters": names },
            "nodes": [node("a", "0.1.0"), node("b", "0.2.0"), node("c", "0.1.0")],
            "leases": [], "streams": [], "dropped_messages": 0, "warnings": [],
        });
        let machine = Machine { reaches: names.map(String::from).into(), ..Machine::default() };
        let facts = Facts {
            status: serde_json::from_value(status).unwrap(),
            machines: names.map(|name| (name.into(), machine.clone())).into(),
            sources: Vec::new(),
            no_quorum: None,
            too_few_nodes: None,
            certificates: Vec::new(),
            keys: Vec::new(),
        };
        let mut findings = Findings::default();
        judge(&facts, &mut findings);
        let found = Vec::from_iter(findings.0.iter().map(|f| (f.severity, f.cause.as_str())));
        let cause = "The versions differ: 0.1.0 on nodes a and c; 0.2.0 on node b.";
        assert_eq!(found, [(Warning, cause)]);
    }
}
