//! The network card that an `interface` setting names.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;

use if_addrs::IfAddr;
use socket2::Socket;

#[derive(Clone, Copy)]
pub struct Interface {
    pub index: u32,
    /// One of its addresses, of the family that was asked for if it has any.
    pub ip: IpAddr,
}

impl Interface {
    /// `wanted` is the name of a card or one of its addresses, and `peer` is what it is to reach.
    pub fn find(wanted: &str, peer: IpAddr) -> io::Result<Self> {
        let cards = if_addrs::get_if_addrs()?;
        let named =
            cards.iter().filter(|card| card.name == wanted || wanted.parse() == Ok(card.ip()));
        let card = named.min_by_key(|card| card.ip().is_ipv4() != peer.is_ipv4());
        let Some((index, ip)) = card.and_then(|card| Some((card.index?, card.ip()))) else {
            let known = Vec::from_iter(cards.iter().map(|c| format!("{} ({})", c.name, c.ip())));
            return Err(io::Error::other(format!(
                "this PC has no interface {wanted:?} with an address; give one of {}",
                known.join(", ")
            )));
        };
        if peer.is_ipv4() && !ip.is_ipv4() {
            return Err(io::Error::other(format!(
                "the interface {wanted:?} has no IPv4 address; give it one, or name another"
            )));
        }
        Ok(Self { index, ip })
    }

    /// Keeps the socket's traffic on this card, whatever the routes say.
    pub fn confine(self, socket: &Socket) -> io::Result<()> {
        // On Linux this one option serves both families.
        socket.bind_device_by_index_v4(NonZeroU32::new(self.index))
    }
}

/// A subnet's broadcast address cannot be told from a host's by looking at it.
pub fn is_broadcast(ip: Ipv4Addr) -> io::Result<bool> {
    let is_its = |card: &if_addrs::Interface| match &card.addr {
        IfAddr::V4(own) => own.prefixlen < 31 && own.ip | !own.netmask == ip,
        IfAddr::V6(_) => false,
    };
    Ok(ip.is_broadcast() || if_addrs::get_if_addrs()?.iter().any(is_its))
}
