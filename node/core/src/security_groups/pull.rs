//! Keys from an outside service. The first data node to find them due fetches them for all.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable};
use humantime::format_duration;
use plantmesh_mesh::host::{Lane, Mono};

use super::held::Held;
use super::{Grant, SecurityGroups};
use crate::diagnostic::quoted;
use crate::plant::{KeyService, SecurityGroup};
use crate::ports::Ports;

/// Whatever the service says, a node asks no sooner than this after an answer.
const PAUSE_MIN: Duration = Duration::from_millis(500);
/// After a failure the pause doubles up to this. Messages with an unknown token id, which anyone
/// can send, cause no more pulls than that either.
const PAUSE_MAX: Duration = Duration::from_secs(10);
/// A pull takes a secure handshake, and so longer than a step of the keeper.
const DEFERENCE_FACTOR: u32 = 20;
const LIFETIMES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(366 * 24);

/// Why this node's last attempt failed. It counts until another node succeeds.
pub(super) struct Failure {
    pub pull: u64,
    pub cause: String,
}

impl SecurityGroups {
    /// Runs one task for each group that has an outside service.
    pub(super) async fn pull_all(self, ports: Arc<dyn Ports>) {
        let mut tables = self.0.table.subscribe();
        let mut tasks: BTreeMap<String, (SecurityGroup, AbortHandle)> = BTreeMap::new();
        loop {
            let table = tables.borrow_and_update().clone();
            let is_outdated = |name: &String, (settings, _): &mut (SecurityGroup, _)| {
                table.groups.get(name).is_none_or(|held| held.record.settings != *settings)
            };
            for (name, (_, task)) in tasks.extract_if(.., is_outdated) {
                task.abort();
                self.0.pull_failures.lock().remove(&name);
            }
            for group in table.groups.values().map(|held| &held.record.settings) {
                let Some(service) = &group.key_service else { continue };
                tasks.entry(group.name.clone()).or_insert_with(|| {
                    let (task, registration) = AbortHandle::new_pair();
                    let pulling = self.clone().pull(group.clone(), service.clone(), ports.clone());
                    let pulling = Abortable::new(pulling, registration);
                    self.0.mesh.host().spawn(Lane::Background, async { _ = pulling.await });
                    (group.clone(), task)
                });
            }
            if tables.changed().await.is_err() {
                return;
            }
        }
    }

    async fn pull(self, group: SecurityGroup, service: KeyService, ports: Arc<dyn Ports>) {
        let (clock, name) = (&self.0.mesh.host().clock, &group.name);
        let (mut tables, mut pause) = (self.0.table.subscribe(), PAUSE_MIN);
        let (started, mut has_missed) = (clock.now(), false);
        loop {
            let Some(held) = tables.borrow_and_update().groups.get(name).cloned() else {
                // It has gone, and may be back before its task is ended.
                _ = tables.changed().await;
                continue;
            };
            let deference = self.deference() * DEFERENCE_FACTOR;
            let due = held.pull_due(has_missed).unwrap_or(started)
                + deference.min(held.record.series.lifetime / 4);
            tokio::select! {
                biased;
                Ok(()) = tables.changed() => continue,
                () = clock.sleep_until(due) => has_missed = false,
                () = held.missed.notified(), if !has_missed => {
                    has_missed = true;
                    continue;
                }
            }
            let attempt = async {
                let grant = ports.pull_keys(&group, &service).await?;
                self.store_pulled(&group, checked(grant, &group, &service.endpoint)?).await
            };
            match attempt.await {
                Ok(()) => pause = PAUSE_MIN,
                Err(cause) => {
                    let failure = Failure { pull: held.record.series.pull, cause: cause.clone() };
                    let before = self.0.pull_failures.lock().insert(name.clone(), failure);
                    if before.is_none_or(|before| before.cause != cause) {
                        tracing::warn!(security_group = %name, cause, "cannot pull keys");
                    }
                    pause = PAUSE_MAX.min(pause * 2);
                }
            }
            clock.sleep(pause).await;
        }
    }

    async fn store_pulled(&self, group: &SecurityGroup, grant: Grant) -> Result<(), String> {
        let clock = &self.0.mesh.host().clock;
        let received = clock.now();
        let stored = self.change(&group.name, |_, held| {
            let (mut record, mut grant, now) = (held.record.clone(), grant.clone(), clock.now());
            grant.time_to_next_key = grant.time_to_next_key.saturating_sub(now - received);
            if record.suits(group) {
                record.take_pulled(grant, held.age(now), &self.random());
            }
            Ok(record)
        });
        stored
            .await
            .map_err(|error| format!("the keys have arrived, and cannot be stored: {error}"))
    }
}

impl Held {
    /// `None` if this run has seen no answer yet.
    pub(super) fn pull_due(&self, has_missed: bool) -> Option<Mono> {
        let (pulled_at, series) = (self.pulled_at?, &self.record.series);
        let mut due = pulled_at + series.lifetime / 2;
        if !self.record.has_next_key() {
            due = due.min(self.at_age(series.lasts));
        }
        if has_missed {
            due = due.min(pulled_at + PAUSE_MAX);
        }
        Some(due.max(pulled_at + PAUSE_MIN))
    }
}

/// The answer with no more keys than are kept, or why it is refused.
pub(super) fn checked(mut grant: Grant, group: &SecurityGroup, url: &str) -> Result<Grant, String> {
    let (policy, bytes) = (group.policy.uri(), group.policy.key_data_bytes());
    grant.keys.truncate(1 + group.future_keys as usize);
    grant.time_to_next_key = grant.time_to_next_key.min(grant.key_lifetime);
    if grant.policy_uri != policy {
        let given = grant.policy_uri.rsplit('#').next().unwrap_or_default();
        let wanted = policy.rsplit('#').next().unwrap_or_default();
        Err(format!(
            "{url} gives keys for the policy {}, not for {wanted}; set `policy` to the service's",
            quoted(given)
        ))
    } else if let Some(key) = grant.keys.iter().find(|key| key.len() != bytes) {
        Err(format!(
            "{url} gives keys of {} bytes, and the standard has {bytes} for this policy; use a \
             service that follows it",
            key.len()
        ))
    } else if grant.keys.is_empty() || grant.first_token == 0 {
        Err(format!("{url} gives no key, or the token id 0; look at the service's log"))
    } else if !LIFETIMES.contains(&grant.key_lifetime) {
        Err(format!(
            "{url} gives a key lifetime of {}; set one between a second and a year there",
            format_duration(grant.key_lifetime)
        ))
    } else {
        Ok(grant)
    }
}
