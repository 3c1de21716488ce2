//! Protected records that several nodes keep up: they are watched, and changed by compare-and-swap.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::vault::{VaultCommand, VaultReply};
use super::{Secret, SecretError, Secrets};

const SWAPPED_BYTES_MAX: usize = 512 << 10;

/// One part of a [`swap`](Secrets::swap). It has no `Debug`, so that it cannot reach a log.
pub struct Replacement {
    pub name: String,
    /// The [version](Secret::version) that the record must have, or `None` if it must be absent.
    pub expected: Option<[u8; 24]>,
    /// `None` deletes it.
    pub value: Option<Vec<u8>>,
}

/// What was written in an earlier era may be known outside the mesh.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Era {
    /// Rises with each recovery, and each restored backup.
    pub generation: u64,
    /// Rises when a node is removed, but is zero until the ring that it knows has been replaced.
    pub departure: u64,
}

impl Secrets {
    /// Fires when this node's copy of the records, or the [`era`](Secrets::era), may have changed.
    pub fn watch(&self) -> watch::Receiver<()> {
        self.quorum.vault_news()
    }

    /// The records whose names start so, as this node's copy has them at one instant. One that does
    /// not verify is empty, so that it can be replaced.
    pub fn list(&self, prefix: &str) -> Result<BTreeMap<String, Secret>, SecretError> {
        let is_wanted = |name: &str| name.starts_with(prefix) && self.check_name(name).is_ok();
        if !self.quorum.read(|state| state.vault.records.keys().any(|name| is_wanted(name))) {
            return Ok(BTreeMap::new());
        }
        let (vault, ring) = self.open_vault();
        let ring = ring.ok_or(SecretError::NoRing)?;
        let wanted = vault.records.into_iter().filter(|(name, _)| is_wanted(name));
        let opened = wanted.map(|(name, sealed)| {
            let value = ring.open(&name, &sealed).unwrap_or_default();
            (name, Secret(value, sealed.nonce))
        });
        Ok(opened.collect())
    }

    /// Makes all of the replacements or, if any record is not as expected, none. Says whether it
    /// made them. It needs the quorum.
    pub async fn swap(&self, replacements: &[Replacement]) -> Result<bool, SecretError> {
        let ring = self.open_vault().1.ok_or(SecretError::NoRing)?;
        let seal = |Replacement { name, expected, value }: &Replacement| {
            self.check_name(name)?;
            let sealed = value.as_ref().map(|value| match value.len() {
                1..=SWAPPED_BYTES_MAX => {
                    ring.protect(&self.links.host, name, value).ok_or(SecretError::NoRing)
                }
                _ => Err(SecretError::Size),
            });
            Ok((name.clone(), (*expected, sealed.transpose()?)))
        };
        let sealed = replacements.iter().map(seal).collect::<Result<_, SecretError>>()?;
        match self.commit(VaultCommand::Swap(sealed)).await? {
            VaultReply::Done => Ok(true),
            VaultReply::Full => Err(SecretError::Full),
            VaultReply::Stale | VaultReply::Absent => Ok(false),
        }
    }

    /// That of what is written now.
    pub fn era(&self) -> Era {
        self.quorum.read(|state| Era {
            generation: state.leases.generation(),
            departure: if state.vault.is_exposed { 0 } else { state.roster.last_departure() },
        })
    }

    /// After this, a restart finds the records that this node has now, even without a quorum.
    pub async fn save(&self) {
        self.quorum.save_progress().await;
    }
}
