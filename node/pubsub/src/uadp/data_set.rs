use crate::binary::{Decoded, Decoder, Encoded, Encoder, flag};
use crate::{DataValue, DateTime, DecodeError, EncodeError, Value};

const VALID: u8 = 0x01;
const ENCODING: u8 = 0x06;
const ENCODING_RAW: u8 = 0x02;
const ENCODING_DATA_VALUE: u8 = 0x04;
const SEQUENCE_NUMBER: u8 = 0x08;
const STATUS: u8 = 0x10;
const MAJOR_VERSION: u8 = 0x20;
const MINOR_VERSION: u8 = 0x40;
const FLAGS2: u8 = 0x80;

const FLAGS2_KIND: u8 = 0x0F;
const FLAGS2_TIMESTAMP: u8 = 0x10;
const FLAGS2_PICOSECONDS: u8 = 0x20;

/// What one writer says in one NetworkMessage.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataSetMessage {
    /// From the payload header.
    pub writer_id: Option<u16>,
    /// What comes before the fields.
    pub header: DataSetHeader,
    /// Empty in the kinds that have none.
    pub fields: Vec<Field>,
}

/// The header of a [`DataSetMessage`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DataSetHeader {
    /// What follows the header.
    pub kind: MessageKind,
    /// How the fields are written.
    pub encoding: FieldEncoding,
    /// Counts the writer's messages.
    pub sequence_number: Option<u16>,
    /// When the data set was sampled.
    pub timestamp: Option<DateTime>,
    /// Added to the timestamp, in steps of 10 ps.
    pub picoseconds: Option<u16>,
    /// The upper half of a StatusCode, for the data set as a whole.
    pub status: Option<u16>,
    /// Changes when old metadata no longer fits the fields.
    pub major_version: Option<u32>,
    /// Changes with any change of the metadata.
    pub minor_version: Option<u32>,
}

/// What a [`DataSetMessage`] holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MessageKind {
    /// Every field.
    #[default]
    KeyFrame,
    /// A key frame that is only a header.
    Heartbeat,
    /// The fields that changed.
    DeltaFrame,
    /// The fields of one event.
    Event,
    /// No fields. Its sequence number is the one that the next message will have.
    KeepAlive,
    /// The sender marked it as not valid, so nothing of it was read.
    Invalid,
}

/// How the fields of a [`DataSetMessage`] are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FieldEncoding {
    /// Only [`DataValue::value`] is on the wire. A publisher sends a Bad field as a
    /// [`Value::StatusCode`] and an Uncertain one as a [`Value::DataValue`].
    #[default]
    Variant,
    /// With status and times.
    DataValue,
}

/// One field of a [`DataSetMessage`].
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// Its place in the data set. Only a delta frame has it on the wire.
    pub index: u16,
    /// Its content, as far as the [`FieldEncoding`] carries it.
    pub data: DataValue,
}

impl MessageKind {
    /// Whether a list of fields follows the header.
    pub fn has_fields(self) -> bool {
        matches!(self, Self::KeyFrame | Self::DeltaFrame | Self::Event)
    }
}

impl DataSetMessage {
    pub(super) fn write(&self, out: &mut Encoder) -> Encoded {
        self.header.write(out)?;
        if !self.header.kind.has_fields() {
            return match self.fields[..] {
                [] => Ok(()),
                _ => Err(EncodeError::Inconsistent("this kind of DataSetMessage has no fields")),
            };
        }
        let count = out.reserve_u16(1);
        out.fill_u16(count, self.fields.len())?;
        for field in &self.fields {
            if self.header.kind == MessageKind::DeltaFrame {
                out.put(&field.index)?;
            }
            match self.header.encoding {
                FieldEncoding::Variant => out.put(&field.data.value)?,
                FieldEncoding::DataValue => out.put(&field.data)?,
            }
        }
        Ok(())
    }

    pub(super) fn read(writer_id: Option<u16>, input: &mut Decoder) -> Decoded<Self> {
        let header = DataSetHeader::read(input)?;
        let count = if header.kind.has_fields() { input.get::<u16>()? } else { 0 };
        let mut fields = Vec::with_capacity(input.rest.len().min(count.into()));
        for place in 0..count {
            let index = if header.kind == MessageKind::DeltaFrame { input.get()? } else { place };
            let data = match header.encoding {
                FieldEncoding::Variant => input.get::<Value>()?.into(),
                FieldEncoding::DataValue => input.get()?,
            };
            fields.push(Field { index, data });
        }
        Ok(Self { writer_id, header, fields })
    }
}

impl DataSetHeader {
    pub(crate) fn write(&self, out: &mut Encoder) -> Encoded {
        let kind = match self.kind {
            MessageKind::KeyFrame | MessageKind::Heartbeat | MessageKind::Invalid => 0,
            MessageKind::DeltaFrame => 1,
            MessageKind::Event => 2,
            MessageKind::KeepAlive => 3,
        };
        let flags2 = kind
            | flag(self.timestamp.is_some(), FLAGS2_TIMESTAMP)
            | flag(self.picoseconds.is_some(), FLAGS2_PICOSECONDS);
        let flags = flag(self.kind != MessageKind::Invalid, VALID)
            | flag(self.encoding == FieldEncoding::DataValue, ENCODING_DATA_VALUE)
            | flag(self.sequence_number.is_some(), SEQUENCE_NUMBER)
            | flag(self.status.is_some(), STATUS)
            | flag(self.major_version.is_some(), MAJOR_VERSION)
            | flag(self.minor_version.is_some(), MINOR_VERSION)
            | flag(flags2 != 0, FLAGS2);
        out.put(&flags)?;
        out.put_some(&(flags2 != 0).then_some(flags2))?;
        out.put_some(&self.sequence_number)?;
        out.put_some(&self.timestamp)?;
        out.put_some(&self.picoseconds)?;
        out.put_some(&self.status)?;
        out.put_some(&self.major_version)?;
        out.put_some(&self.minor_version)
    }

    fn read(input: &mut Decoder) -> Decoded<Self> {
        let flags: u8 = input.get()?;
        if flags & VALID == 0 {
            input.rest = &[];
            return Ok(Self { kind: MessageKind::Invalid, ..Self::default() });
        }
        let encoding = match flags & ENCODING {
            0 => FieldEncoding::Variant,
            ENCODING_DATA_VALUE => FieldEncoding::DataValue,
            ENCODING_RAW => return Err(DecodeError::Unsupported("raw fields")),
            _ => return Err(DecodeError::Malformed("its field encoding is reserved")),
        };
        let flags2 = if flags & FLAGS2 != 0 { input.get_mask(0x3F)? } else { 0 };
        Ok(Self {
            encoding,
            sequence_number: input.get_if(flags, SEQUENCE_NUMBER)?,
            timestamp: input.get_if(flags2, FLAGS2_TIMESTAMP)?,
            picoseconds: input.get_if(flags2, FLAGS2_PICOSECONDS)?,
            status: input.get_if(flags, STATUS)?,
            major_version: input.get_if(flags, MAJOR_VERSION)?,
            minor_version: input.get_if(flags, MINOR_VERSION)?,
            kind: match flags2 & FLAGS2_KIND {
                0 if input.rest.is_empty() => MessageKind::Heartbeat,
                0 => MessageKind::KeyFrame,
                1 => MessageKind::DeltaFrame,
                2 => MessageKind::Event,
                3 => MessageKind::KeepAlive,
                _ => return Err(DecodeError::Malformed("a DataSetMessage has an unknown type")),
            },
        })
    }
}
