//! What a data set holds: the DataSetMetaDataType of Part 14, and the types it may describe.
//!
//! A null string or array on the wire is read as an empty one, which means the same here.

use crate::binary::{binary, structure};
use crate::{BuiltInType, DecodeError, Guid, LocalizedText, NodeId, QualifiedName, Value};

structure! {
    /// The names and types of a data set's fields.
    #[derive(Clone, Debug, Default, PartialEq)]
    pub struct DataSetMetaData {
        /// The URIs that the namespace indexes in here stand for.
        pub namespaces: Vec<String>,
        /// The structures that fields use, other than the standard's.
        pub structures: Vec<StructureDescription>,
        /// The enumerations that fields use, other than the standard's.
        pub enums: Vec<EnumDescription>,
        /// The subtypes of built-in types that fields use, other than the standard's.
        pub simple_types: Vec<SimpleTypeDescription>,
        /// The name of the data set.
        pub name: String,
        /// For people.
        pub description: LocalizedText,
        /// In the order of the wire.
        pub fields: Vec<FieldMetaData>,
        /// Zero if the data set belongs to no class.
        pub data_set_class_id: Guid,
        /// DataSetMessages name the version that they follow.
        pub version: ConfigurationVersion,
    }

    /// The version of a [`DataSetMetaData`], in seconds since 2000-01-01 UTC. 0 is unknown.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
    #[derive(serde::Serialize, serde::Deserialize)]
    pub struct ConfigurationVersion {
        /// Changes when older metadata no longer fits the fields.
        pub major: u32,
        /// Changes with any change, also when fields are only appended.
        pub minor: u32,
    }

    /// One field of a data set.
    #[derive(Clone, Debug, PartialEq)]
    pub struct FieldMetaData {
        /// Unique within the data set.
        pub name: String,
        /// For people.
        pub description: LocalizedText,
        /// See [`FieldMetaData::PROMOTED`].
        pub flags: u16,
        /// How it is encoded. [`BuiltInType::Variant`] allows any value.
        pub built_in_type: BuiltInType,
        /// The built-in type, or a subtype of it.
        pub data_type: NodeId,
        /// [`FieldMetaData::SCALAR`], [`FieldMetaData::ANY_RANK`] or the number of dimensions.
        pub value_rank: i32,
        /// The most items in each dimension, where 0 is no limit. Raw arrays are padded to it.
        pub array_dimensions: Vec<u32>,
        /// The most bytes in a string, where 0 is no limit. Raw strings are padded to it.
        pub max_string_length: u32,
        /// Stays the same when the field is renamed or moved.
        pub field_id: Guid,
        /// Such as the engineering unit.
        pub properties: Vec<Property>,
    }

    /// A named fact about a field.
    #[derive(Clone, Debug, PartialEq)]
    pub struct Property {
        /// The name.
        pub key: QualifiedName,
        /// The fact.
        pub value: Value,
    }

    /// A structured data type.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct StructureDescription {
        /// What [`FieldMetaData::data_type`] calls it.
        pub data_type: NodeId,
        /// Its browse name.
        pub name: QualifiedName,
        /// The type id of an ExtensionObject that holds it in OPC UA Binary.
        pub default_encoding: NodeId,
        /// Its supertype.
        pub base_data_type: NodeId,
        /// 0 is plain, 1 has optional fields, 2 is a union; 3 and 4 are 0 and 2 with subtypes.
        pub structure_type: i32,
        /// In the order of the wire.
        pub fields: Vec<StructureField>,
    }

    /// One member of a [`StructureDescription`].
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct StructureField {
        /// Unique within the structure.
        pub name: String,
        /// For people.
        pub description: LocalizedText,
        /// Its type.
        pub data_type: NodeId,
        /// As [`FieldMetaData::value_rank`].
        pub value_rank: i32,
        /// As [`FieldMetaData::array_dimensions`].
        pub array_dimensions: Vec<u32>,
        /// As [`FieldMetaData::max_string_length`].
        pub max_string_length: u32,
        /// It may be absent or, in a structure with subtypes, be of a subtype.
        pub is_optional: bool,
    }

    /// An enumeration or a set of options.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct EnumDescription {
        /// What [`FieldMetaData::data_type`] calls it.
        pub data_type: NodeId,
        /// Its browse name.
        pub name: QualifiedName,
        /// Its values.
        pub fields: Vec<EnumField>,
        /// How it is encoded.
        pub built_in_type: BuiltInType,
    }

    /// One value of an [`EnumDescription`].
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct EnumField {
        /// The number on the wire.
        pub value: i64,
        /// Its name for people.
        pub display_name: LocalizedText,
        /// Its meaning.
        pub description: LocalizedText,
        /// Its name for programs.
        pub name: String,
    }

    /// A subtype of a built-in type.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct SimpleTypeDescription {
        /// What [`FieldMetaData::data_type`] calls it.
        pub data_type: NodeId,
        /// Its browse name.
        pub name: QualifiedName,
        /// Its supertype.
        pub base_data_type: NodeId,
        /// How it is encoded.
        pub built_in_type: BuiltInType,
    }
}

impl DataSetMetaData {
    /// Nameless scalars of these types, which is enough to read or write raw fields.
    pub fn of_types(types: impl IntoIterator<Item = BuiltInType>) -> Self {
        let fields = types.into_iter().map(|of_type| FieldMetaData::new("", of_type)).collect();
        Self { fields, ..Self::default() }
    }
}

impl FieldMetaData {
    /// The value rank of a single value.
    pub const SCALAR: i32 = -1;
    /// The value rank that allows a scalar, an array or a matrix.
    pub const ANY_RANK: i32 = -2;
    /// The flag of a field that is copied into the header of the NetworkMessage.
    pub const PROMOTED: u16 = 1;

    /// A scalar without limits.
    pub fn new(name: impl Into<String>, built_in_type: BuiltInType) -> Self {
        Self {
            name: name.into(),
            description: LocalizedText::default(),
            flags: 0,
            built_in_type,
            data_type: built_in_type.data_type(),
            value_rank: Self::SCALAR,
            array_dimensions: Vec::new(),
            max_string_length: 0,
            field_id: Guid::default(),
            properties: Vec::new(),
        }
    }
}

binary!(BuiltInType, |of_type, out| out.put(&(*of_type as u8)), |input| match input.get()? {
    // Publishers that do not know a field's type leave it at 0.
    0 => Ok(Self::Variant),
    id => Self::from_id(id).ok_or(DecodeError::Malformed("its metadata names an unknown type")),
});
