//! RawData fields: bare values, whose types and limits only the metadata knows.

use crate::binary::{Decoded, Decoder, Encoded, Encoder};
use crate::{Array, BuiltInType, DecodeError, EncodeError, FieldMetaData, Value};

/// The most padding that one raw string or array is given, whatever its metadata asks for.
pub const PADDING_BYTES_MAX: usize = 1 << 20;

const MISFIT: EncodeError =
    EncodeError::Inconsistent("a raw field does not have the type and rank of its metadata");

enum Shape {
    Scalar,
    Dimensions(usize),
    /// Only a Variant can tell its own rank.
    Open,
}

fn shape(field: &FieldMetaData) -> Shape {
    match field.value_rank {
        FieldMetaData::SCALAR => Shape::Scalar,
        rank @ 1.. => Shape::Dimensions(rank as usize),
        _ => Shape::Open,
    }
}

/// A structure of a known type is written without its type id and length.
fn is_bare_structure(field: &FieldMetaData) -> bool {
    field.built_in_type == BuiltInType::ExtensionObject
        && field.data_type != BuiltInType::ExtensionObject.data_type()
}

/// How many bytes each string is padded to.
fn string_limit(field: &FieldMetaData) -> Option<usize> {
    let is_string = matches!(field.built_in_type, BuiltInType::String | BuiltInType::ByteString);
    (is_string && field.max_string_length != 0).then_some(field.max_string_length as usize)
}

/// How many items an array is padded to.
fn item_limit(field: &FieldMetaData) -> Option<usize> {
    let limits = &field.array_dimensions;
    (!limits.is_empty() && !limits.contains(&0)).then(|| product(limits))
}

fn product(lengths: &[u32]) -> usize {
    lengths.iter().fold(1, |product: usize, &length| product.saturating_mul(length as usize))
}

/// The length of the type's default value, which is all zeros.
fn blank_item_bytes(field: &FieldMetaData) -> usize {
    use BuiltInType::*;
    match field.built_in_type {
        Boolean | SByte | Byte | LocalizedText | DataValue | Variant | DiagnosticInfo => 1,
        Int16 | UInt16 | NodeId | ExpandedNodeId => 2,
        ExtensionObject => 3,
        Int32 | UInt32 | Float | StatusCode | XmlElement => 4,
        String | ByteString => string_limit(field).unwrap_or(0).saturating_add(4),
        QualifiedName => 6,
        Int64 | UInt64 | Double | DateTime => 8,
        Guid => 16,
    }
}

/// The padding after `count` items, or `None` if they are too many.
fn array_padding(field: &FieldMetaData, count: usize) -> Option<usize> {
    let missing = item_limit(field).map_or(Some(0), |limit| limit.checked_sub(count))?;
    Some(missing.saturating_mul(blank_item_bytes(field)))
}

fn pad(bytes: usize, out: &mut Encoder) -> Encoded {
    if bytes > PADDING_BYTES_MAX {
        return Err(EncodeError::TooLong(bytes));
    }
    out.bytes.resize(out.bytes.len() + bytes, 0);
    Ok(())
}

pub(super) fn write(value: &Value, field: &FieldMetaData, out: &mut Encoder) -> Encoded {
    match (shape(field), value) {
        (Shape::Open, _) => out.put(value),
        (Shape::Scalar, _) => write_item(value, field, out),
        (Shape::Dimensions(rank), Value::Array(array)) => {
            out.nested(|out| write_array(array, rank, field, out))
        }
        (Shape::Dimensions(_), _) => Err(MISFIT),
    }
}

/// Stands in for a field that has no usable value: zero, or an empty string or array.
pub(super) fn write_default(field: &FieldMetaData, out: &mut Encoder) -> Encoded {
    match shape(field) {
        Shape::Open => out.put(&Value::Null),
        _ if is_bare_structure(field) => Err(MISFIT),
        Shape::Scalar => pad(blank_item_bytes(field), out),
        Shape::Dimensions(rank) => {
            pad(rank.saturating_mul(4), out)?;
            pad(array_padding(field, 0).unwrap_or(0), out)
        }
    }
}

