//! What each node was doing when, from its roles and the topology.

use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_core::publishing::{Activity, Role};

use crate::record::{Record, Topology};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// It has not joined yet.
    Absent,
    /// It runs, and has no writer group.
    Idle,
    Standby,
    Blocked,
    Active,
    Frozen,
    Down,
}

impl State {
    /// Also its CSS class.
    pub fn name(self) -> &'static str {
        match self {
            State::Absent => "absent",
            State::Idle => "idle",
            State::Standby => "standby",
            State::Blocked => "blocked",
            State::Active => "active",
            State::Frozen => "frozen",
            State::Down => "down",
        }
    }
}

pub struct Span<T> {
    pub from: Duration,
    pub until: Duration,
    pub value: T,
}

/// Joins equal neighbours among values that each hold from their time on.
pub fn spans<T: PartialEq>(
    changes: impl IntoIterator<Item = (Duration, T)>,
    end: Duration,
) -> Vec<Span<T>> {
    let mut spans: Vec<Span<T>> = Vec::new();
    for (from, value) in changes {
        match spans.last_mut() {
            Some(last) if last.value == value => continue,
            Some(last) => last.until = from,
            None => {}
        }
        spans.push(Span { from, until: end.max(from), value });
    }
    spans
}

/// The last of `items`, which are in order of time, that began by `at`.
pub fn in_force<T>(items: &[T], at: Duration, from: impl Fn(&T) -> Duration) -> Option<&T> {
    items[..items.partition_point(|item| from(item) <= at)].last()
}

pub fn topology_at(record: &Record, at: Duration) -> Option<&Topology> {
    in_force(&record.topology, at, |topology| topology.at)
}

/// For each node, from time zero to the end.
pub fn of_nodes(record: &Record) -> Vec<Vec<Span<State>>> {
    let nodes = record.nodes.iter().enumerate().map(|(index, node)| {
        let mut times = vec![Duration::ZERO, node.joined];
        times.extend(node.roles.iter().map(|(at, _)| *at));
        times.extend(record.topology.iter().map(|topology| topology.at));
        times.sort();
        let state = |at| match topology_at(record, at) {
            _ if at < node.joined => State::Absent,
            Some(topology) if topology.down.contains(&index) => State::Down,
            Some(topology) if topology.paused.contains(&index) => State::Frozen,
            _ => in_force(&node.roles, at, |(at, _)| *at).map_or(State::Idle, |(_, r)| busiest(r)),
        };
        spans(times.into_iter().map(|at| (at, state(at))), record.scenario.duration)
    });
    nodes.collect()
}

fn busiest(roles: &BTreeMap<String, Role>) -> State {
    let has = |activity| roles.values().any(|role| role.activity == activity);
    if has(Activity::Active) {
        State::Active
    } else if has(Activity::Blocked) {
        State::Blocked
    } else if has(Activity::Standby) {
        State::Standby
    } else {
        State::Idle
    }
}
