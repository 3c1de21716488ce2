//! What `decode` found, in one form for UADP and JSON. Null means "not on the wire".

use plantmesh_pubsub::uadp::{FieldEncoding, MessageKind, NetworkHeader};
use plantmesh_pubsub::{DataSetMetaData, DataValue, DateTime, FieldMetaData, Value};
use serde::{Serialize, Serializer};
use serde_json::{Value as Json, json};

/// An object that keeps its order.
#[derive(Default)]
pub struct Members(pub Vec<(&'static str, Json)>);

macro_rules! members {
    ($($name:literal: $value:expr),* $(,)?) => {
        $crate::decode::report::Members(vec![$(($name, serde_json::json!($value))),*])
    };
}
pub(super) use members;

impl Serialize for Members {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

#[derive(Default, Serialize)]
pub struct Report {
    pub encoding: &'static str,
    pub size: usize,
    pub network_message: Members,
    pub security: Option<Members>,
    pub dataset_messages: Vec<DataSet>,
    pub chunk: Option<Members>,
    pub probe: Option<Members>,
    pub announcement: Option<Members>,
    pub metadata: Option<MetaData>,
    pub status: Option<Members>,
}

#[derive(Serialize)]
pub struct DataSet {
    #[serde(flatten)]
    pub header: Members,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub index: Option<usize>,
    pub name: Option<String>,
    pub max_string_length: Option<u32>,
    pub encoding: FieldEncoding,
    pub data: DataValue,
}

#[derive(Serialize)]
pub struct MetaData {
    #[serde(flatten)]
    pub header: Members,
    #[serde(serialize_with = "described_fields")]
    pub fields: Vec<FieldMetaData>,
}

pub fn ticks(time: Option<DateTime>) -> Option<String> {
    time.map(|time| time.0.to_string())
}

pub fn network(
    header: &NetworkHeader,
    has_payload_header: bool,
    message_id: Option<&str>,
) -> Members {
    let publisher_id = header.publisher_id.as_ref().map(Value::from);
    let typed = |values: &Vec<Value>| Json::from_iter(values.iter().map(Value::to_typed_json));
    let group = header.group.unwrap_or_default();
    members! {
        "publisher_id": publisher_id.as_ref().map(Value::to_typed_json),
        "dataset_class_id": header.data_set_class_id.map(|id| id.to_string()),
        "group_header": header.group.is_some(),
        "writer_group_id": group.writer_group_id,
        "group_version": group.group_version,
        "network_message_number": group.network_message_number,
        "sequence_number": group.sequence_number,
        "payload_header": has_payload_header,
        "timestamp": ticks(header.timestamp),
        "picoseconds": header.picoseconds,
        "promoted_fields": header.promoted_fields.as_ref().map(typed),
        "message_id": message_id,
    }
}

/// The header of a DataSetMessage, wide enough for both mappings.
pub struct DataSetHeader {
    pub writer_id: Option<u16>,
    pub is_valid: bool,
    pub kind: MessageKind,
    pub encoding: FieldEncoding,
    pub sequence_number: Option<u32>,
    pub timestamp: Option<DateTime>,
    pub picoseconds: Option<u16>,
    pub status: Option<u16>,
    pub major_version: Option<u32>,
    pub minor_version: Option<u32>,
    pub configured_size: Option<usize>,
}

impl From<DataSetHeader> for Members {
    fn from(header: DataSetHeader) -> Self {
        let kind = match header.kind {
            MessageKind::KeyFrame | MessageKind::Heartbeat => Some("KeyFrame"),
            MessageKind::DeltaFrame => Some("DeltaFrame"),
            MessageKind::Event => Some("Event"),
            MessageKind::KeepAlive => Some("KeepAlive"),
            MessageKind::Invalid => None,
        };
        members! {
            "writer_id": header.writer_id,
            "valid": header.is_valid,
            "message_type": kind,
            "field_encoding": kind.map(|_| format!("{:?}", header.encoding)),
            "sequence_number": header.sequence_number,
            "timestamp": ticks(header.timestamp),
            "picoseconds": header.picoseconds,
            "status": header.status,
            "major_version": header.major_version,
            "minor_version": header.minor_version,
            "configured_size": header.configured_size,
        }
    }
}

impl Field {
    pub fn type_name(&self) -> &'static str {
        self.data.value.built_in_type().map_or("Null", |built_in_type| built_in_type.name())
    }

    /// `None` for a scalar, and -1 for the null array.
    pub fn dimensions(&self) -> Option<Vec<i64>> {
        let Value::Array(array) = &self.data.value else { return None };
        Some(match (array.dimensions(), array.items()) {
            (Some(lengths), _) => lengths.iter().copied().map(i64::from).collect(),
            (None, items) => vec![items.map_or(-1, |items| items.len() as i64)],
        })
    }
}

impl Serialize for Field {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let data = &self.data;
        let data_value = (self.encoding == FieldEncoding::DataValue).then(|| {
            json!({
                "has_value": data.stated_value().is_some(),
                "status": data.stated_status().map(|status| status.0),
                "source_timestamp": ticks(data.source_timestamp),
                "source_picoseconds": data.source_picoseconds,
                "server_timestamp": ticks(data.server_timestamp),
                "server_picoseconds": data.server_picoseconds,
            })
        });
        let field = members! {
            "index": self.index,
            "name": self.name,
            "type": self.type_name(),
            "array_dimensions": self.dimensions(),
            "max_string_length": self.max_string_length,
            "value": data.value.to_json(),
            "data_value": data_value,
        };
        field.serialize(serializer)
    }
}

impl MetaData {
    pub fn new(writer_id: Option<u16>, described: DataSetMetaData) -> Self {
        let class_id = Some(described.data_set_class_id).filter(|id| id.0 != 0);
        let header = members! {
            "writer_id": writer_id,
            "name": described.name,
            "description": described.description.text,
            "dataset_class_id": class_id.map(|id| id.to_string()),
            "major_version": described.version.major,
            "minor_version": described.version.minor,
        };
        Self { header, fields: described.fields }
    }
}

fn described_fields<S: Serializer>(all: &[FieldMetaData], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(all.iter().enumerate().map(|(index, field)| {
        members! {
            "index": index,
            "name": field.name,
            "description": field.description.text,
            "type": field.built_in_type.name(),
            "data_type": field.data_type.to_string(),
            "value_rank": field.value_rank,
            "array_dimensions": Some(&field.array_dimensions).filter(|all| !all.is_empty()),
            "max_string_length": Some(field.max_string_length).filter(|&limit| limit != 0),
        }
    }))
}
