//! The command line's requests about the life of the mesh.

use anyhow::{Context, Result};
use plantmesh_mesh::Timing;
use ureq::http::header;

use super::{Client, Target};
use crate::admin::life::{
    BACKUP, BACKUP_BYTES_MAX, DutyChange, DutyReply, RECOVERY, RecoveryReply, TIMING, TimingReply,
};

impl Target {
    pub fn has_url(&self) -> bool {
        self.url.is_some()
    }
}

impl Client {
    pub fn change_duty(&self, name: &str, change: DutyChange, force: bool) -> Result<DutyReply> {
        self.post(change.path(), &[("name", name), ("force", &force.to_string())], &[])
    }

    pub fn timing(&self) -> Result<Timing> {
        self.get(TIMING).map(|reply: TimingReply| reply.timing)
    }

    pub fn set_timing(&self, timing: Timing) -> Result<TimingReply> {
        self.post(TIMING, &[("timing", &timing.to_string())], &[])
    }

    /// The encrypted file.
    pub fn backup(&self, passphrase: &str) -> Result<Vec<u8>> {
        let request = self.agent.post(format!("{}{BACKUP}", self.origin));
        let reply = request.header(header::AUTHORIZATION, &self.authorization).send(passphrase);
        let mut body = self.accepted(reply)?.into_body();
        body.with_config().limit(BACKUP_BYTES_MAX).read_to_vec().context("the backup broke off")
    }

    /// Returns once the node has agreed, before it has started again.
    pub fn recover(&self) -> Result<RecoveryReply> {
        self.post(RECOVERY, &[], &[])
    }
}
