//! The binary form of Variants and of the built-in types that have members.

use std::mem;

use crate::binary::{Binary, Decoded, Decoder, Encoded, Encoder, binary, flag};
use crate::{
    Array, BuiltInType, DataValue, DecodeError, DiagnosticInfo, ExpandedNodeId, ExtensionBody,
    ExtensionObject, Identifier, LocalizedText, NodeId, QualifiedName, Value,
};

const IS_ARRAY: u8 = 0x80;
const HAS_DIMENSIONS: u8 = 0x40;

macro_rules! scalars {
    ($($name:ident)*) => {
        impl Value {
            /// Writes a scalar, with its type id first if `typed`. Null and arrays always have one.
            #[inline]
            pub(crate) fn write_as(&self, typed: bool, out: &mut Encoder) -> Encoded {
                match self {
                    Self::Null => out.put(&0_u8),
                    Self::Array(array) => out.nested(|out| write_array(array, out)),
                    $(Self::$name(scalar) => {
                        if typed {
                            out.bytes.push(BuiltInType::$name as u8);
                        }
                        out.put(scalar)
                    })*
                }
            }

            #[inline]
            pub(crate) fn read_as(built_in_type: BuiltInType, input: &mut Decoder) -> Decoded<Self> {
                match built_in_type {
                    BuiltInType::Variant => input.get(),
                    $(BuiltInType::$name => input.get().map(Self::$name),)*
                }
            }
        }
    };
}

scalars!(
    Boolean SByte Byte Int16 UInt16 Int32 UInt32 Int64 UInt64 Float Double String DateTime Guid
    ByteString XmlElement NodeId ExpandedNodeId StatusCode QualifiedName LocalizedText
    ExtensionObject DataValue DiagnosticInfo
);

/// Most fields are plain numbers, so these have a short path that callers inline.
macro_rules! numbers {
    ($($name:ident: $number:ty),*) => {
        impl Value {
            /// Writes a number as a Variant and returns true, or does nothing.
            #[inline(always)]
            pub(crate) fn write_if_number(&self, out: &mut Encoder) -> bool {
                match self {
                    $(Self::$name(number) => {
                        let mut bytes = [BuiltInType::$name as u8; 1 + size_of::<$number>()];
                        bytes[1..].copy_from_slice(&number.to_le_bytes());
                        out.bytes.extend_from_slice(&bytes);
                    })*
                    _ => return false,
                }
                true
            }

            /// Becomes the next Variant and returns true if that is a number, or does nothing.
            #[inline(always)]
            pub(crate) fn read_if_number(&mut self, input: &mut Decoder) -> bool {
                let Some((&mask, after_mask)) = input.rest.split_first() else { return false };
                $(if mask == BuiltInType::$name as u8 {
                    let Some((&bytes, rest)) = after_mask.split_first_chunk() else { return false };
                    input.rest = rest;
                    let new = Self::$name(<$number>::from_le_bytes(bytes));
                    // A field is mostly new or keeps its type, and then there is nothing to drop.
                    match self {
                        Self::Null | Self::$name(_) => mem::forget(mem::replace(self, new)),
                        _ => *self = new,
                    }
                    return true;
                })*
                false
            }
        }
    };
}

numbers!(
    SByte: i8, Byte: u8, Int16: i16, UInt16: u16, Int32: i32, UInt32: u32, Int64: i64, UInt64: u64,
    Float: f32, Double: f64
);

impl Binary for Value {
    #[inline]
    fn write(&self, out: &mut Encoder) -> Encoded {
        self.write_as(true, out)
    }

    #[inline]
    fn read(input: &mut Decoder) -> Decoded<Self> {
        let mask: u8 = input.get()?;
        if mask == 0 {
            return Ok(Self::Null);
        }
        let built_in_type = BuiltInType::from_id(mask & !(IS_ARRAY | HAS_DIMENSIONS))
            .ok_or(DecodeError::Malformed("a Variant has an unknown type"))?;
        if mask & IS_ARRAY != 0 {
            input.nested(|input| read_array(built_in_type, mask, input))
        } else if mask & HAS_DIMENSIONS != 0 {
            Err(DecodeError::Malformed("a scalar has dimensions"))
        } else if built_in_type == BuiltInType::Variant {
            Err(DecodeError::Malformed("a Variant holds a Variant outside an array"))
        } else {
            Self::read_as(built_in_type, input)
        }
    }
}

