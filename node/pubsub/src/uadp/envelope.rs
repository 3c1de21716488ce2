use super::network::{Outline, read_headers};
use super::{Announcement, Chunk, DataSets, NetworkHeader, Probe, SecurityHeader};
use crate::DecodeError;
use crate::binary::{Decoded, Decoder};
use crate::security::{Key, SIGNATURE_BYTES, SecurityMode};

/// A datagram of which only the headers are read, so that a reader can check before it parses.
///
/// Nothing in it is authentic until [`Envelope::open`] has succeeded.
#[derive(Clone, Debug)]
pub struct Envelope<'a> {
    /// Who sent it, and when.
    pub header: NetworkHeader,
    /// `None` if it is not signed.
    pub security: Option<SecurityHeader>,
    outline: Outline<&'a [[u8; 2]]>,
    datagram: &'a [u8],
    /// The payload and the footer.
    body: &'a [u8],
    footer_bytes: usize,
}

/// What follows the headers.
#[derive(Clone, Debug)]
pub enum Payload<'a> {
    /// DataSetMessages, still to be read.
    DataSets(DataSets<'a>),
    /// A piece of a DataSetMessage or of an announcement.
    Chunk(Chunk<'a>),
    /// A question to a publisher.
    Probe(Probe),
    /// A publisher's word about itself.
    Announcement(Announcement),
}

impl<'a> Envelope<'a> {
    /// Reads the headers. It allocates only for a text PublisherId and for promoted fields.
    pub fn read(datagram: &'a [u8]) -> Result<Self, DecodeError> {
        let input = &mut Decoder::new(datagram);
        let (header, outline, security, footer_bytes) = read_headers(input)?;
        let signature_bytes = if security.is_some() { SIGNATURE_BYTES } else { 0 };
        if input.rest.len() < footer_bytes + signature_bytes {
            return Err(DecodeError::Truncated);
        }
        let body = input.take(input.rest.len() - signature_bytes)?;
        Ok(Self { header, security, outline, datagram, body, footer_bytes })
    }

    /// The writers that the payload header lists. Discovery messages and fixed layouts have none.
    pub fn writer_ids(&self) -> impl Iterator<Item = u16> + use<'a> {
        let (listed, chunked) = match self.outline {
            Outline::DataSets(listed) => (listed, None),
            Outline::Chunk(super::ChunkOf::DataSet(writer_id)) => (&[][..], writer_id),
            _ => (&[][..], None),
        };
        listed.iter().copied().map(u16::from_le_bytes).chain(chunked)
    }

    /// The length of the headers, which are never encrypted.
    pub fn payload_offset(&self) -> usize {
        let signature_bytes = self.security.map_or(0, |_| SIGNATURE_BYTES);
        self.datagram.len() - self.body.len() - signature_bytes
    }

    /// Whether it is a probe, an announcement or a piece of one.
    pub fn is_discovery(&self) -> bool {
        self.outline.is_discovery()
    }

    /// The payload without a check of any signature. Fails if it is encrypted.
    pub fn unverified(&self) -> Result<Payload<'a>, DecodeError> {
        self.payload(self.clear_body()?)
    }

    /// The payload, if `key` signed the message. An encrypted one is decrypted into `buffer`.
    ///
    /// The caller checks that the mode is strong enough and that the nonce is new.
    pub fn open<'b>(&self, key: &Key, buffer: &'b mut Vec<u8>) -> Result<Payload<'b>, DecodeError>
    where
        'a: 'b,
    {
        self.payload(self.open_body(key, buffer)?)
    }

    fn clear_body(&self) -> Decoded<&'a [u8]> {
        match self.security {
            Some(SecurityHeader { mode: SecurityMode::SignAndEncrypt, token_id, .. }) => {
                Err(DecodeError::NoKey(token_id))
            }
            _ => Ok(self.body),
        }
    }

    pub(super) fn open_body<'b>(&self, key: &Key, buffer: &'b mut Vec<u8>) -> Decoded<&'b [u8]>
    where
        'a: 'b,
    {
        let security = self.security.ok_or(DecodeError::Unsigned)?;
        if security.token_id != key.token_id() {
            return Err(DecodeError::NoKey(security.token_id));
        }
        key.verify(self.datagram)?;
        if security.mode == SecurityMode::Sign {
            return Ok(self.body);
        }
        self.body.clone_into(buffer);
        key.apply_key_stream(security.nonce, buffer);
        Ok(buffer)
    }

    pub(super) fn split_footer<'b>(&self, body: &'b [u8]) -> (&'b [u8], &'b [u8]) {
        body.split_at(body.len() - self.footer_bytes)
    }

    pub(super) fn payload<'b>(&self, body: &'b [u8]) -> Decoded<Payload<'b>>
    where
        'a: 'b,
    {
        let input = &mut Decoder::new(self.split_footer(body).0);
        match self.outline {
            Outline::DataSets(writer_ids) => {
                DataSets::new(writer_ids, input).map(Payload::DataSets)
            }
            Outline::Chunk(of) => Chunk::read(of, input).map(Payload::Chunk),
            Outline::Probe => input.get().map(Payload::Probe),
            Outline::Announcement => input.get().map(Payload::Announcement),
        }
    }
}
