//! A node's durable records, in one redb table.
//!
//! Everything is read once, at start; nothing waits for the disk in order to read. Writes reach
//! the disk in order. A write that fails is tried again for ever, so to the rest of the node a
//! full disk is only a very slow one, and nothing unsaved is ever acknowledged.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use redb::{Database, Durability, ReadableDatabase, ReadableTable, TableDefinition, TableError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, oneshot, watch};

use crate::host::{Disk, Host, Lane, Mono};
use crate::planted::Bug;
use crate::{DiskHealth, wire};

const TABLE: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
const FORMAT_KEY: &str = "format";
const FORMAT: u32 = 1;
const COMMITS_KEY: &str = "commits";
/// Writing only this is not [counted](Storage::commits), or two nodes would keep each other writing.
pub(crate) const PEERS_KEY: &str = "peers";
const CACHE_BYTES: usize = 4 << 20;
const SYNC_TIMES_KEPT: usize = 15;
const RETRY: Duration = Duration::from_millis(250);
/// Past this many unsaved records the node is [backed up](Storage::is_backed_up).
const UNSAVED_RECORDS_MAX: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("the node's state file cannot be used: {0}")]
    Disk(String),
    #[error(
        "the node's state has format {0}, and this version reads only format {FORMAT}; \
         run the newer plantmesh that wrote it"
    )]
    NewerFormat(u32),
    #[error("the record {0:?} in the node's state file is damaged")]
    Damaged(String),
}

/// Values to store, or `None` to delete, by key.
pub(crate) type Edits = BTreeMap<String, Option<Bytes>>;
type OnSaved = Box<dyn FnOnce() + Send>;

/// A handle on the node's state file.
#[derive(Clone)]
pub struct Storage(Arc<Shared>);

struct Shared {
    loaded: Mutex<BTreeMap<String, Bytes>>,
    /// A later write to a key replaces an unsaved earlier one, which bounds this by the key count.
    queue: Mutex<Queue>,
    queued: Notify,
    progress: watch::Sender<Progress>,
    commits: AtomicU64,
    disk: Weak<dyn Disk>,
    sync_times: Mutex<VecDeque<Duration>>,
}

#[derive(Default)]
struct Queue {
    edits: Edits,
    on_saved: Vec<OnSaved>,
    last_ticket: u64,
}

#[derive(Default)]
struct Progress {
    saved_ticket: u64,
    fault: Option<String>,
    /// When the write that is under way began.
    began: Option<Mono>,
}

/// The receipt for a write. Dropping it does not cancel the write.
pub struct Saved {
    ticket: u64,
    progress: watch::Receiver<Progress>,
}

impl Saved {
    /// Completes once the write would survive a power cut, however long that takes.
    pub async fn wait(mut self) {
        if self.progress.wait_for(|progress| progress.saved_ticket >= self.ticket).await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    /// As [`wait`](Saved::wait), but gives up at the first error. The write may still happen.
    pub async fn or_fault(mut self) -> Result<(), StorageError> {
        let ticket = self.ticket;
        let settled = |p: &Progress| p.saved_ticket >= ticket || p.fault.is_some();
        match self.progress.wait_for(settled).await.as_deref() {
            Ok(progress) if progress.saved_ticket >= ticket => Ok(()),
            Ok(progress) => Err(StorageError::Disk(progress.fault.clone().unwrap_or_default())),
            Err(_) => Err(StorageError::Disk("it was closed".into())),
        }
    }
}

impl Storage {
    /// Reads the whole file, or creates it. It stays open until the host's tasks end.
    pub async fn open(host: &Host, disk: Arc<dyn Disk>) -> Result<Storage, StorageError> {
        let file = File { disk, database: Arc::default() };
        let loaded = file.with_database(read_all).await.map_err(StorageError::Disk)?;
        let storage = Storage(Arc::new(Shared {
            loaded: Mutex::new(loaded),
            queue: Mutex::default(),
            queued: Notify::new(),
            progress: watch::Sender::default(),
            commits: AtomicU64::new(0),
            disk: Arc::downgrade(&file.disk),
            sync_times: Mutex::default(),
        }));
        match storage.take::<u32>(FORMAT_KEY)? {
            Some(FORMAT) => {}
            Some(newer) => return Err(StorageError::NewerFormat(newer)),
            None => drop(storage.put(FORMAT_KEY, &FORMAT)),
        }
        storage.0.commits.store(storage.take(COMMITS_KEY)?.unwrap_or(0), Ordering::SeqCst);
        host.spawn(Lane::Control, save_for_ever(host.clone(), storage.0.clone(), file));
        Ok(storage)
    }

