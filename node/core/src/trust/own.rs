//! Our own certificates: one for each cell as a client, and one for each node as a server.

use std::collections::BTreeSet;
use std::time::Duration;

use plantmesh_mesh::secrets::{SecretError, Secrets};
use plantmesh_mesh::store::StoreError;
use serde::{Deserialize, Serialize};

use super::certificate::DAY;
use super::{Certificate, SERVERS, Trust, TrustError};

pub const LIFETIME: Duration = Duration::from_secs(3652 * DAY.as_secs());

/// A certificate and its private key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub certificate: Certificate,
    /// PKCS #8.
    pub key_pem: String,
}

/// A cell's next certificate waits beside the one in use, until its PLCs have been given it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    Current,
    Next,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    Client,
    NextClient,
    Server,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnCertificate {
    pub purpose: Purpose,
    /// A node for a server certificate, and otherwise a cell.
    pub owner: String,
    #[serde(flatten)]
    pub certificate: Certificate,
}

impl Trust {
    /// From this node's copy. `None` until a node of the cell has made it.
    pub fn client_credentials(
        &self,
        cell: &str,
        generation: Generation,
    ) -> Result<Option<Credentials>, SecretError> {
        let name = record_name(cell, generation);
        match self.vault().get(&name) {
            Err(SecretError::Absent(_)) => Ok(None),
            secret => serde_json::from_slice(secret?.expose()).or(Err(SecretError::Damaged(name))),
        }
    }

    /// Of several that race, one is kept. It needs the quorum.
    pub async fn propose_client_credentials(
        &self,
        cell: &str,
        generation: Generation,
        credentials: &Credentials,
    ) -> Result<(), SecretError> {
        self.vault().set_if_absent(&record_name(cell, generation), &encode(credentials)).await
    }

    /// Puts the cell's next certificate in place of the one in use. It needs the quorum.
    pub async fn switch_client_credentials(&self, cell: &str) -> Result<Certificate, TrustError> {
        let next = self.client_credentials(cell, Generation::Next)?.ok_or_else(|| {
            TrustError::Conflict(format!(
                "cell {cell} has no next certificate; make one with `plantmesh trust renew --client`"
            ))
        })?;
        self.vault().set(&record_name(cell, Generation::Current), &encode(&next)).await?;
        self.vault().delete(&record_name(cell, Generation::Next)).await?;
        Ok(next.certificate)
    }

    /// Tells the mesh which certificate this node's server shows.
    pub async fn announce_server(&self, certificate: &Certificate) -> Result<(), StoreError> {
        let owner = self.0.mesh.me().profile.name.clone();
        let key = format!("{SERVERS}{owner}");
        let certificate = certificate.clone();
        self.put(&key, &OwnCertificate { purpose: Purpose::Server, owner, certificate }).await
    }

    /// Those of today's cells and nodes.
    pub fn own_certificates(&self) -> Vec<OwnCertificate> {
        let roster = self.0.mesh.roster().borrow().clone();
        let data_nodes = || roster.members().map(|m| &m.profile).filter(|p| !p.is_witness);
        let mut own = Vec::new();
        for cell in BTreeSet::from_iter(data_nodes().map(|profile| &profile.cell)) {
            for (purpose, generation) in
                [(Purpose::Client, Generation::Current), (Purpose::NextClient, Generation::Next)]
            {
                if let Ok(Some(made)) = self.client_credentials(cell, generation) {
                    let (owner, certificate) = (cell.clone(), made.certificate);
                    own.push(OwnCertificate { purpose, owner, certificate });
                }
            }
        }
        let table = self.0.table.borrow();
        let servers = table.servers.values();
        own.extend(servers.filter(|s| data_nodes().any(|node| node.name == s.owner)).cloned());
        own
    }

    fn vault(&self) -> Secrets {
        self.0.mesh.secrets().with_system_records()
    }
}

fn record_name(cell: &str, generation: Generation) -> String {
    match generation {
        Generation::Current => format!("system/opcua-client/{cell}"),
        Generation::Next => format!("system/opcua-next-client/{cell}"),
    }
}

fn encode(credentials: &Credentials) -> Vec<u8> {
    serde_json::to_vec(credentials).expect("it has no map")
}
