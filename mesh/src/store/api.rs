use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::eventual::visible;
use super::keyspace::{Condition, KeyCommand, Keyspace, Rejection};
use super::quota::prefix_of;
use super::{Eventual, KEY_BYTES_MAX, Quota, StoreError, Swap, VALUE_BYTES_MAX, Watch};
use crate::host::Lane;
use crate::links::Links;
use crate::quorum::{Command, Quorum, Reply};
use crate::{Peers, QuorumError};

/// Names of the mesh's own records, which are not in the store.
const RESERVED: [&str; 3] = ["lease/", "mesh/", "secret/"];
/// For the program that embeds the mesh. See [`Store::with_system_keys`].
const SYSTEM_PREFIX: &str = "system/";

/// A lease, and the fencing token that must still hold it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    pub lease: String,
    pub token: u64,
}

/// Keys and values that every node shares.
///
/// A strong key is linearizable on every node, and needs the quorum. An eventual key is read from
/// and written to this node alone, and converges. Either write is on disk when it returns.
#[derive(Clone)]
pub struct Store {
    pub(super) links: Arc<Links>,
    pub(super) quorum: Quorum,
    pub(super) eventual: Arc<Eventual>,
    pub(super) peers: tokio::sync::watch::Receiver<Arc<Peers>>,
    has_system_keys: bool,
}

/// Where a read is answered.
enum Route {
    Strong,
    Eventual,
    Switching,
}

impl Store {
    pub(crate) fn start(
        links: Arc<Links>,
        quorum: Quorum,
        eventual: Arc<Eventual>,
        peers: tokio::sync::watch::Receiver<Arc<Peers>>,
    ) -> Store {
        let store = Store { links, quorum, eventual, peers, has_system_keys: false };
        store.links.host.spawn(Lane::Background, store.clone().take_part_in_switches());
        store.links.host.spawn(Lane::Background, store.clone().end_stalled_switches());
        store
    }

    /// A handle that also reaches the keys under `system/`, which other handles refuse and hide.
    pub fn with_system_keys(&self) -> Store {
        Store { has_system_keys: true, ..self.clone() }
    }

