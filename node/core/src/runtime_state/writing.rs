//! The background tasks that carry states and checkpoints to and from the other nodes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use plantmesh_mesh::store::{Change, Fence, StoreError};
use plantmesh_pubsub::redundancy::UNFENCED;

use super::{Book, CHECKPOINTS, PREFIX, RuntimeState, STATES, STORED_MAX, Write, checkpoints};
use crate::plant::Redundancy;

/// Changes that come faster than this share one write.
const PAUSE: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Strong writes share the quorum with leases and reservations, which must not queue behind them.
const STRONG_WRITES_MAX: usize = 16;
const EVENTUAL_WRITES_MAX: usize = 1024;

impl RuntimeState {
    pub(super) async fn follow_store(self: Arc<Self>) {
        let mut watch = self.store.watch(PREFIX);
        loop {
            let Change { key, value } = watch.next().await;
            let book = &mut *self.book.lock();
            if let Some(&(token, state)) = book.own.get(&key)
                && value.as_deref().and_then(super::parse_state) != Some(state)
            {
                let repair = Write::Repair { value: state.to_string().into(), token };
                book.unwritten.entry(key.clone()).or_insert(repair);
                self.has_keys_to_write.notify_one();
            }
            match value {
                Some(value) => book.stored.insert(key, value),
                None => book.stored.remove(&key),
            };
        }
    }

    pub(super) async fn follow_documents(self: Arc<Self>) {
        let (documents, mut roster) = (self.mesh.documents(), self.mesh.roster());
        loop {
            let members = roster.borrow_and_update().clone();
            let shelves = checkpoints::peers_shelves(&self.mesh, &members);
            let mut news = Vec::from_iter(shelves.iter().map(|shelf| documents.watch(shelf)));
            let newest = shelves.iter().filter_map(|shelf| Some(documents.read_newest(shelf)?.1));
            let newest = Vec::from_iter(newest);
            self.book.lock().peers_documents = newest;
            let any_news =
                async { select_all(news.iter_mut().map(|it| Box::pin(it.changed()))).await.0 };
            tokio::select! {
                biased;
                Ok(()) = roster.changed() => {}
                Ok(()) = any_news, if !shelves.is_empty() => {}
                else => return,
            }
        }
    }

    pub(super) async fn write_document(self: Arc<Self>) {
        loop {
            self.has_entries_to_write.notified().await;
            let change = self.book.lock().document.take_change();
            change.into_iter().for_each(|change| checkpoints::write(&self.mesh, change));
            self.mesh.host().clock.sleep(PAUSE).await;
        }
    }

    pub(super) async fn write_keys(self: Arc<Self>) {
        let clock = &self.mesh.host().clock;
        loop {
            self.has_keys_to_write.notified().await;
            clock.sleep(PAUSE).await;
            // In rounds, so that a checkpoint that keeps changing holds no other key up.
            let mut round = Vec::from_iter(self.book.lock().unwritten.keys().cloned()).into_iter();
            while round.len() > 0 {
                let batch = self.take_batch(&mut round);
                let writes =
                    batch.iter().map(|(key, write, fence)| self.write(key, write, fence.clone()));
                let results = join_all(writes).await;
                let failed = batch
                    .into_iter()
                    .zip(results)
                    .filter(|(_, it)| it.as_ref().is_err_and(may_pass));
                let failed = Vec::from_iter(failed);
                if !failed.is_empty() {
                    for ((key, write, _), _) in failed {
                        self.book.lock().unwritten.entry(key).or_insert(write);
                    }
                    self.has_keys_to_write.notify_one();
                    clock.sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    /// The next writes that would change something, and that this node is entitled to.
    fn take_batch(
        &self,
        keys: &mut impl Iterator<Item = String>,
    ) -> Vec<(String, Write, Option<Fence>)> {
        let (leases, mode) = (self.mesh.leases(), self.store.mode());
        let table = leases.table().borrow().clone();
        let held = BTreeMap::from_iter(table.leases().map(|(key, lease)| (lease.token, key)));
        let (mut batch, mut strong) = (Vec::new(), 0);
        while strong < STRONG_WRITES_MAX && batch.len() < EVENTUAL_WRITES_MAX {
            let Some(key) = keys.next() else { break };
            let mut book = self.book.lock();
            let Some(write) = book.unwritten.remove(&key) else { continue };
            let stored = book.stored.get(&key);
            let fence = match &write {
                Write::Delete if stored.is_none() => continue,
                Write::Delete => None,
                Write::Set { value, .. } | Write::Repair { value, .. }
                    if stored == Some(value)
                        || stored.is_none() && book.stored.len() + batch.len() >= STORED_MAX =>
                {
                    continue;
                }
                Write::Set { token: UNFENCED, .. } | Write::Repair { token: UNFENCED, .. } => {
                    match self.runs_alone(&book, &key) {
                        true => None,
                        false => continue,
                    }
                }
                Write::Set { token, .. } | Write::Repair { token, .. } => {
                    let Some(lease) = held.get(token) else { continue };
                    Some(Fence { lease: lease.to_string(), token: *token })
                }
            };
            strong += usize::from(mode.is_strong_key(&key));
            batch.push((key, write, fence));
        }
        batch
    }

    fn runs_alone(&self, book: &Book, key: &str) -> bool {
        let name = key.strip_prefix(STATES).and_then(|rest| rest.split('@').next());
        name.and_then(|name| book.components.get(name)).is_some_and(|component| {
            component.mode == Redundancy::None
                && component.node.as_ref().is_none_or(|node| *node == self.mesh.me().profile.name)
        })
    }

    async fn write(
        &self,
        key: &str,
        write: &Write,
        fence: Option<Fence>,
    ) -> Result<(), StoreError> {
        let is_strong = self.store.is_strong_key(key);
        match (write, fence) {
            (Write::Delete, _) => self.store.delete(key).await,
            (Write::Repair { .. }, Some(Fence { lease, token }))
                if self.mesh.leases().acting_token(&lease) != Some(token) =>
            {
                Err(StoreError::Busy)
            }
            (Write::Set { value, .. } | Write::Repair { value, .. }, fence) => match fence {
                Some(fence) if is_strong => {
                    self.store.set_fenced(key, Some(value.clone()), fence).await
                }
                // The key has just become eventual, and a checkpoint then stays off the disk.
                _ if key.starts_with(CHECKPOINTS) => Ok(()),
                _ => self.store.put(key, value.clone()).await,
            },
        }
    }
}

/// Whether it is worth trying again.
fn may_pass(error: &StoreError) -> bool {
    use StoreError::*;
    matches!(error, Quorum(_) | Switching | NotStrong(_) | NotCaughtUp | Busy | Unsaved)
}
