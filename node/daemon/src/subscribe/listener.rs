//! Receives and judges a UADP stream.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use plantmesh_pubsub::uadp::NetworkMessage;
use plantmesh_pubsub::{DecodeError, SequenceTracker, Verdict};

use crate::adapters::udp;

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
        let socket = udp::listen(url, None).with_context(|| format!("cannot listen on {url}"))?;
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
