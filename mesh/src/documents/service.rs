//! Saves, pushes and repairs the library.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use super::document::{Author, entries_of};
use super::library::{Batch, Library, Merged, RECORD_PREFIX, Summary};
use super::{DocumentError, Entries, Position, Serial, Shelf};
use crate::host::{Delivery, Lane, Mono};
use crate::links::Links;
use crate::wire::{Message, Request, Response};
use crate::{Member, NodeId, Peers, Saved, Storage, StorageError, Timing};

/// When the inbox is full a push is dropped, and repair brings it later.
const INBOX_MAX: usize = 1024;
/// When this many pulls are waiting another is dropped, and the next round of repair asks again.
const PULLS_WAITING_MAX: usize = 4;
const PULL_PATIENCE: Duration = Duration::from_secs(20);
/// A batch of this size may take longer than a round of repair.
const LARGE_BYTES: usize = 128 << 10;
/// A large batch that comes more slowly than this is taken to be lost.
const SLOW_BYTES_PER_SECOND: u32 = 250_000;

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
    /// Those whose durable shelves have changed.
    changed_owners: Mutex<BTreeSet<NodeId>>,
    inbox: mpsc::Sender<(NodeId, Batch)>,
    pulls: mpsc::Sender<NodeId>,
    /// The peers that have announced a large batch, and when each is overdue.
    expected: Mutex<BTreeMap<NodeId, Mono>>,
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
            library.restore(change).map_err(|_| StorageError::Damaged(RECORD_PREFIX.into()))?;
        }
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
            changed_owners: Mutex::default(),
            inbox,
            pulls,
            expected: Mutex::default(),
        });
        service.save(&mut service.library.lock());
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
            self.0.push(batch);
        }
        Ok(self.0.save(&mut library))
    }

    /// As [`put`](Documents::put), but no peer learns of the change before it is on disk. Only one
    /// call may be under way at a time.
    pub(crate) async fn put_once_saved(
        &self,
        shelf: &Shelf,
        serial: Serial,
        entries: Entries,
    ) -> Result<(), DocumentError> {
        let (batch, saved) = {
            let mut library = self.0.library.lock();
            let before = library.position(shelf);
            let batch = library.put(shelf, serial, self.0.author, entries)?;
            library.withheld = Some((shelf.clone(), before));
            (batch, self.0.save(&mut library))
        };
        saved.wait().await;
        self.0.library.lock().withheld = None;
        self.0.push(batch);
        Ok(())
    }

    /// What a shelf with one author has had set since `known`, in order, if anything. A new serial
    /// means that the entries are those of a new document.
    pub(crate) fn read_after(
        &self,
        shelf: &Shelf,
        known: Position,
    ) -> Option<(Position, Vec<(String, Bytes)>)> {
        let (position, changes) = {
            let library = self.0.library.lock();
            (library.position(shelf), library.changes_from(shelf, known))
        };
        (!changes.is_empty())
            .then(|| (position, changes.iter().flat_map(|c| entries_of(c)).collect()))
    }

    pub(crate) fn position(&self, shelf: &Shelf) -> Position {
        self.0.library.lock().position(shelf)
    }

    pub(crate) fn take_changed_owners(&self) -> BTreeSet<NodeId> {
        std::mem::take(&mut self.0.changed_owners.lock())
    }

    pub(crate) fn discard_shelves_of(&self, has_left: impl Fn(NodeId) -> bool) {
        let mut library = self.0.library.lock();
        library.discard_shelves_of(has_left);
        self.0.save(&mut library);
    }

    pub(crate) fn shared_changes(&self) -> Batch {
        self.0.library.lock().shared_changes()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.library.lock().bytes()
    }

    /// Completes once this node holds everything that `peer` did. Never gives up.
    pub(crate) async fn pull_everything_from(&self, peer: NodeId) {
        loop {
            let Some(batch) = self.0.ask(peer).await else { continue };
            if !self.0.merge(peer, batch) {
                return;
            }
        }
    }

    /// How many changes make up the shelf's newest document.
    pub fn changes_in_newest(&self, shelf: &Shelf) -> usize {
        self.position(shelf).changes
    }

    /// A receipt for every change so far.
    pub fn saved(&self) -> Saved {
        self.0.save(&mut self.0.library.lock())
    }

    /// Removes this node's copy of a document, unless it has changed since it was
    /// [read](Documents::read). It comes back from any peer that has not done the same.
    pub fn discard(&self, shelf: &Shelf, serial: Serial, as_read: &Arc<Entries>) {
        let mut library = self.0.library.lock();
        library.discard(shelf, serial, as_read);
        self.0.save(&mut library);
    }

    /// The shelf's documents, oldest first.
    pub fn read(&self, shelf: &Shelf) -> Vec<(Serial, Arc<Entries>)> {
        self.0.library.lock().read(shelf)
    }

    /// The last of what [`read`](Documents::read) returns, without the cost of reading the rest.
    pub fn read_newest(&self, shelf: &Shelf) -> Option<(Serial, Arc<Entries>)> {
        self.0.library.lock().read_newest(shelf)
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

    pub(crate) fn expect(&self, from: NodeId, bytes: u32) {
        let patience = Duration::from_secs(1) * bytes / SLOW_BYTES_PER_SECOND;
        let overdue = self.0.links.host.clock.now() + patience.min(PULL_PATIENCE);
        self.0.expected.lock().insert(from, overdue);
    }

    /// The changes that `peer` lacks, which the caller must send.
    pub(crate) fn answer(&self, peer: NodeId, summary: &Summary) -> Batch {
        let batch = self.0.library.lock().missing_from(summary);
        if let Some(announcement) = announcement(&batch) {
            self.0.links.send(peer, Delivery::Urgent, &announcement);
        }
        batch
    }
}

