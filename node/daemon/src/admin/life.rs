//! The paths and messages of the admin API that concern the life of the mesh.

use plantmesh_mesh::Timing;
use serde::{Deserialize, Serialize};

pub(super) const TIMING: &str = "/api/timing";
pub(super) const BACKUP: &str = "/api/backup";
pub(super) const RECOVERY: &str = "/api/recovery";

/// Above the retained deployments at their largest and the store at its quotas, together.
pub const BACKUP_BYTES_MAX: u64 = 2 << 30;

#[derive(Clone, Copy)]
pub enum DutyChange {
    Drain,
    Resume,
    Remove,
}

impl DutyChange {
    pub(super) fn path(self) -> &'static str {
        match self {
            Self::Drain => "/api/nodes/drain",
            Self::Resume => "/api/nodes/resume",
            Self::Remove => "/api/nodes/remove",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct DutyReply {
    pub node: String,
    /// `maintenance`, `serving` or `removed`.
    pub state: String,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct TimingReply {
    pub timing: Timing,
    /// Whether this request changed it.
    pub changed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct RecoveryReply {
    pub removed: Vec<String>,
}
