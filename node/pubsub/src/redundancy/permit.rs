use std::collections::BTreeMap;
use std::ops::Range;

use super::{Claim, Lease};
use crate::uadp::WRITERS_MAX;

/// One of the counters that a writer group's messages are numbered from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// The sequence number of the group header.
    Group,
    /// The sequence number of the writer at this position in the group.
    Writer(usize),
    /// The second half of the message nonce, shared by the groups of one PublisherId and security
    /// group. Its low 32 bits never repeat under one prefix.
    Nonce,
}

/// Why a message must not be sent now. Try again at the next interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    /// The lease may have passed to another node.
    #[error("a majority of voters has not answered in time")]
    NoSupport,
    /// One of the counters has reached its ceiling.
    #[error("its reserved sequence numbers ran out before the quorum could reserve more")]
    NumbersExhausted,
}

/// One writer group's view of a tenure: the numbers it may use, and the lease check.
pub trait Permit {
    /// The number for the next message. Count in 64 bits, and truncate on the wire.
    fn next(&self, counter: Counter) -> u64;

    /// The first half of every message nonce of this tenure.
    fn nonce_prefix(&self) -> [u8; 4];

    /// The lease check. Call it last before each datagram, which must then leave at once. On success
    /// one number of each counter in `used` is used up, and on failure none is.
    fn authorise(&mut self, used: &[Counter]) -> Result<(), Denied>;
}

/// The claims of the writer groups that share one lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    list: Vec<Claim>,
    nonces: BTreeMap<String, usize>,
}

/// Where one writer group's counters are among the [`Claims`] of its lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupClaims {
    /// The group's own, then one for each writer.
    sequences: Range<usize>,
    nonce: Option<usize>,
}

impl Claims {
    /// Adds a writer group: its own claim and then its writers', and if it is secured, its nonce
    /// counter. Groups that name the same nonce counter share it.
    pub fn add_group(&mut self, sequences: &[Claim], nonce: Option<Claim>) -> GroupClaims {
        let first = self.list.len();
        self.list.extend_from_slice(sequences);
        let sequences = first..self.list.len();
        let nonce = nonce.map(|claim| {
            *self.nonces.entry(claim.name.clone()).or_insert_with(|| {
                self.list.push(claim);
                self.list.len() - 1
            })
        });
        GroupClaims { sequences, nonce }
    }

    /// Adds a claim that belongs to no writer group.
    pub fn add(&mut self, claim: Claim) {
        self.list.push(claim);
    }

    /// What to acquire the lease with.
    pub fn list(&self) -> &[Claim] {
        &self.list
    }
}

impl GroupClaims {
    /// The group's view of a lease that was acquired with its [`Claims`].
    pub fn permit<'a>(&'a self, lease: &'a mut dyn Lease) -> GroupPermit<'a> {
        GroupPermit { claims: self, lease }
    }

    /// The positions of its claims: the group's, each writer's and the nonce's.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.sequences.clone().chain(self.nonce)
    }

    fn position(&self, counter: Counter) -> Option<usize> {
        match counter {
            Counter::Group => self.sequences.clone().next(),
            Counter::Writer(writer) => self.sequences.clone().nth(writer + 1),
            Counter::Nonce => self.nonce,
        }
    }
}

/// The [`Permit`] that a [`Lease`] gives. It denies a message that uses a counter without a claim.
pub struct GroupPermit<'a> {
    claims: &'a GroupClaims,
    lease: &'a mut dyn Lease,
}

impl Permit for GroupPermit<'_> {
    fn next(&self, counter: Counter) -> u64 {
        self.claims.position(counter).map_or(0, |claim| self.lease.next(claim))
    }

    fn nonce_prefix(&self) -> [u8; 4] {
        self.claims.nonce.map_or([0; 4], |claim| self.lease.nonce_prefix(claim))
    }

    fn authorise(&mut self, used: &[Counter]) -> Result<(), Denied> {
        let mut claims = [0; WRITERS_MAX + 2];
        let claims = claims.get_mut(..used.len()).ok_or(Denied::NumbersExhausted)?;
        for (claim, counter) in claims.iter_mut().zip(used) {
            *claim = self.claims.position(*counter).ok_or(Denied::NumbersExhausted)?;
        }
        self.lease.reserve(claims)
    }
}
