//! Port numbers that nothing else takes, even while their owner is down.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Below the range from which Linux picks ports for outgoing connections.
const NUMBERS: Range<u16> = 20_000..32_000;

/// A number that is free for both TCP and UDP, and reserved against all other tests on this PC.
pub struct Port {
    pub number: u16,
    /// A name in the abstract namespace has one owner, and the kernel frees it with the process.
    _reservation: UnixDatagram,
}

impl Port {
    pub fn reserve() -> Self {
        // From a random start, so that a test rarely inherits the port of the one before it.
        let start = rand::random_range(NUMBERS);
        (start..NUMBERS.end).chain(NUMBERS).find_map(Self::try_reserve).expect("no port is free")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let name = SocketAddr::from_abstract_name(format!("plantmesh-test-port-{number}")).ok()?;
        let reservation = UnixDatagram::bind_addr(&name).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        Some(Self { number, _reservation: reservation })
    }
}
