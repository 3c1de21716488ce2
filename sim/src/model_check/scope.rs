//! The bounds of each exploration.

use std::collections::BTreeSet;
use std::time::Duration;

use plantmesh_mesh::NodeId;
use serde::Serialize;

pub const TICK: Duration = Duration::from_millis(100);
/// The shortest TTL in which a heartbeat can extend support. It ends between two ticks, so a lapse
/// can be proven at the first tick without authority, and no spare tick can hide a mistake.
pub const TTL: Duration = Duration::from_millis(150);

/// Voter 4 takes the place of voter 3.
pub const VOTERS: [NodeId; 4] = [NodeId(1), NodeId(2), NodeId(3), NodeId(4)];

pub fn first_voters() -> BTreeSet<NodeId> {
    [VOTERS[0], VOTERS[1], VOTERS[2]].into()
}

pub fn second_voters() -> BTreeSet<NodeId> {
    [VOTERS[0], VOTERS[1], VOTERS[3]].into()
}

/// What the environment may do. Every scope loses messages, commits commands late, twice or never,
/// lets views of the table lag, and runs without a limit on time.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Scope {
    pub name: &'static str,
    /// How many of node A's epochs the voters ever hear of.
    pub holder_epochs: u64,
    /// The same for node B. With `None` all its heartbeats are answered at once, so it never lapses.
    pub standby_epochs: Option<u64>,
    /// A message is lost once the heartbeat or query that began its exchange is older than this.
    pub round_trip_ticks: u32,
    /// Whether a reply can be held up or lost too. If not, it arrives as it is made.
    pub slow_replies: bool,
    /// Whether voters restart: any of them, any number of times.
    pub restarts: bool,
    pub voter_change: bool,
}

impl Scope {
    /// Each stretches one aspect, since all at once is out of reach.
    pub fn all(deep: bool) -> Vec<Scope> {
        let base = Scope {
            name: "",
            holder_epochs: 2,
            standby_epochs: None,
            round_trip_ticks: 0,
            slow_replies: false,
            restarts: false,
            voter_change: false,
        };
        let network = Scope { holder_epochs: 1, slow_replies: true, restarts: true, ..base };
        let mut scopes = vec![
            Scope { name: "network", round_trip_ticks: if deep { 2 } else { 1 }, ..network },
            Scope { name: "renewal", round_trip_ticks: 1, restarts: true, ..base },
            Scope { name: "second-renewal", holder_epochs: 3, restarts: true, ..base },
            Scope { name: "voter-change", voter_change: true, restarts: deep, ..base },
            Scope { name: "take-back", standby_epochs: Some(1), restarts: deep, ..base },
        ];
        let slow = Scope { name: "slow-renewal", round_trip_ticks: 1, slow_replies: true, ..base };
        scopes.extend(deep.then_some(slow));
        scopes
    }

    pub fn round_trip(&self) -> Duration {
        TICK * self.round_trip_ticks
    }

    /// `None` for a node that never lapses, and that nobody therefore asks about.
    pub fn epochs_of(&self, node: usize) -> Option<u64> {
        [Some(self.holder_epochs), self.standby_epochs][node]
    }

    pub fn voters(&self) -> std::ops::Range<usize> {
        0..VOTERS.len() - usize::from(!self.voter_change)
    }
}
