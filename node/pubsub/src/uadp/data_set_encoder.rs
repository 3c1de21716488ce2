use std::ops::Range;

use super::data_set::pad_to;
use super::{DataSetHeader, FieldEncoding, MessageKind, raw};
use crate::binary::{Encoded, Encoder};
use crate::{BuiltInType, DataValue, EncodeError, FieldMetaData, StatusCode, Value};

const UNCERTAIN: u16 = 0x4000;
const UNCERTAIN_SUB_NORMAL: u16 = 0x4095;
const BAD: u16 = 0x8000;

/// Writes a publisher's fields as DataSetMessages, back to back in one buffer that it reuses.
///
/// For each message call [`begin`](Self::begin), then for each field the `push` method of the
/// header's encoding, then [`finish`](Self::finish). The `push` methods apply the rules of Part 14
/// for fields that are not Good, and a field that cannot be encoded becomes a Bad one.
#[derive(Debug, Default)]
pub struct DataSetEncoder {
    out: Encoder,
    header: DataSetHeader,
    start: usize,
    /// Where the header ends.
    body: usize,
    count: usize,
    bad_raw_fields: usize,
    has_uncertain_raw_field: bool,
    error: Option<EncodeError>,
}

impl DataSetEncoder {
    /// Forgets all messages, and keeps the memory.
    pub fn clear(&mut self) {
        self.out.bytes.clear();
    }

    /// All that was written since [`clear`](Self::clear).
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.out.bytes
    }

    /// Starts a message after those already written.
    pub fn begin(&mut self, header: &DataSetHeader) {
        self.start = self.out.bytes.len();
        self.error = header.write(&mut self.out).err();
        self.body = self.out.bytes.len();
        self.out.reserve_u16(header.has_field_count().into());
        self.header = *header;
        (self.count, self.bad_raw_fields, self.has_uncertain_raw_field) = (0, 0, false);
    }

    /// In a delta frame, comes before each field and gives its place in the data set.
    #[inline]
    pub fn push_index(&mut self, index: u16) {
        self.out.bytes.extend_from_slice(&index.to_le_bytes());
    }

    /// Adds a Variant field: a Good one as its value, an Uncertain one as a DataValue and a Bad one
    /// as its StatusCode.
    #[inline]
    pub fn push_variant(&mut self, field: &DataValue) {
        self.count += 1;
        if !(field.status.is_good() && field.value.write_if_number(&mut self.out)) {
            self.push_other_variant(field);
        }
    }

    #[inline(never)]
    fn push_other_variant(&mut self, field: &DataValue) {
        let written = self.attempt(|out| {
            if field.status.is_good() {
                out.put(&field.value)
            } else if field.status.is_bad() {
                out.put(&Value::StatusCode(field.status))
            } else {
                out.put(&BuiltInType::DataValue).and_then(|()| out.put(field))
            }
        });
        if !written {
            self.require(|out| {
                out.put(&Value::StatusCode(StatusCode::BAD_ENCODING_LIMITS_EXCEEDED))
            });
        }
    }

    /// Adds a DataValue field, with its status and whatever times it has.
    pub fn push_data_value(&mut self, field: &DataValue) {
        self.count += 1;
        if !self.attempt(|out| out.put(field)) {
            let refused = DataValue::new(Value::Null, StatusCode::BAD_ENCODING_LIMITS_EXCEEDED);
            self.require(|out| out.put(&refused));
        }
    }

    /// Adds a raw field. One that is Bad, or does not fit its metadata, goes out as the default of
    /// its type. Only the header's status can tell of that, so [`finish`](Self::finish) sets it.
    pub fn push_raw(&mut self, field: &DataValue, meta_data: &FieldMetaData) {
        self.count += 1;
        if field.status.is_bad() || !self.attempt(|out| raw::write(&field.value, meta_data, out)) {
            self.bad_raw_fields += 1;
            self.require(|out| raw::write_default(meta_data, out));
        } else if !field.status.is_good() {
            self.has_uncertain_raw_field = true;
        }
    }

    /// Adds a Variant or DataValue field that another encoder wrote.
    pub(crate) fn push_encoded(&mut self, field: &[u8]) {
        self.count += 1;
        self.out.bytes.extend_from_slice(field);
    }

    /// Removes the last field, which began at `start`, to make way for a Bad one.
    pub(crate) fn take_back(&mut self, start: usize) {
        self.count -= 1;
        self.out.bytes.truncate(start);
    }

    /// Ends the message, pads it to `configured_size` unless that is 0, and returns its place in
    /// [`bytes`](Self::bytes).
    pub fn finish(&mut self, configured_size: u16) -> Result<Range<usize>, EncodeError> {
        self.error.take().map_or(Ok(()), Err)?;
        self.header.check_fields(self.count)?;
        if self.header.has_field_count() {
            self.out.fill_u16(self.body, self.count)?;
        }
        if let (Some(status), Some(position)) = (self.raw_status(), self.status_position()) {
            self.out.fill_u16(position, status.into())?;
        }
        pad_to(configured_size, self.header.kind, self.start, &mut self.out)?;
        Ok(self.start..self.out.bytes.len())
    }

    fn raw_status(&self) -> Option<u16> {
        let is_raw_frame = self.header.encoding == FieldEncoding::RawData
            && self.header.kind == MessageKind::KeyFrame;
        let status = match self.bad_raw_fields {
            0 => self.has_uncertain_raw_field.then_some(UNCERTAIN)?,
            bad if bad == self.count => BAD,
            _ => UNCERTAIN_SUB_NORMAL,
        };
        // The top two bits are the severity, and the caller's own status stays unless it is milder.
        (is_raw_frame && status >> 14 > self.header.status? >> 14).then_some(status)
    }

    /// Only the versions come after the status.
    fn status_position(&self) -> Option<usize> {
        let versions = [self.header.major_version, self.header.minor_version];
        self.header.status.map(|_| self.body - 4 * versions.iter().flatten().count() - 2)
    }

    /// Leaves nothing behind if it fails.
    #[inline]
    fn attempt(&mut self, write: impl FnOnce(&mut Encoder) -> Encoded) -> bool {
        let start = self.out.bytes.len();
        write(&mut self.out).inspect_err(|_| self.out.bytes.truncate(start)).is_ok()
    }

    fn require(&mut self, write: impl FnOnce(&mut Encoder) -> Encoded) {
        self.error = self.error.or(write(&mut self.out).err());
    }
}
