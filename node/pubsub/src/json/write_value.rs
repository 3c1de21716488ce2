//! Values in the JSON encoding of Part 6.

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;

use super::output::Output;
use super::text_forms::Text;
use super::tree::Node;
use crate::{
    Array, BuiltInType, DataValue, DateTime, DiagnosticInfo, ExtensionBody, ExtensionObject,
    Identifier, LocalizedText, NodeId, QualifiedName, StatusCode, Value,
};

/// Beyond this, the brackets of nested arrays could outweigh the items many times.
const NESTED_DIMENSIONS_MAX: usize = 32;

impl Output {
    /// Writes a value with its type.
    pub fn variant(&mut self, value: &Value) {
        match value {
            Value::Null => self.verbatim("null"),
            _ => self.object(|out| out.variant_members(value)),
        }
    }

    fn variant_members(&mut self, value: &Value) {
        let Some(built_in_type) = value.built_in_type() else { return };
        match value {
            Value::String(None) | Value::XmlElement(None) | Value::ByteString(None) => {
                self.type_id(built_in_type);
            }
            Value::Array(array) => {
                self.body_of_type(built_in_type).items(array, array.items().unwrap_or_default());
                self.some("Dimensions", array.dimensions(), Self::plain);
            }
            _ => self.body_of_type(built_in_type).bare(value),
        }
    }

    fn type_id(&mut self, built_in_type: BuiltInType) {
        self.key(self.names("UaType", "Type")).plain(built_in_type as u8);
    }

    /// Writes the members of a Variant up to its content.
    pub fn body_of_type(&mut self, built_in_type: BuiltInType) -> &mut Self {
        self.type_id(built_in_type);
        self.key(self.names("Value", "Body"))
    }

    pub fn data_value(&mut self, data: &DataValue) {
        self.open(b'{');
        if self.is_current() {
            self.variant_members(&data.value);
        } else if !matches!(data.value, Value::Null) {
            self.key("Value").variant(&data.value);
        }
        let [source, server] = self.names(
            ["SourcePicoseconds", "ServerPicoseconds"],
            ["SourcePicoSeconds", "ServerPicoSeconds"],
        );
        self.some("Status", (data.status.0 != 0).then_some(data.status), Self::status);
        self.some("SourceTimestamp", data.source_timestamp, Self::time);
        self.some(source, data.source_picoseconds, Self::plain);
        self.some("ServerTimestamp", data.server_timestamp, Self::time);
        self.some(server, data.server_picoseconds, Self::plain);
        self.close(b'}');
    }

    /// Writes a value whose type the reader knows.
    pub fn bare(&mut self, value: &Value) {
        match value {
            Value::Null | Value::ByteString(None) => self.verbatim("null"),
            Value::Boolean(bit) => self.plain(bit),
            Value::SByte(number) => self.plain(number),
            Value::Byte(number) => self.plain(number),
            Value::Int16(number) => self.plain(number),
            Value::UInt16(number) => self.plain(number),
            Value::Int32(number) => self.plain(number),
            Value::UInt32(number) => self.plain(number),
            Value::Int64(number) => self.quoted(number),
            Value::UInt64(number) => self.quoted(number),
            Value::Float(number) => self.float(*number),
            Value::Double(number) => self.float(*number),
            Value::String(text) | Value::XmlElement(text) => self.plain(text),
            Value::DateTime(time) => self.time(*time),
            Value::Guid(guid) => self.quoted(guid),
            Value::ByteString(Some(bytes)) => self.base64(bytes),
            Value::NodeId(id) => self.node_id(id),
            Value::ExpandedNodeId(id) if self.is_current() => self.quoted(Text(&**id)),
            Value::ExpandedNodeId(id) => self.object(|out| {
                out.node_id_members(&id.node_id, id.namespace_uri.as_deref());
                out.some("ServerUri", Some(id.server_index).filter(|&i| i != 0), Self::plain);
            }),
            Value::StatusCode(status) => self.status(*status),
            Value::QualifiedName(name) => self.qualified_name(name),
            Value::LocalizedText(text) => self.localized_text(text),
            Value::ExtensionObject(structure) => self.structure(structure),
            Value::DataValue(data) => self.data_value(data),
            Value::DiagnosticInfo(info) => self.diagnostic_info(info),
            Value::Array(array) => self.bare_array(array, value),
        }
    }

    fn bare_array(&mut self, array: &Array, whole: &Value) {
        let items = array.items().unwrap_or_default();
        match array.dimensions().unwrap_or_default() {
            [] | [_] => self.items(array, items),
            lengths if self.is_current() => self.object(|out| {
                out.key("Array").items(array, items);
                out.key("Dimensions").plain(lengths);
            }),
            // Nested arrays cannot show the shape of an empty matrix.
            lengths if items.is_empty() || lengths.len() > NESTED_DIMENSIONS_MAX => {
                self.variant(whole);
            }
            lengths => self.nested_arrays(array, items, lengths),
        }
    }