fn write_array(array: &Array, out: &mut Encoder) -> Encoded {
    let dimensions = array.dimensions();
    out.put(&(array.item_type() as u8 | IS_ARRAY | flag(dimensions.is_some(), HAS_DIMENSIONS)))?;
    out.put_length(array.items().map(<[Value]>::len))?;
    for item in array.items().unwrap_or_default() {
        item.write_as(array.item_type() == BuiltInType::Variant, out)?;
    }
    if let Some(dimensions) = dimensions {
        out.put_length(Some(dimensions.len()))?;
        dimensions.iter().try_for_each(|length| out.put(length))?;
    }
    Ok(())
}

fn read_array(item_type: BuiltInType, mask: u8, input: &mut Decoder) -> Decoded<Value> {
    let items = input.get_array(|input| Value::read_as(item_type, input))?;
    let dimensions = if mask & HAS_DIMENSIONS != 0 { input.get_array(Decoder::get)? } else { None };
    let array = Array::new(item_type, items, dimensions)
        .ok_or(DecodeError::Malformed("the dimensions of a matrix do not match its length"))?;
    Ok(Value::Array(array.into()))
}

/// Uses the shortest form. `flags` are the bits that an ExpandedNodeId adds to the form byte.
fn write_node_id(id: &NodeId, flags: u8, out: &mut Encoder) -> Encoded {
    let mut long_form = |form: u8| out.put(&(form | flags)).and_then(|()| out.put(&id.namespace));
    match (id.namespace, &id.identifier) {
        (0, &Identifier::Numeric(number @ ..=0xFF)) => {
            out.bytes.extend([flags, number as u8]);
            Ok(())
        }
        (..=0xFF, &Identifier::Numeric(number @ ..=0xFFFF)) => {
            out.bytes.extend([1 | flags, id.namespace as u8]);
            out.put(&(number as u16))
        }
        (_, Identifier::Numeric(number)) => long_form(2).and_then(|()| out.put(number)),
        (_, Identifier::String(text)) => long_form(3).and_then(|()| out.put(text)),
        (_, Identifier::Guid(guid)) => long_form(4).and_then(|()| out.put(guid)),
        (_, Identifier::Opaque(bytes)) => {
            long_form(5).and_then(|()| out.put_byte_string(Some(bytes)))
        }
    }
}

fn read_node_id(form: u8, input: &mut Decoder) -> Decoded<NodeId> {
    let (namespace, identifier) = match form {
        0 => (0, Identifier::Numeric(input.get::<u8>()?.into())),
        1 => (input.get::<u8>()?.into(), Identifier::Numeric(input.get::<u16>()?.into())),
        2 => (input.get()?, Identifier::Numeric(input.get()?)),
        3 => (input.get()?, Identifier::String(input.get()?)),
        4 => (input.get()?, Identifier::Guid(input.get()?)),
        5 => (input.get()?, Identifier::Opaque(input.get_bytes()?)),
        _ => return Err(DecodeError::Malformed("a NodeId has an unknown form")),
    };
    Ok(NodeId { namespace, identifier })
}

binary!(NodeId, |id, out| write_node_id(id, 0, out), |input| read_node_id(input.get()?, input));

binary!(
    ExpandedNodeId,
    |id, out| {
        let server_index = (id.server_index != 0).then_some(id.server_index);
        let flags = flag(id.namespace_uri.is_some(), 0x80) | flag(server_index.is_some(), 0x40);
        write_node_id(&id.node_id, flags, out)?;
        out.put_some(&id.namespace_uri)?;
        out.put_some(&server_index)
    },
    |input| {
        let form: u8 = input.get()?;
        Ok(Self {
            node_id: read_node_id(form & 0x3F, input)?,
            namespace_uri: input.get_if(form, 0x80)?,
            server_index: input.get_if(form, 0x40)?.unwrap_or(0),
        })
    },
);

binary!(
    QualifiedName,
    |name, out| {
        out.put(&name.namespace)?;
        out.put_string(name.name.as_deref())
    },
    |input| Ok(Self { namespace: input.get()?, name: input.get_string()?.map(String::from) }),
);

binary!(
    LocalizedText,
    |text, out| {
        out.put(&(flag(text.locale.is_some(), 0x01) | flag(text.text.is_some(), 0x02)))?;
        out.put_some(&text.locale)?;
        out.put_some(&text.text)
    },
    |input| {
        let mask = input.get_mask(0x03)?;
        Ok(Self { locale: input.get_if(mask, 0x01)?, text: input.get_if(mask, 0x02)? })
    },
);

