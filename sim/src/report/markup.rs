//! Text, numbers and tables as the page shows them.

use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;

use crate::record::Violation;

/// A longer list of nodes is folded away.
pub const NAMES_OPEN_MAX: usize = 8;

/// Further rows are folded away, so that a browser need not lay them out.
const ROWS_OPEN_MAX: usize = 40;

/// Safe between tags, and in an attribute with double quotes.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// An enum variant's name in files, with spaces for its hyphens.
pub fn words(variant: impl Serialize) -> String {
    let name = serde_json::to_value(variant).unwrap_or_default();
    name.as_str()
        .unwrap_or_default()
        .replace('-', " ")
        .replace("plc", "PLC")
        .replace("one way", "one-way")
}

pub fn violation_time(violation: &Violation) -> Duration {
    Duration::try_from_secs_f64(violation.at_s).unwrap_or_default()
}

pub fn moment(at: Duration) -> String {
    format!("{:.3} s", at.as_secs_f64())
}

pub fn length(time: Duration) -> String {
    match time.as_millis() {
        millis @ ..1000 => format!("{millis} ms"),
        _ => format!("{:.2} s", time.as_secs_f64()),
    }
}

/// A moment that moves the chart's cursor when it is clicked.
pub fn moment_link(at: Duration) -> String {
    format!(r##"<a href="#chart" data-at="{}">{}</a>"##, at.as_secs_f64(), moment(at))
}

pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// The first `max` items, and how many more there are.
pub fn some_of<T: AsRef<str>>(
    items: impl IntoIterator<Item = T>,
    max: usize,
    separator: &str,
) -> String {
    let mut items = items.into_iter();
    let mut shown = Vec::from_iter(items.by_ref().take(max).map(|item| item.as_ref().to_owned()));
    if let more @ 1.. = items.count() {
        shown.push(format!("and {more} more"));
    }
    shown.join(separator)
}

pub fn section(id: &str, heading: &str, body: &str) -> String {
    format!("<section id=\"{id}\"><h2>{heading}</h2>\n{body}</section>")
}

pub fn folded(summary: &str, body: &str) -> String {
    format!("<details><summary>{summary}</summary>{body}</details>")
}

/// Cells are markup. Each heading comes with its column's share of the width, in percent.
pub fn table<const N: usize>(
    class: &str,
    columns: [(&str, u8); N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let head = columns.map(|(name, width)| format!(r#"<th style="width:{width}%">{name}</th>"#));
    let row = |cells: [String; N]| format!("<tr><td>{}</td></tr>\n", cells.join("</td><td>"));
    let rows = Vec::from_iter(rows.into_iter().map(row));
    let part = |rows: &[String]| {
        let (head, rows) = (head.concat(), rows.concat());
        format!("<table class=\"{class}\"><thead><tr>{head}</tr></thead>\n{rows}</table>")
    };
    match rows.split_at_checked(ROWS_OPEN_MAX) {
        Some((open, rest @ [_, ..])) => {
            part(open) + &folded(&counted(rest.len(), "more row"), &part(rest))
        }
        _ => part(&rows),
    }
}
