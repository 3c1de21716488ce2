//! Redundant subscribers: every hot replica receives, and the holder of a group's lease dispatches.

mod backlog;
mod dispatch;
mod feed;
mod group;
mod handover;
mod inlet;
mod message;
mod progress;
mod report;
mod routes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{AbortHandle, abortable};
use parking_lot::Mutex;
use plantmesh_mesh::Mesh;
use plantmesh_mesh::host::{Lane, Mono};
use plantmesh_pubsub::redundancy::{ActivationCoordinator, KeyStore, RuntimeStateStore};
use tokio::sync::{Notify, watch};

use self::feed::Feed;
use self::group::Group;
use self::inlet::{Address, Hearing, Inlet};
pub use self::message::Received;
pub use self::report::ReaderStatus;
use self::routes::Routes;
use crate::Node;
use crate::plant::{Plant, Redundancy};
use crate::ports::Ports;
use crate::publishing::Coordinator;
use crate::tags::SourceTags;

/// How often checkpoints are written and read. A takeover repeats the messages of about this time.
const REVIEW_PERIOD: Duration = Duration::from_millis(100);
/// How often other nodes learn of counters that keep changing.
const COUNTERS_PERIOD: Duration = Duration::from_secs(2);
const BACKLOG_BYTES_MAX: usize = 32 << 20;
/// The readers of a node have equal shares of this.
const ALL_BACKLOGS_BYTES_MAX: usize = 256 << 20;

/// What the application's callback is given.
#[derive(Clone, Copy, Debug)]
pub struct Dispatched<'a> {
    /// `subscriber/group`.
    pub group: &'a str,
    /// The fencing token. Mode none has none.
    pub token: Option<u64>,
    /// Oldest first.
    pub messages: &'a [Received],
}

type Callback = Box<dyn Fn(Dispatched) -> Result<(), String> + Send + Sync>;

impl Node {
    /// Gives the application the messages of each reader group that has no `dispatch-url`, while
    /// this node is the active one. Returns false if there is a callback already.
    ///
    /// `Ok` confirms the messages. After an `Err`, which names its cause, they are offered again.
    /// The callback must not block. Set it on every node and right after the start, since what
    /// arrives before is not kept.
    pub fn dispatch_to(
        &self,
        callback: impl Fn(Dispatched) -> Result<(), String> + Send + Sync + 'static,
    ) -> bool {
        self.running.subscribers.callback.set(Box::new(callback)).is_ok()
    }
}

/// This node's reader groups.
pub(crate) struct Subscribers {
    mesh: Mesh,
    ports: Arc<dyn Ports>,
    coordinator: Arc<Coordinator>,
    keys: Arc<dyn KeyStore>,
    store: Arc<dyn RuntimeStateStore>,
    callback: OnceLock<Callback>,
    state: Mutex<State>,
    review_now: Notify,
    /// For the heartbeat. It follows states at once, and counters now and then.
    pub shown: watch::Sender<Shown>,
}