binary!(
    ExtensionObject,
    |object, out| {
        out.put(&object.type_id)?;
        match &object.body {
            ExtensionBody::None => out.put(&0_u8),
            ExtensionBody::Binary(bytes) => {
                out.put(&1_u8).and_then(|()| out.put_byte_string(Some(bytes)))
            }
            ExtensionBody::Xml(text) => out.put(&2_u8).and_then(|()| out.put(text)),
            ExtensionBody::Json(_) => {
                Err(crate::EncodeError::Inconsistent("a structure in JSON has no binary form"))
            }
        }
    },
    |input| {
        let type_id = input.get()?;
        let body = match input.get::<u8>()? {
            0 => ExtensionBody::None,
            1 => ExtensionBody::Binary(input.get_bytes()?),
            2 => ExtensionBody::Xml(input.get()?),
            _ => return Err(DecodeError::Malformed("an ExtensionObject has an unknown encoding")),
        };
        Ok(Self { type_id, body })
    },
);

binary!(DataValue, |data, out| out.nested(|out| write_data_value(data, out)), |input| {
    input.nested(read_data_value)
});

fn write_data_value(data: &DataValue, out: &mut Encoder) -> Encoded {
    let (value, status) = (data.stated_value(), data.stated_status());
    let mask = flag(value.is_some(), 0x01)
        | flag(status.is_some(), 0x02)
        | flag(data.source_timestamp.is_some(), 0x04)
        | flag(data.source_picoseconds.is_some(), 0x10)
        | flag(data.server_timestamp.is_some(), 0x08)
        | flag(data.server_picoseconds.is_some(), 0x20);
    out.put(&mask)?;
    if let Some(value) = value {
        out.put(value)?;
    }
    out.put_some(&status)?;
    out.put_some(&data.source_timestamp)?;
    out.put_some(&data.source_picoseconds)?;
    out.put_some(&data.server_timestamp)?;
    out.put_some(&data.server_picoseconds)
}

fn read_data_value(input: &mut Decoder) -> Decoded<DataValue> {
    let mask = input.get_mask(0x3F)?;
    let stated = DataValue::stating(input.get_if(mask, 0x01)?, input.get_if(mask, 0x02)?);
    Ok(DataValue {
        source_timestamp: input.get_if(mask, 0x04)?,
        source_picoseconds: input.get_if(mask, 0x10)?,
        server_timestamp: input.get_if(mask, 0x08)?,
        server_picoseconds: input.get_if(mask, 0x20)?,
        ..stated
    })
}

binary!(DiagnosticInfo, |info, out| out.nested(|out| write_diagnostics(info, out)), |input| {
    input.nested(read_diagnostics)
});

fn write_diagnostics(info: &DiagnosticInfo, out: &mut Encoder) -> Encoded {
    let mask = flag(info.symbolic_id.is_some(), 0x01)
        | flag(info.namespace_uri.is_some(), 0x02)
        | flag(info.locale.is_some(), 0x08)
        | flag(info.localized_text.is_some(), 0x04)
        | flag(info.additional_info.is_some(), 0x10)
        | flag(info.inner_status.is_some(), 0x20)
        | flag(info.inner.is_some(), 0x40);
    out.put(&mask)?;
    out.put_some(&info.symbolic_id)?;
    out.put_some(&info.namespace_uri)?;
    out.put_some(&info.locale)?;
    out.put_some(&info.localized_text)?;
    out.put_some(&info.additional_info)?;
    out.put_some(&info.inner_status)?;
    out.put_some(&info.inner)
}

fn read_diagnostics(input: &mut Decoder) -> Decoded<DiagnosticInfo> {
    let mask = input.get_mask(0x7F)?;
    Ok(DiagnosticInfo {
        symbolic_id: input.get_if(mask, 0x01)?,
        namespace_uri: input.get_if(mask, 0x02)?,
        locale: input.get_if(mask, 0x08)?,
        localized_text: input.get_if(mask, 0x04)?,
        additional_info: input.get_if(mask, 0x10)?,
        inner_status: input.get_if(mask, 0x20)?,
        inner: input.get_if(mask, 0x40)?,
    })
}

impl Value {
    /// Reads the Variant at the start of `bytes`, in OPC UA Binary.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        Decoder::new(bytes).get()
    }

    /// Writes it as a Variant, in OPC UA Binary.
    pub fn encode(&self) -> Result<Vec<u8>, crate::EncodeError> {
        let mut out = Encoder::default();
        out.put(self).map(|()| out.bytes)
    }
}
