//! UADP over UDP: unicast, broadcast and multicast, on IPv4 and IPv6.

mod interface;
mod listen;
mod output;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

pub use listen::listen;
pub use output::UdpOutput;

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
}
