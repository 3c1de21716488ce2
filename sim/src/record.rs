//! What a run leaves behind. Times are counted from the scenario's time zero.

use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_core::publishing::Role;
use plantmesh_core::report::DeploymentReport;
pub use plantmesh_judges::{Promise, StreamRecord, Stretch, Violation};
use serde::{Deserialize, Serialize};

use crate::scenario::Scenario;

#[derive(Clone, Debug)]
pub struct Record {
    pub seed: u64,
    pub scenario: Scenario,
    /// Covers every message between nodes and every published datagram, with its time.
    pub trace_hash: String,
    pub wall: Duration,
    /// Of the plant that the run began with.
    pub revision: String,
    /// Including those that joined.
    pub nodes: Vec<NodeRecord>,
    /// The events that took effect.
    pub faults: Vec<FaultRecord>,
    /// How often each kind took effect. Loss, delay, duplication and reordering count messages.
    pub fired: BTreeMap<FaultKind, u64>,
    /// When an event had no effect, and why.
    pub passed_over: Vec<(Duration, String)>,
    /// One entry for each change.
    pub topology: Vec<Topology>,
    /// One for each data set writer.
    pub streams: Vec<StreamRecord>,
    pub deployments: Vec<DeploymentRecord>,
    /// How many times each promise was put to the test. At zero, the run says nothing about it.
    pub checks: BTreeMap<Promise, u64>,
    pub violations: Vec<Violation>,
}

impl Record {
    /// How often a stream passed from one node to another.
    pub fn takeovers(&self) -> usize {
        self.streams.iter().map(StreamRecord::takeovers).sum()
    }
}

#[derive(Clone, Debug)]
pub struct NodeRecord {
    pub name: String,
    pub cell: String,
    pub joined: Duration,
    /// Its roles by lease key, from each time on. They are empty while it is down, and stay as they
    /// were while it is paused.
    pub roles: Vec<(Duration, BTreeMap<String, Role>)>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    Partition,
    OneWayPartition,
    BridgedPartition,
    BadNetwork,
    Loss,
    Delay,
    Duplication,
    Reordering,
    Crash,
    Stop,
    PowerLoss,
    TornWrite,
    SlowDisk,
    FullDisk,
    Pause,
    PauseBeforeSend,
    ClockDrift,
    ClockJump,
    PlcOutage,
    Join,
    Deployment,
    ModeSwitch,
    Drain,
    Removal,
    WipedDisk,
    OldImage,
    SecondCopy,
    VoterChange,
    Garbling,
    OutputOutage,
    InputOutage,
    DispatchOutage,
    Tampering,
    KeyRotation,
    KeyInvalidation,
    SequenceWrap,
}

impl FaultKind {
    pub const ALL: &[FaultKind] = <FaultKind as strum::VariantArray>::VARIANTS;
}

#[derive(Clone, Debug)]
pub struct FaultRecord {
    pub kind: FaultKind,
    /// Empty for a fault of the whole network.
    pub nodes: Vec<String>,
    pub from: Duration,
    /// Equal to `from` for one that takes no time.
    pub until: Duration,
    /// A phrase for people, such as "syncs take 500ms".
    pub detail: String,
}

/// The mesh from one moment on. Nodes are indexes into [`Record::nodes`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    pub at: Duration,
    /// Pairs of sender and receiver between which nothing gets through.
    pub cut: Vec<(usize, usize)>,
    pub down: Vec<usize>,
    pub paused: Vec<usize>,
    pub voters: Vec<usize>,
    pub leader: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct DeploymentRecord {
    pub at: Duration,
    /// As it stood at the end of the run, or when it was last seen.
    pub report: DeploymentReport,
    /// When each node was first seen to run it, by name.
    pub applied: BTreeMap<String, Duration>,
}
