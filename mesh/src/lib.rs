//! Membership, replicated documents, a Raft quorum and fenced leases for a few dozen machines.
//!
//! [`Mesh`] is one node's handle on all of it. The network, disk, clock and randomness enter
//! through the traits of [`host`]; [`system`] implements them on a real machine, and a simulator
//! can implement them in memory and run the same code.
//!
//! A node's [`Storage`] is prepared once: by [`found`] for a new mesh, by [`system::join`] and
//! [`Enrolment::save`] for an existing one, or by [`restore`] from a [`Backup`]. From then on
//! [`Mesh::start`] needs only that file and the same [`Identity`].
//!
//! ```
//! use std::sync::Arc;
//!
//! use plantmesh_mesh::system::{FileDisk, Quic, Threads};
//! use plantmesh_mesh::{Identity, Mesh, NodeOptions, Profile, Storage, Timing, found};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> anyhow::Result<()> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("state");
//! // The node runs until `threads` is dropped.
//! let (threads, identity) = (Threads::start()?, Identity::generate()?);
//! let network = Quic::bind(&threads, &identity, "127.0.0.1:0".parse()?)?;
//! let storage = Storage::open(&threads.host(), Arc::new(FileDisk::new(path)?)).await?;
//!
//! let address = network.local_address()?.to_string().parse()?;
//! let profile = Profile { name: "a".into(), address, cell: "line".into(), is_witness: false };
//! found(&threads.host(), &storage, identity.member(profile), Timing::Relaxed).await?;
//!
//! let options = NodeOptions { sealing: identity.sealing_key(), address: None, cell: None };
//! let mesh = Mesh::start(threads.host(), storage, network, options).await?;
//! mesh.store().put("recipes/bread", "220 C".into()).await?;
//! assert_eq!(mesh.store().get("recipes/bread").await?, Some("220 C".into()));
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | share keys, eventual or strong, and watch them | [`Mesh::store`] |
//! | elect a leader, or hold a lease with a fencing token | [`Mesh::leases`] |
//! | share passwords | [`Mesh::secrets`] |
//! | replicate documents of your own | [`Mesh::documents`] |
//! | see who belongs and who is alive | [`Mesh::roster`], [`Mesh::peers`] |
//! | add or retire a node | [`Mesh::invite`], [`Mesh::remove`] |
//! | go on after a majority of voters is lost for good | [`recover`] |
//! | learn that the process must end | [`Mesh::failed`] |
//!
//! `examples/three_nodes.rs` shows joining, a watch, an election and fenced writes.

mod backup;
pub mod documents;
mod genesis;
pub mod host;
mod incident;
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
mod vitals;
mod wire;

pub use backup::{Backup, BackupError};
pub use genesis::{RecoverError, found, recorded_peers, recover, restore};
pub use host::Host;
pub use incident::Incident;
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
pub use vitals::{DiskHealth, Examined, Vitals, check_not_banished};
