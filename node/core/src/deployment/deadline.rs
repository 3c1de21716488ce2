//! A deployment's deadline is running time. Each node counts it down for itself, and saves what
//! is left, so that neither a restart nor a wall clock can move it.

use std::time::Duration;

use plantmesh_mesh::documents::Serial;
use plantmesh_mesh::host::Mono;
use plantmesh_mesh::{Mesh, StorageError};

use super::{Deployment, History};
use crate::report::Outcome;

const KEY: &str = "core/deadline";
const SAVE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Deadline {
    /// The deployment being timed, and when its time is up.
    running: Option<(Serial, Mono)>,
    next_save: Mono,
}

impl Deadline {
    pub fn load(mesh: &Mesh) -> Result<Deadline, StorageError> {
        let now = mesh.host().clock.now();
        let saved = mesh.storage().take::<(Serial, Duration)>(KEY)?;
        Ok(Deadline { running: saved.map(|(serial, left)| (serial, now + left)), next_save: now })
    }

    /// Times out the newest deployment if it is due, and says when to call again.
    pub fn review(&mut self, mesh: &Mesh, history: &History) -> Mono {
        let is_open = |deployment: &&Deployment| deployment.outcome() == Outcome::Applying;
        let Some(deployment) = history.newest().filter(is_open) else { return Mono::NEVER };
        deployment.excuse_the_absent(mesh);
        let now = mesh.host().clock.now();
        let ends = match self.running {
            Some((serial, ends)) if serial == deployment.serial => ends,
            _ => {
                self.next_save = now + SAVE_EVERY;
                self.running.insert((deployment.serial, now + deployment.header.deadline)).1
            }
        };
        if now >= ends {
            tracing::warn!(id = %deployment.id(), "a deployment timed out");
            deployment.time_out(mesh);
            return Mono::NEVER;
        }
        if now >= self.next_save {
            mesh.storage().put(KEY, &(deployment.serial, ends - now));
            self.next_save = now + SAVE_EVERY;
        }
        ends.min(self.next_save)
    }
}

/// Apart from the rollout, which may be waiting for a slow disk or a name server.
pub(super) async fn keep(mesh: Mesh, mut deadline: Deadline) {
    let mut changes = mesh.documents().watch(&super::record::shelf());
    loop {
        let due = deadline.review(&mesh, &History::read(&mesh));
        tokio::select! {
            biased;
            () = mesh.host().clock.sleep_until(due) => {}
            Ok(()) = changes.changed() => {}
        }
    }
}
