//! Values of a known type, in the JSON encoding of either edition of Part 6.

use super::error::{Read, expected};
use super::output::Output;
use super::text_forms;
use super::tree::Node;
use crate::binary::Decoder;
use crate::{
    BuiltInType, DateTime, DiagnosticInfo, ExpandedNodeId, ExtensionBody, ExtensionObject, Guid,
    Identifier, LocalizedText, NodeId, QualifiedName, StatusCode, Value,
};

pub(super) const NULL_NODE_ID: NodeId = NodeId { namespace: 0, identifier: Identifier::Numeric(0) };

/// Reads values in the light of their metadata's namespaces.
#[derive(Clone, Copy, Default)]
pub(super) struct Values<'m> {
    pub namespaces: &'m [String],
}

impl Values<'_> {
    /// Null stands for the type's default, where the type has a null.
    pub fn scalar(self, node: &Node, built_in_type: BuiltInType) -> Read<Value> {
        use BuiltInType as Type;
        if matches!(node, Node::Null) && is_nullable(built_in_type) {
            return Ok(default_of(built_in_type));
        }
        Ok(match built_in_type {
            Type::Boolean => Value::Boolean(node.boolean()?),
            Type::SByte => Value::SByte(node.integer()?),
            Type::Byte => Value::Byte(node.integer()?),
            Type::Int16 => Value::Int16(node.integer()?),
            Type::UInt16 => Value::UInt16(node.integer()?),
            Type::Int32 => Value::Int32(enumeration(node)?),
            Type::UInt32 => Value::UInt32(node.integer()?),
            Type::Int64 => Value::Int64(node.integer()?),
            Type::UInt64 => Value::UInt64(node.integer()?),
            Type::Float => Value::Float(node.float()?),
            Type::Double => Value::Double(node.float()?),
            Type::String => Value::String(Some(node.text()?.into())),
            Type::DateTime => Value::DateTime(time(node)?),
            Type::Guid => Value::Guid(guid(node)?.into()),
            Type::ByteString => Value::ByteString(Some(bytes(node)?.into())),
            Type::XmlElement => Value::XmlElement(Some(node.text()?.into())),
            Type::NodeId => Value::NodeId(self.node_id(node)?.into()),
            Type::ExpandedNodeId => Value::ExpandedNodeId(expanded_node_id(node)?.into()),
            Type::StatusCode => Value::StatusCode(status(node)?),
            Type::QualifiedName => Value::QualifiedName(self.qualified_name(node)?.into()),
            Type::LocalizedText => Value::LocalizedText(localized_text(node)?.into()),
            Type::ExtensionObject => Value::ExtensionObject(self.structure(node)?.into()),
            Type::DataValue => Value::DataValue(self.field(node, None)?.0.into()),
            Type::Variant => self.variant(node, None)?,
            Type::DiagnosticInfo => Value::DiagnosticInfo(diagnostic_info(node)?.into()),
        })
    }

    pub fn node_id(self, node: &Node) -> Read<NodeId> {
        Ok(text_forms::local_node_id(expanded_node_id(node)?, self.namespaces))
    }

    pub fn qualified_name(self, node: &Node) -> Read<QualifiedName> {
        if let Node::Text(text) = node {
            return Ok(text_forms::qualified_name(text, self.namespaces));
        }
        let name = node.object()?.member("Name", Node::string)?;
        if let Some(Node::Text(uri)) = node.get("Uri") {
            let text = format!("nsu={uri};{}", name.unwrap_or_default());
            return Ok(text_forms::qualified_name(&text, self.namespaces));
        }
        Ok(QualifiedName { namespace: node.member("Uri", Node::integer)?.unwrap_or(0), name })
    }

    fn structure(self, node: &Node) -> Read<ExtensionObject> {
        let is_old = node.object()?.has_only(&["TypeId", "Encoding", "Body"])
            && node.get("TypeId").is_some();
        let [type_key, encoding_key, body_key] = match is_old {
            true => ["TypeId", "Encoding", "Body"],
            false => ["UaTypeId", "UaEncoding", "UaBody"],
        };
        let body = match node.member(encoding_key, Node::integer::<u8>)? {
            Some(1) => node.member(body_key, bytes)?.map(ExtensionBody::Binary),
            Some(2) => node.member(body_key, xml_body)?.map(ExtensionBody::Xml),
            Some(3..) => return Err(expected("0, 1 or 2").within(encoding_key)),
            _ => {
                let mut out = Output::default();
                let inline = node.members().iter().filter(|(name, _)| name != type_key);
                match node.get(body_key) {
                    Some(body) => out.node(body),
                    None if is_old || inline.clone().next().is_none() => {}
                    None => out.object(|out| out.members(inline)),
                }
                let text = String::from_utf8(out.bytes).ok();
                text.filter(|text| !text.is_empty()).map(ExtensionBody::Json)
            }
        };
        Ok(ExtensionObject {
            type_id: node.member(type_key, |id| self.node_id(id))?.unwrap_or(NULL_NODE_ID),
            body: body.unwrap_or(ExtensionBody::None),
        })
    }
}

/// Booleans and numbers have no null. Reading one as zero would make up a measurement.
pub(super) fn is_nullable(built_in_type: BuiltInType) -> bool {
    built_in_type > BuiltInType::Double
}

