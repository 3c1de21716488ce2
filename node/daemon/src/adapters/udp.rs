//! UADP over UDP: unicast, broadcast and multicast, on IPv4 and IPv6.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use plantmesh_core::ports::Output;

const DEFAULT_PORT: u16 = 4840;

/// The address of `opc.udp://host[:port]`. Of a name's addresses IPv4 is preferred, so that a
/// publisher and a subscriber pick the same one.
pub fn resolve(url: &str) -> io::Result<SocketAddr> {
    let authority = (url.split_once("://"))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("opc.udp"))
        .map(|(_, rest)| rest.trim_end_matches('/'))
        .ok_or_else(|| io::Error::other("the URL must look like opc.udp://192.168.0.20:4840"))?;
    let addresses = if authority.contains(':') && !authority.ends_with(']') {
        authority.to_socket_addrs()
    } else {
        format!("{authority}:{DEFAULT_PORT}").to_socket_addrs()
    };
    addresses?.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| io::Error::other("it has no address"))
}

/// The socket stays unconnected. A connected one fails a send for each that found no listener, and
/// keeps its source address when the network changes.
pub struct UdpOutput {
    socket: UdpSocket,
    destination: SocketAddr,
}

impl UdpOutput {
    pub fn open(url: &str) -> io::Result<Self> {
        let destination = resolve(url)?;
        let socket = match destination {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
        };
        // A subnet's broadcast address cannot be told from a host's by looking at it.
        socket.set_broadcast(true)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, destination })
    }
}

impl Output for UdpOutput {
    fn send(&self, message: &[u8]) -> io::Result<()> {
        self.socket.send_to(message, self.destination).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_leave_out_the_port() {
        for (url, address) in [
            ("opc.udp://127.0.0.1", "127.0.0.1:4840"),
            ("OPC.UDP://127.0.0.1:5/", "127.0.0.1:5"),
            ("opc.udp://[::1]", "[::1]:4840"),
            ("opc.udp://[::1]:5", "[::1]:5"),
        ] {
            assert_eq!(resolve(url).unwrap().to_string(), address);
        }
        assert!(resolve("opc.tcp://127.0.0.1").unwrap_err().to_string().contains("opc.udp://"));
        assert!(resolve("opc.udp://127.0.0.1:70000").is_err());
    }

    #[test]
    fn an_absent_listener_is_no_error() {
        // A socket that is connected elsewhere holds the port, and the kernel refuses us at it.
        let absent = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = absent.local_addr().unwrap();
        absent.connect(address).unwrap();
        let output = UdpOutput::open(&format!("opc.udp://{address}")).unwrap();
        assert!((0..3).all(|_| output.send(b"unheard").is_ok()));
    }
}
