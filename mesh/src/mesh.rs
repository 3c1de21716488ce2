//! Starts a node's part in the mesh, and offers it to the application.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{broadcast, watch};

use crate::documents::Documents;
use crate::host::{Endpoint, Greeting, Host, Lane, Network};
use crate::lease::Leases;
use crate::links::Links;
use crate::membership::gossip::{Digests, Gossip};
use crate::membership::sentry::{Lineage, Sentry};
use crate::membership::{steward, upkeep};
use crate::quorum::Quorum;
use crate::router::Router;
use crate::secrets::Secrets;
use crate::storage::PEERS_KEY;
use crate::store::{Eventual, Store};
use crate::{
    Address, Enrolment, Incident, Member, NodeId, Peers, QuorumError, QuorumView, Roster,
    SealingKey, Storage, StorageError, Timing,
};

const LINEAGE_KEY: &str = "lineage";
/// Why this node must never take part again.
pub(crate) const BANISHED_KEY: &str = "banished";

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("this node belongs to no mesh; run `plantmesh init` or `plantmesh join` first")]
    NotEnrolled,
    /// It was removed or quarantined.
    #[error("{0}")]
    Banished(String),
    #[error(
        "the node's key is not the one that its state was made with; put the right key file back"
    )]
    WrongKey,
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the quorum could not start: {0}")]
    Quorum(String),
}

/// What a node is started with.
#[derive(Clone)]
pub struct NodeOptions {
    /// Opens this node's copy of the key ring. It must be the one that it enrolled with.
    pub sealing: SealingKey,
    /// A new address or cell, which the node then tells the mesh of. `None` keeps the old.
    pub address: Option<Address>,
    pub cell: Option<String>,
}

/// How much a node holds. None of it depends on the mesh's age.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    /// Raft entries that no snapshot has replaced yet.
    pub log_entries: usize,
    pub document_bytes: usize,
    /// Eventual writes in all nodes' documents, overwritten ones and deletions included.
    pub eventual_versions: usize,
    /// Runs of nodes that gossip remembers.
    pub gossip_entries: usize,
}

pub(crate) struct Parts {
    pub name: String,
    pub timing: Timing,
    pub boot: u64,
    pub storage: Storage,
    pub links: Arc<Links>,
    pub gossip: Gossip,
    beacon: watch::Sender<u64>,
    pub documents: Documents,
    pub quorum: Quorum,
    pub leases: Leases,
    pub eventual: Arc<Eventual>,
}

/// One running node. Its tasks end with the host's.
#[derive(Clone)]
pub struct Mesh {
    pub(crate) parts: Arc<Parts>,
    router: Arc<Router>,
    store: Store,
    secrets: Secrets,
    me: Arc<Member>,
}

impl Mesh {
    /// Starts from the [`Enrolment`] in `storage`. It needs no other node in order to return.
    pub async fn start(
        host: Host,
        storage: Storage,
        network: Arc<dyn Network>,
        options: NodeOptions,
    ) -> Result<Mesh, StartError> {
        if let Some(reason) = storage.take(BANISHED_KEY)? {
            return Err(StartError::Banished(reason));
        }
        let enrolment: Enrolment = storage.take(Enrolment::KEY)?.ok_or(StartError::NotEnrolled)?;
        let mut me = enrolment.roster.get(enrolment.me).ok_or(StartError::NotEnrolled)?.clone();
        if me.sealing != options.sealing.public_key() {
            return Err(StartError::WrongKey);
        }
        me.profile.address = options.address.unwrap_or(me.profile.address);
        me.profile.cell = options.cell.unwrap_or(me.profile.cell);
        let mut lineage: Lineage = storage.take(LINEAGE_KEY)?.unwrap_or_default();
        lineage.begin_run(host.random(), storage.commits());
        storage.put(LINEAGE_KEY, &lineage).or_fault().await?;
        let sentry = Sentry::remembering(storage.take(PEERS_KEY)?.unwrap_or_default());

        let saved_roster = watch::Sender::new(enrolment.roster.version());
        let parts =
            Parts::start(&host, storage, network.clone(), &enrolment, lineage.boot, &saved_roster);
        let parts = Arc::new(parts.await?);
        let Parts { links, quorum, eventual, gossip, .. } = &*parts;
        let store =
            Store::start(links.clone(), quorum.clone(), eventual.clone(), gossip.peers.clone());
        let secrets =
            Secrets::start(links.clone(), quorum.clone(), options.sealing, gossip.peers.clone());
        let router =
            Router::start(parts.clone(), Greeting { mesh: enrolment.mesh, lineage }, sentry);
        host.spawn(Lane::Background, steward::keep_membership(parts.clone()));
        host.spawn(Lane::Background, upkeep::save_rosters(parts.clone(), enrolment, saved_roster));
        host.spawn(Lane::Background, upkeep::fetch_newer_rosters(parts.clone()));
        host.spawn(Lane::Background, upkeep::announce_profile(parts.clone(), me.profile.clone()));
        network.attach(Arc::downgrade(&router) as Weak<dyn Endpoint>);
        Ok(Mesh { parts, router, store, secrets, me: Arc::new(me) })
    }

    pub fn id(&self) -> crate::MeshId {
        self.router.mesh()
    }

