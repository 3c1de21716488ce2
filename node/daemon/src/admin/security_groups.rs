//! The paths and messages of the admin API that concern security groups.

use plantmesh_pubsub::security::Policy;
use serde::{Deserialize, Serialize};

pub(super) const SECURITY_GROUPS: &str = "/api/security-groups";

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Serialize, Deserialize)]
pub struct GroupKeys {
    pub name: String,
    pub policy: Policy,
    pub current_token: u32,
    pub time_to_next_key_ms: u64,
    pub key_lifetime_ms: u64,
    /// Oldest first.
    pub keys: Vec<GroupKey>,
}

#[derive(Serialize, Deserialize)]
pub struct GroupKey {
    pub token: u32,
    /// In hex, as `decode --key-data` takes it.
    pub key_data: String,
}
