//! The files that async-opcua wants in place of values.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use opcua::crypto::{CertificateStore, X509};
use plantmesh_core::trust::{Certificate, Credentials};
use rustix::fs::{MemfdFlags, memfd_create};
use tempfile::TempDir;

/// A `pki_dir` for one client or server, which lasts until it is dropped.
///
/// The private key stays in memory: its file is a link that only this process can follow.
pub struct Folder {
    directory: TempDir,
    _key: File,
}

impl Folder {
    pub(super) fn new(parent: &Path, own: &Credentials) -> Result<Folder> {
        let make = || {
            DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
            let directory = TempDir::new_in(parent)?;
            let mut key = File::from(memfd_create("opcua-key", MemfdFlags::CLOEXEC)?);
            key.write_all(own.key_pem.as_bytes())?;
            for name in ["own", "private", "trusted", "rejected"] {
                fs::create_dir(directory.path().join(name))?;
            }
            let store = CertificateStore::new(directory.path());
            fs::write(store.own_certificate_path(), &own.certificate.der)?;
            symlink(format!("/proc/self/fd/{}", key.as_raw_fd()), store.own_private_key_path())?;
            std::io::Result::Ok(Folder { directory, _key: key })
        };
        make().with_context(|| format!("cannot write to {}; check the disk", parent.display()))
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Makes the library's own check pass this certificate, unless it also checks dates and names.
    pub fn pin(&self, certificate: &Certificate) -> Result<()> {
        let name = CertificateStore::cert_file_name(&X509::from_der(&certificate.der)?);
        let path = CertificateStore::new(self.path()).trusted_certs_dir().join(name);
        fs::write(&path, &certificate.der)
            .with_context(|| format!("cannot write to {}; check the disk", self.path().display()))
    }
}
