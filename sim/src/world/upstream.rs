//! The outside publishers that the plant's readers listen to, their key service, and a forger.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use plantmesh_core::plant::{Artifact, Plant, Reader, ReaderGroup, SecurityGroup};
use plantmesh_core::ports::Input;
use plantmesh_core::security_groups::Grant;
use plantmesh_pubsub::DateTime;
use plantmesh_pubsub::redundancy::KeyStore;
use plantmesh_pubsub::security::{Key, Nonce, SIGNATURE_BYTES};
use plantmesh_pubsub::uadp::{
    Content, DataSetHeader, DataSetMessage, Field, GroupHeader, Message, NetworkHeader,
    SecurityHeader,
};
use tokio::sync::mpsc;

use super::World;
use super::ports::value;
use super::process::Process;
use crate::checks::dispatch::Arrival;

const PERIOD: Duration = Duration::from_millis(100);
/// So that the 16-bit number wraps within every run.
const FIRST_NUMBER: u64 = 65_300;
/// Stands for the kernel's socket buffer: further datagrams are dropped.
const UNREAD_MAX: usize = 256;
const KEY_LIFETIME: Duration = Duration::from_secs(10);
const FUTURE_KEYS: u32 = 3;
/// How many of its past datagrams the forger can replay.
const RECORDED_MAX: usize = 400;

pub(super) struct Listener {
    url: String,
    process: Arc<Process>,
    queue: mpsc::Sender<(Arrival, Arc<[u8]>)>,
}

struct SimInput {
    world: Arc<World>,
    process: Arc<Process>,
    queue: mpsc::Receiver<(Arrival, Arc<[u8]>)>,
    datagram: Arc<[u8]>,
}

impl Input for SimInput {
    fn receive(&mut self) -> BoxFuture<'_, io::Result<&[u8]>> {
        Box::pin(async {
            let (arrival, datagram) = self.queue.recv().await.ok_or(io::ErrorKind::BrokenPipe)?;
            let machine = self.world.machine(self.process.machine);
            self.world.dispatches.lock().note_arrival(&self.world, &machine, arrival);
            self.datagram = datagram;
            Ok(&*self.datagram)
        })
    }
}

impl World {
    pub(super) fn listen(self: Arc<Self>, process: Arc<Process>, url: &str) -> Box<dyn Input> {
        let (sender, queue) = mpsc::channel(UNREAD_MAX);
        let listener = Listener { url: url.to_owned(), process: process.clone(), queue: sender };
        self.listeners.lock().push(listener);
        Box::new(SimInput { world: self, process, queue, datagram: Arc::default() })
    }

    /// What the outside key service answers now.
    pub(super) fn outside_keys(&self, group: &SecurityGroup) -> Grant {
        let (now, lifetime) = (self.elapsed().as_millis(), KEY_LIFETIME.as_millis());
        let first_token = 1 + (now / lifetime) as u32;
        let key_data = |token: u32| {
            let bytes = token.to_le_bytes().into_iter().cycle();
            bytes.take(group.policy.key_data_bytes()).collect()
        };
        Grant {
            policy_uri: group.policy.uri().into(),
            first_token,
            keys: (first_token..=first_token + FUTURE_KEYS).map(key_data).collect(),
            time_to_next_key: Duration::from_millis((lifetime - now % lifetime) as u64),
            key_lifetime: KEY_LIFETIME,
        }
    }

    fn publisher_key(&self, group: &SecurityGroup) -> Option<Key> {
        if group.key_service.is_some() {
            let grant = self.outside_keys(group);
            return Key::new(group.policy, grant.first_token, grant.keys.first()?).ok();
        }
        let machines = self.machines();
        let keys =
            machines.iter().filter_map(|it| it.node()?.security_groups().current(&group.name).ok());
        keys.max_by_key(|key| key.token_id()).map(Arc::unwrap_or_clone)
    }
}

