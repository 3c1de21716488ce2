//! The draft: edits over the deployed plant, which any node takes and all nodes merge.
//!
//! An entry is a path through the plant file, such as `source/press/sampling`,
//! `source/press/tags/Count` or `publisher/live/group/fast`. Each edit remembers what it replaced,
//! so it carries over to any new base, and is in conflict where the base has since changed.
//!
//! These methods compute for as long as composing the plant takes.

mod editing;
mod log;
mod merge;
mod path;
mod report;
mod rows;
#[cfg(test)]
mod tests;
mod tree;
mod validate;
mod volumes;

use std::time::Duration;

use parking_lot::Mutex;
use plantmesh_mesh::Saved;
use plantmesh_mesh::documents::Serial;
pub use report::{Conflict, DraftError, DraftReport, EditReport, EntryError, EntryErrors, Side};
pub use toml::Value;

use self::editing::Editor;
use self::log::{Log, Record, Stamp};
use self::merge::{Base, Merged};
use self::path::Path;
use self::tree::Tree;
use self::volumes::{Volumes, shelf};
use crate::Node;
use crate::deployment::{self, History};
use crate::plant::{self, Artifact};
use crate::report::{DeploymentReport, DiffReport, Outcome};

pub const EDITS_MAX: usize = 10_000;
/// For the paths and values of all edits together.
pub const BYTES_MAX: usize = 16 << 20;
const CONFIRMED_KEY: &str = "system/draft-edited";

/// This run's name in the draft. Holding it is the right to write.
#[derive(Default)]
pub(crate) struct Pen(Mutex<Option<u64>>);

/// One change to the draft.
#[derive(Clone, Debug)]
pub enum DraftChange {
    /// Replaces an entry, with all that is inside it.
    Set(String, Value),
    Remove(String),
    /// Takes back the edits to an entry and inside it.
    Revert(String),
    /// Replaces all edits with those that lead to this plant.
    Load(Artifact),
    /// Takes back every edit that this node has seen.
    Discard,
}

impl Node {
    pub fn draft(&self) -> Result<DraftReport, DraftError> {
        let (base, log) = (self.draft_base()?, self.draft_volumes().log());
        let revision = base.revision().map(str::to_owned);
        let mut report = DraftReport { base: revision.clone(), revision, ..Default::default() };
        if base.pending(&log).next().is_some() {
            let Merged { tree, edits, conflicts, .. } = merged(&base, &log);
            report = DraftReport { revision: None, edits, conflicts, ..report };
            match report.conflicts.is_empty().then(|| validate::compose(&tree)) {
                Some(Ok(artifact)) => report.revision = Some(artifact.revision().to_owned()),
                Some(Err(errors)) => report.invalid = errors,
                None => {}
            }
        }
        Ok(report)
    }

    /// An entry's value in the draft. One in conflict has the value beneath the edits.
    pub fn draft_entry(&self, path: &str) -> Result<Value, DraftError> {
        let (path, base, log) =
            (Path::parse(path)?, self.draft_base()?, self.draft_volumes().log());
        let value = merged(&base, &log).tree.value_at(&path);
        value.ok_or_else(|| DraftError::NoEntry(path.to_string()))
    }

    /// The draft as a plant file, whether or not it is valid.
    pub fn export_draft(&self) -> Result<String, DraftError> {
        let tree = agreed(&self.draft_base()?, &self.draft_volumes().log())?;
        Ok(tree.value().as_table().map(plant::render).unwrap_or_default())
    }

    /// What deploying the draft would change.
    pub fn diff_draft(&self) -> Result<DiffReport, DraftError> {
        Ok(self.diff(&self.draft_artifact()?)?)
    }

    /// Returns once the change is on this node's disk.
    pub async fn edit_draft(&self, change: DraftChange, author: &str) -> Result<(), DraftError> {
        if self.mesh.store().mode().is_strong {
            let name = self.mesh.me().profile.name.clone();
            self.mesh.store().with_system_keys().put(CONFIRMED_KEY, name.into()).await?;
        }
        let (base, author) = (self.draft_base()?, deployment::author_name(author));
        let set = |path: &str, value| {
            let (path, tree) = (Path::parse(path)?, base.tree());
            self.write_draft(&base, &author, |editor| editor.set(tree, path, value).map(Some))
        };
        let saved = match change {
            DraftChange::Set(path, value) => set(&path, Some(value)),
            DraftChange::Remove(path) => set(&path, None),
            DraftChange::Revert(path) => {
                let path = Path::parse(&path)?;
                self.write_draft(&base, &author, |editor| editor.revert(&path).map(Some))
            }
            DraftChange::Load(artifact) => {
                let (tree, wanted) = (base.tree(), Tree::of(artifact.plant()));
                self.write_draft(&base, &author, |editor| editor.load(&tree, &wanted).map(Some))
            }
            DraftChange::Discard => self.write_draft(&base, &author, |e| Ok(Some(e.discard()))),
        };
        if let Some(saved) = saved? {
            saved.or_fault().await?;
        }
        Ok(())
    }

    /// What deploying the draft would roll out.
    pub fn draft_artifact(&self) -> Result<Artifact, DraftError> {
        composed(&self.draft_base()?, &self.draft_volumes().log())
    }

