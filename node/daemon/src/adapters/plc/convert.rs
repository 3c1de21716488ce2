//! Between our types and async-opcua's.

use opcua::types as ua;
use opcua::types::BinaryEncodable;
use plantmesh_pubsub::{DataValue, DateTime, Guid, Identifier, NodeId, StatusCode, Value};

/// The node that a tag's canonical text names on one server, or why there is none.
pub fn node_id(text: &str, namespaces: &[String]) -> Result<ua::NodeId, String> {
    let parse = |text: &str| text.parse::<ua::NodeId>().map_err(|status| status.to_string());
    let Some((uri, identifier)) = text.strip_prefix("nsu=").and_then(|rest| rest.split_once(';'))
    else {
        return parse(text);
    };
    // The text form escapes the two characters that would make it ambiguous.
    let unescaped = uri.replace("%3B", ";").replace("%3b", ";").replace("%25", "%");
    let index = (namespaces.iter().position(|known| *known == unescaped || known == uri))
        .and_then(|index| u16::try_from(index).ok())
        .ok_or_else(|| format!("it has no namespace {uri}"))?;
    Ok(ua::NodeId { namespace: index, ..parse(identifier)? })
}

/// The value goes by way of its binary form, which covers every type, structures included.
pub fn data_value(data: &ua::DataValue, context: &ua::Context, scratch: &mut Vec<u8>) -> DataValue {
    scratch.clear();
    let encoded = data.value.as_ref().unwrap_or(&ua::Variant::Empty).encode(scratch, context);
    let (value, status) = match encoded.ok().and_then(|()| Value::decode(scratch).ok()) {
        Some(value) => (value, data.status().bits()),
        None => (Value::Null, ua::StatusCode::BadDecodingError.bits()),
    };
    let time = |time: ua::DateTime| DateTime(time.checked_ticks());
    DataValue {
        source_timestamp: data.source_timestamp.map(time),
        source_picoseconds: data.source_picoseconds,
        server_timestamp: data.server_timestamp.map(time),
        server_picoseconds: data.server_picoseconds,
        ..DataValue::new(value, StatusCode(status))
    }
}

pub fn our_node_id(id: &ua::NodeId) -> NodeId {
    let identifier = match &id.identifier {
        ua::Identifier::Numeric(number) => Identifier::Numeric(*number),
        ua::Identifier::String(text) => Identifier::String(text.as_ref().into()),
        ua::Identifier::Guid(guid) => Identifier::Guid(Guid(u128::from_be_bytes(guid.to_bytes()))),
        ua::Identifier::ByteString(bytes) => Identifier::Opaque(bytes.as_ref().into()),
    };
    NodeId { namespace: id.namespace, identifier }
}

pub fn their_node_id(id: &NodeId) -> ua::NodeId {
    match &id.identifier {
        Identifier::Numeric(number) => ua::NodeId::new(id.namespace, *number),
        Identifier::String(text) => ua::NodeId::new(id.namespace, text.clone()),
        Identifier::Guid(guid) => {
            ua::NodeId::new(id.namespace, ua::Guid::from_bytes(guid.0.to_be_bytes()))
        }
        Identifier::Opaque(bytes) => {
            ua::NodeId::new(id.namespace, ua::ByteString::from(bytes.clone()))
        }
    }
}
