//! One entry of a segment: some events of one node, as bytes.

use std::io::Read;

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::{DeflateDecoder, DeflateEncoder};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Below this, compression saves little and takes longer than all else.
const DEFLATE_FROM_BYTES: usize = 512;
/// No batch that a node writes comes near this.
const PLAIN_BYTES_MAX: usize = 1 << 20;

/// What can be read of a batch without unpacking it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Header<'a> {
    pub newest_stamp: u64,
    /// How much older its oldest stamp is.
    pub span: u64,
    pub events: u32,
    pub plain_bytes: u32,
    pub node: &'a str,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Row<'a> {
    pub time_ms: u64,
    /// How far the event's stamp is ahead of its time. While clocks agree, that is one zero byte.
    pub lead_ms: u64,
    pub actor: &'a str,
    pub action: &'a str,
    pub detail: &'a str,
}

impl Row<'_> {
    /// Its place in the log: its time, or later if its node had already seen a later stamp.
    pub fn stamp(&self) -> u64 {
        self.time_ms.saturating_add(self.lead_ms)
    }
}

pub(super) fn key(number: u64) -> String {
    format!("{number:016x}")
}

/// The key of the batch that holds only the event with this id, whichever node writes it.
pub(super) fn once_key(id: &str) -> String {
    hex::encode(&Sha256::digest(id)[..8])
}

pub(super) fn encode(node: &str, rows: &[Row]) -> Bytes {
    let plain = postcard::to_stdvec(rows).expect("rows serialise");
    let newest_stamp = rows.iter().map(Row::stamp).max().unwrap_or(0);
    let header = Header {
        newest_stamp,
        span: newest_stamp - rows.iter().map(Row::stamp).min().unwrap_or(0),
        events: rows.len() as u32,
        plain_bytes: plain.len() as u32,
        node,
    };
    let mut bytes = postcard::to_stdvec(&header).expect("a header serialises");
    if plain.len() < DEFLATE_FROM_BYTES {
        bytes.extend(plain);
    } else {
        let deflated =
            DeflateEncoder::new(&plain[..], Compression::default()).read_to_end(&mut bytes);
        deflated.expect("reading from memory cannot fail");
    }
    bytes.into()
}

/// The header and the packed rows, unless the batch is damaged.
pub(super) fn open(batch: &[u8]) -> Option<(Header<'_>, &[u8])> {
    postcard::take_from_bytes(batch).ok()
}

/// A damaged batch has no rows.
pub(super) fn rows<'a>(header: Header, packed: &'a [u8], buffer: &'a mut Vec<u8>) -> Vec<Row<'a>> {
    let mut plain = packed;
    if header.plain_bytes as usize >= DEFLATE_FROM_BYTES {
        buffer.clear();
        let _ = DeflateDecoder::new(packed).take(PLAIN_BYTES_MAX as u64).read_to_end(buffer);
        plain = buffer;
    }
    postcard::from_bytes(plain).unwrap_or_default()
}
