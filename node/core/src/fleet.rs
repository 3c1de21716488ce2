//! Each node's heartbeat document: its health, revision and roles. It is written when these
//! change, and never stored; whether the node is alive is for gossip to say.

use std::collections::BTreeMap;

use plantmesh_mesh::documents::{Entries, Serial, Shelf};
use plantmesh_mesh::{Mesh, NodeId};
use serde::{Deserialize, Serialize};

use crate::publishing::{Activity, Role};
use crate::report::{NodeState, SourceState, SourceStatus};

const ENTRY: &str = "heartbeat";
/// A document keeps every change, so a new generation starts when either limit is reached.
const GENERATION_CHANGES_MAX: usize = 200;
const GENERATION_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub version: String,
    pub revision: Option<String>,
    /// Why it cannot apply the revision that it should run.
    pub refusal: Option<String>,
    pub service_level: u8,
    pub sources: Vec<SourceStatus>,
    /// By lease key.
    pub roles: BTreeMap<String, Role>,
    /// The warnings about nodes that this one has quarantined, for every node's `status`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quarantines: Vec<String>,
}

impl Heartbeat {
    pub fn stands_by_for(&self, lease: &str) -> bool {
        self.roles.get(lease).is_some_and(|role| role.activity == Activity::Standby)
    }

    pub fn could_not_send(&self, lease: &str) -> bool {
        self.roles.get(lease).is_some_and(|role| role.cannot_send)
    }

    pub fn reads(&self, source: &str) -> bool {
        self.sources
            .iter()
            .any(|status| status.name == source && status.state == SourceState::Connected)
    }
}

fn shelf(node: NodeId) -> Shelf {
    Shelf { name: format!("fleet/{node}"), keep: 1, durable: false, owner: Some(node) }
}

/// The node's state, and the last heartbeat that it is known to have written.
pub(crate) fn look_up(mesh: &Mesh, node: NodeId) -> (NodeState, Option<Heartbeat>) {
    let latest = mesh.documents().read(&shelf(node)).pop().and_then(|(serial, entries)| {
        Some((serial.0, serde_json::from_slice(entries.get(ENTRY)?).ok()?))
    });
    let state = match (mesh.peers().borrow().boot(node), &latest) {
        (Some(boot), Some((written_in, _))) if *written_in >= boot => NodeState::Alive,
        (Some(_), _) => NodeState::Stale,
        (None, _) => NodeState::Dead,
    };
    (state, latest.map(|(_, heartbeat)| heartbeat))
}

/// Writes this node's own document.
#[derive(Default)]
pub(crate) struct HeartbeatWriter {
    last: Option<Heartbeat>,
    generation: u64,
    changes: usize,
    bytes: usize,
}

impl HeartbeatWriter {
    pub fn write(&mut self, mesh: &Mesh, heartbeat: Heartbeat) {
        if self.last.as_ref() == Some(&heartbeat) {
            return;
        }
        if self.changes >= GENERATION_CHANGES_MAX || self.bytes >= GENERATION_BYTES_MAX {
            *self = HeartbeatWriter { generation: self.generation + 1, ..Default::default() };
        }
        let text = serde_json::to_vec(&heartbeat).expect("its maps have text keys");
        (self.changes, self.bytes) = (self.changes + 1, self.bytes + text.len());
        let (serial, entries) =
            (Serial(mesh.boot(), self.generation), Entries::from([(ENTRY.into(), text.into())]));
        if let Err(error) = mesh.documents().put(&shelf(mesh.me().id()), serial, entries) {
            tracing::warn!(%error, "cannot write this node's heartbeat");
        }
        self.last = Some(heartbeat);
    }
}
