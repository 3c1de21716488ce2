use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use tokio::sync::broadcast;

use super::Store;

/// A key's new value, or `None` if it was deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: String,
    pub value: Option<Bytes>,
}

#[derive(Clone)]
pub(crate) enum News {
    Changed(Change),
    /// A switch, a snapshot or a departure may have changed any key.
    Anything,
}

/// The keys under a prefix as this node sees them: first those that exist, then each change.
///
/// A watcher that falls far behind skips values in between, and always arrives at the latest.
pub struct Watch {
    store: Store,
    prefix: String,
    news: broadcast::Receiver<News>,
    seen: BTreeMap<String, Bytes>,
    /// No longer than the keys under the prefix, before and after.
    due: VecDeque<Change>,
}

impl Watch {
    pub(super) fn new(store: Store, prefix: String, news: broadcast::Receiver<News>) -> Watch {
        let mut watch = Watch { store, prefix, news, seen: BTreeMap::new(), due: VecDeque::new() };
        watch.compare();
        watch
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Change {
        loop {
            if let Some(change) = self.due.pop_front() {
                return change;
            }
            match self.news.recv().await {
                Ok(News::Changed(change)) => self.note(change),
                Ok(News::Anything) | Err(broadcast::error::RecvError::Lagged(_)) => self.compare(),
                Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
            }
        }
    }

    fn note(&mut self, change: Change) {
        let Change { key, value } = &change;
        if key.starts_with(&self.prefix)
            && self.store.shows(key)
            && self.seen.get(key) != value.as_ref()
        {
            match value {
                Some(value) => self.seen.insert(key.clone(), value.clone()),
                None => self.seen.remove(key),
            };
            self.due.push_back(change);
        }
    }

    fn compare(&mut self) {
        // News from before this instant is dropped, so that no key appears to go back.
        let now = self.store.list_here(&self.prefix, || self.news = self.news.resubscribe());
        let gone = self.seen.keys().filter(|key| !now.contains_key(*key));
        let gone: Vec<Change> = gone.map(|key| Change { key: key.clone(), value: None }).collect();
        let present = now.into_iter().map(|(key, value)| Change { key, value: Some(value) });
        gone.into_iter().chain(present).for_each(|change| self.note(change));
    }
}
