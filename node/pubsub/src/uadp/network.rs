//! The headers of a NetworkMessage.

use super::ChunkOf;
use crate::binary::{Decoded, Decoder, Encoded, Encoder, binary, flag};
use crate::security::{Nonce, SecurityMode};
use crate::{DateTime, DecodeError, Guid, PublisherId, Value};

/// How many DataSetMessages one NetworkMessage can hold.
pub const WRITERS_MAX: usize = 255;

const VERSION: u8 = 1;

const PUBLISHER_ID: u8 = 0x10;
const GROUP_HEADER: u8 = 0x20;
const PAYLOAD_HEADER: u8 = 0x40;
/// In the first two flag bytes: another one follows.
const MORE_FLAGS: u8 = 0x80;

const EXT1_PUBLISHER_ID_TYPE: u8 = 0x07;
const EXT1_CLASS_ID: u8 = 0x08;
const EXT1_SECURITY: u8 = 0x10;
const EXT1_TIMESTAMP: u8 = 0x20;
const EXT1_PICOSECONDS: u8 = 0x40;

const EXT2_CHUNK: u8 = 0x01;
const EXT2_PROMOTED_FIELDS: u8 = 0x02;
const EXT2_KIND: u8 = 0x1C;
const EXT2_PROBE: u8 = 0x04;
const EXT2_ANNOUNCEMENT: u8 = 0x08;
const EXT2_ACTION: u8 = 0x20;

const SIGNED: u8 = 0x01;
const ENCRYPTED: u8 = 0x02;
const FOOTER: u8 = 0x04;
const FORCE_KEY_RESET: u8 = 0x08;
const NONCE_BYTES: u8 = 8;

/// The headers of a NetworkMessage, other than its list of writers and its security header.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NetworkHeader {
    /// Who sent it.
    pub publisher_id: Option<PublisherId>,
    /// The class of all its data sets.
    pub data_set_class_id: Option<Guid>,
    /// The writer group that sent it.
    pub group: Option<GroupHeader>,
    /// When it was sent.
    pub timestamp: Option<DateTime>,
    /// Added to the timestamp, in steps of 10 ps.
    pub picoseconds: Option<u16>,
    /// Copies of fields, for filtering without reading the payload.
    pub promoted_fields: Option<Vec<Value>>,
}

/// The part of a [`NetworkHeader`] about the writer group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupHeader {
    /// Unique within the publisher.
    pub writer_group_id: Option<u16>,
    /// Changes when the layout of the group's messages does.
    pub group_version: Option<u32>,
    /// The message's place among those of one publishing interval, from 1.
    pub network_message_number: Option<u16>,
    /// Counts the group's NetworkMessages.
    pub sequence_number: Option<u16>,
}

/// How a signed message is secured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SecurityHeader {
    /// Whether the payload is also encrypted.
    pub mode: SecurityMode,
    /// Names the key within the security group.
    pub token_id: u32,
    /// Tells the message from a replay.
    pub nonce: Nonce,
    /// The keys are about to be invalidated, so the subscriber should fetch new ones.
    pub force_key_reset: bool,
}

/// What the headers say of the payload. No writer ids means no payload header.
#[derive(Clone, Copy, Debug)]
pub(super) enum Outline<WriterIds> {
    DataSets(WriterIds),
    Chunk(ChunkOf),
    Probe,
    Announcement,
}

impl<WriterIds> Outline<WriterIds> {
    pub fn is_discovery(&self) -> bool {
        !matches!(self, Self::DataSets(_) | Self::Chunk(ChunkOf::DataSet(_)))
    }
}

