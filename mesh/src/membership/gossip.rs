//! chitchat over the mesh's own network: who is alive, and three small digests from each.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use bytes::Bytes;
use chitchat::transport::{Socket, Transport};
use chitchat::{
    Chitchat, ChitchatConfig, ChitchatHandle, ChitchatId, ChitchatMessage, Deserializable,
    FailureDetectorConfig, NodeState, Serializable,
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::host::{Delivery, Lane, Mono};
use crate::links::Links;
use crate::wire::Message;
use crate::{NodeId, Timing};

/// When the inbox is full a message is dropped; the next round repeats what it said.
const INBOX_MAX: usize = 256;
/// Gossip needs a few rounds to hear everyone, so a node that has just started judges nobody.
const SETTLING_ROUNDS: u32 = 8;
/// chitchat fills at most one UDP datagram, and decompresses whatever it is given.
const GOSSIP_BYTES_MAX: usize = 65 << 10;
const FIRST_CONTACTS_MAX: usize = 4;
const RESTART_BITS: u32 = 20;
const ROSTER_KEY: &str = "roster";
const DOCUMENTS_KEY: &str = "documents";
const BEACON_KEY: &str = "beacon";

type Arrivals = Arc<tokio::sync::Mutex<mpsc::Receiver<(NodeId, Bytes)>>>;

/// The nodes that gossip hears now, this one included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peers {
    pub(crate) alive: BTreeMap<NodeId, Peer>,
    settled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Peer {
    pub boot: u64,
    /// The version of the roster on its disk.
    pub roster: u64,
    pub documents: u64,
    pub beacon: u64,
}

impl Peers {
    /// The node's boot counter, if it is alive.
    pub fn boot(&self, node: NodeId) -> Option<u64> {
        self.alive.get(&node).map(|peer| peer.boot)
    }

    /// What the node last gave to [`set_beacon`](crate::Mesh::set_beacon), if it is alive.
    pub fn beacon(&self, node: NodeId) -> Option<u64> {
        self.alive.get(&node).map(|peer| peer.beacon)
    }

    /// Whether this node has listened for long enough to judge the others.
    pub fn is_settled(&self) -> bool {
        self.settled
    }

    /// Whether the node has been silent for long enough to go on without it.
    pub fn is_dead(&self, node: NodeId) -> bool {
        self.settled && !self.alive.contains_key(&node)
    }
}

pub(crate) struct Gossip {
    links: Arc<Links>,
    /// When each member's gossip last arrived.
    pub heard: Mutex<BTreeMap<NodeId, Mono>>,
    inbox: mpsc::Sender<(NodeId, Bytes)>,
    pub peers: watch::Receiver<Arc<Peers>>,
    /// How many runs of nodes chitchat remembers, dead ones included.
    pub runs_known: Arc<AtomicUsize>,
}

/// What this node tells the others.
pub(crate) struct Digests {
    pub roster: watch::Receiver<u64>,
    pub documents: watch::Receiver<u64>,
    pub beacon: watch::Receiver<u64>,
}

impl Gossip {
    pub fn start(
        links: Arc<Links>,
        timing: Timing,
        boot: u64,
        mut digests: Digests,
        publisher: watch::Sender<Arc<Peers>>,
    ) -> Gossip {
        let (inbox, arrivals) = mpsc::channel(INBOX_MAX);
        let (arrivals, runs_known) =
            (Arc::new(tokio::sync::Mutex::new(arrivals)), Arc::<AtomicUsize>::default());
        let runs = runs_known.clone();
        let peers = publisher.subscribe();
        let (host, own_links) = (links.host.clone(), links.clone());
        host.clone().spawn(Lane::Background, async move {
            // A message that panics chitchat costs only its memory of the peers. To them this
            // node then looks like a new run, since its heartbeat count starts again.
            for restarts in 0..1 << RESTART_BITS {
                let generation = boot << RESTART_BITS | restarts;
                let (links, arrivals) = (links.clone(), arrivals.clone());
                let result =
                    run(&links, timing, generation, &mut digests, arrivals, &publisher, &runs)
                        .await;
                links.drop_malformed(
                    links.me,
                    &format!("something that stopped gossip ({result:?})"),
                );
                host.clock.sleep(timing.gossip()).await;
            }
            host.fail("gossip keeps stopping".into());
        });
        Gossip { links: own_links, heard: Mutex::default(), inbox, peers, runs_known }
    }

    pub fn receive(&self, from: NodeId, message: Bytes) {
        let _ = self.inbox.try_send((from, message));
        let mut heard = self.heard.lock();
        if heard.insert(from, self.links.host.clock.now()).is_none() {
            let roster = self.links.roster.borrow();
            heard.retain(|node, _| roster.get(*node).is_some());
        }
    }
}

async fn run(
    links: &Arc<Links>,
    timing: Timing,
    generation: u64,
    digests: &mut Digests,
    arrivals: Arrivals,
    publisher: &watch::Sender<Arc<Peers>>,
    runs_known: &AtomicUsize,
) -> anyhow::Result<()> {
    let chitchat = spawn_chitchat(links, timing, generation, arrivals).await?;
    let mut live = chitchat.with_chitchat(|chitchat| chitchat.live_nodes_watcher()).await;
    let mut settling = links.host.clock.sleep(timing.gossip() * SETTLING_ROUNDS);
    let (mut settled, mut census) = (false, links.host.clock.sleep(timing.gossip()));
    let mut stopped = std::pin::pin!(chitchat.termination_watcher());
    digests.roster.mark_changed();
    digests.documents.mark_changed();
    digests.beacon.mark_changed();
    loop {
        let (key, digest) = tokio::select! {
            biased;
            changed = digests.roster.changed() => (ROSTER_KEY, changed.map(|()| &digests.roster)?),
            changed = digests.documents.changed() => {
                (DOCUMENTS_KEY, changed.map(|()| &digests.documents)?)
            }
            changed = digests.beacon.changed() => (BEACON_KEY, changed.map(|()| &digests.beacon)?),
            changed = live.changed() => {
                changed?;
                publish(links, publisher, &live.borrow(), settled);
                continue;
            }
            () = &mut settling, if !settled => {
                settled = true;
                publish(links, publisher, &live.borrow(), settled);
                continue;
            }
            () = &mut census => {
                census = links.host.clock.sleep(timing.gossip() * SETTLING_ROUNDS);
                runs_known.store(chitchat.with_chitchat(|c| c.node_states().len()).await, Relaxed);
                continue;
            }
            result = &mut stopped => return result,
        };
        let value = *digest.borrow();
        let set = |chitchat: &mut Chitchat| {
            // chitchat lets a peer raise this node's own version, and would count on past the end.
            let own = chitchat.self_node_state();
            anyhow::ensure!(own.max_version() < u64::MAX, "a false version of this node");
            own.set(key, value);
            Ok(())
        };
        chitchat.with_chitchat(set).await?;
    }
}

async fn spawn_chitchat(
    links: &Arc<Links>,
    timing: Timing,
    generation: u64,
    arrivals: Arrivals,
) -> anyhow::Result<ChitchatHandle> {
    let roster = links.roster.borrow().clone();
    let others = roster.members().filter(|member| member.id() != links.me);
    let seeds: Vec<SocketAddr> = others.map(|member| address_of(member.id())).collect();
    let round = timing.gossip();
    let config = ChitchatConfig {
        chitchat_id: ChitchatId {
            node_id: roster.name(links.me).into(),
            generation_id: generation,
            gossip_advertise_addr: address_of(links.me),
        },
        // The transport has already checked which mesh a peer belongs to.
        cluster_id: String::new(),
        gossip_interval: round,
        listen_addr: address_of(links.me),
        seed_nodes: seeds.iter().map(SocketAddr::to_string).collect(),
        failure_detector_config: FailureDetectorConfig {
            phi_threshold: 8.0,
            sampling_window_size: 100,
            max_interval: round * 10,
            initial_interval: round,
            // A dead run is passed on for half of this, and a node that starts meanwhile begins the
            // count afresh. Any longer, and nodes that restart in turn keep every old run alive.
            dead_node_grace_period: round * 12,
        },
        marked_for_deletion_grace_period: round * 100,
        catchup_callback: None,
        extra_liveness_predicate: None,
    };
    let socket = OverLinks { links: links.clone(), arrivals };
    let handle =
        chitchat::spawn_chitchat(config, Vec::new(), &OneSocket(Mutex::new(Some(socket)))).await?;
    for seed in seeds.into_iter().take(FIRST_CONTACTS_MAX) {
        handle.gossip(seed)?;
    }
    Ok(handle)
}

fn publish(
    links: &Links,
    publisher: &watch::Sender<Arc<Peers>>,
    live: &BTreeMap<ChitchatId, NodeState>,
    settled: bool,
) {
    // A node's runs are in the order of their boot counters, so the newest is inserted last.
    let alive = live.iter().filter_map(|(id, state)| {
        let number = |key| state.get(key).and_then(|text| text.parse().ok()).unwrap_or(0);
        let (roster, documents) = (number(ROSTER_KEY), number(DOCUMENTS_KEY));
        let node = node_at(id.gossip_advertise_addr)?;
        let boot = id.generation_id >> RESTART_BITS;
        Some((node, Peer { boot, roster, documents, beacon: number(BEACON_KEY) }))
    });
    let now = Arc::new(Peers { alive: alive.collect(), settled });
    let before = publisher.send_replace(now.clone());
    for member in links.roster.borrow().members().filter(|member| member.id() != links.me) {
        match (before.boot(member.id()), now.boot(member.id())) {
            (None, Some(_)) => tracing::info!(node = %member.profile.name, "a node is alive"),
            (Some(_), None) => tracing::warn!(node = %member.profile.name, "a node went silent"),
            _ => {}
        }
    }
}

/// chitchat names peers by address. It gets one made from the id, so that real ones can change.
fn address_of(node: NodeId) -> SocketAddr {
    SocketAddr::new(Ipv6Addr::from_bits(0x0100 << 112 | u128::from(node.0)).into(), 1)
}

fn node_at(address: SocketAddr) -> Option<NodeId> {
    let IpAddr::V6(ip) = address.ip() else { return None };
    Some(NodeId(ip.to_bits() as u64))
}

struct OneSocket(Mutex<Option<OverLinks>>);

#[async_trait]
impl Transport for OneSocket {
    async fn open(&self, _: SocketAddr) -> anyhow::Result<Box<dyn Socket>> {
        Ok(Box::new(self.0.lock().take().ok_or_else(|| anyhow::anyhow!("opened twice"))?))
    }
}

struct OverLinks {
    links: Arc<Links>,
    arrivals: Arrivals,
}

#[async_trait]
impl Socket for OverLinks {
    async fn send(&mut self, to: SocketAddr, message: ChitchatMessage) -> anyhow::Result<()> {
        if let Some(to) = node_at(to) {
            let message = Message::Gossip(message.serialize_to_vec().into());
            self.links.send(to, Delivery::Bulk, &message);
        }
        Ok(())
    }

    async fn recv(&mut self) -> anyhow::Result<(SocketAddr, ChitchatMessage)> {
        while let Some((from, bytes)) = self.arrivals.lock().await.recv().await {
            if bytes.len() > GOSSIP_BYTES_MAX {
                self.links.drop_malformed(from, "gossip (too long)");
                continue;
            }
            match ChitchatMessage::deserialize(&mut bytes.as_ref()) {
                Ok(message) => return Ok((address_of(from), message)),
                Err(error) => self.links.drop_malformed(from, &format!("gossip ({error})")),
            }
        }
        anyhow::bail!("the node has stopped")
    }
}
