//! The text form of an OPC UA node id (Part 6, 5.1.12).

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::limits::ADDRESS_BYTES_MAX;
use crate::diagnostic::{Problem, is_hidden, quoted};

const FORMS: &str = "write it like ns=2;s=Name, ns=2;i=1001 or nsu=urn:example:press;s=Name";

/// The one spelling of a node id: lower-case prefixes and GUID, no leading zeros, no `ns=0;`.
pub fn canonical(text: &str) -> Result<String, Problem> {
    if text.is_empty() {
        return Err(Problem::new("the node id is empty", FORMS));
    }
    parse(text)
        .map_err(|fault| Problem::new(format!("{} is not a node id: {fault}", quoted(text)), FORMS))
}

fn parse(text: &str) -> Result<String, String> {
    if text.len() > ADDRESS_BYTES_MAX {
        return Err(format!("it is longer than {ADDRESS_BYTES_MAX} bytes"));
    }
    if text.contains(is_hidden) {
        return Err("it holds a line break or another invisible character".into());
    }
    let (prefix, rest) = split_prefix(text);
    if prefix != "ns" && prefix != "nsu" {
        return Ok(identifier(text)?);
    }
    let (namespace, rest) = rest.split_once(';').ok_or("nothing follows the namespace")?;
    let (namespace, identifier) = (namespace.trim(), identifier(rest)?);
    match (prefix.as_str(), namespace.parse::<u16>()) {
        ("ns", Ok(0)) => Ok(identifier),
        ("ns", Ok(index)) => Ok(format!("ns={index};{identifier}")),
        ("ns", Err(_)) => Err("`ns=` takes a number up to 65535, and `nsu=` takes a URI".into()),
        _ if namespace.is_empty() => Err("the namespace URI is empty".into()),
        _ => Ok(format!("nsu={namespace};{identifier}")),
    }
}

fn identifier(text: &str) -> Result<String, &'static str> {
    let (prefix, value) = split_prefix(text);
    match prefix.as_str() {
        "i" | "s" | "g" | "b" if value.is_empty() => Err("its identifier is empty"),
        "i" => match value.trim().parse::<u32>() {
            Ok(number) => Ok(format!("i={number}")),
            Err(_) => Err("`i=` takes a number up to 4294967295"),
        },
        "s" => Ok(format!("s={value}")),
        "g" => {
            let guid = value.trim().trim_matches(['{', '}']).to_ascii_lowercase();
            let is_guid = guid.split('-').map(str::len).eq([8, 4, 4, 4, 12])
                && guid.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
            is_guid.then(|| format!("g={guid}")).ok_or("`g=` takes 8-4-4-4-12 hex digits")
        }
        "b" if STANDARD.decode(value).is_ok() => Ok(format!("b={value}")),
        "b" => Err("`b=` takes padded base64"),
        _ => Err("its identifier must start with `s=`, `i=`, `g=` or `b=`"),
    }
}

fn split_prefix(text: &str) -> (String, &str) {
    let (prefix, rest) = text.split_once('=').unwrap_or_default();
    (prefix.trim().to_ascii_lowercase(), rest)
}
