//! Where events are kept, and for how long.
//!
//! A series is a shelf of segments that every node appends to. A node that finds the newest one
//! full starts the next, and the shelf then drops its oldest: no clock has a say in retention. The
//! shelves have no owner, so a removed node's events stay.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plantmesh_mesh::documents::{Documents, Entries, Serial, Shelf};

use super::Action;
use super::batch::{self, Row};
use super::queue::{BATCH_EVENTS_MAX, Line};

pub(super) const SEGMENT_EVENTS_MAX: usize = 1000;
/// Each change to a document costs memory, and time at every start.
pub(super) const SEGMENT_CHANGES_MAX: usize = 128;
/// Before compression.
const SEGMENT_BYTES_MAX: usize = 128 << 10;

/// Oldest first.
pub(super) type Segments = Vec<(Serial, Arc<Entries>)>;

/// Each noisy kind of event has a series of its own, and so pushes out only its like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Series {
    Actions,
    Nodes,
    Store,
    Refusals,
    Conflicts,
}

impl Series {
    pub const ALL: [Series; 5] =
        [Series::Actions, Series::Nodes, Series::Store, Series::Refusals, Series::Conflicts];

    pub fn of(action: &Action) -> Series {
        match action.action.as_str() {
            "takeover" | "handover" | "lease-acquire" | "node-start" | "node-stop" => Series::Nodes,
            "kv-put" | "kv-delete" | "kv-cas" | "kv-summary" => Series::Store,
            "kv-conflict" => Series::Conflicts,
            "refusal-summary" => Series::Refusals,
            _ => Series::Actions,
        }
    }

    pub fn shelf(self) -> Shelf {
        let (name, keep) = match self {
            Series::Actions => ("audit/actions", 64),
            Series::Nodes => ("audit/nodes", 16),
            Series::Store => ("audit/store", 16),
            Series::Refusals => ("audit/refusals", 8),
            Series::Conflicts => ("audit/conflicts", 48),
        };
        Shelf { name: name.into(), keep, durable: true, owner: None }
    }

    pub fn read(self, documents: &Documents) -> Segments {
        documents.read(&self.shelf())
    }

    /// Segments that nobody reads stay packed.
    pub fn read_newest(self, documents: &Documents) -> Segments {
        documents.read_newest(&self.shelf()).into_iter().collect()
    }
}

pub(super) fn newest_stamp(segments: &Segments) -> u64 {
    let batches = segments.last().into_iter().flat_map(|(_, entries)| entries.values());
    batches.filter_map(|batch| Some(batch::open(batch)?.0.newest_stamp)).max().unwrap_or(0)
}

#[derive(Default)]
struct Fill {
    changes: usize,
    events: usize,
    bytes: usize,
}

impl Fill {
    fn add(&mut self, batch: &[u8]) {
        if let Some((header, _)) = batch::open(batch) {
            self.events += header.events as usize;
            self.bytes += header.plain_bytes as usize;
        }
    }

    fn is_full(&self) -> bool {
        self.changes >= SEGMENT_CHANGES_MAX
            || self.events >= SEGMENT_EVENTS_MAX
            || self.bytes >= SEGMENT_BYTES_MAX
    }
}

/// What to add to which segment so that the series holds these lines, each once.
pub(super) fn append(
    segments: &Segments,
    changes_in_newest: usize,
    node: &str,
    lines: Vec<Line>,
    random: u64,
) -> BTreeMap<Serial, Entries> {
    let (mut serial, mut fill) =
        (Serial::default(), Fill { changes: changes_in_newest, ..Fill::default() });
    if let Some((newest, entries)) = segments.last() {
        serial = *newest;
        entries.values().for_each(|batch| fill.add(batch));
    }
    let (mut added, mut once_keys) = (BTreeMap::<Serial, Entries>::new(), BTreeSet::new());
    let runs = lines.chunk_by(|a, b| a.once_key.is_none() && b.once_key.is_none());
    // Keys that rise keep the order of events with equal stamps.
    for (number, lines) in (random >> 1..).zip(runs.flat_map(batches)) {
        let key = match &lines[0].once_key {
            Some(key) if segments.iter().any(|(_, entries)| entries.contains_key(key)) => continue,
            Some(key) if !once_keys.insert(key) => continue,
            Some(key) => key.clone(),
            None => batch::key(number),
        };
        if fill.is_full() {
            (serial, fill) = (Serial(serial.0.saturating_add(1), 0), Fill::default());
        }
        let batch = batch::encode(node, &lines.iter().map(Line::row).collect::<Vec<Row>>());
        fill.add(&batch);
        added.entry(serial).or_default().insert(key, batch);
    }
    added
}

fn batches(mut lines: &[Line]) -> impl Iterator<Item = &[Line]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = lines.iter().take(BATCH_EVENTS_MAX).take_while(|line| {
            let had_room = bytes < SEGMENT_BYTES_MAX / 2;
            bytes += line.action.actor.len() + line.action.action.len() + line.action.detail.len();
            had_room
        });
        lines.split_off(..fitting.count()).filter(|batch| !batch.is_empty())
    })
}
