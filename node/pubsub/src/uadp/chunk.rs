use std::borrow::Cow;
use std::num::NonZeroUsize;

use crate::binary::{Decoded, Decoder, Encoded, Encoder};
use crate::{DecodeError, EncodeError};

/// A piece of something that is too large for one datagram.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk<'a> {
    /// What the pieces make up.
    pub of: ChunkOf,
    /// That of the whole, and so the same in each piece.
    pub sequence_number: u16,
    /// Where in the whole it belongs. A decoded piece never ends beyond `total_size`.
    pub offset: u32,
    /// The length of the whole, as the sender claims it.
    pub total_size: u32,
    /// The piece.
    pub data: Cow<'a, [u8]>,
}

/// What a series of [`Chunk`]s makes up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChunkOf {
    /// One DataSetMessage of this writer, for [`super::DataSetMessage::decode`].
    DataSet(Option<u16>),
    /// One announcement, for [`super::Announcement::decode`].
    Announcement,
}

impl<'a> Chunk<'a> {
    /// The bytes of a chunk's payload besides its data.
    pub(super) const OVERHEAD: usize = 2 + 4 + 4 + 4;

    /// Cuts `whole` into pieces of `piece_bytes`, of which the last may be shorter.
    pub fn split(
        of: ChunkOf,
        sequence_number: u16,
        whole: &'a [u8],
        piece_bytes: NonZeroUsize,
    ) -> Result<impl ExactSizeIterator<Item = Self>, EncodeError> {
        let total_size = whole.len().try_into().map_err(|_| EncodeError::TooLong(whole.len()))?;
        Ok(whole.chunks(piece_bytes.get()).enumerate().map(move |(place, piece)| {
            let offset = (place * piece_bytes.get()) as u32;
            Self { of, sequence_number, offset, total_size, data: piece.into() }
        }))
    }

    /// A copy that outlives the datagram.
    pub fn into_owned(self) -> Chunk<'static> {
        Chunk { data: self.data.into_owned().into(), ..self }
    }

    fn lies_within_whole(&self) -> bool {
        u64::from(self.offset) + self.data.len() as u64 <= self.total_size.into()
    }

    pub(super) fn write(&self, out: &mut Encoder) -> Encoded {
        if !self.lies_within_whole() {
            return Err(EncodeError::Inconsistent("a chunk ends beyond its total size"));
        }
        out.put(&self.sequence_number)?;
        out.put(&self.offset)?;
        out.put(&self.total_size)?;
        out.put_byte_string(Some(&self.data))
    }

    pub(super) fn read(of: ChunkOf, input: &mut Decoder<'a>) -> Decoded<Self> {
        let chunk = Self {
            of,
            sequence_number: input.get()?,
            offset: input.get()?,
            total_size: input.get()?,
            data: input.get_byte_string()?.unwrap_or_default().into(),
        };
        if !chunk.lies_within_whole() {
            return Err(DecodeError::Malformed("a chunk ends beyond its total size"));
        }
        Ok(chunk)
    }
}
