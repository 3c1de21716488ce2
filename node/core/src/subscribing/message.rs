//! A received message: as it waits, as the application gets it, and as the body of a POST.

use std::sync::Arc;

use plantmesh_pubsub::json::{self, Encoder, NetworkHeader, Version};
use plantmesh_pubsub::uadp::{DataSetMessage, FieldEncoding};
use plantmesh_pubsub::{DataValue, StatusCode};
use sha2::{Digest, Sha256};

use super::backlog::Content;
use crate::plant::Reader;

/// One DataSetMessage with fields.
#[derive(Clone, Debug, PartialEq)]
pub struct Received {
    /// The settings that it was read by.
    pub reader: Arc<Reader>,
    /// Each field has its own quality, whatever its encoding on the wire.
    pub message: DataSetMessage,
}

impl Received {
    /// With their names in the plant file.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &DataValue)> {
        self.message.fields.iter().filter_map(|field| {
            Some((self.reader.fields.get(usize::from(field.index))?.name.as_str(), &field.data))
        })
    }
}

/// Encoded, it takes a fraction of the memory, and its size is known.
#[derive(Clone)]
pub(super) struct Stored {
    pub reader: Arc<Reader>,
    bytes: Arc<[u8]>,
}

impl Stored {
    pub fn new(reader: &Arc<Reader>, message: &DataSetMessage) -> Option<(Stored, Content)> {
        let bytes = message.encode(None).ok()?;
        let fingerprint = u64::from_le_bytes(*Sha256::digest(&bytes).first_chunk()?);
        let content = Content { fingerprint, bytes: bytes.len() };
        Some((Stored { reader: reader.clone(), bytes: bytes.into() }, content))
    }

    pub fn open(&self) -> Option<Received> {
        let message =
            DataSetMessage::decode(Some(self.reader.writer_id), &self.bytes, None).ok()?;
        Some(Received { reader: self.reader.clone(), message })
    }
}

/// The messages must have one publisher.
pub(super) fn to_json(messages: &[Received], version: Version, message_id: String) -> Vec<u8> {
    let publisher_id = messages.first().map(|first| first.reader.publisher_id.to_string());
    let header = NetworkHeader { message_id: Some(message_id), publisher_id, ..Default::default() };
    let mut encoder = Encoder::new(version);
    let mut writer = encoder.data(&header);
    for received in messages {
        let header = &received.message.header;
        let mut fields = writer.data_set(&json::DataSetHeader {
            writer_id: Some(received.reader.writer_id),
            writer_name: Some(received.reader.name.clone()),
            kind: header.kind,
            encoding: FieldEncoding::DataValue,
            sequence_number: header.sequence_number.map(u32::from),
            timestamp: header.timestamp,
            status: header.status.map(|status| StatusCode(u32::from(status) << 16)),
            major_version: header.major_version,
            minor_version: header.minor_version,
            ..Default::default()
        });
        received.fields().for_each(|(name, data)| fields.push(name, data));
    }
    writer.finish().to_vec()
}
