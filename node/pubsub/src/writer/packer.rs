//! Puts DataSetMessages and metadata into datagrams of a bounded size, and sends them.

use std::cell::Cell;
use std::io;
use std::num::NonZeroUsize;

use super::{CHUNKS_MAX, DATA_SET_BYTES_MAX, GroupSettings, PublishError, WriterSettings};
use crate::redundancy::{Counter, Permit};
use crate::security::{Key, Nonce, SecurityMode};
use crate::uadp::{
    Announced, Announcement, Chunk, ChunkOf, DatagramEncoder, GroupHeader, NetworkHeader, Seal,
    WRITERS_MAX,
};
use crate::{EncodeError, PublisherId, StatusCode};

/// What a writer adds to a payload header and to the sizes.
const LISTING_BYTES: usize = 4;

/// The way out for one interval's datagrams.
pub(super) struct Link<'a> {
    pub security: Option<(&'a Key, SecurityMode)>,
    pub permit: &'a mut dyn Permit,
    pub send: &'a mut dyn FnMut(&[u8]) -> io::Result<()>,
}

/// One writer's DataSetMessage.
#[derive(Clone, Copy)]
pub(super) struct Outgoing<'a> {
    pub position: usize,
    pub writer_id: u16,
    /// A keep-alive does not.
    pub uses_number: bool,
    pub bytes: &'a [u8],
}

#[derive(Debug)]
pub(super) struct Packer {
    data_header: NetworkHeader,
    discovery_header: NetworkHeader,
    size_max: usize,
    /// The bytes of a datagram that has one DataSetMessage, besides that.
    overhead: usize,
    data_piece: NonZeroUsize,
    announcement_piece: NonZeroUsize,
    announcement_number: u16,
}

/// The memory for one datagram. A thread's groups share it, so that it stays in the cache.
#[derive(Default)]
pub(super) struct Scratch {
    encoder: DatagramEncoder,
    writer_ids: Vec<u16>,
    used: Vec<Counter>,
}

impl Scratch {
    pub fn lend<T>(work: impl FnOnce(&mut Scratch) -> T) -> T {
        thread_local!(static SHARED: Cell<Scratch> = Cell::default());
        let mut scratch = SHARED.take();
        let result = work(&mut scratch);
        SHARED.set(scratch);
        result
    }
}

impl Packer {
    pub fn new(settings: &GroupSettings) -> Result<Self, EncodeError> {
        let publisher_id = Some(settings.publisher_id.clone());
        let discovery_header = NetworkHeader { publisher_id, ..NetworkHeader::default() };
        let group = Some(GroupHeader {
            writer_group_id: Some(settings.group_id),
            sequence_number: Some(0),
            ..GroupHeader::default()
        });
        let data_header = NetworkHeader { group, ..discovery_header.clone() };
        let (size_max, is_secured) = (settings.max_message_size, settings.security.is_some());
        let mut encoder = DatagramEncoder::default();
        let mut piece = |header, of| {
            let room = size_max.saturating_sub(encoder.chunk_overhead(header, of, is_secured)?);
            NonZeroUsize::new(room).ok_or(EncodeError::NoRoom(size_max))
        };
        Ok(Self {
            data_piece: piece(&data_header, ChunkOf::DataSet(Some(0)))?,
            announcement_piece: piece(&discovery_header, ChunkOf::Announcement)?,
            overhead: encoder.data_sets_overhead(&data_header, 1, is_secured)?,
            data_header,
            discovery_header,
            size_max,
            // Groups count their announcements apart, and their chunks must not be mixed up.
            announcement_number: settings.group_id.reverse_bits(),
        })
    }

    /// Counts on from an earlier packer, and says whether that one's datagrams were like these.
    pub fn succeed(&mut self, earlier: &Self) -> bool {
        let group_id = |packer: &Self| packer.data_header.group?.writer_group_id;
        self.announcement_number = earlier.announcement_number;
        self.publisher_id() == earlier.publisher_id() && group_id(self) == group_id(earlier)
    }

    pub fn publisher_id(&self) -> Option<&PublisherId> {
        self.discovery_header.publisher_id.as_ref()
    }

    pub fn data_set_bytes_max(&self) -> usize {
        DATA_SET_BYTES_MAX.min(self.data_piece.get().saturating_mul(CHUNKS_MAX))
    }

