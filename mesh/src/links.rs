//! Messages, and requests with responses, to members by id.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use crate::host::{Delivery, Host, Lane, Network};
use crate::wire::{self, Message, Request, Response};
use crate::{NodeId, Roster, Storage};

/// Past this many unanswered requests a new one is dropped, and its sender repeats it.
const SERVING_MAX: usize = 4096;

pub(crate) struct Links {
    pub me: NodeId,
    pub host: Host,
    pub roster: watch::Receiver<Arc<Roster>>,
    network: Arc<dyn Network>,
    storage: Storage,
    pub malformed: AtomicU64,
    calls: Mutex<Calls>,
    serving: Mutex<BTreeSet<(NodeId, u64)>>,
}

struct Calls {
    next_id: u64,
    waiting: BTreeMap<(NodeId, u64), (oneshot::Sender<Response>, Arc<Notify>)>,
}

impl Links {
    pub fn new(
        me: NodeId,
        host: Host,
        roster: watch::Receiver<Arc<Roster>>,
        network: Arc<dyn Network>,
        storage: Storage,
    ) -> Links {
        // A random start keeps a response meant for this node's previous run from matching.
        let calls = Mutex::new(Calls { next_id: host.random(), waiting: BTreeMap::new() });
        Links {
            me,
            host,
            roster,
            network,
            storage,
            malformed: AtomicU64::new(0),
            calls,
            serving: Mutex::default(),
        }
    }

    pub fn send(&self, to: NodeId, delivery: Delivery, message: &Message) {
        self.send_encoded(to, delivery, self.encode(message));
    }

    pub fn broadcast(&self, delivery: Delivery, message: &Message) {
        let message = self.encode(message);
        for member in self.roster.borrow().members().filter(|member| member.id() != self.me) {
            self.network.send(member, delivery, message.clone());
        }
    }

    /// Counts a message that could not be used. Each doubling of the count is logged.
    pub fn drop_malformed(&self, from: NodeId, what: &str) {
        let count = self.malformed.fetch_add(1, Ordering::Relaxed) + 1;
        if count.is_power_of_two() {
            tracing::warn!(%from, count, "dropped a malformed message: {what}");
        }
    }

    /// Every message says how far this node's disk has come, for the receiver to remember.
    fn encode(&self, message: &Message) -> Bytes {
        wire::encode(&(self.storage.commits(), message))
    }

    fn send_encoded(&self, to: NodeId, delivery: Delivery, message: Bytes) {
        if let Some(member) = self.roster.borrow().get(to) {
            self.network.send(member, delivery, message);
        }
    }

    /// Sends the request every `resend` until it is answered, so it must be safe to serve twice.
    /// The caller sets the time limit, by dropping the future.
    pub async fn call(
        &self,
        to: NodeId,
        delivery: Delivery,
        resend: Duration,
        body: Request,
    ) -> Option<Response> {
        let (sender, mut response) = oneshot::channel();
        let is_back = Arc::new(Notify::new());
        let call = {
            let mut calls = self.calls.lock();
            calls.next_id = calls.next_id.wrapping_add(1);
            let key = (to, calls.next_id);
            calls.waiting.insert(key, (sender, is_back.clone()));
            Call { links: self, key }
        };
        let message = self.encode(&Message::Request { id: call.key.1, body });
        // A long message gets the time it needs at a megabyte a second.
        let resend = resend + Duration::from_micros(message.len() as u64);
        loop {
            self.send_encoded(to, delivery, message.clone());
            tokio::select! {
                biased;
                response = &mut response => return response.ok(),
                () = is_back.notified() => {}
                () = self.host.clock.sleep(resend) => {}
            }
        }
    }

    /// What was sent to a peer's previous run will never be answered, so it is sent again now.
    pub fn resend_to(&self, peer: NodeId) {
        let calls = self.calls.lock();
        calls
            .waiting
            .range((peer, 0)..=(peer, u64::MAX))
            .for_each(|(_, (_, is_back))| is_back.notify_one());
    }

    pub fn responded(&self, from: NodeId, id: u64, response: Response) {
        if let Some((waiting, _)) = self.calls.lock().waiting.remove(&(from, id)) {
            let _ = waiting.send(response);
        }
    }

    /// Answers a request with the result of `work`, unless a copy of it is being served already.
    pub fn serve(
        self: &Arc<Self>,
        from: NodeId,
        id: u64,
        lane: Lane,
        work: impl Future<Output = Response> + Send + 'static,
    ) {
        {
            let mut serving = self.serving.lock();
            if serving.len() >= SERVING_MAX || !serving.insert((from, id)) {
                return;
            }
        }
        let delivery = if lane == Lane::Control { Delivery::Urgent } else { Delivery::Bulk };
        let links = self.clone();
        self.host.spawn(lane, async move {
            let body = work.await;
            links.serving.lock().remove(&(from, id));
            links.send(from, delivery, &Message::Response { id, body });
        });
    }
}

struct Call<'a> {
    links: &'a Links,
    key: (NodeId, u64),
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.links.calls.lock().waiting.remove(&self.key);
    }
}
