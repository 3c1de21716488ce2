//! The publishing side of a writer group: which messages an interval has, and their datagrams.

mod cadence;
mod data_set_writer;
mod packer;
mod sample;
mod settings;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use self::data_set_writer::DataSetWriter;
use self::packer::{Link, Packer, Scratch};
pub use self::sample::Fields;
pub use self::settings::{
    CHUNKS_MAX, DATA_SET_BYTES_MAX, DATAGRAM_BYTES_MAX, GroupSecurity, GroupSettings,
    WriterSettings,
};
use crate::redundancy::{Counter, Denied, KeyError, KeyStore, Permit};
use crate::security::{Key, SecurityMode};
use crate::uadp::{Envelope, Payload, Probe};
use crate::{DateTime, EncodeError};

/// However many probes ask for a writer's metadata, it goes out no more often than this.
pub const ANNOUNCEMENT_GAP: Duration = Duration::from_millis(500);

/// Why an interval's messages did not all leave. A writer whose message did not leave sends all its
/// fields in the next interval.
#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    /// The lease check failed.
    #[error("it holds the lease, but {0}")]
    Denied(#[from] Denied),
    /// Nothing is ever sent with less protection than was asked for.
    #[error("it has no key to secure its messages with: {0}")]
    Key(#[from] KeyError),
    /// The settings or the fields do not fit the mapping.
    #[error("its message cannot be encoded: {0}")]
    Encoding(#[from] EncodeError),
    /// What the send callback returned.
    #[error("it cannot send: {0}")]
    Output(#[from] io::Error),
}

/// Publishes one writer group as UADP, one interval per call.
///
/// It reuses its buffers, so it allocates only for a message longer than any before, and for
/// probes and announcements.
#[derive(Debug)]
pub struct GroupWriter {
    writers: Vec<DataSetWriter>,
    security: Option<GroupSecurity>,
    packer: Packer,
}

impl GroupWriter {
    /// Fails if there is no writer, or if the headers leave no room in `max_message_size`.
    pub fn new(settings: GroupSettings) -> Result<Self, EncodeError> {
        let packer = Packer::new(&settings)?;
        let GroupSettings { interval, keep_alive, security, writers, .. } = settings;
        if writers.is_empty() {
            return Err(EncodeError::WriterCount(0));
        }
        let writers = writers.into_iter().map(|it| DataSetWriter::new(it, interval, keep_alive));
        Ok(Self { writers: writers.collect(), security, packer })
    }

    /// Makes the next interval begin with metadata and have all fields of every writer. Call it
    /// between any two tenures.
    pub fn restart(&mut self) {
        self.writers.iter_mut().for_each(DataSetWriter::restart);
    }

    /// Goes on from a group with other settings that sent to the same subscribers. A writer that
    /// is as it was repeats neither its metadata nor its last event.
    pub fn succeed(&mut self, mut earlier: GroupWriter) {
        if self.security != earlier.security || !self.packer.succeed(&earlier.packer) {
            return;
        }
        for writer in &mut self.writers {
            let is_same = |old: &&mut DataSetWriter| {
                old.settings == writer.settings && old.cadence.has_beat_of(&writer.cadence)
            };
            if let Some(old) = earlier.writers.iter_mut().find(is_same) {
                std::mem::swap(writer, old);
            }
        }
    }

    /// Does one publishing interval: any metadata that is owed, and then each writer's message.
    ///
    /// `now` is read from a monotonic clock, and `timestamp` goes on the wire. `fill` gets a
    /// writer's position and pushes its fields in order. The permit is checked last before each call
    /// of `send`, and also in an interval that has nothing to send.
    pub fn publish(
        &mut self,
        now: Duration,
        timestamp: DateTime,
        mut fill: impl FnMut(usize, &mut Fields),
        keys: &dyn KeyStore,
        permit: &mut dyn Permit,
        mut send: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), PublishError> {
        self.announce(now, keys, permit, &mut send)?;
        let key = current_key(&self.security, keys)?;
        let bytes_max = self.packer.data_set_bytes_max();
        for (position, writer) in self.writers.iter_mut().enumerate() {
            let number = permit.next(Counter::Writer(position)) as u16;
            writer.prepare(now, timestamp, number, bytes_max, |fields| fill(position, fields))?;
        }
        if !self.writers.iter().any(DataSetWriter::is_pending) {
            return Ok(permit.authorise(&[])?);
        }
        let security = key.as_ref().map(|(key, mode)| (&**key, *mode));
        let link = &mut Link { security, permit, send: &mut send };
        while self.writers.iter().any(DataSetWriter::is_pending) {
            let pending = self.writers.iter().enumerate().filter_map(|(at, it)| it.outgoing(at));
            let count = Scratch::lend(|scratch| self.packer.send_some(pending, link, scratch))?;
            let sent = self.writers.iter_mut().filter(|writer| writer.is_pending()).take(count);
            sent.for_each(|writer| writer.finish(now));
        }
        Ok(())
    }

    /// Takes note of a probe for this group's metadata, and ignores any other datagram. The answer
    /// leaves with the next [`GroupWriter::announce`] or [`GroupWriter::publish`].
    ///
    /// A probe need not be signed, since the answer is secured like the data.
    pub fn hear(&mut self, datagram: &[u8], keys: &dyn KeyStore) {
        let Some(mut asked) = self.read_probe(datagram, keys) else { return };
        asked.sort_unstable();
        for writer in &mut self.writers {
            writer.must_announce |=
                asked.is_empty() || asked.binary_search(&writer.settings.id).is_ok();
        }
    }

    /// Sends the metadata that is owed, without waiting for an interval.
    pub fn announce(
        &mut self,
        now: Duration,
        keys: &dyn KeyStore,
        permit: &mut dyn Permit,
        mut send: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<(), PublishError> {
        for writer in self.writers.iter_mut().filter(|w| w.must_announce && w.announce_from <= now)
        {
            let key = current_key(&self.security, keys)?;
            let security = key.as_ref().map(|(key, mode)| (&**key, *mode));
            let link = &mut Link { security, permit, send: &mut send };
            match Scratch::lend(|it| self.packer.send_metadata(&writer.settings, link, it)) {
                Ok(()) => writer.must_announce = false,
                // Metadata that is too much for the socket or for one block of nonces must not hold
                // up the data, which will show any fault that lasts.
                Err(PublishError::Output(_) | PublishError::Denied(Denied::NumbersExhausted)) => {}
                Err(error) => return Err(error),
            }
            writer.announce_from = now + ANNOUNCEMENT_GAP;
        }
        Ok(())
    }

    /// When the next keep-alive or key frame is due, or `None` for at once.
    pub fn due(&self) -> Option<Duration> {
        self.writers.iter().map(|writer| writer.cadence.due()).min().flatten()
    }

    /// The ids of the writers that it asks about. An empty list means all.
    fn read_probe(&self, datagram: &[u8], keys: &dyn KeyStore) -> Option<Vec<u16>> {
        let envelope = Envelope::read(datagram).ok().filter(Envelope::is_discovery)?;
        if envelope.header.publisher_id.as_ref() != self.packer.publisher_id() {
            return None;
        }
        let buffer = &mut Vec::new();
        let payload = match (envelope.security, &self.security) {
            (Some(theirs), Some(ours)) => {
                envelope.open(&*keys.key(&ours.group, theirs.token_id).ok()?, buffer)
            }
            _ => envelope.unverified(),
        };
        match payload {
            Ok(Payload::Probe(Probe::MetaData(writer_ids))) => Some(writer_ids),
            _ => None,
        }
    }
}

fn current_key(
    security: &Option<GroupSecurity>,
    keys: &dyn KeyStore,
) -> Result<Option<(Arc<Key>, SecurityMode)>, KeyError> {
    security.as_ref().map(|it| Ok((keys.current(&it.group)?, it.mode))).transpose()
}
