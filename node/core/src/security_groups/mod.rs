//! The security key service: the keys of each security group, as protected records on every node.

mod grants;
mod held;
mod keeper;
mod ledger;
mod pull;
mod record;
mod report;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use grants::{Grant, KeyCaller};
use parking_lot::Mutex;
use plantmesh_mesh::Mesh;
use plantmesh_mesh::host::Lane;
use plantmesh_mesh::secrets::{SecretError, Secrets};
use plantmesh_pubsub::redundancy::{KeyError, KeyStore};
use plantmesh_pubsub::security::Key;
pub use report::SecurityGroupReport;
use tokio::sync::watch;

use self::held::{PREFIX, Table};
use crate::Node;
use crate::audit::Audit;
use crate::deployment::Applied;
use crate::diagnostic::quoted;
use crate::ports::Ports;

/// Each node waits this much longer than the one before it in the roster.
const DEFERENCE: Duration = Duration::from_millis(25);

#[derive(Debug, thiserror::Error)]
pub enum SecurityGroupError {
    #[error("there is no security group {}; `plantmesh keys groups` lists them", quoted(.0))]
    Unknown(String),
    #[error("keys go only over an encrypted channel; connect with SignAndEncrypt")]
    Unencrypted,
    #[error(
        "the security group {0} does not allow the caller; add its application URI to \
         `allowed-callers`, or a role of its user to `allowed-roles`"
    )]
    Denied(String),
    #[error("this node has no valid key of the security group {0}; `plantmesh status` says why")]
    NoKey(String),
    #[error("the keys of the security group {0} come from {1}; do that there")]
    Pulled(String, String),
    #[error("other changes of the security group kept coming first; try again")]
    Contended,
    #[error(transparent)]
    Secret(#[from] SecretError),
}

/// This node's part in the key service. As a [`KeyStore`] it answers from its own copy.
#[derive(Clone)]
pub struct SecurityGroups(Arc<Service>);

struct Service {
    mesh: Mesh,
    secrets: Secrets,
    table: watch::Sender<Arc<Table>>,
    /// Held from reading the records to showing them, so that the table never goes back.
    refreshing: Mutex<()>,
    write_failure: Mutex<Option<SecretError>>,
    pull_failures: Mutex<BTreeMap<String, pull::Failure>>,
}

impl Node {
    pub fn security_groups(&self) -> &SecurityGroups {
        &self.running.keys
    }
}

impl SecurityGroups {
    /// Has the keys that are on this node's disk at once.
    pub(crate) fn load(mesh: &Mesh) -> SecurityGroups {
        let groups = SecurityGroups(Arc::new(Service {
            mesh: mesh.clone(),
            secrets: mesh.secrets().with_system_records(),
            table: watch::Sender::default(),
            refreshing: Mutex::default(),
            write_failure: Mutex::default(),
            pull_failures: Mutex::default(),
        }));
        groups.refresh();
        groups
    }

    pub(crate) fn start(
        &self,
        applied: watch::Receiver<Applied>,
        audit: Audit,
        ports: Arc<dyn Ports>,
    ) {
        let host = self.0.mesh.host();
        host.spawn(Lane::Background, self.clone().follow());
        host.spawn(Lane::Background, self.clone().save());
        host.spawn(Lane::Background, self.clone().keep(applied, audit));
        if !self.0.mesh.me().profile.is_witness {
            host.spawn(Lane::Background, self.clone().pull_all(ports));
        }
    }

    /// Marked when a group or a key comes or goes. A key's expiry is not announced.
    pub fn changes(&self) -> Changes {
        Changes(self.0.table.subscribe())
    }

    fn table(&self) -> Arc<Table> {
        self.0.table.borrow().clone()
    }

    fn refresh(&self) -> Arc<Table> {
        let (_alone, old) = (self.0.refreshing.lock(), self.table());
        // Without the key ring there is nothing to read, and news of it will come.
        let Ok(records) = self.0.secrets.list(PREFIX) else { return old };
        let new = old.updated(records, self.0.secrets.era(), self.0.mesh.host().clock.now());
        if (&new.versions, new.era) != (&old.versions, old.era) {
            self.0.table.send_replace(Arc::new(new));
        }
        self.table()
    }

    async fn follow(self) {
        let mut news = self.0.secrets.watch();
        news.mark_changed();
        while news.changed().await.is_ok() {
            self.refresh();
        }
    }

    /// Apart from `follow`, which a slow disk must not hold up.
    async fn save(self) {
        let mut tables = self.0.table.subscribe();
        while tables.changed().await.is_ok() {
            if !self.table().versions.is_empty() {
                self.0.secrets.save().await;
            }
        }
    }

    fn deference(&self) -> Duration {
        let (roster, me) = (self.0.mesh.roster(), self.0.mesh.me().id());
        DEFERENCE * roster.borrow().members().filter(|member| member.id() < me).count() as u32
    }

    fn random(&self) -> impl Fn(&mut [u8]) {
        |bytes| self.0.mesh.host().fill_random(bytes)
    }
}

impl KeyStore for SecurityGroups {
    fn current(&self, security_group: &str) -> Result<Arc<Key>, KeyError> {
        let table = self.0.table.borrow();
        let held = table.groups.get(security_group).ok_or(KeyError::NoKeys)?;
        held.current(self.0.mesh.host().clock.now()).cloned()
    }

    fn key(&self, security_group: &str, token_id: u32) -> Result<Arc<Key>, KeyError> {
        let table = self.0.table.borrow();
        let held = table.groups.get(security_group).ok_or(KeyError::NoKeys)?;
        held.key(token_id, self.0.mesh.host().clock.now()).cloned()
    }
}

pub struct Changes(watch::Receiver<Arc<Table>>);

impl Changes {
    /// Completes if there has been a change since the last call. Safe to cancel.
    pub async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
