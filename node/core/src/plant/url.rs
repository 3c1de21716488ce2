//! The URLs of sources and publishers, in one spelling: lower-case scheme and host, and a port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::limits::ADDRESS_BYTES_MAX;
use crate::diagnostic::{Problem, is_hidden, quoted};

const DEFAULT_PORT: u16 = 4840;
const BROKER_SCHEMES: [&str; 4] = ["mqtt", "mqtts", "kafka", "kafkas"];

pub fn canonical_endpoint(text: &str) -> Result<String, Problem> {
    let (address, path) = parse(text, "opc.tcp")?;
    Ok(address + path)
}

pub fn canonical_destination(text: &str) -> Result<String, Problem> {
    let scheme = text.split("://").next().unwrap_or_default().to_ascii_lowercase();
    if BROKER_SCHEMES.contains(&scheme.as_str()) {
        let what = format!("publishing to {scheme}://");
        return Err(Problem::unavailable(&what, "publish to opc.udp://, or remove this publisher"));
    }
    match parse(text, "opc.udp")? {
        (address, "" | "/") => Ok(address),
        (address, _) => Err(Problem::new("a UDP address has no path", format!("write {address}"))),
    }
}

/// Splits a URL into `scheme://host:port` and its path.
fn parse<'a>(text: &'a str, scheme: &str) -> Result<(String, &'a str), Problem> {
    let refuse = |fault: &str| {
        let cure = format!("write it like {scheme}://192.168.0.10:{DEFAULT_PORT}");
        Problem::new(format!("the URL {fault}"), cure)
    };
    if text.len() > ADDRESS_BYTES_MAX {
        return Err(refuse(&format!("is longer than {ADDRESS_BYTES_MAX} bytes")));
    }
    if text.contains(|c: char| c.is_whitespace() || is_hidden(c)) {
        return Err(refuse("holds a space or an invisible character"));
    }
    let (_, rest) = (text.split_once("://"))
        .filter(|(given, _)| given.eq_ignore_ascii_case(scheme))
        .ok_or_else(|| refuse(&format!("must start with {scheme}://")))?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    if authority.contains('@') {
        return Err(refuse("must not hold a user or a password"));
    }
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => (host, port.parse().unwrap_or(0)),
        _ => (authority, DEFAULT_PORT),
    };
    if port == 0 {
        return Err(refuse("needs a port from 1 to 65535"));
    }
    let host = canonical_host(host).ok_or_else(|| {
        refuse(&format!("has {}, which is no host's name or IP address", quoted(host)))
    })?;
    Ok((format!("{scheme}://{host}:{port}"), path))
}

fn canonical_host(host: &str) -> Option<String> {
    let usable = |ip: IpAddr| (!ip.is_unspecified()).then_some(ip);
    if let Some(inner) = host.strip_prefix('[') {
        let ip = inner.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?;
        return Some(format!("[{}]", usable(ip.into())?));
    }
    // A resolver would read 192.168.1 or 192.168.0.010 as some other address.
    if host.chars().all(|c| c.is_ascii_digit() || c == '.') {
        return Some(usable(host.parse::<Ipv4Addr>().ok()?.into())?.to_string());
    }
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
    };
    host.trim_end_matches('.').split('.').all(is_label).then(|| host.to_ascii_lowercase())
}
