use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::JoinRefusal;

const MEMBERS_MAX: usize = 250;
const NAME_BYTES_MAX: usize = 63;

/// An Ed25519 public key. It is a node's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(pub [u8; 32]);

/// The first bytes of a member's key. No two members share one, and only the whole key is trusted.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct NodeId(#[serde(with = "postcard::fixint::le")] pub u64);

impl PublicKey {
    pub fn id(&self) -> NodeId {
        NodeId(u64::from_be_bytes(std::array::from_fn(|index| self.0[index])))
    }
}

impl From<u64> for NodeId {
    fn from(id: u64) -> NodeId {
        NodeId(id)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// What the operator says about a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    /// Where the other nodes reach it.
    pub address: SocketAddr,
    pub cell: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum ProfileError {
    #[error(
        "{0:?} cannot name a node or a cell; use 1 to {NAME_BYTES_MAX} letters, digits, \
         dots, hyphens and underscores"
    )]
    Name(String),
    #[error("other nodes cannot reach {0}; advertise this machine's own IP address and a port")]
    Address(SocketAddr),
}

impl Profile {
    pub fn validate(&self) -> Result<(), ProfileError> {
        for name in [&self.name, &self.cell] {
            let allowed = |c: char| c.is_alphanumeric() || "._-".contains(c);
            if name.is_empty() || name.len() > NAME_BYTES_MAX || !name.chars().all(allowed) {
                return Err(ProfileError::Name(name.chars().take(2 * NAME_BYTES_MAX).collect()));
            }
        }
        let ip = self.address.ip();
        if ip.is_unspecified() || ip.is_multicast() || self.address.port() == 0 {
            return Err(ProfileError::Address(self.address));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub key: PublicKey,
    pub profile: Profile,
    /// The version of the roster that first listed it.
    pub since: u64,
}

impl Member {
    pub fn id(&self) -> NodeId {
        self.key.id()
    }
}

/// Every member. It changes only through the quorum, so a higher version is always newer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    version: u64,
    members: BTreeMap<NodeId, Member>,
}

impl Roster {
    pub(crate) fn founded_by(key: PublicKey, profile: Profile) -> Roster {
        let founder = Member { key, profile, since: 1 };
        Roster { version: 1, members: BTreeMap::from([(key.id(), founder)]) }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub fn get(&self, id: NodeId) -> Option<&Member> {
        self.members.get(&id)
    }

    /// The member's name, or its id if it is not listed yet.
    pub fn name(&self, id: NodeId) -> String {
        self.get(id).map_or_else(|| id.to_string(), |member| member.profile.name.clone())
    }

    pub(crate) fn check_room_for(
        &self,
        key: PublicKey,
        profile: &Profile,
    ) -> Result<(), JoinRefusal> {
        profile.validate().map_err(JoinRefusal::Profile)?;
        if let Some(member) = self.get(key.id()) {
            return Err(JoinRefusal::AlreadyMember(member.profile.clone()));
        }
        for Member { profile: other, .. } in self.members() {
            if other.name.to_lowercase() == profile.name.to_lowercase() {
                return Err(JoinRefusal::NameTaken(other.name.clone()));
            }
            if other.address == profile.address {
                return Err(JoinRefusal::AddressTaken(other.clone()));
            }
        }
        if self.members.len() >= MEMBERS_MAX {
            return Err(JoinRefusal::Full(MEMBERS_MAX));
        }
        Ok(())
    }

    pub(crate) fn add(&mut self, key: PublicKey, profile: Profile) {
        self.version += 1;
        self.members.insert(key.id(), Member { key, profile, since: self.version });
    }
}
