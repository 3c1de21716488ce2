use super::raw;
use crate::binary::{Decoded, Decoder, Encoded, Encoder, flag};
use crate::{DataSetMetaData, DataValue, DateTime, DecodeError, EncodeError, Value};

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
    /// The body of a raw key frame that was read without a [`Layout`], in place of `fields`.
    /// Without a payload header it runs to the end of the datagram.
    pub undecoded: Option<Vec<u8>>,
}

/// What both ends must know of a writer beforehand, to use raw fields or a fixed size.
#[derive(Clone, Copy, Debug)]
pub struct Layout<'a> {
    /// The writer that it describes; see [`super::Slot::layout_among`].
    pub writer_id: Option<u16>,
    /// The types and limits of the fields. [`DataSetMetaData::of_types`] is often enough.
    pub meta_data: &'a DataSetMetaData,
    /// Each DataSetMessage is padded to this many bytes. 0 is no padding.
    pub configured_size: u16,
}

impl<'a> From<&'a DataSetMetaData> for Layout<'a> {
    /// For any writer, without padding.
    fn from(meta_data: &'a DataSetMetaData) -> Self {
        Self { writer_id: None, meta_data, configured_size: 0 }
    }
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
    /// Bare values, which only a [`Layout`] can tell apart. For key frames only.
    RawData,
}

/// One field of a [`DataSetMessage`].
#[derive(Clone, Debug, Default, PartialEq)]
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
    /// Reads one that was put together from chunks.
    pub fn decode(
        writer_id: Option<u16>,
        bytes: &[u8],
        layout: Option<Layout>,
    ) -> Result<Self, DecodeError> {
        let mut message = Self { writer_id, ..Self::default() };
        message.read(layout, &mut Decoder::new(bytes)).map(|()| message)
    }

    /// Writes it without the headers of a NetworkMessage, to be cut into chunks.
    pub fn encode(&self, layout: Option<Layout>) -> Result<Vec<u8>, EncodeError> {
        let mut out = Encoder::default();
        self.write(layout, &mut out).map(|()| out.bytes)
    }

    pub(super) fn write(&self, layout: Option<Layout>, out: &mut Encoder) -> Encoded {
        let start = out.bytes.len();
        self.header.check_fields(self.fields.len())?;
        self.header.write(out)?;
        if self.header.has_field_count() {
            self.write_counted(out)?;
        } else if self.header.kind.has_fields() {
            self.write_raw(layout, out)?;
        }
        pad_to(layout.map_or(0, |layout| layout.configured_size), start, out)
    }

    fn write_counted(&self, out: &mut Encoder) -> Encoded {
        let count = out.reserve_u16(1);
        out.fill_u16(count, self.fields.len())?;
        for field in &self.fields {
            if self.header.kind == MessageKind::DeltaFrame {
                out.put(&field.index)?;
            }
            if self.header.encoding == FieldEncoding::DataValue {
                out.put(&field.data)?;
            } else if !field.data.value.write_if_number(out) {
                out.put(&field.data.value)?;
            }
        }
        Ok(())
    }

    fn write_raw(&self, layout: Option<Layout>, out: &mut Encoder) -> Encoded {
        if let Some(body) = &self.undecoded {
            out.bytes.extend_from_slice(body);
            return Ok(());
        }
        let described = layout
            .map(|layout| &layout.meta_data.fields)
            .filter(|described| described.len() == self.fields.len())
            .ok_or(EncodeError::Inconsistent("raw fields need a layout that lists each of them"))?;
        let mut pairs = self.fields.iter().zip(described);
        pairs.try_for_each(|(field, described)| raw::write(&field.data.value, described, out))
    }

    /// Reads all but the writer id, and stops after the padding that the layout gives.
    pub(super) fn read(&mut self, layout: Option<Layout>, input: &mut Decoder) -> Decoded<()> {
        let whole = input.rest;
        let size = layout.map_or(0, |layout| usize::from(layout.configured_size));
        if size != 0 {
            input.rest = &whole[..size.min(whole.len())];
        }
        self.undecoded = None;
        self.header = DataSetHeader::read(input)?;
        if self.header.has_field_count() {
            self.read_counted(input)?;
        } else {
            self.fields.clear();
            if self.header.kind.has_fields() {
                self.read_raw(layout, input)?;
            }
        }
        if size != 0 {
            input.rest = whole.get(size..).unwrap_or_default();
        }
        Ok(())
    }

    fn read_counted(&mut self, input: &mut Decoder) -> Decoded<()> {
        let count: u16 = input.get()?;
        if usize::from(count) > input.rest.len() {
            return Err(DecodeError::Truncated);
        }
        self.fields.resize_with(count.into(), Field::default);
        let is_delta = self.header.kind == MessageKind::DeltaFrame;
        let is_variant = self.header.encoding == FieldEncoding::Variant;
        for (place, field) in (0..count).zip(&mut self.fields) {
            field.index = if is_delta { input.get()? } else { place };
            if is_variant {
                field.data = input.get::<Value>()?.into();
            } else {
                field.data = input.get()?;
            }
        }
        Ok(())
    }

    fn read_raw(&mut self, layout: Option<Layout>, input: &mut Decoder) -> Decoded<()> {
        let Some(layout) = layout else {
            self.undecoded = Some(input.take_rest().into());
            return Ok(());
        };
        for (place, described) in layout.meta_data.fields.iter().enumerate() {
            let index = u16::try_from(place)
                .map_err(|_| DecodeError::Unsupported("more than 65,536 fields"))?;
            self.fields.push(Field { index, data: raw::read(described, input)?.into() });
        }
        Ok(())
    }
}

/// Pads the DataSetMessage that begins at `start` to its ConfiguredSize.
pub(super) fn pad_to(configured_size: u16, start: usize, out: &mut Encoder) -> Encoded {
    if configured_size != 0 {
        let (bytes, end) = (out.bytes.len() - start, start + usize::from(configured_size));
        if out.bytes.len() > end {
            return Err(EncodeError::ExceedsConfiguredSize { bytes, configured_size });
        }
        out.bytes.resize(end, 0);
    }
    Ok(())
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

    fn read(input: &mut Decoder) -> Decoded<Self> {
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
