//! Writes messages straight into a buffer that is used again for each.

use super::message::KIND_NAMES;
use super::metadata::Part;
use super::output::Output;
use super::{DataSetHeader, Message, MetaDataMessage, NetworkHeader, StatusMessage, Version};
use crate::uadp::{FieldEncoding, MessageKind};
use crate::{BuiltInType, DataValue, StatusCode};

/// Writes one message at a time. It cannot fail, and data with built-in types other than
/// structures and ExpandedNodeIds makes it allocate only to grow its buffer.
#[derive(Debug)]
pub struct Encoder {
    out: Output,
    layout: Layout,
}

/// Which levels a data message has. The default has them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Without it, the message is the bare content of `Messages`.
    pub network_header: bool,
    /// Without it, each DataSetMessage is its bare payload, and those without one are left out.
    pub data_set_header: bool,
    /// Writes a lone DataSetMessage without an array around it.
    pub single: bool,
}

impl Default for Layout {
    fn default() -> Self {
        Self { network_header: true, data_set_header: true, single: false }
    }
}

/// A data message that is being written.
#[derive(Debug)]
#[must_use = "the message is complete only after `finish`"]
pub struct DataWriter<'e> {
    out: &'e mut Output,
    layout: Layout,
    /// Where the array of DataSetMessages begins.
    list_start: usize,
    data_sets: usize,
    /// What ends the DataSetMessage that is open.
    closing: &'static [u8],
}

/// The payload of a DataSetMessage that is being written.
#[derive(Debug)]
pub struct FieldWriter<'w> {
    /// `None` for the kinds that have no payload.
    out: Option<&'w mut Output>,
    encoding: FieldEncoding,
}

impl Encoder {
    /// Writes all headers.
    pub fn new(version: Version) -> Self {
        Self::with_layout(version, Layout::default())
    }

    /// Leaves out the headers that `layout` lacks.
    pub fn with_layout(version: Version, layout: Layout) -> Self {
        Self { out: Output { bytes: Vec::new(), version }, layout }
    }

    /// Begins a data message, in place of the last message.
    pub fn data(&mut self, header: &NetworkHeader) -> DataWriter<'_> {
        let out = &mut self.out;
        out.bytes.clear();
        if self.layout.network_header {
            out.network_header(header, "ua-data");
            out.key("Messages");
        }
        let list_start = out.bytes.len();
        out.open(b'[');
        DataWriter { out, layout: self.layout, list_start, data_sets: 0, closing: b"" }
    }

    /// Writes a whole message, in place of the last one.
    pub fn encode(&mut self, message: &Message) -> &[u8] {
        match message {
            Message::Data(message) => {
                let mut writer = self.data(&message.header);
                for data_set in &message.data_sets {
                    let mut fields = writer.data_set(&data_set.header);
                    data_set.fields.iter().for_each(|field| fields.push(&field.name, &field.data));
                }
                writer.finish()
            }
            Message::MetaData(message) => self.metadata(message),
            Message::Status(message) => self.status(message),
        }
    }

    /// Writes a metadata message, in place of the last message.
    pub fn metadata(&mut self, message: &MetaDataMessage) -> &[u8] {
        let out = &mut self.out;
        out.bytes.clear();
        out.network_header(&message.header, "ua-metadata");
        out.some("DataSetWriterId", message.writer_id, Output::plain);
        if out.is_current() {
            out.some("DataSetWriterName", message.writer_name.as_ref(), Output::plain);
            out.some("Timestamp", message.timestamp, Output::time);
        }
        message.meta_data.write(out.key("MetaData"));
        out.close(b'}');
        &out.bytes
    }

    /// Writes a status message, in place of the last message.
    pub fn status(&mut self, message: &StatusMessage) -> &[u8] {
        let out = &mut self.out;
        out.bytes.clear();
        out.network_header(&message.header, "ua-status");
        out.some("Timestamp", message.timestamp, Output::time);
        out.key("IsCyclic").plain(message.is_cyclic);
        out.key("Status").plain(message.state as u8);
        out.some("NextReportTime", message.next_report_time, Output::time);
        out.close(b'}');
        &out.bytes
    }
}

