//! The files that async-opcua's server wants in place of values.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use opcua::crypto::{CertificateStore, X509};
use plantmesh_core::trust::{Certificate, Credentials};

use crate::data_dir::DataDir;
use crate::private_file::{self, Existing};

/// In the data directory. Each start makes it anew.
const NAME: &str = "pki.tmp";

/// The server's `pki_dir`, which only its owner can enter.
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(dir: &DataDir, own: &Credentials) -> Result<Folder> {
        let folder = Folder(dir.path().join(NAME));
        let _ = fs::remove_dir_all(folder.path());
        let store = folder.store();
        let make = || {
            DirBuilder::new().mode(0o700).create(folder.path())?;
            for name in ["own", "private", "trusted", "rejected"] {
                fs::create_dir(folder.path().join(name))?;
            }
            fs::write(store.own_certificate_path(), &own.certificate.der)?;
            // The library reads it again for each connection.
            private_file::write(
                &store.own_private_key_path(),
                own.key_pem.as_bytes(),
                Existing::Keep,
            )
        };
        make().with_context(|| folder.failure())?;
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Keeps the library from saving each certificate that it refuses. Call it once the server is
    /// built, since that wants a directory where this leaves a file.
    pub fn seal(&self) -> Result<()> {
        let rejected = self.store().rejected_certs_dir();
        let replaced = fs::remove_dir(&rejected).and_then(|()| fs::write(&rejected, ""));
        replaced.with_context(|| self.failure())
    }

    /// Makes the library's own check pass this certificate.
    pub fn pin(&self, certificate: &Certificate) -> Result<()> {
        fs::write(self.pin_path(certificate)?, &certificate.der).with_context(|| self.failure())
    }

    pub fn unpin(&self, certificate: &Certificate) {
        let _ = self.pin_path(certificate).map(fs::remove_file);
    }

    fn pin_path(&self, certificate: &Certificate) -> Result<PathBuf> {
        let name = CertificateStore::cert_file_name(&X509::from_der(&certificate.der)?);
        Ok(self.store().trusted_certs_dir().join(name))
    }

    fn store(&self) -> CertificateStore {
        CertificateStore::new(self.path())
    }

    fn failure(&self) -> String {
        format!("cannot write to {} (check the disk)", self.path().display())
    }
}
