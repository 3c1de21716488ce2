//! One look at a writer's fields, kept in the form that they have on the wire.

use std::slice;

use super::WriterSettings;
use crate::uadp::{DataSetEncoder, DataSetHeader, FieldEncoding};
use crate::{DataValue, EncodeError, FieldMetaData, StatusCode, Value};

/// Changes are found by comparing bytes, so a NaN equals itself and no value is ever cloned.
#[derive(Debug, Default)]
pub(super) struct Sample {
    /// A DataSetMessage with every field.
    frame: DataSetEncoder,
    /// Where the fields begin.
    start: usize,
    /// Where each field ends, and its status, which a Good Variant does not show. A writer of key
    /// frames alone has no use for it.
    ends: Vec<(usize, StatusCode)>,
}

impl Sample {
    pub fn take(
        &mut self,
        settings: &WriterSettings,
        header: &DataSetHeader,
        bytes_max: usize,
        fill: impl FnOnce(&mut Fields),
    ) -> Result<(), EncodeError> {
        self.frame.clear();
        self.frame.begin(header);
        self.start = self.frame.bytes().len();
        self.ends.clear();
        let mut fields = Fields {
            frame: &mut self.frame,
            ends: (settings.key_frame_count != 1).then_some(&mut self.ends),
            encoding: settings.encoding,
            expected: settings.metadata.fields.iter(),
            has_extra: false,
            bytes_max,
        };
        fill(&mut fields);
        if fields.has_extra || fields.expected.len() > 0 {
            return Err(EncodeError::Inconsistent("the fields are not as many as in the metadata"));
        }
        self.frame.finish(0).map(drop)
    }

    pub fn frame(&self) -> &[u8] {
        self.frame.bytes()
    }

    /// The place and the bytes of each field that differs.
    pub fn changes_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (u16, &'a [u8])> {
        let pairs = (0..=u16::MAX).zip(self.fields().zip(earlier.fields()));
        pairs.filter(|(_, (new, old))| new != old).map(|(index, ((bytes, _), _))| (index, bytes))
    }

    fn fields(&self) -> impl Iterator<Item = (&[u8], StatusCode)> {
        self.ends.iter().scan(self.start, |start, &(end, status)| {
            Some((&self.frame()[std::mem::replace(start, end)..end], status))
        })
    }
}

/// Takes the fields of one writer, in the order of its metadata.
#[derive(Debug)]
pub struct Fields<'a> {
    frame: &'a mut DataSetEncoder,
    ends: Option<&'a mut Vec<(usize, StatusCode)>>,
    encoding: FieldEncoding,
    expected: slice::Iter<'a, FieldMetaData>,
    has_extra: bool,
    bytes_max: usize,
}

impl Fields<'_> {
    /// Adds the next field. One that cannot be encoded, or that takes its message past
    /// [`DATA_SET_BYTES_MAX`](super::DATA_SET_BYTES_MAX) or
    /// [`CHUNKS_MAX`](super::CHUNKS_MAX), goes out as BadEncodingLimitsExceeded.
    #[inline]
    pub fn push(&mut self, field: &DataValue) {
        let Some(metadata) = self.expected.next() else {
            self.has_extra = true;
            return;
        };
        let start = self.frame.bytes().len();
        self.write(field, metadata);
        if self.frame.bytes().len() > self.bytes_max && !field.status.is_bad() {
            self.refuse(start, metadata);
        }
        if let Some(ends) = &mut self.ends {
            ends.push((self.frame.bytes().len(), field.status));
        }
    }

    #[inline]
    fn write(&mut self, field: &DataValue, metadata: &FieldMetaData) {
        match self.encoding {
            FieldEncoding::Variant => self.frame.push_variant(field),
            FieldEncoding::DataValue => self.frame.push_data_value(field),
            FieldEncoding::RawData => self.frame.push_raw(field, metadata),
        }
    }

    #[cold]
    fn refuse(&mut self, start: usize, metadata: &FieldMetaData) {
        self.frame.take_back(start);
        let refused = DataValue::new(Value::Null, StatusCode::BAD_ENCODING_LIMITS_EXCEEDED);
        self.write(&refused, metadata);
    }
}
