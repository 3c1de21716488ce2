//! Mode none: a node sends whether or not the quorum stands behind it.
//!
//! It still records its claims with the quorum when it can. That gives it nonce prefixes, lets the
//! numbering go on after a restart, and tells other nodes to keep off the stream.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use plantmesh_mesh::host::Mono;
use plantmesh_mesh::lease::{self, TENURE_NUMBERS_MAX};
use plantmesh_mesh::{Mesh, NodeId};
use plantmesh_pubsub::redundancy::{
    Candidacy, Claim, Denied, Lease, LeaseStore, Origin, UNFENCED, Wait,
};

use super::{Held, Kept};
use crate::fleet;
use crate::publishing::LEASE_PREFIX;

/// Followed by the node's name, and the part of the lease key after [`LEASE_PREFIX`].
const RECORD_PREFIX: &str = "lease/solo/";
/// Hours of messages, and a sixteenth of the jump that subscribers accept.
const NONCE_BLOCK: u64 = 1 << 26;
/// How long a node that has just started waits for the quorum.
const PATIENCE_MIN: Duration = Duration::from_secs(1);

/// The node and the rest of the key, if it is that of a record of mode none.
pub(super) fn parse(key: &str) -> Option<(&str, &str)> {
    key.strip_prefix(RECORD_PREFIX)?.split_once('/')
}

pub(in crate::publishing) struct SoloLeases(pub Mesh);

impl LeaseStore for SoloLeases {
    fn acquire(&self, key: &str, claims: &[Claim]) -> Box<dyn Candidacy> {
        let (mesh, rest) = (self.0.clone(), key.strip_prefix(LEASE_PREFIX).unwrap_or(key));
        let recorded = claims.iter().map(|claim| lease::Claim {
            name: claim.name.clone(),
            block: if claim.is_nonce { NONCE_BLOCK } else { claim.block },
        });
        let key = format!("{RECORD_PREFIX}{}/{rest}", mesh.me().profile.name);
        let record = Arc::new(mesh.leases().request(key, recorded.collect()));
        Box::new(Request { mesh, record, claims: claims.to_vec() })
    }

    fn acting_token(&self, _: &str) -> Option<u64> {
        Some(UNFENCED)
    }
}

struct Request {
    mesh: Mesh,
    record: Arc<lease::Candidacy>,
    claims: Vec<Claim>,
}

impl Candidacy for Request {
    fn won(&self) -> Wait<'_, Box<dyn Lease>> {
        Box::pin(async {
            let held = tokio::select! {
                biased;
                tenure = self.record.won() => Some(Held::new(&self.mesh, tenure)),
                () = self.must_start_unrecorded() => None,
            };
            Box::new(self.start(held)) as _
        })
    }
}

impl Request {
    /// Completes if there is no quorum, no nonce is needed, and no other node had the stream last.
    async fn must_start_unrecorded(&self) {
        if self.claims.iter().any(|claim| claim.is_nonce) {
            return std::future::pending().await;
        }
        let (mesh, ttl) = (&self.mesh, self.mesh.timing().ttl());
        let is_own = |key: &str| parse(key).is_some_and(|(node, _)| node == mesh.me().profile.name);
        loop {
            mesh.host().clock.sleep(PATIENCE_MIN.max(ttl)).await;
            if mesh.catch_up(ttl * 2).await.is_err() {
                let table = mesh.leases().table().borrow().clone();
                if self
                    .claims
                    .iter()
                    .filter_map(|claim| table.last_claimant(&claim.name))
                    .all(is_own)
                {
                    return;
                }
            }
        }
    }

    fn start(&self, held: Option<Held>) -> Solo {
        let table = self.mesh.leases().table().borrow().clone();
        let counters = self.claims.iter().enumerate().map(|(position, claim)| {
            let (next, skipped) = match &held {
                Some(held) => (held.next(position), held.skipped(position)),
                // An earlier run may have started from the same ceiling.
                None => (table.ceiling(&claim.name), u64::MAX),
            };
            Counter {
                next,
                skipped,
                prefix: [0; 4],
                end: if claim.is_nonce { 0 } else { u64::MAX },
            }
        });
        let mut solo = Solo {
            record: self.record.clone(),
            origin: held.as_ref().map_or(Origin::Free, Held::origin),
            regaining: None,
            held: None,
            mesh: self.mesh.clone(),
            counters: counters.collect(),
        };
        held.into_iter().for_each(|held| solo.adopt(held));
        solo
    }
}

