use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Address, Member, NodeId, Profile, ProfileError, PublicKey, Roster};
use crate::documents::Position;
use crate::host::Mono;
use crate::wire;

const TOKEN_PREFIX: &str = "pm1-";
/// The oldest invitation is forgotten, and so refused, when there are more.
const OFFERS_MAX: usize = 256;

/// A one-time token that lets one node join. Its text form is what `Display` writes.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invitation {
    /// The inviter's address.
    pub address: Address,
    /// The inviter's key. The secret is shown to nobody who cannot prove that they own it.
    pub key: PublicKey,
    pub(crate) secret: [u8; 16],
}

#[derive(Debug, thiserror::Error)]
#[error("this is not an invitation; copy the whole line that `plantmesh invite` prints")]
pub struct InvitationError;

impl Invitation {
    /// What to present to the inviter. With `is_replacement`, the newcomer takes the place, the cell
    /// and the kind of the dead member that has its name.
    pub fn request(&self, newcomer: Member, is_replacement: bool) -> JoinRequest {
        JoinRequest { secret: self.secret, newcomer, is_replacement }
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = wire::encode(self).to_vec();
        bytes.extend(checksum(&bytes));
        write!(f, "{TOKEN_PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for Invitation {
    type Err = InvitationError;

    fn from_str(token: &str) -> Result<Invitation, InvitationError> {
        let text = token.trim().strip_prefix(TOKEN_PREFIX).ok_or(InvitationError)?;
        let bytes = URL_SAFE_NO_PAD.decode(text).map_err(|_| InvitationError)?;
        match bytes.split_last_chunk() {
            Some((body, sum)) if *sum == checksum(body) => {
                wire::decode(body).map_err(|_| InvitationError)
            }
            _ => Err(InvitationError),
        }
    }
}

/// Catches a mistyped token before it sends anything to a mistyped address.
fn checksum(body: &[u8]) -> [u8; 3] {
    let digest = Sha256::digest(body);
    [digest[0], digest[1], digest[2]]
}

/// What a newcomer presents to its inviter. [`Invitation::request`] makes one.
#[derive(Clone, Serialize, Deserialize)]
pub struct JoinRequest {
    pub(crate) secret: [u8; 16],
    pub(crate) newcomer: Member,
    pub(crate) is_replacement: bool,
}

/// Why an inviter did not let a newcomer in.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum JoinRefusal {
    #[error("the mesh does not know this invitation; get a new one with `plantmesh invite`")]
    Unknown,
    #[error("this invitation was already used by {0}; get a new one with `plantmesh invite`")]
    Used(String),
    #[error("this invitation has expired; get a new one with `plantmesh invite`")]
    Expired,
    #[error(
        "this invitation expired when the node that gave it was restarted; \
         get a new one with `plantmesh invite`"
    )]
    InviterRestarted,
    #[error(
        "the mesh already has a node named {0}; choose another with --name, or take its place with --replace {0}"
    )]
    NameTaken(String),
    #[error("the mesh has no node named {0} to replace; `plantmesh status` lists its nodes")]
    NothingToReplace(String),
    #[error(
        "node {0} is running, so it cannot be replaced; switch it off, or `plantmesh remove {0}`"
    )]
    StillAlive(String),
    #[error("this node was removed from the mesh; join from an empty data directory")]
    Removed,
    #[error("node {} already has the address {}; choose another with --listen", .0.name, .0.address)]
    AddressTaken(Profile),
    #[error(
        "this directory was already enrolled as {} at {} in cell {}; join with those settings",
        .0.name, .0.address, .0.cell
    )]
    AlreadyMember(Profile),
    #[error("the mesh is at its limit of {0} nodes")]
    Full(usize),
    #[error(transparent)]
    Profile(ProfileError),
    #[error("the mesh has no quorum; start a majority of its voters and join again")]
    NoQuorum,
}

/// The quorum's record of an invitation. Its life is counted on the inviter's monotonic clock,
/// because wall clocks may be anything.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Offer {
    digest: [u8; 32],
    /// The inviter and its boot counter.
    clock: (NodeId, u64),
    expires: Mono,
    used_by: Option<NodeId>,
}

impl Offer {
    pub fn new(invitation: &Invitation, boot: u64, expires: Mono) -> Offer {
        let digest = Sha256::digest(invitation.secret).into();
        Offer { digest, clock: (invitation.key.id(), boot), expires, used_by: None }
    }
}

/// An attempt to spend an invitation, with the time at which the inviter received it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Admission {
    digest: [u8; 32],
    clock: (NodeId, u64),
    now: Mono,
    pub newcomer: Member,
    /// With how much of its eventual writes the inviter has.
    pub replaced: Option<(NodeId, Position)>,
}

impl Admission {
    pub fn new(request: JoinRequest, clock: (NodeId, u64), now: Mono) -> Admission {
        let digest = Sha256::digest(request.secret).into();
        Admission { digest, clock, now, newcomer: request.newcomer, replaced: None }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Invitations(VecDeque<Offer>);

impl Invitations {
    pub fn offer(&mut self, offer: Offer) {
        if self.0.len() == OFFERS_MAX {
            self.0.pop_front();
        }
        self.0.push_back(offer);
    }

    pub fn knows(&self, admission: &Admission) -> bool {
        self.0.iter().any(|offer| offer.digest == admission.digest)
    }

    /// Returns whether the newcomer is yet to be added: one whose answer was lost may ask again.
    pub fn spend(&mut self, admission: &Admission, roster: &Roster) -> Result<bool, JoinRefusal> {
        let Admission { digest, clock, now, newcomer, replaced } = admission;
        let offer = self.0.iter_mut().find(|offer| offer.digest == *digest);
        let offer = offer.ok_or(JoinRefusal::Unknown)?;
        let identity = |m: &Member| (m.key, m.profile.name.clone(), m.profile.address.clone());
        if roster.get(newcomer.id()).map(identity) == Some(identity(newcomer)) {
            return Ok(false);
        }
        match offer.used_by {
            Some(user) if user != newcomer.id() => {
                return Err(JoinRefusal::Used(roster.name(user)));
            }
            None if offer.clock != *clock => return Err(JoinRefusal::InviterRestarted),
            None if *now > offer.expires => return Err(JoinRefusal::Expired),
            _ => roster.check_room_for(newcomer, replaced.map(|(node, _)| node))?,
        }
        offer.used_by = Some(newcomer.id());
        Ok(true)
    }
}
