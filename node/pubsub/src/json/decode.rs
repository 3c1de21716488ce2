//! Reads messages, with or without their outer headers.

use std::collections::BTreeMap;

use super::error::{JsonError, Read, expected};
use super::message::KIND_NAMES;
use super::read_field::is_variant;
use super::read_value::{Values, enumeration, guid, status, time};
use super::tree::Node;
use super::{
    DataSetHeader, DataSetMessage, Field, Message, MetaDataMessage, NetworkHeader, NetworkMessage,
    StatusMessage, metadata,
};
use crate::redundancy::PubSubState;
use crate::uadp::{FieldEncoding, MessageKind};
use crate::{BuiltInType, DataSetMetaData, StatusCode};

const NETWORK_MEMBERS: [&str; 7] = [
    "MessageId",
    "MessageType",
    "PublisherId",
    "WriterGroupName",
    "DataSetClassId",
    "ReplyTo",
    "Messages",
];

/// The first four are unlikely as names of fields.
const DATA_SET_MEMBERS: [&str; 11] = [
    "DataSetWriterId",
    "DataSetWriterName",
    "MetaDataVersion",
    "SequenceNumber",
    "PublisherId",
    "WriterGroupName",
    "MinorVersion",
    "Timestamp",
    "Status",
    "MessageType",
    "Payload",
];

impl Message {
    /// Reads one message of either edition. A bare value gets the type that its form suggests:
    /// Boolean, Double, String or a structure, or a 64-bit integer if a Double would round it.
    pub fn decode(text: &[u8]) -> Result<Self, JsonError> {
        Self::decode_with(text, |_, _| None)
    }

    /// Gives bare values the types of their metadata, which `metadata` finds for each
    /// DataSetMessage in turn. Fields match by name, and those without a name by their place.
    pub fn decode_with<'m>(
        text: &[u8],
        mut metadata: impl FnMut(&NetworkHeader, &DataSetHeader) -> Option<&'m DataSetMetaData>,
    ) -> Result<Self, JsonError> {
        let root = &Node::parse(text)?;
        let mut data = |header: NetworkHeader, content: &Node| {
            let mut one = |node: &Node| data_set(node, |own| metadata(&header, own));
            let data_sets = match content {
                Node::List(_) => content.each(one)?,
                Node::Object(_) => vec![one(content)?],
                _ => return Err(expected("an object or an array")),
            };
            Ok(Self::Data(NetworkMessage { header, data_sets }))
        };
        match network_message_type(root) {
            None => data(NetworkHeader::default(), root),
            Some("ua-data") => {
                let header = network_header(root)?;
                required(root, "Messages", |content| data(header, content))
            }
            Some("ua-metadata") => Ok(Self::MetaData(metadata_message(root)?.into())),
            Some("ua-status") => Ok(Self::Status(status_message(root)?)),
            Some(other) => Err(JsonError::Unsupported(format!("{other:.80}"))),
        }
    }
}

/// `None` if there is no network header.
fn network_message_type<'n>(node: &'n Node) -> Option<&'n str> {
    match message_type(node) {
        Some(name) => KIND_NAMES.iter().all(|(_, kind)| *kind != name).then_some(name),
        None => {
            let has_messages =
                matches!(node.get("Messages"), Some(Node::List(_) | Node::Object(_)));
            (has_messages && node.has_only(&NETWORK_MEMBERS)).then_some("ua-data")
        }
    }
}

fn message_type<'n>(node: &'n Node) -> Option<&'n str> {
    node.get("MessageType")?.text().ok().filter(|name| name.starts_with("ua-"))
}

fn required<T>(node: &Node, name: &str, read: impl FnOnce(&Node) -> Read<T>) -> Read<T> {
    node.member(name, read)?.ok_or_else(|| expected("present").within(name))
}

fn network_header(node: &Node) -> Read<NetworkHeader> {
    Ok(NetworkHeader {
        message_id: node.member("MessageId", identifier)?,
        publisher_id: node.member("PublisherId", publisher_id)?,
        writer_group_name: node.member("WriterGroupName", Node::string)?,
        data_set_class_id: node.member("DataSetClassId", guid)?,
    })
}

fn identifier(node: &Node) -> Read<String> {
    node.number_or_text().map(str::to_owned).ok_or_else(|| expected("a string or a number"))
}

/// open62541 quotes it twice.
fn publisher_id(node: &Node) -> Read<String> {
    let text = identifier(node)?;
    let inner = text.starts_with('"').then(|| serde_json::from_str(&text).ok());
    Ok(inner.flatten().unwrap_or(text))
}

/// Tells a DataSetMessage from a bare payload, whose fields may have any names.
fn has_data_set_header(node: &Node) -> bool {
    let has = |name: &&str| node.get(name).is_some_and(|member| !is_variant(member));
    let has_payload = has(&"Payload") && node.get("Payload").is_some_and(Node::is_object);
    let has_header_member = DATA_SET_MEMBERS[..4].iter().any(has);
    message_type(node).is_some()
        || match node.has_only(&DATA_SET_MEMBERS) {
            true => has_payload || has_header_member,
            false => has_payload && has_header_member,
        }
}

fn data_set<'m>(
    node: &Node,
    metadata: impl FnOnce(&DataSetHeader) -> Option<&'m DataSetMetaData>,
) -> Read<DataSetMessage> {
    if !has_data_set_header(node) {
        return payload(DataSetHeader::default(), node, metadata);
    }
    let header = data_set_header(node)?;
    if !header.kind.has_fields() || node.get("Payload").is_none() {
        return Ok(DataSetMessage { header, fields: Vec::new() });
    }
    required(node, "Payload", |fields| payload(header, fields, metadata))
}

