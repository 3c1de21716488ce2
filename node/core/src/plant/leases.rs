//! Which lease each writer group and reader group falls under.

use std::collections::BTreeMap;

use super::{Group, LeaseScope, Plant, Publisher, ReaderGroup, Redundancy, Subscriber};

/// The groups that are active on one node together.
#[derive(Clone, Debug, PartialEq)]
pub struct Lease<'p> {
    /// In mode none nobody holds it, and it only names the groups.
    pub key: String,
    pub cell: &'p str,
    /// The one node that runs them, in mode none.
    pub node: Option<&'p str>,
    pub redundancy: Redundancy,
    pub writer_groups: Vec<(&'p Publisher, &'p Group)>,
    pub reader_groups: Vec<(&'p Subscriber, &'p ReaderGroup)>,
}

impl<'p> Lease<'p> {
    /// The connection's name and the group's: first the writer groups, then the reader groups.
    pub fn group_names(&self) -> impl Iterator<Item = (&'p str, &'p str)> {
        let writing = self.writer_groups.iter().map(|(it, group)| (&*it.name, &*group.name));
        writing.chain(self.reader_groups.iter().map(|(it, group)| (&*it.name, &*group.name)))
    }
}

/// Those that this node stands by for, or runs in mode none. They are sorted by key.
pub fn leases<'p>(plant: &'p Plant, cell: &str, node: &str) -> Vec<Lease<'p>> {
    let mut leases = all_leases(plant);
    leases.retain(|lease| lease.cell == cell && lease.node.is_none_or(|named| named == node));
    leases
}

/// Those of every cell, sorted by key. `plant` must obey the rules, which see to it that the groups
/// under one lease agree on their cell, node and mode.
pub fn all_leases(plant: &Plant) -> Vec<Lease<'_>> {
    let key_of = |p: &Publisher, group: &Group| Key::new(p.lease, &p.cell, &p.name, &group.name);
    let mut merged = Merged::default();
    let mut nonce_counters = BTreeMap::new();
    for (publisher, group) in plant.writer_groups() {
        let Some(security) = &group.security else { continue };
        let key = key_of(publisher, group);
        let counter = (&publisher.publisher_id, &security.group);
        merged.join(nonce_counters.entry(counter).or_insert(key.clone()).clone(), key);
    }

    let mut leases = BTreeMap::new();
    for (publisher, group) in plant.writer_groups() {
        let Publisher { cell, node, redundancy, .. } = publisher;
        let key = merged.survivor(key_of(publisher, group));
        entry(&mut leases, key, cell, node, *redundancy).writer_groups.push((publisher, group));
    }
    for (subscriber, group) in plant.reader_groups() {
        let Subscriber { name, cell, node, redundancy, lease, .. } = subscriber;
        let key = Key::new(*lease, cell, name, &group.name);
        entry(&mut leases, key, cell, node, *redundancy).reader_groups.push((subscriber, group));
    }
    leases.into_values().collect()
}

fn entry<'l, 'p>(
    leases: &'l mut BTreeMap<String, Lease<'p>>,
    Key(_, key): Key,
    cell: &'p str,
    node: &'p Option<String>,
    redundancy: Redundancy,
) -> &'l mut Lease<'p> {
    let (node, writer_groups, reader_groups) = (node.as_deref(), Vec::new(), Vec::new());
    let lease = Lease { key: key.clone(), cell, node, redundancy, writer_groups, reader_groups };
    leases.entry(key).or_insert(lease)
}

/// The widest sorts first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key(LeaseScope, String);

impl Key {
    fn new(scope: LeaseScope, cell: &str, connection: &str, group: &str) -> Key {
        let key = match scope {
            // No name starts with a sign.
            LeaseScope::Instance => format!("lease/pubsub/_instance/{cell}"),
            LeaseScope::Connection => format!("lease/pubsub/{connection}"),
            LeaseScope::Group => format!("lease/pubsub/{connection}/{group}"),
        };
        Key(scope, key)
    }
}

/// Each key that has given way, and the lower one that it gave way to.
#[derive(Default)]
struct Merged(BTreeMap<Key, Key>);

impl Merged {
    fn join(&mut self, a: Key, b: Key) {
        let (a, b) = (self.survivor(a), self.survivor(b));
        if a != b {
            self.0.insert(a.clone().max(b.clone()), a.min(b));
        }
    }

    fn survivor(&mut self, mut key: Key) -> Key {
        let mut passed = Vec::new();
        while let Some(next) = self.0.get(&key) {
            passed.push(std::mem::replace(&mut key, next.clone()));
        }
        // Keeps the chains short.
        self.0.extend(passed.into_iter().map(|passed| (passed, key.clone())));
        key
    }
}