fn announcement(batch: &Batch) -> Option<Message> {
    let bytes: usize = batch.iter().map(|(_, change)| change.len()).sum();
    (bytes >= LARGE_BYTES)
        .then(|| Message::ChangesUnderWay { bytes: bytes.try_into().unwrap_or(u32::MAX) })
}

impl Service {
    fn push(&self, batch: Batch) {
        if let Some(announcement) = announcement(&batch) {
            self.links.broadcast(Delivery::Urgent, &announcement);
        }
        self.links.broadcast(Delivery::Bulk, &Message::Changes(batch));
    }

    fn expects_large_batch(&self, peers: &watch::Receiver<Arc<Peers>>) -> bool {
        let peers = peers.borrow().clone();
        let (mut expected, now) = (self.expected.lock(), self.links.host.clock.now());
        expected.retain(|_, overdue| now < *overdue);
        expected.keys().any(|peer| peers.alive.contains_key(peer) || !peers.is_settled())
    }

    fn save(&self, library: &mut Library) -> Saved {
        let now = library.digest;
        self.digest.send_if_modified(|digest| std::mem::replace(digest, now) != now);
        for shelf in std::mem::take(&mut library.changed) {
            self.changed_owners.lock().extend(shelf.owner.filter(|_| shelf.durable));
            if let Some(watcher) = self.watchers.lock().get(&shelf) {
                watcher.send_replace(());
            }
        }
        self.storage.write(library.unsaved.drain(..), None)
    }

    async fn merge_arrivals(self: Arc<Self>, mut arrivals: mpsc::Receiver<(NodeId, Batch)>) {
        while let Some((from, batch)) = arrivals.recv().await {
            self.merge(from, batch);
        }
    }

    /// Returns whether anything was new.
    fn merge(&self, from: NodeId, batch: Batch) -> bool {
        let mut library = self.library.lock();
        if announcement(&batch).is_some() {
            self.expected.lock().remove(&from);
        }
        let (roster, before) = (self.links.roster.borrow().clone(), library.digest);
        // A peer cannot be ahead on what this node alone writes and saves. Believing that it is
        // would retire the document that this node writes to.
        let is_own = |shelf: &Shelf| shelf.durable && shelf.owner == Some(self.links.me);
        let is_welcome = |shelf: &Shelf| {
            !is_own(shelf) && !shelf.owner.is_some_and(|owner| roster.has_lost(owner))
        };
        for change in batch.into_iter().filter(|(place, _)| is_welcome(&place.shelf)) {
            match library.merge(change) {
                Ok(Merged::Early) => drop(self.pulls.try_send(from)),
                Ok(_) | Err(DocumentError::Retired) => {}
                Err(error) => {
                    self.links.drop_malformed(from, &format!("a document change: {error}"))
                }
            }
        }
        self.save(&mut library);
        library.digest != before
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
            while self.expects_large_batch(&peers) {
                host.clock.sleep(timing.gossip() / 4).await;
            }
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
        if let Some(batch) = self.ask(peer).await {
            self.merge(peer, batch);
        }
    }

    async fn ask(&self, peer: NodeId) -> Option<Batch> {
        let request = Request::Pull(self.library.lock().summary());
        let call = self.links.call(peer, Delivery::Bulk, PULL_PATIENCE, request);
        match self.links.host.clock.timeout(PULL_PATIENCE, call).await?? {
            Response::Changes(batch) => Some(batch),
            _ => None,
        }
    }
}