fn data_set_header(node: &Node) -> Read<DataSetHeader> {
    let named = node.member("MessageType", |name| {
        let name = name.text()?;
        let known = KIND_NAMES.iter().find(|(_, candidate)| *candidate == name);
        known.ok_or_else(|| expected("ua-keyframe, ua-deltaframe, ua-event or ua-keepalive"))
    })?;
    let version = |part| {
        let read = |version: &Node| version.object()?.member(part, Node::integer);
        node.member("MetaDataVersion", read).map(Option::flatten)
    };
    let (writer_id, writer_name) = writer(node)?;
    Ok(DataSetHeader {
        writer_id,
        writer_name,
        publisher_id: node.member("PublisherId", publisher_id)?,
        writer_group_name: node.member("WriterGroupName", Node::string)?,
        kind: match (named, node.get("Payload")) {
            (Some((MessageKind::KeyFrame, _)), None) => MessageKind::Heartbeat,
            (Some((kind, _)), _) => *kind,
            (None, Some(_)) => MessageKind::KeyFrame,
            (None, None) => MessageKind::KeepAlive,
        },
        encoding: FieldEncoding::default(),
        sequence_number: node.member("SequenceNumber", Node::integer)?,
        timestamp: node.member("Timestamp", time)?,
        status: node.member("Status", data_set_status)?,
        major_version: version("MajorVersion")?,
        minor_version: version("MinorVersion")?.or(node.member("MinorVersion", Node::integer)?),
    })
}

/// The id and the name. The text of 1.04 makes the id a string, which need not hold a number.
fn writer(node: &Node) -> Read<(Option<u16>, Option<String>)> {
    let name = node.member("DataSetWriterName", Node::string)?;
    match node.get("DataSetWriterId") {
        Some(Node::Text(id)) if id.parse::<u16>().is_err() => {
            Ok((None, name.or_else(|| Some(id.to_string()))))
        }
        _ => Ok((node.member("DataSetWriterId", Node::integer)?, name)),
    }
}

/// open62541 writes the upper half alone, as in UADP.
fn data_set_status(node: &Node) -> Read<StatusCode> {
    match (node, status(node)?) {
        (Node::Number(_) | Node::Text(_), StatusCode(half @ ..=0xFFFF)) => {
            Ok(StatusCode(half << 16))
        }
        (_, whole) => Ok(whole),
    }
}

fn payload<'m>(
    mut header: DataSetHeader,
    node: &Node,
    metadata: impl FnOnce(&DataSetHeader) -> Option<&'m DataSetMetaData>,
) -> Read<DataSetMessage> {
    let members = node.object()?.members();
    let metadata = metadata(&header);
    let values = Values { namespaces: metadata.map_or(&[], |metadata| &metadata.namespaces) };
    let described = metadata.map_or(&[][..], |metadata| &metadata.fields);
    // A key frame is normally in order, and needs no index.
    let mut by_name: Option<BTreeMap<&str, BuiltInType>> = None;
    let mut fields = Vec::with_capacity(members.len());
    let mut richest = None;
    for (place, (name, content)) in members.iter().enumerate() {
        let declared = match described.get(place) {
            Some(field) if field.name.is_empty() || field.name == *name => {
                Some(field.built_in_type)
            }
            _ => {
                let types = described.iter().map(|field| (&*field.name, field.built_in_type));
                by_name.get_or_insert_with(|| types.collect()).get(name.as_ref()).copied()
            }
        };
        let (data, form) = values.field(content, declared).map_err(|error| error.within(name))?;
        richest = richest.into_iter().chain(form).max_by_key(richness);
        fields.push(Field { name: name.to_string(), data });
    }
    header.encoding = richest.unwrap_or_default();
    Ok(DataSetMessage { header, fields })
}

/// A payload of mixed forms counts as the richest, so that writing it again loses nothing.
fn richness(form: &FieldEncoding) -> u8 {
    match form {
        FieldEncoding::RawData => 0,
        FieldEncoding::Variant => 1,
        FieldEncoding::DataValue => 2,
    }
}

fn metadata_message(node: &Node) -> Read<MetaDataMessage> {
    let (writer_id, writer_name) = writer(node)?;
    Ok(MetaDataMessage {
        header: network_header(node)?,
        writer_id,
        writer_name,
        timestamp: node.member("Timestamp", time)?,
        meta_data: required(node, "MetaData", metadata::read)?,
    })
}

fn status_message(node: &Node) -> Read<StatusMessage> {
    // The .NET stack puts the members one level down.
    let report = node.get("ApplicationStatus").unwrap_or(node);
    Ok(StatusMessage {
        header: network_header(node)?,
        timestamp: report.member("Timestamp", time)?.or(node.member("Timestamp", time)?),
        is_cyclic: report.member("IsCyclic", Node::boolean)?.unwrap_or(false),
        // The compact encoding leaves out a zero.
        state: report.member("Status", state)?.unwrap_or(PubSubState::Disabled),
        next_report_time: report.member("NextReportTime", time)?,
    })
}

fn state(node: &Node) -> Read<PubSubState> {
    use PubSubState::{Disabled, Error, Operational, Paused, PreOperational};
    let is_meant = |state: &PubSubState| {
        enumeration(node) == Ok(*state as i32) || node.text() == Ok(&state.to_string())
    };
    let found = [Disabled, Paused, Operational, Error, PreOperational].into_iter().find(is_meant);
    found.ok_or_else(|| expected("a PubSubState, from 0 to 4"))
}
