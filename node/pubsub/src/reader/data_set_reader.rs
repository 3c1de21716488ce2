//! One DataSetReader: the checks on each DataSetMessage, and its state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::reading::Reading;
use super::stream::{Stream, has_every_field};
use super::{Accepted, Counts, DropCause, Dropped, Event, ReaderConfig};
use crate::redundancy::PubSubState;
use crate::uadp::{
    DataSetHeader, DataSetMessage, FieldEncoding, Layout, MessageKind, NetworkHeader,
};
use crate::{DataSetMetaData, DecodeError, PublisherId, StreamId, Verdict};

/// How many live streams one reader follows. Messages of further ones are [`Verdict::Unchecked`].
pub const STREAMS_MAX: usize = 4096;

#[derive(Debug)]
pub(super) struct DataSetReader {
    place: usize,
    config: ReaderConfig,
    keep_alive: Duration,
    streams: BTreeMap<StreamId, Stream>,
    swept_at: Duration,
    /// Or when the reader was made.
    accepted_at: Duration,
    has_had_data: bool,
    pub counts: Counts,
}

/// A DataSetMessage of which only the header is read.
pub(super) struct Offer<'a> {
    pub network: &'a NetworkHeader,
    pub stream: &'a StreamId,
    pub header: DataSetHeader,
    /// Without a payload header, only the first message of a datagram can stand for the stream.
    pub is_numbered: bool,
    pub announced: Option<&'a Arc<DataSetMetaData>>,
}

impl DataSetReader {
    pub fn new(place: usize, config: ReaderConfig, keep_alive: Duration, now: Duration) -> Self {
        Self {
            place,
            config,
            keep_alive,
            streams: BTreeMap::new(),
            swept_at: now,
            accepted_at: now,
            has_had_data: false,
            counts: Counts::default(),
        }
    }

    pub fn takes_from(&self, network: &NetworkHeader) -> bool {
        let group_id = network.group.and_then(|group| group.writer_group_id);
        self.config.publisher.matches(network.publisher_id.as_ref())
            && self.config.group_id.zip(group_id).is_none_or(|(wanted, id)| wanted == id)
    }

    pub fn timeout_at(&self) -> Duration {
        let timeout = self.config.receive_timeout.unwrap_or(self.keep_alive.saturating_mul(3));
        self.accepted_at.saturating_add(timeout)
    }

    pub fn state(&self, now: Duration) -> PubSubState {
        if now >= self.timeout_at() {
            PubSubState::Error
        } else if self.has_had_data {
            PubSubState::Operational
        } else {
            PubSubState::PreOperational
        }
    }

    /// Why a message with this number would be dropped.
    pub fn objection(&self, id: &StreamId, number: u16, now: Duration) -> Option<DropCause> {
        objection(self.streams.get(id)?.judge(Some(number), now))
    }

    /// `read` reads the whole message.
    pub fn take(
        &mut self,
        offer: &Offer,
        read: impl FnOnce(Option<Layout>) -> Result<DataSetMessage, DecodeError>,
        now: Duration,
    ) -> Event {
        let Offer { network, header, .. } = offer;
        let applies = self.config.writer_id.is_some() || header.encoding == FieldEncoding::RawData;
        let configured = self.config.metadata.as_deref().filter(|_| applies);
        let reading = Reading::of(header, configured, offer.announced, read);

        let mut passing = Stream::new(self.keep_alive, now);
        let (place, followed) = (self.place, self.stream_mut(offer.stream, now));
        let number = header.sequence_number.filter(|_| offer.is_numbered && followed.is_some());
        let stream = followed.unwrap_or(&mut passing);
        stream.heard_at = now;
        let verdict = stream.judge(number, now);
        let refuse = |dropped: Dropped| {
            Event::Dropped(Dropped { stream: Some((place, offer.stream.clone())), ..dropped })
        };
        let marked = (header.kind == MessageKind::Invalid).then_some(DropCause::Invalid);
        if let Some(cause) = objection(verdict).or(marked) {
            return refuse(Dropped { message: reading.message.ok().map(Box::new), ..cause.into() });
        }
        stream.probing.set_wanted(reading.wants_metadata, now);
        let message = match reading.message {
            Ok(message) => message,
            Err(misfit) => {
                stream.is_in_step = false;
                return refuse(misfit);
            }
        };
        let is_new_major_version = stream.accept(header, verdict, now);
        let is_in_step = stream.is_in_step;
        self.accepted_at = now;
        self.has_had_data |= has_every_field(header.kind) || header.kind == MessageKind::Heartbeat;
        Event::Accepted(Accepted {
            reader: place,
            stream: offer.stream.clone(),
            group_id: network.group.and_then(|group| group.writer_group_id),
            sent_at: network.timestamp,
            verdict,
            is_in_step,
            is_new_major_version,
            metadata: reading.metadata,
            message,
        })
    }

    /// `None` if there is no room for another.
    fn stream_mut(&mut self, id: &StreamId, now: Duration) -> Option<&mut Stream> {
        if !self.streams.contains_key(id) {
            let reset_after = self.keep_alive.saturating_mul(2);
            let is_past = |at: Duration| now.saturating_sub(at) >= reset_after;
            if self.streams.len() == STREAMS_MAX && is_past(self.swept_at) {
                self.streams.retain(|_, stream| !is_past(stream.heard_at));
                self.swept_at = now;
            }
            if self.streams.len() < STREAMS_MAX {
                self.streams.insert(id.clone(), Stream::new(self.keep_alive, now));
            }
        }
        self.streams.get_mut(id)
    }

    pub fn stop_probing(&mut self, id: &StreamId, now: Duration) {
        if let Some(stream) = self.streams.get_mut(id) {
            stream.probing.set_wanted(false, now);
        }
    }

    /// A stream that has fallen silent is not asked.
    pub fn due_probes(
        &mut self,
        now: Duration,
        mut random: impl FnMut() -> u32,
    ) -> impl Iterator<Item = (PublisherId, u16)> {
        let reset_after = self.keep_alive.saturating_mul(2);
        self.streams.iter_mut().filter_map(move |(id, stream)| {
            let (publisher_id, writer_id) = id.publisher_id.as_ref().zip(id.writer_id)?;
            let is_live = now.saturating_sub(stream.heard_at) < reset_after;
            (is_live && stream.probing.poll(now, &mut random))
                .then(|| (publisher_id.clone(), writer_id))
        })
    }

    pub fn last_numbers(&self) -> impl Iterator<Item = (StreamId, u16)> {
        self.streams.iter().filter_map(|(id, stream)| Some((id.clone(), stream.numbers.last()?)))
    }

    /// Goes on after `number`, unless this reader is further already.
    pub fn resume(&mut self, id: &StreamId, number: u16, now: Duration) {
        if self.config.publisher.matches(id.publisher_id.as_ref())
            && let Some(stream) = self.stream_mut(id, now)
            && stream.numbers.observe(number, false, now).is_accepted()
        {
            stream.is_in_step = false;
        }
    }
}

fn objection(verdict: Verdict) -> Option<DropCause> {
    match verdict {
        Verdict::Duplicate => Some(DropCause::Duplicate),
        Verdict::Old => Some(DropCause::Old),
        Verdict::Invalid => Some(DropCause::Invalid),
        _ => None,
    }
}
