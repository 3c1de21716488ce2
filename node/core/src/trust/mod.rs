//! Whom the mesh trusts over OPC UA: pinned certificates of PLCs and clients, and users.
//!
//! All of it is in the shared store, and every verdict comes from this node's copy.

mod certificate;
mod decisions;
mod offers;
mod own;
#[cfg(test)]
mod tests;
mod users;
mod verdict;
mod warnings;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use certificate::{Certificate, validity};
pub use decisions::{Choice, Ruling};
use offers::{Inbox, Offer};
pub use own::{Credentials, Generation, LIFETIME, OwnCertificate, Purpose};
use parking_lot::Mutex;
use plantmesh_mesh::Mesh;
use plantmesh_mesh::host::Lane;
use plantmesh_mesh::secrets::SecretError;
use plantmesh_mesh::store::{Change, Store, StoreError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};
pub use users::{Account, User};
pub use verdict::{Distrust, Entry, Kind, Peer, Reason, State};

use crate::Date;

const PREFIX: &str = "system/trust/";
const DECISIONS: &str = "system/trust/decisions/";
const OFFERS: &str = "system/trust/offers/";
const SERVERS: &str = "system/trust/servers/";
const USERS: &str = "system/trust/users/";

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Absent(String),
    /// The request is sound, but does not fit what the mesh holds.
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Secret(#[from] SecretError),
}

/// This node's copy of the trust list and the users.
#[derive(Clone)]
pub struct Trust(Arc<Service>);

struct Service {
    mesh: Mesh,
    store: Store,
    table: watch::Sender<Table>,
    inbox: Mutex<Inbox>,
    refused: Notify,
}

/// Each by its key in the store.
#[derive(Default)]
struct Table {
    decisions: BTreeMap<String, Entry>,
    offers: BTreeMap<String, Offer>,
    servers: BTreeMap<String, OwnCertificate>,
    users: BTreeMap<String, Account>,
}

impl Trust {
    /// Refusals are audited and listed once it is [attached](crate::Node::attach_trust) to a node.
    pub fn start(mesh: &Mesh) -> Trust {
        let trust = Trust(Arc::new(Service {
            mesh: mesh.clone(),
            store: mesh.store().with_system_keys(),
            table: watch::Sender::default(),
            inbox: Mutex::default(),
            refused: Notify::new(),
        }));
        let mut changes = trust.0.store.watch(PREFIX);
        trust.0.store.list_local(PREFIX).keys().for_each(|key| trust.read(key));
        let follower = trust.clone();
        mesh.host().spawn(Lane::Background, async move {
            loop {
                let Change { key, .. } = changes.next().await;
                follower.read(&key);
            }
        });
        trust
    }

    /// Never waits. A refusal is audited, and the certificate is listed for the operator.
    pub fn judge(&self, peer: &Peer, certificate: &Certificate) -> Result<(), Distrust> {
        let now = self.now();
        let Some(reason) = self.0.table.borrow().refusal(peer.kind(), certificate, now) else {
            return Ok(());
        };
        let certificate = Box::new(certificate.clone());
        let distrust = Distrust { reason, peer: peer.clone(), certificate, now };
        self.0.inbox.lock().add(&distrust);
        self.0.refused.notify_one();
        Err(distrust)
    }

    /// Completes once the list makes [`judge`](Trust::judge) pass the certificate.
    pub async fn accepted(&self, kind: Kind, certificate: &Certificate) {
        self.until(|table| table.refusal(kind, certificate, self.now()).is_none()).await;
    }

    /// Completes once the certificate is rejected or forgotten. Its expiry ends no session.
    pub async fn withdrawn(&self, kind: Kind, certificate: &Certificate) {
        let now = certificate.not_before;
        self.until(|table| {
            table.refusal(kind, certificate, now).is_some_and(|r| r != Reason::Dates)
        })
        .await;
    }

    /// Marked at every change of a certificate or a user.
    pub fn changes(&self) -> Changes {
        Changes(self.0.table.subscribe())
    }

    /// By this PC's clock.
    pub fn now(&self) -> Date {
        self.0.mesh.host().clock.wall().into()
    }

    async fn until(&self, condition: impl FnMut(&Table) -> bool) {
        let _ = self.0.table.subscribe().wait_for(condition).await;
    }

    /// Needs the quorum if these are strong keys.
    async fn freshen(&self, prefix: &str) -> Result<(), StoreError> {
        self.0.store.list(prefix).await?.keys().for_each(|key| self.read(key));
        Ok(())
    }

    async fn put(&self, key: &str, value: &impl Serialize) -> Result<(), StoreError> {
        let value = serde_json::to_vec(value).expect("it has no map");
        self.0.store.put(key, value.into()).await.inspect(|()| self.read(key))
    }

    async fn delete(&self, key: &str) -> Result<(), StoreError> {
        self.0.store.delete(key).await.inspect(|()| self.read(key))
    }

    fn read(&self, key: &str) {
        // Read under the table's lock, so that an older reading never replaces a newer one.
        self.0.table.send_if_modified(|table| {
            let value = self.0.store.list_local(key).remove(key);
            let value = value.as_deref();
            match key {
                _ if key.starts_with(DECISIONS) => update(&mut table.decisions, key, value),
                _ if key.starts_with(OFFERS) => update(&mut table.offers, key, value),
                _ if key.starts_with(SERVERS) => update(&mut table.servers, key, value),
                _ if key.starts_with(USERS) => update(&mut table.users, key, value),
                _ => false,
            }
        });
    }
}

pub struct Changes(watch::Receiver<Table>);

impl Changes {
    /// Completes if there has been a change since the last call. Safe to cancel.
    pub async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl Table {
    fn refusal(&self, kind: Kind, certificate: &Certificate, now: Date) -> Option<Reason> {
        verdict::refusal(self.decisions.get(&decision_key(kind, certificate)), certificate, now)
    }
}

fn decision_key(kind: Kind, certificate: &Certificate) -> String {
    format!("{DECISIONS}{kind}/{}", certificate.thumbprint)
}

fn update<T: DeserializeOwned + PartialEq>(
    records: &mut BTreeMap<String, T>,
    key: &str,
    value: Option<&[u8]>,
) -> bool {
    let new: Option<T> = value.and_then(|value| serde_json::from_slice(value).ok());
    let has_changed = records.get(key) != new.as_ref();
    match new {
        Some(new) => records.insert(key.to_owned(), new),
        None => records.remove(key),
    };
    has_changed
}
