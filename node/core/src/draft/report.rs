//! What the draft tells people and programs.

use std::fmt::{self, Display};

use plantmesh_mesh::StorageError;
use plantmesh_mesh::documents::DocumentError;
use plantmesh_mesh::store::StoreError;
use serde::{Deserialize, Serialize};
use toml::Value;

use super::{BYTES_MAX, EDITS_MAX};
use crate::diagnostic::{printable, quoted};
use crate::{DeployError, HistoryError};

/// Of the errors or conflicts that one message names.
const NAMED_MAX: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DraftReport {
    /// The revision that the edits lie on.
    pub base: Option<String>,
    /// The revision that deploying would roll out, unless there are conflicts or errors.
    pub revision: Option<String>,
    /// Those in no conflict, by path.
    pub edits: Vec<EditReport>,
    pub conflicts: Vec<Conflict>,
    /// Looked for only when there is no conflict.
    #[serde(flatten)]
    pub invalid: EntryErrors,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EditReport {
    pub path: String,
    /// `None` removes the entry.
    pub value: Option<Value>,
    /// What reverting the edit would leave.
    pub was: Option<Value>,
    pub author: String,
    pub node: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conflict {
    pub path: String,
    pub sides: Vec<Side>,
}

/// An edit made on a `node`, or what a `deployment` has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Side {
    /// The conflict's entry, or one around it.
    pub path: String,
    pub value: Option<Value>,
    pub author: String,
    pub node: Option<String>,
    pub deployment: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EntryErrors {
    pub errors: Vec<EntryError>,
    /// How many more there were.
    pub omitted: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EntryError {
    /// Empty for the plant as a whole.
    pub path: String,
    pub cause: String,
    pub cure: String,
}

impl Display for EntryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = if self.path.is_empty() { "the plant" } else { &self.path };
        f.write_str(&printable(&format!("{place}: {}; {}", self.cause, self.cure)))
    }
}

/// An edit that fails has had no effect, unless it is [`Unsaved`](DraftError::Unsaved).
#[derive(Debug, thiserror::Error)]
pub enum DraftError {
    #[error("{0}")]
    Input(EntryError),
    #[error("the draft has no entry {}; `plantmesh draft export` shows what it has", quoted(.0))]
    NoEntry(String),
    #[error("the draft has no edit at {}; `plantmesh draft` lists its edits", quoted(.0))]
    NoEdit(String),
    #[error(
        "the draft may hold {EDITS_MAX} edits and {} MiB; deploy it, revert some, or deploy a \
         plant file instead",
        BYTES_MAX >> 20
    )]
    Full,
    #[error("the draft is empty; add to it with `plantmesh draft set` or `plantmesh draft load`")]
    Empty,
    #[error(
        "the draft has conflicts; see them with `plantmesh draft`, and set, remove or revert \
         each entry:{}",
        listed(.0.iter().map(|conflict| printable(&conflict.path)), 0)
    )]
    Conflicts(Vec<Conflict>),
    #[error("the draft is not a valid plant:{}", listed(.0.errors.iter(), .0.omitted))]
    Invalid(EntryErrors),
    #[error("the draft has changed, and is now revision {0}; look at it again")]
    Changed(String),
    #[error(transparent)]
    Base(#[from] HistoryError),
    #[error(
        "the draft is unchanged, because in strong mode the quorum must confirm an edit; start \
         or reconnect a majority of the voters"
    )]
    Unconfirmed(#[from] StoreError),
    #[error("the edit cannot be recorded: {0}")]
    Document(#[from] DocumentError),
    #[error("the edit was sent to the other nodes, but not saved on this one: {0}")]
    Unsaved(#[from] StorageError),
    #[error(transparent)]
    Deploy(#[from] DeployError),
}

impl DraftError {
    pub(super) fn invalid(
        path: impl Display,
        cause: impl Into<String>,
        cure: impl Into<String>,
    ) -> Self {
        let path = format!("{:.400}", path.to_string());
        DraftError::Input(EntryError { path, cause: cause.into(), cure: cure.into() })
    }
}

fn listed(items: impl ExactSizeIterator<Item = impl Display>, omitted: usize) -> String {
    let more = items.len().saturating_sub(NAMED_MAX) + omitted;
    let lines: String = items.take(NAMED_MAX).map(|item| format!("\n  {item}")).collect();
    if more == 0 { lines } else { format!("{lines}\n  and {more} more") }
}