/// One publisher for each reader. Never completes.
pub(super) async fn publish(world: Arc<World>, artifact: Artifact) {
    let plant = artifact.plant();
    let mut recorded = Vec::from_iter(plant.readers().map(|_| VecDeque::<Arc<[u8]>>::new()));
    let shortest = plant.reader_groups().map(|(_, group)| group.keep_alive).min();
    let (Some(period), mut nonces) = (shortest.map(|it| it.min(PERIOD)), 1..) else { return };
    for number in FIRST_NUMBER.. {
        tokio::time::sleep(period).await;
        world.listeners.lock().retain(|it| !it.queue.is_closed() && !it.process.is_dead());
        for ((subscriber, group, reader), recorded) in plant.readers().zip(&mut recorded) {
            let mut message = message(reader, number);
            let unsigned = message.encode(&[], &[]).unwrap_or_default();
            let nonce = Nonce { prefix: [1; 4], counter: nonces.next().unwrap_or_default() };
            let Some(genuine) = secured(&world, plant, group, &mut message, nonce) else {
                continue;
            };
            let security = group.security.as_ref().zip(message.security);
            let key = security.map(|(of, header)| (of.group.clone(), header.token_id));
            let reader = &reader.name;
            for listener in world.listeners.lock().iter().filter(|it| it.url == subscriber.url) {
                let machine = world.machine(listener.process.machine);
                if !machine.can_hear_since(Duration::MAX) {
                    world.dispatches.lock().settle(reader, number);
                    continue;
                }
                // Ahead of the genuine one, which a reader that believes it would then drop.
                if machine.is_tampered_with() && key.is_some() {
                    let (forgery, is_replay) = forge(&world, &genuine, &unsigned, recorded);
                    let arrival = Arrival::Forged { reader: reader.clone(), is_replay };
                    _ = listener.queue.try_send((arrival, forgery));
                }
                let arrival = Arrival::Genuine { reader: reader.clone(), number, key: key.clone() };
                _ = listener.queue.try_send((arrival, genuine.clone()));
            }
            recorded.truncate(RECORDED_MAX - 1);
            recorded.push_front(genuine);
        }
    }
}

/// Its timestamp holds the whole number, by which the receiver knows it.
fn message(reader: &Reader, number: u64) -> Message {
    let fields = (0..).zip(&reader.fields).map(|(index, field)| Field {
        index,
        data: value(field.data_type, Duration::ZERO, 0).into(),
    });
    let header = DataSetHeader {
        sequence_number: Some(number as u16),
        timestamp: Some(DateTime(number as i64)),
        ..DataSetHeader::default()
    };
    let (writer_id, fields) = (Some(reader.writer_id), fields.collect());
    let data_set = DataSetMessage { writer_id, header, fields, undecoded: None };
    let header = NetworkHeader {
        publisher_id: Some(reader.publisher_id.clone()),
        group: Some(GroupHeader { writer_group_id: reader.group_id, ..GroupHeader::default() }),
        ..NetworkHeader::default()
    };
    Message::new(header, Content::DataSets(vec![data_set]))
}

/// `None` while there is no key.
fn secured(
    world: &World,
    plant: &Plant,
    group: &ReaderGroup,
    message: &mut Message,
    nonce: Nonce,
) -> Option<Arc<[u8]>> {
    let mut keys = Vec::new();
    if let Some(security) = &group.security {
        let key = world.publisher_key(plant.security_group(&security.group)?)?;
        let (mode, token_id) = (security.mode, key.token_id());
        message.security = Some(SecurityHeader { mode, token_id, nonce, force_key_reset: false });
        keys.push(key);
    }
    message.encode(&keys, &[]).ok().map(Arc::from)
}

/// Also tells whether it is a replay.
fn forge(
    world: &World,
    genuine: &[u8],
    unsigned: &[u8],
    recorded: &VecDeque<Arc<[u8]>>,
) -> (Arc<[u8]>, bool) {
    // Past the ids, without which a datagram would be for no reader, and not be counted.
    let place = genuine.len() - 1 - world.random(SIGNATURE_BYTES + 12);
    match world.random(4) {
        0 if !recorded.is_empty() => (recorded[world.random(recorded.len())].clone(), true),
        1 => (genuine[..place].into(), false),
        2 => (unsigned.into(), false),
        _ => {
            let mut altered = genuine.to_vec();
            altered[place] ^= 1 << world.random(8);
            (altered.into(), false)
        }
    }
}
