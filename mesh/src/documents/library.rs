//! Every document that a node holds: retention, digests, and what a peer lacks. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::document::{Author, Document};
use super::{DocumentError, Entries, Position, Serial, Shelf};
use crate::{NodeId, wire};

const SHELVES_MAX: usize = 2048;
/// A pull is answered with about this much at most; the next pull brings more.
const BATCH_BYTES: usize = 4 << 20;
pub(crate) const RECORD_PREFIX: &str = "document/";

/// Where a change belongs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Place {
    pub shelf: Shelf,
    serial: Serial,
    author: Author,
    /// How many changes the author made to the document before this one.
    index: usize,
}

impl Place {
    pub fn record_key(&self) -> String {
        let Place { shelf, serial: Serial(major, minor), author: Author(author), index } = self;
        format!("{RECORD_PREFIX}{}/{major:x}.{minor:x}/{author:x}/{index:08x}", shelf.name)
    }

    fn fingerprint(&self) -> u64 {
        let digest = Sha256::digest(wire::encode(self));
        u64::from_le_bytes(std::array::from_fn(|index| digest[index]))
    }
}

pub(crate) type Batch = Vec<(Place, Bytes)>;

/// How many changes a node holds from each author of each document.
pub(crate) type Summary = BTreeMap<Shelf, BTreeMap<Serial, BTreeMap<Author, usize>>>;

/// What became of a change from a peer.
#[derive(PartialEq, Eq)]
pub(super) enum Merged {
    New,
    Known,
    /// An earlier change by its author is missing.
    Early,
}

#[derive(Default)]
pub(super) struct Library {
    shelves: BTreeMap<Shelf, BTreeMap<Serial, Document>>,
    /// Equal on two nodes when they hold the same changes.
    pub digest: u64,
    /// The shelves that have changed, for the caller to take.
    pub changed: BTreeSet<Shelf>,
    /// A shelf whose changes from this position on are not to leave the node yet.
    pub withheld: Option<(Shelf, Position)>,
    /// Records to write or delete, for the caller to take.
    pub unsaved: Vec<(String, Option<Bytes>)>,
}

impl Library {
    pub fn read(&mut self, shelf: &Shelf) -> Vec<(Serial, Arc<Entries>)> {
        let documents = self.shelves.get_mut(shelf).into_iter().flatten();
        documents.map(|(serial, document)| (*serial, document.entries())).collect()
    }

    pub fn read_newest(&mut self, shelf: &Shelf) -> Option<(Serial, Arc<Entries>)> {
        let (serial, document) = self.shelves.get_mut(shelf)?.iter_mut().next_back()?;
        Some((*serial, document.entries()))
    }

    pub fn put(
        &mut self,
        shelf: &Shelf,
        serial: Serial,
        author: Author,
        entries: Entries,
    ) -> Result<Batch, DocumentError> {
        let (index, change) = self.edit(shelf, serial, |document| {
            Ok((document.count_by(author), document.put(author, entries)?))
        })?;
        let place = Place { shelf: shelf.clone(), serial, author, index };
        let batch: Batch = change.map(|change| (place, change)).into_iter().collect();
        batch.iter().for_each(|change| self.added(change));
        Ok(batch)
    }

    pub fn merge(&mut self, change: (Place, Bytes)) -> Result<Merged, DocumentError> {
        self.add(change, Document::merge)
    }

    /// Takes a change from this node's own disk.
    pub fn restore(&mut self, change: (Place, Bytes)) -> Result<Merged, DocumentError> {
        let merged = self.add(change, Document::restore);
        self.unsaved.clear();
        merged
    }