pub(crate) struct ReaderTable {
    pub tags: Arc<SourceTags>,
    /// Every node of the cell is meant to have its values, so to lack them is a fault.
    pub is_everywhere: bool,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Shown {
    pub readers: Vec<ReaderStatus>,
    /// The tokens of actives that lack a stretch of messages which this node has.
    pub outages_held: BTreeSet<u64>,
}

#[derive(Default)]
struct State {
    /// By `subscriber/group`.
    groups: BTreeMap<String, Group>,
    inlets: BTreeMap<Address, Inlet>,
    routes: BTreeMap<Address, Routes>,
    reviewer: Option<Task>,
    counters_due: Mono,
}

/// Ends when it is dropped.
struct Task(AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Subscribers {
    pub fn new(
        mesh: Mesh,
        ports: Arc<dyn Ports>,
        coordinator: Arc<Coordinator>,
        keys: Arc<dyn KeyStore>,
        store: Arc<dyn RuntimeStateStore>,
    ) -> Arc<Subscribers> {
        let (callback, state, review_now, shown) = Default::default();
        Arc::new(Subscribers {
            mesh,
            ports,
            coordinator,
            keys,
            store,
            callback,
            state,
            review_now,
            shown,
        })
    }

    /// Returns the tags of every reader of this node's cell. A reader that is unchanged keeps its
    /// table, and one whose name stays keeps its backlog.
    pub fn apply(self: &Arc<Self>, plant: &Plant) -> Vec<ReaderTable> {
        let (me, clock) = (&self.mesh.me().profile, &self.mesh.host().clock);
        let (state, now) = (&mut *self.state.lock(), clock.now());
        let mut old_groups = std::mem::take(&mut state.groups);
        let old_feeds = old_groups.values_mut().flat_map(|group| group.feeds.drain(..));
        let mut old_feeds = BTreeMap::from_iter(old_feeds.map(|it| (it.reader.name.clone(), it)));
        let mut tables = Vec::new();
        state.routes.clear();
        let own = plant.reader_groups().filter(|(it, _)| it.cell == me.cell && !me.is_witness);
        for (subscriber, config) in own {
            let feeds = config
                .readers
                .iter()
                .map(|reader| Feed::new(subscriber, reader, old_feeds.remove(&reader.name), clock));
            let feeds = Vec::from_iter(feeds);
            let is_everywhere = match subscriber.redundancy {
                Redundancy::Hot | Redundancy::None => subscriber.node.is_none(),
                Redundancy::Warm | Redundancy::Cold => false,
            };
            tables.extend(
                feeds.iter().map(|it| ReaderTable { tags: it.tags.clone(), is_everywhere }),
            );
            if let Some(node) = subscriber.node.as_ref().filter(|node| **node != me.name) {
                feeds.iter().for_each(|it| it.tags.down(format!("only node {node} receives it")));
                continue;
            }
            let name = format!("{}/{}", subscriber.name, config.name);
            let mut group = old_groups.remove(&name).unwrap_or_else(|| {
                let wake = Arc::new(Notify::new());
                let task =
                    self.spawn(Lane::Background, self.clone().dispatch(name.clone(), wake.clone()));
                Group::new(&name, &*self.store, (wake, task))
            });
            group.feeds = feeds;
            group.configure(subscriber, config, now);
            state.routes.entry(group.address.clone()).or_default().add(&name, &config.readers);
            state.groups.insert(name, group);
        }
        let feeds = Vec::from_iter(state.groups.values_mut().flat_map(|group| &mut group.feeds));
        let share = BACKLOG_BYTES_MAX.min(ALL_BACKLOGS_BYTES_MAX / feeds.len().max(1));
        feeds.into_iter().for_each(|feed| feed.ledger.backlog.bytes_max = share);

        let reviewer = state.reviewer.take().filter(|_| !state.groups.is_empty());
        let start = || self.spawn(Lane::Background, self.clone().keep_reviewing());
        state.reviewer = reviewer.or_else(|| (!state.groups.is_empty()).then(start));
        state.counters_due = now;
        self.review(state);
        tables
    }

    /// Closes the inputs.
    pub fn stop(&self) {
        *self.state.lock() = State::default();
    }

    pub fn readers(&self) -> Vec<ReaderStatus> {
        self.state.lock().readers(self.mesh.host().clock.now())
    }

    async fn keep_reviewing(self: Arc<Self>) {
        let mut seats = self.coordinator.seats.subscribe();
        loop {
            tokio::select! {
                biased;
                Ok(()) = seats.changed() => {}
                () = self.review_now.notified() => {}
                () = self.mesh.host().clock.sleep(REVIEW_PERIOD) => {}
            }
            self.review(&mut self.state.lock());
        }
    }

    /// Does all that depends on roles, on checkpoints or on time.
    fn review(self: &Arc<Self>, state: &mut State) {
        let now = self.mesh.host().clock.now();
        for group in state.groups.values_mut() {
            let (seat, role) =
                (self.coordinator.seat(&group.name), self.coordinator.role(&group.name));
            group.review(seat, role, &*self.store, now);
        }
        let needed = state.groups.values().filter(|group| group.needs_input());
        let needed = BTreeSet::from_iter(needed.map(|group| &group.address));
        state.inlets.retain(|address, _| needed.contains(address));
        for address in needed {
            state.inlets.entry(address.clone()).or_insert_with(|| Inlet {
                hearing: Hearing::Opening,
                _task: self.spawn(Lane::Data, self.clone().listen(address.clone())),
            });
        }

        let mut has_news = false;
        let are_counters_due = now >= state.counters_due;
        for group in state.groups.values_mut() {
            let hearing = state.inlets.get(&group.address).map(|inlet| inlet.hearing.clone());
            let hearing = hearing.unwrap_or_default();
            self.coordinator.report_trouble(&group.name, group.trouble(&hearing, now));
            has_news |= group.announce(&hearing, are_counters_due, &*self.store, now);
        }
        let outages_held = state.groups.values().filter_map(|it| it.holds_outage_of).collect();
        if has_news || are_counters_due || self.shown.borrow().outages_held != outages_held {
            state.counters_due = now + COUNTERS_PERIOD;
            let news = Shown { readers: state.readers(now), outages_held };
            self.shown.send_if_modified(|shown| {
                *shown != news && {
                    *shown = news;
                    true
                }
            });
        }
    }

    fn spawn(&self, lane: Lane, task: impl Future<Output = ()> + Send + 'static) -> Task {
        let (task, handle) = abortable(task);
        self.mesh.host().spawn(lane, async { _ = task.await });
        Task(handle)
    }

    fn with_group<T>(&self, name: &str, work: impl FnOnce(&mut Group) -> T) -> Option<T> {
        self.state.lock().groups.get_mut(name).map(work)
    }
}

impl State {
    fn readers(&self, now: Mono) -> Vec<ReaderStatus> {
        let of_group = |group: &Group| {
            let hearing = self.inlets.get(&group.address).map(|inlet| inlet.hearing.clone());
            let hearing = hearing.unwrap_or_default();
            Vec::from_iter(group.feeds.iter().map(|feed| group.report(feed, &hearing, now)))
        };
        self.groups.values().flat_map(of_group).collect()
    }
}
