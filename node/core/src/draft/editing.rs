//! Turns what a person asks for into a record.

use std::collections::BTreeSet;

use toml::Value;

use super::log::{Edit, EditId, Log, Record, Snapshot, Stamp};
use super::merge::{Base, Merged, fingerprint};
use super::path::Path;
use super::tree::Tree;
use super::{BYTES_MAX, DraftError, EDITS_MAX};
use crate::diagnostic::quoted;
use crate::plant::Artifact;

const OVER_MAX: usize = 8;
const NESTING_MAX: usize = 16;

pub(super) struct Editor<'a> {
    pub log: &'a Log,
    pub base: &'a Base,
    pub stamp: Stamp,
    pub author: &'a str,
    pub node: &'a str,
}

impl Editor<'_> {
    /// Replaces the entry with all that is inside it; `None` removes it. `tree` is the base's.
    pub fn set(&self, tree: Tree, path: Path, value: Option<Value>) -> Result<Record, DraftError> {
        let value = value.map(|value| checked(&path, value)).transpose()?;
        let pending = || self.base.pending(self.log);
        let mut merged = Merged::new(self.base, tree);
        merged.add(pending().filter(|edit| path.is_within(&edit.path) && edit.path != path));
        if let Some(disputed) = merged.dispute_around(&path) {
            let cause = format!("{} is in conflict", quoted(&disputed.to_string()));
            return Err(DraftError::invalid(path, cause, "set, remove or revert that first"));
        }
        if let Some(holder) = merged.tree.missing_holder(&path).filter(|_| value.is_some()) {
            let cause = format!("the draft has no {} to hold it", quoted(&holder.to_string()));
            return Err(DraftError::invalid(path, cause, "add that first, or correct the path"));
        }
        let beneath = merged.tree.value_at(&path);
        let inside = Vec::from_iter(pending().filter(|edit| edit.path.is_within(&path)));
        if value.is_none() && beneath.is_none() && inside.is_empty() {
            return Err(DraftError::NoEntry(path.to_string()));
        }
        let mut over = vec![fingerprint(beneath.as_ref())];
        if !inside.is_empty() {
            // Its author has seen these edits, so it is no conflict if they get deployed elsewhere.
            merged.add(inside.into_iter());
            over.push(fingerprint(merged.tree.value_at(&path).as_ref()));
        }
        let replaced = Vec::from_iter(self.log.edits.values().filter(|e| e.path.is_within(&path)));
        let earlier = || replaced.iter().filter(|edit| edit.path == path);
        over.extend(earlier().flat_map(|edit| &edit.over));
        let mut known = BTreeSet::new();
        over.retain(|print| known.insert(*print) && known.len() <= OVER_MAX);
        let rank = earlier().filter(|edit| edit.json.is_some()).map(|edit| edit.rank).min();
        let mut edit = self.edit(0, path.clone(), value, over);
        edit.rank = rank.unwrap_or(edit.rank);
        self.record(vec![edit], &replaced)
    }

    /// Takes back the edits to an entry and inside it.
    pub fn revert(&self, path: &Path) -> Result<Record, DraftError> {
        let mut edits = Vec::from_iter(self.base.pending(self.log));
        edits.retain(|edit| edit.path.is_within(path));
        // A removal has dropped all that it saw. What is inside it now is someone else's.
        let at_path = || edits.iter().filter(|edit| edit.path == *path);
        if at_path().count() > 0 && at_path().all(|edit| edit.json.is_none()) {
            edits.retain(|edit| edit.path == *path);
        }
        if edits.is_empty() {
            return Err(DraftError::NoEdit(path.to_string()));
        }
        self.record(Vec::new(), &edits)
    }

    /// Replaces all edits with those that turn the base's `tree` into `wanted`.
    pub fn load(&self, tree: &Tree, wanted: &Tree) -> Result<Record, DraftError> {
        let edit = |((path, value), index): ((Path, Option<Value>), usize)| {
            let over = vec![fingerprint(tree.value_at(&path).as_ref())];
            self.edit(index, path, value, over)
        };
        let edits = tree.edits_to(wanted).into_iter().zip(0..).map(edit);
        self.record(edits.collect(), &Vec::from_iter(self.base.pending(self.log)))
    }

    pub fn discard(&self) -> Record {
        Record { stamp: self.stamp, closed: self.log.present(), ..Record::default() }
    }

    /// Notes that the edits of `composed` went into `artifact`. More may have come since.
    pub fn snapshot(&self, composed: &Log, artifact: &Artifact) -> Record {
        let revision = artifact.revision().to_owned();
        let snapshot = Snapshot { edits: composed.present(), revision, since: self.base.newest };
        Record { stamp: self.stamp, snapshots: vec![(self.stamp, snapshot)], ..Record::default() }
    }

    /// Drops the edits that a sealed deployment holds: those of a snapshot, and, given the `tree`
    /// of a sealed base, those that a plant file has made too.
    pub fn drop_deployed(&self, tree: Option<&Tree>) -> Option<Record> {
        let sealed =
            Vec::from_iter(self.log.snapshots.values().filter(|s| self.base.has_sealed(s)));
        let paths = BTreeSet::from_iter(self.log.edits.values().map(|edit| &edit.path));
        let is_overtaken = |edit: &Edit, tree: &Tree| {
            let value = edit.value();
            edit.base < self.base.serial
                && edit.over.first() != Some(&fingerprint(value.as_ref()))
                && !edit.path.outer().any(|outer| paths.contains(&outer))
                && tree.value_at(&edit.path) == value
        };
        let deployed = self.log.edits.values().filter(|edit| {
            sealed.iter().any(|snapshot| snapshot.edits.covers(edit.id))
                || tree.is_some_and(|tree| is_overtaken(edit, tree))
        });
        let dropped = Vec::from_iter(deployed.map(|edit| edit.id));
        (!dropped.is_empty()).then(|| Record { stamp: self.stamp, dropped, ..Record::default() })
    }

    fn edit(&self, index: usize, path: Path, value: Option<Value>, over: Vec<u64>) -> Edit {
        let id = EditId(self.stamp, index);
        let json = value.map(|value| serde_json::to_string(&value).expect("its keys are text"));
        let (author, node) = (self.author.to_owned(), self.node.to_owned());
        Edit { id, rank: id, path, json, over, base: self.base.serial, author, node }
    }

    /// A merge can take the draft past its limits, so what does not make it grow is always allowed.
    fn record(&self, edits: Vec<Edit>, replaced: &[&Edit]) -> Result<Record, DraftError> {
        let is_past =
            |now: usize, less: usize, more: usize, max| more > less && now + more - less > max;
        let (less, more) = (replaced.iter().map(|e| e.bytes()), edits.iter().map(Edit::bytes));
        if is_past(self.log.edits.len(), replaced.len(), edits.len(), EDITS_MAX)
            || is_past(self.log.bytes(), less.sum(), more.sum(), BYTES_MAX)
        {
            return Err(DraftError::Full);
        }
        let dropped = replaced.iter().map(|edit| edit.id).collect();
        Ok(Record { stamp: self.stamp, edits, dropped, ..Record::default() })
    }
}

