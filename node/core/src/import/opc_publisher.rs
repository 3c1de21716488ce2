//! OPC Publisher's `publishednodes.json`.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::NoteKind::LeftOut;
use super::listing::{Item, Listing, Notes, Server, whole};
use super::object::{Fault, Object};
use crate::diagnostic::Problem;
use crate::plant::{Security, node_id};

/// Bounds the memory of the parsed file.
const VALUES_MAX: usize = 3_000_000;
const DEFAULT_SAMPLING: Duration = Duration::from_secs(1);
const EVENTS: &str = "it subscribes to events, and plantmesh reads only values";

pub fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    let inside = text.strip_prefix('[').map(str::trim_start);
    inside.unwrap_or(text).starts_with(['{', '/']) || inside.is_some_and(|t| t.starts_with(']'))
}

pub fn read(text: &str, listing: &mut Listing) -> Result<(), Problem> {
    // Syntax errors of a `Value` hold a place, and none of the text.
    let root = serde_json::from_slice(&strict(text)?).map_err(|error| {
        let cure = "correct it there; at most 127 levels may be nested";
        Problem::new(format!("it is not JSON: {error}"), cure)
    })?;
    let entries = match root {
        Value::Array(entries) => entries,
        single => vec![single],
    };
    for (value, number) in entries.into_iter().zip(1..) {
        let entry = format!("entry {number}");
        let read = Object::new(&entry, value).and_then(|object| server(object, &mut listing.notes));
        let (mut server, nodes, sampling) = match read {
            Ok(read) => read,
            Err(fault) => {
                listing.count_tag()?;
                listing.notes.add(LeftOut, &entry, fault);
                continue;
            }
        };
        for (value, number) in nodes.into_iter().zip(1..) {
            listing.count_tag()?;
            let (entry, notes) = (format!("{entry}, node {number}"), &mut listing.notes);
            match Object::new(&entry, value).and_then(|node| item(node, sampling, notes)) {
                Ok(item) => server.items.push(item),
                Err(fault) => notes.add(LeftOut, &entry, fault),
            }
        }
        listing.servers.push(server);
    }
    Ok(())
}

/// Also gives its nodes, and their default sampling.
fn server(mut entry: Object, notes: &mut Notes) -> Result<(Server, Vec<Value>, Duration), Fault> {
    let mut nodes = entry.list("OpcNodes");
    let single = entry.child("NodeId")?.take("Identifier");
    nodes.extend(single.map(|id| serde_json::json!({ "Id": id })));
    if entry.take("OpcEvents").is_some() {
        if nodes.is_empty() {
            return Err(EVENTS.into());
        }
        notes.add(LeftOut, &format!("{}, `OpcEvents`", entry.entry), EVENTS);
    }
    if nodes.is_empty() {
        return Err("it lists no `OpcNodes`".into());
    }
    if entry.word("UseReverseConnect")?.as_deref() == Some("true") {
        return Err("its server calls the client (reverse connect), which plantmesh lacks".into());
    }

    // The default of `UseSecurity` differs between versions, and a policy overrides it.
    let policy = entry.word("EndpointSecurityPolicy")?;
    let has_policy = policy.as_ref().is_some_and(|policy| !policy.ends_with("none"));
    if has_policy {
        notes.ignore(&entry.entry, "`EndpointSecurityPolicy`: plantmesh chooses the policy");
    }
    let (mode, is_secure) = (entry.word("EndpointSecurityMode")?, entry.word("UseSecurity")?);
    let security = match (mode.as_deref(), is_secure.as_deref()) {
        (Some("sign"), _) => Some(Security::Sign),
        (Some("signandencrypt"), _) | (None, Some("true")) => Some(Security::SignAndEncrypt),
        (Some("none"), _) | (None, Some("false")) if !has_policy => Some(Security::None),
        _ => None,
    };

    let user = entry.text("OpcAuthenticationUsername")?;
    entry.take("OpcAuthenticationPassword");
    let user = match entry.word("OpcAuthenticationMode")?.as_deref() {
        None | Some("anonymous") if user.is_none() => None,
        None | Some("usernamepassword") if user.is_some() => user,
        Some("anonymous") => {
            notes.ignore(&entry.entry, "its user, since `OpcAuthenticationMode` is Anonymous");
            None
        }
        _ => {
            let cause = "it logs in without a readable user name, so the source is anonymous; \
                         add --user if the server refuses that";
            notes.ignore(&entry.entry, cause);
            None
        }
    };
    let sampling = interval(&mut entry, "DataSetSamplingInterval", notes);
    let server = Server {
        entry: entry.entry.clone(),
        endpoint: Some(entry.text("EndpointUrl")?.ok_or("it has no `EndpointUrl`")?),
        security,
        user,
        ..Server::default()
    };
    entry.finish(notes);
    Ok((server, nodes, sampling.unwrap_or(DEFAULT_SAMPLING)))
}

