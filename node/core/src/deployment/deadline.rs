//! A deployment's deadline is running time, so that no wall clock can move it. Each node counts it
//! down, and goes by the node that has counted furthest. That count is a durable document, so it
//! reaches a node that hears late, and outlasts any restart.

use std::time::Duration;

use bytes::Bytes;
use plantmesh_mesh::Mesh;
use plantmesh_mesh::documents::{Entries, Serial, Shelf};
use plantmesh_mesh::host::Mono;

use super::{Deployment, History};
use crate::report::Outcome;

/// A node that has just started shares its count this often, or one that keeps restarting would
/// never get anywhere.
const SHARE_EVERY_MIN: Duration = Duration::from_millis(100);
const SHARE_EVERY_MAX: Duration = Duration::from_secs(1);

/// The count is in the serial, so the one document that is kept has the newest deployment's highest.
fn shelf() -> Shelf {
    Shelf { name: "deadline".into(), keep: 1, durable: true, owner: None }
}

/// The second part of a deployment's serial has 32 bits, and the other 32 hold 49 days.
fn mark(Serial(count, random): Serial, passed: Duration) -> Serial {
    Serial(count, random << 32 | u64::from(u32::try_from(passed.as_millis()).unwrap_or(u32::MAX)))
}

/// How much of this deployment's time some node has said to have passed.
fn shared_count(mesh: &Mesh, deployment: Serial) -> Duration {
    let newest = mesh.documents().read(&shelf()).pop().map(|(serial, _)| serial);
    let own = newest.filter(|Serial(count, rest)| Serial(*count, rest >> 32) == deployment);
    Duration::from_millis(own.map_or(0, |Serial(_, rest)| u64::from(rest as u32)))
}

struct Deadline {
    started: Mono,
    /// The deployment being timed, and when its time is up.
    running: Option<(Serial, Mono)>,
}

impl Deadline {
    /// Times out the newest deployment if it is due, and says when to call again.
    fn review(&mut self, mesh: &Mesh, history: &History) -> Mono {
        let is_open = |deployment: &&Deployment| deployment.outcome() == Outcome::Applying;
        let Some(deployment) = history.newest().filter(is_open) else { return Mono::NEVER };
        deployment.excuse_the_absent(mesh);
        let (serial, deadline) = (deployment.serial, deployment.header.deadline);
        let (now, shared) = (mesh.host().clock.now(), shared_count(mesh, serial));

        let own = self.running.filter(|(timed, _)| *timed == serial);
        let own_left = own.map_or(deadline, |(_, ends)| ends - now);
        let left = own_left.min(deadline.saturating_sub(shared));
        self.running = Some((serial, now + left));
        if own_left - left >= SHARE_EVERY_MAX {
            let (id, left_ms) = (deployment.id(), left.as_millis() as u64);
            tracing::info!(%id, left_ms, "took up a deadline that was already running");
        }
        if left.is_zero() {
            tracing::warn!(id = %deployment.id(), "a deployment timed out");
            deployment.time_out(mesh);
            return Mono::NEVER;
        }

        let passed = deadline - left;
        let period = ((now - self.started) / 4).clamp(SHARE_EVERY_MIN, SHARE_EVERY_MAX);
        if passed < shared + period {
            return now + left.min(shared + period - passed);
        }
        // It is refused only if a newer deployment is on its way here.
        let entries = Entries::from([("passed".into(), Bytes::new())]);
        _ = mesh.documents().put(&shelf(), mark(serial, passed), entries);
        now + left.min(period)
    }
}

/// Apart from the rollout, which may be waiting for a slow disk or a name server.
pub(super) async fn keep(mesh: Mesh) {
    let mut deadline = Deadline { started: mesh.host().clock.now(), running: None };
    let mut deployments = mesh.documents().watch(&super::record::shelf());
    let mut counts = mesh.documents().watch(&shelf());
    loop {
        let due = deadline.review(&mesh, &History::read(&mesh));
        tokio::select! {
            biased;
            () = mesh.host().clock.sleep_until(due) => {}
            Ok(()) = deployments.changed() => {}
            Ok(()) = counts.changed() => {}
        }
    }
}
