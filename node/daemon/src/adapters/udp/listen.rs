//! Sockets that receive a stream.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};

use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};

use super::interface::{Interface, is_broadcast};

/// Holds datagrams while their reader catches up. The kernel caps it, and drops the rest.
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;

/// A blocking socket that hears `opc.udp://host[:port]`, on one interface (a name or an address)
/// if one is given. Several processes can hear one multicast group or broadcast address.
///
/// It may wait for a name to resolve. An error names its cure, but not the URL.
pub fn listen(url: &str, interface: Option<&str>) -> io::Result<UdpSocket> {
    let address = super::resolve(url)?;
    let interface = interface.map(|name| Interface::find(name, address.ip())).transpose()?;
    let socket = open(address, interface).map_err(|error| {
        let cure = match error.kind() {
            ErrorKind::AddrInUse => "stop the program that has the port, or use multicast",
            _ if address.ip().is_multicast() => {
                "name an interface, or give this PC a route for the multicast group"
            }
            _ => "give an address of this PC, 0.0.0.0 for all of them, or a multicast group",
        };
        io::Error::new(error.kind(), format!("{error}; {cure}"))
    })?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
    Ok(socket.into())
}

pub(super) fn open(mut address: SocketAddr, interface: Option<Interface>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    let index = interface.map_or(0, |interface| interface.index);
    // Every listener of a group gets each datagram. On a shared unicast port only one would.
    socket.set_reuse_address(match address.ip() {
        ip if ip.is_multicast() => true,
        IpAddr::V4(ip) => is_broadcast(ip)?,
        IpAddr::V6(_) => false,
    })?;
    match (address.ip(), interface) {
        (IpAddr::V4(group), _) if group.is_multicast() => {
            socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(index))?;
            // Or it would also hear the group on cards where another socket has joined it.
            socket.set_multicast_all_v4(interface.is_none())?;
        }
        (IpAddr::V6(group), _) if group.is_multicast() => {
            socket.join_multicast_v6(&group, index)?;
            socket.set_multicast_all_v6(false)?;
            match interface {
                Some(interface) => interface.confine(&socket)?,
                // A link-local group cannot be bound without naming an interface.
                None => address.set_ip(Ipv6Addr::UNSPECIFIED.into()),
            }
        }
        (_, Some(interface)) => interface.confine(&socket)?,
        (_, None) => {}
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broadcast_address_is_shared_and_a_unicast_one_is_not() {
        let twice = |host: &str| {
            let first = listen(&format!("opc.udp://{host}:0"), None).unwrap();
            listen(&format!("opc.udp://{}", first.local_addr().unwrap()), None)
        };
        twice("127.255.255.255").unwrap();
        assert!(twice("127.0.0.1").unwrap_err().to_string().contains("has the port"));
    }

    #[test]
    fn an_interface_is_a_name_or_an_address() {
        let on = |interface| listen("opc.udp://127.0.0.1:0", Some(interface));
        assert!(on("lo").is_ok() && on("127.0.0.1").is_ok());
        let error = on("absent7").unwrap_err().to_string();
        assert!(error.contains("\"absent7\"") && error.contains("lo (127.0.0.1)"), "{error}");
    }
}
