//! `[[security-group]]`.

use plantmesh_pubsub::security::Policy;

use super::{Reader, respelled, spelled};
use crate::diagnostic::{Collector, Problem, Table, Value};
use crate::plant::rules::Item;
use crate::plant::{KeyService, SecurityGroup, schema, url};

impl Reader<'_, '_> {
    /// Comes after all that refer to one.
    pub(super) fn security_groups(&mut self, root: &Table) -> Vec<SecurityGroup> {
        let error_count = self.errors.count();
        let tables = self.tables(root, "security-group", &schema::SECURITY_GROUP);
        let read = |(table, k)| self.security_group(Item::SecurityGroup(k), table);
        let groups = Vec::from_iter(tables.iter().zip(0..).map(read));
        let is_unread = groups.is_empty() && self.errors.count() > error_count
            || groups.iter().any(|group| group.name.is_empty())
            || root.is_misspelt("security-group");
        if is_unread {
            // An unknown one is then no news.
            self.places.retain(|(_, key), _| *key != "security-group");
        }
        groups
    }

    fn security_group(&mut self, item: Item, table: &Table) -> SecurityGroup {
        let defaults = SecurityGroup::default();
        SecurityGroup {
            name: self.text(item, table, "name"),
            policy: self.value(item, table, "policy", policy).unwrap_or(defaults.policy),
            key_lifetime: self
                .duration(item, table, "key-lifetime")
                .unwrap_or(defaults.key_lifetime),
            past_keys: self
                .number(item, table, "past-keys", u32::MAX)
                .unwrap_or(defaults.past_keys),
            future_keys: self
                .number(item, table, "future-keys", u32::MAX)
                .unwrap_or(defaults.future_keys),
            allowed_callers: self.texts(item, table, "allowed-callers"),
            allowed_roles: self.texts(item, table, "allowed-roles"),
            key_service: self.key_service(item, table),
        }
    }

    fn key_service(&mut self, item: Item, table: &Table) -> Option<KeyService> {
        let stray = table.get("user").or(table.get("password-secret"));
        if let Some(stray) = stray.filter(|_| table.lacks("key-service")) {
            let cause = format!("`{}` is for logging in to a `key-service`", stray.key);
            let cure = "add the service's URL; to let a user fetch the keys, use `allowed-roles`";
            self.errors.report(stray.place, Problem::new(cause, cure));
        }
        let endpoint = self.optional_text(item, table, "key-service")?;
        Some(KeyService {
            endpoint: respelled(&endpoint, url::canonical_endpoint),
            user: self.optional_text(item, table, "user"),
            password_secret: self.optional_text(item, table, "password-secret"),
        })
    }

    fn texts(&mut self, item: Item, table: &Table, key: &'static str) -> Vec<String> {
        let items = self.value(item, table, key, Value::list).unwrap_or_default();
        items.into_iter().filter_map(|item| item.text(self.errors)).map(str::to_owned).collect()
    }
}

/// Also by the standard's name or URI.
fn policy(value: Value, errors: &mut Collector) -> Option<Policy> {
    let standard = value.toml.as_str().and_then(|text| text.parse().ok());
    standard.or_else(|| spelled(value, errors))
}