    /// Sends as many of the messages as fit into one datagram, or else the first one in chunks.
    /// Returns how many that were.
    pub fn send_some<'a>(
        &mut self,
        messages: impl Iterator<Item = Outgoing<'a>> + Clone,
        link: &mut Link,
        scratch: &mut Scratch,
    ) -> Result<usize, PublishError> {
        scratch.writer_ids.clear();
        scratch.used.clear();
        let mut size = self.overhead;
        for message in messages.clone().take(WRITERS_MAX) {
            size += message.bytes.len();
            if size > self.size_max && scratch.writer_ids.is_empty() {
                return self.send_chunks(message, link, scratch).map(|()| 1);
            } else if size > self.size_max {
                break;
            }
            // With a second message, the first one's size is listed too.
            size += LISTING_BYTES + if scratch.writer_ids.is_empty() { 2 } else { 0 };
            scratch.writer_ids.push(message.writer_id);
            scratch.used.extend(message.uses_number.then_some(Counter::Writer(message.position)));
        }
        self.number_datagram(link, scratch);
        let (count, mut messages) = (scratch.writer_ids.len(), messages);
        let bodies = (0..count).map(|_| messages.next().map_or(&[][..], |message| message.bytes));
        let datagram = scratch.encoder.data_sets(
            &self.data_header,
            &scratch.writer_ids,
            bodies,
            link.seal(),
        )?;
        link.dispatch(datagram, &mut scratch.used).map(|()| count)
    }

    fn send_chunks(
        &mut self,
        message: Outgoing,
        link: &mut Link,
        scratch: &mut Scratch,
    ) -> Result<(), PublishError> {
        let counter = Counter::Writer(message.position);
        let (of, number) = (ChunkOf::DataSet(Some(message.writer_id)), link.permit.next(counter));
        for chunk in Chunk::split(of, number as u16, message.bytes, self.data_piece)? {
            scratch.used.clear();
            scratch.used.extend((message.uses_number && chunk.offset == 0).then_some(counter));
            self.number_datagram(link, scratch);
            let datagram = scratch.encoder.chunk(&self.data_header, &chunk, link.seal())?;
            link.dispatch(datagram, &mut scratch.used)?;
        }
        Ok(())
    }

    fn number_datagram(&mut self, link: &Link, scratch: &mut Scratch) {
        let group = self.data_header.group.get_or_insert_default();
        group.sequence_number = Some(link.permit.next(Counter::Group) as u16);
        scratch.used.push(Counter::Group);
    }

    pub fn send_metadata(
        &mut self,
        writer: &WriterSettings,
        link: &mut Link,
        scratch: &mut Scratch,
    ) -> Result<(), PublishError> {
        let sequence_number = self.announcement_number;
        self.announcement_number = sequence_number.wrapping_add(1);
        let content = Announced::MetaData {
            writer_id: writer.id,
            meta_data: Box::new(writer.metadata.clone()),
            status: StatusCode::GOOD,
        };
        let (announcement, header) =
            (Announcement { sequence_number, content }, &self.discovery_header);
        let whole = announcement.encode()?;
        scratch.used.clear();
        if whole.len() <= self.announcement_piece.get() {
            let datagram = scratch.encoder.announcement(header, &announcement, link.seal())?;
            return link.dispatch(datagram, &mut scratch.used);
        }
        let of = ChunkOf::Announcement;
        for chunk in Chunk::split(of, sequence_number, &whole, self.announcement_piece)? {
            scratch.used.clear();
            link.dispatch(scratch.encoder.chunk(header, &chunk, link.seal())?, &mut scratch.used)?;
        }
        Ok(())
    }
}

impl<'a> Link<'a> {
    fn seal(&self) -> Option<Seal<'a>> {
        self.security.map(|(key, mode)| {
            let counter = self.permit.next(Counter::Nonce) as u32;
            Seal::new(key, mode, Nonce { prefix: self.permit.nonce_prefix(), counter })
        })
    }

    /// Nothing comes between the lease check and the send.
    fn dispatch(&mut self, datagram: &[u8], used: &mut Vec<Counter>) -> Result<(), PublishError> {
        used.extend(self.security.map(|_| Counter::Nonce));
        self.permit.authorise(used)?;
        Ok((self.send)(datagram)?)
    }
}
