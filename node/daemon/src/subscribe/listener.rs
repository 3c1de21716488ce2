//! Receives and judges a UADP stream.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use plantmesh_pubsub::uadp::NetworkMessage;
use plantmesh_pubsub::{DecodeError, SequenceTracker, Verdict};
use socket2::{Domain, Socket, Type};

use crate::adapters::udp;

/// Holds datagrams while a slow terminal catches up. The kernel caps it, and drops the rest.
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;

pub struct Listener {
    socket: UdpSocket,
    buffer: Vec<u8>,
    tracker: SequenceTracker,
    bound_at: Instant,
}

/// One datagram.
pub struct Arrival {
    pub at: Instant,
    pub sender: SocketAddr,
    pub message: Result<NetworkMessage, DecodeError>,
    /// One for each of the message's DataSetMessages.
    pub verdicts: Vec<Verdict>,
}

impl Listener {
    /// Listens at `opc.udp://host[:port]`, joining the group if the host is one. It assumes a
    /// keep-alive time of 1 s.
    pub fn bind(url: &str) -> Result<Self> {
        let address = udp::resolve(url).with_context(|| format!("cannot listen on {url}"))?;
        let socket = open(address).map_err(|error| {
            let cure = match error.kind() {
                ErrorKind::AddrInUse => "stop the program that has the port, or use multicast",
                _ if address.ip().is_multicast() => "give this PC a route for the multicast group",
                _ => "give an address of this PC, 0.0.0.0 for all of them, or a multicast group",
            };
            anyhow!("cannot listen on {url}: {error}; {cure}")
        })?;
        Ok(Self {
            socket,
            buffer: vec![0; u16::MAX.into()],
            tracker: SequenceTracker::new(Duration::from_secs(1)),
            bound_at: Instant::now(),
        })
    }

    pub fn with_keep_alive(self, keep_alive: Duration) -> Self {
        Self { tracker: SequenceTracker::new(keep_alive), ..self }
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Waits for a datagram. Gives `None` after `timeout`, or earlier if a signal arrives.
    pub fn next(&mut self, timeout: Duration) -> io::Result<Option<Arrival>> {
        // The socket refuses a timeout of zero.
        self.socket.set_read_timeout(Some(timeout.max(Duration::from_micros(1))))?;
        let (length, sender) = match self.socket.recv_from(&mut self.buffer) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                return Ok(None);
            }
            received => received?,
        };
        let at = Instant::now();
        let message = NetworkMessage::decode(&self.buffer[..length]);
        let mut verdicts = Vec::new();
        if let Ok(NetworkMessage { header, data_sets }) = &message {
            let now = at - self.bound_at;
            verdicts.extend(data_sets.iter().map(|set| self.tracker.observe(header, set, now)));
        }
        Ok(Some(Arrival { at, sender, message, verdicts }))
    }
}

fn open(mut address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
    // Every listener of a group gets each datagram. On a shared unicast port only one would.
    socket.set_reuse_address(address.ip().is_multicast())?;
    match address.ip() {
        IpAddr::V4(group) if group.is_multicast() => {
            socket.join_multicast_v4(&group, &Ipv4Addr::UNSPECIFIED)?;
        }
        IpAddr::V6(group) if group.is_multicast() => {
            socket.join_multicast_v6(&group, 0)?;
            // A link-local group cannot be bound without naming an interface.
            socket.set_multicast_all_v6(false)?;
            address.set_ip(Ipv6Addr::UNSPECIFIED.into());
        }
        _ => {}
    }
    socket.bind(&address.into())?;
    Ok(socket.into())
}