    fn add(
        &mut self,
        change: (Place, Bytes),
        add: fn(&mut Document, Author, Bytes) -> Result<(), DocumentError>,
    ) -> Result<Merged, DocumentError> {
        let (Place { shelf, serial, author, index }, bytes) = &change;
        let merged = self.edit(shelf, *serial, |document| match document.count_by(*author) {
            count if *index < count => Ok(Merged::Known),
            count if *index > count => Ok(Merged::Early),
            _ => add(document, *author, bytes.clone()).map(|()| Merged::New),
        })?;
        if merged == Merged::New {
            self.added(&change);
        }
        Ok(merged)
    }

    pub fn position(&self, shelf: &Shelf) -> Position {
        let newest = self.shelves.get(shelf).and_then(BTreeMap::last_key_value);
        let position = |(serial, document): (&Serial, &Document)| Position {
            serial: *serial,
            changes: document.changes.values().map(Vec::len).sum(),
        };
        newest.map(position).unwrap_or_default()
    }

    /// The changes to the newest document of a shelf with one author, from `known` on.
    pub fn changes_from(&self, shelf: &Shelf, known: Position) -> Vec<Bytes> {
        let Some((serial, document)) = self.shelves.get(shelf).and_then(BTreeMap::last_key_value)
        else {
            return Vec::new();
        };
        let skipped = if *serial == known.serial { known.changes } else { 0 };
        document.changes.values().flatten().skip(skipped).cloned().collect()
    }

    pub fn discard_shelves_of(&mut self, has_left: impl Fn(NodeId) -> bool) {
        let gone = self.shelves.extract_if(.., |shelf, _| shelf.owner.is_some_and(&has_left));
        for (shelf, documents) in gone.collect::<Vec<_>>() {
            documents.iter().for_each(|(serial, document)| self.removed(&shelf, *serial, document));
        }
    }

    pub fn discard(&mut self, shelf: &Shelf, serial: Serial, as_read: &Arc<Entries>) {
        let Some(documents) = self.shelves.get_mut(shelf) else { return };
        let is_unchanged =
            |_: &Serial, found: &mut Document| Arc::ptr_eq(&found.entries(), as_read);
        let discarded = documents.extract_if(serial..=serial, is_unchanged).next();
        if let Some((serial, document)) = discarded {
            self.removed(shelf, serial, &document);
        }
    }

    /// The durable documents that belong to no one node.
    pub fn shared_changes(&self) -> Batch {
        let shared =
            self.shelves.iter().filter(|(shelf, _)| shelf.durable && shelf.owner.is_none());
        let changes = shared.flat_map(|(shelf, documents)| {
            documents
                .iter()
                .flat_map(move |(serial, document)| changes_after(shelf, *serial, document, |_| 0))
        });
        changes.map(|(place, change)| (place, change.clone())).collect()
    }

    pub fn bytes(&self) -> usize {
        self.shelves.values().flat_map(BTreeMap::values).map(|document| document.bytes).sum()
    }

    pub fn summary(&self) -> Summary {
        let counts = |document: &Document| {
            document.changes.iter().map(|(author, changes)| (*author, changes.len())).collect()
        };
        let shelves = self.shelves.iter().map(|(shelf, documents)| {
            (shelf.clone(), documents.iter().map(|(serial, doc)| (*serial, counts(doc))).collect())
        });
        shelves.collect()
    }

    /// The changes that a peer lacks and would keep, newest documents first.
    pub fn missing_from(&self, peer: &Summary) -> Batch {
        let (mut batch, mut bytes) = (Batch::new(), 0);
        for (shelf, documents) in &self.shelves {
            let theirs = peer.get(shelf);
            let wanted = |serial: &Serial| theirs.is_none_or(|t| !is_retired(shelf, t, *serial));
            for (serial, document) in documents.iter().rev().filter(|(serial, _)| wanted(serial)) {
                let counts = theirs.and_then(|theirs| theirs.get(serial));
                let known = |author| counts.and_then(|c| c.get(&author)).copied().unwrap_or(0);
                let before = batch.len();
                for (place, change) in changes_after(shelf, *serial, document, known) {
                    // A part of a shared document might be discarded before the rest could follow.
                    if bytes >= BATCH_BYTES && (shelf.owner.is_some() || batch.len() == before) {
                        return batch;
                    }
                    let position = Position { serial: *serial, changes: place.index };
                    if !self
                        .withheld
                        .as_ref()
                        .is_some_and(|(held, from)| held == shelf && position >= *from)
                    {
                        bytes += change.len();
                        batch.push((place, change.clone()));
                    }
                }
            }
        }
        batch
    }