    /// The record as it was when the file was opened. Each can be taken once.
    pub fn take<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StorageError> {
        let bytes = self.0.loaded.lock().remove(key);
        bytes.map(|bytes| decode_record(key, &bytes)).transpose()
    }

    pub(crate) fn peek<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StorageError> {
        self.0.loaded.lock().get(key).map(|bytes| decode_record(key, bytes)).transpose()
    }

    /// As [`take`](Storage::take), for every key with this prefix, in key order.
    pub(crate) fn take_all<T: DeserializeOwned>(
        &self,
        prefix: &str,
    ) -> Result<Vec<T>, StorageError> {
        let mut loaded = self.0.loaded.lock();
        let records = loaded.extract_if(.., |key, _| key.starts_with(prefix));
        records.map(|(key, bytes)| decode_record(&key, &bytes)).collect()
    }

    /// Queues a record. [`take`](Storage::take) finds it when the file is next opened.
    pub fn put(&self, key: &str, value: &impl Serialize) -> Saved {
        self.write([(key.to_owned(), Some(wire::encode(value)))], None)
    }

    /// Saves the edits together or not at all, and then calls `on_saved`.
    pub(crate) fn write(
        &self,
        edits: impl IntoIterator<Item = (String, Option<Bytes>)>,
        on_saved: Option<OnSaved>,
    ) -> Saved {
        let mut queue = self.0.queue.lock();
        queue.edits.extend(edits);
        queue.on_saved.extend(on_saved);
        queue.last_ticket += 1;
        self.0.queued.notify_one();
        Saved { ticket: queue.last_ticket, progress: self.0.progress.subscribe() }
    }

    /// Saves the edits, and lets them be taken as if the file had been opened with them.
    pub(crate) async fn prepare(&self, edits: Edits) -> Result<(), StorageError> {
        self.write(edits.clone(), None).or_fault().await?;
        let mut loaded = self.0.loaded.lock();
        for (key, value) in edits {
            match value {
                Some(value) => loaded.insert(key, value),
                None => loaded.remove(&key),
            };
        }
        Ok(())
    }

    /// How many commits the file has taken in its life. It goes back only with an old copy of it.
    pub(crate) fn commits(&self) -> u64 {
        self.0.commits.load(Ordering::SeqCst)
    }

    /// The keys with this prefix that have not been taken.
    pub(crate) fn loaded_keys(&self, prefix: &str) -> Vec<String> {
        self.0.loaded.lock().keys().filter(|key| key.starts_with(prefix)).cloned().collect()
    }

    /// Why writes are failing, if they are.
    pub fn fault(&self) -> Option<String> {
        self.0.progress.borrow().fault.clone()
    }

    /// How long the write that is under way has taken so far.
    pub(crate) fn stalled_for(&self, now: Mono) -> Duration {
        self.0.progress.borrow().began.map_or(Duration::ZERO, |began| now - began)
    }

    pub(crate) fn health(&self, now: Mono) -> DiskHealth {
        let mut times = Vec::from(self.0.sync_times.lock().clone());
        times.sort();
        DiskHealth {
            free_bytes: self.0.disk.upgrade().and_then(|disk| disk.free_bytes()),
            fault: self.fault(),
            sync_time: times.get(times.len() / 2).copied(),
            stalled_for: self.stalled_for(now),
        }
    }

