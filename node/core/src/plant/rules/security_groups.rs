//! The rules of security groups, and of references to them.

use std::collections::BTreeSet;

use super::{Item, Rules};
use crate::diagnostic::{Problem, is_typo_of, nearest, quoted};
use crate::plant::limits::{ALLOWED_MAX, KEY_LIFETIMES, SECURITY_GROUPS_MAX, SPARE_KEYS_MAX};
use crate::plant::{Protection, SecurityGroup, names, url};

impl Rules<'_, '_> {
    pub(super) fn security_group(&mut self, item: Item, group: &SecurityGroup) {
        if item == Item::SecurityGroup(SECURITY_GROUPS_MAX) {
            let cause = format!("the plant has over {SECURITY_GROUPS_MAX} security groups");
            self.fail(item, "name", cause, "let more streams share one");
        }
        self.duration_within(item, "key-lifetime", group.key_lifetime, KEY_LIFETIMES);
        // Without a future key, a node would have to wait for the next one at each rotation.
        let SecurityGroup { past_keys: past, future_keys: future, .. } = *group;
        if self.range(item, "past-keys", past, 0..=SPARE_KEYS_MAX - 1)
            & self.range(item, "future-keys", future, 1..=SPARE_KEYS_MAX)
            && past + future > SPARE_KEYS_MAX
        {
            let key = if past > future { "past-keys" } else { "future-keys" };
            let cause = format!(
                "{past} past and {future} future keys are over the limit of {SPARE_KEYS_MAX} together"
            );
            self.fail(item, key, cause, "keep fewer, with a longer `key-lifetime`");
        }
        self.allowed(item, "allowed-callers", &group.allowed_callers, names::check_application_uri);
        self.allowed(item, "allowed-roles", &group.allowed_roles, names::check_name);
        if let Some(service) = &group.key_service {
            self.spelling(item, "key-service", &service.endpoint, url::canonical_endpoint);
            self.login(item, "key service", &service.user, &service.password_secret);
            if group.key_lifetime != SecurityGroup::default().key_lifetime {
                let cause = "the `key-service` decides how long its keys live";
                self.fail(item, "key-lifetime", cause, "remove it, and set it there");
            }
        }
    }

    fn allowed(
        &mut self,
        item: Item,
        key: &'static str,
        list: &[String],
        check: fn(&str) -> Result<(), Problem>,
    ) {
        if list.len() > ALLOWED_MAX {
            let cause = format!("`{key}` has {} entries; the limit is {ALLOWED_MAX}", list.len());
            return self.fail(item, key, cause, "give many users one role, and allow that");
        }
        let mut taken = BTreeSet::new();
        for entry in list {
            self.pass(item, key, check(entry));
            if !taken.insert(entry) {
                self.fail(item, key, format!("`{key}` has {} twice", quoted(entry)), "remove one");
            }
        }
    }

    pub(super) fn protection(&mut self, item: Item, Protection { group, .. }: &Protection) {
        if self.security_groups.contains(group.as_str()) {
            return;
        }
        let known = self.security_groups.iter().copied().take(SECURITY_GROUPS_MAX);
        let known = known.take_while(|_| self.suggestions_left > 0);
        let cure = match nearest(group, known) {
            Some(meant) if is_typo_of(group, meant) => format!("did you mean {}?", quoted(meant)),
            _ => "add a [[security-group]] of that name".into(),
        };
        self.suggestions_left = self.suggestions_left.saturating_sub(1);
        self.fail(
            item,
            "security-group",
            format!("there is no security group {}", quoted(group)),
            cure,
        );
    }
}
