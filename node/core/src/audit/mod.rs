//! The audit log: who did what, and what the mesh did by itself.
//!
//! Every node appends batches of events to shared documents, and reads them in the same order.
//! The log is eventual in both consistency modes, since it must record what happens without a quorum.

mod batch;
mod chronicle;
mod gate;
mod query;
mod queue;
mod series;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use plantmesh_mesh::documents::{DocumentError, Documents};
use plantmesh_mesh::host::Lane;
use plantmesh_mesh::{Host, Mesh, Saved, StorageError};
pub use query::{Event, Filter, Place};
use queue::{Now, Queue};
use serde::{Deserialize, Serialize};
use series::Series;
use tokio::sync::Notify;

/// The actor of what a node does by itself.
pub const SYSTEM: &str = "plantmesh";
/// The actor of what was refused for want of a valid credential.
pub const STRANGER: &str = "unknown";
/// Longer text is cut, and ends in an ellipsis.
const NAME_BYTES_MAX: usize = 200;
const DETAIL_BYTES_MAX: usize = 4096;
const DISK_PATIENCE: Duration = Duration::from_secs(5);
/// How long a node that has just started waits for the log of the others.
const FIRST_PULL_PATIENCE: Duration = Duration::from_secs(2);

/// What happened before the node ran, with an id as for [`Audit::note_once`], and its time.
pub type Earlier = (String, SystemTime, Action);

/// Something that was done. The log adds the time and the node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    pub actor: String,
    /// A kebab-case name with the subject first, such as `token-revoke`.
    pub action: String,
    /// For people. Never a secret.
    pub detail: String,
}

impl Action {
    pub fn new(
        actor: impl Into<String>,
        action: impl Into<String>,
        detail: impl Into<String>,
    ) -> Action {
        Action { actor: actor.into(), action: action.into(), detail: detail.into() }
    }

    fn within_limits(self) -> Action {
        let cut = |text: String, bytes_max: usize| match text.len() > bytes_max {
            true => format!("{}…", &text[..text.floor_char_boundary(bytes_max - '…'.len_utf8())]),
            false => text,
        };
        Action {
            actor: cut(self.actor, NAME_BYTES_MAX),
            action: cut(self.action, NAME_BYTES_MAX),
            detail: cut(self.detail, DETAIL_BYTES_MAX),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error("it was done, but cannot be added to the audit log: {0}")]
    Document(#[from] DocumentError),
    #[error("it was done, but its audit event is not on this node's disk: {0}")]
    Storage(#[from] StorageError),
    #[error(
        "it was done, but its audit event is not on this node's disk, which has not answered for \
         {DISK_PATIENCE:?}; check the disk"
    )]
    StuckDisk,
}

/// A handle on this node's copy of the log.
#[derive(Clone)]
pub struct Audit(Arc<Log>);

struct Log {
    node: String,
    host: Host,
    is_alone: bool,
    documents: Documents,
    queue: Mutex<Queue>,
    queued: Notify,
    /// Held from reading the newest stamp until the batches that follow it are in the documents.
    writing: Mutex<()>,
}

impl Audit {
    /// Once for each mesh. A [`Node`](crate::Node) starts its own.
    pub fn start(mesh: &Mesh) -> Audit {
        let log = Arc::new(Log {
            node: mesh.me().profile.name.clone(),
            host: mesh.host().clone(),
            is_alone: mesh.roster().borrow().members().count() == 1,
            documents: mesh.documents().clone(),
            queue: Mutex::new(Queue::new(mesh.host().random())),
            queued: Notify::new(),
            writing: Mutex::default(),
        });
        mesh.host().spawn(Lane::Background, log.clone().write_when_due());
        Audit(log)
    }

    /// Queues an event, which is written within five seconds. It never waits: when the queue is
    /// full, the event is only counted.
    pub fn note(&self, action: Action) {
        self.0.enqueue(|queue, now| queue.note(None, action, now));
    }

    /// As [`note`](Audit::note), for an event that several nodes may derive, or one node again
    /// after a restart. The log shows one event for each `id`, and the same one everywhere.
    pub fn note_once(&self, id: &str, action: Action) {
        self.0.enqueue(|queue, now| queue.note(Some(batch::once_key(id)), action, now));
    }

    /// As [`note`](Audit::note), for a refused credential. In a flood most are only counted.
    pub fn note_refusal(&self, action: Action) {
        self.0.enqueue(|queue, now| queue.note_refusal(action, now));
    }

    /// Returns once the event is on this node's disk. After an error it may still get there.
    pub async fn record(&self, action: Action) -> Result<(), AuditError> {
        self.0.enqueue(|queue, now| queue.push(Series::of(&action), None, action, now));
        self.flush().await
    }

