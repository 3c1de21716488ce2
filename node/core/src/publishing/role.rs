use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// Deployments may bring ever new leases. Past this, the audit log gives a general reason.
const PARTINGS_MAX: usize = 4096;

/// What a node does for the groups under one lease, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Role {
    pub activity: Activity,
    /// The fencing token, while it holds the lease. In mode none it is 0.
    pub token: Option<u64>,
    pub reason: String,
    /// Its sends keep failing, or did when it was last active.
    pub cannot_send: bool,
    /// Why some groups of an active node are not at work, by `connection/group`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub blocked: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    Active,
    Standby,
    /// It would be active or standby, but something stops it.
    Blocked,
}

/// This node's roles, and why it last let go of a lease, both by lease key.
#[derive(Clone, Default)]
pub(crate) struct Roles(
    pub watch::Sender<BTreeMap<String, Role>>,
    Arc<Mutex<BTreeMap<String, String>>>,
);

impl Roles {
    pub fn set(&self, lease: &str, role: Role) {
        self.0.send_if_modified(|roles| {
            if roles.get(lease) == Some(&role) {
                return false;
            }
            let Role { activity, token, reason, .. } = &role;
            if token.is_none() {
                self.note_parting(lease, roles.get(lease), reason);
            }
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
            for (group, reason) in &role.blocked {
                if roles.get(lease).and_then(|before| before.blocked.get(group)) != Some(reason) {
                    tracing::warn!(lease, group, reason, "a group is blocked");
                }
            }
            roles.insert(lease.to_owned(), role);
            true
        });
    }

    pub fn end(&self, lease: &str, reason: &str) {
        tracing::info!(lease, role = "none", reason, "role changed");
        self.0.send_modify(|roles| self.note_parting(lease, roles.remove(lease).as_ref(), reason));
    }

    pub fn parting(&self, lease: &str) -> Option<String> {
        self.1.lock().get(lease).cloned()
    }

    fn note_parting(&self, lease: &str, role_before: Option<&Role>, reason: &str) {
        if role_before.is_some_and(|role| role.token.is_some()) {
            let mut partings = self.1.lock();
            if partings.len() >= PARTINGS_MAX {
                partings.pop_first();
            }
            partings.insert(lease.to_owned(), reason.to_owned());
        }
    }
}
