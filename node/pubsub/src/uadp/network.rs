use super::DataSetMessage;
use crate::binary::{Decoded, Decoder, Encoded, Encoder, binary, flag};
use crate::{DateTime, DecodeError, EncodeError, Guid, PublisherId, Value};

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
const EXT2_ACTION: u8 = 0x20;

/// The content of one datagram.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NetworkMessage {
    /// What the DataSetMessages share.
    pub header: NetworkHeader,
    /// Either all have a writer id, which makes the payload header, or none has.
    pub data_sets: Vec<DataSetMessage>,
}

/// The headers of a [`NetworkMessage`], other than its list of writers.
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

impl NetworkMessage {
    /// Reads one datagram. Padding after a DataSetMessage is ignored.
    pub fn decode(datagram: &[u8]) -> Result<Self, DecodeError> {
        let input = &mut Decoder::new(datagram);
        let (header, writer_ids) = NetworkHeader::read(input)?;
        let data_sets = match writer_ids {
            Some(writer_ids) => read_listed(&writer_ids, input)?,
            None => read_unlisted(input)?,
        };
        Ok(Self { header, data_sets })
    }

    /// Writes any message. To publish periodically, [`crate::GroupWriter`] is cheaper.
    pub fn encode(&self) -> Result<Vec<u8>, EncodeError> {
        let count = self.data_sets.len();
        let writer_ids: Vec<u16> = self.data_sets.iter().filter_map(|set| set.writer_id).collect();
        if !(1..=WRITERS_MAX).contains(&count) {
            return Err(EncodeError::WriterCount(count));
        }
        if !writer_ids.is_empty() && writer_ids.len() != count {
            return Err(EncodeError::Inconsistent("only some DataSetMessages have a writer id"));
        }
        let mut out = Encoder::default();
        self.header.write(&writer_ids, &mut out)?;
        if writer_ids.is_empty() {
            self.data_sets.iter().try_for_each(|data_set| data_set.write(&mut out))?;
        } else {
            write_payload(count, &mut out, |index, out| self.data_sets[index].write(out))?;
        }
        Ok(out.bytes)
    }
}