    /// Deploys the draft as it is now, if its revision starts with `expected`. Its edits leave the
    /// draft for good once that is sealed.
    pub async fn deploy_draft(
        &self,
        expected: &str,
        author: String,
        deadline: Duration,
    ) -> Result<DeploymentReport, DraftError> {
        let (base, log) = (self.draft_base()?, self.draft_volumes().log());
        let artifact = composed(&base, &log)?;
        let revision = artifact.revision().to_owned();
        if !revision.starts_with(expected) {
            return Err(DraftError::Changed(revision));
        }
        // The disk takes writes in order, so no deployment is saved without its snapshot.
        if !log.edits.is_empty() {
            self.write_draft(&base, &author, |editor| Ok(Some(editor.snapshot(&log, &artifact))))?;
        }
        Ok(self.deploy(artifact, author, deadline).await?)
    }

    /// Drops the edits that have been deployed, and the documents that have been summed up.
    pub(crate) async fn tidy_draft(self) {
        let documents = self.mesh.documents();
        let (mut draft, mut deployments) =
            (documents.watch(&shelf()), documents.watch(&deployment::shelf()));
        let mut compared = Serial::default();
        loop {
            if let Err(error) = self.drop_deployed_edits(&mut compared) {
                tracing::warn!(%error, "cannot take the deployed edits out of the draft");
            }
            {
                let _pen = self.draft_pen.0.lock();
                for (serial, entries) in self.draft_volumes().absorbed() {
                    documents.discard(&shelf(), *serial, entries);
                }
            }
            tokio::select! {
                biased;
                Ok(()) = draft.changed() => {}
                Ok(()) = deployments.changed() => {}
                else => return,
            }
        }
    }

    /// `compared` is the last sealed base whose values were compared with those of the edits.
    fn drop_deployed_edits(&self, compared: &mut Serial) -> Result<(), DraftError> {
        let log = self.draft_volumes().log();
        let history = History::read(&self.mesh);
        let sealed = history.target().filter(|target| target.outcome() == Outcome::Sealed);
        let is_new = sealed.is_some_and(|s| std::mem::replace(compared, s.serial) != s.serial);
        // Reading the base takes long, and most changes need no look at it.
        let outline = outline(&history);
        let is_covered =
            |id| log.snapshots.values().any(|s| outline.has_sealed(s) && s.edits.covers(id));
        let is_comparable = |edit: &log::Edit| edit.base < outline.serial && !is_covered(edit.id);
        if is_new && log.edits.values().any(is_comparable) {
            let base = self.base_in(&history)?;
            let tree = base.tree();
            self.write_draft(&base, "", |editor| Ok(editor.drop_deployed(Some(&tree))))?;
        } else if log.edits.keys().copied().any(is_covered) {
            self.write_draft(&outline, "", |editor| Ok(editor.drop_deployed(None)))?;
        }
        Ok(())
    }

    fn write_draft(
        &self,
        base: &Base,
        author: &str,
        decide: impl FnOnce(&Editor) -> Result<Option<Record>, DraftError>,
    ) -> Result<Option<Saved>, DraftError> {
        let mut pen = self.draft_pen.0.lock();
        let volumes = self.draft_volumes();
        let (log, run) = (volumes.log(), *pen.get_or_insert_with(|| self.mesh.host().random()));
        let stamp = Stamp { clock: log.clock.saturating_add(1), run };
        let editor = Editor { log: &log, base, stamp, author, node: &self.mesh.me().profile.name };
        let Some(record) = decide(&editor)? else { return Ok(None) };
        let (serial, entries) = volumes.write(&log, record, base.serial);
        Ok(Some(self.mesh.documents().put(&shelf(), serial, entries)?))
    }

    fn draft_volumes(&self) -> Volumes {
        Volumes(self.mesh.documents().read(&shelf()))
    }

    fn draft_base(&self) -> Result<Base, DraftError> {
        self.base_in(&History::read(&self.mesh))
    }

    fn base_in(&self, history: &History) -> Result<Base, DraftError> {
        let artifact = history.target().map(|target| self.artifact_of(target));
        Ok(Base { artifact: artifact.transpose()?, ..outline(history) })
    }
}

/// The base without its plant.
fn outline(history: &History) -> Base {
    let target = history.target();
    let sealed = history.0.iter().filter(|deployment| deployment.outcome() == Outcome::Sealed);
    Base {
        artifact: None,
        serial: target.map(|target| target.serial).unwrap_or_default(),
        id: target.map(|target| target.id()),
        author: target.map(|target| target.header.author.clone()).unwrap_or_default(),
        newest: history.newest().map(|newest| newest.serial).unwrap_or_default(),
        sealed: sealed.map(|sealed| (sealed.serial, sealed.header.revision.clone())).collect(),
    }
}

fn merged<'a>(base: &'a Base, log: &'a Log) -> Merged<'a> {
    let mut merged = Merged::new(base, base.tree());
    merged.add(base.pending(log));
    merged
}

fn agreed(base: &Base, log: &Log) -> Result<Tree, DraftError> {
    let Merged { tree, conflicts, .. } = merged(base, log);
    if conflicts.is_empty() { Ok(tree) } else { Err(DraftError::Conflicts(conflicts)) }
}

fn composed(base: &Base, log: &Log) -> Result<Artifact, DraftError> {
    if base.pending(log).next().is_none() {
        return base.artifact.clone().ok_or(DraftError::Empty);
    }
    validate::compose(&agreed(base, log)?).map_err(DraftError::Invalid)
}
