//! Checkpoints as they travel, and each node's document of them, which stays off the disk.

use std::collections::BTreeSet;

use bytes::Bytes;
use plantmesh_mesh::documents::{Entries, Serial, Shelf};
use plantmesh_mesh::{Mesh, NodeId, Roster};
use plantmesh_pubsub::redundancy::Checkpoint;

/// A document keeps every change, so a new generation starts when either limit is reached.
const GENERATION_CHANGES_MAX: usize = 200;
const GENERATION_BYTES_MIN: usize = 64 << 10;
/// A document without entries would not be sent. No component has this name.
const MARK: &str = "";

/// `TOKEN COUNT DATA`, with the numbers as text so that `kv get` shows them.
pub(super) fn encode(checkpoint: &Checkpoint, count: u64) -> Bytes {
    [format!("{} {count} ", checkpoint.token).as_bytes(), &checkpoint.data].concat().into()
}

/// The token, the count and the data.
pub(super) fn decode(value: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut parts = value.splitn(3, |byte| *byte == b' ');
    let mut number = || str::from_utf8(parts.next()?).ok()?.parse().ok();
    Some((number()?, number()?, parts.next()?))
}

fn shelf(node: NodeId) -> Shelf {
    Shelf { name: format!("checkpoints/{node}"), keep: 1, durable: false, owner: Some(node) }
}

/// Those of the other nodes of this cell.
pub(super) fn peers_shelves(mesh: &Mesh, roster: &Roster) -> Vec<Shelf> {
    let me = mesh.me();
    let peers =
        roster.members().filter(|it| it.profile.cell == me.profile.cell && it.id() != me.id());
    peers.map(|member| shelf(member.id())).collect()
}

/// This node's own document.
#[derive(Default)]
pub(super) struct Document {
    entries: Entries,
    unwritten: BTreeSet<String>,
    has_lost_entries: bool,
    generation: u64,
    changes_left: usize,
    bytes_left: usize,
}

impl Document {
    pub fn get(&self, component: &str) -> Option<&Bytes> {
        self.entries.get(component)
    }

    pub fn set(&mut self, component: &str, value: Bytes) {
        self.entries.insert(component.to_owned(), value);
        self.unwritten.insert(component.to_owned());
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.entries.keys()
    }

    pub fn remove(&mut self, component: &str) {
        self.has_lost_entries |= self.entries.remove(component).is_some();
        self.unwritten.remove(component);
    }

    /// What to pass to [`write`], if anything has changed.
    pub fn take_change(&mut self) -> Option<(u64, Entries)> {
        let size = |entries: &Entries| -> usize {
            entries.iter().map(|(name, value)| name.len() + value.len()).sum()
        };
        let unwritten = std::mem::take(&mut self.unwritten).into_iter();
        let mut change = Entries::from_iter(unwritten.filter_map(|name| {
            let value = self.entries.get(&name)?.clone();
            Some((name, value))
        }));
        let has_lost_entries = std::mem::take(&mut self.has_lost_entries);
        if change.is_empty() && !has_lost_entries {
            return None;
        }
        if has_lost_entries || self.changes_left == 0 || self.bytes_left < size(&change) {
            change = self.entries.clone();
            change.insert(MARK.into(), Bytes::new());
            self.generation += 1;
            self.changes_left = GENERATION_CHANGES_MAX;
            self.bytes_left = GENERATION_BYTES_MIN.max(3 * size(&change));
        }
        self.changes_left -= 1;
        self.bytes_left -= size(&change);
        Some((self.generation, change))
    }
}

pub(super) fn write(mesh: &Mesh, (generation, change): (u64, Entries)) {
    let (shelf, serial) = (shelf(mesh.me().id()), Serial(mesh.boot(), generation));
    if let Err(error) = mesh.documents().put(&shelf, serial, change) {
        tracing::warn!(%error, "cannot write this node's checkpoints");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_data_survives_its_header() {
        for data in [&b""[..], b"1 2 \xff"] {
            let value = encode(&Checkpoint { token: 7, data: data.into() }, 9);
            assert_eq!(decode(&value), Some((7, 9, data)));
        }
        assert_eq!(decode(b"7 x y"), None);
    }

    #[test]
    fn a_document_sends_only_what_changed_and_its_history_is_bounded() {
        let mut document = Document::default();
        (0..1000).for_each(|group| document.set(&format!("live/{group}"), "first".into()));
        assert_eq!(document.take_change().map(|(it, change)| (it, change.len())), Some((1, 1001)));
        assert_eq!(document.take_change(), None);
        let sizes = (0..2 * GENERATION_CHANGES_MAX).map(|_| {
            document.set("live/7", "later".into());
            document.take_change().unwrap().1.len()
        });
        assert_eq!(Vec::from_iter(sizes.filter(|size| *size != 1)), [1001; 2]);

        document.remove("live/7");
        let (generation, change) = document.take_change().unwrap();
        assert_eq!((generation, change.contains_key("live/7")), (4, false));
    }
}
