//! Which address peers should use, and why an address cannot be listened on.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::{fmt, io};

use anyhow::{Context, Result, anyhow, bail};
use plantmesh_mesh::Address;
use serde::{Deserialize, Serialize};

use crate::data_dir::DataDir;

/// The value of `--advertise`: an IP address or a DNS name, with or without a port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Advertise {
    Whole(Address),
    /// Takes the port that the node listens on.
    Host(String),
}

impl FromStr for Advertise {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let host = match text.parse() {
            Ok(IpAddr::V6(ip)) => format!("[{ip}]"),
            _ => text.to_owned(),
        };
        match (text.parse(), format!("{host}:1").parse::<Address>()) {
            (Ok(address), _) => Ok(Self::Whole(address)),
            (_, Ok(_)) => Ok(Self::Host(host)),
            _ => Err("peers cannot connect to that; give one of this PC's own IP addresses or \
                      DNS names, such as 192.168.0.11 or gateway-a.plant:7400"),
        }
    }
}

impl TryFrom<String> for Advertise {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Advertise> for String {
    fn from(advertise: Advertise) -> Self {
        advertise.to_string()
    }
}

impl fmt::Display for Advertise {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(address) => address.fmt(formatter),
            Self::Host(host) => host.fmt(formatter),
        }
    }
}

/// Parses `IP:PORT` for a flag.
pub fn parse(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "write an IP address and a port, such as 127.0.0.1:7400")
}

/// The address at which peers reach a node that listens on `listen`.
pub fn advertised(listen: SocketAddr, advertise: Option<&Advertise>) -> Result<Address> {
    let text = match advertise {
        Some(Advertise::Whole(address)) => return Ok(address.clone()),
        Some(Advertise::Host(host)) => format!("{host}:{}", listen.port()),
        None if listen.ip().is_unspecified() => {
            let cards = if_addrs::get_if_addrs().context(
                "cannot list this PC's network cards; give its address with --advertise IP",
            )?;
            let cards = cards.into_iter().map(|card| (card.ip(), card.name));
            SocketAddr::new(sole_address(cards, listen)?, listen.port()).to_string()
        }
        None => listen.to_string(),
    };
    Ok(text.parse()?)
}

fn sole_address(
    cards: impl IntoIterator<Item = (IpAddr, String)>,
    listen: SocketAddr,
) -> Result<IpAddr> {
    let usable = |ip: &IpAddr| !ip.is_loopback() && ip.is_ipv4() == listen.is_ipv4();
    let cards: Vec<_> = cards.into_iter().filter(|(ip, _)| usable(ip)).collect();
    match cards.as_slice() {
        [(ip, _)] => Ok(*ip),
        [] => bail!(
            "this PC has no network address that other nodes could reach; give the one it will \
             have with --advertise IP, or use --listen 127.0.0.1:{} for a mesh on this PC alone",
            listen.port()
        ),
        _ => {
            let listed: Vec<_> = cards.iter().map(|(ip, name)| format!("{ip} ({name})")).collect();
            bail!(
                "this PC has several network addresses: {}; choose the one that other nodes \
                 should use with --advertise IP",
                listed.join(", ")
            )
        }
    }
}

/// Says why the mesh's UDP socket could not be bound.
pub fn mesh_failure(listen: SocketAddr, dir: &DataDir, error: &io::Error) -> anyhow::Error {
    let change = format!("choose another with `{}`", dir.command("config set listen IP:PORT"));
    anyhow!(bind_failure("UDP", listen, error, &change))
}

/// The same, before there is a node whose settings could be changed.
pub fn join_failure(listen: SocketAddr, error: &io::Error) -> anyhow::Error {
    anyhow!(bind_failure("UDP", listen, error, "join with another --listen"))
}

/// Says why the admin API's TCP socket could not be bound.
pub fn admin_failure(admin: SocketAddr, dir: &DataDir, error: &io::Error) -> anyhow::Error {
    let change = format!("choose another with `{}`", dir.command("config set admin IP:PORT"));
    anyhow!(bind_failure("TCP", admin, error, &change))
}

/// Says why the OPC UA server's TCP socket could not be bound.
pub fn opcua_failure(opcua: SocketAddr, dir: &DataDir, error: &io::Error) -> anyhow::Error {
    let change = format!("choose another with `{}`", dir.command("config set opcua IP:PORT"));
    anyhow!(bind_failure("TCP", opcua, error, &change))
}

fn bind_failure(protocol: &str, address: SocketAddr, error: &io::Error, change: &str) -> String {
    let (ip, port) = (address.ip(), address.port());
    match error.kind() {
        io::ErrorKind::AddrInUse => format!(
            "{protocol} port {port} is already in use ({address}); stop the program that holds \
             it, which may be another node, or {change}"
        ),
        io::ErrorKind::AddrNotAvailable => format!(
            "cannot listen on {address}, since no network card of this PC has the address {ip}; \
             bring that card up, or {change}"
        ),
        _ => format!("cannot listen on {protocol} {address}: {error}; {change}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(addresses: &[&str]) -> Result<String> {
        let cards =
            addresses.iter().zip(0..).map(|(ip, n)| (ip.parse().unwrap(), format!("eth{n}")));
        Ok(sole_address(cards, "0.0.0.0:7400".parse().unwrap())?.to_string())
    }

    #[test]
    fn the_one_reachable_address_is_the_default() {
        assert_eq!(choose(&["127.0.0.1", "192.0.2.7", "2001:db8::7"]).unwrap(), "192.0.2.7");
    }

    #[test]
    fn no_address_is_guessed() {
        assert!(choose(&["127.0.0.1"]).unwrap_err().to_string().contains("--advertise"));
        let several = choose(&["192.0.2.7", "198.51.100.7"]).unwrap_err().to_string();
        assert!(several.contains("198.51.100.7 (eth1)") && several.contains("--advertise"));
    }

    #[test]
    fn the_advertised_port_defaults_to_the_listening_one() {
        let listen = "0.0.0.0:7401".parse().unwrap();
        let with = |flag: &str| advertised(listen, flag.parse().ok().as_ref()).unwrap().to_string();
        assert_eq!(with("192.0.2.7"), "192.0.2.7:7401");
        assert_eq!(with("192.0.2.7:9000"), "192.0.2.7:9000");
        assert_eq!(with("2001:db8::7"), "[2001:db8::7]:7401");
        assert_eq!(with("Gateway-A.plant"), "gateway-a.plant:7401");
        for useless in ["0.0.0.0", "192.0.2", "gateway:0", "udp://gateway", ""] {
            assert!(useless.parse::<Advertise>().is_err(), "{useless}");
        }
    }
}
