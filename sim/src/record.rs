//! What a run leaves behind. Times are counted from the scenario's time zero.

use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_core::publishing::Role;
use plantmesh_core::report::DeploymentReport;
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
}

impl FaultKind {
    pub const ALL: [FaultKind; 21] = {
        use FaultKind::*;
        [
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
        ]
    };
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

/// One data set writer's messages, as a subscriber saw them.
#[derive(Clone, Debug, Default)]
pub struct StreamRecord {
    /// Such as "publisher 2234, writer 1".
    pub name: String,
    /// What lies between two stretches is a gap.
    pub stretches: Vec<Stretch>,
    /// Messages that a frozen node sent late, and that a subscriber drops.
    pub late: u64,
}

impl StreamRecord {
    pub fn takeovers(&self) -> usize {
        self.stretches.windows(2).filter(|pair| pair[0].sender != pair[1].sender).count()
    }
}

/// Messages from one node, on time and with consecutive numbers.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub sender: String,
    pub from: Duration,
    pub until: Duration,
    /// Sequence numbers, with each 16-bit wrap counted in.
    pub first: u64,
    pub last: u64,
    /// The spans in which its messages had a Bad field.
    pub bad: Vec<(Duration, Duration)>,
}

#[derive(Clone, Debug)]
pub struct DeploymentRecord {
    pub at: Duration,
    /// As it stood at the end of the run, or when it was last seen.
    pub report: DeploymentReport,
    /// When each node was first seen to run it, by name.
    pub applied: BTreeMap<String, Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Promise {
    P1,
    P2,
    P3,
    P4,
    P6,
    P8,
    #[serde(rename = "liveness")]
    Liveness,
    #[serde(rename = "no-crash")]
    NoCrash,
}

impl Promise {
    pub const ALL: [Promise; 8] = {
        use Promise::*;
        [P1, P2, P3, P4, P6, P8, Liveness, NoCrash]
    };

    pub fn statement(self) -> &'static str {
        match self {
            Promise::P1 => "At most one node drives a stream, and fencing tokens only rise.",
            Promise::P2 => "A successor continues above every number that its predecessor used.",
            Promise::P3 => "A healthy active node is not interrupted by the faults of others.",
            Promise::P4 => "Strong keys are linearizable, and acknowledged writes survive.",
            Promise::P6 => "All nodes agree on the revision and on each deployment's outcome.",
            Promise::P8 => "A value is never sent as Good once its source has gone away.",
            Promise::Liveness => "Publishing resumes once a majority of voters is healthy.",
            Promise::NoCrash => "No node stops by itself.",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Violation {
    pub promise: Promise,
    pub at_s: f64,
    pub detail: String,
}