    /// A strong key needs the quorum. An eventual one is read from this node's copy.
    pub async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        self.check(key, [])?;
        self.prepare_read(|keyspace| match keyspace.routing.mode.is_strong_key(key) {
            true => Route::Strong,
            false if keyspace.switches.freezes(key) => Route::Switching,
            false => Route::Eventual,
        })
        .await?;
        Ok(self.eventual.view(|index, keyspace| visible(index, keyspace, key).cloned()))
    }

    /// Needs the quorum if any key under `prefix` could be strong.
    pub async fn list(&self, prefix: &str) -> Result<BTreeMap<String, Bytes>, StoreError> {
        self.prepare_read(|keyspace| match &keyspace.switches.under_way {
            Some(switch)
                if switch.target.touches(prefix)
                    && !keyspace.routing.mode.is_strong_key(prefix) =>
            {
                Route::Switching
            }
            _ if keyspace.routing.mode.touches(prefix) => Route::Strong,
            _ => Route::Eventual,
        })
        .await?;
        Ok(self.list_local(prefix))
    }

    /// This node's copy, in which strong keys may be behind. It never waits.
    pub fn list_local(&self, prefix: &str) -> BTreeMap<String, Bytes> {
        self.list_here(prefix, || ())
    }

    /// Follows this node's copy, so it needs no quorum and may be a moment behind.
    pub fn watch(&self, prefix: &str) -> Watch {
        Watch::new(self.clone(), prefix.to_owned(), self.quorum.key_news())
    }

    /// Storing the value that the key already has writes nothing.
    pub async fn put(&self, key: &str, value: Bytes) -> Result<(), StoreError> {
        self.set(key, Some(value)).await
    }

    /// Deleting a key that is absent succeeds.
    pub async fn delete(&self, key: &str) -> Result<(), StoreError> {
        self.set(key, None).await
    }

    /// For strong keys only. `None` stands for an absent key.
    pub async fn compare_and_swap(
        &self,
        key: &str,
        expected: Option<Bytes>,
        value: Option<Bytes>,
    ) -> Result<Swap, StoreError> {
        self.check(key, [&expected, &value])?;
        match self.write_strong(key, value, Condition::ValueIs(expected)).await? {
            None => Ok(Swap::Won),
            Some(Rejection::Found(found)) => Ok(Swap::Lost { found }),
            Some(_) => Err(StoreError::NotStrong(key.to_owned())),
        }
    }

    /// For strong keys only: stores or, for `None`, deletes if the token still holds the lease.
    pub async fn set_fenced(
        &self,
        key: &str,
        value: Option<Bytes>,
        fence: Fence,
    ) -> Result<(), StoreError> {
        self.check(key, [&value])?;
        self.check(&fence.lease, []).or_else(|error| match error {
            StoreError::Reserved(_) => Ok(()),
            error => Err(error),
        })?;
        match self.write_strong(key, value, Condition::Holds(fence.clone())).await? {
            None => Ok(()),
            Some(Rejection::Fenced) => Err(StoreError::Fenced(fence)),
            Some(_) => Err(StoreError::NotStrong(key.to_owned())),
        }
    }

    /// What each prefix that is in use, or has a quota of its own, holds and may hold.
    pub fn quotas(&self) -> BTreeMap<String, (Quota, Quota)> {
        let mut used: BTreeMap<String, Quota> = BTreeMap::new();
        for (key, value) in self.list_local("") {
            let used = used.entry(prefix_of(&key).to_owned()).or_default();
            *used = used.plus(Quota::of(&key, Some(&value)));
        }
        let quotas = self.quorum.read(|state| state.keyspace.quotas.clone());
        quotas.keys().for_each(|prefix| _ = used.entry(prefix.clone()).or_default());
        let with_limit = |(prefix, used)| {
            let limit = quotas.get(&prefix).copied().unwrap_or(Quota::DEFAULT);
            (prefix, (used, limit))
        };
        used.into_iter().map(with_limit).collect()
    }

    /// `prefix` is a key's first part with its slash, such as `recipes/`, or empty for the keys
    /// that have none. [`Quota::TOTAL`] applies whatever this says.
    pub async fn set_quota(&self, prefix: &str, quota: Quota) -> Result<(), StoreError> {
        self.check(&format!("{prefix}."), [])?;
        if prefix_of(prefix) != prefix {
            return Err(StoreError::QuotaPrefix);
        }
        match self.commit(KeyCommand::SetQuota { prefix: prefix.to_owned(), quota }).await? {
            None => Ok(()),
            Some(_) => Err(StoreError::TooManyQuotas),
        }
    }

    async fn set(&self, key: &str, value: Option<Bytes>) -> Result<(), StoreError> {
        self.check(key, [&value])?;
        loop {
            if let Some(batch) = self.eventual.write(key, value.clone())? {
                let saved = self
                    .links
                    .host
                    .clock
                    .timeout(self.quorum.patience(), self.eventual.saved(batch));
                return saved.await.ok_or(StoreError::Unsaved);
            }
            let is_unchanged = |keyspace: &Keyspace| {
                keyspace.routing.mode.is_strong_key(key)
                    && keyspace.values.get(key) == value.as_ref()
            };
            // A read confirms that it would change nothing, and costs no sync.
            if self.keyspace(is_unchanged) {
                self.quorum.catch_up(self.quorum.patience()).await?;
                if self.keyspace(is_unchanged) {
                    return Ok(());
                }
            }
            if self.write_strong(key, value.clone(), Condition::Always).await?.is_none() {
                return Ok(());
            }
        }
    }

    /// A rejection is returned only for the condition, or for a key that is not strong.
    async fn write_strong(
        &self,
        key: &str,
        value: Option<Bytes>,
        condition: Condition,
    ) -> Result<Option<Rejection>, StoreError> {
        let is_strong = |keyspace: &Keyspace| keyspace.routing.mode.is_strong_key(key);
        self.await_switch(|keyspace| !is_strong(keyspace) && keyspace.switches.freezes(key))
            .await?;
        if !self.keyspace(is_strong) {
            return Ok(Some(Rejection::NotStrong));
        }
        match self.commit(KeyCommand::Write { key: key.to_owned(), value, condition }).await? {
            Some(Rejection::Quota(exceeded)) => Err(exceeded.into()),
            rejection => Ok(rejection),
        }
    }

    pub(super) async fn commit(
        &self,
        command: KeyCommand,
    ) -> Result<Option<Rejection>, QuorumError> {
        match self.quorum.commit(Command::Keys(command)).await? {
            Reply::Keys(result) => Ok(result.err()),
            _ => Err(QuorumError::Unknown),
        }
    }

    /// When this returns, the local copy is as fresh as the read needs.
    async fn prepare_read(&self, route: impl Fn(&Keyspace) -> Route) -> Result<(), StoreError> {
        self.await_switch(|keyspace| matches!(route(keyspace), Route::Switching)).await?;
        let is_enrolled = self.quorum.read(|state| state.roster.get(self.links.me).is_some());
        if matches!(self.keyspace(route), Route::Strong) || !is_enrolled {
            self.quorum.catch_up(self.quorum.patience()).await?;
        }
        Ok(())
    }

    async fn await_switch(&self, is_frozen: impl Fn(&Keyspace) -> bool) -> Result<(), StoreError> {
        let mut news = self.quorum.switch_news();
        let thawed = async { while self.keyspace(&is_frozen) && news.changed().await.is_ok() {} };
        self.links
            .host
            .clock
            .timeout(self.quorum.patience(), thawed)
            .await
            .ok_or(StoreError::Switching)
    }

    pub(super) fn keyspace<T>(&self, look: impl FnOnce(&Keyspace) -> T) -> T {
        self.quorum.read(|state| look(&state.keyspace))
    }

    /// Calls `meanwhile` at the instant that the result describes.
    pub(super) fn list_here(
        &self,
        prefix: &str,
        meanwhile: impl FnOnce(),
    ) -> BTreeMap<String, Bytes> {
        self.eventual.view(|index, keyspace| {
            meanwhile();
            let strong =
                keyspace.values.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
            let strong = strong.map(|(key, _)| key).take_while(|key| key.starts_with(prefix));
            let keys = strong.chain(index.live_under(prefix).map(|(key, _)| key));
            let shown = keys.filter(|key| self.shows(key));
            shown
                .filter_map(|key| Some((key.clone(), visible(index, keyspace, key)?.clone())))
                .collect()
        })
    }

    pub(super) fn shows(&self, key: &str) -> bool {
        self.has_system_keys || !key.starts_with(SYSTEM_PREFIX)
    }

    fn check<const N: usize>(
        &self,
        key: &str,
        values: [&Option<Bytes>; N],
    ) -> Result<(), StoreError> {
        if !(1..=KEY_BYTES_MAX).contains(&key.len()) || key.contains(char::is_control) {
            return Err(StoreError::Key);
        }
        let mut reserved =
            RESERVED.into_iter().chain((!self.has_system_keys).then_some(SYSTEM_PREFIX));
        if let Some(prefix) = reserved.find(|prefix| key.starts_with(prefix)) {
            return Err(StoreError::Reserved(prefix));
        }
        let mut sizes = values.into_iter().flatten().map(Bytes::len);
        sizes
            .find(|size| *size > VALUE_BYTES_MAX)
            .map_or(Ok(()), |size| Err(StoreError::ValueTooLarge(size)))
    }
}
