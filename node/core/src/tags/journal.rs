//! The values that have reached a table since its follower last looked.

use std::sync::Arc;

use plantmesh_pubsub::DataValue;
use tokio::sync::Notify;

/// A journal holds one value for each tag, and this many more. Past that it keeps none, and its
/// follower reads the latest from the table.
const SPARE_ENTRIES: usize = 10_000;

#[derive(Default)]
pub struct Changes {
    /// By tag index, oldest first.
    pub values: Vec<(usize, DataValue)>,
    /// The table's position before the first of them. Each raises it by one.
    pub position: u64,
    /// Any tag may have changed, and `values` is empty.
    pub is_wholesale: bool,
}

/// It costs nothing while nobody follows.
#[derive(Default)]
pub(super) struct Journal {
    follower: Option<Arc<Notify>>,
    entries_max: usize,
    changes: Changes,
}

impl Journal {
    pub fn follow(&mut self, follower: Option<Arc<Notify>>, tag_count: usize) {
        if follower.is_none() {
            self.take();
        }
        (self.follower, self.entries_max) = (follower, tag_count + SPARE_ENTRIES);
    }

    pub fn record(&mut self, index: usize, data: &DataValue) {
        let Some(follower) = self.follower.as_ref().filter(|_| !self.changes.is_wholesale) else {
            return;
        };
        match self.changes.values.len() {
            0 => follower.notify_one(),
            length if length == self.entries_max => return self.record_wholesale(),
            _ => {}
        }
        self.changes.values.push((index, data.clone()));
    }

    pub fn record_wholesale(&mut self) {
        self.take();
        if let Some(follower) = &self.follower {
            self.changes.is_wholesale = true;
            follower.notify_one();
        }
    }

    pub fn position(&self) -> u64 {
        self.changes.position + self.changes.values.len() as u64
    }

    pub fn take(&mut self) -> Changes {
        let next = Changes { position: self.position(), ..Changes::default() };
        std::mem::replace(&mut self.changes, next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_that_lags_is_told_to_read_everything() {
        let (mut journal, data) = (Journal::default(), DataValue::default());
        journal.record(0, &data);
        assert!(journal.take().values.is_empty());

        journal.follow(Some(Arc::default()), 2);
        (0..SPARE_ENTRIES + 2).for_each(|_| journal.record(1, &data));
        let full = journal.take();
        assert_eq!((full.values.len(), full.is_wholesale), (SPARE_ENTRIES + 2, false));

        (0..SPARE_ENTRIES + 9).for_each(|_| journal.record(1, &data));
        let overflowed = journal.take();
        assert_eq!((overflowed.values.len(), overflowed.is_wholesale), (0, true));

        journal.record(0, &data);
        assert_eq!(journal.take().position, overflowed.position);
    }
}
