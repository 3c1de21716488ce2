//! The paths and bodies for the draft.

use serde::{Deserialize, Serialize};

pub(super) const DRAFT: &str = "/api/draft";
/// An entry's path follows each of these two.
pub(super) const ENTRIES: &str = "/api/draft/entries";
pub(super) const EDITS: &str = "/api/draft/edits";
pub(super) const DIFF: &str = "/api/draft/diff";
pub(super) const EXPORT: &str = "/api/draft/export";
pub(super) const DEPLOY: &str = "/api/draft/deploy";

/// A change that is on the node's disk, as the audit log has it.
#[derive(Serialize, Deserialize)]
pub struct Edited {
    pub action: String,
    pub detail: String,
}

#[derive(Serialize, Deserialize)]
pub struct DraftFile {
    /// The text of the plant file.
    pub plant: String,
}
