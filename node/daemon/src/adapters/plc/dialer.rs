//! What a connection needs of its node: keys, passwords and the trust list.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use opcua::crypto::{PrivateKey, SecurityPolicy, X509};
use plantmesh_core::plant::Source;
use plantmesh_core::tags::SourceTags;
use plantmesh_mesh::Mesh;
use plantmesh_mesh::secrets::Secret;

use super::lockout::{Accounts, Turn};

/// Clones share their memory of refused passwords. The default has no node, and so serves only
/// anonymous connections without security.
#[derive(Clone, Default)]
pub struct Dialer {
    mesh: Option<Mesh>,
    accounts: Arc<Accounts>,
    tags: Option<Arc<SourceTags>>,
}

/// The cell's client certificate.
pub(super) struct OwnKey {
    pub certificate: X509,
    pub key: PrivateKey,
    pub uri: String,
}

pub(super) struct Login {
    pub user: String,
    pub password: Secret,
}

impl Dialer {
    pub fn new(mesh: Mesh) -> Self {
        Self { mesh: Some(mesh), ..Self::default() }
    }

    /// One that also shows the PLC's clock in the status of these tags.
    pub fn reporting_to(&self, tags: Arc<SourceTags>) -> Self {
        Self { tags: Some(tags), ..self.clone() }
    }

    pub(super) fn note_clock_skew(&self, url: &str, seconds: i64) {
        if let Some(tags) = &self.tags {
            tags.note_clock_skew(url, seconds);
        }
    }

    pub(super) async fn own_key(&self) -> Result<Arc<OwnKey>> {
        bail!("this node has no client certificate; use the security none")
    }

    pub(super) async fn trusted(&self, url: &str, _: &[u8], _: SecurityPolicy) -> Result<X509> {
        bail!("this node trusts no certificate, so it sends no password to {url}")
    }

    pub(super) fn distrusted(&self, _: Option<X509>) -> impl Future<Output = ()> + use<> {
        std::future::pending()
    }

    pub(super) fn login(&self, source: &Source) -> Result<Option<Login>> {
        let Some((user, secret)) = source.user.clone().zip(source.password_secret.as_ref()) else {
            return Ok(None);
        };
        Ok(Some(Login { user, password: self.mesh()?.secrets().get(secret)? }))
    }

    pub(super) async fn turn_to_log_in(&self, url: &str, login: Option<&Login>) -> Result<Turn> {
        match login {
            Some(Login { user, password }) => {
                self.accounts.turn(url, user, password.version()).await
            }
            None => Ok(Turn::default()),
        }
    }

    fn mesh(&self) -> Result<&Mesh> {
        self.mesh.as_ref().context("a secured connection needs a running node")
    }
}
