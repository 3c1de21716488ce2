//! The certificate and key of this node's server, in one file of its data directory.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use plantmesh_core::trust::{Credentials, LIFETIME};
use tracing::{info, warn};

use super::x509::{self, Subject};
use crate::commands::enrol::host_name;
use crate::data_dir::DataDir;
use crate::private_file::{self, Existing};

const FILE: &str = "opcua-server.pem";

/// Makes them if the file has none that name this URI and host, which takes seconds.
///
/// One that has expired is kept: the clock may be wrong, and clients would not trust a new one.
pub fn load_or_make(dir: &DataDir, uri: &str, host: &str) -> Result<Credentials> {
    let host = host.trim_matches(['[', ']']);
    let key = match read(dir)?.map(x509::parse_credentials) {
        None => x509::new_key()?,
        Some(Err(error)) => {
            warn!("replacing {}, which clients must trust anew: {error:#}", path(dir).display());
            x509::new_key()?
        }
        Some(Ok(old)) => {
            let has_host = old.certificate.hosts.iter().any(|it| it.eq_ignore_ascii_case(host));
            if has_host && old.certificate.uri.as_deref() == Some(uri) {
                return Ok(old);
            }
            warn!(host, uri, "the server's address has changed; clients must trust it anew");
            old.key_pem
        }
    };
    let made = make(dir, uri, host, key, LIFETIME)?;
    info!(thumbprint = made.certificate.thumbprint, "made the OPC UA server's certificate");
    Ok(made)
}

/// With a new key, and the names that this PC has today. The node need not run.
pub fn renew(dir: &DataDir, lifetime: Duration) -> Result<Credentials> {
    let old = load(dir)?.certificate;
    let (uri, host) = old.uri.as_ref().zip(old.hosts.first()).with_context(|| remake(dir))?;
    make(dir, uri, host, x509::new_key()?, lifetime)
}

pub fn load(dir: &DataDir) -> Result<Credentials> {
    dir.settings()?;
    let text = read(dir)?.with_context(|| {
        format!("{dir} has no server certificate; a data node makes one soon after its first start")
    })?;
    x509::parse_credentials(text).with_context(|| remake(dir))
}

pub fn node_name(application_uri: &str) -> String {
    let escaped = application_uri.rsplit(':').next().unwrap_or_default();
    percent_encoding::percent_decode_str(escaped).decode_utf8_lossy().into()
}

fn remake(dir: &DataDir) -> String {
    format!("cannot use {} (restart the node to have it replaced)", path(dir).display())
}

fn make(dir: &DataDir, uri: &str, host: &str, key: String, life: Duration) -> Result<Credentials> {
    let cards = if_addrs::get_if_addrs().context("cannot list this PC's network cards")?;
    let addresses = cards.iter().map(if_addrs::Interface::ip).filter(IpAddr::is_ipv4);
    let names = [host_name(), "localhost".into()].into_iter();
    let mut hosts = vec![host.to_owned()];
    for other in names.chain(addresses.map(|address| address.to_string())) {
        if other.is_ascii() && !other.is_empty() && !hosts.contains(&other) {
            hosts.push(other);
        }
    }
    let name = format!("plantmesh node {}", node_name(uri));
    let made = x509::issue(&Subject { name, uri: uri.into(), hosts }, key, life)?;
    let text = x509::to_pem(&made.certificate) + &made.key_pem;
    private_file::write(&path(dir), text.as_bytes(), Existing::Replace)
        .with_context(|| format!("cannot write {}", path(dir).display()))?;
    Ok(made)
}

fn read(dir: &DataDir) -> Result<Option<Vec<u8>>> {
    match fs::read(path(dir)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path(dir).display())),
    }
}

fn path(dir: &DataDir) -> PathBuf {
    dir.path().join(FILE)
}
