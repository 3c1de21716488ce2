//! The event stream. One task keeps a picture of the mesh while anyone listens, and each listener
//! is told how that differs from the last one it was shown. There is no queue.

mod debounce;
mod picture;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use self::picture::{Picture, Settling};
use crate::publishing::Activity;
use crate::report::{DeploymentReport, Status};
use crate::{Node, deployment, fleet, status};

/// Changes that come faster than this share one look.
const LOOK_PAUSE: Duration = Duration::from_millis(50);
/// How often the quorum is asked, for all listeners together. What changes without an event, such
/// as a warning, is seen at this pace too.
const QUORUM_CHECK: Duration = Duration::from_secs(1);

/// Each holds the whole of its subject, and replaces the one before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    Status(Status),
    Redundancy(Redundancy),
    Deployment(DeploymentReport),
}

impl Event {
    pub fn name(&self) -> &'static str {
        match self {
            Event::Status(_) => "status",
            Event::Redundancy(_) => "redundancy",
            Event::Deployment(_) => "deployment",
        }
    }
}

/// Every data node's service level and roles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Redundancy {
    pub nodes: Vec<NodeRedundancy>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeRedundancy {
    pub name: String,
    pub cell: String,
    pub service_level: u8,
    pub primary: bool,
    /// By lease key.
    pub roles: BTreeMap<String, Activity>,
}

#[derive(Default)]
pub(crate) struct Audience {
    /// `None` while nobody listens.
    picture: watch::Sender<Option<Arc<Picture>>>,
    arrived: Notify,
}

pub struct Listener {
    node: Node,
    picture: watch::Receiver<Option<Arc<Picture>>>,
    told: Option<Arc<Picture>>,
}

impl Listener {
    /// The present state at first, and then what has changed since the last call. Safe to cancel.
    pub async fn next(&mut self) -> Vec<Event> {
        loop {
            let picture = self.picture.borrow_and_update().clone();
            if let Some(picture) = picture {
                let mut events = picture.events_since(self.told.as_deref());
                self.told = Some(picture);
                if let Some(Event::Status(status)) = events.first_mut() {
                    status::add_last_heard(&self.node.mesh, status);
                }
                if !events.is_empty() {
                    return events;
                }
            }
            self.picture.changed().await.expect("the listener's node holds the sender");
        }
    }
}

impl Node {
    pub fn listen(&self) -> Listener {
        let picture = self.audience.picture.subscribe();
        self.audience.arrived.notify_one();
        Listener { node: self.clone(), picture, told: None }
    }

    pub(crate) async fn inform_listeners(self) {
        loop {
            self.audience.arrived.notified().await;
            let inform = async {
                let has_quorum = watch::Sender::new(self.ask_quorum().await);
                tokio::select! {
                    biased;
                    () = self.keep_picture(has_quorum.subscribe()) => {}
                    () = self.keep_asking_quorum(&has_quorum) => {}
                }
            };
            tokio::select! {
                biased;
                () = self.audience.picture.closed() => {}
                () = inform => {}
            }
            self.audience.picture.send_replace(None);
        }
    }

    async fn keep_asking_quorum(&self, has_quorum: &watch::Sender<bool>) {
        loop {
            self.mesh.host().clock.sleep(QUORUM_CHECK).await;
            has_quorum.send_replace(self.ask_quorum().await);
        }
    }

    async fn keep_picture(&self, mut has_quorum: watch::Receiver<bool>) {
        let (mesh, clock) = (&self.mesh, &self.mesh.host().clock);
        let (mut peers, mut roster, mut table) =
            (mesh.peers(), mesh.roster(), mesh.leases().table());
        let mut level = self.service_levels();
        let mut settling = Settling::new(self.status_with(*has_quorum.borrow()));
        loop {
            let mut documents = fleet::watch(mesh);
            documents.push(deployment::watch(mesh));
            settling.observe(clock.now(), self.status_with(*has_quorum.borrow()));
            let picture = Some(Arc::new(settling.picture(self.deployments())));
            self.audience.picture.send_if_modified(|shown| {
                let is_new = *shown != picture;
                *shown = picture;
                is_new
            });
            let other_change = async {
                clock.sleep(LOOK_PAUSE).await;
                tokio::select! {
                    biased;
                    _ = select_all(documents.iter_mut().map(|d| Box::pin(d.changed()))) => {}
                    Ok(()) = has_quorum.changed() => {}
                    Ok(()) = peers.changed() => {}
                    Ok(()) = roster.changed() => {}
                    Ok(()) = table.changed() => {}
                }
            };
            tokio::select! {
                biased;
                Ok(()) = level.changed() => {}
                () = clock.sleep_until(settling.due()) => {}
                () = other_change => {}
            }
        }
    }
}
