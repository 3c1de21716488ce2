//! A reader group: sorts datagrams, and hands their DataSetMessages to its readers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::aged::AgedMap;
use super::chunks::Chunks;
use super::data_set_reader::{DataSetReader, Offer, STREAMS_MAX};
use super::guard::{Floors, Guard};
use super::{Counts, DropCause, Dropped, Event, GroupReaderConfig};
use crate::redundancy::{KeyStore, PubSubState};
use crate::uadp::{
    Announced, Announcement, Chunk, ChunkOf, DataSetHeader, DataSetMessage, DataSets, Envelope,
    Layout, NetworkHeader, Payload,
};
use crate::{DataSetMetaData, DecodeError, PublisherId, StreamId};

/// How long a datagram or the next chunk may be late, if twice the keep-alive time is not shorter.
pub const REORDER_TIME_MAX: Duration = Duration::from_secs(2);
/// How much announced metadata a group keeps, as measured on the wire, for up to [`STREAMS_MAX`]
/// writers. Beyond that it forgets what was announced longest ago.
pub const METADATA_BYTES_MAX: usize = super::MESSAGE_BYTES_MAX;

/// The state of one reader group. The [module](super) says what it does with a datagram.
#[derive(Debug)]
pub struct GroupReader {
    readers: Vec<DataSetReader>,
    /// The places of the readers that take each writer id; under `None`, those that take all.
    by_writer: BTreeMap<Option<u16>, Vec<usize>>,
    guard: Option<Guard>,
    reorder_time: Duration,
    chunks: Chunks,
    announced: AgedMap<StreamId, Arc<DataSetMetaData>>,
    counts: Counts,
    events: Vec<Event>,
    decrypted: Vec<u8>,
}

/// What a successor needs in order to drop what this group has already accepted: a sequence
/// number for each stream, and a replay floor for each publisher. It holds no key and no data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    numbers: Vec<(StreamId, u16)>,
    floors: Floors,
}

impl GroupReader {
    /// The receive timeouts run from `now`.
    pub fn new(config: GroupReaderConfig, now: Duration) -> Self {
        let GroupReaderConfig { readers, security, keep_alive } = config;
        // The replay window must have closed by the time that sequence numbers are reset.
        let reorder_time = REORDER_TIME_MAX.min(keep_alive.saturating_mul(2));
        let mut by_writer = BTreeMap::<_, Vec<_>>::new();
        for (place, reader) in readers.iter().enumerate() {
            by_writer.entry(reader.writer_id).or_default().push(place);
        }
        Self {
            guard: security.map(|security| Guard::new(security, readers.len(), reorder_time)),
            readers: (readers.into_iter().enumerate())
                .map(|(place, reader)| DataSetReader::new(place, reader, keep_alive, now))
                .collect(),
            by_writer,
            reorder_time,
            chunks: Chunks::default(),
            announced: AgedMap::default(),
            counts: Counts::default(),
            events: Vec::new(),
            decrypted: Vec::new(),
        }
    }

    /// Takes one datagram. Only a secured group asks `keys`.
    pub fn receive(&mut self, datagram: &[u8], keys: &dyn KeyStore, now: Duration) -> Vec<Event> {
        self.give_up_chunks(now);
        let mut decrypted = std::mem::take(&mut self.decrypted);
        if let Err(dropped) = self.read(datagram, &mut decrypted, keys, now) {
            self.report(Event::Dropped(dropped));
        }
        self.decrypted = decrypted;
        self.expire(now)
    }

    /// Gives up messages whose chunks are overdue. Call it now and then while nothing arrives.
    pub fn expire(&mut self, now: Duration) -> Vec<Event> {
        self.give_up_chunks(now);
        std::mem::take(&mut self.events)
    }

    /// PreOperational until the reader's first key frame, heartbeat or event, then Operational.
    /// Error from [`Self::timeout_at`] until it accepts a message again.
    ///
    /// # Panics
    /// Like the other queries, if `reader` is not a place in the configuration.
    pub fn state(&self, reader: usize, now: Duration) -> PubSubState {
        self.readers[reader].state(now)
    }

    /// When the reader's receive timeout passes, unless it accepts a message before.
    pub fn timeout_at(&self, reader: usize) -> Duration {
        self.readers[reader].timeout_at()
    }

    /// Those of all readers, and the drops that came before a reader could be named.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// Those of one reader.
    pub fn reader_counts(&self, reader: usize) -> &Counts {
        &self.readers[reader].counts
    }

