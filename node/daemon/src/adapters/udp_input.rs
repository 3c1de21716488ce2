//! A subscriber's socket.

use std::io;

use futures_util::future::BoxFuture;
use plantmesh_core::ports::Input;
use tokio::net::UdpSocket;

use super::udp;

struct UdpInput {
    socket: UdpSocket,
    buffer: Vec<u8>,
}

pub async fn open(url: String, interface: Option<String>) -> io::Result<Box<dyn Input>> {
    let listen = move || udp::listen(&url, interface.as_deref());
    let socket = tokio::task::spawn_blocking(listen).await??;
    socket.set_nonblocking(true)?;
    Ok(Box::new(UdpInput { socket: socket.try_into()?, buffer: vec![0; u16::MAX.into()] }))
}

impl Input for UdpInput {
    fn receive(&mut self) -> BoxFuture<'_, io::Result<&[u8]>> {
        Box::pin(async {
            let length = self.socket.recv(&mut self.buffer).await?;
            Ok(&self.buffer[..length])
        })
    }
}
