//! Membership, replicated documents, a Raft quorum and fenced leases for a few dozen machines.
//!
//! [`Mesh`] is one node's handle on all of it. The network, disk, clock and randomness enter
//! through the traits of [`host`]; [`system`] implements them on a real machine, and a simulator
//! can implement them in memory and run the same code.

mod backup;
pub mod documents;
mod genesis;
pub mod host;
pub mod lease;
mod links;
mod membership;
mod mesh;
pub mod planted;
mod quorum;
mod router;
pub mod secrets;
mod storage;
pub mod store;
pub mod system;
mod timing;
mod wire;

pub use backup::{Backup, BackupError};
pub use genesis::{RecoverError, found, recover, restore};
pub use host::Host;
pub use membership::{
    Address, AddressError, Duty, Enrolment, Invitation, InvitationError, JoinRefusal, JoinRequest,
    Member, MemberError, MeshId, NodeId, Peers, Profile, ProfileError, PublicKey, Roster,
};
pub use mesh::{Footprint, Mesh, NodeOptions, StartError};
pub use quorum::{QuorumError, QuorumView};
pub use secrets::SealingKey;
pub use storage::{Saved, Storage, StorageError};
pub use system::Identity;
pub use timing::Timing;
