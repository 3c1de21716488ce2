use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::{Candidacy, Claim, Denied, Lease, LeaseStore, Origin, UNFENCED, Wait, lock};

/// Each nonce claim counts in a range of its own, which lasts 55 years at 10,000 messages a second.
const NONCE_RANGE: u64 = 1 << 44;

/// The [`LeaseStore`] of a process without replicas. It grants at once whatever the process does
/// not hold already, and never takes it back. Sequence numbers start at 0 in each run.
#[derive(Clone)]
pub struct LocalLeaseStore(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    held: BTreeSet<String>,
    /// The next number of each claim, or `None` while a lease has it.
    counters: BTreeMap<String, Option<u64>>,
    next_nonce_range: u64,
    waiting: BTreeMap<String, Waker>,
}

impl LocalLeaseStore {
    /// Nonces count up from `random`, all 64 bits of them. Take it from the operating system at each
    /// start: nothing else keeps two runs from using one nonce under one key.
    pub fn new(random: [u8; 8]) -> LocalLeaseStore {
        let table = Table { next_nonce_range: u64::from_le_bytes(random), ..Table::default() };
        LocalLeaseStore(Arc::new(Mutex::new(table)))
    }

    /// Acquires without an executor. `None` if the key or one of the claims is held.
    pub fn try_acquire(&self, key: &str, claims: &[Claim]) -> Option<Box<dyn Lease>> {
        self.grant(&mut lock(&self.0), key, claims)
    }

    fn grant(&self, table: &mut Table, key: &str, claims: &[Claim]) -> Option<Box<dyn Lease>> {
        let is_taken = |claim: &Claim| table.counters.get(&claim.name) == Some(&None);
        if claims.iter().any(is_taken) || !table.held.insert(key.to_owned()) {
            return None;
        }
        let counters = claims.iter().map(|claim| {
            let next = match table.counters.insert(claim.name.clone(), None).flatten() {
                Some(next) => next,
                None if claim.is_nonce => {
                    table.next_nonce_range = table.next_nonce_range.wrapping_add(NONCE_RANGE);
                    table.next_nonce_range
                }
                None => 0,
            };
            (claim.name.clone(), next)
        });
        let (store, key) = (self.clone(), key.to_owned());
        Some(Box::new(LocalLease { store, key, counters: counters.collect() }))
    }
}

impl LeaseStore for LocalLeaseStore {
    fn acquire(&self, key: &str, claims: &[Claim]) -> Box<dyn Candidacy> {
        Box::new(Request { store: self.clone(), key: key.to_owned(), claims: claims.to_vec() })
    }

    fn acting_token(&self, key: &str) -> Option<u64> {
        lock(&self.0).held.contains(key).then_some(UNFENCED)
    }
}

struct Request {
    store: LocalLeaseStore,
    key: String,
    claims: Vec<Claim>,
}

impl Candidacy for Request {
    fn won(&self) -> Wait<'_, Box<dyn Lease>> {
        Box::pin(std::future::poll_fn(|context| {
            let table = &mut *lock(&self.store.0);
            let lease = self.store.grant(table, &self.key, &self.claims);
            if lease.is_none() {
                table.waiting.insert(self.key.clone(), context.waker().clone());
            }
            lease.map_or(Poll::Pending, Poll::Ready)
        }))
    }
}

struct LocalLease {
    store: LocalLeaseStore,
    key: String,
    counters: Vec<(String, u64)>,
}

impl Lease for LocalLease {
    fn token(&self) -> u64 {
        UNFENCED
    }

    fn origin(&self) -> Origin {
        Origin::Free
    }

    fn skipped(&self, _: usize) -> u64 {
        0
    }

    fn next(&self, claim: usize) -> u64 {
        self.counters[claim].1
    }

    /// A counter that wraps carries into the prefix.
    fn nonce_prefix(&self, claim: usize) -> [u8; 4] {
        ((self.next(claim) >> 32) as u32).to_le_bytes()
    }

    fn reserve(&mut self, claims: &[usize]) -> Result<(), Denied> {
        for claim in claims {
            self.counters[*claim].1 = self.next(*claim).wrapping_add(1);
        }
        Ok(())
    }

    fn remaining(&self) -> Option<Duration> {
        Some(Duration::MAX)
    }

    fn poll_ended(&mut self, _: &mut Context) -> Poll<()> {
        Poll::Pending
    }

    fn release(self: Box<Self>, _: Option<&str>) {}
}

impl Drop for LocalLease {
    fn drop(&mut self) {
        let mut table = lock(&self.store.0);
        table.held.remove(&self.key);
        table.counters.extend(self.counters.drain(..).map(|(name, next)| (name, Some(next))));
        let waiting = std::mem::take(&mut table.waiting);
        drop(table);
        waiting.into_values().for_each(Waker::wake);
    }
}
