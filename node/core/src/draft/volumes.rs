//! The documents that hold the draft's records.
//!
//! Records are appended to the newest document. When it is full, or the base has changed, or a
//! partition has left two, the next write starts a new one with a summary. A document goes only
//! when the newest has absorbed all its records, so nothing that was written far away is lost.

use std::collections::BTreeSet;
use std::sync::Arc;

use plantmesh_mesh::documents::{Entries, Serial, Shelf};
use serde::{Deserialize, Serialize};

use super::log::{Log, Record, Stamp};

/// A few dozen nodes can each add this much in a partition, within a document's limits.
pub(super) const RECORDS_MAX: usize = 128;
const APPENDED_BYTES_MAX: usize = 256 << 10;
/// Sorts before the key of any record.
const OPENING: &str = "/opening";

pub(super) fn shelf() -> Shelf {
    // There is one document, or one for each side of a partition: the shelf never fills.
    Shelf { name: "draft".into(), keep: u8::MAX, durable: true, owner: None }
}

#[derive(Default, Serialize, Deserialize)]
struct Opening {
    base: Serial,
    /// The keys of the records that the first record sums up.
    absorbed: BTreeSet<String>,
}

/// Oldest first.
pub(super) struct Volumes(pub Vec<(Serial, Arc<Entries>)>);

impl Volumes {
    fn records(&self) -> Vec<Record> {
        let values = self.0.iter().flat_map(|(_, entries)| records_in(entries));
        values.filter_map(|(_, bytes)| postcard::from_bytes(bytes).ok()).collect()
    }

    pub fn log(&self) -> Log {
        Log::of(self.records())
    }

    /// A document shows nothing while a change that the others build on is missing.
    fn newest(&self) -> Option<(Serial, &Entries, Opening)> {
        self.0.iter().rev().find_map(|(serial, entries)| {
            Some((*serial, &**entries, postcard::from_bytes(entries.get(OPENING)?).ok()?))
        })
    }

    /// The documents that say nothing that the newest does not.
    pub fn absorbed(&self) -> Vec<&(Serial, Arc<Entries>)> {
        let Some((newest, _, opening)) = self.newest() else { return Vec::new() };
        let is_absorbed = |(serial, entries): &&(Serial, Arc<Entries>)| {
            *serial < newest && records_in(entries).all(|(key, _)| opening.absorbed.contains(key))
        };
        self.0.iter().filter(is_absorbed).collect()
    }

    /// What to put where, to add `record`. `log` must be that of these documents.
    pub fn write(&self, log: &Log, record: Record, base: Serial) -> (Serial, Entries) {
        let stamp = record.stamp;
        let entry = (key(stamp), encode(&record));
        if let Some((serial, entries, opening)) = self.newest() {
            // The first is the summary, since it has the lowest clock.
            let appended: usize = records_in(entries).skip(1).map(|(_, bytes)| bytes.len()).sum();
            if base <= opening.base
                && entries.len() < RECORDS_MAX
                && appended + entry.1.len() <= APPENDED_BYTES_MAX
                && self.absorbed().len() + 1 == self.0.len()
            {
                return (serial, Entries::from([entry]));
            }
        }
        let summary = Log::of(vec![log.summary(stamp), record]).summary(stamp);
        let keys = self.0.iter().flat_map(|(_, entries)| records_in(entries));
        let opening = Opening { base, absorbed: keys.map(|(key, _)| key.clone()).collect() };
        let count = self.0.last().map_or(0, |(serial, _)| serial.0);
        let entries = [(OPENING.into(), encode(&opening)), (entry.0, encode(&summary))];
        (Serial(count.saturating_add(1), stamp.run), Entries::from(entries))
    }
}

fn records_in(entries: &Entries) -> impl Iterator<Item = (&String, &bytes::Bytes)> {
    entries.iter().filter(|(key, _)| *key != OPENING)
}

fn key(Stamp { clock, run }: Stamp) -> String {
    format!("{clock:016x}-{run:016x}")
}

fn encode(value: &impl Serialize) -> bytes::Bytes {
    postcard::to_stdvec(value).expect("every length in a record is known").into()
}
