//! Just enough gRPC to call one method, one call at a time.
//!
//! A full client costs more CPU than the one that loads plantmesh, and would take it from etcd.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// Room for over ten million replies, so it is never topped up.
const RECEIVE_WINDOW_BYTES: u32 = 1 << 30;
/// A flag for compression, and the length.
const MESSAGE_PREFIX_BYTES: usize = 5;
/// In HPACK: POST, http, and the four entries that the first call puts in the server's table.
const REPEATED_HEADERS: [u8; 6] = [0x83, 0x86, 0xc1, 0xc0, 0xbf, 0xbe];

pub struct Channel {
    socket: BufReader<TcpStream>,
    first_headers: Option<Vec<u8>>,
    next_stream: u32,
    /// Acknowledgements wait here, and leave with the next call.
    outbox: Vec<u8>,
}

impl Channel {
    pub async fn open(address: SocketAddr, method: &str) -> Self {
        let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
        let first_headers = [
            REPEATED_HEADERS[..2].to_vec(),
            [vec![0x44], text(method)].concat(),
            [vec![0x41], text(&address.to_string())].concat(),
            [vec![0x5f], text("application/grpc")].concat(),
            [vec![0x40], text("te"), text("trailers")].concat(),
        ];
        let mut channel = Self {
            socket: BufReader::new(crate::api::connect(address).await.unwrap()),
            first_headers: Some(first_headers.concat()),
            next_stream: 1,
            outbox: PREFACE.to_vec(),
        };
        channel.queue(SETTINGS, 0, 0, &[]);
        channel.queue(WINDOW_UPDATE, 0, 0, &RECEIVE_WINDOW_BYTES.to_be_bytes());
        channel
    }

    /// Panics if the call fails. The request must be far smaller than the server's 64 KiB window.
    pub async fn call(&mut self, request: &[u8]) -> Vec<u8> {
        let stream = self.next_stream;
        self.next_stream += 2;
        let headers = self.first_headers.take();
        self.queue(HEADERS, END_HEADERS, stream, headers.as_deref().unwrap_or(&REPEATED_HEADERS));
        let message = [&[0][..], &(request.len() as u32).to_be_bytes(), request].concat();
        self.queue(DATA, END_STREAM, stream, &message);
        self.socket.write_all(&self.outbox).await.unwrap();
        self.outbox.clear();

        let mut response = Vec::new();
        loop {
            let mut head = [0; 9];
            self.socket.read_exact(&mut head).await.unwrap();
            let [high, middle, low, kind, flags, ..] = head;
            let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
            self.socket.read_exact(&mut payload).await.unwrap();
            match kind {
                DATA => response.extend(payload),
                HEADERS if flags & END_STREAM != 0 => break,
                SETTINGS if flags & ACK == 0 => self.queue(SETTINGS, ACK, 0, &[]),
                PING if flags & ACK == 0 => self.queue(PING, ACK, 0, &payload),
                RST_STREAM | GOAWAY => panic!("the server broke off the call: {payload:?}"),
                _ => {}
            }
        }
        assert!(!response.is_empty(), "the server answered with an error");
        response.split_off(MESSAGE_PREFIX_BYTES)
    }

    fn queue(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        for part in [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload] {
            self.outbox.extend_from_slice(part);
        }
    }
}

/// A Protocol Buffers field that holds a number.
pub fn number_field(field: u8, number: usize) -> Vec<u8> {
    tagged(field << 3, number)
}

/// A Protocol Buffers field that holds bytes or a message.
pub fn bytes_field(field: u8, bytes: &[u8]) -> Vec<u8> {
    [&tagged(field << 3 | 2, bytes.len()), bytes].concat()
}

fn tagged(tag: u8, mut number: usize) -> Vec<u8> {
    let mut encoded = vec![tag];
    while number >= 0x80 {
        encoded.push(number as u8 | 0x80);
        number >>= 7;
    }
    encoded.push(number as u8);
    encoded
}
