//! The name of an entry: keys of the plant file and names of its parts, by turns.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::DraftError;
use crate::diagnostic::{Problem, is_hidden, nearest, quoted};
use crate::plant::schema;

const BYTES_MAX: usize = 2048;
const STEPS_MAX: usize = 12;
const EXAMPLES: &str = "write it like source/press/sampling or source/press/tags/Count";

/// An entry sorts just before the entries within it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Path(pub Vec<String>);

impl Path {
    pub fn parse(text: &str) -> Result<Path, DraftError> {
        let steps = || text.trim_matches('/').split('/');
        if text.len() > BYTES_MAX || steps().count() > STEPS_MAX {
            return Err(DraftError::invalid(text, "the path is too long", EXAMPLES));
        }
        if steps().any(str::is_empty) || text.contains(is_hidden) {
            let cause = "the path has an empty step, or a hidden character";
            return Err(DraftError::invalid(text, cause, EXAMPLES));
        }
        Ok(Path(steps().map(str::to_owned).collect()))
    }

    pub fn join(&self, step: &str) -> Path {
        Path(self.0.iter().cloned().chain([step.to_owned()]).collect())
    }

    /// The name of the source, tag, group or other part, if the entry is a whole one.
    pub fn part_name(&self) -> Option<&str> {
        self.0.last().filter(|_| self.0.len().is_multiple_of(2)).map(String::as_str)
    }

    /// Whether this is `other`, or an entry inside it.
    pub fn is_within(&self, other: &Path) -> bool {
        self.0.starts_with(&other.0)
    }

    /// The entries that hold this one, the nearest first.
    pub fn outer(&self) -> impl Iterator<Item = Path> {
        (1..self.0.len()).rev().map(|steps| Path(self.0[..steps].to_vec()))
    }

    /// Refuses keys that no value could make valid.
    pub fn check_keys(&self) -> Result<(), DraftError> {
        let mut table = Some(&schema::PLANT);
        for key in self.0.iter().step_by(2) {
            let Some(known) = table else { break };
            let unavailable = known.unavailable.iter().find(|(name, _)| name == key);
            let problem = if let Some((_, cure)) = unavailable {
                Problem::unavailable(&quoted(key), *cure)
            } else if !known.keys().any(|name| name == key) {
                let nearest = nearest(key, known.keys()).unwrap_or_default();
                let cause = format!("unknown key {} in {}", quoted(key), known.what);
                Problem::new(cause, format!("the nearest valid key is `{nearest}`"))
            } else if key == "name" {
                Problem::new("a name is part of the path", "set the new entry, and remove the old")
            } else if key == "tags-file" {
                Problem::new("a draft has no files", "use `plantmesh draft load FILE`")
            } else {
                table = schema::of_list(known, key);
                continue;
            };
            return Err(DraftError::invalid(self, problem.cause, problem.cure));
        }
        Ok(())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("/"))
    }
}
