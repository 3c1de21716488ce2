//! Carries the tag tables' changes to monitored items.
//!
//! Only a deployment, or a source that comes or goes, makes it visit items that have not changed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use opcua::server::{CreateMonitoredItem, MonitoredItemHandle, Subscription, SubscriptionCache};
use opcua::types::{DataValue, NodeId, StatusCode};
use parking_lot::Mutex;
use plantmesh_core::catalog::Catalog;
use plantmesh_core::tags::SourceTags;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use super::place::Place;
use super::sessions::{Owners, Sessions};
use super::{range, value};
use crate::server::limits::{ITEMS_MAX, SAMPLING_MAX};

/// How often to look for subscriptions that have expired, which the library does not announce.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub struct Monitor {
    items: Mutex<Items>,
    wake: Arc<Notify>,
}

/// Their ids are unique on the whole server.
#[derive(Default)]
struct Items {
    by_id: HashMap<u32, Item>,
    /// By the table's address.
    feeds: HashMap<usize, Feed>,
    /// Those that wait for the end of their sampling interval.
    due: BTreeSet<(Instant, u32)>,
    subscriptions: HashSet<u32>,
}

/// A table that is being followed.
struct Feed {
    table: Arc<SourceTags>,
    /// Tag index and item id.
    watchers: BTreeSet<(usize, u32)>,
}

struct Item {
    node: NodeId,
    subscription: u32,
    /// `None` while the plant has no such tag.
    slot: Option<(Arc<SourceTags>, usize)>,
    /// The table's position at its last sample. Earlier changes are no news to it.
    position: u64,
    /// Negated if it is at least the subscription's publishing interval.
    sampling_ms: f64,
    /// That of a ModifyMonitoredItems which the library has yet to allow.
    proposed_ms: f64,
    sampled_at: Instant,
    sampled_status: StatusCode,
    due_at: Option<Instant>,
}

impl Monitor {
    pub fn start(
        mut catalog: watch::Receiver<Arc<Catalog>>,
        sessions: Arc<Sessions>,
        cache: Arc<SubscriptionCache>,
    ) -> Arc<Self> {
        let monitor = Arc::new(Self { items: Mutex::default(), wake: Arc::default() });
        let this = monitor.clone();
        tokio::spawn(async move {
            loop {
                let next = this.items.lock().deliver(&sessions.owners(&cache));
                // A busy table must leave the thread time to send.
                tokio::task::yield_now().await;
                tokio::select! {
                    biased;
                    Ok(()) = catalog.changed() => {
                        let catalog = catalog.borrow_and_update().clone();
                        this.items.lock().rebind(&catalog, &this.wake);
                    }
                    () = this.wake.notified() => {}
                    () = sleep_until(next) => {}
                }
            }
        });
        monitor
    }

    /// Returns the item's first value. The library adds the item before our task runs again.
    pub fn add(
        &self,
        catalog: &Catalog,
        request: &CreateMonitoredItem,
        sampling_ms: f64,
    ) -> Result<DataValue, StatusCode> {
        let (node, handle) = (request.item_to_monitor().node_id.clone(), request.handle());
        let (table, index) = match Place::find(catalog, &node) {
            Some(Place::Tag(entry, index)) => entry.locate(index),
            Some(_) => return Err(StatusCode::BadAttributeIdInvalid),
            None => return Err(StatusCode::BadNodeIdUnknown),
        };
        let mut items = self.items.lock();
        if items.by_id.len() >= ITEMS_MAX {
            return Err(StatusCode::BadTooManyMonitoredItems);
        }
        items.watch(table, index, handle.monitored_item_id, &self.wake);
        let (data, position) = value::sample(table, index);
        let sampled_status = data.status();
        let item = Item {
            node,
            subscription: handle.subscription_id,
            slot: Some((table.clone(), index)),
            position,
            sampling_ms,
            proposed_ms: sampling_ms,
            sampled_at: Instant::now(),
            sampled_status,
            due_at: None,
        };
        items.by_id.insert(handle.monitored_item_id, item);
        items.subscriptions.insert(handle.subscription_id);
        Ok(range::sliceable(data, &request.item_to_monitor().index_range))
    }

    /// Returns whether the item is one of ours.
    pub fn propose_sampling(&self, id: u32, sampling_ms: f64) -> bool {
        self.items.lock().by_id.get_mut(&id).map(|item| item.proposed_ms = sampling_ms).is_some()
    }

    pub fn adopt_sampling(&self, handle: MonitoredItemHandle) {
        if let Some(item) = self.items.lock().by_id.get_mut(&handle.monitored_item_id) {
            item.sampling_ms = item.proposed_ms;
        }
        self.sample_soon(handle);
    }

    pub fn sample_soon(&self, handle: MonitoredItemHandle) {
        self.items.lock().schedule(handle.monitored_item_id, Instant::now());
        self.wake.notify_one();
    }

    pub fn remove(&self, handle: MonitoredItemHandle) {
        let mut items = self.items.lock();
        // The library also passes on ids that were not the caller's to delete.
        let item = items.by_id.get(&handle.monitored_item_id);
        if item.is_some_and(|item| item.subscription == handle.subscription_id) {
            items.remove(handle.monitored_item_id);
        }
    }
}

