//! P5, and that no switch of mode loses a write.
//!
//! Clients on every node add keys that nobody else writes, delete ones that they have seen, and
//! fight over one more. In the end each key must be there or gone, as its writers were told.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use plantmesh_mesh::Mesh;
use plantmesh_mesh::store::StoreError;

use super::{Findings, pace};
use crate::record::Promise;
use crate::world::World;

pub(crate) const PREFIX: &str = "data/";
const CONTENDED: &str = "data/contended";
/// With this many keys in sight, a client deletes one rather than add another.
pub(crate) const KEYS_MAX: usize = 12;
/// The mean time between operations, over all nodes together.
const PACE: Duration = Duration::from_millis(600);

/// By which machine, and when, a key's write and its deletion were acknowledged.
#[derive(Default)]
struct Life {
    added_by: Option<(usize, Duration)>,
    deletion_tried: bool,
    deleted_by: Vec<(usize, Duration)>,
}

#[derive(Default)]
pub(crate) struct Ledger {
    keys: BTreeMap<String, Life>,
}

impl Ledger {
    /// `settled` are all the members, and have had time to agree.
    pub fn judge(&self, world: &World, settled: &[usize], findings: &mut Findings) {
        let mut violated = |detail| findings.violated(Promise::P5, world.now(), detail);
        let stores = settled.iter().filter_map(|index| {
            let machine = world.machine(*index);
            Some((machine.name.clone(), machine.node()?.mesh().store().clone()))
        });
        let stores: Vec<_> = stores.collect();
        let Some((first, store)) = stores.first() else { return };
        let (keys, consistency) = (store.list_local(PREFIX), store.consistency());
        for (name, _) in stores.iter().filter(|(_, other)| other.list_local(PREFIX) != keys) {
            violated(format!("{name} and {first} hold different keys"));
        }
        if consistency.switching_to.is_some() || !consistency.stragglers.is_empty() {
            violated(format!("a switch has not ended: {consistency:?}"));
        }
        // What only a lost machine had is lost with it.
        let survives =
            |(machine, at): &(usize, Duration)| world.machine(*machine).has_passed_on(*at);
        for (key, life) in &self.keys {
            let is_reported = consistency.conflicts.iter().any(|conflict| conflict.key == *key);
            match keys.contains_key(key) {
                false
                    if life.added_by.iter().any(survives)
                        && !life.deletion_tried
                        && !is_reported =>
                {
                    violated(format!("the acknowledged write of {key} has vanished"));
                }
                true if life.deleted_by.iter().any(survives) && !is_reported => {
                    violated(format!("{key} is back after its deletion was acknowledged"));
                }
                _ => {}
            }
        }
        self.keys.iter().for_each(|_| findings.checked(Promise::P5));
    }
}

/// Runs inside a node's process, and dies with it.
pub(crate) async fn run_client(world: Arc<World>, node: usize, mesh: Mesh) {
    let (store, host, machine) = (mesh.store(), mesh.host(), world.machine(node));
    while pace(&world, host, PACE).await {
        let began = world.now();
        let before = store.consistency();
        let seen = store.list_local(PREFIX).into_keys().filter(|key| key != CONTENDED);
        let seen: Vec<String> = seen.collect();
        let value = Bytes::from(host.random().to_string());
        let result = if host.random().is_multiple_of(4) {
            store.put(CONTENDED, value).await
        } else if let Some(key) = seen.get(host.random() as usize % KEYS_MAX.max(seen.len())) {
            world.ledger.lock().keys.entry(key.clone()).or_default().deletion_tried = true;
            let result = store.delete(key).await;
            world
                .ledger
                .lock()
                .keys
                .entry(key.clone())
                .or_default()
                .deleted_by
                .extend(result.is_ok().then_some((node, world.now())));
            result
        } else {
            let key = format!("{PREFIX}{:016x}", host.random());
            let result = store.put(&key, value).await;
            world.ledger.lock().keys.entry(key).or_default().added_by =
                result.is_ok().then_some((node, world.now()));
            result
        };
        let is_eventual = !before.mode.is_strong_key(PREFIX) && before.switching_to.is_none();
        let is_able = machine.runs_since(began) && world.has_good_disk_since(node, began);
        if is_eventual && is_able {
            let findings = &mut world.observer.lock().findings;
            if let Err(error) = result.or_else(excuse) {
                let detail = format!("{} refused an eventual write: {error}", machine.name);
                findings.violated(Promise::P5, began, detail);
            }
        }
    }
}

/// A node that has joined and has never reached the quorum does not know the mode yet.
fn excuse(error: StoreError) -> Result<(), StoreError> {
    if error == StoreError::NotCaughtUp { Ok(()) } else { Err(error) }
}
