//! The nodes of one mesh.

use std::ops::{Index, IndexMut};

use plantmesh_core::report::{DeploymentReport, NodeState, Outcome, SourceState, Status};

use crate::{Machine, Node};

/// Index it by a node's name.
pub struct Cluster {
    pub nodes: Vec<Node>,
}

impl Cluster {
    /// Nodes a, b and c on one machine.
    pub fn of_three(machine: &Machine, timing: &str) -> Self {
        Self::form(["a", "b", "c"].map(|name| Node::new(name, machine)).into(), timing)
    }

    /// The same, with `--opcua-insecure`.
    pub fn of_three_insecure(machine: &Machine, timing: &str) -> Self {
        Self::form(["a", "b", "c"].map(|name| Node::new(name, machine).insecure()).into(), timing)
    }

    /// Enrols and starts the nodes as users do, and waits until their quorum is whole.
    pub fn form(mut nodes: Vec<Node>, timing: &str) -> Self {
        let (first, others) = nodes.split_first_mut().unwrap();
        first.init(timing);
        first.start();
        first.wait_for_status("a quorum of one", |status| status.quorum.available);
        for node in others {
            node.join(&first.invite()).success();
            node.start();
        }
        let cluster = Self { nodes };
        cluster.wait_until_whole();
        cluster
    }

    /// Joins one more node with these further flags, and starts it.
    #[track_caller]
    pub fn add(&mut self, mut node: Node, flags: &[&str]) {
        node.enrol(&[&["join", &self.any().invite()], flags].concat()).success();
        node.start();
        self.nodes.push(node);
    }

    /// Forgets a node that is no member any more.
    pub fn take(&mut self, name: &str) -> Node {
        self.nodes
            .remove(self.nodes.iter().position(|node| node.name == name).expect("no such node"))
    }

    /// Waits until every running node has a quorum of these voters.
    #[track_caller]
    pub fn wait_for_voters(&self, voters: &[&str]) {
        for node in self.running() {
            node.wait_for_status(&format!("the voters {voters:?}"), |status| {
                status.quorum.available && status.quorum.voters == voters
            });
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    /// Some running node.
    pub fn any(&self) -> &Node {
        self.running().next().expect("no node is running")
    }

    /// Deploys a plant file, which must be sealed.
    #[track_caller]
    pub fn deploy(&self, file: &str) -> DeploymentReport {
        let output = self.any().plantmesh(&["deploy", file, "--json"]);
        output.success();
        let report: DeploymentReport = output.json();
        assert_eq!(report.outcome, Outcome::Sealed);
        report
    }

    /// Waits until every node sees a full quorum, and all nodes alive and reading their sources.
    #[track_caller]
    pub fn wait_until_whole(&self) {
        let voter_count = if self.nodes.len() < 3 { 1 } else { 3 };
        let is_whole = |status: &Status| {
            let mut sources = status.nodes.iter().flat_map(|node| &node.sources);
            let alive = status.nodes.iter().filter(|node| node.state == NodeState::Alive);
            status.quorum.available
                && status.quorum.leader.is_some()
                && status.quorum.voters.len() == voter_count
                && alive.count() == self.nodes.len()
                && sources.all(|source| source.state == SourceState::Connected)
                && (status.revision.is_none()
                    || status.nodes.iter().all(|node| node.service_level >= 200))
        };
        for node in &self.nodes {
            node.wait_for_status("a whole mesh", is_whole);
        }
    }

    /// The running node that publishes the first stream, once there is one.
    #[track_caller]
    pub fn active(&self) -> String {
        self.wait_for_role("an active node", |status| status.streams.first()?.active.clone())
    }

    /// The running node that leads the quorum, once there is one.
    #[track_caller]
    pub fn leader(&self) -> String {
        self.wait_for_role("a leader", |status| status.quorum.leader.clone())
    }

    #[track_caller]
    fn wait_for_role(&self, what: &str, role: impl Fn(&Status) -> Option<String>) -> String {
        let is_filled = |status: &Status| role(status).is_some_and(|name| self[&name].is_running());
        role(&self.any().wait_for_status(what, is_filled)).unwrap()
    }
}

impl<Name: AsRef<str>> Index<Name> for Cluster {
    type Output = Node;

    fn index(&self, name: Name) -> &Node {
        self.nodes.iter().find(|node| node.name == name.as_ref()).expect("no such node")
    }
}

impl<Name: AsRef<str>> IndexMut<Name> for Cluster {
    fn index_mut(&mut self, name: Name) -> &mut Node {
        self.nodes.iter_mut().find(|node| node.name == name.as_ref()).expect("no such node")
    }
}
