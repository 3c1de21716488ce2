//! What a secured group checks before a datagram may touch its state.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::replay::{Floor, History, Marks};
use super::{DropCause, Dropped, ReaderSecurity};
use crate::redundancy::KeyStore;
use crate::security::{Key, SIGNATURE_BYTES};
use crate::uadp::{ChunkOf, Envelope, Payload};
use crate::{PublisherId, SequenceNumber};

/// How many publishers a secured group tells apart, besides four for each of its readers. Further
/// ones are refused until the keys of others have left the key store.
pub const PUBLISHERS_MAX: usize = 256;

/// The key in use, and the one before it.
const KEYS_PER_PUBLISHER: usize = 2;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Guard {
    security: ReaderSecurity,
    reorder_time: Duration,
    publishers_max: usize,
    /// The newest key of each is last.
    publishers: BTreeMap<Option<PublisherId>, Vec<KeyInUse>>,
    swept_at: Option<Duration>,
}

/// A key service that starts afresh gives old token ids to new keys, so the id is not enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct KeyName {
    token_id: u32,
    check_value: [u8; 8],
}

#[derive(Debug)]
struct KeyInUse {
    name: KeyName,
    since: Duration,
    history: History,
}

/// The floor of each publisher under each key, the newest key last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Floors(Vec<(Option<PublisherId>, KeyName, Floor)>);

impl KeyName {
    fn of(key: &Key) -> Self {
        Self { token_id: key.token_id(), check_value: key.check_value() }
    }

    fn is_held(self, security_group: &str, keys: &dyn KeyStore) -> bool {
        keys.key(security_group, self.token_id).is_ok_and(|key| Self::of(&key) == self)
    }
}

impl Guard {
    pub fn new(security: ReaderSecurity, reader_count: usize, reorder_time: Duration) -> Self {
        // A reader's number may come in four widths.
        let publishers_max = PUBLISHERS_MAX + 4 * reader_count;
        Self { security, reorder_time, publishers_max, publishers: BTreeMap::new(), swept_at: None }
    }

