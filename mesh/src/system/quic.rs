//! The mesh's network over one UDP port.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_ok;
use parking_lot::Mutex;
use quinn::{Connection, ReadToEndError};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::handshake::{self, DialError, Hello, Welcome};
use super::link::Link;
use super::{Identity, Threads, tls};
use crate::host::{Caller, Delivery, Endpoint, Lane, MESSAGE_BYTES_MAX, Network, Refusal};
use crate::{Address, Member, NodeId};

/// Further callers are ignored until one of these handshakes ends; QUIC makes them call again.
const HANDSHAKES_MAX: usize = 128;
/// A new attempt is quicker than the backed-off retries of an old one.
const DIAL_PATIENCE: Duration = Duration::from_millis(1500);
const ADDRESSES_MAX: usize = 4;
const REDIAL_PAUSE: Duration = Duration::from_millis(100);
const REDIAL_PAUSE_WHEN_REFUSED: Duration = Duration::from_secs(1);

/// The [`Network`] of a real machine, encrypted and authenticated by the nodes' own keys.
pub struct Quic {
    socket: quinn::Endpoint,
    runtime: Handle,
    node: OnceLock<Weak<dyn Endpoint>>,
    links: Mutex<BTreeMap<NodeId, Link>>,
    hints: Mutex<BTreeMap<String, Address>>,
    this: Weak<Quic>,
}

impl Quic {
    /// Opens the UDP port. Calls are answered once a [`Mesh`](crate::Mesh) has started on it.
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
        let (node, links, hints) = Default::default();
        Ok(Arc::new_cyclic(|this| Quic { socket, runtime, node, links, hints, this: this.clone() }))
    }

    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Further addresses to try, by node name, for when the roster's are all out of date.
    pub fn set_hints(&self, hints: BTreeMap<String, Address>) {
        *self.hints.lock() =
            hints.into_iter().map(|(name, at)| (name.to_lowercase(), at)).collect();
    }

    fn node(&self) -> Option<Arc<dyn Endpoint>> {
        self.node.get()?.upgrade()
    }

    async fn accept_for_ever(self: Arc<Self>) {
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES_MAX));
        while let (Some(incoming), Some(node)) = (self.socket.accept().await, self.node()) {
            // Under pressure a caller must first show that it is at the address it claims.
            if handshakes.available_permits() < HANDSHAKES_MAX / 2
                && incoming.may_retry()
                && !incoming.remote_address_validated()
            {
                let _ = incoming.retry();
                continue;
            }
            let Ok(permit) = handshakes.clone().try_acquire_owned() else {
                incoming.ignore();
                continue;
            };
            let quic = self.clone();
            self.runtime.spawn(async move {
                let _permit = permit;
                if let Some((connection, caller)) = handshake::accept(incoming, &*node).await {
                    quic.adopt(caller, connection);
                }
            });
        }
    }

    async fn dial(self: Arc<Self>, node: Arc<dyn Endpoint>, peer: Member) {
        let hint = self.hints.lock().get(&peer.profile.name.to_lowercase()).cloned();
        let addresses = BTreeSet::from_iter(hint.into_iter().chain([peer.profile.address.clone()]));
        let attempts =
            addresses.iter().map(|address| Box::pin(self.dial_name(&*node, &peer, address)));
        let pause = select_ok(attempts).await.map_or_else(|pause| pause, |_| Duration::ZERO);
        self.links.lock().entry(peer.id()).or_default().give_up_waiting();
        tokio::time::sleep(pause).await;
        // A link that stays unused, such as that to a node that has left, is forgotten.
        let mut links = self.links.lock();
        links.entry(peer.id()).or_default().is_dialling = false;
        links.retain(|_, link| link.is_in_use());
    }

    /// Tries every address of the name at once. An error is the pause before the next attempt.
    async fn dial_name(
        self: &Arc<Self>,
        node: &dyn Endpoint,
        peer: &Member,
        name: &Address,
    ) -> Result<(), Duration> {
        let found = handshake::resolve(name).await.unwrap_or_default();
        if found.is_empty() {
            return Err(REDIAL_PAUSE_WHEN_REFUSED);
        }
        let attempts = found
            .into_iter()
            .take(ADDRESSES_MAX)
            .map(|address| Box::pin(self.dial_address(node, peer, address)));
        select_ok(attempts).await.map(drop)
    }

    async fn dial_address(
        self: &Arc<Self>,
        node: &dyn Endpoint,
        peer: &Member,
        address: SocketAddr,
    ) -> Result<(), Duration> {
        let dial = handshake::dial(&self.socket, address, peer.key, Hello::Member(node.greeting()));
        let refusal = match tokio::time::timeout(DIAL_PATIENCE, dial).await {
            Ok(Ok((connection, Welcome::Member(greeting)))) => {
                match node.greet(&peer.key, &address.to_string(), &greeting) {
                    Ok(caller) => {
                        self.adopt(caller, connection);
                        return Ok(());
                    }
                    // It learns why when it calls in turn.
                    Err(refusal) => refusal,
                }
            }
            Ok(Err(DialError::Refused(refusal))) => {
                node.turned_away(peer, refusal);
                refusal
            }
            Ok(Err(DialError::WrongKey)) => {
                node.found_stranger(peer, &address.to_string());
                Refusal::OtherMesh
            }
            Err(_) | Ok(Ok((_, Welcome::Join(_))) | Err(DialError::Silent(_))) => Refusal::NotYet,
        };
        Err(if refusal == Refusal::NotYet { REDIAL_PAUSE } else { REDIAL_PAUSE_WHEN_REFUSED })
    }

    fn adopt(self: &Arc<Self>, caller: Caller, connection: Connection) {
        tls::open_up(&connection);
        self.links
            .lock()
            .entry(caller.node)
            .or_default()
            .connected(&self.runtime, connection.clone());
        self.runtime.spawn(self.clone().read_datagrams(caller, connection.clone()));
        self.runtime.spawn(self.clone().read_streams(caller, connection));
    }

    async fn read_datagrams(self: Arc<Self>, caller: Caller, connection: Connection) {
        while let (Ok(message), Some(node)) = (connection.read_datagram().await, self.node()) {
            deliver(&*node, caller, &connection, &message);
        }
    }

    async fn read_streams(self: Arc<Self>, caller: Caller, connection: Connection) {
        while let (Ok(mut stream), Some(node)) = (connection.accept_uni().await, self.node()) {
            let connection = connection.clone();
            self.runtime.spawn(async move {
                match stream.read_to_end(MESSAGE_BYTES_MAX).await {
                    Ok(message) => deliver(&*node, caller, &connection, &message),
                    Err(ReadToEndError::TooLong) => node.receive_oversized(caller),
                    Err(ReadToEndError::Read(_)) => {}
                }
            });
        }
    }
}

fn deliver(node: &dyn Endpoint, caller: Caller, connection: &Connection, message: &[u8]) {
    if !node.receive(caller, message) {
        connection.close(0u32.into(), b"");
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
