//! The task that hands one reader group's backlog to the application, while this node is active.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use plantmesh_mesh::host::Mono;
use plantmesh_pubsub::json::Version;
use plantmesh_pubsub::redundancy::{Activation, ActivationCoordinator, UNFENCED};
use tokio::sync::Notify;

use super::group::Group;
use super::message::{Stored, to_json};
use super::{Dispatched, Subscribers};
use crate::ports::{Dispatch, Post};
use crate::publishing::Seat;

const BATCH_MESSAGES_MAX: usize = 1000;
/// As the backlog counts them. A single message may be larger.
const BATCH_BYTES_MAX: usize = 512 << 10;
const RETRY_MIN: Duration = Duration::from_millis(50);
const RETRY_MAX: Duration = Duration::from_secs(1);
/// Bad Request, Content Too Large and Unprocessable Content. Any other status is about the
/// receiver, and not about the message.
const NEVER_ACCEPTED: [u16; 3] = [400, 413, 422];

enum Outcome {
    Accepted,
    Rejected(u16),
    Failed(String),
    /// The lease check failed.
    Denied,
}

/// The oldest messages of one publisher, each with its arrival.
struct Batch {
    messages: Vec<(Mono, Stored)>,
    token: u64,
    lease: Option<String>,
    url: Option<String>,
    version: Version,
}

impl Group {
    fn batch(&self, messages_max: usize) -> Option<Batch> {
        let Seat { lease, token } = self.seat.clone().filter(|_| self.token().is_some())?;
        let lease = (token != UNFENCED).then_some(lease);
        let heads = self.feeds.iter().filter_map(|feed| feed.ledger.backlog.waiting().next());
        let publisher = &heads.min_by_key(|(at, ..)| *at)?.1.reader.publisher_id;
        let mut queues = Vec::from_iter(self.feeds.iter().map(|feed| {
            let waiting = feed.ledger.backlog.waiting();
            waiting.take_while(|(_, stored, _)| stored.reader.publisher_id == *publisher).peekable()
        }));
        let heads = queues.iter_mut().enumerate();
        let mut heads = BinaryHeap::from_iter(
            heads.filter_map(|(place, queue)| Some(Reverse((queue.peek()?.0, place)))),
        );
        let (mut messages, mut size) = (Vec::new(), 0);
        while messages.len() < messages_max
            && size < BATCH_BYTES_MAX
            && let Some(Reverse((_, place))) = heads.pop()
            && let Some((at, stored, bytes)) = queues[place].next()
        {
            messages.push((at, stored.clone()));
            size += bytes;
            heads.extend(queues[place].peek().map(|(at, ..)| Reverse((*at, place))));
        }
        let (url, version) = (self.config.dispatch_url.clone(), self.config.json_version);
        Some(Batch { messages, token, lease, url, version })
    }

    fn settle(&mut self, batch: &Batch, is_accepted: bool, now: Mono) {
        for (at, stored) in &batch.messages {
            let Some(feed) = self.feed_named(&stored.reader.name) else { continue };
            feed.ledger.backlog.confirm(*at, now);
            feed.ledger.dispatched += u64::from(is_accepted);
            feed.ledger.rejected += u64::from(!is_accepted);
        }
        self.unreported = Some(batch.token);
        self.failure = None;
    }
}

impl Subscribers {
    /// Never completes.
    pub(super) async fn dispatch(self: Arc<Self>, name: String, wake: Arc<Notify>) {
        let clock = self.mesh.host().clock.clone();
        let (mut messages_max, mut pause) = (BATCH_MESSAGES_MAX, RETRY_MIN);
        let mut receiver = None;
        loop {
            let batch = self.with_group(&name, |group| group.batch(messages_max)).flatten();
            let Some(batch) = batch else {
                wake.notified().await;
                continue;
            };
            let outcome = self.deliver(&name, &batch, &mut receiver).await;
            let (now, count) = (clock.now(), batch.messages.len());
            match outcome {
                Outcome::Accepted => {
                    self.with_group(&name, |group| group.settle(&batch, true, now));
                    (messages_max, pause) = (BATCH_MESSAGES_MAX.min(messages_max * 2), RETRY_MIN);
                }
                // Halving finds the message that is at fault, or the size that the receiver takes.
                Outcome::Rejected(_) if count > 1 => messages_max = count / 2,
                Outcome::Rejected(status) => {
                    self.with_group(&name, |group| {
                        if !std::mem::replace(&mut group.has_logged_rejection, true) {
                            tracing::warn!(group = name, status, "the receiver rejects messages");
                        }
                        group.settle(&batch, false, now);
                    });
                }
                Outcome::Failed(cause) => {
                    self.with_group(&name, |group| {
                        let since = group.failure.as_ref().map_or(now, |(since, _)| *since);
                        group.failure = Some((since, cause));
                    });
                    // A receiver may hang up on a body that is too large, or time out on it.
                    messages_max = (messages_max / 2).max(1);
                    clock.sleep(pause).await;
                    pause = RETRY_MAX.min(pause * 2);
                }
                Outcome::Denied => {
                    pause = RETRY_MIN;
                    clock.sleep(self.mesh.timing().ttl() / 4).await;
                }
            }
            tokio::task::yield_now().await;
        }
    }

    async fn deliver(
        &self,
        name: &str,
        batch: &Batch,
        receiver: &mut Option<(String, Box<dyn Dispatch>)>,
    ) -> Outcome {
        let (coordinator, component, token) =
            (self.coordinator.clone(), name.to_owned(), batch.token);
        let may_send = move || coordinator.role(&component) == Activation::Active { token };
        if !may_send() {
            return Outcome::Denied;
        }
        let messages =
            Vec::from_iter(batch.messages.iter().filter_map(|(_, stored)| stored.open()));
        let Some(url) = &batch.url else {
            let token = batch.lease.as_ref().map(|_| token);
            let dispatched = Dispatched { group: name, token, messages: &messages };
            return match self.callback.get() {
                Some(_) if !may_send() => Outcome::Denied,
                Some(callback) => {
                    callback(dispatched).map_or_else(Outcome::Failed, |()| Outcome::Accepted)
                }
                None => Outcome::Failed("the group no longer has a `dispatch-url`".into()),
            };
        };
        receiver.take_if(|(opened, _)| opened != url);
        let (_, port) =
            receiver.get_or_insert_with(|| (url.clone(), self.ports.open_dispatch(url)));
        let message_id = hex::encode(self.mesh.host().random_bytes::<16>());
        let body = to_json(&messages, batch.version, message_id);
        if !may_send() {
            return Outcome::Denied;
        }
        let lease = batch.lease.clone().map(|key| (key, token));
        let post = Post { body, lease, may_send: Box::new(may_send.clone()) };
        match port.post(post).await {
            Ok(200..300) => Outcome::Accepted,
            Ok(status) if NEVER_ACCEPTED.contains(&status) => Outcome::Rejected(status),
            Ok(status) => Outcome::Failed(format!("the receiver answers with status {status}")),
            Err(_) if !may_send() => Outcome::Denied,
            Err(error) => Outcome::Failed(format!("the receiver cannot be reached: {error}")),
        }
    }
}
