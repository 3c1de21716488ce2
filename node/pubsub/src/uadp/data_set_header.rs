use crate::binary::{Decoded, Decoder, Encoded, Encoder, flag};
use crate::{DateTime, DecodeError, EncodeError};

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

/// The header of a DataSetMessage.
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

/// What a DataSetMessage holds.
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
    /// The sender marked it as not valid, so none of it was read.
    Invalid,
}

/// How the fields of a DataSetMessage are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FieldEncoding {
    /// Only [`crate::DataValue::value`] is on the wire. A publisher sends a Bad field as a
    /// [`crate::Value::StatusCode`] and an Uncertain one as a [`crate::Value::DataValue`].
    #[default]
    Variant,
    /// With status and times.
    DataValue,
    /// Bare values, which only a [`super::Layout`] can tell apart. For key frames only.
    RawData,
}

impl MessageKind {
    /// Whether a list of fields follows the header.
    pub fn has_fields(self) -> bool {
        matches!(self, Self::KeyFrame | Self::DeltaFrame | Self::Event)
    }
}

impl DataSetHeader {
    /// Reads the header of the one DataSetMessage that `bytes` hold.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        Self::read(&mut Decoder::new(bytes))
    }

    pub(super) fn has_field_count(&self) -> bool {
        self.kind.has_fields() && self.encoding != FieldEncoding::RawData
    }

    fn misuses_raw_fields(&self) -> bool {
        self.encoding == FieldEncoding::RawData
            && matches!(self.kind, MessageKind::DeltaFrame | MessageKind::Event)
    }

    pub(super) fn check_fields(&self, count: usize) -> Encoded {
        if self.misuses_raw_fields() {
            Err(EncodeError::Inconsistent("only a key frame can have raw fields"))
        } else if count != 0 && !self.kind.has_fields() {
            Err(EncodeError::Inconsistent("this kind of DataSetMessage has no fields"))
        } else {
            Ok(())
        }
    }

    pub(super) fn write(&self, out: &mut Encoder) -> Encoded {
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
            | flag(self.encoding == FieldEncoding::RawData, ENCODING_RAW)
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

    pub(super) fn read(input: &mut Decoder) -> Decoded<Self> {
        let flags: u8 = input.get()?;
        if flags & VALID == 0 {
            input.rest = &[];
            return Ok(Self { kind: MessageKind::Invalid, ..Self::default() });
        }
        let encoding = match flags & ENCODING {
            0 => FieldEncoding::Variant,
            ENCODING_DATA_VALUE => FieldEncoding::DataValue,
            ENCODING_RAW => FieldEncoding::RawData,
            _ => return Err(DecodeError::Malformed("its field encoding is reserved")),
        };
        let flags2 = if flags & FLAGS2 != 0 { input.get_mask(0x3F)? } else { 0 };
        let header = Self {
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
        };
        if header.misuses_raw_fields() {
            return Err(DecodeError::Malformed("only a key frame can have raw fields"));
        }
        Ok(header)
    }
}