    /// As [`record`](Audit::record), for events that have their own times.
    pub async fn record_earlier(&self, events: Vec<Earlier>) -> Result<(), AuditError> {
        // A newcomer would otherwise write to a first segment that the others have long retired.
        let Log { documents, host, is_alone, .. } = &*self.0;
        let mut changes = documents.watch(&Series::Nodes.shelf());
        if !is_alone && Series::Nodes.read_newest(documents).is_empty() {
            host.clock.timeout(FIRST_PULL_PATIENCE, changes.changed()).await;
        }
        for (id, time, action) in events {
            self.0.enqueue(|queue, now| {
                let then = Now { wall_ms: milliseconds(time), ..now };
                queue.push(Series::of(&action), Some(batch::once_key(&id)), action, then);
            });
        }
        self.flush().await
    }

    /// As [`record`](Audit::record), for a write to the shared store. Above a modest rate writes
    /// are only counted, and `action` is not called.
    pub async fn record_write(
        &self,
        actor: &str,
        action: impl FnOnce() -> Action,
    ) -> Result<(), AuditError> {
        let now = self.0.now();
        let (is_admitted, has_new_wake) = {
            let mut queue = self.0.queue.lock();
            let wake = queue.next_wake();
            (queue.admit_write(actor, now), queue.next_wake() != wake)
        };
        if has_new_wake {
            self.0.queued.notify_one();
        }
        if is_admitted { self.record(action()).await } else { Ok(()) }
    }

    /// Returns once all that is queued is on this node's disk.
    pub async fn flush(&self) -> Result<(), AuditError> {
        let saved = self.0.write()?.or_fault();
        let saved = self.0.host.clock.timeout(DISK_PATIENCE, saved).await;
        Ok(saved.ok_or(AuditError::StuckDisk)??)
    }

    /// Writes what is queued without waiting for a batch to fill.
    fn hurry(&self) {
        self.0.enqueue(|queue, now| queue.hurry(now));
    }

    /// As [`flush`](Audit::flush), with the counts of what the rate limits have left out so far.
    async fn close(&self) -> Result<(), AuditError> {
        self.0.enqueue(|queue, now| queue.summarise(now, true));
        self.flush().await
    }

    /// The newest events that match, oldest first. With a full log it takes tens of milliseconds.
    pub fn events(&self, filter: &Filter) -> Vec<Event> {
        query::events(&Series::ALL.map(|series| series.read(&self.0.documents)), filter)
    }
}

fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

impl Log {
    fn now(&self) -> Now {
        Now { mono: self.host.clock.now(), wall_ms: milliseconds(self.host.clock.wall()) }
    }

    fn enqueue(&self, add: impl FnOnce(&mut Queue, Now)) {
        add(&mut self.queue.lock(), self.now());
        self.queued.notify_one();
    }

    /// Events get their place in the order at once, however long their batch then waits.
    fn stamp(&self) {
        if self.queue.lock().has_unstamped() {
            let seen = self.newest_stamp();
            self.queue.lock().stamp(seen);
        }
    }

    fn newest_stamp(&self) -> u64 {
        let stamps =
            Series::ALL.map(|series| series::newest_stamp(&series.read_newest(&self.documents)));
        stamps.into_iter().max().unwrap_or(0)
    }

    /// The receipt also covers what an earlier call wrote.
    fn write(&self) -> Result<Saved, DocumentError> {
        let _turn = self.writing.lock();
        let seen = self.newest_stamp();
        let mut refusal = None;
        let queued = self.queue.lock().take(seen, self.now());
        for (series, lines) in queued {
            let known = match lines.iter().any(|line| line.once_key.is_some()) {
                true => series.read(&self.documents),
                false => series.read_newest(&self.documents),
            };
            let (changes, random) =
                (self.documents.changes_in_newest(&series.shelf()), self.host.random());
            for (serial, entries) in series::append(&known, changes, &self.node, lines, random) {
                refusal = self.documents.put(&series.shelf(), serial, entries).err().or(refusal);
            }
        }
        refusal.map_or_else(|| Ok(self.documents.saved()), Err)
    }

    async fn write_when_due(self: Arc<Self>) {
        loop {
            let now = self.now();
            self.queue.lock().summarise(now, false);
            self.stamp();
            let (is_due, wake) = {
                let queue = self.queue.lock();
                (queue.is_due(now.mono), queue.next_wake())
            };
            if is_due {
                if let Err(error) = self.write() {
                    tracing::error!(%error, "events could not be added to the audit log");
                }
                continue;
            }
            tokio::select! {
                biased;
                () = self.queued.notified() => {}
                () = async { self.host.clock.sleep_until(wake.unwrap_or_default()).await }, if wake.is_some() => {}
            }
        }
    }
}
