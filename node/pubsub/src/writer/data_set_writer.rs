//! One writer of a group: its fields, and the DataSetMessage that they call for.

use std::time::Duration;

use super::WriterSettings;
use super::cadence::Cadence;
use super::packer::Outgoing;
use super::sample::{Fields, Sample};
use crate::uadp::{DataSetEncoder, DataSetHeader, FieldEncoding, MessageKind};
use crate::{DateTime, EncodeError};

#[derive(Debug)]
pub(super) struct DataSetWriter {
    pub settings: WriterSettings,
    pub cadence: Cadence,
    pub must_announce: bool,
    pub announce_from: Duration,
    sample: Sample,
    /// What subscribers have, unless the cadence has restarted.
    previous: Sample,
    /// This interval's message, until it has left.
    pending: Option<MessageKind>,
    /// That message, if it is a delta frame or a keep-alive.
    partial: DataSetEncoder,
}

impl DataSetWriter {
    pub fn new(mut settings: WriterSettings, interval: Duration, keep_alive: Duration) -> Self {
        match (settings.key_frame_count, settings.encoding) {
            (0, _) => settings.encoding = FieldEncoding::Variant,
            (_, FieldEncoding::RawData) => settings.key_frame_count = 1,
            _ => {}
        }
        Self {
            cadence: Cadence::new(settings.key_frame_count, interval, keep_alive),
            settings,
            must_announce: true,
            announce_from: Duration::ZERO,
            sample: Sample::default(),
            previous: Sample::default(),
            pending: None,
            partial: DataSetEncoder::default(),
        }
    }

    pub fn restart(&mut self) {
        self.cadence.restart();
        (self.must_announce, self.announce_from) = (true, Duration::ZERO);
    }

    /// Begins an interval: samples the fields, and encodes the message that they call for.
    pub fn prepare(
        &mut self,
        now: Duration,
        timestamp: DateTime,
        number: u16,
        bytes_max: usize,
        fill: impl FnOnce(&mut Fields),
    ) -> Result<(), EncodeError> {
        if self.pending.take().is_some() {
            // Its number may be used up, and a delta frame after a gap is of no use.
            self.cadence.restart();
        }
        let Self { settings, sample, previous, partial, .. } = self;
        let header = DataSetHeader {
            kind: self.cadence.whole(),
            encoding: settings.encoding,
            sequence_number: Some(number),
            timestamp: Some(timestamp),
            picoseconds: None,
            // Only raw fields cannot carry their own quality, and for them the encoder sets this.
            status: Some(0),
            major_version: Some(settings.metadata.version.major),
            minor_version: Some(settings.metadata.version.minor),
        };
        sample.take(settings, &header, bytes_max, fill)?;
        self.pending = self.cadence.owed(now, || sample.changes_since(previous).next().is_some());
        match self.pending {
            Some(kind @ (MessageKind::DeltaFrame | MessageKind::KeepAlive)) => {
                partial.clear();
                partial.begin(&DataSetHeader { kind, ..header });
                for (index, bytes) in sample.changes_since(previous) {
                    partial.push_index(index);
                    partial.push_encoded(bytes);
                }
                partial.finish(0)?;
                // With an index for each field, it could pass the limits that a key frame keeps.
                if partial.bytes().len() > sample.frame().len().max(bytes_max) {
                    self.pending = Some(MessageKind::KeyFrame);
                }
            }
            Some(_) => {}
            None => self.finish(now),
        }
        Ok(())
    }

    /// `position` is its place in the group.
    pub fn outgoing(&self, position: usize) -> Option<Outgoing<'_>> {
        let kind = self.pending?;
        let is_whole = kind == self.cadence.whole();
        Some(Outgoing {
            position,
            writer_id: self.settings.id,
            uses_number: kind != MessageKind::KeepAlive,
            bytes: if is_whole { self.sample.frame() } else { self.partial.bytes() },
        })
    }

    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    /// Ends an interval whose message, if it had one, has left.
    pub fn finish(&mut self, now: Duration) {
        self.cadence.advance(now, self.pending.take());
        if self.settings.key_frame_count != 1 {
            std::mem::swap(&mut self.sample, &mut self.previous);
        }
    }
}
