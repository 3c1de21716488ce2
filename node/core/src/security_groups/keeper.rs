//! Every node keeps the records up: it adds, changes and removes groups, and advances their tokens.
//! Each step is a compare-and-swap, so it is taken once, by whichever node comes first.

use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_mesh::host::Mono;
use plantmesh_mesh::secrets::{Replacement, SecretError};
use tokio::sync::watch;

use super::held::{Held, LEDGER, PREFIX, Table};
use super::ledger::Standing;
use super::record::{Random, Record, token_after};
use super::{SecurityGroupError, SecurityGroups};
use crate::audit::{Action, Audit, SYSTEM};
use crate::deployment::{self, Applied};
use crate::plant::SecurityGroup;

/// A key's age is noted this often in its life, and sooner by a node that has just started.
const AGE_NOTES: u32 = 8;
const AGE_NOTE_PAUSE_MIN: Duration = Duration::from_secs(2);
const PAUSE_AFTER_SWAP: Duration = Duration::from_millis(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// While the mesh has no room for a new group, the others must still get their keys.
const PAUSE_WHEN_FULL: Duration = Duration::from_secs(5);
/// Further writes wait for the next review.
const BATCH_BYTES: usize = 64 << 10;
/// Of an operator's order, which loses only to another change of the same record.
const ATTEMPTS_MAX: usize = 20;

/// What a node knows when it reviews the records.
pub(super) struct View<'a> {
    pub table: &'a Table,
    /// The groups of the revision that every node should run, if this node runs it.
    pub wanted: Option<(Standing, &'a [SecurityGroup])>,
    pub now: Mono,
    pub started: Mono,
    /// How long it leaves the first move to other nodes, so that as a rule only one proposes it.
    pub deference: Duration,
    pub random: Random<'a>,
}

#[derive(Default)]
pub(super) struct Review {
    /// By the group's name. `None` deletes a record.
    pub writes: BTreeMap<String, Option<Vec<u8>>>,
    /// For the audit log.
    pub invalidations: Vec<String>,
    /// When time alone makes another review worthwhile.
    pub due: Option<Mono>,
}

impl Review {
    fn is_full(&self) -> bool {
        self.writes.values().flatten().map(Vec::len).sum::<usize>() >= BATCH_BYTES
    }
}

impl View<'_> {
    pub fn review(&self) -> Review {
        let (table, mut review) = (self.table, Review::default());
        let mut ledger = table.ledger.clone().unwrap_or_default();
        let wanted = self.wanted.filter(|(standing, _)| *standing >= ledger.standing);
        let settings_of = |name: &str| wanted?.1.iter().find(|group| group.name == name);
        for (name, held) in &table.groups {
            if review.is_full() {
                break;
            }
            if wanted.is_some() && settings_of(name).is_none() {
                ledger.remove(name, self.last_token(&held.record));
                review.writes.insert(name.clone(), None);
                continue;
            }
            let settings = settings_of(name).unwrap_or(&held.record.settings);
            let record = self.step(held, settings, &mut review);
            if record != held.record {
                review.writes.insert(name.clone(), Some(record.encode()));
            }
        }
        let Some((standing, groups)) = wanted else { return review };
        for group in groups.iter().filter(|group| !table.groups.contains_key(&group.name)) {
            if review.is_full() {
                break;
            }
            let mut last_token = ledger.add(&group.name);
            if table.era.generation > 0 || table.versions.contains_key(&group.name) {
                last_token = self.leap(last_token);
            }
            let record = Record::new(group.clone(), last_token, table.era, self.random);
            review.writes.insert(group.name.clone(), Some(record.encode()));
        }
        ledger.standing = standing;
        if table.ledger.as_ref() != Some(&ledger) {
            let bytes = postcard::to_stdvec(&ledger).expect("every length is known");
            review.writes.insert(LEDGER.into(), Some(bytes));
        }
        review
    }

    /// The record as it should be now.
    fn step(&self, held: &Held, settings: &SecurityGroup, review: &mut Review) -> Record {
        let (old, era) = (&held.record, self.table.era);
        let cause = match () {
            () if !old.suits(settings) => Some("its policy, lifetime or key service has changed"),
            () if old.is_pulled() || era <= old.series.era => None,
            () if old.is_void(era) => Some("the mesh was rebuilt"),
            () => Some("a node was removed"),
        };
        if let Some(cause) = cause {
            review.invalidations.push(format!("{}: {cause}", settings.name));
            return Record::new(settings.clone(), self.last_token(old), era, self.random);
        }
        let (mut record, series) = (old.clone(), &old.series);
        record.adopt(settings, self.random);
        let mut is_due = |age: Duration| {
            let due = held.at_age(age + self.deference.min(series.lifetime / 4));
            review.due = Some(review.due.map_or(due, |earlier| earlier.min(due)));
            self.now >= due
        };
        let uptime_at_last_note = held.at_age(series.age) - self.started;
        let pause = (series.lifetime / AGE_NOTES).min(uptime_at_last_note).max(AGE_NOTE_PAUSE_MIN);
        let is_ageing = !series.keys.is_empty() && series.age < series.expires();
        if record.has_next_key() && is_due(series.lasts) {
            record.advance(self.random);
        } else if is_ageing && is_due(series.age + pause) {
            record.series.age = held.age(self.now);
        }
        record
    }

    fn last_token(&self, Record { series, .. }: &Record) -> u32 {
        match self.table.era.generation > series.era.generation {
            true => self.leap(series.last_token),
            false => series.last_token,
        }
    }

    /// Past the token ids that were used in a history which is lost. It is random, because one
    /// backup may be restored twice.
    fn leap(&self, token: u32) -> u32 {
        let mut bytes = [0; 4];
        (self.random)(&mut bytes);
        token_after(token, (1 << 24) + (u32::from_le_bytes(bytes) >> 6) as usize)
    }
}

