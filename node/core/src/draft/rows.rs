//! A source's tags as the tags file of an export. They are nearly all of a large plant, and as a
//! tree they take many times the memory, so only those that an edit reaches are unfolded.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use toml::Value;

use super::tree::Tree;
use crate::plant::{self, Plant, Source};

#[derive(Clone)]
pub(super) struct Rows {
    pub csv: String,
    /// A plant of nothing but their source.
    alone: Plant,
    unfolded: OnceLock<Tree>,
}

impl Rows {
    pub fn new(csv: String, source: &Source) -> Rows {
        let alone = Plant { sources: vec![source.clone()], ..Plant::default() };
        Rows { csv, alone, unfolded: OnceLock::new() }
    }

    /// Each as it would stand inline. A cell does not say what type its value has, so the file
    /// gives only the order.
    pub fn tags(&self) -> impl Iterator<Item = Value> {
        let mut export = plant::export_table(&self.alone);
        let inline = export["source"][0].get_mut("tags").and_then(Value::as_array_mut);
        let inline = inline.map(std::mem::take).unwrap_or_default();
        let names = self.alone.sources[0].tags.iter().map(|tag| tag.name.as_str());
        let mut by_name = BTreeMap::from_iter(names.zip(inline));
        let rows = csv::Reader::from_reader(self.csv.as_bytes()).into_records().flatten();
        rows.filter_map(move |row| by_name.remove(row.get(0)?))
    }

    /// For one use; it is not kept.
    pub fn to_tree(&self) -> Tree {
        Tree::list(self.tags())
    }

    pub fn tree(&self) -> &Tree {
        self.unfolded.get_or_init(|| self.to_tree())
    }

    pub fn take_tree(&mut self) -> Tree {
        self.unfolded.take().unwrap_or_else(|| self.to_tree())
    }
}
