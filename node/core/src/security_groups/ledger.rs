//! What outlasts the groups: which plant they follow, and where the token ids of removed ones ended.

use std::collections::VecDeque;

use plantmesh_mesh::Mesh;
use plantmesh_mesh::documents::Serial;
use serde::{Deserialize, Serialize};

use crate::deployment::History;
use crate::plant::Artifact;

const REMOVED_MAX: usize = 256;

/// How recent a node's knowledge of the deployments is. The target alone would not do, since a
/// late refusal takes it back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Standing {
    /// A recovered mesh may have lost the newest deployments.
    pub generation: u64,
    pub newest: Serial,
    pub refused_since_target: usize,
    pub target: Serial,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// A node that knows less leaves the groups and their settings alone.
    pub standing: Standing,
    /// With their last token ids, oldest first.
    removed: VecDeque<(String, u32)>,
    /// The highest last token id of the names that `removed` had no room for.
    forgotten: u32,
}

impl Standing {
    /// `None` unless this is the revision that every node should run.
    pub fn of(mesh: &Mesh, artifact: &Artifact, generation: u64) -> Option<Standing> {
        let history = History::read(mesh);
        let target = history.target().filter(|it| it.header.revision == artifact.revision())?;
        Some(Standing {
            generation,
            newest: history.newest()?.serial,
            refused_since_target: history.0.iter().filter(|it| it.serial > target.serial).count(),
            target: target.serial,
        })
    }
}

impl Ledger {
    pub fn remove(&mut self, name: &str, last_token: u32) {
        self.removed.push_back((name.to_owned(), last_token));
        if self.removed.len() > REMOVED_MAX {
            let (_, last_token) = self.removed.pop_front().unwrap_or_default();
            self.forgotten = self.forgotten.max(last_token);
        }
    }

    /// Returns the last token id that this name may have had.
    pub fn add(&mut self, name: &str) -> u32 {
        let place = self.removed.iter().position(|(removed, _)| removed == name);
        place.and_then(|place| self.removed.remove(place)).map_or(self.forgotten, |(_, last)| last)
    }
}
