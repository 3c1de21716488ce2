//! The tag table's values in async-opcua's types.

use std::sync::LazyLock;

use opcua::types as ua;
use opcua::types::BinaryDecodable;
use plantmesh_core::tags::SourceTags;
use plantmesh_pubsub::{DataValue, Value};

/// The bytes are our own, so their size needs no guard.
static DECODING: LazyLock<ua::ContextOwned> = LazyLock::new(|| {
    let options = ua::DecodingOptions {
        max_string_length: usize::MAX,
        max_byte_string_length: usize::MAX,
        max_array_length: usize::MAX,
        ..ua::DecodingOptions::default()
    };
    ua::ContextOwned::new_default(ua::NamespaceMap::new(), options)
});

/// A tag's present value, and the table's position.
pub fn sample(table: &SourceTags, index: usize) -> (ua::DataValue, u64) {
    let reader = table.read();
    let (data, position) = (reader.get(index).clone(), reader.position());
    // Publishers need the table too.
    drop(reader);
    (convert(&data), position)
}

/// The status and the source timestamp stay the PLC's. A Bad value is left out.
pub fn convert(data: &DataValue) -> ua::DataValue {
    let status = ua::StatusCode::from(data.status.0);
    let (value, status) = match status.is_bad() {
        true => (None, status),
        false => variant(&data.value)
            .map_or((None, ua::StatusCode::BadEncodingError), |value| (Some(value), status)),
    };
    ua::DataValue {
        value,
        source_timestamp: data.source_timestamp.map(|time| time.0.into()),
        source_picoseconds: data.source_picoseconds,
        ..status_only(status)
    }
}

pub fn status_only(status: ua::StatusCode) -> ua::DataValue {
    let server_timestamp = Some(ua::DateTime::now());
    ua::DataValue { status: Some(status), server_timestamp, ..ua::DataValue::null() }
}

pub fn with_timestamps(mut data: ua::DataValue, wanted: ua::TimestampsToReturn) -> ua::DataValue {
    use ua::TimestampsToReturn::{Both, Server, Source};
    if !matches!(wanted, Source | Both) {
        (data.source_timestamp, data.source_picoseconds) = (None, None);
    }
    if !matches!(wanted, Server | Both) {
        data.server_timestamp = None;
    }
    data
}

/// By way of the binary form, which covers every type.
fn variant(value: &Value) -> Option<ua::Variant> {
    let bytes = value.encode().ok()?;
    let mut variant = ua::Variant::decode(&mut bytes.as_slice(), &DECODING.context()).ok()?;
    mend_empty_arrays(&mut variant);
    Some(variant)
}

/// The library decodes an empty array as a matrix without dimensions, which clients cannot read.
fn mend_empty_arrays(variant: &mut ua::Variant) {
    match variant {
        ua::Variant::Array(array) if array.values.is_empty() => array.dimensions = None,
        ua::Variant::Array(array) => array.values.iter_mut().for_each(mend_empty_arrays),
        ua::Variant::Variant(inner) => mend_empty_arrays(inner),
        _ => {}
    }
}
