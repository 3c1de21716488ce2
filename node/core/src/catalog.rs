//! The tags of the running revision, by name.

use std::sync::Arc;

use crate::plant::Source;
use crate::tags::SourceTags;

/// Its sources and their tags are sorted by name, so it needs no index of its own.
#[derive(Default)]
pub struct Catalog {
    pub(crate) entries: Vec<Entry>,
}

pub struct Entry {
    pub(crate) current: Arc<SourceTags>,
    /// The source as it was before a deployment, until the first attempt to read it anew has ended.
    pub(crate) outgoing: Option<Arc<SourceTags>>,
}

impl Catalog {
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn entry(&self, source: &str) -> Option<&Entry> {
        let found = self.entries.binary_search_by(|entry| entry.source().name.as_str().cmp(source));
        found.ok().map(|index| &self.entries[index])
    }

    /// The source of `source/tag`, and the tag's index in it.
    pub fn find(&self, path: &str) -> Option<(&Entry, usize)> {
        let (source, tag) = path.split_once('/')?;
        let entry = self.entry(source)?;
        Some((entry, entry.find(tag)?))
    }

    pub(crate) fn has_tables_of(&self, other: &Catalog) -> bool {
        let tables = |it: &Entry| (Arc::as_ptr(&it.current), it.outgoing.as_ref().map(Arc::as_ptr));
        self.entries.iter().map(tables).eq(other.entries.iter().map(tables))
    }
}

impl Entry {
    pub fn source(&self) -> &Source {
        self.current.source()
    }

    pub fn tables(&self) -> impl Iterator<Item = &Arc<SourceTags>> {
        [&self.current].into_iter().chain(&self.outgoing)
    }

    pub fn find(&self, tag: &str) -> Option<usize> {
        position(self.source(), tag)
    }

    /// The table that has the value of the tag with this index, and its index there. A tag that a
    /// deployment has kept goes on in the outgoing table.
    pub fn locate(&self, index: usize) -> (&Arc<SourceTags>, usize) {
        let tag = &self.source().tags[index];
        let kept = self.outgoing.as_ref().and_then(|table| {
            let index = position(table.source(), &tag.name)?;
            (table.source().tags[index] == *tag).then_some((table, index))
        });
        kept.unwrap_or((&self.current, index))
    }
}

fn position(source: &Source, name: &str) -> Option<usize> {
    source.tags.binary_search_by(|tag| tag.name.as_str().cmp(name)).ok()
}
