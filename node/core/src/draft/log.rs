//! Which edits are in the draft, given the records that nodes have written.
//!
//! An edit stays until a record that has seen it drops it. So two edits to one entry that have not
//! seen each other both stay, and the result depends on neither the order of records nor repeats.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use plantmesh_mesh::documents::Serial;
use serde::{Deserialize, Serialize};
use toml::Value;

use super::path::Path;

const SNAPSHOTS_KEPT: usize = 8;
/// Forgetting a run loses nothing: at worst a node that has been away since brings old edits back.
const RUNS_REMEMBERED: usize = 1024;

/// Names a record. `clock` is above that of every record that its writer had seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub clock: u64,
    /// One run of one node, since a node may have lost records that its peers hold.
    pub run: u64,
}

/// A record, and the edit's index in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct EditId(pub Stamp, pub usize);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Edit {
    pub id: EditId,
    /// The first of the edits that this one continues, so that an added tag keeps its place.
    pub rank: EditId,
    pub path: Path,
    /// `None` removes the entry.
    pub json: Option<String>,
    /// Fingerprints of the values that its author knowingly replaced, starting with the one that
    /// lay beneath it.
    pub over: Vec<u64>,
    /// The deployment that it was made on.
    pub base: Serial,
    pub author: String,
    pub node: String,
}

impl Edit {
    pub fn value(&self) -> Option<Value> {
        serde_json::from_str(self.json.as_ref()?).ok()
    }

    pub fn bytes(&self) -> usize {
        self.path.0.iter().chain(&self.json).map(String::len).sum()
    }
}

/// Every edit of some runs, up to a clock for each.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Seen(BTreeMap<u64, u64>);

impl Seen {
    pub fn covers(&self, EditId(stamp, _): EditId) -> bool {
        self.0.get(&stamp.run).is_some_and(|clock| stamp.clock <= *clock)
    }

    fn add(&mut self, Stamp { clock, run }: Stamp) {
        let known = self.0.entry(run).or_default();
        *known = clock.max(*known);
    }

    fn stamps(&self) -> impl Iterator<Item = Stamp> {
        self.0.iter().map(|(&run, &clock)| Stamp { clock, run })
    }
}

/// Says that these edits were composed into this revision, to be deployed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub edits: Seen,
    pub revision: String,
    /// The newest deployment at the time.
    pub since: Serial,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub stamp: Stamp,
    pub edits: Vec<Edit>,
    pub dropped: Vec<EditId>,
    /// Drops all that it covers, but for this record's own `edits`.
    pub closed: Seen,
    pub snapshots: Vec<(Stamp, Snapshot)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Log {
    pub edits: BTreeMap<EditId, Edit>,
    pub snapshots: BTreeMap<Stamp, Snapshot>,
    seen: Seen,
    pub clock: u64,
}

impl Log {
    pub fn of(records: Vec<Record>) -> Log {
        let mut log = Log::default();
        let mut drops = Vec::new();
        for Record { stamp, edits, dropped, closed, snapshots } in records {
            log.clock = log.clock.max(stamp.clock);
            let own = BTreeSet::from_iter(edits.iter().map(|edit| edit.id));
            closed.stamps().chain(own.iter().map(|id| id.0)).for_each(|stamp| log.seen.add(stamp));
            log.edits.extend(edits.into_iter().map(|edit| (edit.id, edit)));
            log.snapshots.extend(snapshots);
            drops.push((dropped, closed, own));
        }
        for (dropped, closed, own) in drops {
            dropped.iter().for_each(|id| drop(log.edits.remove(id)));
            if !closed.0.is_empty() {
                log.edits.retain(|id, _| !closed.covers(*id) || own.contains(id));
            }
        }
        log.snapshots.retain(|_, snapshot| log.edits.keys().any(|id| snapshot.edits.covers(*id)));
        while log.snapshots.len() > SNAPSHOTS_KEPT {
            log.snapshots.pop_first();
        }
        log
    }

    /// Covers the edits that are in the draft now, and none that can arrive later.
    pub fn present(&self) -> Seen {
        let mut seen = Seen::default();
        self.edits.keys().for_each(|id| seen.add(id.0));
        seen
    }

    pub fn bytes(&self) -> usize {
        self.edits.values().map(Edit::bytes).sum()
    }

    /// One record that says all that the log does.
    pub fn summary(&self, stamp: Stamp) -> Record {
        let mut runs = Vec::from_iter(self.seen.stamps());
        runs.sort_by_key(|stamp| Reverse(*stamp));
        let mut closed = Seen::default();
        runs.into_iter().take(RUNS_REMEMBERED).for_each(|stamp| closed.add(stamp));
        let edits = self.edits.values().cloned().collect();
        let snapshots = self.snapshots.clone().into_iter().collect();
        Record { stamp, edits, dropped: Vec::new(), closed, snapshots }
    }
}
