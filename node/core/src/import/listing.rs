//! What a file says, in the same terms for every format, and not yet checked.

use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_pubsub::BuiltInType;

use super::{FILE_BYTES_MAX, Note, NoteKind};
use crate::diagnostic::Problem;
use crate::plant::Security;
use crate::plant::limits::TAGS_MAX;

#[derive(Default)]
pub struct Listing {
    pub servers: Vec<Server>,
    pub notes: Notes,
    entries: usize,
    repeated_bytes: usize,
}

#[derive(Default)]
pub struct Server {
    /// Its place in the file.
    pub entry: String,
    pub name: Option<String>,
    pub endpoint: Option<String>,
    /// Without it, the file leaves the choice open.
    pub security: Option<Security>,
    pub user: Option<String>,
    pub items: Vec<Item>,
}

#[derive(Default)]
pub struct Item {
    pub entry: String,
    pub name: Option<String>,
    /// Tells it from another of the same name.
    pub group: Option<String>,
    pub node: String,
    pub data_type: Option<BuiltInType>,
    pub sampling: Option<Duration>,
    pub deadband: Option<String>,
    pub queue_size: Option<u32>,
}

impl Listing {
    /// Call it for each tag of the file, usable or not, before it takes any memory.
    pub fn count_tag(&mut self) -> Result<(), Problem> {
        self.entries += 1;
        if self.entries > TAGS_MAX {
            let cause = format!("it lists over {TAGS_MAX} tags, which is a plant's limit");
            return Err(Problem::new(cause, "import fewer"));
        }
        Ok(())
    }

    /// Call it for text that the file has once, and that a tag gets a copy of.
    pub fn count_repeated(&mut self, bytes: usize) -> Result<(), Problem> {
        self.repeated_bytes += bytes;
        if self.repeated_bytes > FILE_BYTES_MAX {
            let cause = format!("its defaults add over {} MiB to its tags", FILE_BYTES_MAX >> 20);
            return Err(Problem::new(cause, "import fewer, or shorten them"));
        }
        Ok(())
    }
}

/// Also as `500.0`, which scripts and spreadsheets write. In `1.000` the point may group thousands.
pub fn whole(text: &str) -> Option<u32> {
    text.strip_suffix(".0").or(text.strip_suffix(".00")).unwrap_or(text).parse().ok()
}

#[derive(Default)]
pub struct Notes {
    /// Each with the number of further entries that it holds for.
    list: Vec<(Note, usize)>,
    by_cause: BTreeMap<String, usize>,
}

impl Notes {
    pub fn add(&mut self, kind: NoteKind, entry: &str, cause: impl ToString) {
        self.list.push((Note { kind, entry: entry.to_owned(), cause: cause.to_string() }, 0));
    }

    /// For a setting, which thousands of entries may share: one note names the first of them.
    pub fn ignore(&mut self, entry: &str, cause: impl Into<String>) {
        let cause = cause.into();
        match self.by_cause.get(&cause) {
            Some(index) => self.list[*index].1 += 1,
            None => {
                self.by_cause.insert(cause.clone(), self.list.len());
                self.add(NoteKind::Ignored, entry, cause);
            }
        }
    }

    pub fn finish(self) -> Vec<Note> {
        let counted = |(note, more): (Note, usize)| match more {
            0 => note,
            _ => Note { entry: format!("{}, and {more} more", note.entry), ..note },
        };
        self.list.into_iter().map(counted).collect()
    }
}
