//! Reads the log. Nodes that hold the same documents give the same answer.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::batch::{self, Header, Row};
use super::series::Segments;
use crate::Date;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub id: String,
    /// In RFC 3339, by the clock of `node`.
    pub time: String,
    pub actor: String,
    pub node: String,
    pub action: String,
    pub detail: String,
}

/// Where an event stands in the log, as its id tells.
#[derive(Clone, Debug)]
pub struct Place {
    stamp: u64,
    key: String,
    index: usize,
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(id: &str) -> Result<Place, Self::Err> {
        let parse = || {
            let (stamp, rest) = id.split_once('-')?;
            let (key, index) = rest.split_once('-')?;
            let (stamp, index) = (u64::from_str_radix(stamp, 16).ok()?, index.parse().ok()?);
            Some(Place { stamp, key: key.into(), index })
        };
        parse().ok_or("that is not the id of an audit event")
    }
}

/// An event must meet every condition that is set. Letter case does not count.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub actor: Option<String>,
    pub node: Option<String>,
    /// An action or its first words: `token` finds `token-revoke`.
    pub action: Option<String>,
    pub since: Option<SystemTime>,
    /// Events of this very time are left out.
    pub until: Option<SystemTime>,
    /// Part of the actor, action or detail.
    pub text: Option<String>,
    pub before: Option<Place>,
    /// Only this many of the newest.
    pub limit: Option<usize>,
}

impl Filter {
    fn in_lower_case(&self) -> Filter {
        let lower = |text: &Option<String>| text.as_deref().map(str::to_lowercase);
        let (actor, node) = (lower(&self.actor), lower(&self.node));
        Filter { actor, node, action: lower(&self.action), text: lower(&self.text), ..self.clone() }
    }

    fn matches(&self, row: &Row) -> bool {
        let is_of_kind = |kind: &String| {
            row.action
                .strip_prefix(kind)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        };
        let has = |text: &String| {
            [row.detail, row.actor, row.action]
                .iter()
                .any(|part| part.to_lowercase().contains(text))
        };
        self.since.is_none_or(|since| time_of(row) >= since)
            && self.until.is_none_or(|until| time_of(row) < until)
            && self.action.as_ref().is_none_or(is_of_kind)
            && self.actor.as_ref().is_none_or(|actor| row.actor.to_lowercase() == *actor)
            && self.text.as_ref().is_none_or(has)
    }
}

fn time_of(row: &Row) -> SystemTime {
    let second = Date::from_1970(Duration::from_millis(row.time_ms));
    UNIX_EPOCH + second.since_1970() + Duration::from_millis(row.time_ms % 1000)
}

/// Oldest first.
pub(super) fn events(series: &[Segments], filter: &Filter) -> Vec<Event> {
    let (filter, limit) = (filter.in_lower_case(), filter.limit.unwrap_or(usize::MAX));
    let end = filter.before.as_ref().map(|place| (place.stamp, &place.key, place.index));
    let entries = series.iter().flatten().flat_map(|(_, entries)| entries.iter());
    // Nodes that could not hear each other may have put one key in two segments.
    let mut keys = BTreeSet::new();
    let may_match = |header: &Header| {
        end.is_none_or(|(end, _, _)| header.newest_stamp.saturating_sub(header.span) <= end)
            && filter.node.as_ref().is_none_or(|node| header.node.to_lowercase() == *node)
    };
    let mut batches: Vec<_> = entries
        .filter(|(key, _)| keys.insert(*key))
        .filter_map(|(key, bytes)| Some((key, batch::open(bytes)?)))
        .filter(|(_, (header, _))| may_match(header))
        .collect();
    batches.sort_unstable_by_key(|(key, (header, _))| Reverse((header.newest_stamp, *key)));

    let (mut found, mut buffer) = (BTreeMap::new(), Vec::new());
    for (key, (header, packed)) in batches {
        for (index, row) in batch::rows(header, packed, &mut buffer).iter().enumerate().rev() {
            let place = (row.stamp(), key, index);
            let is_too_old = found.len() == limit && found.keys().next().is_none_or(|p| place < *p);
            if is_too_old && index + 1 == header.events as usize {
                // The last row has its batch's newest stamp, and the batches that follow are older.
                return found.into_values().collect();
            } else if is_too_old || end.is_some_and(|end| place >= end) || !filter.matches(row) {
                continue;
            }
            let event = Event {
                id: format!("{:x}-{key}-{index}", row.stamp()),
                time: humantime::format_rfc3339_millis(time_of(row)).to_string(),
                actor: row.actor.into(),
                node: header.node.into(),
                action: row.action.into(),
                detail: row.detail.into(),
            };
            found.insert(place, event);
            if found.len() > limit {
                found.pop_first();
            }
        }
    }
    found.into_values().collect()
}