/// The caller has checked [`WRITERS_MAX`].
pub(super) fn write_headers(
    header: &NetworkHeader,
    outline: Outline<&[u16]>,
    security: Option<SecurityHeader>,
    footer_bytes: usize,
    out: &mut Encoder,
) -> Encoded {
    let (kind, has_payload_header) = match outline {
        Outline::DataSets(writer_ids) => (0, !writer_ids.is_empty()),
        Outline::Chunk(ChunkOf::DataSet(writer_id)) => (EXT2_CHUNK, writer_id.is_some()),
        Outline::Chunk(ChunkOf::Announcement) => (EXT2_CHUNK | EXT2_ANNOUNCEMENT, false),
        Outline::Probe => (EXT2_PROBE, false),
        Outline::Announcement => (EXT2_ANNOUNCEMENT, false),
    };
    // Discovery messages have a security header even when they are not secured.
    let has_security_header = security.is_some() || outline.is_discovery();
    let ext2 = kind | flag(header.promoted_fields.is_some(), EXT2_PROMOTED_FIELDS);
    let ext1 = header.publisher_id.as_ref().map_or(0, publisher_id_type)
        | flag(header.data_set_class_id.is_some(), EXT1_CLASS_ID)
        | flag(has_security_header, EXT1_SECURITY)
        | flag(header.timestamp.is_some(), EXT1_TIMESTAMP)
        | flag(header.picoseconds.is_some(), EXT1_PICOSECONDS)
        | flag(ext2 != 0, MORE_FLAGS);
    let flags = VERSION
        | flag(header.publisher_id.is_some(), PUBLISHER_ID)
        | flag(header.group.is_some(), GROUP_HEADER)
        | flag(has_payload_header, PAYLOAD_HEADER)
        | flag(ext1 != 0, MORE_FLAGS);
    out.bytes.extend([flags, ext1, ext2].into_iter().take_while(|&byte| byte != 0));
    match &header.publisher_id {
        None => {}
        Some(PublisherId::Byte(id)) => out.put(id)?,
        Some(PublisherId::UInt16(id)) => out.put(id)?,
        Some(PublisherId::UInt32(id)) => out.put(id)?,
        Some(PublisherId::UInt64(id)) => out.put(id)?,
        Some(PublisherId::String(id)) => out.put(id)?,
    }
    out.put_some(&header.data_set_class_id)?;
    out.put_some(&header.group)?;
    match outline {
        Outline::DataSets(writer_ids @ [_, ..]) => {
            out.put(&(writer_ids.len() as u8))?;
            writer_ids.iter().try_for_each(|id| out.put(id))?;
        }
        Outline::Chunk(ChunkOf::DataSet(writer_id)) => out.put_some(&writer_id)?,
        _ => {}
    }
    out.put_some(&header.timestamp)?;
    out.put_some(&header.picoseconds)?;
    if let Some(fields) = &header.promoted_fields {
        let size = out.reserve_u16(1);
        fields.iter().try_for_each(|field| out.put(field))?;
        out.fill_u16(size, out.bytes.len() - size - 2)?;
    }
    if has_security_header { write_security(security, footer_bytes, out) } else { Ok(()) }
}

fn write_security(
    security: Option<SecurityHeader>,
    footer_bytes: usize,
    out: &mut Encoder,
) -> Encoded {
    let Some(SecurityHeader { mode, token_id, nonce, force_key_reset }) = security else {
        // No flags, no token id and no nonce.
        out.bytes.extend([0; 1 + 4 + 1]);
        return Ok(());
    };
    let flags = SIGNED
        | flag(mode == SecurityMode::SignAndEncrypt, ENCRYPTED)
        | flag(footer_bytes != 0, FOOTER)
        | flag(force_key_reset, FORCE_KEY_RESET);
    out.put(&flags)?;
    out.put(&token_id)?;
    out.put(&NONCE_BYTES)?;
    out.bytes.extend(nonce.to_bytes());
    if footer_bytes != 0 {
        let size = out.reserve_u16(1);
        out.fill_u16(size, footer_bytes)?;
    }
    Ok(())
}

/// The last member is the length of the security footer.
type Headers<'a> = (NetworkHeader, Outline<&'a [[u8; 2]]>, Option<SecurityHeader>, usize);

pub(super) fn read_headers<'a>(input: &mut Decoder<'a>) -> Decoded<Headers<'a>> {
    let flags: u8 = input.get()?;
    if flags & 0x0F != VERSION {
        return Err(DecodeError::Malformed("its version is not 1"));
    }
    let ext1 = input.get_if(flags, MORE_FLAGS)?.unwrap_or(0);
    let ext2 = if ext1 & MORE_FLAGS != 0 { input.get_mask(0x3F)? } else { 0 };
    if ext2 & EXT2_ACTION != 0 {
        return Err(DecodeError::Unsupported("action messages"));
    }
    let publisher_id = (flags & PUBLISHER_ID != 0)
        .then(|| read_publisher_id(ext1 & EXT1_PUBLISHER_ID_TYPE, input))
        .transpose()?;
    let data_set_class_id = input.get_if(ext1, EXT1_CLASS_ID)?;
    let group = input.get_if(flags, GROUP_HEADER)?;
    let outline = read_outline(flags, ext2, input)?;
    let timestamp = input.get_if(ext1, EXT1_TIMESTAMP)?;
    let picoseconds = input.get_if(ext1, EXT1_PICOSECONDS)?;
    let promoted_fields = input
        .get_if::<u16>(ext2, EXT2_PROMOTED_FIELDS)?
        .map(|size| read_promoted_fields(input.take(size.into())?))
        .transpose()?;
    let (security, footer_bytes) =
        if ext1 & EXT1_SECURITY != 0 { read_security(input)? } else { (None, 0) };
    let header = NetworkHeader {
        publisher_id,
        data_set_class_id,
        group,
        timestamp,
        picoseconds,
        promoted_fields,
    };
    Ok((header, outline, security, footer_bytes))
}

