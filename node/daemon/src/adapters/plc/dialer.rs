//! What a connection needs of its node: keys, passwords and the trust list.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use opcua::crypto::{PrivateKey, SecurityPolicy, X509};
use plantmesh_core::plant::Source;
use plantmesh_core::tags::SourceTags;
use plantmesh_core::trust::{Credentials, Kind, Peer};
use plantmesh_mesh::Mesh;
use plantmesh_mesh::secrets::Secret;

use super::lockout::{Accounts, Turn};
use crate::pki::{Pki, x509};

/// Clones share their memory of refused passwords. The default has no node, and so serves only
/// anonymous connections without security.
#[derive(Clone, Default)]
pub struct Dialer {
    node: Option<(Mesh, Pki)>,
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
    pub fn new(mesh: Mesh, pki: Pki) -> Self {
        Self { node: Some((mesh, pki)), ..Self::default() }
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
        let Credentials { certificate, key_pem } = self.node()?.1.client_credentials().await?;
        Ok(Arc::new(OwnKey {
            certificate: X509::from_der(&certificate.der)?,
            key: PrivateKey::from_pem(key_pem.as_bytes())?,
            uri: certificate.uri.unwrap_or_default(),
        }))
    }

    /// Passes a certificate that the mesh trusts. The future ends when that trust is withdrawn.
    pub(super) fn judge(
        &self,
        source: &Source,
        url: &str,
        presented: &[u8],
    ) -> Result<(X509, impl Future<Output = ()> + use<>)> {
        let renew = || format!("{url} shows no certificate that can be used; make it a new one");
        let certificate = x509::parse(presented).with_context(renew)?;
        let usable = X509::from_der(&certificate.der).with_context(renew)?;
        let bits = usable.key_length().unwrap_or(0);
        ensure!(
            SecurityPolicy::Basic256Sha256.is_valid_keylength(bits),
            "{} with an RSA key of 2048 to 4096 bits",
            renew()
        );
        let source = Some(source.name.clone()).filter(|name| !name.is_empty());
        let trust = self.node()?.1.trust().clone();
        trust.judge(&Peer::Plc { source, url: url.to_owned() }, &certificate)?;
        Ok((usable, async move { trust.withdrawn(Kind::Plc, &certificate).await }))
    }

    pub(super) fn login(&self, source: &Source) -> Result<Option<Login>> {
        let Some((user, secret)) = source.user.clone().zip(source.password_secret.as_ref()) else {
            return Ok(None);
        };
        Ok(Some(Login { user, password: self.node()?.0.secrets().get(secret)? }))
    }

    pub(super) async fn turn_to_log_in(&self, url: &str, login: Option<&Login>) -> Result<Turn> {
        match login {
            Some(Login { user, password }) => {
                self.accounts.turn(url, user, password.version()).await
            }
            None => Ok(Turn::default()),
        }
    }

    fn node(&self) -> Result<&(Mesh, Pki)> {
        self.node.as_ref().context("a secured connection needs a running node")
    }
}
