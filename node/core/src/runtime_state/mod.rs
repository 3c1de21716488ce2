//! The mesh's [`RuntimeStateStore`].
//!
//! A state is a key of the shared store, which the active node keeps true: it writes only what
//! differs, so a takeover costs nothing, and puts right what a deposed node has written. A
//! checkpoint is an entry in its writer's document or, where the key is strong, a fenced write.

mod checkpoints;
mod components;
mod report;
mod writing;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use components::Component;
pub use components::ComponentKind;
use parking_lot::Mutex;
use plantmesh_mesh::Mesh;
use plantmesh_mesh::documents::Entries;
use plantmesh_mesh::host::Lane;
use plantmesh_mesh::store::Store;
use plantmesh_pubsub::redundancy::{Checkpoint, PubSubState, RuntimeStateStore, UNFENCED};
pub use report::ComponentStatus;
use tokio::sync::Notify;

use crate::plant::Plant;

/// Operators may read the keys under this.
pub const PREFIX: &str = "system/pubsub/";
const STATES: &str = "system/pubsub/state/";
const CHECKPOINTS: &str = "system/pubsub/checkpoint/";
/// Tokens and certificates share the quota of `system/`. Past this, a state stays on its node.
const STORED_MAX: usize = 10_000;

pub(crate) struct RuntimeState {
    mesh: Mesh,
    store: Store,
    book: Mutex<Book>,
    has_keys_to_write: Notify,
    has_entries_to_write: Notify,
}

/// No map is larger than the plant, or than the store's quota.
#[derive(Default)]
struct Book {
    components: BTreeMap<String, Component>,
    /// This node's copy of the keys under [`PREFIX`].
    stored: BTreeMap<String, Bytes>,
    /// By key: what this node has said, and under which token.
    own: BTreeMap<String, (u64, PubSubState)>,
    /// By key. A later write takes the place of an earlier one.
    unwritten: BTreeMap<String, Write>,
    document: checkpoints::Document,
    /// A copy, so that the data thread never waits for a merge of documents.
    peers_documents: Vec<Arc<Entries>>,
    checkpoints_made: u64,
}

#[derive(Clone)]
enum Write {
    Set {
        value: Bytes,
        token: u64,
    },
    /// Another node has overwritten it, so it is worth writing only while the lease check passes.
    Repair {
        value: Bytes,
        token: u64,
    },
    Delete,
}

/// The state of a whole, given those of two of its parts.
pub(crate) fn liveliest(a: PubSubState, b: PubSubState) -> PubSubState {
    use PubSubState::*;
    [Operational, PreOperational, Error, Paused]
        .into_iter()
        .find(|it| [a, b].contains(it))
        .unwrap_or(Disabled)
}

fn parse_state(value: &[u8]) -> Option<PubSubState> {
    serde_json::from_value(str::from_utf8(value).ok()?.into()).ok()
}

impl RuntimeState {
    pub fn start(mesh: &Mesh) -> Arc<RuntimeState> {
        let (book, has_keys_to_write, has_entries_to_write) = Default::default();
        let (host, store) = (mesh.host(), mesh.store().with_system_keys());
        let mesh = mesh.clone();
        let this =
            Arc::new(RuntimeState { mesh, store, book, has_keys_to_write, has_entries_to_write });
        host.spawn(Lane::Background, this.clone().follow_store());
        host.spawn(Lane::Background, this.clone().follow_documents());
        host.spawn(Lane::Background, this.clone().write_keys());
        host.spawn(Lane::Background, this.clone().write_document());
        this
    }

    /// Takes in a revision, and removes all that is stored of components which it lacks.
    pub fn follow(&self, plant: &Plant) {
        let (components, roster) = (components::of(plant), self.mesh.roster().borrow().clone());
        let is_current = |rest: &str| {
            let (name, node) =
                rest.split_once('@').map_or((rest, None), |(name, node)| (name, Some(node)));
            components.get(name).is_some_and(|it| it.is_per_node() == node.is_some())
                && node.is_none_or(|node| roster.named(node).is_some())
        };
        let stored = self.store.list_local(PREFIX);
        let mut book = self.book.lock();
        book.unwritten.retain(|_, write| !matches!(write, Write::Delete));
        let keys = stored.keys().chain(book.own.keys()).chain(book.unwritten.keys());
        let rests =
            keys.filter_map(|key| key.strip_prefix(STATES).or(key.strip_prefix(CHECKPOINTS)));
        let rests = rests.chain(book.document.names().map(String::as_str));
        let gone = Vec::from_iter(rests.filter(|rest| !is_current(rest)).map(str::to_owned));
        book.components = components;
        drop(book);
        gone.iter().for_each(|rest| self.remove(rest));
    }

    pub fn is_configured(&self, component: &str) -> bool {
        self.book.lock().components.contains_key(component)
    }

    fn state_key(&self, book: &Book, name: &str) -> Option<String> {
        let rest = book.components.get(name)?.key(name, &self.mesh.me().profile.name);
        Some(format!("{STATES}{rest}"))
    }
}

impl RuntimeStateStore for RuntimeState {
    fn set_state(&self, component: &str, token: u64, state: PubSubState) {
        let book = &mut *self.book.lock();
        let Some(key) = self.state_key(book, component) else { return };
        let before = book.own.get(&key).copied();
        if before.is_some_and(|it| it == (token, state) || token != UNFENCED && token < it.0) {
            return;
        }
        book.own.insert(key.clone(), (token, state));
        book.unwritten.insert(key, Write::Set { value: state.to_string().into(), token });
        self.has_keys_to_write.notify_one();
    }

    fn state(&self, component: &str) -> Option<PubSubState> {
        let book = self.book.lock();
        parse_state(book.stored.get(&self.state_key(&book, component)?)?)
    }

    /// Without a fence there is no successor to read it.
    fn set_checkpoint(&self, component: &str, checkpoint: Checkpoint) {
        let (key, token) = (format!("{CHECKPOINTS}{component}"), checkpoint.token);
        let is_strong = self.store.is_strong_key(&key);
        let book = &mut *self.book.lock();
        let before = book.document.get(component).and_then(|it| Some(checkpoints::decode(it)?.0));
        if token == UNFENCED || before > Some(token) || !book.components.contains_key(component) {
            return;
        }
        book.checkpoints_made += 1;
        let value = checkpoints::encode(&checkpoint, book.checkpoints_made);
        if is_strong {
            book.unwritten.insert(key, Write::Set { value, token });
            self.has_keys_to_write.notify_one();
        } else {
            book.document.set(component, value);
            self.has_entries_to_write.notify_one();
        }
    }

    fn checkpoint(&self, component: &str) -> Option<Checkpoint> {
        let (book, key) = (self.book.lock(), format!("{CHECKPOINTS}{component}"));
        let mut values = Vec::from_iter(book.stored.get(&key));
        values.extend(book.document.get(component));
        values.extend(book.peers_documents.iter().filter_map(|entries| entries.get(component)));
        if let Some(Write::Set { value, .. }) = book.unwritten.get(&key) {
            values.push(value);
        }
        let (token, _, data) =
            values.iter().filter_map(|value| checkpoints::decode(value)).max()?;
        Some(Checkpoint { token, data: data.to_vec() })
    }

    fn remove(&self, component: &str) {
        let book = &mut *self.book.lock();
        book.document.remove(component);
        for key in [STATES, CHECKPOINTS].map(|prefix| format!("{prefix}{component}")) {
            book.own.remove(&key);
            book.unwritten.insert(key, Write::Delete);
        }
        self.has_keys_to_write.notify_one();
        self.has_entries_to_write.notify_one();
    }
}
