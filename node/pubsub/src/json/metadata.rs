//! DataSetMetaDataType in JSON.

use super::error::{Read, expected};
use super::output::Output;
use super::read_value::{NULL_NODE_ID, Values, enumeration, guid, localized_text};
use super::tree::Node;
use crate::{
    BuiltInType, ConfigurationVersion, DataSetMetaData, EnumDescription, EnumField, FieldMetaData,
    Guid, LocalizedText, NodeId, Property, QualifiedName, SimpleTypeDescription,
    StructureDescription, StructureField, Value,
};

/// A part of the metadata. Null stands for an absent member, which has its type's default.
pub(super) trait Part: Sized {
    fn write(&self, out: &mut Output);
    fn read(node: &Node, values: Values) -> Read<Self>;
}

pub(super) fn read(node: &Node) -> Read<DataSetMetaData> {
    let namespaces: Vec<String> = member(node, "Namespaces", Values::default())?;
    Part::read(node, Values { namespaces: &namespaces })
}

fn member<T: Part>(node: &Node, name: &str, values: Values) -> Read<T> {
    T::read(node.get(name).unwrap_or(&Node::Null), values).map_err(|error| error.within(name))
}

/// Checks that a structure is an object or absent.
fn object_or_null<'n, 'a>(node: &'n Node<'a>) -> Read<&'n Node<'a>> {
    if matches!(node, Node::Null) { Ok(node) } else { node.object() }
}

macro_rules! leaves {
    ($($type:ty: |$this:ident, $out:ident| $write:expr, |$node:ident, $values:tt| $read:expr, $default:expr;)*) => {
        $(impl Part for $type {
            fn write(&self, $out: &mut Output) {
                let $this = self;
                $write
            }

            fn read($node: &Node, $values: Values) -> Read<Self> {
                if matches!($node, Node::Null) { Ok($default) } else { $read }
            }
        })*
    };
}

leaves! {
    bool: |bit, out| out.plain(bit), |node, _| node.boolean(), false;
    u16: |number, out| out.plain(number), |node, _| node.integer(), 0;
    u32: |number, out| out.plain(number), |node, _| node.integer(), 0;
    i32: |number, out| out.plain(number), |node, _| enumeration(node), 0;
    i64: |number, out| out.quoted(number), |node, _| node.integer(), 0;
    String: |text, out| out.plain(text), |node, _| node.string(), Self::new();
    Guid: |id, out| out.quoted(id), |node, _| guid(node), Self(0);
    NodeId: |id, out| out.node_id(id), |node, values| values.node_id(node), NULL_NODE_ID;
    LocalizedText: |text, out| out.localized_text(text), |node, _| localized_text(node), Self::default();
    QualifiedName: |name, out| out.qualified_name(name), |node, values| values.qualified_name(node),
        Self { namespace: 0, name: None };
    Value: |value, out| out.variant(value), |node, values| values.variant(node, None), Self::Null;
    BuiltInType: |id, out| out.plain(*id as u8), |node, _| built_in_type(node), Self::Variant;
}

fn built_in_type(node: &Node) -> Read<BuiltInType> {
    match node.integer()? {
        // Publishers that do not know a field's type leave it at 0.
        0 => Ok(BuiltInType::Variant),
        id => BuiltInType::from_id(id).ok_or_else(|| expected("a type id from 0 to 25")),
    }
}

impl<T: Part> Part for Vec<T> {
    fn write(&self, out: &mut Output) {
        out.list(self, |out, item| item.write(out));
    }

    fn read(node: &Node, values: Values) -> Read<Self> {
        match node {
            Node::Null => Ok(Self::new()),
            // An empty item is cheap to send and costly to hold.
            Node::List(items) if items.len() > 1 << 16 => Err(expected("at most 65,536 items")),
            _ => node.each(|item| T::read(item, values)),
        }
    }
}

/// Maps fields to members. Those after `in` lie in an inner object of that name.
macro_rules! structures {
    ($($type:ident {
        $($field:ident: $name:literal),*
        $(; in $inner:literal { $($inner_field:ident: $inner_name:literal),* })?
    })*) => {
        $(impl Part for $type {
            fn write(&self, out: &mut Output) {
                out.object(|out| {
                    $(self.$field.write(out.key($name));)*
                    $(out.key($inner).object(|out| {
                        $(self.$inner_field.write(out.key($inner_name));)*
                    });)?
                });
            }

            fn read(node: &Node, values: Values) -> Read<Self> {
                let node = object_or_null(node)?;
                Ok(Self {
                    $($field: member(node, $name, values)?,)*
                    $($($inner_field: object_or_null(node.get($inner).unwrap_or(&Node::Null))
                        .and_then(|inner| member(inner, $inner_name, values))
                        .map_err(|error| error.within($inner))?,)*)?
                })
            }
        })*
    };
}

structures! {
    DataSetMetaData {
        namespaces: "Namespaces", structures: "StructureDataTypes", enums: "EnumDataTypes",
        simple_types: "SimpleDataTypes", name: "Name", description: "Description", fields: "Fields",
        data_set_class_id: "DataSetClassId", version: "ConfigurationVersion"
    }
    ConfigurationVersion { major: "MajorVersion", minor: "MinorVersion" }
    FieldMetaData {
        name: "Name", description: "Description", flags: "FieldFlags", built_in_type: "BuiltInType",
        data_type: "DataType", value_rank: "ValueRank", array_dimensions: "ArrayDimensions",
        max_string_length: "MaxStringLength", field_id: "DataSetFieldId", properties: "Properties"
    }
    Property { key: "Key", value: "Value" }
    StructureDescription {
        data_type: "DataTypeId", name: "Name";
        in "StructureDefinition" {
            default_encoding: "DefaultEncodingId", base_data_type: "BaseDataType",
            structure_type: "StructureType", fields: "Fields"
        }
    }
    StructureField {
        name: "Name", description: "Description", data_type: "DataType", value_rank: "ValueRank",
        array_dimensions: "ArrayDimensions", max_string_length: "MaxStringLength",
        is_optional: "IsOptional"
    }
    EnumDescription {
        data_type: "DataTypeId", name: "Name", built_in_type: "BuiltInType";
        in "EnumDefinition" { fields: "Fields" }
    }
    EnumField { value: "Value", display_name: "DisplayName", description: "Description", name: "Name" }
    SimpleTypeDescription {
        data_type: "DataTypeId", name: "Name", base_data_type: "BaseDataType",
        built_in_type: "BuiltInType"
    }
}
