//! Saves, pushes and repairs the library.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::document::Author;
use super::library::{Batch, Library, Merged, RECORD_PREFIX, Summary};
use super::{DocumentError, Entries, Serial, Shelf};
use crate::host::{Delivery, Lane};
use crate::links::Links;
use crate::wire::{Message, Request, Response};
use crate::{Member, NodeId, Peers, Saved, Storage, StorageError, Timing};

/// When the inbox is full a push is dropped, and repair brings it later.
const INBOX_MAX: usize = 1024;
/// When this many pulls are waiting another is dropped, and the next round of repair asks again.
const PULLS_WAITING_MAX: usize = 4;
const PULL_PATIENCE: Duration = Duration::from_secs(20);

/// This node's copy of every document.
#[derive(Clone)]
pub struct Documents(Arc<Service>);

struct Service {
    links: Arc<Links>,
    storage: Storage,
    author: Author,
    library: Mutex<Library>,
    digest: watch::Sender<u64>,
    watchers: Mutex<BTreeMap<Shelf, watch::Sender<()>>>,
    inbox: mpsc::Sender<(NodeId, Batch)>,
    pulls: mpsc::Sender<NodeId>,
}

impl Documents {
    /// Keeps `digest` up to date.
    pub(crate) fn start(
        links: Arc<Links>,
        storage: Storage,
        timing: Timing,
        digest: watch::Sender<u64>,
        peers: watch::Receiver<Arc<Peers>>,
    ) -> Result<Documents, StorageError> {
        let mut library = Library::default();
        for change in storage.take_all(RECORD_PREFIX)? {
            library.merge(change).map_err(|_| StorageError::Damaged(RECORD_PREFIX.into()))?;
        }
        library.unsaved.clear();
        digest.send_replace(library.digest);
        let (inbox, arrivals) = mpsc::channel(INBOX_MAX);
        let (pulls, wanted_pulls) = mpsc::channel(PULLS_WAITING_MAX);
        let host = links.host.clone();
        let (author, library) = (Author(host.random()), Mutex::new(library));
        let service = Arc::new(Service {
            links,
            storage,
            author,
            library,
            digest,
            watchers: Mutex::default(),
            inbox,
            pulls,
        });
        host.spawn(Lane::Background, service.clone().merge_arrivals(arrivals));
        host.spawn(Lane::Background, service.clone().repair(timing, peers, wanted_pulls));
        Ok(Documents(service))
    }

    /// Sets these entries, making the document if need be. It is visible here and on its way to
    /// the other nodes when this returns, and on disk when the receipt says so.
    pub fn put(
        &self,
        shelf: &Shelf,
        serial: Serial,
        entries: Entries,
    ) -> Result<Saved, DocumentError> {
        let mut library = self.0.library.lock();
        let batch = library.put(shelf, serial, self.0.author, entries)?;
        if !batch.is_empty() {
            self.0.links.broadcast(Delivery::Bulk, &Message::Changes(batch));
        }
        Ok(self.0.save(&mut library))
    }

    /// The shelf's documents, oldest first.
    pub fn read(&self, shelf: &Shelf) -> Vec<(Serial, Arc<Entries>)> {
        self.0.library.lock().read(shelf)
    }

    /// Fires whenever a document on the shelf changes.
    pub fn watch(&self, shelf: &Shelf) -> watch::Receiver<()> {
        self.0.watchers.lock().entry(shelf.clone()).or_default().subscribe()
    }

    /// Changes whenever any document does. Two nodes that hold the same changes show the same value.
    pub fn digest(&self) -> watch::Receiver<u64> {
        self.0.digest.subscribe()
    }

    pub(crate) fn receive(&self, from: NodeId, batch: Batch) {
        let _ = self.0.inbox.try_send((from, batch));
    }

    pub(crate) fn missing_from(&self, peer: &Summary) -> Batch {
        self.0.library.lock().missing_from(peer)
    }
}

impl Service {
    fn save(&self, library: &mut Library) -> Saved {
        let now = library.digest;
        self.digest.send_if_modified(|digest| std::mem::replace(digest, now) != now);
        for shelf in std::mem::take(&mut library.changed) {
            if let Some(watcher) = self.watchers.lock().get(&shelf) {
                watcher.send_replace(());
            }
        }
        self.storage.write(library.unsaved.drain(..), None)
    }

    async fn merge_arrivals(self: Arc<Self>, mut arrivals: mpsc::Receiver<(NodeId, Batch)>) {
        while let Some((from, batch)) = arrivals.recv().await {
            let mut library = self.library.lock();
            for change in batch {
                match library.merge(change) {
                    Ok(Merged::Early) => drop(self.pulls.try_send(from)),
                    Ok(_) | Err(DocumentError::Retired) => {}
                    Err(error) => tracing::debug!(%from, %error, "dropped a document change"),
                }
            }
            self.save(&mut library);
        }
    }

    /// Pulls take turns, so that a large document is not fetched from every peer at once.
    async fn repair(
        self: Arc<Self>,
        timing: Timing,
        peers: watch::Receiver<Arc<Peers>>,
        mut wanted: mpsc::Receiver<NodeId>,
    ) {
        let (me, host) = (self.links.me, &self.links.host);
        // A node that starts need not wait for gossip to learn that it has missed something.
        let others = |member: &&Member| member.id() != me;
        for member in self.links.roster.borrow().members().filter(others) {
            let _ = self.pulls.try_send(member.id());
        }
        loop {
            let asked_for = host.clock.timeout(timing.gossip() * 2, wanted.recv()).await.flatten();
            let peer = asked_for.or_else(|| {
                let (peers, digest) = (peers.borrow(), *self.digest.borrow());
                let differing =
                    peers.alive.iter().filter(|(id, p)| **id != me && p.documents != digest);
                let differing: Vec<NodeId> = differing.map(|(id, _)| *id).collect();
                differing.get(host.random() as usize % differing.len().max(1)).copied()
            });
            if let Some(peer) = peer {
                // A peer that is slow to answer may be cut off: others are asked meanwhile.
                let (done, finished) = tokio::sync::oneshot::channel::<()>();
                let pull = self.clone().pull(peer);
                host.spawn(Lane::Background, async move {
                    pull.await;
                    drop(done);
                });
                host.clock.timeout(timing.resend(), finished).await;
            }
        }
    }

    async fn pull(self: Arc<Self>, peer: NodeId) {
        let request = Request::Pull(self.library.lock().summary());
        let call = self.links.call(peer, Delivery::Bulk, PULL_PATIENCE, request);
        let response = self.links.host.clock.timeout(PULL_PATIENCE, call).await.flatten();
        if let Some(Response::Changes(batch)) = response {
            let _ = self.inbox.send((peer, batch)).await;
        }
    }
}
