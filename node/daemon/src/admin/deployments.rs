//! The paths and bodies for deployments, their history, diffs and exports.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(super) const DEPLOYMENTS: &str = "/api/deployments";
pub(super) const ROLLBACK: &str = "/api/rollback";
pub(super) const DIFF: &str = "/api/diff";
pub(super) const EXPORT: &str = "/api/export";

#[derive(Serialize, Deserialize)]
pub struct ExportReply {
    pub revision: String,
    /// The text of the plant file.
    pub plant: String,
    /// The text of each file that it names.
    pub tags_files: BTreeMap<String, String>,
    pub warnings: Vec<String>,
}