    /// Whether so much is waiting for the disk that new work should be turned away.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.0.queue.lock().edits.len() >= UNSAVED_RECORDS_MAX
    }
}

fn decode_record<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T, StorageError> {
    wire::decode(bytes).map_err(|_| StorageError::Damaged(key.to_owned()))
}

async fn save_for_ever(host: Host, shared: Arc<Shared>, file: File) {
    loop {
        shared.queued.notified().await;
        let mut commits = shared.commits.load(Ordering::SeqCst);
        let (edits, on_saved, ticket) = {
            let queue = &mut *shared.queue.lock();
            if queue.edits.keys().any(|key| key != PEERS_KEY) {
                commits += 1;
                queue.edits.insert(COMMITS_KEY.into(), Some(wire::encode(&commits)));
            }
            let edits = Arc::new(std::mem::take(&mut queue.edits));
            (edits, std::mem::take(&mut queue.on_saved), queue.last_ticket)
        };
        shared.progress.send_if_modified(|progress| {
            progress.began = Some(host.clock.now());
            false
        });
        while !edits.is_empty() {
            let (edits, began) = (edits.clone(), host.clock.now());
            let Err(fault) = file.with_database(move |db| commit(db, &edits)).await else {
                let mut times = shared.sync_times.lock();
                times.truncate(SYNC_TIMES_KEPT - 1);
                times.push_front(host.clock.now() - began);
                break;
            };
            if shared.progress.borrow().fault.is_none() {
                tracing::error!(%fault, "cannot write to the disk; trying again until it works");
            }
            shared.progress.send_modify(|progress| progress.fault = Some(fault));
            host.clock.sleep(RETRY).await;
        }
        shared.commits.store(commits, Ordering::SeqCst);
        let before =
            shared.progress.send_replace(Progress { saved_ticket: ticket, ..Progress::default() });
        if before.fault.is_some() {
            tracing::info!("the disk takes writes again");
        }
        on_saved.into_iter().for_each(|callback| callback());
    }
}

struct File {
    disk: Arc<dyn Disk>,
    database: Arc<Mutex<Option<Database>>>,
}

impl File {
    async fn with_database<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T, String> {
        let (sender, result) = oneshot::channel();
        let (disk, slot) = (self.disk.clone(), self.database.clone());
        let attempt = move || -> Result<T, redb::Error> {
            let mut slot = slot.lock();
            // After an error redb refuses all work until it is opened again, so it is put back
            // only on success.
            let database = match slot.take() {
                Some(database) => database,
                None => disk.open(Database::builder().set_cache_size(CACHE_BYTES))?,
            };
            let value = work(&database)?;
            *slot = Some(database);
            Ok(value)
        };
        self.disk.run(Box::new(move || {
            let _ = sender.send(attempt().map_err(|error| error.to_string()));
        }));
        result.await.unwrap_or_else(|_| Err("the disk thread has stopped".into()))
    }
}

fn read_all(database: &Database) -> Result<BTreeMap<String, Bytes>, redb::Error> {
    let table = match database.begin_read()?.open_table(TABLE) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(BTreeMap::new()),
        table => table?,
    };
    let mut records = BTreeMap::new();
    for row in table.iter()? {
        let (key, value) = row?;
        records.insert(key.value().to_owned(), Bytes::copy_from_slice(value.value()));
    }
    Ok(records)
}

fn commit(database: &Database, edits: &Edits) -> Result<(), redb::Error> {
    let mut transaction = database.begin_write()?;
    if Bug::AcknowledgeBeforeSync.is_planted()
        && edits.keys().all(|key| key.starts_with("raft/") || key == COMMITS_KEY)
    {
        transaction.set_durability(Durability::None)?;
    }
    {
        let mut table = transaction.open_table(TABLE)?;
        for (key, value) in edits {
            match value {
                Some(value) => table.insert(key.as_str(), value.as_ref())?,
                None => table.remove(key.as_str())?,
            };
        }
    }
    Ok(transaction.commit()?)
}
