//! The command line's requests about the draft.

use std::time::Duration;

use anyhow::{Result, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use plantmesh_core::draft::{DraftChange, DraftReport, Value};
use plantmesh_core::report::{DeploymentReport, DiffReport};
use ureq::http::Method;

use super::Client;
use crate::admin::draft::{DEPLOY, DIFF, DRAFT, DraftFile, EDITS, ENTRIES, EXPORT, Edited};

impl Client {
    pub fn draft(&self) -> Result<DraftReport> {
        self.get(DRAFT)
    }

    pub fn draft_entry(&self, path: &str) -> Result<Value> {
        self.get(&under(ENTRIES, path)?)
    }

    pub fn diff_draft(&self) -> Result<DiffReport> {
        self.get(DIFF)
    }

    pub fn export_draft(&self) -> Result<DraftFile> {
        self.get(EXPORT)
    }

    pub fn edit_draft(&self, change: &DraftChange) -> Result<Edited> {
        match change {
            DraftChange::Set(path, value) => {
                self.write(Method::PUT, &under(ENTRIES, path)?, &serde_json::to_vec(value)?)
            }
            DraftChange::Remove(path) => self.write(Method::DELETE, &under(ENTRIES, path)?, &[]),
            DraftChange::Revert(path) => self.write(Method::DELETE, &under(EDITS, path)?, &[]),
            DraftChange::Load(artifact) => self.write(Method::PUT, DRAFT, artifact.bytes()),
            DraftChange::Discard => self.write(Method::DELETE, DRAFT, &[]),
        }
    }

    pub fn deploy_draft(
        &self,
        revision: Option<&str>,
        author: Option<&str>,
        deadline: Duration,
    ) -> Result<DeploymentReport> {
        self.begin(DEPLOY, [("revision", revision), ("author", author)], deadline, &[])
    }
}

fn under(route: &str, path: &str) -> Result<String> {
    ensure!(!path.is_empty(), "the path is empty; write it like source/press/sampling");
    Ok(format!("{route}/{}", utf8_percent_encode(path, NON_ALPHANUMERIC)))
}
