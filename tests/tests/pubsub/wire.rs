//! Every datagram at one address, as tests/peers/wire.py decodes it.

use std::net::{IpAddr, SocketAddr};

use plantmesh_tests::{Machine, Process, wait_for};
use serde::Deserialize;
use serde_json::Value;

/// Asks publisher 1, a UInt16, for the metadata of writer 1.
pub const PROBE: [u8; 19] = [0x91, 0x91, 4, 1, 0, 0, 0, 0, 0, 0, 0, 1, 2, 1, 0, 0, 0, 1, 0];

#[derive(Clone, Debug, Deserialize)]
pub struct Datagram {
    pub sender: SocketAddr,
    pub size: usize,
    pub ttl: u8,
    pub publisher_id: u16,
    pub is_chunk: bool,
    pub group_id: Option<u16>,
    pub sequence: Option<u16>,
    /// A chunked one is listed with its last chunk, and so is chunked metadata.
    pub data_sets: Vec<DataSet>,
    pub metadata: Option<Metadata>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct DataSet {
    pub writer_id: u16,
    pub kind: String,
    pub encoding: String,
    pub sequence: u16,
    pub status: u16,
    pub version: [u32; 2],
    pub fields: Vec<Value>,
    pub raw: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Metadata {
    pub writer_id: u16,
    pub name: String,
    pub version: [u32; 2],
    /// Each is a name and a type.
    pub fields: Vec<[String; 2]>,
}

pub struct Wire {
    pub process: Process,
    datagrams: Vec<Datagram>,
}

impl Wire {
    pub fn start(machine: &Machine, ip: IpAddr, port: u16) -> Self {
        let arguments = [
            &*ip.to_string(),
            &port.to_string(),
            &PROBE.map(|byte| format!("{byte:02x}")).concat(),
        ];
        let mut process = machine.start_peer("wire.py", &arguments);
        wait_for("the decoder to listen", || process.next_line());
        Self { process, datagrams: Vec::new() }
    }

    /// All that it has decoded so far. It ends at a datagram that it cannot decode.
    pub fn datagrams(&mut self) -> &[Datagram] {
        self.process.assert_running();
        while let Some(line) = self.process.next_line() {
            self.datagrams.push(serde_json::from_str(&line).expect(&line));
        }
        &self.datagrams
    }

    pub fn data_sets(&mut self, writer: u16) -> Vec<DataSet> {
        let all = self.datagrams().iter().flat_map(|datagram| &datagram.data_sets);
        all.filter(|set| set.writer_id == writer).cloned().collect()
    }

    pub fn announcements(&mut self, publisher: u16, writer: u16) -> Vec<Metadata> {
        let its = self.datagrams().iter().filter(|datagram| datagram.publisher_id == publisher);
        its.filter_map(|it| it.metadata.clone()).filter(|it| it.writer_id == writer).collect()
    }

    /// The writer's first message from now on that `accept` likes.
    #[track_caller]
    pub fn next(&mut self, writer: u16, accept: impl Fn(&DataSet) -> bool) -> DataSet {
        let start = self.data_sets(writer).len();
        wait_for(&format!("a message of writer {writer}"), || {
            self.data_sets(writer).into_iter().skip(start).find(&accept)
        })
    }
}
