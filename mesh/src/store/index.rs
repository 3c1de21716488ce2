//! Every node's eventual writes, merged by key. No I/O.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::keyspace::Keyspace;
use super::quota::{self, Usage};
use super::routing::Routing;
use super::{Quota, QuotaExceeded, Stamp, Version};
use crate::{NodeId, Roster};

#[derive(Default)]
pub(super) struct Index {
    /// For each key, the version in each node's document.
    keys: BTreeMap<String, Vec<(NodeId, Version)>>,
    routing: Routing,
    /// Of the live winners.
    pub usage: Usage,
    /// The size of the last strong value of each key that has become eventual again.
    beneath: BTreeMap<String, Quota>,
    /// Of those that a live write covers. They count against no quota.
    covered: Usage,
    /// The highest count in any stamp seen.
    pub count: u64,
}

/// Of equal stamps, which adoption makes, the lowest id keeps its copy.
fn winner_of(copies: &[(NodeId, Version)]) -> Option<&(NodeId, Version)> {
    copies.iter().max_by_key(|(owner, version)| (version.stamp, std::cmp::Reverse(*owner)))
}

impl Index {
    pub fn follow(&mut self, Keyspace { routing, values, .. }: &Keyspace) {
        if self.routing.era != routing.era {
            self.routing = routing.clone();
            let beneath = values.iter().filter(|(key, _)| !routing.mode.is_strong_key(key));
            self.beneath =
                beneath.map(|(key, value)| (key.clone(), Quota::of(key, Some(value)))).collect();
            let (mut usage, mut covered) = (Usage::default(), Usage::default());
            for key in self.keys.keys() {
                usage.replace(key, Quota::default(), self.size(key));
                covered.replace(key, Quota::default(), self.covered_size(key));
            }
            (self.usage, self.covered) = (usage, covered);
        }
    }

    pub fn era(&self) -> u64 {
        self.routing.era
    }

    /// Whether the key may grow to `size`, counting what a reader sees of both layers.
    pub fn check_quota(
        &self,
        keyspace: &Keyspace,
        key: &str,
        size: Quota,
    ) -> Result<(), QuotaExceeded> {
        let old = self.live(key).map_or(keyspace.values.get(key), |version| version.value.as_ref());
        let used = |prefix: Option<&str>| {
            self.usage.of(prefix).plus(keyspace.usage.of(prefix)).minus(self.covered.of(prefix))
        };
        quota::check(used, &keyspace.quotas, key, (Quota::of(key, old), size))
    }

    fn covered_size(&self, key: &str) -> Quota {
        self.beneath.get(key).filter(|_| self.live(key).is_some()).copied().unwrap_or_default()
    }

    /// The winning write to the key, unless a switch has overtaken it.
    pub fn live(&self, key: &str) -> Option<&Version> {
        let (_, version) = winner_of(self.keys.get(key)?)?;
        self.routing.is_live(key, version.stamp).then_some(version)
    }

