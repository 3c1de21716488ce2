//! Linearizable keys for the application.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Command, Quorum, QuorumError, Reply};

const KEY_BYTES_MAX: usize = 512;
const VALUE_BYTES_MAX: usize = 64 << 10;

/// How a compare-and-swap ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Swap {
    Won,
    Lost { found: Option<Bytes> },
}

/// Keys whose every read and write is confirmed by the quorum. `None` stands for an absent key.
#[derive(Clone)]
pub struct StrongKeys {
    pub(crate) quorum: Quorum,
    pub(crate) patience: Duration,
}

impl StrongKeys {
    pub async fn get(&self, key: &str) -> Result<Option<Bytes>, QuorumError> {
        self.quorum.catch_up(self.patience).await?;
        Ok(self.quorum.read(|state| state.keys.get(key).cloned()))
    }

    pub async fn set(&self, key: &str, value: Option<Bytes>) -> Result<(), QuorumError> {
        check_sizes(key, [&value])?;
        let command = Command::Set { key: key.to_owned(), value };
        self.quorum.commit(command, self.patience).await.map(drop)
    }

    pub async fn compare_and_swap(
        &self,
        key: &str,
        expected: Option<Bytes>,
        value: Option<Bytes>,
    ) -> Result<Swap, QuorumError> {
        check_sizes(key, [&expected, &value])?;
        let command = Command::Swap { key: key.to_owned(), expected, value };
        match self.quorum.commit(command, self.patience).await? {
            Reply::Swapped(swap) => Ok(swap),
            _ => Err(QuorumError::Unknown),
        }
    }
}

fn check_sizes<const N: usize>(key: &str, values: [&Option<Bytes>; N]) -> Result<(), QuorumError> {
    let values = values.into_iter().flatten().map(|value| ("value", value.len(), VALUE_BYTES_MAX));
    let mut sizes = values.chain([("key", key.len(), KEY_BYTES_MAX)]);
    match sizes.find(|(_, bytes, limit)| bytes > limit) {
        Some((what, bytes, limit)) => Err(QuorumError::TooLarge { what, bytes, limit }),
        None => Ok(()),
    }
}
