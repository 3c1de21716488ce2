//! Which address peers should use, and why an address cannot be listened on.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};

use crate::data_dir::DataDir;

/// The value of `--advertise`.
#[derive(Clone, Copy, Debug)]
pub struct Advertise {
    ip: IpAddr,
    port: Option<u16>,
}

impl FromStr for Advertise {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let advertise = match (text.parse::<SocketAddr>(), text.parse()) {
            (Ok(address), _) => Self { ip: address.ip(), port: Some(address.port()) },
            (_, Ok(ip)) => Self { ip, port: None },
            _ => return Err("write an IP address, such as 192.168.0.11 or 192.168.0.11:7400"),
        };
        if advertise.ip.is_unspecified() || advertise.ip.is_multicast() || advertise.port == Some(0)
        {
            return Err("peers cannot connect to that; give one of this PC's own addresses");
        }
        Ok(advertise)
    }
}

/// Parses `IP:PORT` for a flag.
pub fn parse(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "write an IP address and a port, such as 127.0.0.1:7400")
}

/// The address at which peers reach a node that listens on `listen`.
pub fn advertised(listen: SocketAddr, advertise: Option<Advertise>) -> Result<SocketAddr> {
    if let Some(Advertise { ip, port }) = advertise {
        return Ok(SocketAddr::new(ip, port.unwrap_or(listen.port())));
    }
    if !listen.ip().is_unspecified() {
        return Ok(listen);
    }
    let cards = if_addrs::get_if_addrs()
        .context("cannot list this PC's network cards; give its address with --advertise IP")?;
    let cards = cards.into_iter().map(|card| (card.ip(), card.name));
    Ok(SocketAddr::new(sole_address(cards, listen)?, listen.port()))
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
pub fn mesh_failure(listen: SocketAddr, error: &io::Error) -> anyhow::Error {
    anyhow!(bind_failure("UDP", listen, error, "set this node up with another --listen"))
}

/// Says why the admin API's TCP socket could not be bound.
pub fn admin_failure(admin: SocketAddr, dir: &DataDir, error: &io::Error) -> anyhow::Error {
    let change = format!("change `admin` in {}", dir.settings_path().display());
    anyhow!(bind_failure("TCP", admin, error, &change))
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
        let with = |flag: &str| advertised(listen, flag.parse().ok()).unwrap().to_string();
        assert_eq!(with("192.0.2.7"), "192.0.2.7:7401");
        assert_eq!(with("192.0.2.7:9000"), "192.0.2.7:9000");
        assert!("0.0.0.0".parse::<Advertise>().is_err());
    }
}
