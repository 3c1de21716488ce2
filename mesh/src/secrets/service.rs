use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;

use super::ring::Sealed;
use super::vault::{RECORDS_MAX, Vault, VaultCommand, VaultReply};
use super::{Ring, SealingKey};
use crate::host::Lane;
use crate::links::Links;
use crate::quorum::{Command, Quorum, Reply};
use crate::{Peers, QuorumError, Roster};

const NAME_BYTES_MAX: usize = 64;
/// No user's secret has a slash in its name.
const SYSTEM_PREFIX: &str = "system/";
pub const SECRET_BYTES_MAX: usize = 8 << 10;

/// A secret in clear. It can be neither printed nor serialised.
pub struct Secret(pub(super) Vec<u8>, pub(super) [u8; 24]);

impl Secret {
    /// Changes whenever it is set or encrypted anew, and tells nothing of its value.
    pub fn version(&self) -> [u8; 24] {
        self.1
    }

    /// The bytes in clear. Keep them out of logs, files and replies.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}

/// What can be shown of the ring and its records, none of which is secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRingStatus {
    /// Counts up from 1 with each rotation.
    pub key_id: u32,
    /// The members that hold the ring, by name.
    pub holders: Vec<String>,
    pub secrets: Vec<SecretStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretStatus {
    pub name: String,
    pub key_id: u32,
    /// Whether it decrypts and verifies on this node.
    pub is_intact: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SecretError {
    #[error(
        "a secret's name must have 1 to {NAME_BYTES_MAX} letters, digits, dots, hyphens and underscores"
    )]
    Name,
    #[error("a secret must have 1 to {SECRET_BYTES_MAX} bytes")]
    Size,
    #[error("there is no secret named {0}; set it with `plantmesh secret set {0}`")]
    Absent(String),
    #[error("the secret {0} does not verify, and is not used; set it again, or delete it")]
    Damaged(String),
    #[error("the mesh holds its limit of {RECORDS_MAX} secrets; delete some")]
    Full,
    #[error("this node has not been given the key ring yet; start a node that has it")]
    NoRing,
    #[error(transparent)]
    Quorum(#[from] QuorumError),
}

/// The mesh's protected records.
#[derive(Clone)]
pub struct Secrets {
    pub(super) links: Arc<Links>,
    pub(super) quorum: Quorum,
    key: SealingKey,
    has_system_records: bool,
}

impl Secrets {
    pub(crate) fn start(
        links: Arc<Links>,
        quorum: Quorum,
        key: SealingKey,
        peers: watch::Receiver<Arc<Peers>>,
    ) -> Secrets {
        let secrets = Secrets { links, quorum, key, has_system_records: false };
        secrets.links.host.spawn(Lane::Background, secrets.clone().keep_ring(peers));
        secrets
    }

    /// A handle that also reaches the records under `system/`, which other handles refuse and hide.
    pub fn with_system_records(&self) -> Secrets {
        Secrets { has_system_records: true, ..self.clone() }
    }

    /// From this node's copy, so it needs no quorum.
    pub fn get(&self, name: &str) -> Result<Secret, SecretError> {
        self.check_name(name)?;
        let (sealed, ring) = self.quorum.read(|state| {
            (state.vault.records.get(name).cloned(), state.vault.rings.get(&self.links.me).cloned())
        });
        let sealed = sealed.ok_or_else(|| SecretError::Absent(name.to_owned()))?;
        let ring = ring.and_then(|ring| Ring::unwrap(&self.key, &ring));
        let value = ring.ok_or(SecretError::NoRing)?.open(name, &sealed);
        let value = value.ok_or_else(|| SecretError::Damaged(name.to_owned()))?;
        Ok(Secret(value, sealed.nonce))
    }

    pub fn status(&self) -> KeyRingStatus {
        let ((vault, ring), roster) = (self.open_vault(), self.links.roster.borrow().clone());
        let mut holders: Vec<String> = vault.rings.keys().map(|id| roster.name(*id)).collect();
        holders.sort();
        let shown = vault.records.iter().filter(|(name, _)| self.check_name(name).is_ok());
        let secrets = shown.map(|(name, sealed)| SecretStatus {
            name: name.clone(),
            key_id: sealed.key_id,
            is_intact: ring.as_ref().is_some_and(|ring| ring.open(name, sealed).is_some()),
        });
        KeyRingStatus { key_id: vault.key_id, holders, secrets: secrets.collect() }
    }

    /// Adds or replaces a secret. It needs the quorum.
    pub async fn set(&self, name: &str, value: &[u8]) -> Result<(), SecretError> {
        self.store(name, value, |name, record| VaultCommand::Set { name, record: Some(record) })
            .await
    }

    /// Leaves a secret that exists as it is, so that of two nodes that race, one wins.
    pub async fn set_if_absent(&self, name: &str, value: &[u8]) -> Result<(), SecretError> {
        self.store(name, value, |name, record| VaultCommand::Add { name, record }).await
    }

    /// It needs the quorum, and fails if there is no such secret.
    pub async fn delete(&self, name: &str) -> Result<(), SecretError> {
        self.check_name(name)?;
        match self.commit(VaultCommand::Set { name: name.to_owned(), record: None }).await? {
            VaultReply::Done => Ok(()),
            _ => Err(SecretError::Absent(name.to_owned())),
        }
    }