impl Items {
    /// Returns when to look again, at the latest.
    fn deliver(&mut self, owners: &Owners) -> Instant {
        self.sweep(owners);
        let now = Instant::now();
        let mut next = now + SWEEP_INTERVAL;
        let Self { by_id, feeds, due, .. } = self;
        for Feed { table, watchers } in feeds.values() {
            // Asked first, since asking may be what ends the connection.
            next = table.patience().map_or(next, |patience| next.min(now + patience));
            let changes = table.take_changes();
            if changes.is_wholesale {
                for (_, id) in watchers {
                    by_id.entry(*id).and_modify(|item| item.sample(*id, owners, now));
                }
            }
            for ((index, data), position) in changes.values.iter().zip(changes.position..) {
                let mut converted = None;
                for (_, id) in watchers.range((*index, 0)..=(*index, u32::MAX)) {
                    let Some(item) = by_id.get_mut(id) else { continue };
                    if position < item.position {
                        continue;
                    }
                    // A change of status is never held back.
                    let is_routine = item.sampled_status.bits() == data.status.0;
                    let at = item.next_sample_at(table, owners);
                    if is_routine && item.due_at.is_some() {
                        continue;
                    } else if is_routine && at > now {
                        due.insert((*item.due_at.insert(at), *id));
                    } else {
                        let data = converted.get_or_insert_with(|| value::convert(data)).clone();
                        item.send(*id, data, owners, now);
                    }
                }
            }
        }
        while let Some(&(at, id)) = due.first().filter(|(at, _)| *at <= now) {
            due.pop_first();
            by_id.entry(id).and_modify(|item| {
                item.due_at = None;
                item.sample(id, owners, at);
            });
        }
        due.first().map_or(next, |(at, _)| next.min(*at))
    }

    fn sweep(&mut self, owners: &Owners) {
        if self.subscriptions.extract_if(|id| !owners.contains_key(id)).count() > 0 {
            let ended = self.by_id.iter().filter(|(_, it)| !owners.contains_key(&it.subscription));
            for id in Vec::from_iter(ended.map(|(id, _)| *id)) {
                self.remove(id);
            }
        }
    }

    fn rebind(&mut self, catalog: &Catalog, wake: &Arc<Notify>) {
        let now = Instant::now();
        for id in Vec::from_iter(self.by_id.keys().copied()) {
            let Some(item) = self.by_id.get_mut(&id) else { continue };
            let new = match Place::find(catalog, &item.node) {
                Some(Place::Tag(entry, index)) => Some(entry.locate(index)),
                _ => None,
            };
            let old = item.slot.as_ref().map(|(table, _)| address(table));
            if old == new.map(|(table, _)| address(table)) {
                continue;
            }
            let slot = new.map(|(table, index)| (table.clone(), index));
            // It takes nothing from the new table's journal before it has sampled that table.
            item.position = u64::MAX;
            if let Some((table, index)) = std::mem::replace(&mut item.slot, slot) {
                self.unwatch(&table, index, id);
            }
            if let Some((table, index)) = new {
                self.watch(table, index, id, wake);
            }
            self.schedule(id, now);
        }
    }

    fn schedule(&mut self, id: u32, at: Instant) {
        let Some(item) = self.by_id.get_mut(&id) else { return };
        if let Some(earlier_plan) = item.due_at.replace(at) {
            self.due.remove(&(earlier_plan, id));
        }
        self.due.insert((at, id));
    }

    fn remove(&mut self, id: u32) {
        let Some(item) = self.by_id.remove(&id) else { return };
        if let Some(at) = item.due_at {
            self.due.remove(&(at, id));
        }
        if let Some((table, index)) = item.slot {
            self.unwatch(&table, index, id);
        }
    }

    fn watch(&mut self, table: &Arc<SourceTags>, index: usize, id: u32, wake: &Arc<Notify>) {
        let feed = self.feeds.entry(address(table)).or_insert_with(|| {
            table.follow(Some(wake.clone()));
            // The task must learn of this table's patience.
            wake.notify_one();
            Feed { table: table.clone(), watchers: BTreeSet::new() }
        });
        feed.watchers.insert((index, id));
    }

    fn unwatch(&mut self, table: &Arc<SourceTags>, index: usize, id: u32) {
        let Some(feed) = self.feeds.get_mut(&address(table)) else { return };
        feed.watchers.remove(&(index, id));
        if feed.watchers.is_empty() {
            table.follow(None);
            self.feeds.remove(&address(table));
        }
    }
}

impl Item {
    /// An item that samples as fast as the source takes every change, though they come in bursts.
    fn next_sample_at(&self, table: &SourceTags, owners: &Owners) -> Instant {
        let own = Duration::try_from_secs_f64(self.sampling_ms.abs() / 1e3).unwrap_or(SAMPLING_MAX);
        let publishing = match self.sampling_ms {
            ..0.0 => with_subscription(owners, self.subscription, |it| it.publishing_interval()),
            _ => None,
        };
        match own.max(publishing.unwrap_or_default()).min(SAMPLING_MAX) {
            interval if interval > table.source().sampling => self.sampled_at + interval,
            _ => self.sampled_at,
        }
    }

    fn sample(&mut self, id: u32, owners: &Owners, now: Instant) {
        let data;
        (data, self.position) = match &self.slot {
            Some((table, index)) => value::sample(table, *index),
            None => (value::status_only(StatusCode::BadNodeIdUnknown), 0),
        };
        self.send(id, data, owners, now);
    }

    fn send(&mut self, id: u32, data: DataValue, owners: &Owners, now: Instant) {
        (self.sampled_at, self.sampled_status) = (now, data.status());
        with_subscription(owners, self.subscription, |subscription| {
            let Some(item) = subscription.get(&id) else { return };
            let data = range::sliceable(data, &item.item_to_monitor().index_range);
            let now = data.server_timestamp.unwrap_or_default();
            subscription.notify_data_value(&id, data, &now);
        });
    }
}

fn with_subscription<T>(
    owners: &Owners,
    id: u32,
    act: impl FnOnce(&mut Subscription) -> T,
) -> Option<T> {
    owners.get(&id)?.lock().get_mut(id).map(act)
}

fn address(table: &Arc<SourceTags>) -> usize {
    Arc::as_ptr(table).addr()
}
