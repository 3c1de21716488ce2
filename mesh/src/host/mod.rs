//! What a node needs from the machine it runs on: the seams between decisions and I/O.

mod clock;
mod network;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

pub use clock::{Clock, Mono, Timer};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
pub use network::{Caller, Delivery, Endpoint, MESSAGE_BYTES_MAX, Network};

pub use crate::membership::sentry::{Greeting, Refusal};
use tokio::sync::{oneshot, watch};

/// Work on one lane never waits for work on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// The transport, lease heartbeats and Raft.
    Control,
    /// Gossip, document merges and anything else that can wait.
    Background,
    /// The application's own time-critical work.
    Data,
}

/// Runs tasks, each inside a tokio runtime with timers.
pub trait Tasks: Send + Sync + 'static {
    fn spawn(&self, lane: Lane, task: BoxFuture<'static, ()>);
}

/// Randomness, good enough for secrets on a real machine.
pub trait Entropy: Send + Sync + 'static {
    fn fill(&self, bytes: &mut [u8]);
}

/// The one file that holds a node's state.
pub trait Disk: Send + Sync + 'static {
    /// Opens or creates the database. Called only from a job, and again after each failed write.
    fn open(&self, builder: &redb::Builder) -> Result<redb::Database, redb::DatabaseError>;

    /// Runs blocking jobs in order, away from every lane.
    fn run(&self, job: Box<dyn FnOnce() + Send>);

    /// How much more it can take, if that is known.
    fn free_bytes(&self) -> Option<u64> {
        None
    }
}

/// A machine's clock, tasks and randomness.
#[derive(Clone)]
pub struct Host {
    pub clock: Arc<dyn Clock>,
    tasks: Arc<dyn Tasks>,
    entropy: Arc<dyn Entropy>,
    failure: watch::Sender<Option<String>>,
}

impl Host {
    pub fn new(clock: Arc<dyn Clock>, tasks: Arc<dyn Tasks>, entropy: Arc<dyn Entropy>) -> Host {
        Host { clock, tasks, entropy, failure: watch::Sender::new(None) }
    }

    /// Starts a task. If it panics the node has [failed](Host::failed).
    pub fn spawn(&self, lane: Lane, task: impl Future<Output = ()> + Send + 'static) {
        let failure = self.failure.clone();
        let guarded = AssertUnwindSafe(task).catch_unwind().map(move |result| {
            if let Err(panic) = result {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
                failure.send_replace(Some(format!("a task panicked: {text}")));
            }
        });
        self.tasks.spawn(lane, Box::pin(guarded));
    }

    /// Runs `work` on `lane`, so that tasks which libraries spawn from it stay there too.
    pub(crate) async fn run_on<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let (sender, result) = oneshot::channel();
        self.spawn(lane, async move {
            let _ = sender.send(work.await);
        });
        result.await.ok()
    }

    pub fn random_bytes<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.entropy.fill(&mut bytes);
        bytes
    }

    pub fn fill_random(&self, bytes: &mut [u8]) {
        self.entropy.fill(bytes);
    }

    pub fn random(&self) -> u64 {
        u64::from_le_bytes(self.random_bytes())
    }

    /// Between `span` and one and a half times `span`.
    pub(crate) fn jittered(&self, span: Duration) -> Duration {
        span + span * u32::from(self.random_bytes::<1>()[0]) / 512
    }

    /// Reports a fault that the node cannot go on from.
    pub fn fail(&self, cause: String) {
        self.failure.send_replace(Some(cause));
    }

    /// Completes, with the cause, when the node cannot go on and its process should end.
    pub async fn failed(&self) -> String {
        let mut failure = self.failure.subscribe();
        let cause = failure.wait_for(Option::is_some).await;
        cause.ok().and_then(|cause| cause.clone()).unwrap_or_default()
    }
}