    /// Makes a new key, encrypts every record with it, and drops the old one, in one step.
    pub async fn rotate(&self) -> Result<(), SecretError> {
        self.update(|vault, ring| Some(self.rotation(vault, ring))).await
    }

    /// Every secret, for a backup, which must not leave one out unnoticed.
    pub(crate) fn export(&self) -> Result<BTreeMap<String, Vec<u8>>, SecretError> {
        let (vault, ring) = self.open_vault();
        let open = |(name, sealed): (&String, _)| {
            let value = ring.as_ref().ok_or(SecretError::NoRing)?.open(name, sealed);
            Ok((name.clone(), value.ok_or_else(|| SecretError::Damaged(name.clone()))?))
        };
        vault.records.iter().map(open).collect()
    }

    pub(super) fn check_name(&self, name: &str) -> Result<(), SecretError> {
        if self.has_system_records && name.starts_with(SYSTEM_PREFIX) {
            return Ok(());
        }
        check_name(name)
    }

    async fn store(
        &self,
        name: &str,
        value: &[u8],
        command: fn(String, Sealed) -> VaultCommand,
    ) -> Result<(), SecretError> {
        self.check_name(name)?;
        if !(1..=SECRET_BYTES_MAX).contains(&value.len()) {
            return Err(SecretError::Size);
        }
        self.update(|_, ring| {
            Some(command(name.to_owned(), ring.protect(&self.links.host, name, value)?))
        })
        .await
    }

    async fn update(
        &self,
        command: impl Fn(&Vault, Ring) -> Option<VaultCommand>,
    ) -> Result<(), SecretError> {
        let mut news = self.quorum.vault_news();
        loop {
            self.quorum.catch_up(self.quorum.patience()).await?;
            news.mark_unchanged();
            let (vault, ring) = self.open_vault();
            let Some(command) = ring.and_then(|ring| command(&vault, ring)) else {
                // A node that has just joined gets the ring within moments.
                let shared = self.links.host.clock.timeout(self.quorum.patience(), news.changed());
                let _ = shared.await.ok_or(SecretError::NoRing)?;
                continue;
            };
            match self.commit(command).await? {
                VaultReply::Stale => {}
                VaultReply::Full => return Err(SecretError::Full),
                VaultReply::Done | VaultReply::Absent => return Ok(()),
            }
        }
    }

    pub(super) async fn commit(&self, command: VaultCommand) -> Result<VaultReply, QuorumError> {
        match self.quorum.commit(Command::Vault(command)).await? {
            Reply::Vault(reply) => Ok(reply),
            _ => Err(QuorumError::Unknown),
        }
    }

    pub(super) fn open_vault(&self) -> (Vault, Option<Ring>) {
        let vault = self.quorum.read(|state| state.vault.clone());
        let ring = vault.rings.get(&self.links.me).and_then(|ring| Ring::unwrap(&self.key, ring));
        (vault, ring)
    }

    fn roster(&self) -> Roster {
        self.quorum.read(|state| state.roster.clone())
    }

    fn rotation(&self, vault: &Vault, ring: Ring) -> VaultCommand {
        VaultCommand::Rotate(vault.rotated(
            &self.links.host,
            ring,
            &self.roster(),
            &BTreeMap::new(),
        ))
    }

    /// Any holder of the ring gives it to newcomers, and replaces it when a node has left.
    async fn keep_ring(self, peers: watch::Receiver<Arc<Peers>>) {
        let (me, ttl, mut news) =
            (self.links.me, self.quorum.timing().ttl(), self.quorum.vault_news());
        let has_work = || {
            self.quorum.read(|state| {
                let is_missing =
                    state.roster.members().any(|m| !state.vault.rings.contains_key(&m.id()));
                state.vault.rings.contains_key(&me) && (state.vault.is_exposed || is_missing)
            })
        };
        loop {
            if !has_work() {
                match news.changed().await {
                    Ok(()) => continue,
                    Err(_) => return,
                }
            }
            // Holders take turns, so that as a rule only one does the work.
            let holders =
                self.quorum.read(|state| Vec::from_iter(state.vault.rings.keys().copied()));
            let ahead = holders
                .iter()
                .filter(|id| **id < me && peers.borrow().boot(**id).is_some())
                .count();
            self.links.host.clock.sleep(ttl * ahead as u32).await;
            if has_work() && !matches!(self.mend_ring().await, Some(VaultReply::Done)) {
                self.links.host.clock.sleep(ttl).await;
            }
        }
    }

    async fn mend_ring(&self) -> Option<VaultReply> {
        let ((vault, ring), roster) = (self.open_vault(), self.roster());
        let ring = ring?;
        if vault.is_exposed {
            tracing::info!("rotating the key ring, because a node has left");
            return self.commit(self.rotation(&vault, ring)).await.ok();
        }
        let lacking = roster.members().filter(|member| !vault.rings.contains_key(&member.id()));
        let rings =
            lacking.filter_map(|m| Some((m.id(), ring.wrap_for(&self.links.host, m.sealing)?)));
        self.commit(VaultCommand::Share { key_id: vault.key_id, rings: rings.collect() }).await.ok()
    }
}

/// Whether a secret may have this name.
pub fn check_name(name: &str) -> Result<(), SecretError> {
    let is_allowed = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let is_valid = (1..=NAME_BYTES_MAX).contains(&name.len()) && name.chars().all(is_allowed);
    is_valid.then_some(()).ok_or(SecretError::Name)
}
