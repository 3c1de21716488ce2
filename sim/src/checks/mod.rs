//! The judges. Those that also judge real nodes are in `plantmesh-judges`.

pub(crate) mod agreement;
pub(crate) mod audit;
pub(crate) mod bounds;
pub(crate) mod certificate;
pub(crate) mod continuity;
pub(crate) mod dispatch;
pub(crate) mod draft;
pub(crate) mod eventual;
pub(crate) mod keys;
pub(crate) mod minority;
pub(crate) mod secrets;
pub(crate) mod service_level;
pub(crate) mod store;
pub(crate) mod tokens;

use std::time::Duration;

pub use plantmesh_judges::{Counter, Findings, Heard, StreamJudge, resume_bound};
use plantmesh_mesh::Host;

use crate::world::World;

/// Waits for a client's next turn, given the mean time between turns over all nodes together.
/// Clients stop before the run does, so that the nodes have time to agree.
async fn pace(world: &World, host: &Host, mean: Duration) -> bool {
    let mean = mean * world.machines().len() as u32;
    host.clock.sleep(mean * (host.random() % 200) as u32 / 100).await;
    world.now() < world.clients_stop
}
