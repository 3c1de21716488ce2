//! The socket that a publisher sends from, and the probes that come back to it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use plantmesh_core::ports::{Destination, Output};
use socket2::{Domain, SockFilter, SockRef, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::interface::Interface;

/// Takes the burst of a chunked message. The kernel caps it.
const SEND_BUFFER_BYTES: usize = 4 << 20;
/// The limit that Part 14 sets for discovery. A longer probe is cut, and so unreadable.
const PROBE_BYTES_MAX: usize = 4096;

/// The socket stays unconnected. A connected one fails a send for each that found no listener, and
/// keeps its source address when the network changes.
pub struct UdpOutput {
    socket: UdpSocket,
    destination: SocketAddr,
    interface: Option<Interface>,
}

impl UdpOutput {
    pub fn open(to: &Destination) -> io::Result<Self> {
        let destination = super::resolve(&to.url)?;
        let peer = destination.ip();
        let interface =
            to.interface.as_ref().map(|name| Interface::find(name, peer)).transpose()?;
        let socket = Socket::new(Domain::for_address(destination), Type::DGRAM, None)?;
        match interface {
            Some(Interface { ip: IpAddr::V4(own), .. })
                if peer.is_ipv4() && peer.is_multicast() =>
            {
                socket.set_multicast_if_v4(&own)?;
            }
            Some(interface) => interface.confine(&socket)?,
            None => {}
        }
        match (to.multicast_ttl, peer) {
            (Some(ttl), IpAddr::V4(_)) => socket.set_multicast_ttl_v4(ttl.into())?,
            (Some(ttl), IpAddr::V6(_)) => socket.set_multicast_hops_v6(ttl.into())?,
            (None, _) => {}
        }
        let own: IpAddr = match (peer, peer.is_loopback()) {
            (IpAddr::V4(_), true) => Ipv4Addr::LOCALHOST.into(),
            (IpAddr::V4(_), false) => Ipv4Addr::UNSPECIFIED.into(),
            (IpAddr::V6(_), true) => Ipv6Addr::LOCALHOST.into(),
            (IpAddr::V6(_), false) => Ipv6Addr::UNSPECIFIED.into(),
        };
        socket.bind(&SocketAddr::new(own, 0).into())?;
        socket.set_broadcast(true)?;
        socket.set_send_buffer_size(SEND_BUFFER_BYTES)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket: socket.into(), destination, interface })
    }
}

impl Output for UdpOutput {
    fn send(&self, message: &[u8]) -> io::Result<()> {
        self.socket.send_to(message, self.destination).map(drop)
    }

    fn probes(&self) -> BoxStream<'static, Vec<u8>> {
        let group = (self.destination.ip().is_multicast())
            .then(|| super::listen::open(self.destination, self.interface).map(UdpSocket::from));
        let heard = group.into_iter().chain([self.socket.try_clone()]).filter_map(|socket| {
            let url = self.destination;
            (socket.and_then(probes_at))
                .inspect_err(|error| tracing::warn!(%url, %error, "metadata probes go unheard"))
                .ok()
        });
        stream::select_all(heard).boxed()
    }
}

fn probes_at(socket: UdpSocket) -> io::Result<BoxStream<'static, Vec<u8>>> {
    SockRef::from(&socket).attach_filter(&PROBES_ONLY)?;
    socket.set_nonblocking(true)?;
    // With an interest in writing too, every send would wake the runtime.
    #[expect(deprecated, reason = "it is sound for a socket that owns its descriptor")]
    let socket = AsyncFd::with_interest(socket, Interest::READABLE)?;
    let next = |socket: AsyncFd<UdpSocket>| async {
        let mut buffer = [0; PROBE_BYTES_MAX];
        let length = socket.async_io(Interest::READABLE, |it| it.recv(&mut buffer)).await.ok()?;
        Some((buffer[..length].to_vec(), socket))
    };
    Ok(stream::unfold(socket, next).boxed())
}

/// Classic BPF that passes a datagram only if its three flag bytes say "probe", so that a group's
/// data, this node's own included, wakes nothing here.
const PROBES_ONLY: [SockFilter; 8] = {
    const LOAD_BYTE: u16 = 0x30;
    const JUMP_IF_SET: u16 = 0x45;
    const KEEP_BYTES: u16 = 0x06;
    const UDP_HEADER_BYTES: u32 = 8;
    [
        SockFilter::new(LOAD_BYTE, 0, 0, UDP_HEADER_BYTES),
        SockFilter::new(JUMP_IF_SET, 0, 5, 0x80),
        SockFilter::new(LOAD_BYTE, 0, 0, UDP_HEADER_BYTES + 1),
        SockFilter::new(JUMP_IF_SET, 0, 3, 0x80),
        SockFilter::new(LOAD_BYTE, 0, 0, UDP_HEADER_BYTES + 2),
        SockFilter::new(JUMP_IF_SET, 0, 1, 0x04),
        SockFilter::new(KEEP_BYTES, 0, 0, u32::MAX),
        SockFilter::new(KEEP_BYTES, 0, 0, 0),
    ]
};

#[cfg(test)]
mod tests {
    use super::*;

    fn output_to(address: SocketAddr) -> UdpOutput {
        let url = format!("opc.udp://{address}");
        UdpOutput::open(&Destination { url, ..Destination::default() }).unwrap()
    }

    #[test]
    fn an_absent_listener_is_no_error() {
        // A socket that is connected elsewhere holds the port, and the kernel refuses us at it.
        let absent = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = absent.local_addr().unwrap();
        absent.connect(address).unwrap();
        let output = output_to(address);
        assert!((0..3).all(|_| output.send(b"unheard").is_ok()));
    }

    #[tokio::test]
    async fn of_what_comes_back_only_probes_are_heard() {
        let peer = UdpSocket::bind("127.0.0.1:0").unwrap();
        let output = output_to(peer.local_addr().unwrap());
        let mut probes = output.probes();
        let probe = [0x91, 0x91, 0x04, 7];
        for datagram in
            [&[][..], &[0x91], &[0x11, 0x91, 4], &[0xF1, 1, 4], &[0x91, 0x91, 8], &probe]
        {
            peer.send_to(datagram, output.socket.local_addr().unwrap()).unwrap();
        }
        assert_eq!(probes.next().await.unwrap(), probe);
    }
}
