//! The mesh's state as one encrypted file.
//!
//! The file is the magic line, a format byte, a 16-byte salt, a 24-byte nonce, and the contents
//! under XChaCha20-Poly1305, with a key from the passphrase by Argon2id (19 MiB, two passes).

use std::collections::BTreeMap;

use argon2::{Algorithm, Argon2, Params, Version};
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use serde::{Deserialize, Serialize};

use crate::documents::Batch;
use crate::lease::LeaseTable;
use crate::secrets::SecretError;
use crate::store::keyspace::Keyspace;
use crate::{Host, Mesh, Timing, wire};

const MAGIC: &[u8] = b"plantmesh backup\n";
const FORMAT: u8 = 1;

/// Every key, secret and shared document of a mesh, and no node's identity.
pub struct Backup {
    pub(crate) timing: Timing,
    pub(crate) leases: LeaseTable,
    pub(crate) keyspace: Keyspace,
    pub(crate) secrets: BTreeMap<String, Vec<u8>>,
    pub(crate) documents: Batch,
}

/// Apart from [`Backup`], so that no caller can serialise one without encrypting it.
#[derive(Serialize, Deserialize)]
struct Contents(Timing, LeaseTable, Keyspace, BTreeMap<String, Vec<u8>>, Batch);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BackupError {
    #[error("this is not a plantmesh backup")]
    NotABackup,
    #[error(
        "the backup has format {0}, and this version reads only format {FORMAT}; use a newer plantmesh"
    )]
    NewerFormat(u8),
    #[error("the passphrase is wrong, or the backup is damaged")]
    Undecipherable,
}

impl Mesh {
    /// The state as this node has it. That is the latest if there is a quorum, and needs none.
    pub async fn backup(&self) -> Result<Backup, SecretError> {
        let _ = self.catch_up(self.parts.quorum.patience()).await;
        let timing = self.roster().borrow().timing();
        let leases = LeaseTable::clone(&self.leases().table().borrow());
        Ok(Backup {
            timing,
            leases,
            keyspace: self.parts.eventual.flattened(),
            secrets: self.secrets().export()?,
            documents: self.documents().shared_changes(),
        })
    }
}

impl Backup {
    /// Blocks for a few tens of milliseconds.
    pub fn encrypt(self, host: &Host, passphrase: &[u8]) -> Vec<u8> {
        let (salt, nonce): ([u8; 16], [u8; 24]) = (host.random_bytes(), host.random_bytes());
        let contents = wire::encode(&Contents(
            self.timing,
            self.leases,
            self.keyspace,
            self.secrets,
            self.documents,
        ));
        let header = [MAGIC, &[FORMAT], &salt, &nonce].concat();
        let payload = Payload { msg: &contents, aad: &header };
        let sealed = cipher(passphrase, &salt).encrypt(&nonce.into(), payload);
        [header, sealed.expect("the contents are far below the cipher's limit")].concat()
    }

    /// Replaces the timing that a mesh restored from it has.
    pub fn set_timing(&mut self, timing: Timing) {
        self.timing = timing;
    }

    /// Tells from a file's first bytes whether this version can read it, and returns the rest.
    pub fn check_format(file: &[u8]) -> Result<&[u8], BackupError> {
        let (format, rest) = file
            .strip_prefix(MAGIC)
            .and_then(<[u8]>::split_first)
            .ok_or(BackupError::NotABackup)?;
        if *format != FORMAT {
            return Err(BackupError::NewerFormat(*format));
        }
        Ok(rest)
    }

    /// Reads what [`encrypt`](Backup::encrypt) wrote, and blocks for as long.
    pub fn decrypt(file: &[u8], passphrase: &[u8]) -> Result<Backup, BackupError> {
        let rest = Backup::check_format(file)?;
        let open = || {
            let (salt, rest) = rest.split_first_chunk::<16>()?;
            let (nonce, sealed) = rest.split_first_chunk::<24>()?;
            let payload = Payload { msg: sealed, aad: &file[..file.len() - sealed.len()] };
            wire::decode(&cipher(passphrase, salt).decrypt(nonce.into(), payload).ok()?).ok()
        };
        let Contents(timing, leases, keyspace, secrets, documents) =
            open().ok_or(BackupError::Undecipherable)?;
        Ok(Backup { timing, leases, keyspace, secrets, documents })
    }
}

fn cipher(passphrase: &[u8], salt: &[u8; 16]) -> XChaCha20Poly1305 {
    let mut key = [0; 32];
    let params = Params::new(19 * 1024, 2, 1, None).expect("these are within Argon2's limits");
    let derived = Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
        .hash_password_into(passphrase, salt, &mut key);
    derived.expect("no passphrase has 4 GiB");
    XChaCha20Poly1305::new(&key.into())
}