impl SecurityGroups {
    pub(super) async fn keep(self, mut applied: watch::Receiver<Applied>, audit: Audit) {
        let (mesh, mut tables) = (&self.0.mesh, self.0.table.subscribe());
        let (clock, mut deployments) =
            (&mesh.host().clock, mesh.documents().watch(&deployment::shelf()));
        let (started, mut room_due) = (clock.now(), None::<Mono>);
        loop {
            let table = tables.borrow_and_update().clone();
            let artifact = applied.borrow_and_update().artifact.clone();
            room_due.take_if(|due| clock.now() >= *due);
            let wanted = artifact.as_ref().filter(|_| room_due.is_none()).and_then(|artifact| {
                let groups = &artifact.plant().security_groups[..];
                let is_in_use = !groups.is_empty() || !table.versions.is_empty();
                let standing = || Standing::of(mesh, artifact, table.era.generation);
                Some((is_in_use.then(standing)??, groups))
            });
            let (now, deference) = (clock.now(), self.deference());
            let Review { writes, invalidations, due } = {
                let random = &self.random();
                View { table: &table, wanted, now, started, deference, random }.review()
            };
            if writes.is_empty() {
                let due = due.into_iter().chain(room_due).min();
                tokio::select! {
                    biased;
                    Ok(()) = tables.changed() => {}
                    Ok(()) = applied.changed() => {}
                    Ok(()) = deployments.changed() => {}
                    () = clock.sleep_until(due.unwrap_or(Mono::NEVER)) => {}
                }
                continue;
            }
            let swapped = self.swap(&table, writes).await;
            for detail in invalidations.into_iter().filter(|_| swapped == Ok(true)) {
                audit.note(Action::new(SYSTEM, "security-group-invalidate", detail));
            }
            if matches!(swapped, Err(SecretError::Full | SecretError::Size)) {
                room_due = Some(clock.now() + PAUSE_WHEN_FULL);
            }
            let pause = if swapped.is_ok() { PAUSE_AFTER_SWAP } else { PAUSE_AFTER_FAILURE };
            if wanted.is_some() {
                *self.0.write_failure.lock() = swapped.err();
            }
            clock.sleep(pause).await;
        }
    }

    /// Makes the next key the current one now.
    pub async fn rotate(&self, name: &str) -> Result<(), SecurityGroupError> {
        self.change(name, |_, held| {
            let mut record = own(held)?.clone();
            record.advance(&self.random());
            Ok(record)
        })
        .await
    }

    /// Replaces every key, past and future.
    pub async fn invalidate(&self, name: &str) -> Result<(), SecurityGroupError> {
        self.change(name, |table, held| {
            let record = own(held)?;
            // The keeper is about to replace them, and knows how far to leap.
            let era = if record.is_void(table.era) { record.series.era } else { table.era };
            Ok(Record::new(record.settings.clone(), record.series.last_token, era, &self.random()))
        })
        .await
    }

    pub(super) async fn change(
        &self,
        name: &str,
        change: impl Fn(&Table, &Held) -> Result<Record, SecurityGroupError>,
    ) -> Result<(), SecurityGroupError> {
        let patience = Duration::from_secs(2).max(self.0.mesh.timing().ttl() * 3);
        for _ in 0..ATTEMPTS_MAX {
            self.0.mesh.catch_up(patience).await.map_err(SecretError::from)?;
            let table = self.refresh();
            let record = change(&table, table.group(name)?)?.encode();
            if self.swap(&table, BTreeMap::from([(name.to_owned(), Some(record))])).await? {
                return Ok(());
            }
        }
        Err(SecurityGroupError::Contended)
    }

    async fn swap(
        &self,
        table: &Table,
        writes: BTreeMap<String, Option<Vec<u8>>>,
    ) -> Result<bool, SecretError> {
        let replacements = Vec::from_iter(writes.into_iter().map(|(name, value)| Replacement {
            expected: table.versions.get(&name).copied(),
            name: format!("{PREFIX}{name}"),
            value,
        }));
        self.0.secrets.swap(&replacements).await.inspect(|_| drop(self.refresh()))
    }
}

fn own(held: &Held) -> Result<&Record, SecurityGroupError> {
    let SecurityGroup { name, key_service, .. } = &held.record.settings;
    match key_service {
        Some(service) => Err(SecurityGroupError::Pulled(name.clone(), service.endpoint.clone())),
        None => Ok(&held.record),
    }
}
