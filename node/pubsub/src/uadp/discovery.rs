use crate::binary::{Decoder, Encoder, binary};
use crate::{DataSetMetaData, DecodeError, EncodeError, StatusCode};

const PUBLISHER_INFORMATION: u8 = 1;
const META_DATA: u8 = 2;

/// A question to the publisher that the message's PublisherId names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    /// Asks for the metadata of the writers with these ids.
    MetaData(Vec<u16>),
    /// Asks for endpoints, configuration or applications. The bytes start with the ProbeType.
    Other(Vec<u8>),
}

/// What a publisher says about itself, when asked or after a change.
#[derive(Clone, Debug, PartialEq)]
pub struct Announcement {
    /// Counts the announcements of one PublisherId.
    pub sequence_number: u16,
    /// What it says.
    pub content: Announced,
}

/// The content of an [`Announcement`].
#[derive(Clone, Debug, PartialEq)]
pub enum Announced {
    /// The fields of one writer.
    MetaData {
        /// The writer.
        writer_id: u16,
        /// Empty if the status is Bad.
        meta_data: Box<DataSetMetaData>,
        /// Bad if the publisher has no such writer.
        status: StatusCode,
    },
    /// Endpoints, configuration or application information.
    Other {
        /// The AnnouncementType.
        kind: u8,
        /// In OPC UA Binary.
        body: Vec<u8>,
    },
}

impl Announcement {
    /// Reads one that was put together from chunks.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        Decoder::new(bytes).get()
    }

    /// Writes it without the headers of a message, to be cut into chunks.
    pub fn encode(&self) -> Result<Vec<u8>, EncodeError> {
        let mut out = Encoder::default();
        out.put(self).map(|()| out.bytes)
    }
}

binary!(
    Probe,
    |probe, out| match probe {
        Probe::MetaData(writer_ids) => {
            out.bytes.extend([PUBLISHER_INFORMATION, META_DATA]);
            out.put_list(writer_ids)
        }
        Probe::Other(bytes) => {
            out.bytes.extend_from_slice(bytes);
            Ok(())
        }
    },
    |input| match input.rest {
        [] | [PUBLISHER_INFORMATION] => Err(DecodeError::Truncated),
        [PUBLISHER_INFORMATION, META_DATA, ..] => {
            input.take(2)?;
            input.get_list().map(Self::MetaData)
        }
        _ => Ok(Self::Other(input.take_rest().into())),
    },
);

binary!(
    Announcement,
    |announcement, out| match &announcement.content {
        Announced::MetaData { writer_id, meta_data, status } => {
            out.put(&META_DATA)?;
            out.put(&announcement.sequence_number)?;
            out.put(writer_id)?;
            out.put(meta_data)?;
            out.put(status)
        }
        Announced::Other { kind, body } => {
            out.put(kind)?;
            out.put(&announcement.sequence_number)?;
            out.bytes.extend_from_slice(body);
            Ok(())
        }
    },
    |input| {
        let (kind, sequence_number) = (input.get()?, input.get()?);
        let content = match kind {
            META_DATA => Announced::MetaData {
                writer_id: input.get()?,
                meta_data: input.get()?,
                status: input.get()?,
            },
            _ => Announced::Other { kind, body: input.take_rest().into() },
        };
        Ok(Self { sequence_number, content })
    },
);
