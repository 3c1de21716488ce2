//! A map that can give up its oldest entry.

use std::collections::BTreeMap;

/// Each entry has a weight, so that the owner can bound both count and size.
#[derive(Debug)]
pub(super) struct AgedMap<K, V> {
    entries: BTreeMap<K, Entry<V>>,
    by_age: BTreeMap<u64, K>,
    insertions: u64,
    weight: usize,
}

#[derive(Debug)]
struct Entry<V> {
    value: V,
    age: u64,
    weight: usize,
}

impl<K, V> Default for AgedMap<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), by_age: BTreeMap::new(), insertions: 0, weight: 0 }
    }
}

impl<K: Ord + Clone, V> AgedMap<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|entry| &entry.value)
    }

    /// The entry becomes the newest.
    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        self.remove(&key);
        self.insertions += 1;
        self.weight += weight;
        self.by_age.insert(self.insertions, key.clone());
        self.entries.insert(key, Entry { value, age: self.insertions, weight });
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let entry = self.entries.remove(key)?;
        self.by_age.remove(&entry.age);
        self.weight -= entry.weight;
        Some(entry.value)
    }

    /// Takes out the oldest entry if `is_due` says so of it.
    pub fn pop_oldest_if(&mut self, is_due: impl FnOnce(&V) -> bool) -> Option<V> {
        let key = self.by_age.values().next().filter(|key| is_due(&self.entries[key].value))?;
        self.remove(&key.clone())
    }

    /// Takes out the oldest entry if there are more than `count_max`, or they weigh too much.
    pub fn pop_excess(&mut self, count_max: usize, weight_max: usize) -> Option<V> {
        let is_over = self.entries.len() > count_max || self.weight > weight_max;
        self.pop_oldest_if(|_| is_over)
    }
}
