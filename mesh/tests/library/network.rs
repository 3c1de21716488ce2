//! A network in memory that can cut a node off, and slip in messages of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use plantmesh_mesh::host::{Caller, Delivery, Endpoint, Network};
use plantmesh_mesh::{Member, NodeId, PublicKey};

/// Sees each message, and returns others to deliver ahead of it.
pub type Tap = Box<dyn FnMut(&[u8]) -> Vec<Vec<u8>> + Send>;

#[derive(Clone, Default)]
pub struct Switch(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    endpoints: BTreeMap<NodeId, Weak<dyn Endpoint>>,
    /// By sender and receiver.
    connections: BTreeMap<(NodeId, NodeId), Caller>,
    cut: BTreeSet<NodeId>,
    tap: Option<Tap>,
    time_per_byte: Duration,
}

impl Switch {
    pub fn port(&self, key: PublicKey) -> Arc<dyn Network> {
        Arc::new(Port { switch: self.clone(), key })
    }

    pub fn endpoint(&self, node: NodeId) -> Option<Arc<dyn Endpoint>> {
        self.0.lock().endpoints.get(&node)?.upgrade()
    }

    pub fn cut(&self, node: NodeId) {
        self.0.lock().cut.insert(node);
    }

    pub fn heal(&self) {
        self.0.lock().cut.clear();
    }

    pub fn set_speed(&self, bytes_per_second: u32) {
        self.0.lock().time_per_byte = Duration::from_secs(1) / bytes_per_second;
    }

    pub fn set_tap(&self, tap: Option<Tap>) {
        self.0.lock().tap = tap;
    }

    fn deliver(&self, key: PublicKey, to: NodeId, message: &[u8]) -> Option<()> {
        let (from, sender, receiver) = (key.id(), self.endpoint(key.id())?, self.endpoint(to)?);
        let (caller, extra) = {
            let state = &mut *self.0.lock();
            if state.cut.contains(&from) || state.cut.contains(&to) {
                return None;
            }
            let known = state.connections.get(&(from, to)).copied();
            let caller =
                known.or_else(|| receiver.greet(&key, "memory", &sender.greeting()).ok())?;
            state.connections.insert((from, to), caller);
            (caller, state.tap.as_mut().map(|tap| tap(message)).unwrap_or_default())
        };
        extra.iter().for_each(|message| _ = receiver.receive(caller, message));
        if !receiver.receive(caller, message) {
            self.0.lock().connections.remove(&(from, to));
        }
        Some(())
    }
}

struct Port {
    switch: Switch,
    key: PublicKey,
}

impl Network for Port {
    fn attach(&self, endpoint: Weak<dyn Endpoint>) {
        self.switch.0.lock().endpoints.insert(self.key.id(), endpoint);
    }

    fn send(&self, to: &Member, _: Delivery, message: Bytes) {
        let (switch, key, to) = (self.switch.clone(), self.key, to.id());
        let transfer = self.switch.0.lock().time_per_byte * message.len() as u32;
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_millis(1) + transfer).await;
            switch.deliver(key, to, &message);
        });
    }
}
