use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::lock;

/// The state of a connection, a group, a writer or a reader. The numbers are those of Part 14.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PubSubState {
    /// Switched off.
    Disabled = 0,
    /// Ready, and held back: the state of a standby.
    Paused = 1,
    /// At work.
    Operational = 2,
    /// It should be at work, and something stops it.
    Error = 3,
    /// Starting, or a reader that waits for its first key frame.
    PreOperational = 4,
}

impl fmt::Display for PubSubState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What an active component leaves for its successor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The fencing token of the tenure that wrote it.
    pub token: u64,
    /// Means something only to the component.
    pub data: Vec<u8>,
}

/// Holds each component's state and checkpoint, so that a takeover is seamless.
///
/// A component is named by its path, such as `connection/group/writer`. Only the active replica
/// writes, with its fencing token, and a write never replaces one with a higher token. No call
/// waits: a store may merge writes, delay them or lose the last ones, so safety must not rest on it.
pub trait RuntimeStateStore: Send + Sync {
    /// Records the state of a component.
    fn set_state(&self, component: &str, token: u64, state: PubSubState);

    /// The state that was last recorded, by any replica.
    fn state(&self, component: &str) -> Option<PubSubState>;

    /// Records how far a component has come.
    fn set_checkpoint(&self, component: &str, checkpoint: Checkpoint);

    /// The latest checkpoint of the highest token, from any replica.
    fn checkpoint(&self, component: &str) -> Option<Checkpoint>;

    /// Forgets a component that is no longer configured.
    fn remove(&self, component: &str);
}

/// A [`RuntimeStateStore`] in this process's memory.
#[derive(Debug, Default)]
pub struct LocalStateStore(Mutex<BTreeMap<String, Record>>);

#[derive(Debug, Default)]
struct Record {
    state: Option<(u64, PubSubState)>,
    checkpoint: Option<Checkpoint>,
}

impl RuntimeStateStore for LocalStateStore {
    fn set_state(&self, component: &str, token: u64, state: PubSubState) {
        let mut records = lock(&self.0);
        let stored = &mut records.entry(component.to_owned()).or_default().state;
        if stored.is_none_or(|(before, _)| before <= token) {
            *stored = Some((token, state));
        }
    }

    fn state(&self, component: &str) -> Option<PubSubState> {
        Some(lock(&self.0).get(component)?.state?.1)
    }

    fn set_checkpoint(&self, component: &str, checkpoint: Checkpoint) {
        let mut records = lock(&self.0);
        let stored = &mut records.entry(component.to_owned()).or_default().checkpoint;
        if stored.as_ref().is_none_or(|before| before.token <= checkpoint.token) {
            *stored = Some(checkpoint);
        }
    }

    fn checkpoint(&self, component: &str) -> Option<Checkpoint> {
        lock(&self.0).get(component)?.checkpoint.clone()
    }

    fn remove(&self, component: &str) {
        lock(&self.0).remove(component);
    }
}
