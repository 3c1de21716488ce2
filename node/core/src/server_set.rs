//! The OPC UA servers that stand in for each other: those of one cell's data nodes.
//!
//! Each node says where its server is in a document of its own. Every node keeps that on disk
//! until its author is removed, so the set does not depend on who is running.

use futures_util::future::select_all;
use plantmesh_mesh::documents::{Entries, Serial, Shelf};
use plantmesh_mesh::{Member, Mesh, NodeId};
use serde::{Deserialize, Serialize};

use crate::Node;

const ENTRY: &str = "server";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServerAddress {
    /// The name of its node.
    pub node: String,
    pub application_uri: String,
    pub url: String,
}

fn shelf(node: NodeId) -> Shelf {
    Shelf { name: format!("server/{node}"), keep: 1, durable: true, owner: Some(node) }
}

/// `None` for a witness, and for a node that has never run.
pub(crate) fn look_up(mesh: &Mesh, node: NodeId) -> Option<ServerAddress> {
    let (_, entries) = mesh.documents().read_newest(&shelf(node))?;
    serde_json::from_slice(entries.get(ENTRY)?).ok()
}

impl Node {
    /// Tells every node where this one's server is. Call it once in a run.
    pub fn announce_server(&self, application_uri: String, url: String) {
        let me = self.mesh.me();
        let address = ServerAddress { node: me.profile.name.clone(), application_uri, url };
        let text = serde_json::to_vec(&address).expect("it holds only text");
        let entries = Entries::from([(ENTRY.into(), text.into())]);
        let serial = Serial(self.mesh.boot(), 0);
        if let Err(error) = self.mesh.documents().put(&shelf(me.id()), serial, entries) {
            tracing::warn!(%error, "cannot tell the other nodes of this node's OPC UA server");
        }
    }

    /// The servers of this node's cell, dead or alive and its own included, in the order of names.
    pub fn server_set(&self) -> Vec<ServerAddress> {
        let (me, roster) = (self.mesh.me(), self.mesh.roster().borrow().clone());
        let is_in_cell = |m: &&Member| m.id() == me.id() || m.profile.cell == me.profile.cell;
        let members = roster.members().filter(is_in_cell);
        let mut set = Vec::from_iter(members.filter_map(|m| look_up(&self.mesh, m.id())));
        set.sort_by(|a, b| a.node.cmp(&b.node));
        set
    }

    /// Completes with the [`server_set`](Node::server_set) once that differs from `known`.
    pub async fn server_set_after(&self, known: &[ServerAddress]) -> Vec<ServerAddress> {
        let mut roster = self.mesh.roster();
        loop {
            let members = Vec::from_iter(roster.borrow_and_update().members().map(Member::id));
            let ids = members.into_iter().chain([self.mesh.me().id()]);
            let mut documents =
                Vec::from_iter(ids.map(|id| self.mesh.documents().watch(&shelf(id))));
            let set = self.server_set();
            if set != known {
                return set;
            }
            tokio::select! {
                biased;
                Ok(()) = roster.changed() => {}
                _ = select_all(documents.iter_mut().map(|d| Box::pin(d.changed()))) => {}
            }
        }
    }
}
