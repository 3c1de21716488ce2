//! The receiving state machine, fed with datagrams on a clock that the tests move.

mod chunks;
mod metadata;
mod security;
mod streams;

use std::num::NonZeroUsize;
use std::time::Duration;

use plantmesh_pubsub::reader::*;
use plantmesh_pubsub::redundancy::LocalKeyStore;
use plantmesh_pubsub::security::{Key, Nonce, Policy, SecurityMode};
use plantmesh_pubsub::uadp::*;
use plantmesh_pubsub::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const KEEP_ALIVE: Duration = Duration::from_secs(1);

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(14);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

fn key(token_id: u32) -> Key {
    Key::new(Policy::Aes128Ctr, token_id, &[token_id as u8; 52]).unwrap()
}

struct Subscriber {
    group: GroupReader,
    keys: LocalKeyStore,
    now: Duration,
}

impl Subscriber {
    fn new(readers: Vec<ReaderConfig>, mode: Option<SecurityMode>) -> Self {
        let security = mode.map(|mode| ReaderSecurity { security_group: "line".into(), mode });
        let config = GroupReaderConfig { readers, security, keep_alive: KEEP_ALIVE };
        let keys = LocalKeyStore::default();
        keys.set("line", key(1), (2..=4).map(key));
        Self { group: GroupReader::new(config, Duration::ZERO), keys, now: Duration::ZERO }
    }

    fn of_everything() -> Self {
        Self::new(vec![ReaderConfig::default()], None)
    }

    fn secured() -> Self {
        Self::new(vec![ReaderConfig::default()], Some(SecurityMode::SignAndEncrypt))
    }

    fn wait_ms(&mut self, ms: u64) {
        self.now += Duration::from_millis(ms);
    }

    fn receive(&mut self, datagram: &[u8]) -> Vec<Event> {
        self.group.receive(datagram, &self.keys, self.now)
    }

    fn hear(&mut self, message: &Message) -> Vec<Event> {
        self.receive(&bytes(message))
    }

    /// What became of a datagram that has one result.
    #[track_caller]
    fn outcome(&mut self, message: &Message) -> Result<Accepted, DropCause> {
        match &self.hear(message)[..] {
            [Event::Accepted(accepted)] => Ok(accepted.clone()),
            [Event::Dropped(dropped)] => Err(dropped.cause),
            events => panic!("expected one result, and got {events:?}"),
        }
    }

    #[track_caller]
    fn verdict(&mut self, message: &Message) -> Result<Verdict, DropCause> {
        self.outcome(message).map(|accepted| accepted.verdict)
    }

    fn dropped(&self, cause: DropCause) -> u64 {
        self.group.counts().dropped_as(cause)
    }
}

fn bytes(message: &Message) -> Vec<u8> {
    let keys = Vec::from_iter(message.security.map(|security| key(security.token_id)));
    message.encode(&keys, &[]).unwrap()
}

/// Publisher 7 and group 100.
fn network() -> NetworkHeader {
    NetworkHeader {
        publisher_id: Some(PublisherId::UInt16(7)),
        group: Some(GroupHeader { writer_group_id: Some(100), ..Default::default() }),
        ..Default::default()
    }
}

/// Of writer 1. If it has fields, the one field holds its number.
fn data_set(kind: MessageKind, number: u16) -> DataSetMessage {
    let field = Field { index: 0, data: Value::UInt16(number).into() };
    DataSetMessage {
        writer_id: Some(1),
        header: DataSetHeader { kind, sequence_number: Some(number), ..Default::default() },
        fields: Vec::from_iter(kind.has_fields().then_some(field)),
        ..Default::default()
    }
}

fn message(data_set: DataSetMessage) -> Message {
    Message::new(network(), Content::DataSets(vec![data_set]))
}

fn key_frame(number: u16) -> Message {
    message(data_set(MessageKind::KeyFrame, number))
}

fn from_publisher(id: PublisherId, mut message: Message) -> Message {
    message.header.publisher_id = Some(id);
    message
}

fn sealed(token_id: u32, prefix: u32, counter: u32, message: Message) -> Message {
    let nonce = Nonce { prefix: prefix.to_le_bytes(), counter };
    let mode = SecurityMode::SignAndEncrypt;
    let security = Some(SecurityHeader { mode, token_id, nonce, force_key_reset: false });
    Message { security, ..message }
}

fn pieces(of: ChunkOf, number: u16, whole: &[u8], piece_bytes: usize) -> Vec<Message> {
    let chunks = Chunk::split(of, number, whole, NonZeroUsize::new(piece_bytes).unwrap()).unwrap();
    chunks.map(|chunk| Message::new(network(), Content::Chunk(chunk.into_owned()))).collect()
}

fn announcement(writer_id: u16, metadata: DataSetMetaData) -> Announcement {
    let status = StatusCode::GOOD;
    let content = Announced::MetaData { writer_id, meta_data: metadata.into(), status };
    Announcement { sequence_number: 0, content }
}

fn announce(writer_id: u16, metadata: DataSetMetaData) -> Message {
    Message::new(network(), Content::Announcement(announcement(writer_id, metadata)))
}

fn writer(writer_id: u16) -> ReaderConfig {
    let publisher = PublisherFilter::Number(7);
    ReaderConfig { publisher, writer_id: Some(writer_id), ..Default::default() }
}
