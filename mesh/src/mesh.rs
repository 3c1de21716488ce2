//! Starts a node's part in the mesh, and offers it to the application.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::documents::Documents;
use crate::host::{Endpoint, Host, Lane, Network};
use crate::lease::Leases;
use crate::links::Links;
use crate::membership::Offer;
use crate::membership::gossip::{Digests, Gossip};
use crate::quorum::{Command, Quorum};
use crate::router::Router;
use crate::{
    Enrolment, Invitation, Member, Peers, QuorumError, QuorumView, Roster, Storage, StorageError,
    StrongKeys, Timing,
};

const BOOT_KEY: &str = "boot";

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("this node belongs to no mesh; run `plantmesh init` or `plantmesh join` first")]
    NotEnrolled,
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the quorum could not start: {0}")]
    Quorum(String),
}

/// One running node. Its tasks end with the host's.
#[derive(Clone)]
pub struct Mesh {
    router: Arc<Router>,
    storage: Storage,
    me: Arc<Member>,
}

impl Mesh {
    /// Starts from the [`Enrolment`] in `storage`. It needs no other node in order to return.
    pub async fn start(
        host: Host,
        storage: Storage,
        network: Arc<dyn Network>,
    ) -> Result<Mesh, StartError> {
        let enrolment: Enrolment = storage.take(Enrolment::KEY)?.ok_or(StartError::NotEnrolled)?;
        let me = enrolment.roster.get(enrolment.me).ok_or(StartError::NotEnrolled)?.clone();
        let boot = storage.take::<u64>(BOOT_KEY)?.unwrap_or(0) + 1;
        storage.put(BOOT_KEY, &boot).or_fault().await?;

        let (mesh, timing) = (enrolment.mesh, enrolment.timing);
        let roster = watch::Sender::new(Arc::new(enrolment.roster.clone()));
        let saved_roster = watch::Sender::new(enrolment.roster.version());
        let digest = watch::Sender::new(0);
        let digests = Digests { roster: saved_roster.subscribe(), documents: digest.subscribe() };
        let links =
            Arc::new(Links::new(me.id(), host.clone(), roster.subscribe(), network.clone()));
        let saving = save_rosters(storage.clone(), enrolment, roster.subscribe(), saved_roster);
        host.spawn(Lane::Background, saving);

        let peers = watch::Sender::default();
        let quorum =
            Quorum::start(links.clone(), storage.clone(), timing, boot, roster, peers.subscribe());
        let quorum = quorum.await?;
        let documents =
            Documents::start(links.clone(), storage.clone(), timing, digest, peers.subscribe())?;
        let router = Arc::new(Router {
            mesh,
            timing,
            boot,
            gossip: Gossip::start(links.clone(), timing, boot, digests, peers),
            leases: Leases::start(links.clone(), quorum.clone(), timing),
            links,
            documents,
            quorum,
            refusals: Mutex::default(),
        });
        network.attach(Arc::downgrade(&router) as Weak<dyn Endpoint>);
        Ok(Mesh { router, storage, me: Arc::new(me) })
    }

    pub fn me(&self) -> &Member {
        &self.me
    }

    /// How many times this node has started.
    pub fn boot(&self) -> u64 {
        self.router.boot
    }

    pub fn host(&self) -> &Host {
        &self.router.links.host
    }

    pub fn timing(&self) -> Timing {
        self.router.timing
    }

    /// For the application's own records, which should have a key prefix of their own.
    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn roster(&self) -> watch::Receiver<Arc<Roster>> {
        self.router.links.roster.clone()
    }

    pub fn peers(&self) -> watch::Receiver<Arc<Peers>> {
        self.router.gossip.peers.clone()
    }

    pub fn documents(&self) -> &Documents {
        &self.router.documents
    }

    pub fn leases(&self) -> &Leases {
        &self.router.leases
    }

    pub fn strong_keys(&self) -> StrongKeys {
        StrongKeys { quorum: self.router.quorum.clone(), patience: self.patience() }
    }

    pub fn quorum(&self) -> QuorumView {
        self.router.quorum.view()
    }

    /// Succeeds once a majority has confirmed that this node's strong state is up to date.
    pub async fn catch_up(&self, patience: Duration) -> Result<(), QuorumError> {
        self.router.quorum.catch_up(patience).await
    }

    /// Why connections were refused lately, in whole sentences.
    pub fn refusals(&self) -> Vec<String> {
        self.router.recent_refusals()
    }

    /// Lets one node join through this one, until the time is up or this node restarts.
    pub async fn invite(&self, valid_for: Duration) -> Result<Invitation, QuorumError> {
        let (address, key) = (self.me.profile.address, self.me.key);
        let invitation = Invitation { address, key, secret: self.host().random_bytes() };
        let offer = Offer::new(&invitation, self.boot(), self.host().clock.now() + valid_for);
        let committed = self.router.quorum.commit(Command::Invite(offer), self.patience()).await;
        committed.map(|_| invitation).map_err(|_| QuorumError::Unavailable)
    }

    /// If this node leads the quorum, has another live voter take over. Call it before stopping.
    pub async fn step_down(&self) {
        let peers = self.peers().borrow().clone();
        let mut voters = self.quorum().voters.into_iter();
        if let Some(successor) = voters.find(|id| *id != self.me.id() && peers.boot(*id).is_some())
        {
            let passed = self.router.quorum.pass_leadership(successor);
            self.host().clock.timeout(self.timing().ttl() * 2, passed).await;
        }
    }

    /// Completes, with the cause, when the node cannot go on and its process should end.
    pub async fn failed(&self) -> String {
        self.host().failed().await
    }

    /// Long enough for an election or two.
    fn patience(&self) -> Duration {
        Duration::from_secs(2).max(self.timing().ttl() * 3)
    }
}

async fn save_rosters(
    storage: Storage,
    mut enrolment: Enrolment,
    mut roster: watch::Receiver<Arc<Roster>>,
    saved_version: watch::Sender<u64>,
) {
    while roster.changed().await.is_ok() {
        enrolment.roster = Roster::clone(&roster.borrow_and_update());
        storage.put(Enrolment::KEY, &enrolment).wait().await;
        saved_version.send_replace(enrolment.roster.version());
    }
}
