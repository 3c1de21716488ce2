//! Hot-standby publishing: every node of a cell samples, and the holder of a group's lease sends.

mod group;
mod outlet;
mod plan;
mod role;
mod stream;

pub(crate) use group::{Leave, Order, run};
pub(crate) use outlet::Outlet;
pub(crate) use plan::Plan;
pub(crate) use role::Roles;
pub use role::{Activity, Role};

use crate::plant::{Group, Publisher};

/// The key of the lease that a writer group publishes under.
pub fn lease_key(publisher: &Publisher, group: &Group) -> String {
    format!("lease/pubsub/{}/{}", publisher.name, group.name)
}
