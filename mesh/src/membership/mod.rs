//! Who belongs to the mesh, how they get in and out, and who is alive.

mod address;
mod enrolment;
pub(crate) mod gossip;
mod invitation;
mod operations;
mod roster;
pub(crate) mod sentry;
pub(crate) mod steward;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod upkeep;
mod voters;

pub use address::{Address, AddressError};
pub use enrolment::{Enrolment, MeshId};
pub use gossip::Peers;
pub(crate) use invitation::{Admission, Invitations, Offer};
pub use invitation::{Invitation, InvitationError, JoinRefusal, JoinRequest};
pub(crate) use operations::MemberCommand;
pub use operations::MemberError;
pub use roster::{Duty, Member, NodeId, Profile, ProfileError, PublicKey, Roster};
