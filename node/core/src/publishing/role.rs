use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// What a node does for one writer group, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Role {
    pub activity: Activity,
    /// The fencing token, while it holds the lease.
    pub token: Option<u64>,
    pub reason: String,
    /// Its sends keep failing, or did when it was last active.
    pub cannot_send: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    Active,
    Standby,
    /// It would be active or standby, but something stops it.
    Blocked,
}

/// This node's roles, by lease key.
#[derive(Clone, Default)]
pub(crate) struct Roles(pub watch::Sender<BTreeMap<String, Role>>);

impl Roles {
    pub fn set(&self, lease: &str, role: Role) {
        self.0.send_if_modified(|roles| {
            if roles.get(lease) == Some(&role) {
                return false;
            }
            let Role { activity, token, reason, .. } = &role;
            match activity {
                Activity::Active => {
                    tracing::info!(lease, role = "active", token, reason, "role changed")
                }
                Activity::Standby => {
                    tracing::info!(lease, role = "standby", reason, "role changed")
                }
                Activity::Blocked => {
                    tracing::warn!(lease, role = "blocked", token, reason, "role changed")
                }
            }
            roles.insert(lease.to_owned(), role);
            true
        });
    }

    pub fn end(&self, lease: &str, reason: &str) {
        tracing::info!(lease, role = "none", reason, "role changed");
        self.0.send_modify(|roles| drop(roles.remove(lease)));
    }
}