fn write_item(value: &Value, field: &FieldMetaData, out: &mut Encoder) -> Encoded {
    if field.built_in_type == BuiltInType::Variant {
        return out.put(value);
    }
    if matches!(value, Value::Array(_))
        || value.built_in_type() != Some(field.built_in_type)
        || is_bare_structure(field)
    {
        return Err(MISFIT);
    }
    let start = out.bytes.len();
    value.write_as(false, out)?;
    let Some(limit) = string_limit(field) else { return Ok(()) };
    let padding = limit.checked_sub(out.bytes.len() - start - 4);
    pad(padding.ok_or(EncodeError::Inconsistent("a raw string exceeds its MaxStringLength"))?, out)
}

fn write_array(array: &Array, rank: usize, field: &FieldMetaData, out: &mut Encoder) -> Encoded {
    let items = array.items().unwrap_or_default();
    match array.dimensions() {
        _ if array.item_type() != field.built_in_type => return Err(MISFIT),
        None if rank == 1 => out.put_length(array.items().map(<[Value]>::len))?,
        Some(lengths) if lengths.len() == rank => {
            lengths.iter().try_for_each(|&length| out.put_length(Some(length as usize)))?;
        }
        _ => return Err(MISFIT),
    }
    let padding = array_padding(field, items.len())
        .ok_or(EncodeError::Inconsistent("a raw array exceeds its ArrayDimensions"))?;
    items.iter().try_for_each(|item| write_item(item, field, out))?;
    pad(padding, out)
}

impl FieldMetaData {
    /// Reads this field from the start of `bytes`, as a raw one. Also returns how many it took.
    pub fn read_raw(&self, bytes: &[u8]) -> Result<(Value, usize), DecodeError> {
        let input = &mut Decoder::new(bytes);
        Ok((read(self, input)?, bytes.len() - input.rest.len()))
    }
}

pub(super) fn read(field: &FieldMetaData, input: &mut Decoder) -> Decoded<Value> {
    match shape(field) {
        Shape::Open => input.get(),
        Shape::Scalar => read_item(field, input),
        Shape::Dimensions(rank) => input.nested(|input| read_array(rank, field, input)),
    }
}

fn read_item(field: &FieldMetaData, input: &mut Decoder) -> Decoded<Value> {
    if is_bare_structure(field) {
        return Err(DecodeError::Unsupported("structures in raw fields"));
    }
    let before = input.rest.len();
    let value = Value::read_as(field.built_in_type, input)?;
    if let Some(limit) = string_limit(field) {
        let padding = limit.checked_sub(before - input.rest.len() - 4);
        input
            .take(padding.ok_or(DecodeError::Malformed("a string exceeds its MaxStringLength"))?)?;
    }
    Ok(value)
}

/// A matrix starts with one length for each dimension, as open62541 has it. Part 6 would put the
/// number of dimensions before them.
fn read_array(rank: usize, field: &FieldMetaData, input: &mut Decoder) -> Decoded<Value> {
    let (items, dimensions) = if rank == 1 {
        (input.get_array(|input| read_item(field, input))?, None)
    } else {
        let length = |_| {
            u32::try_from(input.get::<i32>()?)
                .map_err(|_| DecodeError::Malformed("a length is negative"))
        };
        let lengths: Vec<u32> = (0..rank).map(length).collect::<Decoded<_>>()?;
        let items = (0..product(&lengths)).map(|_| read_item(field, input));
        (Some(items.collect::<Decoded<_>>()?), Some(lengths))
    };
    let padding = array_padding(field, items.as_ref().map_or(0, Vec::len));
    input.take(padding.ok_or(DecodeError::Malformed("an array exceeds its ArrayDimensions"))?)?;
    let array = Array::new(field.built_in_type, items, dimensions)
        .ok_or(DecodeError::Malformed("the dimensions of a matrix do not match its length"))?;
    Ok(Value::Array(array.into()))
}