/// What the compact encoding leaves out: null where the type has one, and else zero.
pub(super) fn default_of(built_in_type: BuiltInType) -> Value {
    let binary: &[u8] = match built_in_type {
        BuiltInType::String | BuiltInType::ByteString | BuiltInType::XmlElement => &[0xFF; 4],
        BuiltInType::QualifiedName => &[0, 0, 0xFF, 0xFF, 0xFF, 0xFF],
        _ => &[0; 16],
    };
    Value::read_as(built_in_type, &mut Decoder::new(binary)).unwrap_or_default()
}

/// 1.05 has it in base64, but 1.04 and open62541 have the text itself.
fn xml_body(node: &Node) -> Read<String> {
    let text = node.text()?;
    let decoded = text_forms::bytes(text).and_then(|bytes| String::from_utf8(bytes).ok());
    Ok(decoded.unwrap_or_else(|| text.to_owned()))
}

/// A number, or the verbose form `Running_2`.
pub(super) fn enumeration(node: &Node) -> Read<i32> {
    let verbose = node.number_or_text().and_then(|text| text.rsplit_once('_')?.1.parse().ok());
    verbose.map_or_else(|| node.integer(), Ok)
}

pub(super) fn time(node: &Node) -> Read<DateTime> {
    from_text(node, text_forms::date_time, "a time with its zone, such as \"2026-01-31T12:00:00Z\"")
}

pub(super) fn guid(node: &Node) -> Read<Guid> {
    from_text(node, text_forms::guid, "a GUID, such as \"72962b91-fa75-4ae6-8d28-b404dc7daf63\"")
}

fn bytes(node: &Node) -> Read<Vec<u8>> {
    from_text(node, text_forms::bytes, "a string in base64")
}

fn from_text<T>(node: &Node, parse: fn(&str) -> Option<T>, form: &str) -> Read<T> {
    node.text().ok().and_then(parse).ok_or_else(|| expected(form))
}

pub(super) fn status(node: &Node) -> Read<StatusCode> {
    if !node.has_only(&["Code", "Symbol"]) {
        return status_code(node);
    }
    Ok(node.either(["Code", "Symbol"], status_code)?.unwrap_or_default())
}

/// Of a name without its number, only the severity is kept.
fn status_code(node: &Node) -> Read<StatusCode> {
    let code = node.number_or_text().and_then(|text| match text.strip_prefix("0x") {
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None if text.starts_with("Good") => Some(0),
        None if text.starts_with("Uncertain") => Some(0x4000_0000),
        None if text.starts_with("Bad") => Some(0x8000_0000),
        None => node.integer().ok(),
    });
    code.map(StatusCode).ok_or_else(|| expected("a StatusCode, such as {\"Code\": 2147483648}"))
}

fn expanded_node_id(node: &Node) -> Read<ExpandedNodeId> {
    if !node.is_object() {
        return from_text(node, text_forms::expanded_node_id, "a NodeId, such as \"ns=2;s=Pump\"");
    }
    let identifier = match node.member("IdType", Node::integer::<u8>)?.unwrap_or(0) {
        0 => Identifier::Numeric(node.member("Id", Node::integer)?.unwrap_or_default()),
        1 => Identifier::String(node.member("Id", Node::string)?.unwrap_or_default()),
        2 => Identifier::Guid(node.member("Id", guid)?.unwrap_or_default()),
        3 => Identifier::Opaque(node.member("Id", bytes)?.unwrap_or_default()),
        _ => return Err(expected("0, 1, 2 or 3").within("IdType")),
    };
    let (namespace, namespace_uri) = match node.get("Namespace") {
        Some(Node::Text(uri)) => (0, Some(uri.to_string())),
        _ => (node.member("Namespace", Node::integer)?.unwrap_or(0), None),
    };
    let id = ExpandedNodeId {
        node_id: NodeId { namespace, identifier },
        namespace_uri,
        server_index: 0,
    };
    Ok(match node.get("ServerUri") {
        Some(Node::Text(uri)) => text_forms::on_unknown_server(uri, &id),
        _ => {
            let server_index = node.member("ServerUri", Node::integer)?.unwrap_or(0);
            ExpandedNodeId { server_index, ..id }
        }
    })
}

pub(super) fn localized_text(node: &Node) -> Read<LocalizedText> {
    if let Node::Text(text) = node {
        return Ok(LocalizedText { locale: None, text: Some(text.to_string()) });
    }
    Ok(LocalizedText {
        locale: node.object()?.member("Locale", Node::string)?,
        text: node.member("Text", Node::string)?,
    })
}

fn diagnostic_info(node: &Node) -> Read<DiagnosticInfo> {
    Ok(DiagnosticInfo {
        symbolic_id: node.object()?.member("SymbolicId", Node::integer)?,
        namespace_uri: node.member("NamespaceUri", Node::integer)?,
        locale: node.member("Locale", Node::integer)?,
        localized_text: node.member("LocalizedText", Node::integer)?,
        additional_info: node.member("AdditionalInfo", Node::string)?,
        inner_status: node.member("InnerStatusCode", status)?,
        inner: node.member("InnerDiagnosticInfo", diagnostic_info)?.map(Box::new),
    })
}
