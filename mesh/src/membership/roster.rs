use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Address, JoinRefusal};
use crate::Timing;
use crate::documents::Position;
use crate::secrets::SealingPublicKey;

/// A node that left before this many others is refused as a stranger, without being told why.
const DEPARTURES_MAX: usize = 256;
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
    pub address: Address,
    /// The group of nodes that it works in. The mesh only passes it on.
    pub cell: String,
    /// It is there to vote, and is preferred for that.
    pub is_witness: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error(
    "{0:?} cannot name a node or a cell; use 1 to {NAME_BYTES_MAX} letters, digits, dots, hyphens \
     and underscores"
)]
pub struct ProfileError(String);

impl Profile {
    /// Checks the name and the cell.
    pub fn validate(&self) -> Result<(), ProfileError> {
        Profile::validate_name(&self.name).and(Profile::validate_name(&self.cell))
    }

    /// Whether `name` can name a node or a cell.
    pub fn validate_name(name: &str) -> Result<(), ProfileError> {
        let allowed = |c: char| c.is_alphanumeric() || "._-".contains(c);
        if name.is_empty() || name.len() > NAME_BYTES_MAX || !name.chars().all(allowed) {
            return Err(ProfileError(name.chars().take(2 * NAME_BYTES_MAX).collect()));
        }
        Ok(())
    }
}

/// Whether the application should give a member work. All vote and replicate alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Duty {
    Serving,
    /// It should be given no work until an operator says otherwise.
    Maintenance,
    /// It is removed as soon as it holds no lease and no vote.
    Leaving,
}

/// A node as the roster lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub key: PublicKey,
    /// What its copy of the key ring is encrypted to.
    pub sealing: SealingPublicKey,
    pub profile: Profile,
    pub duty: Duty,
    /// The version of the roster that first listed it.
    pub since: u64,
}

impl Member {
    /// A node that is about to found a mesh or join one.
    pub fn new(key: PublicKey, sealing: SealingPublicKey, profile: Profile) -> Member {
        Member { key, sealing, profile, duty: Duty::Serving, since: 0 }
    }

    pub fn id(&self) -> NodeId {
        self.key.id()
    }

    /// Whether it should do the application's work now.
    pub fn is_working(&self) -> bool {
        self.duty == Duty::Serving && !self.profile.is_witness
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Departure {
    key: PublicKey,
    pub name: String,
    /// The version of the roster that first lacked it.
    version: u64,
    /// How much of its eventual writes the node that removed it had.
    pub keys: Position,
}

/// Every member, and the settings that they share. It changes only through the quorum, so a
/// higher version is always newer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    version: u64,
    timing: Timing,
    members: BTreeMap<NodeId, Member>,
    departures: VecDeque<Departure>,
}

impl Roster {
    pub(crate) fn founded_by(founder: Member, timing: Timing) -> Roster {
        let mut roster = Roster { timing, ..Roster::default() };
        roster.add(founder);
        roster
    }

    /// Rises with every change.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// What each node uses from its next start.
    pub fn timing(&self) -> Timing {
        self.timing
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub fn get(&self, id: NodeId) -> Option<&Member> {
        self.members.get(&id)
    }

    /// In any letter case.
    pub fn named(&self, name: &str) -> Option<&Member> {
        self.members().find(|member| member.profile.name.to_lowercase() == name.to_lowercase())
    }

    /// The name of a member or of one that has left, or else the id.
    pub fn name(&self, id: NodeId) -> String {
        let current = self.get(id).map(|member| member.profile.name.clone());
        let former = || self.departure(id).map(|departure| format!("{} (removed)", departure.name));
        current.or_else(former).unwrap_or_else(|| id.to_string())
    }

    /// Whether the node was a member, and has been removed.
    pub fn has_lost(&self, id: NodeId) -> bool {
        self.get(id).is_none() && self.departure(id).is_some()
    }

    pub(crate) fn departure(&self, id: NodeId) -> Option<&Departure> {
        self.departures.iter().find(|departure| departure.key.id() == id)
    }

    /// The version that the latest departure made, or zero.
    pub(crate) fn last_departure(&self) -> u64 {
        self.departures.back().map_or(0, |departure| departure.version)
    }

    /// `replaced` does not count as being in the way.
    pub(crate) fn check_room_for(
        &self,
        new: &Member,
        replaced: Option<NodeId>,
    ) -> Result<(), JoinRefusal> {
        new.profile.validate().map_err(JoinRefusal::Profile)?;
        if let Some(member) = self.get(new.id()) {
            return Err(JoinRefusal::AlreadyMember(member.profile.clone()));
        }
        if self.has_lost(new.id()) {
            return Err(JoinRefusal::Removed);
        }
        let is_other = |member: &&Member| Some(member.id()) != replaced;
        if let Some(other) = self.named(&new.profile.name).filter(is_other) {
            return Err(JoinRefusal::NameTaken(other.profile.name.clone()));
        }
        let mut others = self.members().filter(is_other);
        if let Some(other) = others.find(|other| other.profile.address == new.profile.address) {
            return Err(JoinRefusal::AddressTaken(other.profile.clone()));
        }
        if self.members.len() >= MEMBERS_MAX && replaced.is_none() {
            return Err(JoinRefusal::Full(MEMBERS_MAX));
        }
        Ok(())
    }

    pub(crate) fn add(&mut self, member: Member) {
        self.version += 1;
        self.members
            .insert(member.id(), Member { since: self.version, duty: Duty::Serving, ..member });
    }

    /// Changes nothing, not even the version, if `change` does not.
    pub(crate) fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Member)) {
        if let Some(member) = self.members.get_mut(&id) {
            let before = member.clone();
            change(member);
            self.version += u64::from(*member != before);
        }
    }

    pub(crate) fn set_timing(&mut self, timing: Timing) {
        self.version += u64::from(std::mem::replace(&mut self.timing, timing) != timing);
    }

    pub(crate) fn remove(&mut self, id: NodeId, keys: Position) {
        let Some(Member { key, profile, .. }) = self.members.remove(&id) else { return };
        self.version += 1;
        if self.departures.len() == DEPARTURES_MAX {
            self.departures.pop_front();
        }
        self.departures.push_back(Departure {
            key,
            name: profile.name,
            version: self.version,
            keys,
        });
    }
}
