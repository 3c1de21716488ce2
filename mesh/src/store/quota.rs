//! How much each prefix may hold, so that one program cannot fill every node's memory.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// An amount of keys, and of bytes in their names and values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub keys: u64,
    pub bytes: u64,
}

impl Quota {
    /// For a prefix that has none of its own.
    pub const DEFAULT: Quota = Quota { keys: 50_000, bytes: 8 << 20 };
    /// For all prefixes together. A snapshot, and a node's document, must fit one message.
    pub const TOTAL: Quota = Quota { keys: 200_000, bytes: 16 << 20 };

    pub(super) fn of(key: &str, value: Option<&bytes::Bytes>) -> Quota {
        let of = |value: &bytes::Bytes| Quota { keys: 1, bytes: (key.len() + value.len()) as u64 };
        value.map(of).unwrap_or_default()
    }

    pub(super) fn plus(self, other: Quota) -> Quota {
        let keys = self.keys.saturating_add(other.keys);
        Quota { keys, bytes: self.bytes.saturating_add(other.bytes) }
    }

    pub(super) fn minus(self, other: Quota) -> Quota {
        let keys = self.keys.saturating_sub(other.keys);
        Quota { keys, bytes: self.bytes.saturating_sub(other.bytes) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error(
    "{} at the quota of {} keys and {} bytes; delete some keys{}",
    match prefix.as_deref() {
        None => "the store as a whole is".to_owned(),
        Some("") => "the keys without a prefix are".to_owned(),
        Some(prefix) => format!("the keys under {prefix} are"),
    },
    quota.keys,
    quota.bytes,
    if prefix.is_some() { ", or raise it with `plantmesh kv quota`" } else { "" }
)]
pub struct QuotaExceeded {
    /// `None` for the total.
    pub prefix: Option<String>,
    pub quota: Quota,
}

/// What a quota applies to: the key up to and with its first slash, or nothing.
pub fn prefix_of(key: &str) -> &str {
    key.find('/').map_or("", |slash| &key[..=slash])
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub by_prefix: BTreeMap<String, Quota>,
    total: Quota,
}

impl Usage {
    pub(super) fn replace(&mut self, key: &str, old: Quota, new: Quota) {
        if old == new {
            return;
        }
        self.total = self.total.minus(old).plus(new);
        let used = self.by_prefix.entry(prefix_of(key).to_owned()).or_default();
        *used = used.minus(old).plus(new);
        if used.keys == 0 {
            self.by_prefix.remove(prefix_of(key));
        }
    }

    /// For `None`, the total.
    pub(super) fn of(&self, prefix: Option<&str>) -> Quota {
        prefix.map_or(self.total, |prefix| self.by_prefix.get(prefix).copied().unwrap_or_default())
    }
}

/// Whether `old` may become `new`. What does not grow always may.
pub(super) fn check(
    used: impl Fn(Option<&str>) -> Quota,
    quotas: &BTreeMap<String, Quota>,
    key: &str,
    (old, new): (Quota, Quota),
) -> Result<(), QuotaExceeded> {
    let own = quotas.get(prefix_of(key)).copied().unwrap_or(Quota::DEFAULT);
    for (prefix, quota) in [(Some(prefix_of(key)), own), (None, Quota::TOTAL)] {
        let after = used(prefix).minus(old).plus(new);
        if (new.keys > old.keys && after.keys > quota.keys)
            || (new.bytes > old.bytes && after.bytes > quota.bytes)
        {
            return Err(QuotaExceeded { prefix: prefix.map(str::to_owned), quota });
        }
    }
    Ok(())
}
