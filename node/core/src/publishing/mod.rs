//! Redundant publishing: every node of a cell samples, and the holder of a group's lease sends.
//! The same leases tell reader groups when to dispatch.

mod charter;
mod coordinator;
mod leases;
mod outlet;
mod plan;
mod role;
mod slot;
mod stream;
mod task;
mod turn;

use std::sync::Arc;

pub(crate) use charter::{Charter, Leave, Motive, Order};
pub(crate) use coordinator::{Coordinator, Seat};
use leases::{QuorumLeases, Rivals, SoloLeases};
pub(crate) use outlet::Outlet;
pub(crate) use plan::Plan;
use plantmesh_mesh::Mesh;
use plantmesh_pubsub::redundancy::{Candidacy, KeyStore, LeaseStore, RuntimeStateStore};
pub(crate) use role::Roles;
pub use role::{Activity, Role};
pub use slot::Progress;
pub(crate) use task::run;

/// The leases of publishers and subscribers, and no others, are under this.
pub const LEASE_PREFIX: &str = "lease/pubsub/";

/// What the tasks of all leases share.
pub(crate) struct Context {
    mesh: Mesh,
    leases: Arc<dyn LeaseStore>,
    keys: Arc<dyn KeyStore>,
    states: Arc<dyn RuntimeStateStore>,
    pub coordinator: Arc<Coordinator>,
    roles: Roles,
    rivals: Rivals,
}

impl Context {
    pub fn new(
        mesh: Mesh,
        keys: Arc<dyn KeyStore>,
        states: Arc<dyn RuntimeStateStore>,
        roles: Roles,
    ) -> Context {
        let leases: Arc<dyn LeaseStore> = Arc::new(QuorumLeases(mesh.clone()));
        let coordinator = Arc::new(Coordinator::new(leases.clone()));
        Context { mesh, leases, keys, states, coordinator, roles, rivals: Rivals::default() }
    }

    fn acquire(&self, charter: &Charter) -> Box<dyn Candidacy> {
        let solo = SoloLeases(self.mesh.clone());
        let store = if charter.is_solo() { &solo } else { &*self.leases };
        store.acquire(&charter.key, charter.claims.list())
    }

    fn rival(&self, charter: &Charter) -> Option<String> {
        self.rivals.find(&self.mesh, charter.claims.list())
    }

    async fn rival_appears(&self, charter: &Charter) {
        let mut table = self.mesh.leases().table();
        table.mark_unchanged();
        while self.rival(charter).is_none() {
            if table.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}
