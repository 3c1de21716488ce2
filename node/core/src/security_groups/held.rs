//! This node's copy of the records, with each key's age on this node's clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plantmesh_mesh::host::Mono;
use plantmesh_mesh::secrets::{Era, Secret};
use plantmesh_pubsub::redundancy::KeyError;
use plantmesh_pubsub::security::Key;
use tokio::sync::Notify;

use super::SecurityGroupError;
use super::ledger::Ledger;
use super::record::{Record, Series};

pub(super) const PREFIX: &str = "system/security-groups/";
/// No group has an empty name.
pub(super) const LEDGER: &str = "";

type Version = [u8; 24];

#[derive(Default)]
pub(super) struct Table {
    pub groups: BTreeMap<String, Arc<Held>>,
    pub ledger: Option<Ledger>,
    /// Of every record, even one that cannot be read.
    pub versions: BTreeMap<String, Version>,
    pub era: Era,
}

pub(super) struct Held {
    pub record: Record,
    /// Each with the time from which it is refused.
    keys: Vec<(Arc<Key>, Mono)>,
    /// The current key had this age at this time.
    aged: (Duration, Mono),
    /// When this run saw an outside service's answer arrive.
    pub pulled_at: Option<Mono>,
    /// A reader has met a token id that is not here.
    pub missed: Notify,
}

impl Table {
    pub fn group(&self, name: &str) -> Result<&Held, SecurityGroupError> {
        let held = self.groups.get(name).map(Arc::as_ref);
        held.ok_or_else(|| SecurityGroupError::Unknown(name.to_owned()))
    }

    pub fn updated(&self, records: BTreeMap<String, Secret>, era: Era, now: Mono) -> Table {
        let mut table = Table { era, ..Table::default() };
        for (name, secret) in &records {
            let name = &name[PREFIX.len()..];
            table.versions.insert(name.to_owned(), secret.version());
            let old = self.groups.get(name);
            if name == LEDGER {
                table.ledger = postcard::from_bytes(secret.expose()).ok();
            } else if let Some(old) = old.filter(|_| self.versions[name] == secret.version()) {
                table.groups.insert(name.to_owned(), old.clone());
            } else if let Some(record) = Record::decode(secret.expose()) {
                let held = Held::new(record, old.map(Arc::as_ref), era, now);
                table.groups.insert(name.to_owned(), Arc::new(held));
            }
        }
        table
    }
}

impl Held {
    pub fn new(record: Record, old: Option<&Held>, era: Era, now: Mono) -> Held {
        let series = &record.series;
        let age = old.and_then(|old| old.age_of(series, now)).unwrap_or_default().max(series.age);
        let pulled_at = old.and_then(|old| match old.record.series.pull == series.pull {
            true => old.pulled_at,
            false => Some(now),
        });
        let at_age = |later: Duration| now + later.saturating_sub(age);
        let key = |(index, data): (usize, &Vec<u8>)| {
            let token = series.token(index);
            let known = old.and_then(|old| old.entry(token, data));
            let expires = match index.checked_sub(series.current) {
                Some(0) => at_age(series.expires()),
                // A node that is cut off still reads what the others publish on time.
                Some(ahead) => at_age(series.lasts + series.lifetime * (ahead as u32 + 1)),
                None => {
                    let unknown = if index + 1 == series.current { Mono::NEVER } else { now };
                    at_age(series.lifetime).min(known.map_or(unknown, |(_, expires)| *expires))
                }
            };
            let new = || Key::new(record.settings.policy, token, data).ok().map(Arc::new);
            Some((known.map(|(key, _)| key.clone()).or_else(new)?, expires))
        };
        let keys: Option<_> = series.keys.iter().enumerate().map(key).collect();
        let keys = keys.filter(|_| !record.is_void(era)).unwrap_or_default();
        Held { record, keys, aged: (age, now), pulled_at, missed: Notify::new() }
    }

    /// Of the current key.
    pub fn age(&self, now: Mono) -> Duration {
        self.aged.0 + (now - self.aged.1)
    }

    /// When the current key has this age, or a time that has passed.
    pub fn at_age(&self, age: Duration) -> Mono {
        self.aged.1 + age.saturating_sub(self.aged.0)
    }

    pub fn current(&self, now: Mono) -> Result<&Arc<Key>, KeyError> {
        usable(self.keys.get(self.record.series.current).ok_or(KeyError::NoKeys)?, now)
    }

    pub fn key(&self, token: u32, now: Mono) -> Result<&Arc<Key>, KeyError> {
        let entry = self.record.series.index(token).and_then(|index| self.keys.get(index));
        if entry.is_none() {
            self.missed.notify_one();
        }
        usable(entry.ok_or(KeyError::UnknownToken)?, now)
    }

    /// What this copy tells of the age of a newer record's current key.
    fn age_of(&self, new: &Series, now: Mono) -> Option<Duration> {
        let old = &self.record.series;
        if old.turn == new.turn {
            return Some(self.age(now));
        }
        // A key counts from when it was due, since some subscribers change keys by time alone and
        // the delays of commits would add up.
        let is_next = new.token(new.current) == old.token(old.current + 1) && old.pull == new.pull;
        self.age(now).checked_sub(old.lasts).filter(|late| is_next && *late < new.lifetime / 2)
    }

    fn entry(&self, token: u32, data: &[u8]) -> Option<&(Arc<Key>, Mono)> {
        let series = &self.record.series;
        self.keys.get(series.index(token).filter(|index| series.keys[*index] == data)?)
    }
}

fn usable((key, expires): &(Arc<Key>, Mono), now: Mono) -> Result<&Arc<Key>, KeyError> {
    (now < *expires).then_some(key).ok_or(KeyError::Expired)
}
