//! What Read returns for each attribute.

use opcua::server::node_manager::ParsedReadValueId;
use opcua::types::{
    AccessLevelType, AttributeId, DataEncoding, DataTypeId, DataValue, DateTime, LocalizedText,
    NodeId, StatusCode, Variant,
};
use plantmesh_core::catalog::{Catalog, Entry};
use plantmesh_pubsub::Value;

use super::place::Place;
use super::{range, value};
use crate::adapters::plc::convert::their_node_id;

const RANK_ANY: i32 = -2;
const RANK_SCALAR: i32 = -1;

pub fn read(catalog: &Catalog, wanted: &ParsedReadValueId) -> Result<DataValue, StatusCode> {
    let place = Place::find(catalog, &wanted.node_id).ok_or(StatusCode::BadNodeIdUnknown)?;
    check_encoding(wanted)?;
    let mut data = match (place, wanted.attribute_id) {
        (Place::Tag(entry, index), AttributeId::Value) => {
            let (table, index) = entry.locate(index);
            value::sample(table, index).0
        }
        (_, attribute) => DataValue {
            value: Some(describe(place, attribute).ok_or(StatusCode::BadAttributeIdInvalid)?),
            server_timestamp: Some(DateTime::now()),
            ..DataValue::null()
        },
    };
    data.value = data.value.map(|value| range::slice(value, &wanted.index_range)).transpose()?;
    Ok(data)
}

fn check_encoding(wanted: &ParsedReadValueId) -> Result<(), StatusCode> {
    match wanted.data_encoding {
        DataEncoding::Binary => Ok(()),
        _ => Err(StatusCode::BadDataEncodingUnsupported),
    }
}

fn describe(place: Place, attribute: AttributeId) -> Option<Variant> {
    Some(match (attribute, place) {
        (AttributeId::NodeId, _) => place.id().into(),
        (AttributeId::NodeClass, _) => (place.class() as i32).into(),
        (AttributeId::BrowseName, _) => place.browse_name().into(),
        (AttributeId::DisplayName, _) => LocalizedText::from(place.name()).into(),
        (AttributeId::Description, _) => LocalizedText::null().into(),
        (AttributeId::WriteMask | AttributeId::UserWriteMask, _) => 0_u32.into(),
        (_, Place::Tag(entry, index)) => return describe_tag(entry, index, attribute),
        (AttributeId::EventNotifier, _) => 0_u8.into(),
        _ => return None,
    })
}

fn describe_tag(entry: &Entry, index: usize, attribute: AttributeId) -> Option<Variant> {
    let readable = AccessLevelType::CurrentRead.bits();
    Some(match attribute {
        AttributeId::DataType => data_type(entry, index).into(),
        AttributeId::ValueRank => rank(entry, index).into(),
        // Zero is a length that may vary.
        AttributeId::ArrayDimensions => usize::try_from(rank(entry, index))
            .map_or(Variant::Empty, |rank| vec![0_u32; rank].into()),
        AttributeId::AccessLevel | AttributeId::UserAccessLevel => readable.into(),
        AttributeId::AccessLevelEx => u32::from(readable).into(),
        AttributeId::MinimumSamplingInterval => {
            (entry.source().sampling.as_secs_f64() * 1e3).into()
        }
        AttributeId::Historizing => false.into(),
        _ => return None,
    })
}

/// The PLC's structure or enumeration, or else the declared type, or else that of the present value.
fn data_type(entry: &Entry, index: usize) -> NodeId {
    let (table, index) = entry.locate(index);
    if let Some(learnt) = table.types().of_tag(index) {
        return their_node_id(learnt);
    }
    let declared = table.source().tags[index].data_type;
    match declared.or_else(|| table.read().get(index).value.built_in_type()) {
        // The built-in types' ids are those of their DataType nodes.
        Some(built_in) => NodeId::new(0, built_in as u32),
        None => DataTypeId::BaseDataType.into(),
    }
}

fn rank(entry: &Entry, index: usize) -> i32 {
    let (table, index) = entry.locate(index);
    match &table.read().get(index).value {
        Value::Null => RANK_ANY,
        Value::Array(array) => array.dimensions().map_or(1, |lengths| lengths.len() as i32),
        _ => RANK_SCALAR,
    }
}
