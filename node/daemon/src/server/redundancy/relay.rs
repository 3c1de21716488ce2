//! Stands between clients and the library's server, which answers FindServers with itself alone
//! and has no hook for that. The library listens on loopback, and every frame passes through here.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use opcua::core::comms::tcp_types::ErrorMessage;
use opcua::server::ServerInfo;
use opcua::types::SimpleBinaryEncodable;
use parking_lot::Mutex;
use plantmesh_core::Node;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::find_servers::Exchange;
use crate::server::security::{Gate, Guard};

/// A further client is disconnected at once. Each takes three of the process's file descriptors.
const CONNECTIONS_MAX: usize = 200;
/// A client that takes no data for this long is disconnected.
const STALL_MAX: Duration = Duration::from_secs(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// Four letters, and the length of the whole frame.
const FRAME_HEADER_BYTES: usize = 8;

pub async fn private_listener() -> io::Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    socket2::SockRef::from(&listener).set_tcp_nodelay(true)?;
    Ok(listener)
}

pub async fn serve(
    public: TcpListener,
    server: SocketAddr,
    info: &ServerInfo,
    gate: &Arc<Gate>,
    node: &Node,
) {
    let slots = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    let limits = &info.config.limits;
    let frame_bytes_max = limits.receive_buffer_size.max(limits.send_buffer_size);
    loop {
        let Ok((client, address)) = public.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        let Ok(slot) = slots.clone().try_acquire_owned() else {
            debug!(%address, "refused an OPC UA client: there are {CONNECTIONS_MAX} connections");
            continue;
        };
        let (node, guard) = (node.clone(), gate.guard(address.ip()));
        tokio::spawn(async move {
            let ended = relay(client, server, frame_bytes_max, guard, &node).await;
            debug!(%address, ?ended, "an OPC UA connection has ended");
            drop(slot);
        });
    }
}

async fn relay(
    mut client: TcpStream,
    server: SocketAddr,
    frame_bytes_max: usize,
    mut guard: Guard,
    node: &Node,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    server.set_nodelay(true)?;
    let ((from_client, mut to_client), (from_server, mut to_server)) =
        (client.split(), server.split());
    let (mut from_client, mut from_server) =
        (BufReader::new(from_client), BufReader::new(from_server));
    let exchange = Mutex::new(Exchange::default());
    let (refuse, mut refused) = oneshot::channel();
    let requests = async {
        let mut frame = Vec::new();
        let refusal = loop {
            // A frame is read, inspected, and passed on at the start of the next round.
            let next = async {
                to_server.write_all(&frame).await?;
                read_frame(&mut from_client, &mut frame, frame_bytes_max).await
            };
            tokio::select! {
                biased;
                refusal = guard.revoked() => break Some(refusal),
                read = next => if read.is_err() { break None },
            }
            if let Err(refusal) = guard.inspect(&frame) {
                break Some(refusal);
            }
            exchange.lock().note_request(&frame);
        };
        match refusal {
            Some((status, reason)) => _ = refuse.send(ErrorMessage::new(status, &reason)),
            // The server closes in its turn, and what it said last still reaches the client.
            None => _ = to_server.shutdown().await,
        }
        sleep(STALL_MAX).await;
        Ok(())
    };
    let responses = async {
        let mut frame = Vec::new();
        loop {
            tokio::select! {
                biased;
                Ok(error) = &mut refused => {
                    return timeout(STALL_MAX, to_client.write_all(&error.encode_to_vec())).await?;
                }
                read = read_frame(&mut from_server, &mut frame, usize::MAX) => read?,
            }
            let completed = exchange.lock().complete_response(&frame, || node.server_set());
            timeout(STALL_MAX, to_client.write_all(completed.as_ref().unwrap_or(&frame))).await??;
        }
    };
    tokio::select! {
        ended = requests => ended,
        ended = responses => ended,
    }
}

async fn read_frame(
    from: &mut (impl AsyncRead + Unpin),
    frame: &mut Vec<u8>,
    bytes_max: usize,
) -> io::Result<()> {
    let (kind, length) = (from.read_u32_le().await?, from.read_u32_le().await?);
    if !(FRAME_HEADER_BYTES..=bytes_max).contains(&(length as usize)) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    frame.clear();
    frame.extend([kind, length].map(u32::to_le_bytes).as_flattened());
    frame.resize(length as usize, 0);
    from.read_exact(&mut frame[FRAME_HEADER_BYTES..]).await.map(drop)
}