    fn edit<T>(
        &mut self,
        shelf: &Shelf,
        serial: Serial,
        edit: impl FnOnce(&mut Document) -> Result<T, DocumentError>,
    ) -> Result<T, DocumentError> {
        if !self.shelves.contains_key(shelf) && self.shelves.len() >= SHELVES_MAX {
            return Err(DocumentError::TooLarge);
        }
        if is_retired(shelf, self.shelves.get(shelf).unwrap_or(&BTreeMap::new()), serial) {
            return Err(DocumentError::Retired);
        }
        let documents = self.shelves.entry(shelf.clone()).or_default();
        if !documents.contains_key(&serial) {
            // Older documents are seldom edited again.
            documents.values_mut().for_each(Document::rest);
        }
        let document = documents.entry(serial).or_default();
        let result = edit(document);
        if document.changes.is_empty() {
            documents.remove(&serial);
        }
        if documents.is_empty() {
            // Or changes that were refused would use up the room for shelves.
            self.shelves.remove(shelf);
        } else if documents.len() > usize::from(shelf.keep)
            && let Some((serial, retired)) = documents.pop_first()
        {
            self.removed(shelf, serial, &retired);
        }
        result
    }

    fn removed(&mut self, shelf: &Shelf, serial: Serial, document: &Document) {
        for (place, _) in changes_after(shelf, serial, document, |_| 0) {
            self.digest ^= place.fingerprint();
            self.unsaved.extend(shelf.durable.then(|| (place.record_key(), None)));
        }
    }

    fn added(&mut self, change: &(Place, Bytes)) {
        self.digest ^= change.0.fingerprint();
        self.changed.insert(change.0.shelf.clone());
        if change.0.shelf.durable {
            self.unsaved.push((change.0.record_key(), Some(wire::encode(change))));
        }
    }
}

fn is_retired<T>(shelf: &Shelf, documents: &BTreeMap<Serial, T>, serial: Serial) -> bool {
    documents.len() >= usize::from(shelf.keep)
        && documents.first_key_value().is_none_or(|(oldest, _)| serial < *oldest)
}

fn changes_after<'a>(
    shelf: &'a Shelf,
    serial: Serial,
    document: &'a Document,
    known: impl Fn(Author) -> usize,
) -> impl Iterator<Item = (Place, &'a Bytes)> {
    document.changes.iter().flat_map(move |(&author, changes)| {
        let unknown = changes.iter().enumerate().skip(known(author));
        unknown.map(move |(index, c)| (Place { shelf: shelf.clone(), serial, author, index }, c))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_document_is_pulled_whole_and_discarded_only_as_it_was_read() {
        let shelf = Shelf { name: "shared".into(), keep: 2, durable: true, owner: None };
        let (mut library, serial) = (Library::default(), Serial(1, 0));
        let put = |library: &mut Library, key: &str, bytes| {
            let entries = Entries::from([(key.to_owned(), vec![0; bytes].into())]);
            library.put(&shelf, serial, Author(1), entries).unwrap();
            library.read(&shelf).remove(0).1
        };
        let (stale, fresh) = (put(&mut library, "a", BATCH_BYTES), put(&mut library, "b", 1));
        assert_eq!(library.missing_from(&Summary::new()).len(), 2);
        library.discard(&shelf, serial, &stale);
        assert_eq!(library.read(&shelf).len(), 1);
        library.discard(&shelf, serial, &fresh);
        assert_eq!((library.bytes(), library.digest), (0, 0));
    }
}
