//! The keys that `subscribe` reads a secured stream with.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use plantmesh_pubsub::redundancy::{KeyError, KeyStore};
use plantmesh_pubsub::security::{Key, Policy};

use crate::admin::client::Client;

/// Each fetch is audited, and anyone can send a message with an unknown token id. So the pause
/// between fetches doubles for as long as they bring nothing new.
const PAUSE_MIN: Duration = Duration::from_millis(250);
const PAUSE_MAX: Duration = Duration::from_secs(300);

#[derive(Default)]
pub enum Keys {
    #[default]
    None,
    /// It serves whatever token id a message names.
    One(Policy, Vec<u8>),
    OfNode(Box<NodeKeys>),
}

/// The keys of a security group, as the running node exports them.
pub struct NodeKeys {
    client: Client,
    security_group: String,
    held: BTreeMap<u32, Arc<Key>>,
    fetched_at: Instant,
    pause: Duration,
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

    pub fn from_node(client: Client, security_group: String) -> Result<Self> {
        let held = fetch(&client, &security_group)?;
        let (fetched_at, pause) = (Instant::now(), PAUSE_MIN);
        Ok(Self::OfNode(NodeKeys { client, security_group, held, fetched_at, pause }.into()))
    }

    /// Asks the node again if it did not give the key of this token, unless it was just asked.
    pub fn catch_up_with(&mut self, token_id: u32) -> Result<()> {
        if let Self::OfNode(keys) = self
            && !keys.held.contains_key(&token_id)
            && keys.fetched_at.elapsed() >= keys.pause
        {
            let fetched = fetch(&keys.client, &keys.security_group);
            let is_news = fetched.as_ref().is_ok_and(|held| held.contains_key(&token_id));
            keys.pause = if is_news { PAUSE_MIN } else { PAUSE_MAX.min(2 * keys.pause) };
            keys.fetched_at = Instant::now();
            keys.held = fetched?;
        }
        Ok(())
    }
}

fn fetch(client: &Client, security_group: &str) -> Result<BTreeMap<u32, Arc<Key>>> {
    let exported = client.export_group_keys(security_group)?;
    let keys = exported.keys.iter().map(|key| {
        let data = hex::decode(&key.key_data)?;
        Ok((key.token, Key::new(exported.policy, key.token, &data)?.into()))
    });
    keys.collect()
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
            Self::OfNode(keys) => keys.held.get(&token_id).cloned(),
        };
        key.ok_or(KeyError::UnknownToken)
    }
}
