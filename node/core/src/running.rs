//! The sources and leases of the revision that this node runs.
//!
//! A new revision disturbs only what it changes, and a changed group goes on with its old plan
//! until the sources of the new one have made their first attempt.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use plantmesh_mesh::host::Lane;
use plantmesh_mesh::{Mesh, NodeId};
use tokio::sync::watch;

use crate::catalog::{Catalog, Entry};
use crate::deployment::Versions;
use crate::plant::{self, Plant, Source};
use crate::ports::{Destination, Ports};
use crate::publishing::{self, Charter, Context, Leave, Motive, Order, Outlet, Plan, Role, Roles};
use crate::report::{SourceState, SourceStatus};
use crate::runtime_state::RuntimeState;
use crate::security_groups::SecurityGroups;
use crate::subscribing::{ReaderTable, Subscribers};
use crate::tags::{BAD_TAGS_LISTED_MAX, SourceTags};

/// A source that is read for as long as anything holds it.
pub(crate) struct OpenSource {
    pub source: Source,
    pub tags: Arc<SourceTags>,
    origin: Origin,
}

enum Origin {
    Plc { _reader: Box<dyn Send + Sync> },
    Subscriber { is_everywhere: bool },
}

impl OpenSource {
    /// Unless it is a reader's that only some nodes are meant to have.
    fn status(&self, bad_tags_max: usize) -> Option<SourceStatus> {
        let is_reader = match self.origin {
            Origin::Plc { .. } => false,
            Origin::Subscriber { is_everywhere } => is_everywhere.then_some(true)?,
        };
        Some(SourceStatus { is_reader, ..self.tags.status_listing(bad_tags_max) })
    }
}

pub(crate) struct Running {
    mesh: Mesh,
    ports: Arc<dyn Ports>,
    parts: Mutex<Parts>,
    pub roles: Roles,
    /// The key store of publishers and subscribers.
    pub keys: SecurityGroups,
    pub states: Arc<RuntimeState>,
    /// Its coordinator tells each reader group its role and its fence.
    pub context: Arc<Context>,
    pub subscribers: Arc<Subscribers>,
    /// Fires when a source comes, goes or changes its state.
    pub sources_changed: watch::Sender<()>,
    pub catalog: watch::Sender<Arc<Catalog>>,
}

#[derive(Default)]
struct Parts {
    sources: BTreeMap<String, Arc<OpenSource>>,
    /// The forerunners of those sources that have yet to end their first attempt.
    outgoing: BTreeMap<String, Arc<OpenSource>>,
    outlets: BTreeMap<Destination, Arc<Outlet>>,
    /// By lease key. A lease's task ends when its sender is dropped.
    groups: BTreeMap<String, watch::Sender<Order>>,
    waiting: BTreeMap<String, Arc<Charter>>,
    /// It stands by for nothing, and its plans wait.
    is_idle: bool,
    is_stopping: bool,
}

impl Running {
    pub fn new(mesh: Mesh, ports: Arc<dyn Ports>) -> Arc<Running> {
        let (parts, sources_changed, catalog) = Default::default();
        let keys = SecurityGroups::load(&mesh);
        let (roles, states) = (Roles::default(), RuntimeState::start(&mesh));
        let context =
            Context::new(mesh.clone(), Arc::new(keys.clone()), states.clone(), roles.clone());
        let context = Arc::new(context);
        let subscribers = Subscribers::new(
            mesh.clone(),
            ports.clone(),
            context.coordinator.clone(),
            Arc::new(keys.clone()),
            states.clone(),
        );
        Arc::new(Running {
            mesh,
            ports,
            keys,
            states,
            context,
            subscribers,
            parts,
            roles,
            sources_changed,
            catalog,
        })
    }

