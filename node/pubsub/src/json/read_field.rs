//! Tells by its form whether a field is a DataValue, a Variant or a bare value, and reads it.

use super::error::{Read, expected};
use super::read_value::{Values, default_of, is_nullable, status, time};
use super::tree::Node;
use crate::uadp::FieldEncoding;
use crate::{Array, BuiltInType, DataValue, Value};

const VARIANT: [&str; 4] = ["UaType", "Value", "Dimensions", "Dimension"];
/// open62541 leaves the `s` out.
const DIMENSIONS: [&str; 2] = ["Dimensions", "Dimension"];
const OLD_VARIANT: [&str; 4] = ["Type", "Body", "Dimensions", "Dimension"];
const DATA_VALUE: [&str; 9] = [
    "Value",
    "Dimensions",
    "Status",
    "SourceTimestamp",
    "SourcePicoseconds",
    "SourcePicoSeconds",
    "ServerTimestamp",
    "ServerPicoseconds",
    "ServerPicoSeconds",
];

/// Integers beyond this would lose digits in a Double.
const EXACT_IN_DOUBLE_MAX: u64 = 1 << 53;

impl Values<'_> {
    /// `declared` is the type in the metadata, which counts only where the wire has none. The
    /// encoding is `None` for an empty field, which fits them all.
    pub fn field(
        self,
        node: &Node,
        declared: Option<BuiltInType>,
    ) -> Read<(DataValue, Option<FieldEncoding>)> {
        let is_typed = is_variant(node);
        let is_data_value = match node.members() {
            // Good, or an empty text or structure, if the metadata says so.
            [] => node.is_object() && !declared.is_some_and(has_empty_form),
            _ if is_typed => !node.has_only(&VARIANT) && !node.has_only(&OLD_VARIANT),
            _ => node.has_only(&DATA_VALUE) && node.member("Status", status).is_ok(),
        };
        if !is_data_value {
            let encoding = match node {
                Node::Null => None,
                _ if is_typed => Some(FieldEncoding::Variant),
                _ => Some(FieldEncoding::RawData),
            };
            return Ok((self.variant(node, declared)?.into(), encoding));
        }
        let value = match is_typed {
            true => Some(self.variant(node, declared)?),
            false => {
                let value = node.member("Value", |value| self.variant(value, declared))?;
                value.map(|value| reshaped(value, node)).transpose()?
            }
        };
        let stated = DataValue::stating(value, node.member("Status", status)?);
        let data = DataValue {
            source_timestamp: node.member("SourceTimestamp", time)?,
            source_picoseconds: node
                .either(["SourcePicoseconds", "SourcePicoSeconds"], Node::integer)?,
            server_timestamp: node.member("ServerTimestamp", time)?,
            server_picoseconds: node
                .either(["ServerPicoseconds", "ServerPicoSeconds"], Node::integer)?,
            ..stated
        };
        Ok((data, (!node.members().is_empty()).then_some(FieldEncoding::DataValue)))
    }

    pub fn variant(self, node: &Node, declared: Option<BuiltInType>) -> Read<Value> {
        if !is_variant(node) {
            // In the metadata, Variant says only that the type varies.
            let is_concrete =
                |&declared: &_| declared != BuiltInType::Variant || matches!(node, Node::List(_));
            return self.bare(node, declared.filter(is_concrete));
        }
        let type_id = node.either(["UaType", "Type"], |id| match id.integer() {
            Ok(0) => Ok(None),
            // Part 6 reserves these, and has them read as bytes.
            Ok(26..=31) => Ok(Some(BuiltInType::ByteString)),
            Ok(id @ 1..=25) => Ok(BuiltInType::from_id(id)),
            _ => Err(expected("the id of a built-in type, from 0 to 25")),
        })?;
        let Some(built_in_type) = type_id.flatten() else { return Ok(Value::Null) };
        let names_a_body = node.members().iter().any(|(name, _)| name == "Value" || name == "Body");
        match node.either(["Value", "Body"], |body| self.bare(body, Some(built_in_type)))? {
            Some(value) => reshaped(value, node),
            None if names_a_body && !is_nullable(built_in_type) => Ok(Value::Null),
            None => Ok(default_of(built_in_type)),
        }
    }

    fn bare(self, node: &Node, known: Option<BuiltInType>) -> Read<Value> {
        match (node, known) {
            (Node::Null, _) => Ok(Value::Null),
            (Node::List(_), _) => self.array(node, known),
            _ if is_matrix(node) => {
                let items = node.member("Array", |items| self.array(items, known))?;
                reshaped(items.unwrap_or_default(), node)
            }
            (_, Some(built_in_type)) => self.scalar(node, built_in_type),
            // What open62541 writes for a Variant that is empty, or has lost its type.
            _ if node.has_only(&["Body"]) => {
                Ok(node.member("Body", |body| self.bare(body, None))?.unwrap_or_default())
            }
            _ => self.scalar(node, likely_type(node)),
        }
    }

    /// Arrays within arrays are a matrix, if they all have one length.
    fn array(self, node: &Node, known: Option<BuiltInType>) -> Read<Value> {
        let mut lengths = Vec::new();
        let mut first = Some(node);
        while let Some(Node::List(items)) = first {
            lengths.push(items.len() as u32);
            first = items.first();
        }
        if !has_shape(node, &lengths) {
            lengths.truncate(1);
        }
        let mut items = Vec::new();
        self.collect(node, lengths.len(), known.unwrap_or(BuiltInType::Variant), &mut items)?;
        let item_type = known.or_else(|| shared_type(&items)).unwrap_or(BuiltInType::Variant);
        let array = Array::new(item_type, Some(items), (lengths.len() > 1).then_some(lengths));
        array
            .map(|array| Value::Array(array.into()))
            .ok_or_else(|| expected("an array of one type"))
    }

    fn collect(
        self,
        node: &Node,
        levels: usize,
        item_type: BuiltInType,
        items: &mut Vec<Value>,
    ) -> Read<()> {
        match levels {
            0 => items.push(self.scalar(node, item_type)?),
            _ => drop(node.each(|inner| self.collect(inner, levels - 1, item_type, items))?),
        }
        Ok(())
    }
}

