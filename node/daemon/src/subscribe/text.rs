//! Messages in words. What a sender chose is made safe for a terminal here.

use std::time::{Duration, UNIX_EPOCH};

use plantmesh_core::diagnostic::printable;
use plantmesh_pubsub::reader::{DropCause, Dropped};
use plantmesh_pubsub::uadp::{DataSetMessage, MessageKind};
use plantmesh_pubsub::{DataSetMetaData, DataValue, StatusCode, StreamId, Value};

/// RFC 3339 ends with the year 9999.
const YEAR_10000: Duration = Duration::from_secs(253_402_300_800);
const NAME_CHARS_MAX: usize = 200;

/// `publisher 2234 writer 1`
pub fn stream(id: &StreamId) -> String {
    let publisher = id.publisher_id.as_ref().map_or("?".into(), ToString::to_string);
    let writer = id.writer_id.map_or("?".into(), |id| id.to_string());
    format!("publisher {} writer {writer}", printable(&publisher))
}

/// `#7  21.5  true  BadNoCommunication`, or with metadata `#7  Temperature=21.5`
pub fn data_set(message: &DataSetMessage, metadata: Option<&DataSetMetaData>) -> String {
    let header = &message.header;
    let number = header.sequence_number.map(|number| format!("#{number}"));
    let kind = match header.kind {
        MessageKind::KeyFrame => None,
        MessageKind::Heartbeat => Some("heartbeat"),
        MessageKind::DeltaFrame => Some("delta"),
        MessageKind::Event => Some("event"),
        MessageKind::KeepAlive => Some("keep-alive"),
        MessageKind::Invalid => Some("marked as not valid"),
    };
    let overall = (header.status.map(|upper| StatusCode(u32::from(upper) << 16)))
        .filter(|overall| !overall.is_good())
        .map(|overall| format!("status {}", status(overall)));
    let fields = message.fields.iter().map(|field| {
        let shown = data_value(&field.data);
        match (field_name(metadata, field.index), header.kind) {
            (Some(name), _) => format!("{}={shown}", short(name)),
            (None, MessageKind::DeltaFrame) => format!("[{}]={shown}", field.index),
            (None, _) => shown,
        }
    });
    let words = [number, kind.map(String::from), overall].into_iter().flatten().chain(fields);
    words.collect::<Vec<_>>().join("  ")
}

pub fn field_name(metadata: Option<&DataSetMetaData>, index: u16) -> Option<&str> {
    Some(metadata?.fields.get(usize::from(index))?.name.as_str()).filter(|name| !name.is_empty())
}

/// `metadata "Oven", version 7.9: Temperature (Double), Batch (String)`
pub fn metadata(metadata: &DataSetMetaData) -> String {
    let DataSetMetaData { name, version, fields, .. } = metadata;
    let fields = fields.iter().map(|it| format!("{} ({})", short(&it.name), it.built_in_type));
    let (name, fields) = (short(name), Vec::from_iter(fields).join(", "));
    format!("metadata \"{name}\", version {}.{}: {fields}", version.major, version.minor)
}

/// Why something was dropped, and what to do about it.
pub fn reason(dropped: &Dropped) -> String {
    match (dropped.cause, dropped.error) {
        (DropCause::Secured, _) => "it is secured; give --key-data or --security-group".into(),
        (cause @ DropCause::NoMetadata, _) => format!("{cause}; give --probe or --types"),
        (cause @ DropCause::Mismatch, _) => format!("{cause}; check --types"),
        (_, Some(error)) => error.to_string(),
        (cause, None) => cause.to_string(),
    }
}

/// A name is announced once and printed often, so a long one is cut.
pub fn short(name: &str) -> String {
    match name.char_indices().nth(NAME_CHARS_MAX) {
        Some((end, _)) => printable(&name[..end]) + "…",
        None => printable(name),
    }
}

pub fn status(code: StatusCode) -> String {
    opcua::types::StatusCode::from(code.0).to_string()
}

/// `243 ms`
pub fn span(span: Duration) -> String {
    format!("{} ms", span.as_millis())
}

pub fn data_value(data: &DataValue) -> String {
    match data.status {
        good if good.is_good() => value(&data.value),
        bad if bad.is_bad() => status(bad),
        uncertain => format!("{} ({})", value(&data.value), status(uncertain)),
    }
}

fn value(shown: &Value) -> String {
    match shown {
        Value::Int64(number) => number.to_string(),
        Value::UInt64(number) => number.to_string(),
        Value::StatusCode(code) => status(*code),
        Value::DataValue(data) => data_value(data),
        Value::DateTime(time) => match time.since_unix_epoch().filter(|span| *span < YEAR_10000) {
            Some(span) => humantime::format_rfc3339_millis(UNIX_EPOCH + span).to_string(),
            None => format!("DateTime({})", time.0),
        },
        Value::Array(array) if let Some(items) = array.items() => {
            format!("[{}]", items.iter().map(value).collect::<Vec<_>>().join(", "))
        }
        other => printable(&other.to_json().to_string()),
    }
}
