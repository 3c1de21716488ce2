//! One automerge document, and the changes that make it up.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use automerge::transaction::Transactable;
use automerge::{
    ActorId, Automerge, Change, ROOT, ReadDoc, ScalarValue, ScalarValueRef, ValueRef, legacy,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{DocumentError, Entries};

const BYTES_MAX: usize = 64 << 20;
const CHANGES_MAX: usize = 10_000;
/// automerge's code for the only type of chunk that nodes exchange.
const UNCOMPRESSED_CHANGE: u8 = 1;

/// Who made a change. Each run of a node is a new author, since it may have lost changes that its
/// peers still hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Author(#[serde(with = "postcard::fixint::le")] pub u64);

impl Author {
    fn actor(self) -> ActorId {
        ActorId::from(self.0.to_be_bytes())
    }
}

#[derive(Default)]
pub(super) struct Document {
    /// Several times the size of the changes, so it is made only for a document that is edited.
    merged: Option<Box<Automerge>>,
    /// Each author's changes, from the first and without a gap.
    pub changes: BTreeMap<Author, Vec<Bytes>>,
    pub bytes: usize,
    entries: Option<Arc<Entries>>,
}

impl Document {
    pub fn count_by(&self, author: Author) -> usize {
        self.changes.get(&author).map_or(0, Vec::len)
    }

    /// The change to pass on, or `None` if the document says all this already.
    pub fn put(
        &mut self,
        author: Author,
        entries: Entries,
    ) -> Result<Option<Bytes>, DocumentError> {
        self.check_room(entries.iter().map(|(key, value)| key.len() + value.len()).sum())?;
        let merged = self.merged();
        merged.set_actor(author.actor());
        let mut transaction = merged.transaction();
        for (key, value) in entries {
            transaction.put(ROOT, key, value.to_vec()).map_err(|_| DocumentError::Malformed)?;
        }
        let change = transaction.commit().0.and_then(|hash| merged.get_change_by_hash(&hash));
        let change = change.map(|change| Bytes::copy_from_slice(change.raw_bytes()));
        change.iter().for_each(|change| self.record(author, change.clone()));
        Ok(change)
    }

    /// Merges the author's next change.
    pub fn merge(&mut self, author: Author, change: Bytes) -> Result<(), DocumentError> {
        self.check_room(change.len())?;
        let next = self.count_by(author) as u64 + 1;
        let parsed = parse(&change).filter(|c| *c.actor_id() == author.actor() && c.seq() == next);
        let parsed = parsed.ok_or(DocumentError::Malformed)?;
        if contained(|| self.merged().apply_changes([parsed]).ok()).is_none() {
            // It may have been half applied.
            self.rest();
            return Err(DocumentError::Malformed);
        }
        self.record(author, change);
        Ok(())
    }

    /// As [`merge`](Document::merge), for a change that this node has merged before and saved.
    pub fn restore(&mut self, author: Author, change: Bytes) -> Result<(), DocumentError> {
        is_intact(&change).then(|| self.record(author, change)).ok_or(DocumentError::Malformed)
    }

    /// Frees what only an edit needs.
    pub fn rest(&mut self) {
        self.merged = None;
    }

    pub fn entries(&mut self) -> Arc<Entries> {
        if let Some(entries) = &self.entries {
            return entries.clone();
        }
        let was_resting = self.merged.is_none();
        let read = || {
            let entries = self.merged().map_range(ROOT, ..).filter_map(|item| match item.value {
                ValueRef::Scalar(ScalarValueRef::Bytes(value)) => {
                    Some((item.key.into_owned(), Bytes::from(value.into_owned())))
                }
                _ => None,
            });
            Some(entries.collect())
        };
        let entries = Arc::new(contained(read).unwrap_or_default());
        if was_resting {
            self.rest();
        }
        self.entries.insert(entries).clone()
    }

    fn merged(&mut self) -> &mut Automerge {
        self.merged.get_or_insert_with(|| {
            let mut merged = Box::new(Automerge::new());
            let known_good = self.changes.values().flatten().filter_map(|change| parse(change));
            contained(|| merged.apply_changes(known_good).ok());
            merged
        })
    }

    fn check_room(&self, bytes: usize) -> Result<(), DocumentError> {
        let changes: usize = self.changes.values().map(Vec::len).sum();
        let fits = self.bytes + bytes <= BYTES_MAX && changes < CHANGES_MAX;
        fits.then_some(()).ok_or(DocumentError::TooLarge)
    }

    fn record(&mut self, author: Author, change: Bytes) {
        self.bytes += change.len();
        self.changes.entry(author).or_default().push(change);
        self.entries = None;
    }
}

/// What one change sets, without a look at the rest of its document.
pub(super) fn entries_of(change: &[u8]) -> Vec<(String, Bytes)> {
    let operations = contained(|| Some(parse(change)?.decode().operations)).unwrap_or_default();
    let entry = |operation: legacy::Op| match (operation.key, operation.action) {
        (legacy::Key::Map(key), legacy::OpType::Put(ScalarValue::Bytes(value))) => {
            Some((key.to_string(), value.into()))
        }
        _ => None,
    };
    operations.into_iter().filter_map(entry).collect()
}

fn parse(change: &[u8]) -> Option<Change> {
    // automerge allocates by the lengths in a change without looking at its checksum, and would
    // inflate a compressed one.
    is_intact(change).then(|| contained(|| Change::try_from(change).ok()))?
}

/// The checksum follows four magic bytes, and covers the rest.
fn is_intact(change: &[u8]) -> bool {
    change.get(4..).and_then(|rest| rest.split_at_checked(4)).is_some_and(|(checksum, body)| {
        body.first() == Some(&UNCOMPRESSED_CHANGE) && Sha256::digest(body).starts_with(checksum)
    })
}

/// Damaged bytes can panic automerge, and replication would carry that panic to every node.
fn contained<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok().flatten()
}