fn item(mut node: Object, sampling: Duration, notes: &mut Notes) -> Result<Item, Fault> {
    if ["EventFilter", "ConditionHandling", "ModelChangeHandling"]
        .iter()
        .any(|key| node.take(key).is_some())
    {
        return Err(EVENTS.into());
    }
    // With any of these, the node's own value is not what was meant.
    let attribute = node.word("AttributeId")?.filter(|id| id != "value" && id != "13");
    let narrowed = ["BrowsePath", "IndexRange"].into_iter().find(|key| node.take(key).is_some());
    if let Some(key) = narrowed.or(attribute.map(|_| "AttributeId")) {
        return Err(format!("it has `{key}`, and plantmesh reads a node's whole value by its id"));
    }
    if node.take("TriggeredNodes").is_some() {
        let cause = "plantmesh has no triggers; list these nodes among the others";
        notes.add(LeftOut, &format!("{}, `TriggeredNodes`", node.entry), cause);
    }
    let id = node.text("Id")?.or(node.text("ExpandedNodeId")?).ok_or("it has no `Id`")?;
    // Tools fill in the id where a name is missing.
    let mut name = |key| Ok::<_, Fault>(node.text(key)?.filter(|name| *name != id));
    let name = match name("DataSetFieldId")? {
        None => name("DisplayName")?,
        field => field,
    };
    let item = Item {
        entry: node.entry.clone(),
        name,
        node: from_uri(&id).unwrap_or(id),
        sampling: Some(interval(&mut node, "OpcSamplingInterval", notes).unwrap_or(sampling)),
        deadband: node.deadband(["DeadbandType", "DeadbandValue"], notes),
        queue_size: node.setting("QueueSize", notes, whole),
        ..Item::default()
    };
    node.finish(notes);
    Ok(item)
}

/// `http://example.com/press#s=Die+1`, whose text is encoded as in a web form.
fn from_uri(id: &str) -> Option<String> {
    let is_uri = node_id::canonical(id).is_err() && !id.contains("&srv=");
    let (namespace, identifier) = id.split_once('#').filter(|_| is_uri)?;
    let identifier = if identifier.starts_with("s=") {
        percent_decode_str(&identifier.replace('+', " ")).decode_utf8().ok()?.into_owned()
    } else {
        identifier.to_owned()
    };
    namespace.contains(':').then(|| format!("nsu={};{identifier}", namespace.replace(';', "%3B")))
}

/// In milliseconds, or as `[days.]hh:mm:ss[.fraction]`, which comes first.
fn interval(object: &mut Object, key: &str, notes: &mut Notes) -> Option<Duration> {
    let seconds = |count: f64| Duration::try_from_secs_f64(count).ok();
    let millis = object.setting(key, notes, |text| seconds(text.parse::<f64>().ok()? / 1e3));
    let span = object.setting(&format!("{key}Timespan"), notes, |text| {
        let [hours, minutes, rest] = Vec::from_iter(text.split(':')).try_into().ok()?;
        let (days, hours) = hours.split_once('.').unwrap_or(("0", hours));
        let parts = [(days, 86_400.0), (hours, 3600.0), (minutes, 60.0), (rest, 1.0)];
        seconds(
            parts.iter().map(|(n, unit)| Some(n.parse::<f64>().ok()? * unit)).sum::<Option<_>>()?,
        )
    });
    span.or(millis)
}

/// Blanks the comments and trailing commas that OPC Publisher accepts, so that places stay put.
fn strict(text: &str) -> Result<Vec<u8>, Problem> {
    let (mut bytes, mut at, mut values, mut comma) = (text.as_bytes().to_vec(), 0, 0, None);
    while at < bytes.len() {
        let rest = &text.as_bytes()[at..];
        let comment = match rest {
            [b'/', b'/', ..] => rest.iter().take_while(|byte| !b"\r\n".contains(byte)).count(),
            [b'/', b'*', ..] => text[at + 2..].find("*/").map_or(rest.len(), |inner| inner + 4),
            _ => 0,
        };
        if comment > 0 {
            bytes[at..at + comment].iter_mut().filter(|b| **b != b'\n').for_each(|b| *b = b' ');
            at += comment;
            continue;
        }
        if let (b']' | b'}', Some(comma)) = (rest[0], comma) {
            bytes[comma] = b' ';
        }
        if !rest[0].is_ascii_whitespace() {
            comma = (rest[0] == b',').then_some(at);
        }
        // An object costs as much memory as several plain values.
        values += match rest[0] {
            b',' | b'[' => 1,
            b'{' => 4,
            _ => 0,
        };
        if values > VALUES_MAX {
            return Err(Problem::new("it holds millions of values", "import it in parts"));
        }
        at += 1;
        if rest[0] == b'"' {
            while let Some(byte) = bytes.get(at).filter(|byte| **byte != b'"') {
                at += if *byte == b'\\' { 2 } else { 1 };
            }
            at += 1;
        }
    }
    Ok(bytes)
}
