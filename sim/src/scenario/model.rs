use std::time::Duration;

use plantmesh_core::plant::{LeaseScope, Redundancy, Security};
use plantmesh_mesh::Timing;

/// Including those that join.
pub const NODES_MAX: usize = 100;

/// Time zero is when the mesh has formed and the plant is being published.
#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    /// Decides everything that the scenario leaves to chance.
    pub seed: Option<u64>,
    pub nodes: Vec<String>,
    pub duration: Duration,
    pub timing: Timing,
    /// The publishing interval of the built-in plant.
    pub interval: Duration,
    pub pubsub: PubSub,
    pub network: Links,
    /// How long a disk takes to sync.
    pub disk_sync: Duration,
    /// In the order of their times.
    pub events: Vec<Event>,
}

impl Default for Scenario {
    fn default() -> Scenario {
        Scenario {
            seed: None,
            nodes: (0..3).map(node_name).collect(),
            duration: Duration::from_secs(60),
            timing: Timing::Standard,
            interval: Duration::from_millis(100),
            pubsub: PubSub::default(),
            network: Links::default(),
            disk_sync: Duration::from_millis(1),
            events: Vec::new(),
        }
    }
}

/// What the built-in plant uses of PubSub.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PubSub {
    pub redundancy: Redundancy,
    pub lease: LeaseScope,
    pub security: Security,
    /// It also reads an outside publisher, and dispatches what it hears.
    pub has_subscriber: bool,
}

impl Default for PubSub {
    fn default() -> PubSub {
        let (redundancy, lease) = Default::default();
        PubSub { redundancy, lease, security: Security::None, has_subscriber: false }
    }
}

/// a to z, then n27 and so on.
pub fn node_name(index: usize) -> String {
    match u8::try_from(index) {
        Ok(index @ 0..26) => char::from(b'a' + index).to_string(),
        _ => format!("n{}", index + 1),
    }
}

/// The quality of every link between nodes. The rates are chances per message, from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Links {
    /// One way.
    pub latency: Duration,
    /// Up to this much is added to each message's latency.
    pub jitter: Duration,
    pub loss: f64,
    pub duplication: f64,
    /// The chance that a message is held back, for up to 100 ms, so that others overtake it.
    pub reordering: f64,
}

impl Default for Links {
    fn default() -> Links {
        let (latency, jitter) = (Duration::from_millis(1), Duration::ZERO);
        Links { latency, jitter, loss: 0.0, duplication: 0.0, reordering: 0.0 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub at: Duration,
    /// When the fault ends by itself. Without it, the fault lasts until an event ends it.
    pub lasting: Option<Duration>,
    pub action: Action,
}

/// Resolved when the event happens. One that matches no node then is passed over.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Node(String),
    /// The node that last sent the plant's first stream.
    Active,
    /// A running node that is not the active one.
    Standby,
    /// The Raft leader.
    Leader,
    All,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// These nodes hear each other and nobody else. Their PLCs and subscribers stay reachable.
    Isolate(Vec<Target>),
    /// Messages are lost in this direction only.
    Cut {
        from: Vec<Target>,
        to: Vec<Target>,
    },
    /// The other nodes split into two sides, and only this one hears both.
    Bridge(Target),
    /// Replaces the scenario's link quality.
    Network(Links),
    /// Ends every fault of the four kinds above.
    Heal,
    /// kill -9. Writes that reached the operating system survive.
    Crash(Vec<Target>),
    /// SIGTERM.
    Stop(Vec<Target>),
    /// Unsynced writes are dropped. With `tear` the cut waits, for up to a second, until a write
    /// is under way, and some of its sectors survive.
    PowerOff {
        nodes: Vec<Target>,
        tear: bool,
    },
    /// Starts nodes that were crashed, stopped or powered off.
    PowerOn(Vec<Target>),
    /// Freezes the process; with `before_send`, between its next lease check and the send.
    Pause {
        nodes: Vec<Target>,
        before_send: bool,
    },
    SlowDisk {
        nodes: Vec<Target>,
        sync: Duration,
    },
    FullDisk(Vec<Target>),
    /// The monotonic clock gains this much per second; it loses when negative.
    Drift {
        nodes: Vec<Target>,
        rate: f64,
    },
    /// The wall clock steps.
    ClockJump {
        nodes: Vec<Target>,
        seconds: i64,
    },
    /// These nodes lose one source, or all. A `silent` outage gives them no error.
    PlcOutage {
        nodes: Vec<Target>,
        source: Option<String>,
        silent: bool,
    },
    /// Their sends to subscribers fail.
    OutputOutage(Vec<Target>),
    /// They hear nothing of outside publishers.
    InputOutage(Vec<Target>),
    /// Their dispatches fail, some before the receiver has taken them and some after.
    DispatchOutage(Vec<Target>),
    /// Their secured readers also get truncated, altered, replayed and unsigned messages.
    Tamper(Vec<Target>),
    /// These nodes send a malformed message beside each good one.
    Garble(Vec<Target>),
    /// A new node joins.
    Join {
        name: String,
        witness: bool,
    },
    Operate {
        node: Target,
        operation: Operation,
    },
    Deploy {
        node: Target,
        change: Change,
    },
    /// Ends the faults of a majority of voters and of the links between them. Every other fault
    /// then lasts until an event ends it.
    RepairMajority,
    /// Ends every fault.
    RepairAll,
}

impl Action {
    pub fn adds_a_machine(&self) -> bool {
        use Operation::{OldImage, SecondCopy, Wipe};
        matches!(
            self,
            Action::Join { .. } | Action::Operate { operation: Wipe | OldImage | SecondCopy, .. }
        )
    }
}

/// What an operator does to, or on, one node. The mesh loses one node at a time: one that would
/// take another, or leave too few, is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Switch {
        to: Consistency,
        force: bool,
    },
    Drain,
    /// Of the plant's first security group.
    InvalidateKeys,
    Remove,
    /// Its disk is lost, and a new machine joins in its place.
    Wipe,
    /// An image of its disk is taken, and put back a few seconds later. Then it is replaced.
    OldImage,
    /// An image of its disk is taken, and started on another machine a few seconds later.
    SecondCopy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consistency {
    Eventual,
    Strong,
    /// Eventual, with the prefix that the simulated clients use made strong.
    StrongPrefix,
}

/// How a deployment differs from the one before. Making a change again undoes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Nothing,
    /// The first source's sampling interval.
    Sampling,
    /// The first group's publishing interval.
    Interval,
    /// The first group's writers move to a group with another name and id.
    MoveWriters,
    /// The first publisher's lease covers the connection or, if it did, a group.
    Lease,
    /// The first group becomes secured or unsecured.
    Security,
    /// The first writer's fields are reversed.
    Fields,
    /// One more publisher.
    Publisher,
    /// For this deployment only, a publisher that one node cannot open.
    Refused,
    /// The node's draft, with the tags that the simulated editors have added.
    Draft,
}
