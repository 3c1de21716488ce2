//! Fenced leases: at most one holder at any instant, tokens that only rise, and sequence numbers
//! that are reserved before they are used.
//!
//! Ownership lives in the quorum's [`LeaseTable`]. Liveness lives apart from it, in promises that
//! voters make from memory, so that staying alive costs no disk write and needs no Raft leader.
//! The protocol is four pure parts, shared by production and the model checker: the table, the
//! [`Holder`], the [`Voter`] and a standby's [`Probe`]. Its safety rests on five rules:
//!
//! 1. A lapse is final: the node never uses that epoch, or heartbeats for it, again.
//! 2. Until it learns how a renewal ended, a node acts only with support for both epochs.
//! 3. For a voter, booting counts as promising.
//! 4. A lapse is proven only by promises that ran out longer ago than the query's round trip.
//! 5. A takeover revokes the epoch that lapsed, and only if that is still the current one.
//!
//! Applications use [`Leases`], and from it an [`Election`] or, to number what they send, a
//! [`Candidacy`] and its [`Tenure`].

mod election;
mod holder;
mod keeper;
mod portfolio;
mod probe;
mod service;
mod table;
mod tenure;
#[cfg(test)]
mod tests;
mod voter;

use std::time::Duration;

pub use election::{Election, Standing};
pub use holder::{Authority, Holder};
pub use probe::Probe;
use serde::{Deserialize, Serialize};
pub use service::{Candidacy, Leases};
pub use table::{
    Claim, Epoch, EpochId, Grant, Lease, LeaseCommand, LeaseTable, Origin, Transfer, Usage, Want,
};
pub use tenure::{Denied, TENURE_NUMBERS_MAX, Tenure};
pub use voter::{Promise, Voter};

use crate::host::Mono;
use crate::planted::Bug;

/// What holders and standbys exchange with voters. Voters echo the times without reading them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SupportMessage {
    Heartbeat { epoch: EpochId, sent: Mono },
    Promised { epoch: EpochId, sent: Mono },
    Query { round: Round, ttl: Duration },
    Answer { round: Round, promise: Promise },
}

/// Names one query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Round {
    epoch: EpochId,
    /// The run of the standby that asked, since `asked` means nothing to any other.
    incarnation: u64,
    asked: Mono,
}

/// How much two clocks may disagree about `span`: a little over the 5% that we assume.
fn drift(span: Duration) -> Duration {
    if Bug::NoDriftMargin.is_planted() { Duration::ZERO } else { span / 16 }
}

/// Three heartbeats in a row can be lost without a lapse.
fn heartbeat_interval(ttl: Duration) -> Duration {
    ttl / 5
}

fn majority_of(voters: usize) -> usize {
    voters / 2 + 1
}
