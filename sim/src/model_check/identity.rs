//! When two worlds count as one state: whenever they have the same future.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use plantmesh_mesh::lease::{EpochId, Promise};

use super::node::{INCARNATION, NODES};
use super::scope::{Scope, TICK, TTL, VOTERS};
use super::world::{Reply, World};

/// A value that many states share, hashed once.
#[derive(Clone, Debug, PartialEq)]
pub struct Hashed<T> {
    hash: u64,
    value: Arc<T>,
}

impl<T: Hash> Hashed<T> {
    pub fn new(value: T) -> Hashed<T> {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Hashed { hash: hasher.finish(), value: Arc::new(value) }
    }
}

impl<T> Deref for Hashed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// Counts every time from now, which makes the states finite although time is not, and leaves out
/// the names of voters that play the same part.
pub fn identity(scope: &Scope, world: &World) -> u64 {
    let World { now, nodes, voters: _, replies: _, proposed, log, views, history } = world;
    let mut hasher = Transcript::new();
    for node in nodes {
        node.holder.outline(*now).hash(&mut hasher);
        node.probe.as_ref().map(|probe| (probe.epoch().id, probe.has_lapsed())).hash(&mut hasher);
        node.requests.len().hash(&mut hasher);
        for (request, _) in &node.requests {
            (request.epoch, *now - request.sent).hash(&mut hasher);
        }
    }
    log.iter().for_each(|table| table.hash.hash(&mut hasher));
    let commands = unordered(proposed.iter().map(|command| command.hash));
    let voters = unordered(scope.voters().map(|voter| voter_identity(scope, world, voter)));
    (commands, voters, views, history).hash(&mut hasher);
    hasher.finish()
}

/// What a voter would answer, its replies under way, and what the nodes have heard from it.
fn voter_identity(scope: &Scope, world: &World, voter: usize) -> u64 {
    let (now, id) = (world.now, VOTERS[voter]);
    let mut hasher = Transcript::new();
    // The voter that leaves and the one that joins are like no other.
    (scope.voter_change && voter >= 2).then_some(voter).hash(&mut hasher);
    // Once a promise ran out longer ago than any round trip, the exact time makes no difference.
    let blur = |promise| match promise {
        Promise::RanOut { ago } => Promise::RanOut { ago: ago.min(scope.round_trip() + TICK / 2) },
        live => live,
    };
    for (index, node) in world.nodes.iter().enumerate() {
        for serial in 1..=scope.epochs_of(index).unwrap_or(0) {
            let epoch = EpochId { node: NODES[index], incarnation: INCARNATION, serial };
            blur(world.voters[voter].answer(now, epoch, TTL)).hash(&mut hasher);
        }
        for (by, epoch, sent) in node.holder.promises() {
            if by == id && now - sent < TTL {
                (b'p', epoch, now - sent).hash(&mut hasher);
            }
        }
        for (by, asked) in node.probe.iter().filter(|p| !p.has_lapsed()).flat_map(|p| p.evidence())
        {
            if by == id && now - asked <= scope.round_trip() {
                (b'e', index, now - asked).hash(&mut hasher);
            }
        }
    }
    for (exchange, reply) in world.replies.iter().filter(|(exchange, _)| exchange.voter == voter) {
        let answer = match *reply {
            Reply::Promised => None,
            Reply::Answer(promise) => Some(blur(promise)),
        };
        (b'r', exchange.request.epoch, now - exchange.request.sent, answer).hash(&mut hasher);
    }
    hasher.finish()
}

fn unordered(hashes: impl Iterator<Item = u64>) -> u64 {
    hashes.fold(0, u64::wrapping_add)
}

/// Gathers the bytes first: the standard hasher is much faster on one long write than on many short.
struct Transcript(Vec<u8>);

impl Transcript {
    fn new() -> Transcript {
        Transcript(Vec::with_capacity(1000))
    }
}

impl Hasher for Transcript {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        hasher.write(&self.0);
        hasher.finish()
    }
}