    /// The payload of `datagram`, if it is secured well enough, authentic and fresh.
    pub fn open<'a>(
        &mut self,
        datagram: &[u8],
        envelope: &Envelope<'a>,
        buffer: &'a mut Vec<u8>,
        keys: &dyn KeyStore,
        now: Duration,
    ) -> Result<Payload<'a>, Dropped> {
        let security = envelope.security.ok_or(DropCause::Unsigned)?;
        if security.mode < self.security.mode {
            return Err(DropCause::Unencrypted.into());
        }
        let key = keys.key(&self.security.security_group, security.token_id);
        let key = key.map_err(|_| DropCause::UnknownKey)?;
        let payload = envelope.open(&key, buffer)?;
        // A probe names the publisher that it asks, but has the nonce of the one who asks.
        if !matches!(payload, Payload::Probe(_)) {
            let marks = marks_of(datagram, envelope, security.nonce.counter, &payload);
            self.admit(&envelope.header.publisher_id, KeyName::of(&key), &marks, keys, now)?;
        }
        Ok(payload)
    }

    fn admit(
        &mut self,
        publisher_id: &Option<PublisherId>,
        name: KeyName,
        marks: &Marks,
        keys: &dyn KeyStore,
        now: Duration,
    ) -> Result<(), DropCause> {
        if !self.publishers.contains_key(publisher_id) {
            self.make_room(keys, now)?;
        }
        let used = self.publishers.entry(publisher_id.clone()).or_default();
        used.iter_mut().for_each(|key| key.history.settle(self.reorder_time, now));
        let place = used.iter().position(|key| key.name == name);
        // If the newest key has left the store, token ids may have begun again, and say nothing.
        let newer = used.last().filter(|newest| {
            name != newest.name
                && !name.token_id.after(newest.name.token_id).is_newer()
                && newest.name.is_held(&self.security.security_group, keys)
        });
        let key = match (newer, place) {
            (Some(_), None) => return Err(DropCause::PastKey),
            (Some(newer), Some(place)) => {
                let is_straggler = now.saturating_sub(newer.since) < self.reorder_time;
                // A successor may be a moment late in learning of the rotation.
                if !is_straggler && !newer.history.floor().is_before_time_of(marks) {
                    return Err(DropCause::PastKey);
                }
                &mut used[place]
            }
            (None, _) => make_newest(used, name, now, || History::starting_at(marks)),
        };
        if key.history.admit(marks, now) { Ok(()) } else { Err(DropCause::Replayed) }
    }

    /// Forgets only those whose messages can no longer be verified.
    fn make_room(&mut self, keys: &dyn KeyStore, now: Duration) -> Result<(), DropCause> {
        let is_due = self.swept_at.is_none_or(|at| now.saturating_sub(at) >= SWEEP_INTERVAL);
        if self.publishers.len() >= self.publishers_max && is_due {
            self.swept_at = Some(now);
            let group = &self.security.security_group;
            self.publishers.retain(|_, used| used.iter().any(|key| key.name.is_held(group, keys)));
        }
        if self.publishers.len() < self.publishers_max { Ok(()) } else { Err(DropCause::OverLimit) }
    }

    pub fn floors(&self) -> Floors {
        let each = self.publishers.iter().flat_map(|(publisher_id, used)| {
            used.iter().map(|key| (publisher_id.clone(), key.name, key.history.summary()))
        });
        Floors(each.collect())
    }

    pub fn restore(&mut self, floors: &Floors, now: Duration) {
        // Its predecessor has already waited for stragglers.
        let since = now.saturating_sub(self.reorder_time);
        for (publisher_id, name, floor) in &floors.0 {
            let is_full = self.publishers.len() >= self.publishers_max;
            if is_full && !self.publishers.contains_key(publisher_id) {
                continue;
            }
            let used = self.publishers.entry(publisher_id.clone()).or_default();
            let is_past = |newest: &KeyInUse| newest.name.token_id.after(name.token_id).is_newer();
            if let Some(key) = used.iter_mut().find(|key| key.name == *name) {
                key.history.merge(floor);
            } else if !used.last().is_some_and(is_past) {
                make_newest(used, *name, since, || History::above(floor.clone()));
            }
        }
    }
}

fn make_newest(
    used: &mut Vec<KeyInUse>,
    name: KeyName,
    since: Duration,
    history: impl FnOnce() -> History,
) -> &mut KeyInUse {
    match used.iter().position(|key| key.name == name) {
        Some(place) => used[place..].rotate_left(1),
        None => {
            if used.len() == KEYS_PER_PUBLISHER {
                used.remove(0);
            }
            used.push(KeyInUse { name, since, history: history() });
        }
    }
    used.last_mut().expect("it was just put there")
}

fn marks_of(datagram: &[u8], envelope: &Envelope, counter: u32, payload: &Payload) -> Marks {
    let first = match payload {
        Payload::DataSets(data_sets) => data_sets.peek_header().ok(),
        _ => None,
    };
    let number = match payload {
        Payload::Chunk(chunk) if chunk.of != ChunkOf::Announcement => Some(chunk.sequence_number),
        _ => first.and_then(|header| header.sequence_number),
    };
    let group = envelope.header.group.unwrap_or_default();
    let of_writer = number.map(|number| (envelope.writer_ids().next().unwrap_or(0).into(), number));
    // Groups are numbered above all writers.
    let of_group = (group.sequence_number)
        .map(|number| (1 << 16 | u32::from(group.writer_group_id.unwrap_or(0)), number));
    let signature = &datagram[datagram.len() - SIGNATURE_BYTES..];
    let time = envelope.header.timestamp.or(first.and_then(|header| header.timestamp));
    Marks {
        fingerprint: u64::from_le_bytes(*signature.first_chunk().expect("a signature is longer")),
        counter,
        // Some stacks set the flag and leave the time at zero.
        time: time.map(|time| time.0).filter(|&ticks| ticks != 0),
        sequence: of_writer.or(of_group),
    }
}
