//! Where a new deployment stands among the others.
//!
//! In eventual mode it follows the newest that its node has heard of. In strong mode the quorum
//! holds the newest serial, so it follows every one that was acknowledged before it began.

use bytes::Bytes;
use plantmesh_mesh::Mesh;
use plantmesh_mesh::documents::Serial;
use plantmesh_mesh::store::{StoreError, Swap};

const NEWEST_KEY: &str = "system/newest-deployment";

/// Of two deployments that have not seen each other, the higher random part wins everywhere.
pub(super) fn serial_after(mesh: &Mesh, follows: Option<Serial>) -> Serial {
    Serial(follows.map_or(0, |newest| newest.0).saturating_add(1), mesh.host().random() >> 32)
}

/// What the quorum held a moment ago.
pub(super) enum Confirmed {
    NotNeeded,
    Newest(Option<Bytes>),
}

impl Confirmed {
    pub async fn read(mesh: &Mesh) -> Result<Confirmed, StoreError> {
        Ok(match mesh.store().mode().is_strong {
            true => Confirmed::Newest(mesh.store().with_system_keys().get(NEWEST_KEY).await?),
            false => Confirmed::NotNeeded,
        })
    }

    pub fn serial(&self) -> Option<Serial> {
        self.newest().map(|(serial, _)| serial)
    }

    pub fn highest_version(&self) -> Option<u32> {
        self.newest().map(|(_, version)| version)
    }

    fn newest(&self) -> Option<(Serial, u32)> {
        let Confirmed::Newest(Some(value)) = self else { return None };
        serde_json::from_slice(value).ok()
    }

    /// False if another deployment, or a switch of mode, has come first.
    pub async fn advance_to(
        self,
        mesh: &Mesh,
        serial: Serial,
        highest_version: u32,
    ) -> Result<bool, StoreError> {
        let Confirmed::Newest(before) = self else { return Ok(true) };
        let value = serde_json::to_vec(&(serial, highest_version)).expect("they are numbers");
        let store = mesh.store().with_system_keys();
        match store.compare_and_swap(NEWEST_KEY, before, Some(value.into())).await {
            Err(StoreError::NotStrong(_)) => Ok(false),
            swap => Ok(swap? == Swap::Won),
        }
    }
}
