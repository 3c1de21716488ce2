//! The readers of one source, while a deployment replaces one by another.
//!
//! The old reader feeds the streams until the new one is ready, but only over the subscription that
//! it already has, and only if the PLC has room for both.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;

/// Above the time that closing a session may take.
const END_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Current,
    Superseded,
    Ended,
}

/// A reader's fate, by the name of its source. It is closed once the reader has ended.
#[derive(Default)]
pub struct Readers(Mutex<BTreeMap<String, Vec<watch::Sender<Fate>>>>);

/// A reader's right to read.
pub struct Ticket {
    fate: watch::Receiver<Fate>,
    predecessors: Mutex<Vec<watch::Sender<Fate>>>,
}

/// Ends a ticket when dropped.
pub struct Stub(watch::Sender<Fate>);

impl Readers {
    pub fn admit(&self, source: &str) -> (Ticket, Stub) {
        let mut readers = self.0.lock();
        readers.retain(|_, fates| {
            fates.retain(|fate| !fate.is_closed());
            !fates.is_empty()
        });
        let fates = readers.entry(source.to_owned()).or_default();
        for fate in &*fates {
            fate.send_modify(|fate| *fate = Fate::Superseded.max(*fate));
        }
        let (sender, fate) = watch::channel(Fate::Current);
        let ticket = Ticket { fate, predecessors: Mutex::new(fates.clone()) };
        fates.push(sender.clone());
        (ticket, Stub(sender))
    }

    /// Whether all of them closed their sessions in time.
    pub async fn end_all(&self) -> bool {
        let fates = Vec::from_iter(self.0.lock().values().flatten().cloned());
        end(&fates).await
    }
}

impl Ticket {
    pub fn is_current(&self) -> bool {
        *self.fate.borrow() == Fate::Current
    }

    /// From then on, the reader builds nothing new.
    pub async fn superseded(&self) {
        _ = self.fate.clone().wait_for(|fate| *fate != Fate::Current).await;
    }

    pub async fn ended(&self) {
        _ = self.fate.clone().wait_for(|fate| *fate == Fate::Ended).await;
    }

    /// Ends the readers before this one. Returns whether there were any, which is at most once.
    pub async fn evict_predecessors(&self) -> bool {
        let mut fates = std::mem::take(&mut *self.predecessors.lock());
        fates.retain(|fate| !fate.is_closed());
        end(&fates).await;
        !fates.is_empty()
    }

    /// For a reader that has found room beside them.
    pub fn forget_predecessors(&self) {
        self.predecessors.lock().clear();
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        self.0.send_replace(Fate::Ended);
    }
}

async fn end(fates: &[watch::Sender<Fate>]) -> bool {
    fates.iter().for_each(|fate| _ = fate.send_replace(Fate::Ended));
    let closed = join_all(fates.iter().map(watch::Sender::closed));
    tokio::time::timeout(END_TIMEOUT, closed).await.is_ok()
}
