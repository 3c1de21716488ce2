//! Keeps the health nodes in step with the mesh.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use opcua::nodes::{ObjectBuilder, VariableBuilder};
use opcua::server::SubscriptionCache;
use opcua::server::address_space::AddressSpace;
use opcua::server::node_manager::memory::SimpleNodeManager;
use opcua::types::{
    AttributeId, DataValue, NodeId, ObjectId, QualifiedName, StatusCode, VariableTypeId, Variant,
};
use parking_lot::Mutex;
use plantmesh_core::Node;
use plantmesh_core::events::Event;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use super::variables::{Facts, Variables};
use crate::server::redundancy::is_monitored;

const ROOT: &str = "Health";
/// A client that polls more often than this never waits for the quorum to be asked.
const LINGER: Duration = Duration::from_secs(10);

pub struct Attention {
    wanted: Notify,
    wanted_at: Mutex<Instant>,
    is_fresh: watch::Sender<bool>,
}

impl Attention {
    pub fn new() -> Self {
        let (wanted, is_fresh) = Default::default();
        Self { wanted, wanted_at: Mutex::new(Instant::now()), is_fresh }
    }

    /// Completes once the nodes are up to date, as they then stay for a while.
    pub async fn look(&self) {
        *self.wanted_at.lock() = Instant::now();
        if !*self.is_fresh.borrow() {
            self.wanted.notify_one();
        }
        let _ = self.is_fresh.subscribe().wait_for(|is_fresh| *is_fresh).await;
    }
}

pub struct Mirror {
    nodes: Arc<SimpleNodeManager>,
    namespace: u16,
    subscriptions: Arc<SubscriptionCache>,
    shown: Variables,
    /// Variables that have gone, and that a client still monitors for their return.
    awaited: Vec<NodeId>,
}

impl Mirror {
    pub fn new(
        nodes: Arc<SimpleNodeManager>,
        namespace: u16,
        subscriptions: Arc<SubscriptionCache>,
    ) -> Self {
        let (shown, awaited) = Default::default();
        let mirror = Self { nodes, namespace, subscriptions, shown, awaited };
        mirror.add_folder(
            &mut mirror.nodes.address_space().write(),
            ROOT,
            ObjectId::ObjectsFolder.into(),
        );
        mirror
    }

    pub async fn follow(mut self, node: Node, attention: Arc<Attention>) {
        loop {
            attention.wanted.notified().await;
            self.follow_while_wanted(&node, &attention).await;
            attention.is_fresh.send_replace(false);
        }
    }

    async fn follow_while_wanted(&mut self, node: &Node, attention: &Attention) {
        let (mut listener, mut status, mut deployment) = (node.listen(), None, None);
        loop {
            let events = tokio::select! {
                events = listener.next() => events,
                () = self.until_unwanted(attention) => return,
            };
            for event in events {
                match event {
                    Event::Status(newest) => status = Some(newest),
                    Event::Deployment(_) => deployment = node.deployments().into_iter().next(),
                    Event::Redundancy(_) => {}
                }
            }
            if let Some(status) = &status {
                let artifact = node.artifact();
                let plant = artifact.as_ref().map(|artifact| artifact.plant());
                self.show(Facts { status, plant, deployment: deployment.as_ref() }.variables());
                attention.is_fresh.send_replace(true);
            }
        }
    }

    async fn until_unwanted(&mut self, attention: &Attention) {
        loop {
            let idle_at = *attention.wanted_at.lock() + LINGER;
            if Instant::now() < idle_at {
                sleep_until(idle_at).await;
            } else if self.is_monitored() {
                *attention.wanted_at.lock() = Instant::now();
            } else {
                return;
            }
        }
    }

    fn is_monitored(&mut self) -> bool {
        self.awaited.retain(|id| is_monitored(&self.subscriptions, [id].into_iter()));
        let ids = Vec::from_iter(self.shown.keys().map(|path| self.id(path)));
        is_monitored(&self.subscriptions, ids.iter().chain(&self.awaited))
    }

    fn show(&mut self, variables: Variables) {
        if !variables.keys().eq(self.shown.keys()) {
            self.reshape(&variables);
        }
        let changed = variables.iter().filter(|(path, value)| self.shown.get(*path) != Some(value));
        for (path, value) in changed {
            let value = DataValue::new_now(value.clone());
            self.nodes
                .set_value(&self.subscriptions, &self.id(path), None, value)
                .expect("the variable was added");
        }
        self.shown = variables;
    }

    fn reshape(&mut self, variables: &Variables) {
        let gone = self.shown.keys().filter(|path| !variables.contains_key(*path));
        let gone = Vec::from_iter(gone.map(|path| self.id(path)));
        {
            let space = &mut *self.nodes.address_space().write();
            let (before, after) = (folders(&self.shown), folders(variables));
            for id in before.difference(&after).map(|path| self.id(path)).chain(gone.clone()) {
                space.delete(&id, true);
            }
            for path in after.difference(&before) {
                self.add_folder(space, path, self.parent(path));
            }
            for (path, value) in
                variables.iter().filter(|(path, _)| !self.shown.contains_key(*path))
            {
                self.add_variable(space, path, value);
            }
        }
        let unknown = DataValue::new_now_status(Variant::Empty, StatusCode::BadNodeIdUnknown);
        let news = gone.iter().map(|id| (unknown.clone(), id, AttributeId::Value));
        self.subscriptions.notify_data_change(news);
        self.awaited.extend(gone);
    }

    fn add_folder(&self, space: &mut AddressSpace, path: &str, parent: NodeId) {
        ObjectBuilder::new(&self.id(path), self.browse_name(path), split(path).1)
            .is_folder()
            .organized_by(parent)
            .insert(space);
    }

    fn add_variable(&self, space: &mut AddressSpace, path: &str, value: &Variant) {
        let built_in_type = value.scalar_type_id().expect("none is empty") as u32;
        VariableBuilder::new(&self.id(path), self.browse_name(path), split(path).1)
            .data_type(NodeId::new(0, built_in_type))
            .value_rank(if value.is_array() { 1 } else { -1 })
            .has_type_definition(VariableTypeId::BaseDataVariableType)
            .organized_by(self.parent(path))
            .insert(space);
    }

    fn id(&self, path: &str) -> NodeId {
        NodeId::new(self.namespace, path.to_owned())
    }

    fn parent(&self, path: &str) -> NodeId {
        self.id(split(path).0)
    }

    fn browse_name(&self, path: &str) -> QualifiedName {
        QualifiedName::new(self.namespace, split(path).1)
    }
}

/// Into the path of its folder, and its name.
fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or((ROOT, path))
}

fn folders(variables: &Variables) -> BTreeSet<&str> {
    let paths = variables.keys();
    paths.flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end])).collect()
}
