//! Stands between clients and the library's server, which has no hooks for the gate, FindServers
//! or the parameters of monitored items. It listens on loopback, and every frame passes through here.

mod chain;
mod channel;
mod find_servers;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use opcua::core::comms::message_chunk::MessageChunkType;
use opcua::core::comms::tcp_types::ErrorMessage;
use opcua::server::ServerInfo;
use opcua::types::{Error, SimpleBinaryEncodable};
use parking_lot::Mutex;
use plantmesh_core::Node;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::time::{sleep, timeout};
use tracing::debug;

use self::channel::Channel;
use self::find_servers::Exchange;
use crate::server::limits::TOKEN_LIFETIME_MS_MAX;
use crate::server::security::{Gate, Guard};
use crate::server::tags::Tags;

/// A further client is disconnected at once. Each takes three of the process's file descriptors.
const CONNECTIONS_MAX: usize = 200;
/// A client that takes no data for this long is disconnected.
const STALL_MAX: Duration = Duration::from_secs(30);
/// So is one that is silent for longer than any token lasts, such as a PC that has lost its power.
const SILENCE_MAX: Duration = Duration::from_millis(TOKEN_LIFETIME_MS_MAX as u64 * 5 / 4);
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
    info: &Arc<ServerInfo>,
    gate: &Arc<Gate>,
    tags: &Arc<Tags>,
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
        let (info, tags) = (info.clone(), tags.clone());
        tokio::spawn(async move {
            let (channel, exchange) = (Channel::new(info), Exchange::default());
            let editor = Editor { channel, exchange, tags, node };
            let ended = relay(client, server, frame_bytes_max, guard, editor).await;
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
    editor: Editor,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    server.set_nodelay(true)?;
    let ((from_client, mut to_client), (from_server, mut to_server)) =
        (client.split(), server.split());
    let (mut from_client, mut from_server) =
        (BufReader::new(from_client), BufReader::new(from_server));
    let (editor, handshake_ended) = (Mutex::new(editor), Notify::new());
    let (refuse, mut refused) = oneshot::channel();
    let requests = async {
        let (mut frame, mut edited) = (Vec::new(), Vec::new());
        let refusal = loop {
            // A frame is read, inspected, and passed on at the start of the next round.
            let next = async {
                to_server.write_all(&edited).await?;
                if frame.starts_with(b"OPN") {
                    // The library may drop the old keys at once.
                    handshake_ended.notified().await;
                }
                read_frame(&mut from_client, &mut frame, frame_bytes_max).await
            };
            tokio::select! {
                biased;
                refusal = guard.revoked() => break Some(refusal),
                read = timeout(SILENCE_MAX, next) => if !matches!(read, Ok(Ok(()))) { break None },
            }
            if let Err(refusal) = guard.inspect(&frame) {
                break Some(refusal);
            }
            edited = match editor.lock().edit_request(&frame) {
                Ok(edited) => edited,
                Err(error) => break Some((error.status(), error.to_string())),
            };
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
            let edited = editor.lock().edit_response(&frame)?;
            if frame.starts_with(b"OPN") {
                handshake_ended.notify_one();
            }
            timeout(STALL_MAX, to_client.write_all(edited.as_ref().unwrap_or(&frame))).await??;
        }
    };
    tokio::select! {
        ended = requests => ended,
        ended = responses => ended,
    }
}

/// What the relay changes on one connection.
struct Editor {
    channel: Channel,
    exchange: Exchange,
    tags: Arc<Tags>,
    node: Node,
}

impl Editor {
    /// What to pass on, which is nothing until a request is whole.
    fn edit_request(&mut self, frame: &[u8]) -> Result<Vec<u8>, Error> {
        if frame.starts_with(b"HEL") {
            self.exchange.note_hello(frame);
            return Ok(frame.to_vec());
        }
        let Some(mut request) = self.channel.receive(frame)? else { return Ok(Vec::new()) };
        if request.kind == MessageChunkType::Message {
            let context = self.channel.context();
            self.exchange.note_request(request.id, &request.body, &context);
            request.body = (self.tags.revise(&request.body, &context))
                .or_else(|| chain::shorten(&request.body, &context))
                .unwrap_or(request.body);
        }
        self.channel.forward(&request)
    }

    /// The frame to send in this one's place, if any.
    fn edit_response(&mut self, frame: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let Self { channel, exchange, node, .. } = self;
        match frame {
            [b'A', b'C', b'K', ..] => exchange.note_acknowledgement(frame),
            [b'O', b'P', b'N', ..] => return channel.end_handshake(frame).map(Some),
            [b'M', b'S', b'G', ..] if exchange.awaits_response() => {
                let complete =
                    |clear: &[u8]| exchange.complete_response(clear, || node.server_set());
                return channel.revise_response(frame, complete);
            }
            _ => {}
        }
        Ok(None)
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
