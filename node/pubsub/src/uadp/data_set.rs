use super::{DataSetHeader, FieldEncoding, MessageKind, raw};
use crate::binary::{Decoded, Decoder, Encoded, Encoder};
use crate::{DataSetMetaData, DataValue, DecodeError, EncodeError, SpelledOut, StatusCode};

/// How many fields a reused message keeps room for, when it needs fewer.
const SPARE_FIELDS_MAX: usize = 1024;

/// What one writer says in one NetworkMessage.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataSetMessage {
    /// From the payload header.
    pub writer_id: Option<u16>,
    /// What comes before the fields.
    pub header: DataSetHeader,
    /// Empty in the kinds that have none.
    pub fields: Vec<Field>,
    /// What was not read, in place of `fields`: the body of a raw key frame that had no [`Layout`],
    /// or all of a [`MessageKind::Invalid`] message. Without a payload header or a configured size
    /// it runs to the end of the datagram.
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

/// One field of a [`DataSetMessage`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Field {
    /// Its place in the data set. Only a delta frame has it on the wire.
    pub index: u16,
    /// Its content, as far as the [`FieldEncoding`] carries it.
    pub data: DataValue,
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
        if let (MessageKind::Invalid, Some(whole)) = (self.header.kind, &self.undecoded) {
            out.bytes.extend_from_slice(whole);
            return Ok(());
        }
        self.header.write(out)?;
        if self.header.has_field_count() {
            self.write_counted(out)?;
        } else if self.header.kind.has_fields() {
            self.write_raw(layout, out)?;
        }
        pad_to(layout.map_or(0, |layout| layout.configured_size), self.header.kind, start, out)
    }

    /// Whether a reader finds its end without being told its size.
    pub(super) fn shows_its_end(&self) -> bool {
        self.undecoded.is_none()
            && !matches!(self.header.kind, MessageKind::Heartbeat | MessageKind::Invalid)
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

    /// Reads all but the writer id. Without one there is no payload header to give the size, so it
    /// stops at the configured size, or else after the last field.
    pub(super) fn read(&mut self, layout: Option<Layout>, input: &mut Decoder) -> Decoded<()> {
        match layout.map_or(0, |layout| usize::from(layout.configured_size)) {
            size @ 1.. if self.writer_id.is_none() => {
                let padded = input.take(size.min(input.rest.len()))?;
                self.read_unpadded(layout, &mut Decoder::new(padded))
            }
            _ => self.read_unpadded(layout, input),
        }
    }

    fn read_unpadded(&mut self, layout: Option<Layout>, input: &mut Decoder) -> Decoded<()> {
        let whole = input.rest;
        self.header = DataSetHeader::read(input)?;
        self.undecoded = None;
        match (self.header.kind, layout) {
            _ if self.header.has_field_count() => return self.read_counted(input),
            (MessageKind::KeyFrame, Some(layout)) => return self.read_raw(layout, input),
            (MessageKind::KeyFrame, None) => self.undecoded = Some(input.take_rest().into()),
            (MessageKind::Invalid, _) => self.undecoded = Some(whole.into()),
            _ => {}
        }
        self.make_room(0, input)
    }

    /// Each field takes a byte at least, so memory follows the bytes and not the claimed count.
    fn make_room(&mut self, count: usize, input: &Decoder) -> Decoded<()> {
        if count > input.rest.len() {
            return Err(DecodeError::Truncated);
        }
        self.fields.resize_with(count, Field::default);
        self.fields.shrink_to(SPARE_FIELDS_MAX.max(2 * count));
        Ok(())
    }

    fn read_counted(&mut self, input: &mut Decoder) -> Decoded<()> {
        let count: u16 = input.get()?;
        self.make_room(count.into(), input)?;
        let is_delta = self.header.kind == MessageKind::DeltaFrame;
        let is_variant = self.header.encoding == FieldEncoding::Variant;
        for (place, Field { index, data }) in (0..count).zip(&mut self.fields) {
            *index = if is_delta { input.get()? } else { place };
            if !is_variant {
                *data = input.get()?;
                continue;
            }
            if !data.value.read_if_number(input) {
                data.value = input.get()?;
            }
            (data.status, data.spelled_out) = (StatusCode::GOOD, SpelledOut::default());
            (data.source_timestamp, data.source_picoseconds) = (None, None);
            (data.server_timestamp, data.server_picoseconds) = (None, None);
        }
        Ok(())
    }

    fn read_raw(&mut self, layout: Layout, input: &mut Decoder) -> Decoded<()> {
        let described = &layout.meta_data.fields;
        let count = u16::try_from(described.len())
            .map_err(|_| DecodeError::Unsupported("more than 65,535 fields"))?;
        self.make_room(count.into(), input)?;
        for ((index, described), field) in (0..count).zip(described).zip(&mut self.fields) {
            *field = Field { index, data: raw::read(described, input)?.into() };
        }
        Ok(())
    }
}

/// Pads the DataSetMessage that begins at `start` to its ConfiguredSize.
pub(super) fn pad_to(
    configured_size: u16,
    kind: MessageKind,
    start: usize,
    out: &mut Encoder,
) -> Encoded {
    if configured_size != 0 {
        let (bytes, end) = (out.bytes.len() - start, start + usize::from(configured_size));
        if out.bytes.len() > end {
            return Err(EncodeError::ExceedsConfiguredSize { bytes, configured_size });
        }
        if out.bytes.len() < end && kind == MessageKind::Heartbeat {
            return Err(EncodeError::Inconsistent(
                "a padded heartbeat would be read as a key frame",
            ));
        }
        out.bytes.resize(end, 0);
    }
    Ok(())
}
