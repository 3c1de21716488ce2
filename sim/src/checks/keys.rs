//! Message security, judged from the wire: one key for each token, and no nonce used twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plantmesh_core::plant::SecurityGroup;
use plantmesh_pubsub::redundancy::KeyStore;
use plantmesh_pubsub::security::Key;
use plantmesh_pubsub::uadp::SecurityHeader;

use super::Findings;
use crate::record::{FaultKind, Promise};
use crate::world::{Machine, World};

/// Subscribers drop a nonce whose counter is further ahead than this.
const STEP_MAX: u32 = 1 << 30;

#[derive(Default)]
pub(crate) struct Keys {
    /// By security group and token id.
    seen: BTreeMap<(String, u32), Seen>,
}

struct Seen {
    /// As the first node that used the token had it.
    key: Arc<Key>,
    nonces: BTreeSet<[u8; 8]>,
    /// The latest counter of each publisher.
    counters: BTreeMap<String, u32>,
}

impl Keys {
    /// The key that a subscriber holds for this token, if the sender has one.
    pub fn key(
        &mut self,
        world: &World,
        sender: &Machine,
        group: &str,
        token: u32,
    ) -> Option<Arc<Key>> {
        let id = (group.to_owned(), token);
        if !self.seen.contains_key(&id) {
            let key = sender.node()?.security_groups().key(group, token).ok()?;
            if self.seen.keys().any(|(name, _)| name == group) {
                world.count(FaultKind::KeyRotation);
            }
            let (nonces, counters) = Default::default();
            self.seen.insert(id.clone(), Seen { key, nonces, counters });
        }
        self.seen.get(&id).map(|seen| seen.key.clone())
    }

    /// Tells what is wrong with the nonce of a message that has passed its lease check.
    pub fn note_nonce(
        &mut self,
        group: &str,
        publisher: &str,
        header: &SecurityHeader,
    ) -> Option<String> {
        let (token, nonce) = (header.token_id, header.nonce);
        let seen = self.seen.get_mut(&(group.to_owned(), token))?;
        if !seen.nonces.insert(nonce.to_bytes()) {
            return Some(format!("reused a nonce under token {token} of {group}"));
        }
        let before = seen.counters.insert(publisher.to_owned(), nonce.counter)?;
        let is_newer = nonce.counter.wrapping_sub(before).wrapping_sub(1) < STEP_MAX;
        (!is_newer)
            .then(|| format!("sent nonce {} after {before}, as a replay would", nonce.counter))
    }
}

/// At the end every node has a key, the same within one rotation, and no disk shows one.
pub(crate) fn judge(
    world: &World,
    settled: &[usize],
    group: &SecurityGroup,
    findings: &mut Findings,
) {
    let mut tokens = BTreeSet::new();
    for machine in settled.iter().map(|index| world.machine(*index)) {
        let Some(node) = machine.node() else { continue };
        findings.checked(Promise::Keys);
        let mut fail = |problem: &str| {
            let detail = format!("{} {problem} of {}", machine.name, group.name);
            findings.violated(Promise::Keys, world.now(), detail);
        };
        let Ok((grant, current)) = node.security_groups().export(&group.name) else {
            fail("has no valid key");
            continue;
        };
        tokens.insert(current);
        if tokens.last().zip(tokens.first()).is_some_and(|(high, low)| high - low > 1) {
            fail("differs from another node about the current token");
        }
        if grant.keys.first().is_some_and(|key| machine.disk.contains(key)) {
            fail("has on its disk, in clear, a key");
        }
    }
}
