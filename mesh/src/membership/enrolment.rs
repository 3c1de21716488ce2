use serde::{Deserialize, Serialize};

use super::{NodeId, Profile, PublicKey, Roster};
use crate::{Host, Storage, StorageError, Timing};

/// Tells one mesh from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeshId(pub [u8; 16]);

/// What a node must know before it can talk to anyone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enrolment {
    pub mesh: MeshId,
    pub timing: Timing,
    pub me: NodeId,
    /// Saved again whenever it changes, since a node that starts must know its peers before the
    /// quorum can tell it anything.
    pub roster: Roster,
}

impl Enrolment {
    pub(crate) const KEY: &str = "enrolment";

    /// The first node of a new mesh.
    pub fn found(host: &Host, key: PublicKey, profile: Profile, timing: Timing) -> Enrolment {
        let roster = Roster::founded_by(key, profile);
        Enrolment { mesh: MeshId(host.random_bytes()), timing, me: key.id(), roster }
    }

    /// After this, [`Mesh::start`](crate::Mesh::start) works on the file once it is opened again.
    pub async fn save(&self, storage: &Storage) -> Result<(), StorageError> {
        storage.put(Enrolment::KEY, self).or_fault().await
    }
}
