//! The mesh's network over one UDP port.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use quinn::Connection;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::handshake::{self, DialError, Purpose, Refusal};
use super::link::Link;
use super::{Identity, Threads, tls};
use crate::host::{Delivery, Endpoint, Lane, MESSAGE_BYTES_MAX, Network};
use crate::{Member, NodeId};

/// Further callers are ignored until one of these handshakes ends; QUIC makes them call again.
const HANDSHAKES_MAX: usize = 128;
/// A new attempt is quicker than the backed-off retries of an old one.
const DIAL_PATIENCE: Duration = Duration::from_millis(1500);
const REDIAL_PAUSE: Duration = Duration::from_millis(100);
const REDIAL_PAUSE_WHEN_REFUSED: Duration = Duration::from_secs(1);

pub struct Quic {
    socket: quinn::Endpoint,
    runtime: Handle,
    node: OnceLock<Weak<dyn Endpoint>>,
    links: Mutex<BTreeMap<NodeId, Link>>,
    this: Weak<Quic>,
}

impl Quic {
    pub fn bind(
        threads: &Threads,
        identity: &Identity,
        listen: SocketAddr,
    ) -> io::Result<Arc<Quic>> {
        let runtime = threads.handle(Lane::Control);
        let socket = {
            let _inside = runtime.enter();
            tls::endpoint(identity, listen, true)?
        };
        let (node, links) = (OnceLock::new(), Mutex::default());
        Ok(Arc::new_cyclic(|this| Quic { socket, runtime, node, links, this: this.clone() }))
    }

    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    fn node(&self) -> Option<Arc<dyn Endpoint>> {
        self.node.get()?.upgrade()
    }

    async fn accept_for_ever(self: Arc<Self>) {
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES_MAX));
        while let (Some(incoming), Some(node)) = (self.socket.accept().await, self.node()) {
            let Ok(permit) = handshakes.clone().try_acquire_owned() else {
                incoming.ignore();
                continue;
            };
            let quic = self.clone();
            self.runtime.spawn(async move {
                let _permit = permit;
                if let Some((connection, peer)) = handshake::accept(incoming, &*node).await {
                    quic.adopt(peer, connection);
                }
            });
        }
    }

    async fn dial(self: Arc<Self>, node: Arc<dyn Endpoint>, peer: Member) {
        let (name, address) = (&peer.profile.name, peer.profile.address);
        let dial = handshake::dial(&self.socket, address, peer.key, Purpose::Member(node.mesh()));
        let refused = |reason| {
            node.refused(address, reason);
            REDIAL_PAUSE_WHEN_REFUSED
        };
        let pause = match tokio::time::timeout(DIAL_PATIENCE, dial).await {
            Ok(Ok((connection, _))) => {
                self.adopt(peer.id(), connection);
                Duration::ZERO
            }
            Ok(Err(DialError::WrongKey)) => refused(format!(
                "Refused the node at {address}: it is not {name}, but belongs to another mesh or \
                 was set up again. Give it an address of its own, and start {name}."
            )),
            Err(_) | Ok(Err(DialError::Silent(_) | DialError::Refused(Refusal::NotMember))) => {
                REDIAL_PAUSE
            }
            Ok(Err(DialError::Refused(refusal))) => {
                refused(format!("Node {name} at {address} refused this one: {refusal}."))
            }
        };
        self.links.lock().entry(peer.id()).or_default().give_up_waiting();
        tokio::time::sleep(pause).await;
        self.links.lock().entry(peer.id()).or_default().is_dialling = false;
    }

    fn adopt(self: &Arc<Self>, peer: NodeId, connection: Connection) {
        self.links.lock().entry(peer).or_default().connected(&self.runtime, connection.clone());
        self.runtime.spawn(self.clone().read_datagrams(peer, connection.clone()));
        self.runtime.spawn(self.clone().read_streams(peer, connection));
    }

    async fn read_datagrams(self: Arc<Self>, peer: NodeId, connection: Connection) {
        while let (Ok(message), Some(node)) = (connection.read_datagram().await, self.node()) {
            node.receive(peer, &message);
        }
    }

    async fn read_streams(self: Arc<Self>, peer: NodeId, connection: Connection) {
        while let (Ok(mut stream), Some(node)) = (connection.accept_uni().await, self.node()) {
            self.runtime.spawn(async move {
                if let Ok(message) = stream.read_to_end(MESSAGE_BYTES_MAX).await {
                    node.receive(peer, &message);
                }
            });
        }
    }
}

impl Network for Quic {
    fn attach(&self, endpoint: Weak<dyn Endpoint>) {
        if let (Ok(()), Some(this)) = (self.node.set(endpoint), self.this.upgrade()) {
            self.runtime.spawn(this.accept_for_ever());
        }
    }

    fn send(&self, to: &Member, delivery: Delivery, message: Bytes) {
        let mut links = self.links.lock();
        let link = links.entry(to.id()).or_default();
        if !link.is_connected()
            && !link.is_dialling
            && let (Some(this), Some(node)) = (self.this.upgrade(), self.node())
        {
            link.is_dialling = true;
            self.runtime.spawn(this.dial(node, to.clone()));
        }
        link.send(&self.runtime, delivery, message);
    }
}
