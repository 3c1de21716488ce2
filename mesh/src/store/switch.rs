//! The strong records of a switch of mode. Each step is a command, so any node can take the next.
//!
//! To make keys strong, every member stops writing them and hands in what it has; the last
//! hand-in imports the merged result and flips the mode. A forced switch leaves *stragglers*, whose
//! writes are applied on their return unless the key has been written since.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::keyspace::{Keyspace, Rejection};
use super::routing::Routing;
use super::{Mode, Stamp, Version};
use crate::{Member, NodeId, Roster};

/// Past this, any key that is not listed counts as written, so a straggler's write is reported.
const TOUCHED_MAX: usize = 250_000;
/// The oldest conflicts make room. Each is in the log of the node that wrote it, too.
const CONFLICT_BYTES_MAX: usize = 4 << 20;

/// An acknowledged write of a straggler, to a key that had been written again by its return.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conflict {
    pub node: String,
    pub key: String,
    /// `None` for a deletion.
    pub value: Option<Bytes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum SwitchCommand {
    /// From the routing of `era`, without waiting for the `absent`.
    Begin {
        id: u64,
        era: u64,
        target: Mode,
        absent: BTreeSet<NodeId>,
        is_forced: bool,
    },
    HandIn {
        id: u64,
        node: NodeId,
        writes: Vec<(String, Version)>,
        is_last: bool,
    },
    /// Some member has not handed in: a forced switch goes ahead, and any other is abandoned.
    GiveUp {
        id: u64,
    },
    /// Each write comes with whether an eventual one has overtaken it.
    Late {
        node: NodeId,
        era: u64,
        writes: Vec<(String, Version, bool)>,
        is_last: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Switch {
    pub id: u64,
    pub target: Mode,
    pub is_forced: bool,
    pub awaited: BTreeSet<NodeId>,
    absent: BTreeSet<NodeId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Switches {
    pub under_way: Option<Switch>,
    handed_in: BTreeMap<String, Version>,
    /// Writes handed in by another node than their writer. They count if the writer hands in none.
    copies: BTreeMap<String, Version>,
    /// Each with the last routing that it is known to have followed.
    pub stragglers: BTreeMap<NodeId, Routing>,
    /// Kept only while there are stragglers.
    touched: BTreeMap<String, Touch>,
    pub conflicts: VecDeque<Conflict>,
    /// How many older conflicts have made room.
    pub conflicts_dropped: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Touch {
    imported: Option<Stamp>,
    is_written: bool,
}

impl Switches {
    /// Whether eventual work on the key must wait for the switch to end.
    pub fn freezes(&self, key: &str) -> bool {
        self.under_way.as_ref().is_some_and(|switch| switch.target.is_strong_key(key))
    }

    pub(super) fn note_write(&mut self, key: &str) {
        self.touch(key, |touch| touch.is_written = true);
    }

    fn touch(&mut self, key: &str, change: impl FnOnce(&mut Touch)) {
        let has_room = self.touched.len() < TOUCHED_MAX || self.touched.contains_key(key);
        if !self.stragglers.is_empty() && has_room {
            change(self.touched.entry(key.to_owned()).or_default());
        }
    }

    /// The writes of a straggler that were imported while it was away.
    pub(super) fn imports_from(&self, node: NodeId) -> impl Iterator<Item = (&String, Stamp)> {
        let last_followed = self.stragglers.get(&node);
        self.touched.iter().filter_map(move |(key, touch)| {
            let stamp = touch.imported.filter(|stamp| stamp.writer == node)?;
            last_followed?.is_live(key, stamp).then_some((key, stamp))
        })
    }

    pub fn forget_straggler(&mut self, node: NodeId) {
        self.stragglers.remove(&node);
        if self.stragglers.is_empty() {
            self.touched.clear();
        }
    }

    pub fn abandon(&mut self) {
        (self.under_way, self.handed_in, self.copies) = Default::default();
    }

    fn report(&mut self, conflict: Conflict) {
        let size = |c: &Conflict| 64 + c.key.len() + c.value.as_ref().map_or(0, Bytes::len);
        self.conflicts.push_back(conflict);
        // Checking only now and then keeps a long list of conflicts from taking quadratic time.
        if self.conflicts.len().is_multiple_of(16) {
            let mut bytes: usize = self.conflicts.iter().map(size).sum();
            while bytes > CONFLICT_BYTES_MAX {
                bytes -= self.conflicts.pop_front().as_ref().map_or(bytes, size);
                self.conflicts_dropped += 1;
            }
        }
    }
}

impl Keyspace {
    pub(super) fn switch(
        &mut self,
        command: SwitchCommand,
        roster: &Roster,
    ) -> Result<(), Rejection> {
        match command {
            SwitchCommand::Begin { id, era, target, absent, is_forced } => {
                if self.switches.under_way.is_some() || era != self.routing.era {
                    return Err(Rejection::Overtaken);
                }
                if !self.routing.has_room_for(&target) {
                    return Err(Rejection::TooManyPrefixes);
                }
                if target.gained_over(&self.routing.mode).next().is_none() {
                    self.routing.change_to(target);
                } else {
                    let awaited =
                        roster.members().map(Member::id).filter(|id| !absent.contains(id));
                    let awaited = awaited.collect();
                    self.switches.under_way =
                        Some(Switch { id, target, is_forced, awaited, absent });
                }
            }
            SwitchCommand::HandIn { id, node, writes, is_last } => {
                let switch = self.switches.under_way.as_mut().filter(|switch| switch.id == id);
                let switch = switch.ok_or(Rejection::Overtaken)?;
                for (key, version) in writes {
                    match version.stamp.writer == node {
                        true => keep_newer(&mut self.switches.handed_in, key, version),
                        false => keep_newer(&mut self.switches.copies, key, version),
                    }
                }
                if is_last && switch.awaited.remove(&node) && switch.awaited.is_empty() {
                    self.flip(roster);
                }
            }
            SwitchCommand::GiveUp { id } => match &self.switches.under_way {
                Some(switch) if switch.id == id && switch.is_forced => self.flip(roster),
                Some(switch) if switch.id == id => self.switches.abandon(),
                _ => return Err(Rejection::Overtaken),
            },
            SwitchCommand::Late { node, era, writes, is_last } => {
                if era != self.routing.era || !self.switches.stragglers.contains_key(&node) {
                    return Err(Rejection::Overtaken);
                }
                for (key, version, is_overtaken) in writes {
                    self.take_late(roster.name(node), key, version, is_overtaken);
                }
                if is_last {
                    self.switches.forget_straggler(node);
                }
            }
        }
        Ok(())
    }

    fn flip(&mut self, roster: &Roster) {
        let Some(Switch { target, awaited, absent, .. }) = self.switches.under_way.take() else {
            return;
        };
        let missing = &awaited | &absent;
        let heard = &BTreeSet::from_iter(roster.members().map(Member::id)) - &missing;
        // A writer that was heard may have deleted, and forgotten, what others still have a copy of.
        for (key, version) in std::mem::take(&mut self.switches.copies) {
            if !heard.contains(&version.stamp.writer) {
                keep_newer(&mut self.switches.handed_in, key, version);
            }
        }
        for node in missing.into_iter().filter(|node| roster.get(*node).is_some()) {
            self.switches.stragglers.entry(node).or_insert_with(|| self.routing.clone());
        }
        for (key, version) in std::mem::take(&mut self.switches.handed_in) {
            if self.routing.is_live(&key, version.stamp) && target.is_strong_key(&key) {
                self.import(key, version);
            }
        }
        self.routing.change_to(target);
    }

    fn import(&mut self, key: String, Version { stamp, value }: Version) {
        self.switches
            .touch(&key, |touch| *touch = Touch { imported: Some(stamp), is_written: false });
        self.set(key, value);
    }

    fn take_late(&mut self, node: String, key: String, version: Version, is_overtaken: bool) {
        let unlisted =
            Touch { imported: None, is_written: self.switches.touched.len() >= TOUCHED_MAX };
        let Touch { imported, is_written } =
            self.switches.touched.get(&key).copied().unwrap_or(unlisted);
        let beaten_by = imported.filter(|imported| *imported >= version.stamp);
        if beaten_by.is_some_and(|imported| imported.era == version.stamp.era) {
            // It was imported already, or lost to a later write as it would have without a switch.
        } else if !is_written && !is_overtaken && beaten_by.is_none() {
            self.import(key, version);
        } else if is_overtaken || self.values.get(&key) != version.value.as_ref() {
            self.switches.report(Conflict { node, key, value: version.value });
        }
    }
}

fn keep_newer(writes: &mut BTreeMap<String, Version>, key: String, version: Version) {
    if writes.get(&key).is_none_or(|known| known.stamp < version.stamp) {
        writes.insert(key, version);
    }
}
