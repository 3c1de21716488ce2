use super::{DataSetHeader, DataSetMessage, Layout, WRITERS_MAX};
use crate::DecodeError;
use crate::binary::{Decoded, Decoder};

/// The DataSetMessages of one datagram, to be read or skipped in turn.
#[derive(Clone, Debug)]
pub struct DataSets<'a> {
    /// Empty without a payload header.
    writer_ids: &'a [[u8; 2]],
    /// Empty unless several writers are listed.
    sizes: &'a [[u8; 2]],
    rest: &'a [u8],
    place: usize,
}

/// What is known of a DataSetMessage before it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// Its place in the datagram, from 0.
    pub place: usize,
    /// From the payload header.
    pub writer_id: Option<u16>,
}

impl Slot {
    /// Chooses by the writer id or, without a payload header, by the place. A layout that names no
    /// writer serves the message at its own place.
    pub fn layout_among<'a>(self, layouts: &[Layout<'a>]) -> Option<Layout<'a>> {
        let at_place = layouts.get(self.place);
        let Some(id) = self.writer_id else { return at_place.copied() };
        let named = layouts.iter().find(|layout| layout.writer_id == Some(id));
        named.or(at_place.filter(|layout| layout.writer_id.is_none())).copied()
    }
}

impl<'a> DataSets<'a> {
    pub(super) fn new(writer_ids: &'a [[u8; 2]], input: &mut Decoder<'a>) -> Decoded<Self> {
        let count = if writer_ids.len() > 1 { writer_ids.len() } else { 0 };
        let (sizes, _) = input.take(2 * count)?.as_chunks();
        let total: usize = sizes.iter().map(|&size| usize::from(u16::from_le_bytes(size))).sum();
        if total > input.rest.len() || input.rest.is_empty() {
            return Err(DecodeError::Truncated);
        }
        Ok(Self { writer_ids, sizes, rest: input.take_rest(), place: 0 })
    }

    /// Those that follow each other in `bytes`, as in a datagram without a payload header.
    pub fn unlisted(bytes: &'a [u8]) -> Self {
        Self { writer_ids: &[], sizes: &[], rest: bytes, place: 0 }
    }

    /// The next message, or `None` after the last.
    pub fn peek(&self) -> Option<Slot> {
        let writer_id = self.writer_ids.get(self.place).copied().map(u16::from_le_bytes);
        let exists = match self.writer_ids {
            // They follow each other up to the end, or up to zero padding.
            [] => self.place == 0 || self.rest.iter().any(|&byte| byte != 0),
            _ => writer_id.is_some(),
        };
        exists.then_some(Slot { place: self.place, writer_id })
    }

    /// The header of the next message, which tells what layout it needs.
    pub fn peek_header(&self) -> Result<DataSetHeader, DecodeError> {
        DataSetHeader::decode(self.clone().take_next())
    }

    /// Passes over the next message. Without a payload header nothing tells where that one ends,
    /// so it passes over all.
    pub fn skip_next(&mut self) {
        self.take_next();
    }

    /// Reads the next message into `message`, whose list of fields is reused.
    ///
    /// After an error `message` holds nothing of use, and the next message can still be read if
    /// there is a payload header.
    pub fn read_next(
        &mut self,
        layout: Option<Layout>,
        message: &mut DataSetMessage,
    ) -> Result<(), DecodeError> {
        if self.place == WRITERS_MAX {
            self.rest = &[];
            return Err(DecodeError::Malformed("it has too many DataSetMessages"));
        }
        message.writer_id = self.writer_ids.get(self.place).copied().map(u16::from_le_bytes);
        let input = &mut Decoder::new(self.take_next());
        message.read(layout, input)?;
        if self.writer_ids.is_empty() {
            self.rest = input.rest;
        }
        Ok(())
    }

    /// Reads all that are left into `messages`, whose memory is reused.
    /// [`Slot::layout_among`] chooses the layout of each.
    pub fn read_all(
        mut self,
        layouts: &[Layout],
        messages: &mut Vec<DataSetMessage>,
    ) -> Result<(), DecodeError> {
        let mut count = 0;
        while let Some(slot) = self.peek() {
            if count == messages.len() {
                messages.push(DataSetMessage::default());
            }
            self.read_next(slot.layout_among(layouts), &mut messages[count])?;
            count += 1;
        }
        messages.truncate(count);
        Ok(())
    }

    fn take_next(&mut self) -> &'a [u8] {
        let size = self.sizes.get(self.place).map(|&size| u16::from_le_bytes(size).into());
        let bytes;
        (bytes, self.rest) = self.rest.split_at(size.unwrap_or(self.rest.len()));
        self.place += 1;
        bytes
    }
}
