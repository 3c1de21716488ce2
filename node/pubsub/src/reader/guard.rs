//! What a secured group checks before a datagram may touch its state.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::replay::{Floor, History, LASTING_FINGERPRINTS_MAX, Marks};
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
    /// Of all publishers. It may be too high until the next sweep.
    lasting_fingerprints: usize,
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
        Self {
            security,
            reorder_time,
            publishers_max,
            publishers: BTreeMap::new(),
            lasting_fingerprints: 0,
            swept_at: None,
        }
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
        if self.lacks_room_for(publisher_id) || self.lasting_fingerprints > 0 {
            self.sweep(keys, now);
        }
        if self.lacks_room_for(publisher_id) {
            return Err(DropCause::OverLimit);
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
        let before = key.history.lasting_fingerprints();
        key.history.admit(marks, self.lasting_fingerprints < LASTING_FINGERPRINTS_MAX, now)?;
        self.lasting_fingerprints += key.history.lasting_fingerprints() - before;
        Ok(())
    }

    fn lacks_room_for(&self, publisher_id: &Option<PublisherId>) -> bool {
        self.publishers.len() >= self.publishers_max && !self.publishers.contains_key(publisher_id)
    }

    /// Frees only what guards messages that are refused anyway, for their key.
    fn sweep(&mut self, keys: &dyn KeyStore, now: Duration) {
        if self.swept_at.is_some_and(|at| now.saturating_sub(at) < SWEEP_INTERVAL) {
            return;
        }
        self.swept_at = Some(now);
        let is_held = |key: &KeyInUse| key.name.is_held(&self.security.security_group, keys);
        if self.publishers.len() >= self.publishers_max {
            self.publishers.retain(|_, used| used.iter().any(is_held));
        }
        // A key store may lack a key for a moment, which must not end a stream.
        let is_full = self.lasting_fingerprints >= LASTING_FINGERPRINTS_MAX;
        for used in self.publishers.values_mut() {
            let Some((newest, past)) = used.split_last_mut() else { continue };
            if now.saturating_sub(newest.since) >= self.reorder_time {
                past.iter_mut().for_each(|key| key.history.retire());
            }
            if is_full && !is_held(newest) {
                newest.history.retire();
            }
        }
        let all = self.publishers.values().flatten();
        self.lasting_fingerprints = all.map(|key| key.history.lasting_fingerprints()).sum();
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
            if self.lacks_room_for(publisher_id) {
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

#[cfg(test)]
mod tests {
    use super::super::FINGERPRINTS_MAX;
    use super::*;
    use crate::redundancy::LocalKeyStore;
    use crate::security::{Policy, SecurityMode};

    /// Without signatures, since a million of those take too long.
    #[test]
    fn without_room_for_fingerprints_a_stuck_stream_is_refused_until_its_next_key() {
        let key = |token_id| Key::new(Policy::Aes128Ctr, token_id, &[token_id as u8; 52]).unwrap();
        let (keys, names) = (LocalKeyStore::default(), [1, 2].map(|id| KeyName::of(&key(id))));
        keys.set("line", key(1), [key(2)]);
        let security = ReaderSecurity { security_group: "line".into(), mode: SecurityMode::Sign };
        let mut guard = Guard::new(security, 1, Duration::from_secs(2));
        let mut hear = |publisher, name, place: usize, is_timed: bool| {
            let time = is_timed.then_some(place as i64);
            let marks = Marks { fingerprint: place as u64, counter: 1, time, sequence: None };
            let now = Duration::from_millis(10 * place as u64);
            guard.admit(&Some(PublisherId::Byte(publisher)), name, &marks, &keys, now)
        };
        let full = FINGERPRINTS_MAX + LASTING_FINGERPRINTS_MAX;
        assert!((0..full).all(|place| hear(1, names[0], place, false).is_ok()));
        assert_eq!(hear(1, names[0], full, false), Err(DropCause::OverLimit));
        assert_eq!(hear(1, names[0], 0, false), Err(DropCause::Replayed));
        assert!((full..full + 3000).all(|place| hear(2, names[0], place, true).is_ok()));
        assert!((full + 3000..full + 6000).all(|place| hear(1, names[1], place, false).is_ok()));
    }
}