fn read_outline<'a>(
    flags: u8,
    ext2: u8,
    input: &mut Decoder<'a>,
) -> Decoded<Outline<&'a [[u8; 2]]>> {
    Ok(match (ext2 & EXT2_KIND, ext2 & EXT2_CHUNK != 0) {
        (0, false) => match input.get_if::<u8>(flags, PAYLOAD_HEADER)? {
            None => Outline::DataSets(&[]),
            Some(0) => return Err(DecodeError::Malformed("its payload header lists no writer")),
            Some(count) => Outline::DataSets(input.take(2 * usize::from(count))?.as_chunks().0),
        },
        (0, true) => Outline::Chunk(ChunkOf::DataSet(input.get_if(flags, PAYLOAD_HEADER)?)),
        (EXT2_PROBE, false) => Outline::Probe,
        (EXT2_PROBE, true) => return Err(DecodeError::Unsupported("probes in chunks")),
        (EXT2_ANNOUNCEMENT, false) => Outline::Announcement,
        (EXT2_ANNOUNCEMENT, true) => Outline::Chunk(ChunkOf::Announcement),
        _ => return Err(DecodeError::Malformed("its message type is reserved")),
    })
}

/// Also returns the length of the footer. A header without a signature secures nothing.
fn read_security(input: &mut Decoder) -> Decoded<(Option<SecurityHeader>, usize)> {
    let flags = input.get_mask(SIGNED | ENCRYPTED | FOOTER | FORCE_KEY_RESET)?;
    let token_id = input.get()?;
    let nonce_bytes: u8 = input.get()?;
    let nonce = input.take(nonce_bytes.into())?;
    let footer_bytes = input.get_if::<u16>(flags, FOOTER)?.unwrap_or(0).into();
    let mode = match (flags & SIGNED != 0, flags & ENCRYPTED != 0) {
        (false, false) => return Ok((None, footer_bytes)),
        (false, true) => return Err(DecodeError::Malformed("it is encrypted but not signed")),
        (true, false) => SecurityMode::Sign,
        (true, true) => SecurityMode::SignAndEncrypt,
    };
    let (&[prefix, counter], []) = nonce.as_chunks() else {
        return Err(DecodeError::Unsupported(
            "nonces of another length than the standard's 8 bytes",
        ));
    };
    let nonce = Nonce { prefix, counter: u32::from_le_bytes(counter) };
    let force_key_reset = flags & FORCE_KEY_RESET != 0;
    Ok((Some(SecurityHeader { mode, token_id, nonce, force_key_reset }), footer_bytes))
}

fn publisher_id_type(id: &PublisherId) -> u8 {
    match id {
        PublisherId::Byte(_) => 0,
        PublisherId::UInt16(_) => 1,
        PublisherId::UInt32(_) => 2,
        PublisherId::UInt64(_) => 3,
        PublisherId::String(_) => 4,
    }
}

fn read_publisher_id(id_type: u8, input: &mut Decoder) -> Decoded<PublisherId> {
    match id_type {
        0 => input.get().map(PublisherId::Byte),
        1 => input.get().map(PublisherId::UInt16),
        2 => input.get().map(PublisherId::UInt32),
        3 => input.get().map(PublisherId::UInt64),
        4 => input.get().map(PublisherId::String),
        _ => Err(DecodeError::Malformed("its PublisherId type is reserved")),
    }
}

fn read_promoted_fields(bytes: &[u8]) -> Decoded<Vec<Value>> {
    let mut input = Decoder::new(bytes);
    std::iter::from_fn(|| (!input.rest.is_empty()).then(|| input.get())).collect()
}

binary!(
    GroupHeader,
    |group, out| {
        let mask = flag(group.writer_group_id.is_some(), 0x01)
            | flag(group.group_version.is_some(), 0x02)
            | flag(group.network_message_number.is_some(), 0x04)
            | flag(group.sequence_number.is_some(), 0x08);
        out.put(&mask)?;
        out.put_some(&group.writer_group_id)?;
        out.put_some(&group.group_version)?;
        out.put_some(&group.network_message_number)?;
        out.put_some(&group.sequence_number)
    },
    |input| {
        let mask = input.get_mask(0x0F)?;
        Ok(Self {
            writer_group_id: input.get_if(mask, 0x01)?,
            group_version: input.get_if(mask, 0x02)?,
            network_message_number: input.get_if(mask, 0x04)?,
            sequence_number: input.get_if(mask, 0x08)?,
        })
    },
);
