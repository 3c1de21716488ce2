use crate::binary::{Encoded, Encoder};
use crate::uadp::{DataSetHeader, GroupHeader, NetworkHeader, WRITERS_MAX, write_payload};
use crate::{BuiltInType, DataValue, DateTime, EncodeError, PublisherId, StatusCode, Value};

/// The most that one UDP datagram carries over IPv4.
pub const DATAGRAM_BYTES_MAX: usize = 65_507;

/// Encodes the key frames of one writer group, with Variant fields.
///
/// It reuses one buffer, so it allocates only for a message longer than any before.
#[derive(Debug)]
pub struct GroupWriter {
    header: NetworkHeader,
    group_id: u16,
    writer_ids: Vec<u16>,
    out: Encoder,
}

impl GroupWriter {
    /// Fails unless there are 1 to [`WRITERS_MAX`] writers.
    pub fn new(
        publisher_id: PublisherId,
        group_id: u16,
        writer_ids: Vec<u16>,
    ) -> Result<Self, EncodeError> {
        if !(1..=WRITERS_MAX).contains(&writer_ids.len()) {
            return Err(EncodeError::WriterCount(writer_ids.len()));
        }
        let header = NetworkHeader { publisher_id: Some(publisher_id), ..Default::default() };
        Ok(Self { header, group_id, writer_ids, out: Encoder::default() })
    }

    /// Encodes one datagram with a key frame from every writer.
    ///
    /// Both closures get a writer's position in the list given to [`GroupWriter::new`].
    /// `writer_sequence` returns its sequence number, and `fill` pushes its fields in order. The
    /// wire carries the low 16 bits of each number.
    ///
    /// Fails with [`EncodeError::DatagramFull`] if the fields do not fit. The next call is not
    /// affected.
    pub fn encode(
        &mut self,
        group_sequence: u64,
        time: DateTime,
        mut writer_sequence: impl FnMut(usize) -> u64,
        mut fill: impl FnMut(usize, &mut Fields),
    ) -> Result<&[u8], EncodeError> {
        self.header.group = Some(GroupHeader {
            writer_group_id: Some(self.group_id),
            sequence_number: Some(group_sequence as u16),
            ..Default::default()
        });
        self.out.bytes.clear();
        self.header.write(&self.writer_ids, &mut self.out)?;
        write_payload(self.writer_ids.len(), &mut self.out, |writer, out| {
            let header = DataSetHeader {
                sequence_number: Some(writer_sequence(writer) as u16),
                timestamp: Some(time),
                // Variant fields carry their own quality, so the data set as a whole is Good.
                status: Some(0),
                ..Default::default()
            };
            header.write(out)?;
            let count_position = out.reserve_u16(1);
            let mut fields = Fields { out, count: 0 };
            fill(writer, &mut fields);
            let Fields { out, count } = fields;
            if out.bytes.len() > DATAGRAM_BYTES_MAX {
                return Err(EncodeError::DatagramFull);
            }
            out.fill_u16(count_position, count)
        })?;
        Ok(&self.out.bytes)
    }
}

/// Takes the fields of one key frame.
#[derive(Debug)]
pub struct Fields<'a> {
    out: &'a mut Encoder,
    count: usize,
}

impl Fields<'_> {
    /// Adds the next field. A Good one goes out as its value, an Uncertain one as a DataValue and a
    /// Bad one as its StatusCode. One that cannot be encoded is BadEncodingLimitsExceeded.
    #[inline]
    pub fn push(&mut self, field: &DataValue) {
        let start = self.out.bytes.len();
        if start > DATAGRAM_BYTES_MAX {
            return;
        }
        self.count += 1;
        if self.write(field).is_err() {
            self.out.bytes.truncate(start);
            self.out
                .put(&Value::StatusCode(StatusCode::BAD_ENCODING_LIMITS_EXCEEDED))
                .expect("a StatusCode has no length or depth to exceed");
        }
    }

    #[inline]
    fn write(&mut self, field: &DataValue) -> Encoded {
        if field.status.is_good() {
            self.out.put(&field.value)
        } else if field.status.is_bad() {
            self.out.put(&Value::StatusCode(field.status))
        } else {
            self.out.put(&(BuiltInType::DataValue as u8))?;
            self.out.put(field)
        }
    }
}
