//! What a node tells operators. These types are the JSON of the admin API and of `--json`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::publishing::Activity;
use crate::runtime_state::ComponentStatus;
use crate::subscribing::ReaderStatus;

/// The mesh as one node sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The node that answered.
    pub node: String,
    pub consistency: String,
    /// The revision that this node runs.
    pub revision: Option<String>,
    pub quorum: QuorumStatus,
    pub nodes: Vec<NodeStatus>,
    pub leases: Vec<LeaseStatus>,
    pub streams: Vec<StreamStatus>,
    /// The event stream leaves them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<ComponentStatus>,
    /// Malformed or oversized messages from peers that this node has dropped since it started.
    pub dropped_messages: u64,
    /// Whole sentences, each with a cause and its cure.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuorumStatus {
    /// Whether a majority of voters answered just now.
    pub available: bool,
    pub leader: Option<String>,
    pub voters: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub name: String,
    pub cell: String,
    pub address: String,
    /// Where clients reach its OPC UA server, as it last said. A witness has none.
    pub opcua_url: Option<String>,
    pub witness: bool,
    pub state: NodeState,
    /// How long ago word last came straight from it, if any has since the answering node started.
    pub last_heard_ms: Option<u64>,
    pub service_level: u8,
    /// It is its cell's elected primary, and so at level 250.
    pub primary: bool,
    pub revision: Option<String>,
    /// The version of plantmesh that it runs.
    pub version: Option<String>,
    pub sources: Vec<SourceStatus>,
    #[serde(default)]
    pub readers: Vec<ReaderStatus>,
    /// By lease key.
    pub roles: BTreeMap<String, Activity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeState {
    Alive,
    /// Gossip hears it, but its newest heartbeat has not arrived; or the answering node has only
    /// just started, and has yet to hear it.
    Stale,
    Dead,
    /// Drained, or being removed, whether or not it is running.
    Maintenance,
}

/// One node's link to one PLC.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceStatus {
    pub name: String,
    /// Its tags come from a subscriber. `status` lists those apart.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reader: bool,
    pub state: SourceState,
    /// Why it is down, or what is wrong although it is not.
    pub detail: Option<String>,
    /// The one in use, if the source has two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    pub tags_requested: u32,
    /// Those that the PLC delivers.
    pub tags_accepted: u32,
    /// The first of the others, while there is a connection.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bad_tags: Vec<BadTag>,
    /// How often the PLC has said that it dropped changes of a tag, since the source was set up.
    #[serde(default)]
    pub queue_overflows: u64,
    /// The slowest sampling interval that the PLC granted.
    pub sampling_ms: Option<f64>,
    /// How far the PLC's clock was ahead of the node's, when they last spoke.
    pub clock_skew_s: Option<i64>,
}

/// A tag that the PLC does not have, or does not deliver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BadTag {
    pub name: String,
    pub reason: String,
}

/// What the nodes that run a deployment have found at their PLCs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourcesReport {
    /// Whether every live node that applied it has ended its first attempts.
    pub is_complete: bool,
    /// Only those that some node does not read in full.
    pub sources: Vec<SourceTrouble>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceTrouble {
    pub name: String,
    /// Whole sentences, each with a cause and its cure.
    pub warnings: Vec<String>,
    /// All of the answering node's, and those that the others list in `status`.
    pub bad_tags: Vec<BadTag>,
    /// The nodes that have the trouble, by name.
    pub nodes: BTreeMap<String, SourceStatus>,
}

/// A PLC's clock in words, unless it is nearly right.
pub fn describe_clock_skew(ahead_s: i64) -> Option<String> {
    const UNITS: [(&str, u64); 4] =
        [("years", 31_557_600), ("days", 86_400), ("hours", 3600), ("minutes", 60)];
    const SHOWN_S_MIN: u64 = 10;
    let seconds = Some(ahead_s.unsigned_abs()).filter(|seconds| *seconds >= SHOWN_S_MIN)?;
    let unit = UNITS.into_iter().find(|(_, length)| seconds >= 2 * length);
    let (unit, length) = unit.unwrap_or(("seconds", 1));
    let side = if ahead_s > 0 { "ahead of" } else { "behind" };
    Some(format!("the PLC's clock is {} {unit} {side} this PC's", (seconds + length / 2) / length))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SourceState {
    /// The first attempt has not ended.
    Connecting,
    Connected,
    Down,
}

/// A lease record. Without a quorum it is the last one known, and its holder may have stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseStatus {
    pub key: String,
    pub holder: String,
    pub token: u64,
}

/// One writer group or reader group of the running plant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamStatus {
    /// Or the subscriber.
    pub publisher: String,
    pub group: String,
    /// The key of its lease. In mode none nobody holds it.
    pub lease: String,
    /// The node that publishes it now.
    pub active: Option<String>,
    /// Why that node is active, or why none is.
    pub reason: String,
}

/// What deploying a plant would change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiffReport {
    /// The mesh's target revision, if it has one.
    pub from: Option<String>,
    pub to: String,
    #[serde(flatten)]
    pub diff: crate::plant::Diff,
    /// Those that the deployment would have.
    pub warnings: Vec<String>,
}

/// One attempt to roll out a revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeploymentReport {
    pub id: String,
    /// When it was written, in RFC 3339, by the clock of the node that wrote it.
    pub time: String,
    pub author: String,
    pub revision: String,
    pub outcome: Outcome,
    /// Every expected node, by name.
    pub nodes: BTreeMap<String, Progress>,
    /// Why a node failed or is late, by name.
    pub reasons: BTreeMap<String, String>,
    /// Whole sentences, each with a cause and its cure.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    NoChanges,
    Applying,
    Sealed,
    PartiallyFailed,
    TimedOut,
    Superseded,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Progress {
    Applying,
    Applied,
    Failed,
}
