//! OPC UA certificates and keys: making, reading and keeping them.

mod folder;
pub mod password;
pub mod server;
pub mod x509;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
pub use folder::Folder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use plantmesh_core::diagnostic::parse_duration;
use plantmesh_core::trust::{Credentials, Generation, LIFETIME, Trust};
use plantmesh_mesh::Mesh;
use tokio::sync::Mutex;
use x509::Subject;

const ESCAPED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A running node's certificates, and its copy of the trust list.
#[derive(Clone)]
pub struct Pki {
    mesh: Mesh,
    trust: Trust,
    /// A key that was made for the cell and is not stored yet. Locked while one is being made.
    spare_key: Arc<Mutex<Option<String>>>,
}

impl Pki {
    pub fn start(mesh: &Mesh) -> Pki {
        Pki { mesh: mesh.clone(), trust: Trust::start(mesh), spare_key: Arc::default() }
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    pub fn cell(&self) -> String {
        self.mesh.me().profile.cell.clone()
    }

    pub fn has_cell(&self, cell: &str) -> bool {
        let roster = self.mesh.roster().borrow().clone();
        roster.members().any(|member| member.profile.cell == cell && !member.profile.is_witness)
    }

    /// The other nodes that this one does not hear.
    pub fn silent_nodes(&self) -> Vec<String> {
        let roster = self.mesh.roster().borrow().clone();
        let peers = self.mesh.peers().borrow().clone();
        let others = roster.members().filter(|member| member.id() != self.mesh.me().id());
        let silent = others.filter(|member| peers.boot(member.id()).is_none());
        silent.map(|member| member.profile.name.clone()).collect()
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
            uri: format!("urn:plantmesh:client:{}", in_uri(cell)),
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

/// How long a certificate of ours is to be valid.
pub fn parse_lifetime(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_hours(24)..=Duration::from_hours(24 * 366 * 50);
    let lifetime = parse_duration(text).filter(|lifetime| allowed.contains(lifetime));
    lifetime.ok_or("write a duration from 1d to 50y")
}

/// A name as part of a URI that a certificate can hold.
pub fn in_uri(name: &str) -> impl std::fmt::Display {
    utf8_percent_encode(name, ESCAPED_IN_URI)
}
