//! The quorum's part of the store: the strong keys, the routing, and the commands that change them.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::quota::{self, Usage};
use super::routing::{PREFIXES_MAX, Routing};
use super::switch::{SwitchCommand, Switches};
use super::{Change, Fence, Quota, QuotaExceeded};
use crate::Roster;
use crate::lease::LeaseTable;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Condition {
    Always,
    ValueIs(Option<Bytes>),
    Holds(Fence),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum KeyCommand {
    /// Stores a value, or deletes the key for `None`.
    Write {
        key: String,
        value: Option<Bytes>,
        condition: Condition,
    },
    SetQuota {
        prefix: String,
        quota: Quota,
    },
    Switch(SwitchCommand),
}

/// Why a command changed nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Rejection {
    /// The key is eventual by now.
    NotStrong,
    Found(Option<Bytes>),
    Fenced,
    Quota(QuotaExceeded),
    /// Another switch is under way, or has come first.
    Overtaken,
    TooManyPrefixes,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Keyspace {
    pub routing: Routing,
    /// Also the last strong value of each key that has become eventual again.
    pub values: BTreeMap<String, Bytes>,
    pub usage: Usage,
    pub quotas: BTreeMap<String, Quota>,
    pub switches: Switches,
    /// What `Write` has changed, for the caller to take.
    #[serde(skip)]
    pub written: Vec<Change>,
}

impl Keyspace {
    pub fn apply(
        &mut self,
        command: KeyCommand,
        roster: &Roster,
        leases: &LeaseTable,
    ) -> Result<(), Rejection> {
        match command {
            KeyCommand::Write { key, value, condition } => {
                self.write(key, value, condition, leases)
            }
            KeyCommand::SetQuota { prefix, quota: Quota::DEFAULT } => {
                self.quotas.remove(&prefix);
                Ok(())
            }
            KeyCommand::SetQuota { prefix, quota } => {
                if self.quotas.len() >= PREFIXES_MAX && !self.quotas.contains_key(&prefix) {
                    return Err(Rejection::TooManyPrefixes);
                }
                self.quotas.insert(prefix, quota);
                Ok(())
            }
            KeyCommand::Switch(command) => self.switch(command, roster),
        }
    }

    fn write(
        &mut self,
        key: String,
        value: Option<Bytes>,
        condition: Condition,
        leases: &LeaseTable,
    ) -> Result<(), Rejection> {
        if !self.routing.mode.is_strong_key(&key) {
            return Err(Rejection::NotStrong);
        }
        let found = self.values.get(&key);
        match condition {
            Condition::ValueIs(expected) if expected.as_ref() != found => {
                return Err(Rejection::Found(found.cloned()));
            }
            Condition::Holds(Fence { lease, token })
                if leases.lease(&lease).is_none_or(|lease| lease.token != token) =>
            {
                return Err(Rejection::Fenced);
            }
            _ => {}
        }
        let sizes = (Quota::of(&key, found), Quota::of(&key, value.as_ref()));
        quota::check(|prefix| self.usage.of(prefix), &self.quotas, &key, sizes)
            .map_err(Rejection::Quota)?;
        if found != value.as_ref() {
            self.switches.note_write(&key);
            self.set(key.clone(), value.clone());
            self.written.push(Change { key, value });
        }
        Ok(())
    }

    pub fn set(&mut self, key: String, value: Option<Bytes>) {
        let (old, new) = (Quota::of(&key, self.values.get(&key)), Quota::of(&key, value.as_ref()));
        self.usage.replace(&key, old, new);
        match value {
            Some(value) => self.values.insert(key, value),
            None => self.values.remove(&key),
        };
    }
}
