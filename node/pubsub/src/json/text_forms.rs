//! The built-in types that Part 6 writes as text with an inner structure.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{Datelike, FixedOffset, Timelike};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::date_time::{TICKS_PER_SECOND, UNIX_EPOCH_TICKS};
use crate::{DateTime, ExpandedNodeId, Guid, Identifier, NodeId, QualifiedName};

/// 9999-12-31T23:59:59Z, which stands for any later time too.
const LATEST_TICKS: i64 = 2_650_467_743_990_000_000;

const ESCAPED_IN_URI: &AsciiSet = &CONTROLS.add(b';').add(b'%');

/// Shows a value in its text form.
pub(super) struct Text<T>(pub T);

impl fmt::Display for Text<DateTime> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(DateTime(ticks @ 1..)) = *self else { return f.write_str("0001-01-01T00:00:00Z") };
        let since_unix = ticks.min(LATEST_TICKS) - UNIX_EPOCH_TICKS;
        let seconds = since_unix.div_euclid(TICKS_PER_SECOND as i64);
        let time = chrono::DateTime::from_timestamp(seconds, 0).unwrap_or_default().naive_utc();
        let mut text = *b"0000-00-00T00:00:00.0000000";
        for (place, mut number) in [
            (0..4, time.year().unsigned_abs()),
            (5..7, time.month()),
            (8..10, time.day()),
            (11..13, time.hour()),
            (14..16, time.minute()),
            (17..19, time.second()),
            (20..27, since_unix.rem_euclid(TICKS_PER_SECOND as i64) as u32),
        ] {
            for digit in text[place].iter_mut().rev() {
                *digit += (number % 10) as u8;
                number /= 10;
            }
        }
        let text = str::from_utf8(&text).map_err(|_| fmt::Error)?;
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))?;
        f.write_str("Z")
    }
}

impl DateTime {
    /// Shows it as ISO 8601 in UTC. The ends of the range are the years 1 and 9999.
    pub fn iso_8601(self) -> impl fmt::Display {
        Text(self)
    }
}

impl fmt::Display for Text<&ExpandedNodeId> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ExpandedNodeId { node_id, namespace_uri, server_index } = self.0;
        if *server_index != 0 {
            write!(f, "svr={server_index};")?;
        }
        let Some(uri) = namespace_uri else { return node_id.fmt(f) };
        let local = NodeId { namespace: 0, identifier: node_id.identifier.clone() };
        write!(f, "nsu={};{local}", utf8_percent_encode(uri, ESCAPED_IN_URI))
    }
}

impl fmt::Display for Text<&QualifiedName> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0.name.as_deref().unwrap_or_default();
        if self.0.namespace != 0 || name.contains(':') || name.starts_with("nsu=") {
            write!(f, "{}:", self.0.namespace)?;
        }
        f.write_str(name)
    }
}

pub(super) fn date_time(text: &str) -> Option<DateTime> {
    let time: chrono::DateTime<FixedOffset> = text.parse().ok()?;
    let whole = time.timestamp().saturating_mul(TICKS_PER_SECOND as i64);
    let rest = UNIX_EPOCH_TICKS + i64::from(time.timestamp_subsec_nanos() / 100);
    Some(DateTime(match whole.saturating_add(rest) {
        LATEST_TICKS.. => i64::MAX,
        ticks => ticks.max(0),
    }))
}

pub(super) fn guid(text: &str) -> Option<Guid> {
    let mut bytes = [0; 16];
    hex::decode_to_slice(text.replace('-', ""), &mut bytes).ok()?;
    Some(Guid(u128::from_be_bytes(bytes)))
}

pub(super) fn bytes(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

pub(super) fn expanded_node_id(text: &str) -> Option<ExpandedNodeId> {
    let mut rest = text;
    let server_uri = take(&mut rest, "svu=");
    let server_index = take(&mut rest, "svr=").map_or(Ok(0), str::parse).ok()?;
    let namespace_uri = take(&mut rest, "nsu=").map(unescaped);
    let namespace = take(&mut rest, "ns=").map_or(Ok(0), str::parse).ok()?;
    let identifier = match rest.split_once('=')? {
        ("i", id) => Identifier::Numeric(id.parse().ok()?),
        ("s", id) => Identifier::String(id.to_owned()),
        ("g", id) => Identifier::Guid(guid(id)?),
        ("b", id) => Identifier::Opaque(bytes(id)?),
        _ => return None,
    };
    let node_id = NodeId { namespace, identifier };
    let id = ExpandedNodeId { node_id, namespace_uri, server_index };
    Some(match server_uri {
        Some(uri) => on_unknown_server(uri, &id),
        None => id,
    })
}

/// No message carries the table that would give a server's URI an index.
pub(super) fn on_unknown_server(server_uri: &str, id: &ExpandedNodeId) -> ExpandedNodeId {
    let node_id = unresolved(&format!("svu={server_uri};{}", Text(id)));
    ExpandedNodeId { node_id, namespace_uri: None, server_index: 0 }
}

/// Gives the id a namespace index in place of its URI.
pub(super) fn local_node_id(id: ExpandedNodeId, namespaces: &[String]) -> NodeId {
    match id.namespace_uri.as_deref().map(|uri| namespace_index(uri, namespaces)) {
        None if id.server_index == 0 => id.node_id,
        Some(Some(namespace)) if id.server_index == 0 => NodeId { namespace, ..id.node_id },
        _ => unresolved(&Text(&id).to_string()),
    }
}

pub(super) fn qualified_name(text: &str, namespaces: &[String]) -> QualifiedName {
    let mut rest = text;
    let split = match take(&mut rest, "nsu=") {
        Some(uri) => namespace_index(&unescaped(uri), namespaces).map(|index| (index, rest)),
        None => text.split_once(':').and_then(|(index, name)| Some((index.parse().ok()?, name))),
    };
    let (namespace, name) = split.unwrap_or((0, text));
    QualifiedName { namespace, name: Some(name.to_owned()) }
}

/// The namespaces of metadata leave out that of OPC UA, so they count from 1.
fn namespace_index(uri: &str, namespaces: &[String]) -> Option<u16> {
    const STANDARD: &str = "http://opcfoundation.org/UA/";
    /// Bounds the time that one name can take.
    const SEARCHED_MAX: usize = 1000;
    let others = namespaces.iter().map(String::as_str).skip_while(|&first| first == STANDARD);
    let mut all = std::iter::once(STANDARD).chain(others).take(SEARCHED_MAX);
    all.position(|candidate| candidate == uri)?.try_into().ok()
}

/// An id whose URI has no index keeps its whole text, in namespace 0.
fn unresolved(text: &str) -> NodeId {
    NodeId { namespace: 0, identifier: Identifier::String(text.to_owned()) }
}

fn take<'a>(rest: &mut &'a str, prefix: &str) -> Option<&'a str> {
    let (part, after) = rest.strip_prefix(prefix)?.split_once(';')?;
    *rest = after;
    Some(part)
}

fn unescaped(uri: &str) -> String {
    percent_decode_str(uri).decode_utf8_lossy().into_owned()
}
