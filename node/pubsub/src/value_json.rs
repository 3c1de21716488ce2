//! Values as plain JSON, for reports. This is not the JSON mapping of Part 14.

use serde_json::{Value as Json, json};

use crate::{Array, BuiltInType, ExtensionBody, Value};

impl Value {
    /// The bare value. What JSON numbers cannot hold is text: 64-bit integers, DateTime ticks,
    /// `NaN` and `Infinity`. Bytes are hex, and a matrix is flat.
    pub fn to_json(&self) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Boolean(bit) => json!(bit),
            Self::SByte(number) => json!(number),
            Self::Byte(number) => json!(number),
            Self::Int16(number) => json!(number),
            Self::UInt16(number) => json!(number),
            Self::Int32(number) => json!(number),
            Self::UInt32(number) => json!(number),
            Self::Int64(number) => json!(number.to_string()),
            Self::UInt64(number) => json!(number.to_string()),
            // Widening would show 0.1 as 0.10000000149011612.
            Self::Float(number) => float(number.to_string().parse().unwrap_or(f64::NAN)),
            Self::Double(number) => float(*number),
            Self::String(text) | Self::XmlElement(text) => json!(text),
            Self::DateTime(time) => json!(time.0.to_string()),
            Self::Guid(guid) => json!(guid.to_string()),
            Self::ByteString(bytes) => json!(bytes.as_ref().map(hex::encode)),
            Self::NodeId(id) => json!(id.to_string()),
            Self::ExpandedNodeId(id) => json!({
                "node_id": id.node_id.to_string(),
                "namespace_uri": id.namespace_uri,
                "server_index": id.server_index,
            }),
            Self::StatusCode(status) => json!(status.0),
            Self::QualifiedName(name) => json!({"namespace": name.namespace, "name": name.name}),
            Self::LocalizedText(text) => json!({"locale": text.locale, "text": text.text}),
            Self::ExtensionObject(object) => {
                let body = match &object.body {
                    ExtensionBody::None => None,
                    ExtensionBody::Binary(bytes) => Some(hex::encode(bytes)),
                    ExtensionBody::Xml(text) | ExtensionBody::Json(text) => Some(text.clone()),
                };
                json!({"type_id": object.type_id.to_string(), "body": body})
            }
            Self::DataValue(data) => {
                let mut typed = data.value.to_typed_json();
                typed["status"] = json!(data.stated_status().map(|status| status.0));
                typed
            }
            Self::DiagnosticInfo(info) => {
                json!({"symbolic_id": info.symbolic_id, "additional_info": info.additional_info})
            }
            Self::Array(array) => items(array),
        }
    }

    /// `{"type": "Int32", "value": 7}`, with the value as in [`Value::to_json`].
    pub fn to_typed_json(&self) -> Json {
        let mut typed = json!({"type": self.built_in_type().map_or("Null", BuiltInType::name)});
        typed["value"] = self.to_json();
        typed
    }
}

fn items(array: &Array) -> Json {
    let item = match array.item_type() {
        BuiltInType::Variant => Value::to_typed_json,
        _ => Value::to_json,
    };
    array.items().map_or(Json::Null, |items| items.iter().map(item).collect())
}

fn float(number: f64) -> Json {
    match number {
        f64::INFINITY => json!("Infinity"),
        f64::NEG_INFINITY => json!("-Infinity"),
        _ if number.is_nan() => json!("NaN"),
        _ => json!(number),
    }
}
