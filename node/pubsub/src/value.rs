//! Values as OPC UA carries them.

use crate::{BuiltInType, DateTime, ExpandedNodeId, Guid, NodeId, QualifiedName, StatusCode};

/// An OPC UA Variant: nothing, a scalar of a built-in type, or an array.
///
/// In the string types `None` is the null string, which differs from the empty one on the wire.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "the variants are the built-in types, by name")]
pub enum Value {
    #[default]
    Null,
    Boolean(bool),
    SByte(i8),
    Byte(u8),
    Int16(i16),
    UInt16(u16),
    Int32(i32),
    UInt32(u32),
    Int64(i64),
    UInt64(u64),
    Float(f32),
    Double(f64),
    String(Option<Box<str>>),
    DateTime(DateTime),
    Guid(Box<Guid>),
    ByteString(Option<Box<[u8]>>),
    XmlElement(Option<Box<str>>),
    NodeId(Box<NodeId>),
    ExpandedNodeId(Box<ExpandedNodeId>),
    StatusCode(StatusCode),
    QualifiedName(Box<QualifiedName>),
    LocalizedText(Box<LocalizedText>),
    ExtensionObject(Box<ExtensionObject>),
    DataValue(Box<DataValue>),
    DiagnosticInfo(Box<DiagnosticInfo>),
    Array(Box<Array>),
}

impl Value {
    /// The type of a scalar, or of an array's items. `None` for [`Value::Null`].
    #[inline]
    pub fn built_in_type(&self) -> Option<BuiltInType> {
        macro_rules! by_name {
            ($($name:ident)*) => {
                match self {
                    Self::Null => None,
                    Self::Array(array) => Some(array.item_type),
                    $(Self::$name(_) => Some(BuiltInType::$name),)*
                }
            };
        }
        by_name!(
            Boolean SByte Byte Int16 UInt16 Int32 UInt32 Int64 UInt64 Float Double String DateTime
            Guid ByteString XmlElement NodeId ExpandedNodeId StatusCode QualifiedName LocalizedText
            ExtensionObject DataValue DiagnosticInfo
        )
    }

    /// Visits each structure, also in arrays. Those within another's body stay encoded and unseen.
    pub fn for_each_structure(&mut self, visit: &mut impl FnMut(&mut ExtensionObject)) {
        use BuiltInType::{DataValue, ExtensionObject, Variant};
        match self {
            Self::ExtensionObject(structure) => visit(structure),
            Self::DataValue(data) => data.value.for_each_structure(visit),
            Self::Array(array)
                if matches!(array.item_type, ExtensionObject | DataValue | Variant) =>
            {
                array.items.iter_mut().flatten().for_each(|item| item.for_each_structure(visit));
            }
            _ => {}
        }
    }
}

/// An array or a matrix, whose items all have one type.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    item_type: BuiltInType,
    items: Option<Vec<Value>>,
    dimensions: Option<Vec<u32>>,
}

impl Array {
    /// Returns `None` unless the items are scalars of `item_type` and the dimensions multiply to
    /// their number. An array of [`BuiltInType::Variant`] takes any values.
    pub fn new(
        item_type: BuiltInType,
        items: Option<Vec<Value>>,
        dimensions: Option<Vec<u32>>,
    ) -> Option<Self> {
        let values = items.as_deref().unwrap_or_default();
        let is_scalar_of_type = |item: &Value| {
            !matches!(item, Value::Array(_)) && item.built_in_type() == Some(item_type)
        };
        let types_fit = item_type == BuiltInType::Variant || values.iter().all(is_scalar_of_type);
        let dimensions = dimensions.filter(|lengths| !lengths.is_empty());
        let shape_fits = dimensions.as_ref().is_none_or(|lengths| {
            let product = lengths.iter().fold(1, |n: u64, &length| n.saturating_mul(length.into()));
            product == values.len() as u64
        });
        (types_fit && shape_fits).then_some(Self { item_type, items, dimensions })
    }

