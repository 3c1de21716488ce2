//! The moment after a source has moved to the other server of a redundant PLC, which may lag.

use std::collections::BTreeMap;

use plantmesh_mesh::host::Mono;
use plantmesh_pubsub::DataValue;

pub(super) struct Switch {
    /// What the old server last said of each tag that the new one has not moved on.
    before: Vec<Option<DataValue>>,
    /// The new server's values that are older than those.
    held: BTreeMap<usize, DataValue>,
    /// While the old server's values may still be believed.
    bridge_until: Option<Mono>,
}

impl Switch {
    pub fn new(before: Vec<Option<DataValue>>, bridge_until: Option<Mono>) -> Self {
        Self { before, held: BTreeMap::new(), bridge_until }
    }

    /// What to show of a tag for which the new server has nothing yet.
    pub fn bridge(&self, index: usize) -> Option<&DataValue> {
        self.bridge_until.and(self.before[index].as_ref())
    }

    pub fn ends_bridge(&mut self, now: Mono) -> bool {
        self.bridge_until.take_if(|until| now >= *until).is_some()
    }

    pub fn holds(&self, index: usize) -> bool {
        self.held.contains_key(&index)
    }

    /// The same value keeps its timestamps, so that it is no second change. An older one waits.
    pub fn admit(&mut self, index: usize, data: DataValue) -> Option<DataValue> {
        let comparable = |before: &&DataValue| !before.status.is_bad() && !data.status.is_bad();
        if let Some(before) = self.before[index].as_ref().filter(comparable) {
            if (&before.value, before.status) == (&data.value, data.status) {
                self.held.remove(&index);
                return Some(before.clone());
            }
            let times = data.source_timestamp.zip(before.source_timestamp);
            if times.is_some_and(|(new, old)| new.0 < old.0) {
                self.held.insert(index, data);
                return None;
            }
        }
        self.forget(index);
        Some(data)
    }

    pub fn forget(&mut self, index: usize) {
        self.before[index] = None;
        self.held.remove(&index);
    }

    /// A server that has not caught up in time has another clock, or other values, and is believed.
    pub fn into_held(self) -> BTreeMap<usize, DataValue> {
        self.held
    }

    pub fn into_before(self) -> Vec<Option<DataValue>> {
        self.before
    }
}