    /// Whether this node could run the plant, and if not, why.
    pub async fn check(&self, plant: &Plant) -> Result<(), String> {
        let name = &self.mesh.me().profile.name;
        for publisher in
            plant.publishers.iter().filter(|p| self.is_own(&p.cell) && p.runs_on(&p.cell, name))
        {
            let opened = self.outlet(Outlet::destination_of(publisher)).open().await;
            let (name, url) = (&publisher.name, &publisher.url);
            opened.map_err(|error| format!("publisher {name} cannot send to {url}: {error}"))?;
        }
        Ok(())
    }

    pub fn apply(self: &Arc<Self>, plant: &Plant, versions: &Versions) {
        let parts = &mut *self.parts.lock();
        self.states.follow(plant);
        let sources =
            plant.sources.iter().filter(|source| self.is_own(&source.cell)).map(|source| {
                let unchanged =
                    parts.sources.get(&source.name).filter(|open| open.source == *source);
                (source.name.clone(), unchanged.cloned().unwrap_or_else(|| self.open(source)))
            });
        let readers = self.subscribers.apply(plant).into_iter();
        let readers = readers.map(|ReaderTable { tags, is_everywhere }| {
            let source = tags.source().clone();
            if !parts.sources.get(&source.name).is_some_and(|old| Arc::ptr_eq(&old.tags, &tags)) {
                self.watch(&tags);
            }
            let origin = Origin::Subscriber { is_everywhere };
            (source.name.clone(), Arc::new(OpenSource { source, tags, origin }))
        });
        let sources = sources.chain(readers).collect();
        for (name, old) in std::mem::replace(&mut parts.sources, sources) {
            if old.tags.status().state == SourceState::Connected {
                parts.outgoing.insert(name, old);
            }
        }
        let old_outlets = std::mem::take(&mut parts.outlets);
        parts.waiting.clear();
        let me = &self.mesh.me().profile;
        let leases = plant::leases(plant, &me.cell, &me.name);
        for lease in leases.iter().filter(|lease| self.is_own(lease.cell)) {
            let charter = Charter::new(lease, &me.name, |publisher, group| {
                let outlet = parts.outlets.entry(Outlet::destination_of(publisher));
                let outlet = outlet.or_insert_with_key(|to| {
                    old_outlets.get(to).cloned().unwrap_or_else(|| self.outlet(to.clone()))
                });
                Plan::new((publisher, group), &me.name, versions, outlet.clone(), &parts.sources)
            });
            parts.waiting.insert(lease.key.clone(), Arc::new(charter));
        }
        self.context.coordinator.keep_troubles(|group| self.states.is_configured(group));
        parts.groups.retain(|key, _| parts.waiting.contains_key(key));
        self.update_catalog(parts);
        self.start_ready_plans(parts);
    }

    pub fn sources(&self) -> Vec<SourceStatus> {
        self.parts
            .lock()
            .sources
            .values()
            .filter_map(|open| open.status(BAD_TAGS_LISTED_MAX))
            .collect()
    }

    /// With every bad tag.
    pub fn sources_in_full(&self) -> Vec<SourceStatus> {
        let sources = Vec::from_iter(self.parts.lock().sources.values().cloned());
        sources.iter().filter_map(|open| open.status(usize::MAX)).collect()
    }

    /// Stops standing by for anything, and passes each lease to the node that `successor` names.
    pub fn stand_down(&self, why: Leave, mut successor: impl FnMut(&str) -> Option<NodeId>) {
        let parts = &mut *self.parts.lock();
        parts.is_idle = true;
        parts.is_stopping |= why == Leave::Shutdown;
        for (key, orders) in std::mem::take(&mut parts.groups) {
            let successor = successor(&key).map(|node| self.mesh.roster().borrow().name(node));
            if let Some(charter) = orders.send_replace(Order::Leave { why, successor }).charter() {
                parts.waiting.entry(key).or_insert(charter);
            }
        }
    }