impl<'e> DataWriter<'e> {
    /// Ends the last DataSetMessage and begins another. JSON has no mark for
    /// [`MessageKind::Invalid`], so such a message is left out.
    pub fn data_set(&mut self, header: &DataSetHeader) -> FieldWriter<'_> {
        self.out.bytes.extend_from_slice(self.closing);
        let has_payload = header.kind.has_fields();
        let has_header = self.layout.data_set_header && header.kind != MessageKind::Invalid;
        if has_header {
            self.out.data_set_header(header);
        }
        if has_header && has_payload {
            self.out.key("Payload");
        }
        if has_payload {
            self.out.open(b'{');
        }
        self.closing = &b"}}"[..usize::from(has_header) + usize::from(has_payload)];
        self.data_sets += usize::from(has_header || has_payload);
        FieldWriter { out: has_payload.then_some(self.out), encoding: header.encoding }
    }

    /// The size of what is written so far, for a caller that has a limit to keep.
    pub fn bytes_written(&self) -> usize {
        self.out.bytes.len()
    }

    /// Ends the message, and returns its UTF-8 text.
    pub fn finish(self) -> &'e [u8] {
        self.out.bytes.extend_from_slice(self.closing);
        if self.layout.single && self.data_sets == 1 {
            self.out.bytes.remove(self.list_start);
        } else {
            self.out.close(b']');
        }
        if self.layout.network_header {
            self.out.close(b'}');
        }
        &self.out.bytes
    }
}

impl FieldWriter<'_> {
    /// Adds a field, whose name must be new to this payload. A keep-alive ignores it.
    ///
    /// As a Variant, a Bad field becomes its StatusCode and an Uncertain one a DataValue. As a raw
    /// field, a Bad one becomes null.
    pub fn push(&mut self, name: &str, data: &DataValue) {
        let Some(out) = &mut self.out else { return };
        out.escaped_key(name);
        match self.encoding {
            FieldEncoding::DataValue => out.data_value(data),
            FieldEncoding::RawData if data.status.is_bad() => out.verbatim("null"),
            FieldEncoding::RawData => out.bare(&data.value),
            FieldEncoding::Variant if data.status.is_good() => out.variant(&data.value),
            FieldEncoding::Variant if data.status.is_bad() => {
                out.object(|out| out.body_of_type(BuiltInType::StatusCode).status(data.status));
            }
            FieldEncoding::Variant => {
                out.object(|out| out.body_of_type(BuiltInType::DataValue).data_value(data));
            }
        }
    }
}

impl Output {
    fn network_header(&mut self, header: &NetworkHeader, message_type: &str) {
        self.open(b'{');
        self.some("MessageId", header.message_id.as_ref(), Self::plain);
        self.key("MessageType").plain(message_type);
        self.some("PublisherId", header.publisher_id.as_ref(), Self::plain);
        if self.is_current() {
            self.some("WriterGroupName", header.writer_group_name.as_ref(), Self::plain);
        }
        self.some("DataSetClassId", header.data_set_class_id, Self::quoted);
    }

    fn data_set_header(&mut self, header: &DataSetHeader) {
        self.open(b'{');
        self.some("DataSetWriterId", header.writer_id, Self::plain);
        if self.is_current() {
            self.some("DataSetWriterName", header.writer_name.as_ref(), Self::plain);
            self.some("PublisherId", header.publisher_id.as_ref(), Self::plain);
            self.some("WriterGroupName", header.writer_group_name.as_ref(), Self::plain);
        }
        self.some("SequenceNumber", header.sequence_number, Self::plain);
        match (header.major_version, header.minor_version) {
            (None, None) => {}
            (None, Some(minor)) if self.is_current() => self.key("MinorVersion").plain(minor),
            (major, minor) => self.key("MetaDataVersion").object(|out| {
                out.some("MajorVersion", major, Self::plain);
                out.some("MinorVersion", minor, Self::plain);
            }),
        }
        self.some("Timestamp", header.timestamp, Self::time);
        let status = header.status.map(|status| StatusCode(status.0 & 0xFFFF_0000));
        self.some("Status", status, Self::status);
        if self.is_current() {
            let named = KIND_NAMES.iter().find(|(kind, _)| *kind == header.kind);
            self.key("MessageType").plain(named.unwrap_or(&KIND_NAMES[0]).1);
        }
    }
}
