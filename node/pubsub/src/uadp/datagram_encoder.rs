use super::network::{Outline, write_headers};
use super::{Announcement, Chunk, ChunkOf, NetworkHeader, Probe, WRITERS_MAX};
use crate::EncodeError;
use crate::binary::{Encoded, Encoder};
use crate::security::{Key, Nonce, SIGNATURE_BYTES, SecurityMode};

/// How to secure one message.
#[derive(Clone, Copy, Debug)]
pub struct Seal<'a> {
    /// Its token id goes into the header.
    pub key: &'a Key,
    /// Whether the payload is also encrypted.
    pub mode: SecurityMode,
    /// Must never have been used with this key.
    pub nonce: Nonce,
    /// Tells subscribers that their keys are about to be invalidated.
    pub force_key_reset: bool,
    /// Follows the payload and is secured with it. The standard's policies need none.
    pub footer: &'a [u8],
}

impl<'a> Seal<'a> {
    /// Without a key reset or a footer.
    pub fn new(key: &'a Key, mode: SecurityMode, nonce: Nonce) -> Self {
        Self { key, mode, nonce, force_key_reset: false, footer: &[] }
    }
}

/// Puts headers around a payload, and secures the message in place.
///
/// It reuses one buffer, so it allocates only for a message longer than any before. It sets no
/// limit on the length: the `overhead` methods tell how much room a datagram leaves.
#[derive(Debug, Default)]
pub struct DatagramEncoder {
    out: Encoder,
}

impl DatagramEncoder {
    /// A message of DataSetMessages that a [`super::DataSetEncoder`] wrote.
    ///
    /// `writer_ids` has one id for each, or none for a fixed layout without a payload header.
    pub fn data_sets<'a>(
        &mut self,
        header: &NetworkHeader,
        writer_ids: &[u16],
        data_sets: impl IntoIterator<Item = &'a [u8], IntoIter: ExactSizeIterator>,
        seal: Option<Seal>,
    ) -> Result<&[u8], EncodeError> {
        let mut data_sets = data_sets.into_iter();
        self.data_sets_with(header, writer_ids, data_sets.len(), seal, |_, out| {
            out.bytes.extend_from_slice(data_sets.next().unwrap_or_default());
            Ok(())
        })
    }

    /// A message of one piece; see [`Chunk::split`].
    pub fn chunk(
        &mut self,
        header: &NetworkHeader,
        chunk: &Chunk,
        seal: Option<Seal>,
    ) -> Result<&[u8], EncodeError> {
        self.frame(header, Outline::Chunk(chunk.of), seal, |out| chunk.write(out))
    }

    /// A probe. The header needs only the PublisherId of the publisher that is asked.
    pub fn probe(
        &mut self,
        header: &NetworkHeader,
        probe: &Probe,
        seal: Option<Seal>,
    ) -> Result<&[u8], EncodeError> {
        self.frame(header, Outline::Probe, seal, |out| out.put(probe))
    }

    /// An announcement. The header needs only the PublisherId.
    pub fn announcement(
        &mut self,
        header: &NetworkHeader,
        announcement: &Announcement,
        seal: Option<Seal>,
    ) -> Result<&[u8], EncodeError> {
        self.frame(header, Outline::Announcement, seal, |out| out.put(announcement))
    }

    /// The bytes of a message besides its DataSetMessages and any footer, when its payload header
    /// lists `writers`. It overwrites the last message.
    pub fn data_sets_overhead(
        &mut self,
        header: &NetworkHeader,
        writers: usize,
        secured: bool,
    ) -> Result<usize, EncodeError> {
        let writer_ids = [0; WRITERS_MAX];
        let writer_ids = writer_ids.get(..writers).ok_or(EncodeError::WriterCount(writers))?;
        let sizes = if writers > 1 { 2 * writers } else { 0 };
        Ok(self.overhead(header, Outline::DataSets(writer_ids), secured)? + sizes)
    }

    /// The bytes of a message besides its chunk's data and any footer. It overwrites the last
    /// message.
    pub fn chunk_overhead(
        &mut self,
        header: &NetworkHeader,
        of: ChunkOf,
        secured: bool,
    ) -> Result<usize, EncodeError> {
        Ok(self.overhead(header, Outline::Chunk(of), secured)? + Chunk::OVERHEAD)
    }

    fn overhead(
        &mut self,
        header: &NetworkHeader,
        outline: Outline<&[u16]>,
        secured: bool,
    ) -> Result<usize, EncodeError> {
        let security = secured.then_some(super::SecurityHeader {
            mode: SecurityMode::Sign,
            token_id: 0,
            nonce: Nonce::default(),
            force_key_reset: false,
        });
        self.out.bytes.clear();
        write_headers(header, outline, security, 0, &mut self.out)?;
        Ok(self.out.bytes.len() + if secured { SIGNATURE_BYTES } else { 0 })
    }

    pub(super) fn data_sets_with(
        &mut self,
        header: &NetworkHeader,
        writer_ids: &[u16],
        count: usize,
        seal: Option<Seal>,
        mut write: impl FnMut(usize, &mut Encoder) -> Encoded,
    ) -> Result<&[u8], EncodeError> {
        if !(1..=WRITERS_MAX).contains(&count) {
            return Err(EncodeError::WriterCount(count));
        }
        if !writer_ids.is_empty() && writer_ids.len() != count {
            return Err(EncodeError::Inconsistent("only some DataSetMessages have a writer id"));
        }
        self.frame(header, Outline::DataSets(writer_ids), seal, |out| match writer_ids {
            [] => (0..count).try_for_each(|place| write(place, out)),
            _ => write_payload(count, out, write),
        })
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.out.bytes
    }

    fn frame(
        &mut self,
        header: &NetworkHeader,
        outline: Outline<&[u16]>,
        seal: Option<Seal>,
        write_payload: impl FnOnce(&mut Encoder) -> Encoded,
    ) -> Result<&[u8], EncodeError> {
        let out = &mut self.out;
        let security = seal.map(|Seal { key, mode, nonce, force_key_reset, .. }| {
            super::SecurityHeader { mode, token_id: key.token_id(), nonce, force_key_reset }
        });
        out.bytes.clear();
        write_headers(header, outline, security, seal.map_or(0, |seal| seal.footer.len()), out)?;
        let payload_offset = out.bytes.len();
        write_payload(out)?;
        if let Some(Seal { key, mode, nonce, footer, .. }) = seal {
            out.bytes.extend_from_slice(footer);
            let signature = key.seal(mode, nonce, &mut out.bytes, payload_offset);
            out.bytes.extend_from_slice(&signature);
        }
        Ok(&out.bytes)
    }
}

/// Writes the DataSetMessages that a payload header lists, after their sizes if there are several.
fn write_payload(
    count: usize,
    out: &mut Encoder,
    mut write: impl FnMut(usize, &mut Encoder) -> Encoded,
) -> Encoded {
    if count == 1 {
        return write(0, out);
    }
    let sizes = out.reserve_u16(count);
    for index in 0..count {
        let start = out.bytes.len();
        write(index, out)?;
        out.fill_u16(sizes + 2 * index, out.bytes.len() - start)?;
    }
    Ok(())
}
