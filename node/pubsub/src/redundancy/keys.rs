use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::lock;
use crate::security::Key;

/// Why a [`KeyStore`] has no key to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// The security group is unknown, or its keys have not arrived.
    #[error("its security group has no keys yet")]
    NoKeys,
    /// The key is too old, too far ahead or invalidated.
    #[error("its security group has no key with that token id")]
    UnknownToken,
    /// No newer key has come in time.
    #[error("the key of its security group has expired, and no new one has come")]
    Expired,
}

/// The keys of each security group. It is asked for every message, so it never waits and does not
/// allocate.
pub trait KeyStore: Send + Sync {
    /// The key that publishers use now.
    fn current(&self, security_group: &str) -> Result<Arc<Key>, KeyError>;

    /// The past, current or future key that a message names.
    fn key(&self, security_group: &str, token_id: u32) -> Result<Arc<Key>, KeyError>;
}

/// A [`KeyStore`] in this process's memory. The application supplies the keys, and rotates them.
#[derive(Debug, Default)]
pub struct LocalKeyStore(Mutex<BTreeMap<String, GroupKeys>>);

#[derive(Debug)]
struct GroupKeys {
    current: Arc<Key>,
    others: Vec<Arc<Key>>,
}

impl LocalKeyStore {
    /// Replaces a group's keys. `others` are the past and future ones that readers accept too.
    pub fn set(&self, security_group: &str, current: Key, others: impl IntoIterator<Item = Key>) {
        let (current, others) = (Arc::new(current), others.into_iter().map(Arc::new).collect());
        lock(&self.0).insert(security_group.to_owned(), GroupKeys { current, others });
    }

    /// Forgets a group's keys, which stops its writers and readers.
    pub fn remove(&self, security_group: &str) {
        lock(&self.0).remove(security_group);
    }
}

impl KeyStore for LocalKeyStore {
    fn current(&self, security_group: &str) -> Result<Arc<Key>, KeyError> {
        Ok(lock(&self.0).get(security_group).ok_or(KeyError::NoKeys)?.current.clone())
    }

    fn key(&self, security_group: &str, token_id: u32) -> Result<Arc<Key>, KeyError> {
        let groups = lock(&self.0);
        let GroupKeys { current, others } = groups.get(security_group).ok_or(KeyError::NoKeys)?;
        let mut keys = std::iter::once(current).chain(others);
        keys.find(|key| key.token_id() == token_id).cloned().ok_or(KeyError::UnknownToken)
    }
}
