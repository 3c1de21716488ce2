//! One security group as the quorum keeps it, and the steps of its life.

use std::collections::VecDeque;
use std::time::Duration;

use plantmesh_mesh::secrets::Era;
use serde::{Deserialize, Serialize};

use super::Grant;
use crate::plant::SecurityGroup;

/// Fills its argument with secret random bytes.
pub(super) type Random<'a> = &'a dyn Fn(&mut [u8]);

/// Token ids run from 1 to the maximum, and then from 1 again. The one after zero is 1.
pub(super) fn token_after(token: u32, steps: usize) -> u32 {
    let cycle = u64::from(u32::MAX);
    ((u64::from(token) + steps as u64 + cycle - 1) % cycle + 1) as u32
}

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(with = "as_json")]
    pub settings: SecurityGroup,
    pub series: Series,
}

/// Keys with consecutive token ids. It is empty until an outside service has given some.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Series {
    pub first_token: u32,
    pub keys: VecDeque<Vec<u8>>,
    /// An index of `keys`.
    pub current: usize,
    /// The last token id that has ever had a key under this name, or zero.
    pub last_token: u32,
    pub era: Era,
    pub lifetime: Duration,
    /// Changes whenever the current key does.
    pub turn: u64,
    /// The age at which the current key gives way to the next.
    pub lasts: Duration,
    /// The current key is at least this old. No clock outlasts a restart, so nodes note it here.
    pub age: Duration,
    /// Changes with each answer of an outside service.
    pub pull: u64,
}

impl Record {
    /// Its own token ids follow `last_token`.
    pub fn new(settings: SecurityGroup, last_token: u32, era: Era, random: Random) -> Record {
        let series = Series {
            first_token: token_after(last_token, 1),
            last_token,
            era,
            lifetime: settings.key_lifetime,
            ..Series::default()
        };
        let mut record = Record { settings, series };
        record.begin_turn(0, record.series.lifetime, random);
        record
    }

    pub fn decode(bytes: &[u8]) -> Option<Record> {
        postcard::from_bytes(bytes).ok()
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("every length is known")
    }

    pub fn is_pulled(&self) -> bool {
        self.settings.key_service.is_some()
    }

    /// Whether the keys are of the mesh that this one was rebuilt from, and about to be replaced.
    pub fn is_void(&self, era: Era) -> bool {
        !self.is_pulled() && self.series.era.generation < era.generation
    }

    /// Whether the keys can stay under these settings.
    pub fn suits(&self, new: &SecurityGroup) -> bool {
        fn service(group: &SecurityGroup) -> Option<&str> {
            group.key_service.as_ref().map(|service| service.endpoint.as_str())
        }
        let old = &self.settings;
        (old.policy, service(old)) == (new.policy, service(new))
            && (self.is_pulled() || old.key_lifetime == new.key_lifetime)
    }

    pub fn adopt(&mut self, settings: &SecurityGroup, random: Random) {
        self.settings = settings.clone();
        self.trim_and_fill(random);
    }

    pub fn has_next_key(&self) -> bool {
        self.series.current + 1 < self.series.keys.len()
    }

    /// There must be a next key.
    pub fn advance(&mut self, random: Random) {
        self.begin_turn(self.series.current + 1, self.series.lifetime, random);
    }

    /// Takes an outside service's answer, whose first key is its current one. `age` is that of ours.
    pub fn take_pulled(&mut self, grant: Grant, age: Duration, random: Random) {
        let Grant { first_token, keys, time_to_next_key, key_lifetime, .. } = grant;
        let series = &mut self.series;
        let ours = series.keys.get(series.current).cloned();
        let (our_token, pulled) = (series.token(series.current), keys.len());
        // Unless the two series meet, the service has invalidated ours.
        let known = series.index(first_token).filter(|at| series.keys.get(*at) == keys.first());
        let start = known.unwrap_or(0);
        series.first_token = known.map_or(first_token, |_| series.first_token);
        series.keys.truncate(start);
        series.keys.extend(keys);
        series.last_token = series.last_token.max(token_after(first_token, pulled - 1));
        (series.lifetime, series.pull) = (key_lifetime, stamp(random));
        match series.index(our_token).filter(|at| series.keys.get(*at) == ours.as_ref()) {
            Some(at) if at == start => {
                (series.current, series.age, series.lasts) = (at, age, age + time_to_next_key);
            }
            // The answer was on its way when the next key fell due.
            Some(at) if at == start + 1 && time_to_next_key < key_lifetime / 4 => {
                series.current = at;
            }
            _ => self.begin_turn(start, time_to_next_key, random),
        }
    }

    fn begin_turn(&mut self, current: usize, lasts: Duration, random: Random) {
        let series = &mut self.series;
        (series.current, series.turn) = (current, stamp(random));
        (series.lasts, series.age) = (lasts, Duration::ZERO);
        self.trim_and_fill(random);
    }

    /// One past key is kept in any case, since no two nodes advance at the same instant.
    fn trim_and_fill(&mut self, random: Random) {
        let (is_pulled, Record { settings, series }) = (self.is_pulled(), self);
        let dropped = series.current.saturating_sub(settings.past_keys.max(1) as usize);
        series.keys.drain(..dropped);
        (series.first_token, series.current) = (series.token(dropped), series.current - dropped);
        let wanted = series.current + 1 + settings.future_keys as usize;
        while !is_pulled && series.keys.len() < wanted {
            let mut key = vec![0; settings.policy.key_data_bytes()];
            random(&mut key);
            series.last_token = series.token(series.keys.len());
            series.keys.push_back(key);
        }
    }
}

impl Series {
    pub fn token(&self, index: usize) -> u32 {
        token_after(self.first_token, index)
    }

    pub fn index(&self, token: u32) -> Option<usize> {
        let cycle = u64::from(u32::MAX);
        let index = (u64::from(token) + cycle - u64::from(self.first_token)) % cycle;
        Some(index as usize).filter(|index| token != 0 && *index < self.keys.len())
    }

    /// The age at which the current key has had two lifetimes.
    pub fn expires(&self) -> Duration {
        self.lasts.min(self.lifetime) + self.lifetime
    }
}

fn stamp(random: Random) -> u64 {
    let mut bytes = [0; 8];
    random(&mut bytes);
    u64::from_le_bytes(bytes)
}

/// The plant's types may leave out their defaults, which postcard could not read back.
mod as_json {
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    use crate::plant::SecurityGroup;

    pub fn serialize<S: Serializer>(group: &SecurityGroup, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&serde_json::to_string(group).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<SecurityGroup, D::Error> {
        serde_json::from_str(Deserialize::deserialize(from)?).map_err(de::Error::custom)
    }
}