/// Writes the DataSetMessages that a payload header lists, after their sizes if there are several.
pub(crate) fn write_payload(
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

fn read_listed(writer_ids: &[u16], input: &mut Decoder) -> Decoded<Vec<DataSetMessage>> {
    if let [only] = writer_ids {
        return Ok(vec![DataSetMessage::read(Some(*only), input)?]);
    }
    let mut sizes = Decoder::new(input.take(2 * writer_ids.len())?);
    let read = |&writer_id| {
        let bytes = input.take(sizes.get::<u16>()?.into())?;
        DataSetMessage::read(Some(writer_id), &mut Decoder::new(bytes))
    };
    writer_ids.iter().map(read).collect()
}

/// Without a payload header the messages follow each other up to the end, or up to zero padding.
fn read_unlisted(input: &mut Decoder) -> Decoded<Vec<DataSetMessage>> {
    let mut data_sets = vec![DataSetMessage::read(None, input)?];
    while input.rest.first().is_some_and(|&flags| flags != 0) {
        if data_sets.len() == WRITERS_MAX {
            return Err(DecodeError::Malformed("it has too many DataSetMessages"));
        }
        data_sets.push(DataSetMessage::read(None, input)?);
    }
    Ok(data_sets)
}

impl NetworkHeader {
    /// No writer ids means no payload header. The caller has checked [`WRITERS_MAX`].
    pub(crate) fn write(&self, writer_ids: &[u16], out: &mut Encoder) -> Encoded {
        let ext2 = flag(self.promoted_fields.is_some(), EXT2_PROMOTED_FIELDS);
        let ext1 = self.publisher_id.as_ref().map_or(0, publisher_id_type)
            | flag(self.data_set_class_id.is_some(), EXT1_CLASS_ID)
            | flag(self.timestamp.is_some(), EXT1_TIMESTAMP)
            | flag(self.picoseconds.is_some(), EXT1_PICOSECONDS)
            | flag(ext2 != 0, MORE_FLAGS);
        let flags = VERSION
            | flag(self.publisher_id.is_some(), PUBLISHER_ID)
            | flag(self.group.is_some(), GROUP_HEADER)
            | flag(!writer_ids.is_empty(), PAYLOAD_HEADER)
            | flag(ext1 != 0, MORE_FLAGS);
        out.bytes.extend([flags, ext1, ext2].into_iter().take_while(|&byte| byte != 0));
        match &self.publisher_id {
            None => {}
            Some(PublisherId::Byte(id)) => out.put(id)?,
            Some(PublisherId::UInt16(id)) => out.put(id)?,
            Some(PublisherId::UInt32(id)) => out.put(id)?,
            Some(PublisherId::UInt64(id)) => out.put(id)?,
            Some(PublisherId::String(id)) => out.put(id)?,
        }
        out.put_some(&self.data_set_class_id)?;
        out.put_some(&self.group)?;
        if !writer_ids.is_empty() {
            out.put(&(writer_ids.len() as u8))?;
            writer_ids.iter().try_for_each(|id| out.put(id))?;
        }
        out.put_some(&self.timestamp)?;
        out.put_some(&self.picoseconds)?;
        if let Some(fields) = &self.promoted_fields {
            let size = out.reserve_u16(1);
            fields.iter().try_for_each(|field| out.put(field))?;
            out.fill_u16(size, out.bytes.len() - size - 2)?;
        }
        Ok(())
    }

    /// Also returns the writer ids of the payload header.
    fn read(input: &mut Decoder) -> Decoded<(Self, Option<Vec<u16>>)> {
        let [flags, ext1, ext2] = read_flags(input)?;
        let publisher_id = (flags & PUBLISHER_ID != 0)
            .then(|| read_publisher_id(ext1 & EXT1_PUBLISHER_ID_TYPE, input))
            .transpose()?;
        let data_set_class_id = input.get_if(ext1, EXT1_CLASS_ID)?;
        let group = input.get_if(flags, GROUP_HEADER)?;
        let writer_ids = match input.get_if::<u8>(flags, PAYLOAD_HEADER)? {
            None => None,
            Some(0) => return Err(DecodeError::Malformed("its payload header lists no writer")),
            Some(count) => Some((0..count).map(|_| input.get()).collect::<Decoded<_>>()?),
        };
        let timestamp = input.get_if(ext1, EXT1_TIMESTAMP)?;
        let picoseconds = input.get_if(ext1, EXT1_PICOSECONDS)?;
        let promoted_fields = input
            .get_if::<u16>(ext2, EXT2_PROMOTED_FIELDS)?
            .map(|size| read_promoted_fields(input.take(size.into())?))
            .transpose()?;
        let header = Self {
            publisher_id,
            data_set_class_id,
            group,
            timestamp,
            picoseconds,
            promoted_fields,
        };
        Ok((header, writer_ids))
    }
}

/// Reads the three flag bytes, and refuses all that is not a plain data message.
fn read_flags(input: &mut Decoder) -> Decoded<[u8; 3]> {
    let flags: u8 = input.get()?;
    if flags & 0x0F != VERSION {
        return Err(DecodeError::Malformed("its version is not 1"));
    }
    let ext1 = input.get_if(flags, MORE_FLAGS)?.unwrap_or(0);
    let ext2 = if ext1 & MORE_FLAGS != 0 { input.get_mask(0x3F)? } else { 0 };
    Err(match ext2 & EXT2_KIND {
        0x04 | 0x08 => DecodeError::Unsupported("discovery messages"),
        0x0C.. => DecodeError::Malformed("its message type is reserved"),
        _ if ext1 & EXT1_SECURITY != 0 => DecodeError::Unsupported("signed or encrypted messages"),
        _ if ext2 & EXT2_CHUNK != 0 => DecodeError::Unsupported("chunked messages"),
        _ if ext2 & EXT2_ACTION != 0 => DecodeError::Unsupported("action messages"),
        _ => return Ok([flags, ext1, ext2]),
    })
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
