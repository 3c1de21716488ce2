//! Who gets which keys.

use std::time::Duration;

use plantmesh_mesh::host::Mono;

use super::held::Held;
use super::record::token_after;
use super::{SecurityGroupError, SecurityGroups};
use crate::Node;
use crate::audit::{Action, STRANGER};
use crate::diagnostic::quoted;
use crate::plant::SecurityGroup;
use crate::trust::User;

/// An answer to GetSecurityKeys. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Grant {
    pub policy_uri: String,
    pub first_token: u32,
    /// Each is a signing key, an encrypting key and a key nonce, joined.
    pub keys: Vec<Vec<u8>>,
    /// Of the current key, whichever comes first in `keys`.
    pub time_to_next_key: Duration,
    pub key_lifetime: Duration,
}

impl Grant {
    /// The token id of each key.
    pub fn tokens(&self) -> impl Iterator<Item = u32> {
        (0..self.keys.len()).map(|index| token_after(self.first_token, index))
    }
}

/// Who has called GetSecurityKeys.
#[derive(Default)]
pub struct KeyCaller {
    pub is_encrypted: bool,
    /// In the trusted certificate whose private key the caller has shown to hold.
    pub application_uri: Option<String>,
    pub user: Option<User>,
}

impl KeyCaller {
    fn is_allowed_by(&self, group: &SecurityGroup) -> bool {
        let mut roles = self.user.iter().flat_map(|user| &user.roles);
        self.application_uri.as_ref().is_some_and(|uri| group.allowed_callers.contains(uri))
            || roles.any(|role| group.allowed_roles.contains(role))
    }
}

impl Node {
    /// GetSecurityKeys: the key of `starting_token`, and up to `count` after it. Zero stands for the
    /// current key, and a token id that is not kept for the oldest. Refusals are audited.
    pub fn grant_keys(
        &self,
        caller: &KeyCaller,
        name: &str,
        starting_token: u32,
        count: u32,
    ) -> Result<Grant, SecurityGroupError> {
        let (table, artifact) = (self.security_groups().table(), self.artifact());
        let granted = || {
            if !caller.is_encrypted {
                return Err(SecurityGroupError::Unencrypted);
            }
            let held = table.group(name)?;
            // The record follows a deployment only with a quorum, and a ban must not wait for one.
            let mut deployed = artifact.iter().flat_map(|it| &it.plant().security_groups);
            let is_allowed = caller.is_allowed_by(&held.record.settings)
                && deployed.any(|group| group.name == name && caller.is_allowed_by(group));
            match is_allowed {
                true => held.grant(starting_token, count, self.mesh.host().clock.now()),
                false => Err(SecurityGroupError::Denied(name.to_owned())),
            }
        };
        granted().inspect_err(|error| {
            let actor = caller.user.as_ref().map_or(STRANGER, |user| &user.name);
            let uri = caller.application_uri.as_deref().map_or("a client".into(), quoted);
            let detail = format!("{uri} got no keys: {error}");
            self.audit().note_refusal(Action::new(actor, "keys-refused", detail));
        })
    }
}

impl SecurityGroups {
    /// For an administrator: all keys that callers could get, and the current token id.
    pub fn export(&self, name: &str) -> Result<(Grant, u32), SecurityGroupError> {
        let table = self.table();
        let held = table.group(name)?;
        let (series, now) = (&held.record.series, self.0.mesh.host().clock.now());
        Ok((held.grant(series.first_token, u32::MAX, now)?, series.token(series.current)))
    }

    /// Whether a certificate alone can be enough to get some group's keys.
    pub fn has_allowed_callers(&self) -> bool {
        self.table().groups.values().any(|held| !held.record.settings.allowed_callers.is_empty())
    }
}

impl Held {
    pub(super) fn grant(
        &self,
        starting_token: u32,
        count: u32,
        now: Mono,
    ) -> Result<Grant, SecurityGroupError> {
        let (settings, series) = (&self.record.settings, &self.record.series);
        self.current(now).map_err(|_| SecurityGroupError::NoKey(settings.name.clone()))?;
        let oldest = series.current.saturating_sub(settings.past_keys as usize);
        let newest = (series.current + settings.future_keys as usize).min(series.keys.len() - 1);
        let first = match series.index(starting_token) {
            _ if starting_token == 0 => series.current,
            Some(index) if (oldest..=newest).contains(&index) => index,
            _ => oldest,
        };
        let last = first.saturating_add(count as usize).min(newest);
        Ok(Grant {
            policy_uri: settings.policy.uri().into(),
            first_token: series.token(first),
            keys: series.keys.range(first..=last).cloned().collect(),
            time_to_next_key: series.lasts.saturating_sub(self.age(now)),
            key_lifetime: series.lifetime,
        })
    }
}
