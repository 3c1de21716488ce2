use serde::{Deserialize, Serialize};

use super::{NodeId, Roster};
use crate::{Storage, StorageError, wire};

/// Tells one mesh from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeshId(pub [u8; 16]);

/// What a node must know before it can talk to anyone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enrolment {
    pub mesh: MeshId,
    pub me: NodeId,
    /// Saved again whenever it changes, since a node that starts must know its peers before the
    /// quorum can tell it anything.
    pub roster: Roster,
}

impl Enrolment {
    pub(crate) const KEY: &str = "enrolment";

    /// What `storage` holds, before [`Mesh::start`](crate::Mesh::start) has taken it.
    pub fn peek(storage: &Storage) -> Result<Option<Enrolment>, StorageError> {
        storage.peek(Enrolment::KEY)
    }

    /// After this, [`Mesh::start`](crate::Mesh::start) works on `storage`.
    pub async fn save(&self, storage: &Storage) -> Result<(), StorageError> {
        storage.prepare([(Enrolment::KEY.into(), Some(wire::encode(self)))].into()).await
    }
}
