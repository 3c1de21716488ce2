//! Membership, replicated documents, a Raft quorum and fenced leases for a few dozen machines.
//!
//! [`Mesh`] is one node's handle on all of it. The network, disk, clock and randomness enter
//! through the traits of [`host`]; [`system`] implements them on a real machine, and a simulator
//! can implement them in memory and run the same code.

pub mod documents;
pub mod host;
pub mod lease;
mod links;
mod membership;
mod mesh;
pub mod planted;
mod quorum;
mod router;
mod storage;
pub mod system;
mod timing;
mod wire;

pub use host::Host;
pub use membership::{
    Enrolment, Invitation, InvitationError, JoinRefusal, JoinRequest, Member, MeshId, NodeId,
    Peers, Profile, ProfileError, PublicKey, Roster,
};
pub use mesh::{Mesh, StartError};
pub use quorum::{QuorumError, QuorumView, StrongKeys, Swap};
pub use storage::{Saved, Storage, StorageError};
pub use system::Identity;
pub use timing::Timing;