    /// Hands each lease that is held here to the node that `better` names, given its key, its role
    /// and its sources.
    pub fn yield_groups(
        &self,
        motive: Motive,
        mut better: impl FnMut(&str, &Role, BTreeSet<&str>) -> Option<NodeId>,
    ) {
        let roles = self.roles.0.borrow().clone();
        for (key, orders) in &self.parts.lock().groups {
            let Some(role) = roles.get(key).filter(|role| role.token.is_some()) else { continue };
            let Some(charter) = orders.borrow().charter().filter(|it| !it.is_solo()) else {
                continue;
            };
            if let Some(successor) = better(key, role, charter.source_names()) {
                let successor = self.mesh.roster().borrow().name(successor);
                orders.send_replace(Order::Yield(charter, successor, motive));
            }
        }
    }

    pub fn resume(&self) {
        let parts = &mut *self.parts.lock();
        parts.is_idle = false;
        self.start_ready_plans(parts);
    }

    /// Closes the PLC sessions and the inputs.
    pub fn stop(&self) {
        *self.parts.lock() = Parts { is_stopping: true, ..Parts::default() };
        self.subscribers.stop();
    }

    fn is_own(&self, cell: &str) -> bool {
        let profile = &self.mesh.me().profile;
        cell == profile.cell && !profile.is_witness
    }

    fn outlet(&self, destination: Destination) -> Arc<Outlet> {
        Arc::new(Outlet::new(self.mesh.host().clone(), self.ports.clone(), destination))
    }

    fn open(self: &Arc<Self>, source: &Source) -> Arc<OpenSource> {
        let tags = Arc::new(SourceTags::new(source, self.mesh.host().clock.clone()));
        self.watch(&tags);
        let origin = Origin::Plc { _reader: self.ports.read_source(source, tags.clone()) };
        Arc::new(OpenSource { source: source.clone(), tags, origin })
    }

    fn watch(self: &Arc<Self>, tags: &SourceTags) {
        let name = tags.source().name.clone();
        self.mesh
            .host()
            .spawn(Lane::Background, watch_source(Arc::downgrade(self), name, tags.changes()));
    }

    fn update_catalog(&self, Parts { sources, outgoing, .. }: &mut Parts) {
        outgoing.retain(|name, _| {
            sources.get(name).is_some_and(|new| new.tags.status().state == SourceState::Connecting)
        });
        let entries = sources.iter().map(|(name, open)| Entry {
            current: open.tags.clone(),
            outgoing: outgoing.get(name).map(|old| old.tags.clone()),
        });
        let catalog = Catalog { entries: entries.collect() };
        if !self.catalog.borrow().has_tables_of(&catalog) {
            self.catalog.send_replace(Arc::new(catalog));
        }
    }

    fn start_ready_plans(&self, parts: &mut Parts) {
        self.sources_changed.send_replace(());
        if parts.is_idle || parts.is_stopping {
            return;
        }
        for (key, charter) in parts.waiting.extract_if(.., |_, charter| charter.is_ready()) {
            if let Some(orders) = parts.groups.get(&key) {
                orders.send_replace(Order::Follow(charter));
                continue;
            }
            let (orders, received) = watch::channel(Order::Follow(charter.clone()));
            let task = publishing::run(self.context.clone(), charter, received);
            self.mesh.host().spawn(Lane::Data, task);
            parts.groups.insert(key, orders);
        }
    }
}

async fn watch_source(running: Weak<Running>, name: String, mut changes: watch::Receiver<()>) {
    let mut logged = None;
    while let (Ok(()), Some(running)) = (changes.changed().await, running.upgrade()) {
        let parts = &mut *running.parts.lock();
        if let Some(SourceStatus { state, detail, endpoint, .. }) =
            parts.sources.get(&name).map(|s| s.tags.status())
            && let now = Some((state, detail.clone(), endpoint.clone()))
            && std::mem::replace(&mut logged, now) != logged
        {
            tracing::info!(source = %name, ?state, detail, endpoint, "a source changed its state");
        }
        // It looks at every source, and all readers of a stream change their state at once.
        if parts.outgoing.contains_key(&name) {
            running.update_catalog(parts);
        }
        running.start_ready_plans(parts);
    }
}
