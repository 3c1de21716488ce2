use std::task::{Context, Poll};
use std::time::Duration;

use super::{Denied, Wait};
use crate::PublisherId;

/// An identity on the wire, with its counter. No two leases hold the same claim at once, and the
/// counter outlives them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Counters are stored under it, so it must stay the same from one version to the next.
    pub name: String,
    /// How many numbers to reserve ahead.
    pub block: u64,
    /// It counts nonces, and not 16-bit sequence numbers.
    pub is_nonce: bool,
}

impl Claim {
    /// Lasts minutes at any rate, and 255 unheard takeovers stay within the jump that subscribers
    /// accept.
    const NONCE_BLOCK: u64 = 1 << 22;

    /// The sequence number in a writer group's header.
    pub fn group(publisher: &PublisherId, id: u16, block: u64) -> Claim {
        Claim { name: format!("group/{id}/{}", spell(publisher)), block, is_nonce: false }
    }

    /// The sequence number of a writer.
    pub fn writer(publisher: &PublisherId, id: u16, block: u64) -> Claim {
        Claim { name: format!("writer/{id}/{}", spell(publisher)), block, is_nonce: false }
    }

    /// The nonce counter that a publisher's groups share within one security group.
    pub fn nonce(publisher: &PublisherId, security_group: &str) -> Claim {
        let name = format!("nonce/{security_group:?}/{}", spell(publisher));
        Claim { name, block: Claim::NONCE_BLOCK, is_nonce: true }
    }

    /// The right to dispatch what a reader receives. It numbers nothing.
    pub fn reader(name: &str) -> Claim {
        Claim { name: format!("reader/{name}"), block: 1, is_nonce: false }
    }

    /// Subscribers drop a number that jumps this far, until they have heard nothing for twice the
    /// keep-alive time.
    pub fn jump_limit(&self) -> u64 {
        if self.is_nonce { 1 << 30 } else { 1 << 14 }
    }
}

fn spell(id: &PublisherId) -> String {
    let kind = match id {
        PublisherId::Byte(_) => "u8",
        PublisherId::UInt16(_) => "u16",
        PublisherId::UInt32(_) => "u32",
        PublisherId::UInt64(_) => "u64",
        PublisherId::String(_) => "text",
    };
    format!("{kind}:{id}")
}

/// Grants each lease to one replica at a time, and keeps the counters of its claims.
///
/// [`acquire`](LeaseStore::acquire) a lease, [`reserve`](Lease::reserve) its numbers for each
/// message, and [`release`](Lease::release) it. The store renews it meanwhile.
pub trait LeaseStore: Send + Sync {
    /// Stands for a lease until the candidacy is dropped, or replaced by another for `key`.
    fn acquire(&self, key: &str, claims: &[Claim]) -> Box<dyn Candidacy>;

    /// The token under which this replica may act for `key` at this instant.
    fn acting_token(&self, key: &str) -> Option<u64>;
}

/// A standing request for one lease.
pub trait Candidacy: Send + Sync {
    /// Completes when this replica holds the lease. Safe to cancel, and to call again once that
    /// lease is gone.
    fn won(&self) -> Wait<'_, Box<dyn Lease>>;
}

/// How a lease came to its holder. Replicas go by the names that the store knows them by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Nobody held it.
    Free,
    /// That replica had stopped renewing it.
    TakenFrom(String),
    /// That replica named this one as its successor.
    HandedOverBy(String),
    /// This replica gave it up and got it straight back, as when its claims change.
    Kept,
}

/// One tenure: a spell of holding a lease, under one fencing token. Dropping it releases it.
///
/// A claim is named by its position in the list given to [`LeaseStore::acquire`].
pub trait Lease: Send + Sync {
    /// Higher than that of every earlier tenure, or [`UNFENCED`](super::UNFENCED).
    fn token(&self) -> u64;

    /// How it began.
    fn origin(&self) -> Origin;

    /// The widest jump that a subscriber can see at the claim's first number.
    fn skipped(&self, claim: usize) -> u64;

    /// The claim's number for the next message.
    fn next(&self, claim: usize) -> u64;

    /// The first half of the claim's next nonce. With the low 32 bits of [`next`](Lease::next) it
    /// makes a nonce that no claim of any tenure has had.
    fn nonce_prefix(&self, claim: usize) -> [u8; 4];

    /// The lease check. On success the next number of each of these claims is used up, and the
    /// message must leave at once. It never waits: a store commits its ceilings ahead, in blocks.
    fn reserve(&mut self, claims: &[usize]) -> Result<(), Denied>;

    /// For how long the lease is surely held, or `None` if this replica may not act now.
    fn remaining(&self) -> Option<Duration>;

    /// Ready once the tenure is over for good. It is asked in every interval, so it should not
    /// allocate.
    fn poll_ended(&mut self, context: &mut Context) -> Poll<()>;

    /// [`poll_ended`](Lease::poll_ended) as a future. Safe to cancel.
    fn ended(&mut self) -> Wait<'_, ()> {
        Box::pin(std::future::poll_fn(|context| self.poll_ended(context)))
    }

    /// Says that the last message has been sent. The next holder goes on with the next numbers.
    fn release(self: Box<Self>, successor: Option<&str>);
}
