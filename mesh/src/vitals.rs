//! Asks every member, on demand, whom it reaches and how its clock and its disk are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::host::Delivery;
use crate::mesh::{BANISHED_KEY, Parts};
use crate::wire::{Request, Response};
use crate::{Mesh, NodeId, StartError, Storage, Timing};

const PATIENCE_MIN: Duration = Duration::from_millis(1500);

/// What a node says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vitals {
    /// The other members that answered it just now.
    pub reaches: BTreeSet<NodeId>,
    /// The timing that it runs with.
    pub timing: Timing,
    pub disk: DiskHealth,
    /// Since 1970, as the answer left. Zero for an earlier time.
    pub wall: Duration,
    /// How long it worked on the answer.
    served_in: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DiskHealth {
    pub free_bytes: Option<u64>,
    /// Why writes are failing.
    pub fault: Option<String>,
    /// The median of the latest durable writes.
    pub sync_time: Option<Duration>,
    /// How long the write that is under way has taken so far.
    pub stalled_for: Duration,
}

/// A member's answer, as it arrived.
#[derive(Clone, Debug)]
pub struct Examined {
    pub vitals: Vitals,
    /// By how many seconds its wall clock is at least ahead of the asking node's, or else behind.
    pub ahead_s: f64,
}

impl Mesh {
    /// Those who answer in time, this node included. It takes seconds if one does not.
    pub async fn examine(&self) -> BTreeMap<NodeId, Examined> {
        let (parts, roster) = (&self.parts, self.roster().borrow().clone());
        let answers = roster
            .members()
            .map(|member| async move { Some((member.id(), examine(parts, member.id()).await?)) });
        join_all(answers).await.into_iter().flatten().collect()
    }
}

async fn examine(parts: &Arc<Parts>, node: NodeId) -> Option<Examined> {
    let (links, clock) = (&parts.links, &parts.links.host.clock);
    if node == links.me {
        return Some(Examined { vitals: own(parts.clone()).await, ahead_s: 0.0 });
    }
    let asked = clock.now();
    let call = links.call(node, Delivery::Urgent, parts.timing.resend(), Request::Vitals);
    let Response::Vitals(vitals) = clock.timeout(patience(parts) * 2, call).await?? else {
        return None;
    };
    // The answer was under way for anything between no time and the whole round trip.
    let round_trip = (clock.now() - asked).saturating_sub(vitals.served_in).as_secs_f64();
    let least = vitals.wall.as_secs_f64() - since_1970(clock.wall()).as_secs_f64();
    let ahead_s = if least < 0.0 { (least + round_trip).min(0.0) } else { least };
    Some(Examined { vitals, ahead_s })
}

pub(crate) async fn own(parts: Arc<Parts>) -> Vitals {
    let (parts, links, clock) = (&parts, &parts.links, &parts.links.host.clock);
    let (began, roster) = (clock.now(), links.roster.borrow().clone());
    let others = roster.members().map(|member| member.id()).filter(|node| *node != links.me);
    let answers = Vec::from_iter(others).into_iter().map(|node| async move {
        let call = links.call(node, Delivery::Urgent, PATIENCE_MIN / 4, Request::Roster);
        clock.timeout(patience(parts), call).await.map(|_| node)
    });
    Vitals {
        reaches: join_all(answers).await.into_iter().flatten().collect(),
        timing: parts.timing,
        disk: parts.storage.health(clock.now()),
        wall: since_1970(clock.wall()),
        served_in: clock.now() - began,
    }
}

fn patience(parts: &Parts) -> Duration {
    PATIENCE_MIN.max(parts.timing.ttl())
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

/// Fails as [`Mesh::start`] would for a node that was removed or quarantined.
pub fn check_not_banished(storage: &Storage) -> Result<(), StartError> {
    storage.peek(BANISHED_KEY)?.map_or(Ok(()), |reason| Err(StartError::Banished(reason)))
}
