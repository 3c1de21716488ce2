//! OPC UA certificates and keys: making, reading and keeping them.

mod folder;
pub mod x509;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
pub use folder::Folder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use plantmesh_core::trust::{Credentials, Generation, LIFETIME, Trust};
use plantmesh_mesh::Mesh;
use tokio::sync::Mutex;
use x509::Subject;

use crate::data_dir::DataDir;

/// In the data directory. It holds nothing that outlasts the process.
const FOLDERS: &str = "pki.tmp";
const ESCAPED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A running node's certificates, and its copy of the trust list.
#[derive(Clone)]
pub struct Pki {
    mesh: Mesh,
    trust: Trust,
    folders: PathBuf,
    /// A key that was made for the cell and is not stored yet. Locked while one is being made.
    spare_key: Arc<Mutex<Option<String>>>,
}

impl Pki {
    pub fn start(mesh: &Mesh, dir: &DataDir) -> Pki {
        let folders = dir.path().join(FOLDERS);
        let _ = std::fs::remove_dir_all(&folders);
        Pki { mesh: mesh.clone(), trust: Trust::start(mesh), folders, spare_key: Arc::default() }
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    pub fn cell(&self) -> String {
        self.mesh.me().profile.cell.clone()
    }

    /// What this node's cell shows to PLCs; its `uri` is the client's application URI.
    ///
    /// The first call in a cell makes it, which takes seconds and needs the quorum.
    pub async fn client_credentials(&self) -> Result<Credentials> {
        self.cell_credentials(self.cell(), Generation::Current, LIFETIME).await
    }

    pub async fn cell_credentials(
        &self,
        cell: String,
        generation: Generation,
        lifetime: Duration,
    ) -> Result<Credentials> {
        if let Some(credentials) = self.trust.client_credentials(&cell, generation)? {
            return Ok(credentials);
        }
        // In a task of its own, so that a caller who gives up does not waste the key.
        let pki = self.clone();
        tokio::spawn(async move {
            let made = pki.make_cell_credentials(&cell, generation, lifetime).await;
            made.with_context(|| format!("cannot make the client certificate of cell {cell}"))
        })
        .await?
    }

    pub fn folder(&self, own: &Credentials) -> Result<Folder> {
        Folder::new(&self.folders, own)
    }

    async fn make_cell_credentials(
        &self,
        cell: &str,
        generation: Generation,
        lifetime: Duration,
    ) -> Result<Credentials> {
        let mut spare_key = self.spare_key.lock().await;
        if let Some(credentials) = self.trust.client_credentials(cell, generation)? {
            return Ok(credentials);
        }
        let key = match spare_key.clone() {
            Some(key) => key,
            None => spare_key.insert(tokio::task::spawn_blocking(x509::new_key).await??).clone(),
        };
        let subject = Subject {
            name: format!("plantmesh cell {cell}"),
            uri: format!("urn:plantmesh:client:{}", utf8_percent_encode(cell, ESCAPED_IN_URI)),
            // It belongs to no one PC, but some PLCs refuse a certificate without a host name.
            hosts: vec!["plantmesh".into()],
        };
        let made = x509::issue(&subject, key, lifetime)?;
        self.trust.propose_client_credentials(cell, generation, &made).await?;
        *spare_key = None;
        self.mesh.catch_up(Duration::from_secs(5)).await?;
        self.trust.client_credentials(cell, generation)?.context("it was replaced; try again")
    }
}
