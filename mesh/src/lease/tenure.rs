//! What the holder of one lease checks before each message, without a lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::table::GENERATION_SHIFT;
use super::{Grant, Lease, LeaseTable, Origin, Usage};
use crate::NodeId;
use crate::host::{Clock, Mono};
use crate::planted::Bug;

/// A tenure never uses more numbers of one claim, so their low 32 bits do not repeat within it. It
/// is asked to end at half of this.
pub const TENURE_NUMBERS_MAX: u64 = 1 << 32;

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
    /// One for each claim.
    counts: Box<[Count]>,
    ended: AtomicBool,
    on_end: Notify,
    /// Set once the last message has been sent.
    stopped: AtomicBool,
    successor: Mutex<Option<NodeId>>,
}

#[derive(Debug, Default)]
struct Count {
    used: AtomicU64,
    reserved: AtomicU64,
    /// The value of `used` at which the keeper should next reserve.
    reserve_at: AtomicU64,
}

impl Gate {
    pub fn new(lease: Lease) -> Gate {
        let count = |_| Count { reserve_at: AtomicU64::new(u64::MAX), ..Count::default() };
        Gate {
            counts: lease.grants.iter().map(count).collect(),
            lease,
            until: AtomicU64::new(0),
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
        for (grant, Count { reserved, reserve_at, .. }) in
            self.lease.grants.iter().zip(&self.counts)
        {
            let count = table.ceiling(&grant.claim.name).saturating_sub(grant.first);
            // The first message after a jump is reported at once, so that the next successor
            // knows that subscribers have had the chance to hear this one.
            let is_unreported = grant.skipped > 0 && count == grant.claim.block;
            let at = if is_unreported { 1 } else { count.saturating_sub(grant.claim.block / 2) };
            reserved.store(count.min(TENURE_NUMBERS_MAX), SeqCst);
            reserve_at.store(at, SeqCst);
        }
    }

    pub fn needs_numbers(&self) -> bool {
        self.counts.iter().any(|count| count.used.load(SeqCst) >= count.reserve_at.load(SeqCst))
    }

    pub fn usage(&self, key: &str) -> Usage {
        let next = (0..self.counts.len()).map(|claim| self.next(claim)).collect();
        Usage { key: key.to_owned(), token: self.lease.token, next }
    }

    fn next(&self, claim: usize) -> u64 {
        self.lease.grants[claim].first.saturating_add(self.counts[claim].used.load(SeqCst))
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

    /// How often the mesh has been recovered.
    pub fn generation(&self) -> u64 {
        self.token() >> GENERATION_SHIFT
    }

    /// One for each claim, in their order. The other methods name a claim by its position here.
    pub fn grants(&self) -> &[Grant] {
        &self.gate.lease.grants
    }

    /// The claim's number for the next message.
    pub fn next(&self, claim: usize) -> u64 {
        self.gate.next(claim)
    }

    /// The lease check. Call it last, when the message is ready. On success the
    /// [`next`](Tenure::next) number of each of these distinct claims is used up, and the message
    /// must leave at once.
    pub fn authorise(&mut self, claims: &[usize]) -> Result<(), Denied> {
        let is_exhausted = |claim: &usize| {
            let Count { used, reserved, .. } = &self.gate.counts[*claim];
            used.load(SeqCst) >= reserved.load(SeqCst)
        };
        if claims.iter().any(is_exhausted) && !Bug::UnreservedNumbers.is_planted() {
            return Err(Denied::NumbersExhausted);
        }
        if !self.gate.is_open(self.clock.now()) && !Bug::NoLeaseCheckAtSend.is_planted() {
            return Err(Denied::NoSupport);
        }
        for claim in claims {
            self.note_used(*claim, self.next(*claim).saturating_add(1));
        }
        Ok(())
    }

    /// Notes that the claim's numbers below `next` are used, and checks nothing. It is for a sender
    /// that goes on without a quorum, whose numbers a successor may therefore repeat.
    pub fn note_used(&mut self, claim: usize, next: u64) {
        let Count { used, reserve_at, .. } = &self.gate.counts[claim];
        let after = next.saturating_sub(self.grants()[claim].first);
        let before = used.fetch_max(after, SeqCst);
        let passes = |mark: u64| before < mark && mark <= after;
        if passes(reserve_at.load(SeqCst)) {
            self.wake_keeper.notify_one();
        }
        if passes(TENURE_NUMBERS_MAX / 2) {
            self.gate.end();
        }
    }

    /// Until when the lease is surely held, or `None` if this node may not act now. Renewal is
    /// automatic, so this keeps moving while a majority of voters answers.
    pub fn valid_until(&self) -> Option<Mono> {
        Some(Mono(self.gate.until.load(SeqCst))).filter(|until| self.clock.now() < *until)
    }

    /// Completes when the lease was revoked, is no longer wanted with these claims, or has used so
    /// many numbers that a new tenure should follow.
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        let gate = self.gate.clone();
        async move {
            while !gate.ended.load(SeqCst) {
                gate.on_end.notified().await;
            }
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
