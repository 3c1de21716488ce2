//! The keys that `subscribe` reads a secured stream with.

use std::sync::Arc;

use anyhow::{Context, Result};
use plantmesh_pubsub::redundancy::{KeyError, KeyStore};
use plantmesh_pubsub::security::{Key, Policy};

#[derive(Default)]
pub enum Keys {
    #[default]
    None,
    /// It serves whatever token id a message names.
    One(Policy, Vec<u8>),
}

impl Keys {
    /// The length tells the policy. No error repeats the key.
    pub fn from_hex(text: &str) -> Result<Self> {
        let data = hex::decode(text.trim()).context("--key-data is not hex")?;
        let policy = Policy::ALL.into_iter().find(|policy| policy.key_data_bytes() == data.len());
        let policy = policy.with_context(|| {
            format!(
                "--key-data has {} bytes; join the signing key, the encrypting key and the key \
                 nonce, which makes 52 bytes for aes128-ctr and 68 for aes256-ctr",
                data.len()
            )
        })?;
        Ok(Self::One(policy, data))
    }
}

impl KeyStore for Keys {
    /// A subscriber seals nothing.
    fn current(&self, _: &str) -> Result<Arc<Key>, KeyError> {
        Err(KeyError::NoKeys)
    }

    fn key(&self, _: &str, token_id: u32) -> Result<Arc<Key>, KeyError> {
        let key = match self {
            Self::None => None,
            Self::One(policy, data) => Key::new(*policy, token_id, data).ok().map(Arc::new),
        };
        key.ok_or(KeyError::UnknownToken)
    }
}