/// It outlasts its record, which other nodes revoke when this one is cut off.
struct Solo {
    /// Declared before `held`, so that the record is no longer wanted by the time it is given up.
    record: Arc<lease::Candidacy>,
    regaining: Option<Kept<lease::Tenure>>,
    held: Option<Held>,
    mesh: Mesh,
    origin: Origin,
    counters: Vec<Counter>,
}

struct Counter {
    next: u64,
    skipped: u64,
    prefix: [u8; 4],
    /// From here on a nonce would repeat under `prefix`.
    end: u64,
}

impl Solo {
    fn adopt(&mut self, mut held: Held) {
        for (claim, counter) in self.counters.iter_mut().enumerate() {
            counter.next = counter.next.max(held.next(claim));
            counter.prefix = held.nonce_prefix(claim);
            counter.end = counter.end.max(counter.next.saturating_add(TENURE_NUMBERS_MAX));
            held.tenure.note_used(claim, counter.next);
        }
        self.held = Some(held);
    }
}

impl Lease for Solo {
    fn token(&self) -> u64 {
        UNFENCED
    }

    fn origin(&self) -> Origin {
        self.origin.clone()
    }

    fn skipped(&self, claim: usize) -> u64 {
        self.counters[claim].skipped
    }

    fn next(&self, claim: usize) -> u64 {
        self.counters[claim].next
    }

    fn nonce_prefix(&self, claim: usize) -> [u8; 4] {
        self.counters[claim].prefix
    }

    fn reserve(&mut self, claims: &[usize]) -> Result<(), Denied> {
        if claims.iter().any(|claim| self.counters[*claim].next >= self.counters[*claim].end) {
            return Err(Denied::NumbersExhausted);
        }
        for &claim in claims {
            self.counters[claim].next += 1;
            if let Some(held) = &mut self.held {
                held.tenure.note_used(claim, self.counters[claim].next);
            }
        }
        Ok(())
    }

    fn remaining(&self) -> Option<Duration> {
        Some(Duration::MAX)
    }

    /// Never ready. It gets the record back whenever that has ended.
    fn poll_ended(&mut self, context: &mut Context) -> Poll<()> {
        loop {
            if let Some(held) = &mut self.held {
                ready!(held.poll_ended(context));
                self.held = None;
            }
            let regaining = self.regaining.get_or_insert_with(|| {
                let record = self.record.clone();
                Box::pin(async move { record.won().await })
            });
            let tenure = ready!(regaining.as_mut().poll(context));
            self.regaining = None;
            self.adopt(Held::new(&self.mesh, tenure));
        }
    }

    fn release(self: Box<Self>, _: Option<&str>) {}
}

/// The other nodes that may be driving a stream in mode none. That their support has lapsed proves
/// nothing, so it takes their own word or the operator's.
#[derive(Default)]
pub(in crate::publishing) struct Rivals(Mutex<BTreeMap<NodeId, Word>>);

/// What a node's heartbeat says. It is kept for a moment, since every lease may ask.
struct Word {
    good_until: Mono,
    /// The leases that it runs in mode none, or `None` if it does not run this node's revision.
    solos: Option<BTreeSet<String>>,
}

impl Rivals {
    /// The name of one that may be using any of these claims.
    pub fn find(&self, mesh: &Mesh, claims: &[Claim]) -> Option<String> {
        let table = mesh.leases().table().borrow().clone();
        let mut records =
            claims.iter().filter_map(|claim| parse(table.last_claimant(&claim.name)?));
        let rival = records.find(|(name, rest)| {
            let node =
                mesh.roster().borrow().named(name).filter(|it| it.is_working()).map(|it| it.id());
            let other = node.filter(|node| *node != mesh.me().id());
            other
                .is_some_and(|node| !self.has_stopped(mesh, node, &format!("{LEASE_PREFIX}{rest}")))
        });
        rival.map(|(name, _)| name.to_owned())
    }

    fn has_stopped(&self, mesh: &Mesh, node: NodeId, lease: &str) -> bool {
        let (mut words, now) = (self.0.lock(), mesh.host().clock.now());
        words.retain(|_, word| now < word.good_until);
        let word = words.entry(node).or_insert_with(|| {
            let own = fleet::look_up(mesh, mesh.me().id()).last.and_then(|own| own.revision);
            let theirs =
                fleet::look_up(mesh, node).last.filter(|it| own.is_some() && it.revision == own);
            let solos = theirs.map(|heartbeat| {
                let roles = heartbeat.roles.into_iter();
                roles.filter(|(_, role)| role.token == Some(UNFENCED)).map(|(key, _)| key).collect()
            });
            Word { good_until: now + mesh.timing().ttl() / 4, solos }
        });
        word.solos.as_ref().is_some_and(|solos| !solos.contains(lease))
    }
}