/// Refuses what could never be valid there, and gives a part the name that its path has.
fn checked(path: &Path, mut value: Value) -> Result<Value, DraftError> {
    path.check_keys()?;
    if !is_plain(&value, NESTING_MAX) {
        let cause = format!("the value holds a date, an infinity or over {NESTING_MAX} levels");
        return Err(DraftError::invalid(path, cause, "write it as a plant file does"));
    }
    if let Some(name) = path.part_name() {
        let Value::Table(table) = &mut value else {
            let cure = r#"write { key = value, ... }, as in { node = "ns=2;s=Count" } for a tag"#;
            return Err(DraftError::invalid(path, "this entry needs a table", cure));
        };
        if table.entry("name").or_insert(name.into()).as_str() != Some(name) {
            let cause = "the value's `name` is not that of the path";
            return Err(DraftError::invalid(path, cause, "leave `name` out"));
        }
    }
    Ok(value)
}

/// Whether it is the same after a round through JSON.
fn is_plain(value: &Value, levels: usize) -> bool {
    let holds_plain = |inner| levels > 0 && is_plain(inner, levels - 1);
    match value {
        Value::Array(items) => items.iter().all(holds_plain),
        Value::Table(table) => table.values().all(holds_plain),
        Value::Float(number) => number.is_finite(),
        Value::Datetime(_) => false,
        _ => true,
    }
}
