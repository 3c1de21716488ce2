//! What publishers and subscribers have in common: where they run, and how they are secured.

use plantmesh_pubsub::security::SecurityMode;

use super::{Reader, spelled};
use crate::diagnostic::{Place, Problem, Table};
use crate::plant::rules::Item;
use crate::plant::{LeaseScope, Protection, Redundancy, Spelled};

/// The keys whose value a group may take from its connection.
pub const INHERITED: [&str; 2] = ["security-group", "dispatch-url"];

/// What one table says of security.
pub struct Securing {
    group: Option<(String, Place)>,
    mode: Option<(Option<SecurityMode>, Place)>,
    /// Something of it could not be read, which has been reported.
    is_unread: bool,
}

/// With "none", a group declines its connection's security group.
impl Spelled for Option<SecurityMode> {
    const SPELLINGS: &[(Self, &str)] = &[
        (Some(SecurityMode::SPELLINGS[0].0), SecurityMode::SPELLINGS[0].1),
        (Some(SecurityMode::SPELLINGS[1].0), SecurityMode::SPELLINGS[1].1),
        (None, "none"),
    ];
}

impl Reader<'_, '_> {
    pub(super) fn placement(
        &mut self,
        item: Item,
        table: &Table,
    ) -> (Redundancy, Option<String>, LeaseScope) {
        let redundancy = self.value(item, table, "redundancy", spelled);
        let node = self.optional_text(item, table, "node");
        let lease = self.value(item, table, "lease", spelled);
        // These are judged against each other, which says nothing if one is a stand-in.
        let is_unread = redundancy.is_none() && !table.lacks("redundancy")
            || node.is_none() && !table.lacks("node");
        if is_unread {
            for key in ["redundancy", "node", "lease", "publisher-id"] {
                self.places.remove(&(item, key));
            }
        }
        (redundancy.unwrap_or_default(), node, lease.unwrap_or_default())
    }

    pub(super) fn securing(&mut self, table: &Table) -> Securing {
        let error_count = self.errors.count();
        let (group, mode) = (table.get("security-group"), table.get("security-mode"));
        Securing {
            group: group.and_then(|it| Some((it.text(self.errors)?.to_owned(), it.place))),
            mode: mode.and_then(|it| Some((spelled(it, self.errors)?, it.place))),
            is_unread: self.errors.count() > error_count || table.is_misspelt("security-group"),
        }
    }

    /// That of a group, given what its connection says.
    pub(super) fn protection(
        &mut self,
        item: Item,
        table: &Table,
        defaults: &Securing,
    ) -> Option<Protection> {
        let own = self.securing(table);
        if own.is_unread || defaults.is_unread {
            return None;
        }
        let (group, mode) =
            (own.group.as_ref().or(defaults.group.as_ref()), own.mode.or(defaults.mode));
        let (place, problem) = match (group, mode) {
            (None, None | Some((None, _))) => return None,
            (Some(_), Some((None, _))) if own.group.is_none() && own.mode.is_some() => return None,
            (Some(_), Some((None, place))) => {
                let cause = r#"security-mode = "none" leaves `security-group` without effect"#;
                (place, Problem::new(cause, "remove one of them"))
            }
            (None, Some((Some(_), place))) => {
                let cause = "`security-mode` has no keys to work with in a group that has no \
                             `security-group`";
                (place, Problem::new(cause, r#"add one, as in security-group = "line1""#))
            }
            (Some((group, place)), _) => {
                self.places.insert((item, "security-group"), *place);
                let mode = mode.and_then(|(mode, _)| mode).unwrap_or(SecurityMode::SignAndEncrypt);
                return Some(Protection { group: group.clone(), mode });
            }
        };
        // The groups of one connection come in a row, and one error says enough.
        if self.refused_mode.replace(place) != Some(place) {
            self.errors.report(place, problem);
        }
        None
    }
}