    /// This node as it started. Its duty at present is in the [`roster`](Mesh::roster).
    pub fn me(&self) -> &Member {
        &self.me
    }

    /// How many times this node has started.
    pub fn boot(&self) -> u64 {
        self.parts.boot
    }

    pub fn host(&self) -> &Host {
        &self.parts.links.host
    }

    /// The timing that this node started with.
    pub fn timing(&self) -> Timing {
        self.parts.timing
    }

    /// For the application's own local records, which should have a key prefix of their own.
    pub fn storage(&self) -> &Storage {
        &self.parts.storage
    }

    /// Who belongs to the mesh, alive or not, as far as this node knows.
    pub fn roster(&self) -> watch::Receiver<Arc<Roster>> {
        self.parts.links.roster.clone()
    }

    /// Who is alive, as far as this node can hear.
    pub fn peers(&self) -> watch::Receiver<Arc<Peers>> {
        self.parts.gossip.peers.clone()
    }

    /// How long ago gossip last came straight from the node, if any has since this one started.
    pub fn last_heard(&self, node: NodeId) -> Option<Duration> {
        let heard = self.parts.gossip.heard.lock().get(&node).copied()?;
        Some(self.host().clock.now() - heard)
    }

    /// Has gossip carry one number of the application's to every node's [`Peers::beacon`].
    pub fn set_beacon(&self, value: u64) {
        self.parts.beacon.send_replace(value);
    }

    pub fn documents(&self) -> &Documents {
        &self.parts.documents
    }

    pub fn leases(&self) -> &Leases {
        &self.parts.leases
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    pub fn quorum(&self) -> QuorumView {
        self.parts.quorum.view()
    }

    /// Succeeds once a majority has confirmed that this node's strong state is up to date.
    pub async fn catch_up(&self, patience: Duration) -> Result<(), QuorumError> {
        self.parts.quorum.catch_up(patience).await
    }

    /// Which peers were refused or quarantined lately, and what to do, in whole sentences.
    pub fn refusals(&self) -> Vec<String> {
        self.router.warnings()
    }

    /// Those of the [refusals](Mesh::refusals) that the other nodes may not have seen: a
    /// quarantined node stops at the first, and only the leader keeps calling a wiped one.
    pub fn quarantines(&self) -> watch::Receiver<Vec<String>> {
        // Drops the ones that have ended.
        self.router.warnings();
        self.router.quarantines.subscribe()
    }

    /// The refusals and quarantines at this node from now on, one by one.
    pub fn incidents(&self) -> broadcast::Receiver<Incident> {
        self.router.incidents.subscribe()
    }

    /// How many malformed or oversized messages from peers this run has dropped.
    pub fn malformed_messages(&self) -> u64 {
        self.parts.links.malformed.load(Ordering::Relaxed)
    }

    pub fn footprint(&self) -> Footprint {
        Footprint {
            log_entries: self.parts.quorum.log_entries(),
            document_bytes: self.parts.documents.bytes(),
            eventual_versions: self.parts.eventual.versions(),
            gossip_entries: self.parts.gossip.runs_known.load(Ordering::Relaxed),
        }
    }

    /// If this node leads the quorum, has another live voter take over. Call it before stopping.
    pub async fn step_down(&self) {
        let peers = self.peers().borrow().clone();
        let mut voters = self.quorum().voters.into_iter();
        if let Some(successor) = voters.find(|id| *id != self.me.id() && peers.boot(*id).is_some())
        {
            let passed = self.parts.quorum.pass_leadership(successor);
            self.host().clock.timeout(self.timing().ttl() * 2, passed).await;
        }
    }

    /// Completes, with the cause, when the node cannot go on and its process should end. That
    /// includes its removal and its quarantine.
    pub async fn failed(&self) -> String {
        self.host().failed().await
    }
}

impl Parts {
    async fn start(
        host: &Host,
        storage: Storage,
        network: Arc<dyn Network>,
        enrolment: &Enrolment,
        boot: u64,
        saved_roster: &watch::Sender<u64>,
    ) -> Result<Parts, StartError> {
        let (me, timing) = (enrolment.me, enrolment.roster.timing());
        let roster = watch::Sender::new(Arc::new(enrolment.roster.clone()));
        let (digest, peers) = (watch::Sender::new(0), watch::Sender::default());
        let beacon = watch::Sender::new(0);
        let digests = Digests {
            roster: saved_roster.subscribe(),
            documents: digest.subscribe(),
            beacon: beacon.subscribe(),
        };
        let links =
            Arc::new(Links::new(me, host.clone(), roster.subscribe(), network, storage.clone()));
        let quorum = Quorum::start(links.clone(), storage.clone(), timing, boot, roster).await?;
        let documents =
            Documents::start(links.clone(), storage.clone(), timing, digest, peers.subscribe())?;
        Ok(Parts {
            name: enrolment.roster.name(me),
            timing,
            boot,
            gossip: Gossip::start(links.clone(), timing, boot, digests, peers),
            leases: Leases::start(links.clone(), quorum.clone(), timing),
            eventual: Eventual::start(links.clone(), quorum.clone(), documents.clone(), boot),
            beacon,
            storage,
            links,
            documents,
            quorum,
        })
    }
}
