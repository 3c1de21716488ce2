//! Receives a UADP stream, and has the library's reader judge it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use plantmesh_core::ports::{Destination, Output};
use plantmesh_pubsub::reader::{
    Event, GroupReader, GroupReaderConfig, ReaderConfig, ReaderSecurity, STREAMS_MAX,
};
use plantmesh_pubsub::security::SecurityMode;
use plantmesh_pubsub::uadp::{Content, Envelope, Message, NetworkHeader, Probe};
use plantmesh_pubsub::{DataSetMetaData, FieldMetaData, PublisherId};

use super::keys::Keys;
use crate::adapters::udp::{self, UdpOutput};
use crate::terminal;

/// So that a probe fits one Ethernet frame.
const WRITERS_PER_PROBE: usize = 128;

pub struct Options {
    pub interface: Option<String>,
    pub keep_alive: Duration,
    /// Of raw fields.
    pub types: Vec<FieldMetaData>,
    /// With any, unsigned messages are refused.
    pub keys: Keys,
}

impl Default for Options {
    fn default() -> Self {
        let keep_alive = Duration::from_secs(1);
        Self { interface: None, keep_alive, types: Vec::new(), keys: Keys::None }
    }
}

pub struct Listener {
    socket: UdpSocket,
    buffer: Vec<u8>,
    reader: GroupReader,
    keys: Keys,
    bound_at: Instant,
    /// Where probes go if the stream is multicast.
    group: Option<Destination>,
    /// Where they go otherwise.
    senders: BTreeMap<PublisherId, SocketAddr>,
}

/// One datagram.
pub struct Arrival {
    pub at: Instant,
    pub sender: SocketAddr,
    pub events: Vec<Event>,
}

impl Listener {
    /// Listens at `opc.udp://host[:port]`, joining the group if the host is one.
    pub fn bind(url: &str, options: Options) -> Result<Self> {
        let Options { interface, keep_alive, types, keys } = options;
        let socket = udp::listen(url, interface.as_deref())
            .with_context(|| format!("cannot listen on {url}"))?;
        let metadata = (!types.is_empty())
            .then(|| DataSetMetaData { fields: types, ..Default::default() }.into());
        let security = (!matches!(keys, Keys::None))
            .then(|| ReaderSecurity { security_group: String::new(), mode: SecurityMode::Sign });
        let readers = vec![ReaderConfig { metadata, ..ReaderConfig::default() }];
        let config = GroupReaderConfig { readers, security, keep_alive };
        let is_multicast = udp::resolve(url)?.ip().is_multicast();
        let group = Destination { url: url.into(), interface, multicast_ttl: None };
        Ok(Self {
            socket,
            buffer: vec![0; u16::MAX.into()],
            reader: GroupReader::new(config, Duration::ZERO),
            keys,
            bound_at: Instant::now(),
            group: is_multicast.then_some(group),
            senders: BTreeMap::new(),
        })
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
        let datagram = &self.buffer[..length];
        if let Ok(Envelope { security: Some(security), .. }) = Envelope::read(datagram)
            && let Err(error) = self.keys.catch_up_with(security.token_id)
        {
            terminal::note(format_args!("Cannot fetch newer keys: {error:#}"));
        }
        let events = self.reader.receive(datagram, &self.keys, at - self.bound_at);
        let stream = events.iter().find_map(|event| match event {
            Event::Accepted(accepted) => Some(&accepted.stream),
            Event::Dropped(dropped) => dropped.stream.as_ref().map(|(_, stream)| stream),
            Event::MetaData(..) => None,
        });
        if let Some(id) = stream.and_then(|stream| stream.publisher_id.as_ref())
            && (self.senders.len() < STREAMS_MAX || self.senders.contains_key(id))
        {
            self.senders.insert(id.clone(), sender);
        }
        Ok(Some(Arrival { at, sender, events }))
    }

    /// The drops of messages whose chunks are overdue.
    pub fn expire(&mut self) -> Vec<Event> {
        self.reader.expire(self.bound_at.elapsed())
    }

    /// Asks for the metadata that is due, and tells of each probe that could not be sent.
    pub fn probe(&mut self) -> Vec<anyhow::Error> {
        let due = self.reader.due_probes(self.bound_at.elapsed(), rand::random);
        let probes = due.iter().flat_map(|(publisher_id, writer_ids)| {
            writer_ids.chunks(WRITERS_PER_PROBE).map(|ids| self.send_probe(publisher_id, ids))
        });
        probes.filter_map(Result::err).collect()
    }

    fn send_probe(&self, publisher_id: &PublisherId, writer_ids: &[u16]) -> Result<()> {
        let header =
            NetworkHeader { publisher_id: Some(publisher_id.clone()), ..Default::default() };
        let probe = Message::new(header, Content::Probe(Probe::MetaData(writer_ids.into())));
        let datagram = probe.encode(&[], &[])?;
        match (&self.group, self.senders.get(publisher_id)) {
            (Some(group), _) => UdpOutput::open(group)?.send(&datagram)?,
            (None, Some(sender)) => _ = self.socket.send_to(&datagram, sender)?,
            (None, None) => {}
        }
        Ok(())
    }
}
