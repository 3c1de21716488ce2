//! Each node's heartbeat document: its health, revision and roles. It is written when these
//! change, and never stored; gossip says whether the node is alive, and which heartbeat is its
//! newest.

use std::collections::{BTreeMap, BTreeSet};

use plantmesh_mesh::documents::{Entries, Serial, Shelf};
use plantmesh_mesh::{Member, Mesh, NodeId};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::publishing::{Activity, Role};
use crate::report::{NodeState, SourceState, SourceStatus};
use crate::subscribing::ReaderStatus;

const ENTRY: &str = "heartbeat";
/// A document keeps every change, so a new generation starts when either limit is reached.
const GENERATION_CHANGES_MAX: usize = 200;
const GENERATION_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub version: String,
    pub revision: Option<String>,
    /// Why it cannot apply the revision that it should run.
    pub refusal: Option<String>,
    pub service_level: u8,
    pub sources: Vec<SourceStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readers: Vec<ReaderStatus>,
    /// The tokens of actives that lack a stretch of messages which this node has.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub outages_held: BTreeSet<u64>,
    /// The sources whose link here has yet to prove itself after a failure.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unsteady: BTreeSet<String>,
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
}

fn shelf(node: NodeId) -> Shelf {
    Shelf { name: format!("fleet/{node}"), keep: 1, durable: false, owner: Some(node) }
}

/// What is known of a node.
pub(crate) struct Sighting {
    pub state: NodeState,
    /// The last heartbeat that it is known to have written.
    pub last: Option<Heartbeat>,
    /// Whether the run that wrote it is still heard.
    pub is_running: bool,
}

impl Sighting {
    pub fn current(&self) -> Option<&Heartbeat> {
        self.last.as_ref().filter(|_| self.is_running)
    }
}

/// Which of a node's heartbeats: the run that wrote it, and its number in that run.
type Edition = (u64, u64);

pub(crate) fn look_up(mesh: &Mesh, node: NodeId) -> Sighting {
    // Gossip is read first, or a heartbeat that is just arriving would seem to be missing.
    let peers = mesh.peers().borrow().clone();
    let announced = peers.boot(node).zip(peers.beacon(node));
    let latest = mesh.documents().read(&shelf(node)).pop().and_then(|(serial, entries)| {
        let (number, heartbeat) = serde_json::from_slice(entries.get(ENTRY)?).ok()?;
        Some(((serial.0, number), heartbeat))
    });
    let (held, last) = latest.unzip();
    let is_running = announced.zip(held).is_some_and(|(announced, held)| held.0 >= announced.0);
    Sighting { state: judge(announced, held, peers.is_settled()), last, is_running }
}

fn judge(announced: Option<Edition>, held: Option<Edition>, is_settled: bool) -> NodeState {
    match announced {
        Some(_) if held >= announced => NodeState::Alive,
        None if is_settled => NodeState::Dead,
        _ => NodeState::Stale,
    }
}

pub(crate) fn is_cell_peer(mesh: &Mesh, member: &Member) -> bool {
    let me = mesh.me();
    member.id() != me.id() && member.is_working() && member.profile.cell == me.profile.cell
}

/// Whether another node of this cell is known to be dead, or not to be connected to the source.
pub fn is_unread_by_a_peer(mesh: &Mesh, source: &str) -> bool {
    let is_read = |it: &SourceStatus| it.name == source && it.state == SourceState::Connected;
    let roster = mesh.roster().borrow().clone();
    roster.members().filter(|member| is_cell_peer(mesh, member)).any(|member| {
        let sighting = look_up(mesh, member.id());
        let lacks = |heartbeat: &Heartbeat| !heartbeat.sources.iter().any(is_read);
        sighting.state == NodeState::Dead || sighting.current().is_some_and(lacks)
    })
}

/// Each fires when a member's heartbeat changes.
pub(crate) fn watch(mesh: &Mesh) -> Vec<watch::Receiver<()>> {
    let roster = mesh.roster().borrow().clone();
    roster.members().map(|member| mesh.documents().watch(&shelf(member.id()))).collect()
}

/// Writes this node's own document.
#[derive(Default)]
pub(crate) struct HeartbeatWriter {
    last: Option<Heartbeat>,
    number: u64,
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
            (self.generation, self.changes, self.bytes) = (self.generation + 1, 0, 0);
        }
        self.number += 1;
        let text = serde_json::to_vec(&(self.number, &heartbeat)).expect("its maps have text keys");
        (self.changes, self.bytes) = (self.changes + 1, self.bytes + text.len());
        let (serial, entries) =
            (Serial(mesh.boot(), self.generation), Entries::from([(ENTRY.into(), text.into())]));
        if let Err(error) = mesh.documents().put(&shelf(mesh.me().id()), serial, entries) {
            tracing::warn!(%error, "cannot write this node's heartbeat");
        }
        mesh.set_beacon(self.number);
        self.last = Some(heartbeat);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_is_heard_is_stale_until_its_newest_heartbeat_arrives() {
        let state = |held| judge(Some((2, 7)), held, true);
        assert_eq!([None, Some((1, 9)), Some((2, 6))].map(state), [NodeState::Stale; 3]);
        assert_eq!([Some((2, 7)), Some((2, 8)), Some((3, 1))].map(state), [NodeState::Alive; 3]);
    }

    #[test]
    fn a_silent_node_is_dead_only_once_gossip_has_had_time_to_hear_it() {
        assert_eq!(judge(None, Some((2, 7)), false), NodeState::Stale);
        assert_eq!(judge(None, Some((2, 7)), true), NodeState::Dead);
    }
}
