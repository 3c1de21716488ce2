//! The command line's requests about deployments.

use std::time::Duration;

use anyhow::Result;
use humantime::format_duration;
use plantmesh_core::plant::Artifact;
use plantmesh_core::report::{DeploymentReport, DiffReport, SourcesReport};

use super::Client;
use crate::admin::deployments::{DEPLOYMENTS, DIFF, EXPORT, ExportReply, ROLLBACK};

impl Client {
    pub fn deploy(
        &self,
        artifact: &Artifact,
        author: Option<&str>,
        deadline: Duration,
    ) -> Result<DeploymentReport> {
        self.begin(DEPLOYMENTS, [("author", author)], deadline, artifact.bytes())
    }

    pub fn roll_back(
        &self,
        id: Option<&str>,
        author: Option<&str>,
        deadline: Duration,
    ) -> Result<DeploymentReport> {
        self.begin(ROLLBACK, [("id", id), ("author", author)], deadline, &[])
    }

    pub(super) fn begin<const N: usize>(
        &self,
        path: &str,
        options: [(&str, Option<&str>); N],
        deadline: Duration,
        body: &[u8],
    ) -> Result<DeploymentReport> {
        let deadline = format_duration(deadline).to_string();
        let given = options.into_iter().filter_map(|(name, value)| Some((name, value?)));
        self.post(path, &Vec::from_iter(given.chain([("deadline", &*deadline)])), body)
    }

    pub fn deployment(&self, id: &str) -> Result<DeploymentReport> {
        self.get(&format!("{DEPLOYMENTS}/{id}"))
    }

    pub fn deployment_sources(&self, id: &str) -> Result<SourcesReport> {
        self.get(&format!("{DEPLOYMENTS}/{id}/sources"))
    }

    pub fn deployments(&self) -> Result<Vec<DeploymentReport>> {
        self.get(DEPLOYMENTS)
    }

    pub fn diff(&self, artifact: &Artifact) -> Result<DiffReport> {
        self.post(DIFF, &[], artifact.bytes())
    }

    pub fn export(&self, tags_files: bool) -> Result<ExportReply> {
        self.get(&format!("{EXPORT}?tags-files={tags_files}"))
    }
}
