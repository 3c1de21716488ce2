//! Whole messages, each read or written in one call.

use super::{
    Announcement, Chunk, DataSetMessage, DatagramEncoder, Envelope, Layout, NetworkHeader, Payload,
    Probe, Seal, SecurityHeader, Slot,
};
use crate::security::Key;
use crate::{DecodeError, EncodeError};

/// An unsecured datagram of DataSetMessages.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NetworkMessage {
    /// What the DataSetMessages share.
    pub header: NetworkHeader,
    /// Either all have a writer id, which makes the payload header, or none has.
    pub data_sets: Vec<DataSetMessage>,
}

/// Any datagram.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// Who sent it, and when.
    pub header: NetworkHeader,
    /// `None` if it is not signed.
    pub security: Option<SecurityHeader>,
    /// The payload.
    pub content: Content,
    /// The security footer, which only a signed message has.
    pub footer: Vec<u8>,
}

/// The payload of a [`Message`].
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// Either all have a writer id, which makes the payload header, or none has.
    DataSets(Vec<DataSetMessage>),
    /// A piece of a DataSetMessage or of an announcement.
    Chunk(Chunk<'static>),
    /// A question to a publisher.
    Probe(Probe),
    /// A publisher's word about itself.
    Announcement(Announcement),
}

impl NetworkMessage {
    /// Reads one datagram. Raw fields stay [`DataSetMessage::undecoded`], and whatever needs a
    /// [`Message`] is refused.
    pub fn decode(datagram: &[u8]) -> Result<Self, DecodeError> {
        let mut message = Self::default();
        message.decode_from(datagram, &[]).map(|()| message)
    }

    /// Like [`NetworkMessage::decode`], but reuses this message's memory and reads raw fields by
    /// their layouts. After an error the message holds nothing of use.
    pub fn decode_from(&mut self, datagram: &[u8], layouts: &[Layout]) -> Result<(), DecodeError> {
        let envelope = Envelope::read(datagram)?;
        if let Some(security) = envelope.security {
            return Err(DecodeError::NoKey(security.token_id));
        }
        let Payload::DataSets(data_sets) = envelope.unverified()? else {
            return Err(DecodeError::NoDataSets);
        };
        self.header = envelope.header;
        data_sets.read_all(layouts, &mut self.data_sets)
    }

    /// Writes it. To publish periodically, [`crate::GroupWriter`] is cheaper.
    pub fn encode(&self) -> Result<Vec<u8>, EncodeError> {
        let mut encoder = DatagramEncoder::default();
        encode_data_sets(&mut encoder, &self.header, &self.data_sets, &[], None)?;
        Ok(encoder.into_bytes())
    }
}

impl Message {
    /// An unsecured message.
    pub fn new(header: NetworkHeader, content: Content) -> Self {
        Self { header, security: None, content, footer: Vec::new() }
    }

    /// Reads one datagram. A signed one must verify with the key of its token id.
    /// [`Slot::layout_among`] chooses the layout of each DataSetMessage.
    ///
    /// An unsigned one is accepted too, so a secured reader must check [`Message::security`].
    pub fn decode(datagram: &[u8], keys: &[Key], layouts: &[Layout]) -> Result<Self, DecodeError> {
        let envelope = Envelope::read(datagram)?;
        let buffer = &mut Vec::new();
        let (payload, footer) = match envelope.security {
            None => (envelope.unverified()?, Vec::new()),
            Some(SecurityHeader { token_id, .. }) => {
                let key = key_of(token_id, keys).ok_or(DecodeError::NoKey(token_id))?;
                let body = envelope.open_body(key, buffer)?;
                (envelope.payload(body)?, envelope.split_footer(body).1.into())
            }
        };
        let content = Content::read(payload, layouts)?;
        Ok(Self { header: envelope.header, security: envelope.security, content, footer })
    }

    /// Writes it, secured with the key of its token id if it has a security header.
    pub fn encode(&self, keys: &[Key], layouts: &[Layout]) -> Result<Vec<u8>, EncodeError> {
        let seal = match self.security {
            Some(SecurityHeader { mode, token_id, nonce, force_key_reset }) => {
                let key = key_of(token_id, keys).ok_or(EncodeError::NoKey(token_id))?;
                Some(Seal { key, mode, nonce, force_key_reset, footer: &self.footer })
            }
            None if self.footer.is_empty() => None,
            None => return Err(EncodeError::Inconsistent("only a signed message has a footer")),
        };
        let (mut encoder, header) = (DatagramEncoder::default(), &self.header);
        match &self.content {
            Content::DataSets(all) => encode_data_sets(&mut encoder, header, all, layouts, seal),
            Content::Chunk(chunk) => encoder.chunk(header, chunk, seal),
            Content::Probe(probe) => encoder.probe(header, probe, seal),
            Content::Announcement(announcement) => encoder.announcement(header, announcement, seal),
        }?;
        Ok(encoder.into_bytes())
    }
}

impl Content {
    /// Reads all of a payload. [`Slot::layout_among`] chooses the layout of each DataSetMessage.
    pub fn read(payload: Payload, layouts: &[Layout]) -> Result<Self, DecodeError> {
        Ok(match payload {
            Payload::DataSets(data_sets) => {
                let mut messages = Vec::new();
                data_sets.read_all(layouts, &mut messages)?;
                Self::DataSets(messages)
            }
            Payload::Chunk(chunk) => Self::Chunk(chunk.into_owned()),
            Payload::Probe(probe) => Self::Probe(probe),
            Payload::Announcement(announcement) => Self::Announcement(announcement),
        })
    }
}

fn key_of(token_id: u32, keys: &[Key]) -> Option<&Key> {
    keys.iter().find(|key| key.token_id() == token_id)
}

fn encode_data_sets<'a>(
    encoder: &'a mut DatagramEncoder,
    header: &NetworkHeader,
    data_sets: &[DataSetMessage],
    layouts: &[Layout],
    seal: Option<Seal>,
) -> Result<&'a [u8], EncodeError> {
    let writer_ids: Vec<u16> = data_sets.iter().filter_map(|set| set.writer_id).collect();
    encoder.data_sets_with(header, &writer_ids, data_sets.len(), seal, |place, out| {
        let slot = Slot { place, writer_id: data_sets[place].writer_id };
        let layout = slot.layout_among(layouts);
        let has_size = slot.writer_id.is_some()
            || place + 1 == data_sets.len()
            || layout.is_some_and(|layout| layout.configured_size != 0);
        if !has_size && !data_sets[place].shows_its_end() {
            return Err(EncodeError::Inconsistent(
                "without a payload header, no reader would find the end of a DataSetMessage",
            ));
        }
        data_sets[place].write(layout, out)
    })
}
