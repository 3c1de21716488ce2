//! What operators are shown of the security groups, which is never a key.

use std::time::Duration;

use plantmesh_mesh::host::Mono;
use plantmesh_pubsub::security::Policy;
use serde::{Deserialize, Serialize};

use super::held::Held;
use super::{SecurityGroupError, SecurityGroups};
use crate::Node;
use crate::doctor::Severity;
use crate::plant::SecurityGroup;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecurityGroupReport {
    pub name: String,
    pub policy: Policy,
    /// The URL of the outside service that the keys come from.
    pub key_service: Option<String>,
    /// Absent while there is no key to publish with.
    pub current_token: Option<u32>,
    pub time_to_next_key_ms: Option<u64>,
    pub key_lifetime_ms: u64,
    pub past_keys: u32,
    pub future_keys: u32,
    pub allowed_callers: Vec<String>,
    pub allowed_roles: Vec<String>,
    /// What is wrong on the node that answers, and the cure.
    pub problem: Option<String>,
}

impl Node {
    /// For `status` and `doctor`.
    pub(crate) fn key_problems(&self) -> Vec<(Severity, String)> {
        let (groups, artifact) = (self.security_groups(), self.artifact());
        let table = groups.table();
        let problem = |SecurityGroup { name, .. }: &SecurityGroup| match table.groups.get(name) {
            Some(held) => groups.problem(held, self.mesh.host().clock.now()),
            None => {
                let cause = groups.0.write_failure.lock().clone()?;
                Some((Severity::Broken, format!("Security group {name} has no keys yet: {cause}.")))
            }
        };
        artifact.iter().flat_map(|it| &it.plant().security_groups).filter_map(problem).collect()
    }
}

impl SecurityGroups {
    /// By name.
    pub fn reports(&self) -> Vec<SecurityGroupReport> {
        self.table().groups.values().map(|held| self.describe(held)).collect()
    }

    pub fn report(&self, name: &str) -> Result<SecurityGroupReport, SecurityGroupError> {
        Ok(self.describe(self.table().group(name)?))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.table().groups.contains_key(name)
    }

    fn describe(&self, held: &Held) -> SecurityGroupReport {
        let (settings, series) = (&held.record.settings, &held.record.series);
        let now = self.0.mesh.host().clock.now();
        let left = held.current(now).ok().map(|_| series.lasts.saturating_sub(held.age(now)));
        let milliseconds = |span: Duration| span.as_millis() as u64;
        SecurityGroupReport {
            name: settings.name.clone(),
            policy: settings.policy,
            key_service: settings.key_service.as_ref().map(|service| service.endpoint.clone()),
            current_token: left.map(|_| series.token(series.current)),
            time_to_next_key_ms: left.map(milliseconds),
            key_lifetime_ms: milliseconds(series.lifetime),
            past_keys: settings.past_keys,
            future_keys: settings.future_keys,
            allowed_callers: settings.allowed_callers.clone(),
            allowed_roles: settings.allowed_roles.clone(),
            problem: self.problem(held, now).map(|(_, text)| text),
        }
    }

    fn problem(&self, held: &Held, now: Mono) -> Option<(Severity, String)> {
        let (SecurityGroup { name, key_service, .. }, series) =
            (&held.record.settings, &held.record.series);
        let failures = self.0.pull_failures.lock();
        let failure = failures.get(name).filter(|failure| failure.pull == series.pull);
        let cause = match (failure, key_service) {
            (Some(failure), _) => failure.cause.clone(),
            _ if held.age(now) < series.expires() - series.lifetime / 2 => return None,
            (None, Some(service)) => format!(
                "no new one has come from {}; look at that service, and at `plantmesh status` on \
                 a data node",
                service.endpoint
            ),
            (None, None) => {
                "keys advance only with a quorum; start or reconnect a majority of the voters"
                    .into()
            }
        };
        Some(match held.current(now) {
            Ok(_) => {
                (Severity::Warning, format!("Security group {name} gets no new key: {cause}."))
            }
            Err(_) => (
                Severity::Broken,
                format!("Security group {name} has no valid key, so its streams stop: {cause}."),
            ),
        })
    }
}
