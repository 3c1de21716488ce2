//! Hears every stream at one address, and judges them as a subscriber does.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use plantmesh_pubsub::uadp::Envelope;
use plantmesh_tests::wait_until;

const JUMP_LIMIT: u16 = 16_384;

/// A PublisherId and a group id.
pub type StreamId = (String, u16);

#[derive(Clone, Debug)]
pub struct Heard {
    pub at: Instant,
    pub sender: SocketAddr,
    pub publisher: String,
    /// Its id and sequence number. An announcement has none.
    pub group: Option<(u16, u16)>,
    pub nonce: Option<([u8; 4], u32)>,
}

/// A stream's first message from a new sender.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub skipped: u16,
    pub silence: Duration,
}

pub struct Tap {
    pub address: SocketAddr,
    heard: Arc<Mutex<Vec<Heard>>>,
}

impl Heard {
    pub fn stream(&self) -> Option<StreamId> {
        Some((self.publisher.clone(), self.group?.0))
    }
}

impl Tap {
    pub fn start() -> Tap {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20).unwrap();
        let tap = Tap { address: socket.local_addr().unwrap(), heard: Arc::default() };
        let heard = Arc::downgrade(&tap.heard);
        std::thread::spawn(move || {
            let mut buffer = [0; 2048];
            while let Some(heard) = heard.upgrade() {
                let Ok((length, sender)) = socket.recv_from(&mut buffer) else { continue };
                let Envelope { header, security, .. } = Envelope::read(&buffer[..length]).unwrap();
                heard.lock().unwrap().push(Heard {
                    at: Instant::now(),
                    sender,
                    publisher: header.publisher_id.unwrap().to_string(),
                    group: header.group.and_then(|it| it.writer_group_id.zip(it.sequence_number)),
                    nonce: security.map(|it| (it.nonce.prefix, it.nonce.counter)),
                });
            }
        });
        tap
    }

    /// Where in the record the next datagram will be.
    pub fn mark(&self) -> usize {
        self.heard.lock().unwrap().len()
    }

    pub fn since(&self, mark: usize) -> Vec<Heard> {
        self.heard.lock().unwrap()[mark..].to_vec()
    }

    /// Waits for a few more messages of each stream, and returns all that came meanwhile.
    #[track_caller]
    pub fn hear<'a>(&self, streams: impl IntoIterator<Item = &'a StreamId>) -> Vec<Heard> {
        let mark = self.mark();
        for stream in streams {
            wait_until(&format!("messages of {stream:?}"), || {
                self.since(mark).iter().filter(|it| it.stream().as_ref() == Some(stream)).count()
                    >= 4
            });
        }
        self.since(mark)
    }

    /// Each stream's changes of sender since `mark`. A subscriber must accept every message, but
    /// for one that a frozen predecessor sends late, and no nonce may repeat.
    #[track_caller]
    pub fn judge(&self, mark: usize, keep_alive: Duration) -> BTreeMap<StreamId, Vec<Change>> {
        let mut changes = BTreeMap::<StreamId, Vec<Change>>::new();
        let (mut last, mut late) = (BTreeMap::<StreamId, (Heard, u16)>::new(), BTreeSet::new());
        let (mut nonces, mut counters) = (BTreeSet::new(), BTreeMap::new());
        for (position, heard) in self.since(0).into_iter().enumerate() {
            if let Some((prefix, counter)) = heard.nonce {
                assert!(nonces.insert((prefix, counter)), "a nonce repeats: {heard:?}");
                let before = counters.insert((heard.publisher.clone(), prefix), counter);
                assert!(before < Some(counter), "nonces are out of order: {heard:?}");
            }
            let (Some(stream), Some((_, number))) = (heard.stream(), heard.group) else { continue };
            if let Some((before, last_number)) = last.get(&stream) {
                let skipped = number.wrapping_sub(*last_number).wrapping_sub(1);
                let silence = heard.at - before.at;
                if skipped >= JUMP_LIMIT && silence < 2 * keep_alive {
                    let count = changes.get(&stream).map_or(0, Vec::len);
                    let is_late = heard.sender != before.sender && late.insert((stream, count));
                    assert!(is_late, "a subscriber drops {heard:?} after {before:?}");
                    continue;
                }
                if heard.sender != before.sender && position >= mark {
                    changes.entry(stream.clone()).or_default().push(Change { skipped, silence });
                }
            }
            last.insert(stream, (heard, number));
        }
        changes
    }
}