/// A structure may have a member called `Type` too, so the old form must match closely.
pub(super) fn is_variant(node: &Node) -> bool {
    let has_old_type =
        matches!(node.get("Type"), Some(id) if matches!(id.integer(), Ok(0..=31_u8)));
    let is_known = |name: &str| OLD_VARIANT.contains(&name) || DATA_VALUE[2..].contains(&name);
    node.get("UaType").is_some()
        || has_old_type && node.members().iter().all(|(name, _)| is_known(name))
}

fn is_matrix(node: &Node) -> bool {
    node.has_only(&["Array", "Dimensions"])
        && matches!(node.get("Array"), Some(Node::List(_)))
        && node.get("Dimensions").is_some()
}

fn has_empty_form(built_in_type: BuiltInType) -> bool {
    use BuiltInType::{DiagnosticInfo, ExtensionObject, LocalizedText, StatusCode};
    matches!(built_in_type, StatusCode | LocalizedText | ExtensionObject | DiagnosticInfo)
}

fn has_shape(node: &Node, lengths: &[u32]) -> bool {
    match (node, lengths) {
        (Node::List(items), [length, inner @ ..]) => {
            items.len() == *length as usize && items.iter().all(|item| has_shape(item, inner))
        }
        _ => lengths.is_empty(),
    }
}

/// Gives an array the dimensions that `holder` states, if it states any.
fn reshaped(value: Value, holder: &Node) -> Read<Value> {
    let Value::Array(array) = &value else { return Ok(value) };
    let shaped = holder.either(DIMENSIONS, |lengths| {
        let items = array.items().map(<[Value]>::to_vec);
        Array::new(array.item_type(), items, Some(lengths.each(Node::integer)?))
            .ok_or_else(|| expected("lengths that multiply to the number of items"))
    })?;
    Ok(shaped.map_or(value, |array| Value::Array(array.into())))
}

/// A number is a Double even if it is whole, so that a field keeps its type from 21.5 to 22.
fn likely_type(node: &Node) -> BuiltInType {
    match node {
        Node::Bool(_) => BuiltInType::Boolean,
        Node::Number(digits) => match (digits.parse::<i64>(), digits.parse::<u64>()) {
            (Ok(whole), _) if whole.unsigned_abs() > EXACT_IN_DOUBLE_MAX => BuiltInType::Int64,
            (Err(_), Ok(_)) => BuiltInType::UInt64,
            _ => BuiltInType::Double,
        },
        Node::Text(_) => BuiltInType::String,
        _ => BuiltInType::ExtensionObject,
    }
}

fn shared_type(items: &[Value]) -> Option<BuiltInType> {
    let first = items.first()?.built_in_type();
    let fits = |item: &Value| !matches!(item, Value::Array(_)) && item.built_in_type() == first;
    first.filter(|_| items.iter().all(fits))
}