    pub fn live_under<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Version)> {
        let keys = self.keys.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let keys = keys.map(|(key, _)| key).take_while(move |key| key.starts_with(prefix));
        keys.filter_map(|key| Some((key, self.live(key)?)))
    }

    fn size(&self, key: &str) -> Quota {
        Quota::of(key, self.live(key).and_then(|version| version.value.as_ref()))
    }

    pub fn len(&self) -> usize {
        self.keys.values().map(Vec::len).sum()
    }

    /// Sets or, with `None`, removes the owner's copy. Returns whether the winner changed.
    pub fn set(&mut self, owner: NodeId, key: &str, version: Option<Version>) -> bool {
        let (size, stamp) = (self.size(key), self.live(key).map(|version| version.stamp));
        let covered = self.covered_size(key);
        let copies = self.keys.entry(key.to_owned()).or_default();
        copies.retain(|(other, _)| *other != owner);
        if let Some(version) = version {
            self.count = self.count.max(version.stamp.count);
            copies.reserve_exact(1);
            copies.push((owner, version));
        } else if copies.is_empty() {
            self.keys.remove(key);
        }
        self.usage.replace(key, size, self.size(key));
        self.covered.replace(key, covered, self.covered_size(key));
        stamp != self.live(key).map(|version| version.stamp)
    }

    pub fn owned_by(&self, owner: NodeId) -> impl Iterator<Item = (&String, &Version)> {
        self.keys.iter().filter_map(move |(key, copies)| {
            copies.iter().find(|(other, _)| *other == owner).map(|(_, version)| (key, version))
        })
    }

    /// Whether it is for `me` to hand this version in: it is in its own document, or in that of a
    /// node that has left and so cannot.
    pub fn is_held_for(&self, me: NodeId, key: &str, version: &Version, roster: &Roster) -> bool {
        let mut copies = self.keys.get(key).into_iter().flatten();
        copies.any(|(owner, copy)| {
            copy.stamp == version.stamp && (*owner == me || roster.has_lost(*owner))
        })
    }

    /// What a node that has left wrote, and `me` has nothing as new for.
    pub fn orphans(&self, of: NodeId, me: NodeId) -> Vec<(String, Version)> {
        let wins = |(key, version): &(&String, &Version)| {
            let mut rivals = self.keys[*key].iter().filter(|(owner, _)| *owner != of);
            rivals.all(|(owner, rival)| {
                rival.stamp < version.stamp || (rival.stamp == version.stamp && *owner != me)
            })
        };
        self.owned_by(of)
            .filter(wins)
            .map(|(key, version)| (key.clone(), version.clone()))
            .collect()
    }

    /// The keys that `me` can leave out of its next generation.
    ///
    /// `may_forget` says that no node can bring back a value from a member that has left.
    pub fn garbage(&self, me: NodeId, keyspace: &Keyspace, may_forget: bool) -> Vec<String> {
        let last_followed = keyspace.switches.stragglers.get(&me);
        let is_garbage = |(key, version): &(&String, &Version)| {
            if !self.routing.is_live(key, version.stamp) {
                return !last_followed.is_some_and(|routing| is_unhanded(routing, key, version));
            }
            // The write may have been handed in. A node that deletes it, not knowing of the switch,
            // must still see something for its deletion to hide.
            if keyspace.switches.freezes(key) {
                return false;
            }
            let copies = &self.keys[*key];
            // A deletion is forgotten only when there is nothing left for it to hide.
            let hides_nothing =
                may_forget && copies.len() == 1 && !keyspace.values.contains_key(*key);
            winner_of(copies).is_some_and(|(owner, _)| *owner != me)
                || (version.value.is_none() && hides_nothing)
        };
        self.owned_by(me).filter(is_garbage).map(|(key, _)| key.clone()).collect()
    }

    /// A straggler's writes that missed a switch, each with whether a live one has overtaken it.
    pub fn late_writes(&self, me: NodeId, last_followed: &Routing) -> Vec<(String, Version, bool)> {
        let missed = self.owned_by(me).filter(|(key, version)| {
            !self.routing.is_live(key, version.stamp) && is_unhanded(last_followed, key, version)
        });
        missed
            .map(|(key, version)| (key.clone(), version.clone(), self.live(key).is_some()))
            .collect()
    }

    /// A forced switch may import an old copy of a straggler's write. If the straggler has dropped
    /// that write since, something overwrote it: a write that is still here, or a deletion that has
    /// been forgotten and is made again, with a stamp that any real write beats.
    pub fn corrections(&self, me: NodeId, keyspace: &Keyspace) -> Vec<(String, Version, bool)> {
        let correction = |(key, imported): (&String, Stamp)| {
            let copies = self.keys.get(key).map_or(&[][..], Vec::as_slice);
            let stamp = Stamp { wall_ms: imported.wall_ms.saturating_add(1), ..imported };
            let known =
                winner_of(copies).map(|(_, version)| version).filter(|v| v.stamp >= imported);
            let is_dropped = copies.iter().all(|(owner, _)| *owner != me);
            let version = known.cloned().unwrap_or(Version { stamp, value: None });
            (is_dropped && self.live(key).is_none()).then(|| (key.clone(), version, false))
        };
        keyspace.switches.imports_from(me).filter_map(correction).collect()
    }
}

fn is_unhanded(last_followed: &Routing, key: &str, version: &Version) -> bool {
    version.stamp.era > last_followed.era || last_followed.is_live(key, version.stamp)
}
