//! The URLs of a plant, in one spelling: lower-case scheme and host, and a port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::limits::ADDRESS_BYTES_MAX;
use crate::diagnostic::{Problem, is_hidden, quoted};

const DEFAULT_PORT: u16 = 4840;
const HTTP_PORT: u16 = 80;
const BROKER_SCHEMES: [&str; 4] = ["mqtt", "mqtts", "kafka", "kafkas"];

pub fn canonical_endpoint(text: &str) -> Result<String, Problem> {
    let (address, path) = parse(text, "opc.tcp", DEFAULT_PORT, Hosts::Specific)?;
    Ok(address + path)
}

pub fn canonical_destination(text: &str) -> Result<String, Problem> {
    let scheme = text.split("://").next().unwrap_or_default().to_ascii_lowercase();
    if BROKER_SCHEMES.contains(&scheme.as_str()) {
        let what = format!("publishing to {scheme}://");
        return Err(Problem::unavailable(&what, "publish to opc.udp://, or remove this publisher"));
    }
    canonical_udp(text, Hosts::Specific)
}

/// Where a subscriber listens.
pub fn canonical_listener(text: &str) -> Result<String, Problem> {
    canonical_udp(text, Hosts::AlsoUnspecified)
}

pub fn canonical_dispatch(text: &str) -> Result<String, Problem> {
    if text.get(..8).is_some_and(|start| start.eq_ignore_ascii_case("https://")) {
        let cure = "dispatch to http:// on this PC or a trusted network, and let a proxy there \
                    add TLS";
        return Err(Problem::unavailable("dispatching to https://", cure));
    }
    let (address, path) = parse(text, "http", HTTP_PORT, Hosts::Specific)?;
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || "/?%-._~!$&'()*+,;=:@".contains(*c);
    if let Some(c) = path.chars().find(|c| !is_plain(c)) {
        let cure = "percent-encode it, as in %23 for `#`";
        return Err(Problem::new(format!("the URL's path holds {c:?}"), cure));
    }
    Ok(address + if path.is_empty() { "/" } else { path })
}

/// The address in a canonical URL, unless it has a host's name.
pub fn ip_address(url: &str) -> Option<IpAddr> {
    url.split('/').nth(2)?.parse().ok().as_ref().map(SocketAddr::ip)
}

#[derive(Clone, Copy, PartialEq)]
enum Hosts {
    Specific,
    /// Also 0.0.0.0 and `[::]`.
    AlsoUnspecified,
}

fn canonical_udp(text: &str, hosts: Hosts) -> Result<String, Problem> {
    match parse(text, "opc.udp", DEFAULT_PORT, hosts)? {
        (address, "" | "/") => Ok(address),
        (address, _) => Err(Problem::new("a UDP address has no path", format!("write {address}"))),
    }
}

/// Splits a URL into `scheme://host:port` and its path.
fn parse<'a>(
    text: &'a str,
    scheme: &str,
    default_port: u16,
    hosts: Hosts,
) -> Result<(String, &'a str), Problem> {
    let refuse = |fault: &str| {
        let cure = format!("write it like {scheme}://192.168.0.10:{default_port}");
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
        _ => (authority, default_port),
    };
    if port == 0 {
        return Err(refuse("needs a port from 1 to 65535"));
    }
    let host = canonical_host(host, hosts).ok_or_else(|| {
        refuse(&format!("has {}, which is no host's name or IP address", quoted(host)))
    })?;
    Ok((format!("{scheme}://{host}:{port}"), path))
}

fn canonical_host(host: &str, hosts: Hosts) -> Option<String> {
    let usable =
        |ip: IpAddr| (hosts == Hosts::AlsoUnspecified || !ip.is_unspecified()).then_some(ip);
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
