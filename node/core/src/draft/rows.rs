//! A source's tags as the tags file of an export. They are nearly all of a large plant, and as a
//! tree they take some thirty times the memory, so only those that an edit reaches are unfolded.

use std::sync::OnceLock;

use toml::Value;

use super::tree::Tree;

#[derive(Clone)]
pub(super) struct Rows {
    pub csv: String,
    unfolded: OnceLock<Tree>,
}

impl Rows {
    pub fn new(csv: String) -> Rows {
        Rows { csv, unfolded: OnceLock::new() }
    }

    /// Each as it would stand inline.
    pub fn tags(&self) -> impl Iterator<Item = Value> {
        let mut rows =
            csv::ReaderBuilder::new().has_headers(false).from_reader(self.csv.as_bytes());
        let keys = rows.records().flatten().next().unwrap_or_default();
        rows.into_records().flatten().map(move |row| {
            let cells = keys.iter().zip(&row).filter(|(_, cell)| !cell.is_empty());
            Value::Table(cells.map(|(key, cell)| (key.into(), cell.into())).collect())
        })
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
