//! A report for people.

use console::style;
use plantmesh_core::diagnostic::printable;
use plantmesh_pubsub::{DateTime, StatusCode};
use serde_json::Value as Json;

use super::report::{Field, Members, Report};
use super::types::spelling;
use crate::subscribe::text::{data_value, short, status};
use crate::terminal::{counted, table};

/// What other lines say already.
const LEFT_OUT: [&str; 5] =
    ["group_header", "payload_header", "policy_uri", "payload_offset", "plaintext_payload"];

pub fn render(report: &Report) -> String {
    let (encoding, size) = (report.encoding.to_uppercase(), counted(report.size, "byte"));
    let mut parts =
        vec![section(&format!("{encoding} message of {size}"), &report.network_message)];
    for (title, members) in [
        ("Security, with a valid signature", &report.security),
        ("Chunk", &report.chunk),
        ("Probe", &report.probe),
        ("Announcement", &report.announcement),
        ("Status", &report.status),
    ] {
        parts.extend(members.as_ref().map(|members| section(title, members)));
    }
    if let Some(metadata) = &report.metadata {
        parts.push(section("Metadata", &metadata.header));
        let rows = metadata.fields.iter().map(|field| [short(&field.name), spelling(field)]);
        parts.push(indented(&table(["FIELD", "TYPE"], rows)));
    }
    for (number, data_set) in (1..).zip(&report.dataset_messages) {
        parts.push(section(&format!("DataSetMessage {number}"), &data_set.header));
        if !data_set.fields.is_empty() {
            // Values stay out of the table, where a long one would widen every row.
            let rows = data_set.fields.iter().map(|it| [label(it), type_of(it), "\0".into()]);
            let columns = table(["FIELD", "TYPE", "VALUE"], rows);
            let values = data_set.fields.iter().map(value).chain([String::new()]);
            let lines = columns.split('\0').zip(values).map(|(start, end)| format!("{start}{end}"));
            parts.push(indented(&lines.collect::<String>()));
        }
    }
    parts.join("\n\n")
}

fn section(title: &str, members: &Members) -> String {
    let shown = members.0.iter().filter(|(name, value)| {
        !value.is_null() && !LEFT_OUT.contains(name) && (*name, value) != ("valid", &true.into())
    });
    let lines = shown
        .map(|(name, value)| format!("\n  {:24}{}", name.replace('_', " "), member(name, value)));
    format!("{}{}", style(title).bold(), lines.collect::<String>())
}

fn member(name: &str, value: &Json) -> String {
    match value {
        Json::String(ticks) if name.ends_with("timestamp") => {
            DateTime(ticks.parse().unwrap_or_default()).iso_8601().to_string()
        }
        Json::Number(code) if name.starts_with("status") => {
            let shift = if name == "status" { 16 } else { 0 };
            status(StatusCode((code.as_u64().unwrap_or_default() as u32) << shift))
        }
        Json::String(text) => printable(text),
        Json::Array(items) => Vec::from_iter(items.iter().map(|it| member("", it))).join(", "),
        Json::Object(_) if let Some(of_type) = value["type"].as_str() => {
            format!("{} ({of_type})", member("", &value["value"]))
        }
        other => printable(&other.to_string()),
    }
}

fn label(field: &Field) -> String {
    field.name.as_deref().map(short).or(field.index.map(|it| it.to_string())).unwrap_or_default()
}

fn type_of(field: &Field) -> String {
    let lengths = field.dimensions().into_iter().flatten().map(|length| format!("[{length}]"));
    short(&format!("{}{}", field.type_name(), lengths.collect::<String>()))
}

fn value(field: &Field) -> String {
    let times = [("source", field.data.source_timestamp), ("server", field.data.server_timestamp)];
    let times = times.map(|(whose, time)| Some(format!("  {whose} time {}", time?.iso_8601())));
    data_value(&field.data) + &times.into_iter().flatten().collect::<String>()
}

fn indented(text: &str) -> String {
    format!("  {}", text.replace('\n', "\n  "))
}