    fn nested_arrays(&mut self, array: &Array, items: &[Value], lengths: &[u32]) {
        let [rows, inner @ ..] = lengths else { return };
        if inner.is_empty() {
            return self.items(array, items);
        }
        self.open(b'[');
        for row in items.chunks(items.len() / *rows as usize) {
            self.nested_arrays(array, row, inner);
        }
        self.close(b']');
    }

    fn items(&mut self, array: &Array, items: &[Value]) {
        match array.item_type() {
            BuiltInType::Variant => self.list(items, Self::variant),
            _ => self.list(items, Self::bare),
        }
    }

    fn float(&mut self, number: impl Copy + Into<f64> + Serialize) {
        match number.into() {
            wide if wide.is_finite() => self.plain(number),
            f64::INFINITY => self.plain("Infinity"),
            f64::NEG_INFINITY => self.plain("-Infinity"),
            _ => self.plain("NaN"),
        }
    }

    pub fn time(&mut self, time: DateTime) {
        self.quoted(time.iso_8601());
    }

    fn base64(&mut self, bytes: &[u8]) {
        self.quoted(Base64Display::new(bytes, &BASE64_STANDARD));
    }

    pub fn status(&mut self, status: StatusCode) {
        match self.is_current() {
            true => self.object(|out| out.key("Code").plain(status.0)),
            false => self.plain(status.0),
        }
    }

    pub fn node_id(&mut self, id: &NodeId) {
        match self.is_current() {
            true => self.quoted(id),
            false => self.object(|out| out.node_id_members(id, None)),
        }
    }

    fn node_id_members(&mut self, id: &NodeId, namespace_uri: Option<&str>) {
        match &id.identifier {
            Identifier::Numeric(id) => self.key("Id").plain(id),
            Identifier::String(id) => self.id_of_type(1).plain(id),
            Identifier::Guid(id) => self.id_of_type(2).quoted(id),
            Identifier::Opaque(id) => self.id_of_type(3).base64(id),
        }
        match (namespace_uri, id.namespace) {
            (Some(uri), _) => self.key("Namespace").plain(uri),
            (None, 0) => {}
            (None, index) => self.key("Namespace").plain(index),
        }
    }

    fn id_of_type(&mut self, id_type: u8) -> &mut Self {
        self.key("IdType").plain(id_type);
        self.key("Id")
    }

    pub fn qualified_name(&mut self, name: &QualifiedName) {
        match name {
            QualifiedName { namespace: 0, name: None } => self.verbatim("null"),
            _ if self.is_current() => self.quoted(Text(name)),
            _ => self.object(|out| {
                out.some("Name", name.name.as_ref(), Self::plain);
                out.some("Uri", Some(name.namespace).filter(|&index| index != 0), Self::plain);
            }),
        }
    }

    pub fn localized_text(&mut self, text: &LocalizedText) {
        self.object(|out| {
            out.some("Locale", text.locale.as_ref(), Self::plain);
            out.some("Text", text.text.as_ref(), Self::plain);
        });
    }

    fn structure(&mut self, structure: &ExtensionObject) {
        let [type_id, encoding, body] =
            self.names(["UaTypeId", "UaEncoding", "UaBody"], ["TypeId", "Encoding", "Body"]);
        self.open(b'{');
        self.key(type_id).node_id(&structure.type_id);
        match &structure.body {
            ExtensionBody::None => {}
            ExtensionBody::Binary(bytes) => {
                self.key(encoding).plain(1);
                self.key(body).base64(bytes);
            }
            ExtensionBody::Xml(text) => {
                self.key(encoding).plain(2);
                match self.is_current() {
                    true => self.key(body).base64(text.as_bytes()),
                    false => self.key(body).plain(text),
                }
            }
            // Parsed again, so that no text of a caller's can break the message.
            ExtensionBody::Json(text) => match Node::parse(text.as_bytes()) {
                Ok(node) if self.is_current() && can_be_inline(&node) => {
                    self.members(node.members())
                }
                Ok(node) => self.key(body).node(&node),
                Err(_) => self.key(body).plain(text),
            },
        }
        self.close(b'}');
    }

    fn diagnostic_info(&mut self, info: &DiagnosticInfo) {
        self.object(|out| {
            out.some("SymbolicId", info.symbolic_id, Self::plain);
            out.some("NamespaceUri", info.namespace_uri, Self::plain);
            out.some("Locale", info.locale, Self::plain);
            out.some("LocalizedText", info.localized_text, Self::plain);
            out.some("AdditionalInfo", info.additional_info.as_ref(), Self::plain);
            out.some("InnerStatusCode", info.inner_status, Self::status);
            out.some("InnerDiagnosticInfo", info.inner.as_deref(), Self::diagnostic_info);
        });
    }

    fn names<T>(&self, current: T, old: T) -> T {
        if self.is_current() { current } else { old }
    }
}

/// Members that are named like the mapping's own would be taken for them.
fn can_be_inline(body: &Node) -> bool {
    let reserved = ["UaType", "UaTypeId", "UaEncoding", "UaBody"];
    body.is_object() && !body.members().iter().any(|(name, _)| reserved.contains(&name.as_ref()))
}
