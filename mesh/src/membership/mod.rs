//! Who belongs to the mesh, how they get in, and who is alive.

mod enrolment;
pub(crate) mod gossip;
mod invitation;
mod roster;

pub use enrolment::{Enrolment, MeshId};
pub use gossip::Peers;
pub(crate) use invitation::{Admission, Invitations, Offer};
pub use invitation::{Invitation, InvitationError, JoinRefusal, JoinRequest};
pub use roster::{Member, NodeId, Profile, ProfileError, PublicKey, Roster};