    /// The publishers to ask for metadata now, each with the writers that need it. Calling it
    /// about ten times a second is enough.
    ///
    /// A writer is first due 100 to 500 ms after a message that nothing describes, again after
    /// 500 ms, and then at gaps that double up to 64 s.
    pub fn due_probes(
        &mut self,
        now: Duration,
        mut random: impl FnMut() -> u32,
    ) -> Vec<(PublisherId, Vec<u16>)> {
        // With one draw for all, the writers of a publisher share a probe.
        let mut drawn = None;
        let mut due = BTreeMap::<_, BTreeSet<_>>::new();
        for reader in &mut self.readers {
            let draw = || *drawn.get_or_insert_with(&mut random);
            for (publisher_id, writer_id) in reader.due_probes(now, draw) {
                due.entry(publisher_id).or_default().insert(writer_id);
            }
        }
        due.into_iter().map(|(id, writers)| (id, Vec::from_iter(writers))).collect()
    }

    /// For a successor's [`Self::restore`].
    pub fn checkpoint(&self) -> Checkpoint {
        let numbers: BTreeMap<_, _> =
            self.readers.iter().flat_map(DataSetReader::last_numbers).collect();
        let floors = self.guard.as_ref().map(Guard::floors).unwrap_or_default();
        Checkpoint { numbers: Vec::from_iter(numbers), floors }
    }

    /// Goes on where another group left off, whose readers may have been others. Where this one is
    /// further, it stays so. The silence that resets a restored stream counts from `now`.
    pub fn restore(&mut self, checkpoint: &Checkpoint, now: Duration) {
        for (id, number) in &checkpoint.numbers {
            for place in places_for(&self.by_writer, id.writer_id) {
                self.readers[place].resume(id, *number, now);
            }
        }
        if let Some(guard) = &mut self.guard {
            guard.restore(&checkpoint.floors, now);
        }
    }

    fn read(
        &mut self,
        datagram: &[u8],
        decrypted: &mut Vec<u8>,
        keys: &dyn KeyStore,
        now: Duration,
    ) -> Result<(), Dropped> {
        let envelope = Envelope::read(datagram)?;
        if !self.may_concern(&envelope) {
            return Ok(());
        }
        let payload = match &mut self.guard {
            Some(guard) => guard.open(datagram, &envelope, decrypted, keys, now)?,
            None if envelope.security.is_some() => return Err(DropCause::Secured.into()),
            None => envelope.unverified()?,
        };
        let network = &envelope.header;
        match payload {
            Payload::DataSets(data_sets) => self.read_data_sets(network, data_sets, now),
            Payload::Chunk(chunk) => self.read_chunk(network, &chunk, now)?,
            Payload::Announcement(news) => self.learn(network, news, datagram.len(), now),
            Payload::Probe(_) => {}
        }
        Ok(())
    }

    /// Goes by the headers, which are not verified yet.
    fn may_concern(&self, envelope: &Envelope) -> bool {
        let network = &envelope.header;
        let is_taken = |writer_id| self.takers(network, writer_id).next().is_some();
        if !envelope.is_discovery() {
            return is_taken(None) || envelope.writer_ids().any(|id| is_taken(Some(id)));
        }
        if !self.readers.iter().any(|reader| reader.takes_from(network)) {
            return false;
        }
        // Discovery names no writer in its headers, and the publisher's other writers may be
        // secured in another way than ours.
        match (&self.guard, envelope.security) {
            (None, security) => security.is_none(),
            (Some(_), Some(_)) => true,
            (Some(_), None) => match envelope.unverified() {
                Ok(Payload::Announcement(Announcement { content, .. })) => {
                    matches!(content, Announced::MetaData { writer_id, .. } if is_taken(Some(writer_id)))
                }
                Ok(Payload::Probe(_)) => false,
                _ => true,
            },
        }
    }

    fn takers(
        &self,
        network: &NetworkHeader,
        writer_id: Option<u16>,
    ) -> impl Iterator<Item = usize> {
        places_for(&self.by_writer, writer_id).filter(|&at| self.readers[at].takes_from(network))
    }

    fn read_data_sets(&mut self, network: &NetworkHeader, mut data_sets: DataSets, now: Duration) {
        while let Some(slot) = data_sets.peek() {
            let stream = stream_of(network, slot.writer_id);
            let here = data_sets.clone();
            data_sets.skip_next();
            for place in Vec::from_iter(self.takers(network, slot.writer_id)) {
                let mut rest = here.clone();
                let read = |layout: Option<Layout>| {
                    let mut message = DataSetMessage::default();
                    rest.read_next(layout, &mut message).map(|()| message)
                };
                let is_numbered = slot.writer_id.is_some() || slot.place == 0;
                let header = here.peek_header();
                let event = self.offer(place, (network, &stream), header, is_numbered, read, now);
                // Without a payload header, only reading a message finds the next.
                if slot.writer_id.is_none() && matches!(event, Event::Accepted(_)) {
                    data_sets = rest;
                }
                self.report(event);
            }
        }
    }

