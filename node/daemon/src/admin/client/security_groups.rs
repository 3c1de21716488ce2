//! The command line's requests about security groups.

use anyhow::{Context, Result};
use plantmesh_core::security_groups::SecurityGroupReport;
use ureq::http::Method;

use super::Client;
use super::store::segment_path;
use crate::admin::security_groups::{GroupKeys, SECURITY_GROUPS};

impl Client {
    pub fn security_groups(&self) -> Result<Vec<SecurityGroupReport>> {
        self.get(SECURITY_GROUPS)
    }

    /// `verb` is `rotate` or `invalidate`.
    pub fn change_group_keys(&self, name: &str, verb: &str) -> Result<SecurityGroupReport> {
        self.write(Method::POST, &path(name, verb)?, &[])
    }

    /// Each call is audited.
    pub fn export_group_keys(&self, name: &str) -> Result<GroupKeys> {
        self.post(&path(name, "export")?, &[], &[])
    }
}

fn path(name: &str, verb: &str) -> Result<String> {
    let group = segment_path(SECURITY_GROUPS, name);
    Ok(format!("{}/{verb}", group.context("the security group's name is empty, or too long")?))
}
