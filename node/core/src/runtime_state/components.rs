//! The PubSub components of a plant, and the keys that their states are stored under.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::plant::{self, Plant, Redundancy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ComponentKind {
    Connection,
    WriterGroup,
    Writer,
    ReaderGroup,
    Reader,
}

pub(super) struct Component {
    pub kind: ComponentKind,
    /// For a connection, that of one of its groups.
    pub lease: String,
    pub cell: String,
    pub mode: Redundancy,
    /// The one node that runs it, in mode none.
    pub node: Option<String>,
}

impl Component {
    /// Every node of its cell runs one of its own.
    pub fn is_per_node(&self) -> bool {
        self.mode == Redundancy::None && self.node.is_none()
    }

    /// What follows the prefix in its keys, when `node` runs it. No name holds `@`.
    pub fn key(&self, name: &str, node: &str) -> String {
        if self.is_per_node() { format!("{name}@{node}") } else { name.to_owned() }
    }
}

/// By path, in every cell.
pub(super) fn of(plant: &Plant) -> BTreeMap<String, Component> {
    use ComponentKind::*;
    let mut components = BTreeMap::new();
    for lease in plant::all_leases(plant) {
        let mut add = |path: &[&str], kind| {
            let (cell, node) = (lease.cell.to_owned(), lease.node.map(str::to_owned));
            let component =
                Component { kind, lease: lease.key.clone(), cell, mode: lease.redundancy, node };
            components.insert(path.join("/"), component);
        };
        for (publisher, group) in &lease.writer_groups {
            add(&[&publisher.name], Connection);
            add(&[&publisher.name, &group.name], WriterGroup);
            group
                .writers
                .iter()
                .for_each(|it| add(&[&publisher.name, &group.name, &it.name], Writer));
        }
        for (subscriber, group) in &lease.reader_groups {
            add(&[&subscriber.name], Connection);
            add(&[&subscriber.name, &group.name], ReaderGroup);
            group
                .readers
                .iter()
                .for_each(|it| add(&[&subscriber.name, &group.name, &it.name], Reader));
        }
    }
    components
}
