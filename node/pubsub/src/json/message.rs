//! What JSON messages hold. Nearly every member is optional on the wire.

use serde::{Deserialize, Serialize};

use crate::redundancy::PubSubState;
use crate::uadp::{FieldEncoding, MessageKind};
use crate::{DataSetMetaData, DataValue, DateTime, Guid, StatusCode};

/// The edition of the mapping to write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    /// The reversible encoding, with `Type` and `Body`. It lacks the members that came later, so
    /// it does not tell key frames, delta frames and events apart.
    #[serde(rename = "1.04")]
    V104,
    /// The current encoding, with `UaType` and `Value`.
    #[default]
    #[serde(rename = "1.05")]
    V105,
}

/// Any message of the JSON mapping.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// `ua-data`, or its content without the outer headers.
    Data(NetworkMessage),
    /// `ua-metadata`
    MetaData(Box<MetaDataMessage>),
    /// `ua-status`
    Status(StatusMessage),
}

/// A message with data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NetworkMessage {
    /// Empty if the message came without one.
    pub header: NetworkHeader,
    /// In the order of the wire.
    pub data_sets: Vec<DataSetMessage>,
}

/// What comes before the content of a message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkHeader {
    /// Unique to the message. The standard requires it, but not every publisher sends it.
    pub message_id: Option<String>,
    /// Who sent it. JSON has even a numeric id as text, without its width.
    pub publisher_id: Option<String>,
    /// The group that sent it. Not in 1.04.
    pub writer_group_name: Option<String>,
    /// The class of all its data sets.
    pub data_set_class_id: Option<Guid>,
}

/// What one writer says in one [`NetworkMessage`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataSetMessage {
    /// What comes before the fields.
    pub header: DataSetHeader,
    /// In the order of the wire.
    pub fields: Vec<Field>,
}

/// The header of a [`DataSetMessage`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DataSetHeader {
    /// Unique within the publisher.
    pub writer_id: Option<u16>,
    /// Not in 1.04.
    pub writer_name: Option<String>,
    /// For messages without a [`NetworkHeader`]. Not in 1.04.
    pub publisher_id: Option<String>,
    /// For messages without a [`NetworkHeader`]. Not in 1.04.
    pub writer_group_name: Option<String>,
    /// Without a MessageType, it is a key frame if there is a payload, and else a keep-alive.
    pub kind: MessageKind,
    /// How the fields are written. No member states it, so a reader goes by their form: one field
    /// with a status or a time makes it DataValue, and else one bare value makes it raw.
    pub encoding: FieldEncoding,
    /// Counts the writer's messages.
    pub sequence_number: Option<u32>,
    /// When the data set was sampled.
    pub timestamp: Option<DateTime>,
    /// For the data set as a whole. As in UADP, only the upper half is written.
    pub status: Option<StatusCode>,
    /// Changes when old metadata no longer fits the fields.
    pub major_version: Option<u32>,
    /// Changes with any change of the metadata.
    pub minor_version: Option<u32>,
}

/// One field of a [`DataSetMessage`].
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// Unique within the data set.
    pub name: String,
    /// Its content, as far as the [`FieldEncoding`] carries it.
    pub data: DataValue,
}

/// The description of one writer's data set.
#[derive(Clone, Debug, PartialEq)]
pub struct MetaDataMessage {
    /// Who sent it.
    pub header: NetworkHeader,
    /// The writer that it describes.
    pub writer_id: Option<u16>,
    /// Not in 1.04.
    pub writer_name: Option<String>,
    /// When it was first sent. Not in 1.04.
    pub timestamp: Option<DateTime>,
    /// The fields and their types.
    pub meta_data: DataSetMetaData,
}

/// A publisher's report on its own state. It came with 1.05.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatusMessage {
    /// Who sent it.
    pub header: NetworkHeader,
    /// When it was sent.
    pub timestamp: Option<DateTime>,
    /// Whether it is repeated at intervals.
    pub is_cyclic: bool,
    /// The state of the connection.
    pub state: PubSubState,
    /// When the next cyclic report is due.
    pub next_report_time: Option<DateTime>,
}

/// The kinds that have a name. A heartbeat is a key frame without a payload.
pub(super) const KIND_NAMES: [(MessageKind, &str); 4] = [
    (MessageKind::KeyFrame, "ua-keyframe"),
    (MessageKind::DeltaFrame, "ua-deltaframe"),
    (MessageKind::Event, "ua-event"),
    (MessageKind::KeepAlive, "ua-keepalive"),
];
