//! The shared store: one interface over eventual and strong keys, routed by prefix.
//!
//! Strong keys live in the quorum's state. Eventual keys live in one document per
//! node, and readers take the highest stamp. When a prefix goes back from strong to eventual, its
//! strong values stay where they are, under whatever is written eventually from then on.

mod api;
mod eventual;
mod index;
pub(crate) mod keyspace;
mod quota;
mod routing;
mod switch;
mod switching;
#[cfg(test)]
mod tests;
mod watch;

pub use api::{Fence, Store};
use bytes::Bytes;
pub(crate) use eventual::Eventual;
pub use quota::{Quota, QuotaExceeded, prefix_of};
pub use routing::{Mode, STRONG_PREFIX};
use serde::{Deserialize, Serialize};
pub use switch::Conflict;
pub(crate) use switch::SwitchCommand;
pub use switching::{Consistency, SwitchError};
pub(crate) use watch::News;
pub use watch::{Change, Watch};

use crate::{NodeId, QuorumError};

/// Counted in UTF-8.
pub const KEY_BYTES_MAX: usize = 512;
pub const VALUE_BYTES_MAX: usize = 64 << 10;

/// How a compare-and-swap ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Swap {
    Won,
    Lost { found: Option<Bytes> },
}

/// Unless it is [`Unknown`](QuorumError::Unknown) or [`Unsaved`](StoreError::Unsaved), a write
/// that fails has had no effect and never will.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("a key must have 1 to {KEY_BYTES_MAX} bytes, and no control character")]
    Key,
    #[error("the value has {0} bytes, and the limit is {VALUE_BYTES_MAX}")]
    ValueTooLarge(usize),
    #[error("keys under {0} are the mesh's own; choose another prefix")]
    Reserved(&'static str),
    #[error(
        "{0} is an eventual key, which two nodes can change at once, so no condition can be put \
         on a write to it; use a key under {STRONG_PREFIX}, or make its prefix strong"
    )]
    NotStrong(String),
    #[error("a quota applies to a key's first part with its slash, such as recipes/")]
    QuotaPrefix,
    #[error("too many prefixes have a quota of their own; set some back to the default")]
    TooManyQuotas,
    #[error("token {} no longer holds the lease {}", .0.token, .0.lease)]
    Fenced(Fence),
    #[error(transparent)]
    Quota(#[from] QuotaExceeded),
    #[error(transparent)]
    Quorum(#[from] QuorumError),
    #[error("a switch of consistency mode is under way for this key; try again in a moment")]
    Switching,
    #[error("this node has not yet heard from the mesh that it joined; start a majority of voters")]
    NotCaughtUp,
    #[error("this node is being removed from the mesh; write through another")]
    Leaving,
    #[error("too many writes are waiting for this node's disk; try again, or use another node")]
    Busy,
    #[error(
        "this node's disk did not take the write in time, so it may or may not take effect; \
         check the disk, and read the key to find out"
    )]
    Unsaved,
}

impl StoreError {
    /// Whether the write may have taken effect, or may yet.
    pub fn is_fate_unknown(&self) -> bool {
        matches!(self, StoreError::Unsaved | StoreError::Quorum(QuorumError::Unknown))
    }
}

/// Orders the eventual writes to one key. A write that has seen another always beats it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Stamp {
    /// The version of the routing that it was written under, or that of the write it replaces.
    era: u64,
    count: u64,
    /// Only breaks ties.
    wall_ms: u64,
    writer: NodeId,
}

/// One eventual write. A deletion has no value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version {
    stamp: Stamp,
    value: Option<Bytes>,
}
