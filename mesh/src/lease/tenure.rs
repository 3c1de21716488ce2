//! What the holder of one lease checks before each message, without a lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Lease, LeaseTable, Origin, Usage};
use crate::NodeId;
use crate::host::{Clock, Mono};
use crate::planted::Bug;

/// Why a message must not be sent now. Try again at the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("a majority of voters has not answered in time")]
    NoSupport,
    #[error("its reserved sequence numbers ran out before the quorum could reserve more")]
    NumbersExhausted,
}

/// Shared by the lease keeper, which opens and shuts it, and the one task that sends.
#[derive(Debug)]
pub(super) struct Gate {
    pub lease: Lease,
    until: AtomicU64,
    /// How many numbers of each claim are used, and how many are reserved.
    used: AtomicU64,
    reserved: AtomicU64,
    /// The value of `used` at which the keeper should next reserve.
    reserve_at: AtomicU64,
    ended: AtomicBool,
    on_end: Notify,
    /// Set once the last message has been sent.
    stopped: AtomicBool,
    successor: Mutex<Option<NodeId>>,
}

impl Gate {
    pub fn new(lease: Lease) -> Gate {
        Gate {
            lease,
            until: AtomicU64::new(0),
            used: AtomicU64::new(0),
            reserved: AtomicU64::new(0),
            reserve_at: AtomicU64::new(u64::MAX),
            ended: AtomicBool::new(false),
            on_end: Notify::new(),
            stopped: AtomicBool::new(false),
            successor: Mutex::new(None),
        }
    }

    pub fn open_until(&self, until: Mono) {
        self.until.store(until.0, SeqCst);
    }

    pub fn is_open(&self, now: Mono) -> bool {
        now.0 < self.until.load(SeqCst)
    }

    /// Takes in the committed ceilings. The table must still show this gate's token.
    pub fn follow(&self, table: &LeaseTable) {
        let (mut reserved, mut reserve_at) = (u64::MAX, u64::MAX);
        for grant in &self.lease.grants {
            let count = table.ceiling(&grant.claim.name).saturating_sub(grant.first);
            reserved = reserved.min(count);
            // The first message after a jump is reported at once, so that the next successor
            // knows that subscribers have had the chance to hear this one.
            let is_unreported = grant.skipped > 0 && count == grant.claim.block;
            let at = if is_unreported { 1 } else { count.saturating_sub(grant.claim.block / 2) };
            reserve_at = reserve_at.min(at);
        }
        self.reserved.store(reserved, SeqCst);
        self.reserve_at.store(reserve_at, SeqCst);
    }

    pub fn needs_numbers(&self) -> bool {
        self.used.load(SeqCst) >= self.reserve_at.load(SeqCst)
    }

    pub fn usage(&self, key: &str) -> Usage {
        Usage { key: key.to_owned(), token: self.lease.token, next: self.next().collect() }
    }

    fn next(&self) -> impl Iterator<Item = u64> {
        let used = self.used.load(SeqCst);
        self.lease.grants.iter().map(move |grant| grant.first.saturating_add(used))
    }

    /// Asks the sender to stop.
    pub fn end(&self) {
        self.ended.store(true, SeqCst);
        self.on_end.notify_one();
    }

    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    pub fn successor(&self) -> Option<NodeId> {
        *self.successor.lock()
    }
}

/// One spell of holding a lease, under one fencing token. Dropping it says that the last message
/// has been sent, and gives the lease up with its exact numbers.
pub struct Tenure {
    pub(super) gate: Arc<Gate>,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) wake_keeper: Arc<Notify>,
}

impl Tenure {
    /// Higher than every earlier token of any lease.
    pub fn token(&self) -> u64 {
        self.gate.lease.token
    }

    pub fn origin(&self) -> Origin {
        self.gate.lease.origin
    }

    /// The widest jump in numbering that a receiver can see at this tenure's first message.
    pub fn skipped(&self) -> u64 {
        self.gate.lease.grants.iter().map(|grant| grant.skipped).max().unwrap_or(0)
    }

    /// The numbers for the next message, one for each claim and in their order.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.gate.next()
    }

    /// The lease check. Call it last, when the message is ready; on success the
    /// [`numbers`](Tenure::numbers) are used up, and the message must leave at once.
    pub fn authorise(&mut self) -> Result<(), Denied> {
        let gate = &self.gate;
        let used = gate.used.load(SeqCst);
        if used >= gate.reserved.load(SeqCst) && !Bug::UnreservedNumbers.is_planted() {
            return Err(Denied::NumbersExhausted);
        }
        if !gate.is_open(self.clock.now()) && !Bug::NoLeaseCheckAtSend.is_planted() {
            return Err(Denied::NoSupport);
        }
        gate.used.store(used + 1, SeqCst);
        if used + 1 == gate.reserve_at.load(SeqCst) {
            self.wake_keeper.notify_one();
        }
        Ok(())
    }

    /// Until when the lease is surely held, or `None` if this node may not act now. Renewal is
    /// automatic, so this keeps moving while a majority of voters answers.
    pub fn valid_until(&self) -> Option<Mono> {
        Some(Mono(self.gate.until.load(SeqCst))).filter(|until| self.clock.now() < *until)
    }

    /// Completes when the lease was revoked, or is no longer wanted with these claims.
    pub async fn ended(&self) {
        while !self.gate.ended.load(SeqCst) {
            self.gate.on_end.notified().await;
        }
    }

    /// Passes the lease on in one command, with no number skipped.
    pub fn hand_over(self, successor: NodeId) {
        *self.gate.successor.lock() = Some(successor);
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.gate.stop();
        self.wake_keeper.notify_one();
    }
}