    /// The type of every item.
    pub fn item_type(&self) -> BuiltInType {
        self.item_type
    }

    /// The items, with the last dimension changing fastest. `None` for the null array.
    pub fn items(&self) -> Option<&[Value]> {
        self.items.as_deref()
    }

    /// The lengths of a matrix. A plain array needs none.
    pub fn dimensions(&self) -> Option<&[u32]> {
        self.dimensions.as_deref()
    }
}

/// A value with its quality and its times.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataValue {
    /// Not to be used when the status is Bad.
    pub value: Value,
    /// The quality.
    pub status: StatusCode,
    /// When the value arose, by the source's clock.
    pub source_timestamp: Option<DateTime>,
    /// Added to the source timestamp, in steps of 10 ps.
    pub source_picoseconds: Option<u16>,
    /// When the server learnt the value.
    pub server_timestamp: Option<DateTime>,
    /// Added to the server timestamp, in steps of 10 ps.
    pub server_picoseconds: Option<u16>,
    /// What its sender wrote, and could have left out.
    pub spelled_out: SpelledOut,
}

/// The defaults that a [`DataValue`] has on the wire, so that UADP writes it again as it was read.
///
/// They do not change its meaning, so any two compare as equal.
#[derive(Clone, Copy, Debug, Default)]
pub struct SpelledOut {
    /// An empty Variant.
    pub null_value: bool,
    /// The status Good.
    pub good_status: bool,
}

impl PartialEq for SpelledOut {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl DataValue {
    /// A value and a status, without times.
    pub const fn new(value: Value, status: StatusCode) -> Self {
        Self {
            value,
            status,
            source_timestamp: None,
            source_picoseconds: None,
            server_timestamp: None,
            server_picoseconds: None,
            spelled_out: SpelledOut { null_value: false, good_status: false },
        }
    }

    /// From the value and the status as the wire has them, where either may be absent.
    pub(crate) fn stating(value: Option<Value>, status: Option<StatusCode>) -> Self {
        let spelled_out = SpelledOut {
            null_value: matches!(value, Some(Value::Null)),
            good_status: status == Some(StatusCode::GOOD),
        };
        Self { spelled_out, ..Self::new(value.unwrap_or_default(), status.unwrap_or_default()) }
    }

    /// The value, if the wire has one.
    pub fn stated_value(&self) -> Option<&Value> {
        (self.spelled_out.null_value || !matches!(self.value, Value::Null)).then_some(&self.value)
    }

    /// The status, if the wire has one.
    pub fn stated_status(&self) -> Option<StatusCode> {
        (self.spelled_out.good_status || self.status != StatusCode::GOOD).then_some(self.status)
    }
}

impl From<Value> for DataValue {
    /// Good, without times.
    fn from(value: Value) -> Self {
        Self::new(value, StatusCode::GOOD)
    }
}

/// Text for people.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LocalizedText {
    /// Such as `de-DE`.
    pub locale: Option<String>,
    /// The text in that locale.
    pub text: Option<String>,
}

/// A structure, kept in its encoded form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtensionObject {
    /// The id of the encoding.
    pub type_id: NodeId,
    /// The encoded structure.
    pub body: ExtensionBody,
}

/// The content of an [`ExtensionObject`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExtensionBody {
    /// No content.
    None,
    /// OPC UA Binary.
    Binary(Vec<u8>),
    /// OPC UA XML.
    Xml(String),
    /// The text of a JSON object, from the JSON mapping. UADP cannot carry it.
    Json(String),
}

/// Details of a status. The numbers are indexes into a table of strings that travels separately.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the members are those of Part 4, by name")]
pub struct DiagnosticInfo {
    pub symbolic_id: Option<i32>,
    pub namespace_uri: Option<i32>,
    pub locale: Option<i32>,
    pub localized_text: Option<i32>,
    pub additional_info: Option<String>,
    pub inner_status: Option<StatusCode>,
    pub inner: Option<Box<DiagnosticInfo>>,
}
