//! A reader group's checkpoint, and how its times map to this node's clock.

use std::collections::BTreeMap;

use plantmesh_mesh::host::Mono;
use plantmesh_pubsub::reader;
use plantmesh_pubsub::redundancy::Checkpoint;
use serde::{Deserialize, Serialize};

use super::backlog::{Confirmed, earlier};

#[derive(Serialize, Deserialize)]
pub struct Progress {
    /// By the writer's clock.
    pub written: Mono,
    /// By name.
    pub readers: BTreeMap<String, Confirmed>,
    /// The numbers and nonces heard, for a standby that does not listen.
    pub streams: Option<reader::Checkpoint>,
}

impl Progress {
    pub fn checkpoint(&self, token: u64) -> Checkpoint {
        Checkpoint { token, data: postcard::to_stdvec(self).expect("it has only plain data") }
    }
}

/// A checkpoint that this node has seen.
pub struct Seen {
    pub token: u64,
    pub progress: Progress,
    /// By this node's clock, it was written no later than this.
    at: Mono,
}

impl Seen {
    /// A checkpoint that came in time shows by how much a later one of its writer is late.
    pub fn new(checkpoint: &Checkpoint, before: Option<&Seen>, now: Mono) -> Option<Seen> {
        let progress: Progress = postcard::from_bytes(&checkpoint.data).ok()?;
        let at = before.filter(|before| before.token == checkpoint.token).map_or(now, |before| {
            let since = progress.written - before.progress.written;
            now.min(before.at + since + since / 20)
        });
        Some(Seen { token: checkpoint.token, progress, at })
    }

    pub fn localise(&self, time: Mono) -> Mono {
        earlier(self.at, self.progress.written - time)
    }
}