    fn read_chunk(
        &mut self,
        network: &NetworkHeader,
        chunk: &Chunk,
        now: Duration,
    ) -> Result<(), Dropped> {
        let ChunkOf::DataSet(writer_id) = chunk.of else {
            if let Some(whole) = self.chunks.add(&network.publisher_id, chunk, now)? {
                self.learn(network, Announcement::decode(&whole)?, whole.len(), now);
            }
            return Ok(());
        };
        let stream = stream_of(network, writer_id);
        let takers = Vec::from_iter(self.takers(network, writer_id));
        // A piece that comes after its message must not begin that message again.
        let objections: Option<Vec<_>> = (takers.iter())
            .map(|&place| self.readers[place].objection(&stream, chunk.sequence_number, now))
            .collect();
        if let Some(objections) = objections {
            for (place, cause) in takers.into_iter().zip(objections) {
                let stream = Some((place, stream.clone()));
                self.report(Event::Dropped(Dropped { stream, ..cause.into() }));
            }
        } else if let Some(whole) = self.chunks.add(&network.publisher_id, chunk, now)? {
            for place in takers {
                let read =
                    |layout: Option<Layout>| DataSetMessage::decode(writer_id, &whole, layout);
                let header = DataSetHeader::decode(&whole);
                let event = self.offer(place, (network, &stream), header, true, read, now);
                self.report(event);
            }
        }
        Ok(())
    }

    fn offer(
        &mut self,
        place: usize,
        (network, stream): (&NetworkHeader, &StreamId),
        header: Result<DataSetHeader, DecodeError>,
        is_numbered: bool,
        read: impl FnOnce(Option<Layout>) -> Result<DataSetMessage, DecodeError>,
        now: Duration,
    ) -> Event {
        match header {
            Ok(header) => {
                let announced = self.announced.get(stream);
                let offer = Offer { network, stream, header, is_numbered, announced };
                self.readers[place].take(&offer, read, now)
            }
            Err(error) => {
                Event::Dropped(Dropped { stream: Some((place, stream.clone())), ..error.into() })
            }
        }
    }

    fn learn(&mut self, network: &NetworkHeader, news: Announcement, bytes: usize, now: Duration) {
        let Announced::MetaData { writer_id, meta_data, status } = news.content else { return };
        let takers = Vec::from_iter(self.takers(network, Some(writer_id)));
        if takers.is_empty() || status.is_bad() {
            return;
        }
        let stream = stream_of(network, Some(writer_id));
        let metadata = match self.announced.get(&stream) {
            Some(known) if **known == *meta_data => known.clone(),
            _ => {
                let metadata = Arc::<DataSetMetaData>::from(meta_data);
                takers.into_iter().for_each(|at| self.readers[at].stop_probing(&stream, now));
                self.report(Event::MetaData(stream.clone(), metadata.clone()));
                metadata
            }
        };
        self.announced.insert(stream, metadata, bytes);
        while self.announced.pop_excess(STREAMS_MAX, METADATA_BYTES_MAX).is_some() {}
    }

    fn give_up_chunks(&mut self, now: Duration) {
        while let Some(cause) = self.chunks.give_up_one(self.reorder_time, now) {
            self.report(Event::Dropped(cause.into()));
        }
    }

    fn report(&mut self, event: Event) {
        self.counts.add(&event);
        let reader = match &event {
            Event::Accepted(accepted) => Some(accepted.reader),
            Event::Dropped(dropped) => dropped.stream.as_ref().map(|(reader, _)| *reader),
            Event::MetaData(..) => None,
        };
        if let Some(reader) = reader {
            self.readers[reader].counts.add(&event);
        }
        self.events.push(event);
    }
}

fn places_for(
    by_writer: &BTreeMap<Option<u16>, Vec<usize>>,
    writer_id: Option<u16>,
) -> impl Iterator<Item = usize> {
    let of_writer = writer_id.and_then(|id| by_writer.get(&Some(id)));
    of_writer.into_iter().chain(by_writer.get(&None)).flatten().copied()
}

fn stream_of(network: &NetworkHeader, writer_id: Option<u16>) -> StreamId {
    StreamId { publisher_id: network.publisher_id.clone(), writer_id }
}
