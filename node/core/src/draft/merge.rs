//! Lays edits over the base, and finds those that cannot be.

use std::collections::{BTreeMap, BTreeSet};

use plantmesh_mesh::documents::Serial;
use sha2::{Digest, Sha256};
use toml::Value;

use super::log::{Edit, Log, Snapshot};
use super::path::Path;
use super::report::{Conflict, EditReport, Side};
use super::tree::Tree;
use crate::plant::{Artifact, Plant};

/// The deployment that every node should run, which the draft lies on.
#[derive(Clone, Default)]
pub(super) struct Base {
    pub artifact: Option<Artifact>,
    pub serial: Serial,
    pub id: Option<String>,
    pub author: String,
    pub newest: Serial,
    /// The sealed deployments that are kept, with their revisions.
    pub sealed: Vec<(Serial, String)>,
}

impl Base {
    pub fn revision(&self) -> Option<&str> {
        self.artifact.as_ref().map(Artifact::revision)
    }

    pub fn tree(&self) -> Tree {
        Tree::of(self.artifact.as_ref().map_or(&Plant::default(), Artifact::plant))
    }

    pub fn has_sealed(&self, snapshot: &Snapshot) -> bool {
        let mut later = self.sealed.iter().filter(|(serial, _)| *serial >= snapshot.since);
        later.any(|(_, revision)| *revision == snapshot.revision)
    }

    /// The edits that have not been deployed. Those of a deployment that is refused or loses to
    /// another come back, since it is then neither the base nor sealed.
    pub fn pending<'l>(&self, log: &'l Log) -> impl Iterator<Item = &'l Edit> + use<'l> {
        let is_deployed =
            |s: &&Snapshot| self.revision() == Some(&s.revision) || self.has_sealed(s);
        let deployed = Vec::from_iter(log.snapshots.values().filter(is_deployed));
        log.edits.values().filter(move |edit| !deployed.iter().any(|s| s.edits.covers(edit.id)))
    }
}

pub(super) fn fingerprint(value: Option<&Value>) -> u64 {
    let digest = Sha256::digest(serde_json::to_vec(&value).unwrap_or_default());
    u64::from_le_bytes(std::array::from_fn(|index| digest[index]))
}

/// The plant with edits laid over it. An entry in conflict keeps the value beneath it.
pub(super) struct Merged<'a> {
    base: &'a Base,
    pub tree: Tree,
    /// The edits that are in no conflict, each before those inside it.
    pub edits: Vec<EditReport>,
    pub conflicts: Vec<Conflict>,
    applied: BTreeMap<Path, &'a Edit>,
    disputed: BTreeSet<Path>,
}

impl<'a> Merged<'a> {
    pub fn new(base: &'a Base, tree: Tree) -> Self {
        let (edits, conflicts, applied, disputed) = Default::default();
        Merged { base, tree, edits, conflicts, applied, disputed }
    }

    /// An edit must not come in a later call than one inside it.
    pub fn add(&mut self, edits: impl Iterator<Item = &'a Edit>) {
        let mut by_path = BTreeMap::<&Path, Vec<&Edit>>::new();
        edits.for_each(|edit| by_path.entry(&edit.path).or_default().push(edit));
        by_path.into_iter().for_each(|(path, rivals)| self.add_entry(path, &rivals));
    }

    /// The entry around `path` that is in conflict, if one is.
    pub fn dispute_around(&self, path: &Path) -> Option<Path> {
        path.outer().find(|outer| self.disputed.contains(outer))
    }

    fn add_entry(&mut self, path: &Path, rivals: &[&'a Edit]) {
        let first = rivals[0];
        let (value, beneath) = (first.value(), self.tree.value_at(path));
        let found = fingerprint(beneath.as_ref());
        let fits = |edit: &&Edit| {
            let has_holder = edit.json.is_none() || self.tree.missing_holder(path).is_none();
            has_holder && (edit.over.contains(&found) || edit.value() == beneath)
        };
        let agree = rivals.iter().all(|edit| edit.json == first.json);
        // It waits for the entry around it, and has nothing certain beneath it until then.
        let is_held = self.dispute_around(path).is_some();
        if agree && (is_held || rivals.iter().any(fits)) {
            if !is_held {
                let rank = rivals.iter().map(|edit| edit.rank).min().unwrap_or(first.rank);
                self.tree.set(path, value.clone(), rank);
                self.applied.insert(path.clone(), first);
            }
            let (author, node) = (first.author.clone(), first.node.clone());
            let path = path.to_string();
            return self.edits.push(EditReport { path, value, was: beneath, author, node });
        }
        let mut sides = Vec::from_iter(rivals.iter().copied().map(side_of));
        if !is_held && !rivals.iter().all(fits) {
            sides.push(self.side_beneath(path));
        }
        self.conflicts.push(Conflict { path: path.to_string(), sides });
        self.disputed.insert(path.clone());
    }

    /// The edit to an entry around `path`, or else the deployment.
    fn side_beneath(&self, path: &Path) -> Side {
        if let Some(edit) = path.outer().find_map(|outer| self.applied.get(&outer)) {
            return side_of(edit);
        }
        let path = self.tree.missing_holder(path).unwrap_or_else(|| path.clone());
        Side {
            value: self.tree.value_at(&path),
            path: path.to_string(),
            author: self.base.author.clone(),
            node: None,
            deployment: self.base.id.clone(),
        }
    }
}

fn side_of(edit: &Edit) -> Side {
    Side {
        path: edit.path.to_string(),
        value: edit.value(),
        author: edit.author.clone(),
        node: Some(edit.node.clone()),
        deployment: None,
    }
}
