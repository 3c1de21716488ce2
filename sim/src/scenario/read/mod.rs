//! From the text of a scenario file to a scenario, or to everything that is wrong with it.

mod event;
mod values;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use plantmesh_core::diagnostic::{
    Collector, DIAGNOSTICS_MAX, Diagnostics, Place, Problem, Schema, Table, Value, quoted,
};
use plantmesh_core::plant::{Artifact, DEFAULT_CELL, LeaseScope, Redundancy, Security, Spelled};
use plantmesh_mesh::{Profile, Timing};

use super::words::{ROLES, meaning};
use super::{Event, Links, NODES_MAX, PubSub, Scenario, node_name};
use crate::plant::built_in;

pub const FILE_BYTES_MAX: usize = 1 << 20;
const EVENTS_MAX: usize = 10_000;
const DURATION_MAX: Duration = Duration::from_hours(24);
const SPANS: RangeInclusive<Duration> = Duration::from_millis(1)..=DURATION_MAX;
const INTERVALS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_mins(1);
/// For a message or a sync.
const DELAYS: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_mins(1);

const SCENARIO: Schema = Schema {
    what: "a scenario",
    required: &[],
    optional: &[
        "seed",
        "nodes",
        "duration",
        "timing",
        "interval",
        "redundancy",
        "lease",
        "security",
        "subscriber",
        "disk-sync",
        "network",
        "event",
    ],
    unavailable: &[],
};

const NETWORK: Schema = Schema {
    what: "a network",
    required: &[],
    optional: &["latency", "jitter", "loss", "duplication", "reordering"],
    unavailable: &[],
};

/// `plant` is the one that it will run with, if not the built-in one.
pub fn read(text: &str, plant: Option<&Artifact>) -> Result<Scenario, Diagnostics> {
    let mut errors = Collector::new(text);
    if text.len() > FILE_BYTES_MAX {
        let cause = format!("the scenario is larger than {} MiB", FILE_BYTES_MAX >> 20);
        errors.report(Place::default(), Problem::new(cause, "split it into several"));
        return errors.finish(None);
    }
    let Some(document) = errors.parse_toml() else { return errors.finish(None) };
    if document.is_empty() {
        let cure = r#"say at least how long it runs, as in duration = "60s""#;
        errors.report(Place::default(), Problem::new("the scenario is empty", cure));
    }
    let root = Table::new(&document, Place::default(), &SCENARIO, &mut errors);
    let fallback = built_in(&Scenario::default()).ok();
    let sources = plant.or(fallback.as_ref()).into_iter().flat_map(|plant| &plant.plant().sources);
    let mut reader = Reader {
        errors,
        sources: sources.map(|source| source.name.as_str()).collect(),
        arrivals: BTreeMap::new(),
        knows_every_node: true,
        duration: None,
        network: Links::default(),
    };
    let scenario = reader.scenario(&root);
    reader.errors.finish(Some(scenario))
}

/// A value that cannot be read is reported, and the checks that depend on it are skipped.
struct Reader<'t> {
    errors: Collector<'t>,
    sources: Vec<&'t str>,
    /// When each node becomes part of the mesh.
    arrivals: BTreeMap<String, Duration>,
    knows_every_node: bool,
    duration: Option<Duration>,
    network: Links,
}

impl Reader<'_> {
    fn scenario(&mut self, root: &Table) -> Scenario {
        let default = Scenario::default();
        let seed = root.get("seed").and_then(|value| value.number(&mut self.errors));
        let nodes = root.get("nodes").and_then(|value| self.nodes(value));
        self.knows_every_node = nodes.is_some() || root.lacks("nodes");
        let nodes = nodes.unwrap_or(default.nodes);
        self.arrivals = nodes.iter().map(|name| (name.clone(), Duration::ZERO)).collect();
        self.duration = self.span(root.get("duration"), SPANS);
        self.duration = self.duration.or(root.lacks("duration").then_some(default.duration));
        self.network = root.get("network").and_then(|it| self.links(it)).unwrap_or_default();
        let timing = root.get("timing").and_then(|value| self.timing(value));
        Scenario {
            seed,
            nodes,
            duration: self.duration.unwrap_or_default(),
            timing: timing.unwrap_or(default.timing),
            interval: self.span(root.get("interval"), INTERVALS).unwrap_or(default.interval),
            pubsub: self.pubsub(root),
            network: self.network,
            disk_sync: self.span(root.get("disk-sync"), DELAYS).unwrap_or(default.disk_sync),
            events: root.get("event").and_then(|value| self.events(value)).unwrap_or_default(),
        }
    }

    fn pubsub(&mut self, root: &Table) -> PubSub {
        let default = PubSub::default();
        let modes = Vec::from_iter(Redundancy::SPELLINGS.iter().map(|(it, word)| (*word, *it)));
        let scopes = Vec::from_iter(LeaseScope::SPELLINGS.iter().map(|(it, word)| (*word, *it)));
        let levels = Security::ALL.map(|it| (it.name(), it));
        let redundancy = root.get("redundancy").and_then(|value| self.choice(value, &modes));
        let lease = root.get("lease").and_then(|value| self.choice(value, &scopes));
        let security = root.get("security").and_then(|value| self.choice(value, &levels));
        PubSub {
            redundancy: redundancy.unwrap_or(default.redundancy),
            lease: lease.unwrap_or(default.lease),
            security: security.unwrap_or(default.security),
            has_subscriber: self.switch(root.get("subscriber")),
        }
    }

    fn timing(&mut self, value: Value) -> Option<Timing> {
        let text = value.text(&mut self.errors)?;
        let cause = format!("{} is no value of `timing`", quoted(text));
        text.parse().ok().or_else(|| self.refuse(value, cause, "use standard, fast or relaxed"))
    }

    fn nodes(&mut self, value: Value) -> Option<Vec<String>> {
        let count = match value.toml.as_array() {
            Some(names) => names.len(),
            None if value.toml.is_integer() => value.number(&mut self.errors)?.try_into().ok()?,
            None => {
                let cure = r#"write nodes = 3, or nodes = ["a", "b", "c"]"#;
                return self.refuse(value, "`nodes` needs a count or a list of names", cure);
            }
        };
        if !(1..=NODES_MAX).contains(&count) {
            let cause = format!("a mesh of {count} nodes cannot be simulated");
            return self.refuse(value, cause, format!("use 1 to {NODES_MAX}"));
        }
        if value.toml.is_integer() {
            return Some((0..count).map(node_name).collect());
        }
        let items = value.list(&mut self.errors)?.into_iter();
        let names: Vec<_> = items.map(|item| self.add_node(item, Duration::ZERO)).collect();
        names.into_iter().collect()
    }

    fn add_node(&mut self, value: Value, arrival: Duration) -> Option<String> {
        let name = value.text(&mut self.errors)?;
        let address = "any:1".parse().ok()?;
        let profile =
            Profile { name: name.into(), address, cell: DEFAULT_CELL.into(), is_witness: false };
        let shown = quoted(name);
        if let Err(error) = profile.validate() {
            let error = error.to_string();
            let (cause, cure) = error.rsplit_once("; ").unwrap_or((&error, "choose another name"));
            self.refuse(value, cause, cure)
        } else if meaning(&ROLES, name).is_some() {
            let cause = format!("{shown} cannot name a node, since events use it for a role");
            self.refuse(value, cause, "choose another name")
        } else if self.arrivals.contains_key(name) {
            self.refuse(value, format!("two nodes are named {shown}"), "give each its own name")
        } else if self.arrivals.len() == NODES_MAX {
            let cause = format!("with {shown} there are more than {NODES_MAX} nodes");
            self.refuse(value, cause, "start with fewer nodes, or let fewer join")
        } else {
            self.arrivals.insert(profile.name.clone(), arrival);
            Some(profile.name)
        }
    }

    /// What it leaves out is as in the scenario's own network.
    fn links(&mut self, value: Value) -> Option<Links> {
        if !value.toml.is_table() {
            let cure = r#"write network = { latency = "5ms", loss = 0.1 }"#;
            return self.refuse(value, "`network` needs a table", cure);
        }
        let (table, base) = (value.table(&NETWORK, &mut self.errors)?, self.network);
        Some(Links {
            latency: self.span(table.get("latency"), DELAYS).unwrap_or(base.latency),
            jitter: self.span(table.get("jitter"), DELAYS).unwrap_or(base.jitter),
            loss: self.rate(table.get("loss"), 0.0..=1.0).unwrap_or(base.loss),
            duplication: self.rate(table.get("duplication"), 0.0..=1.0).unwrap_or(base.duplication),
            reordering: self.rate(table.get("reordering"), 0.0..=1.0).unwrap_or(base.reordering),
        })
    }

    fn events(&mut self, value: Value) -> Option<Vec<Event>> {
        let items = value.list(&mut self.errors)?;
        if let Some(first_too_many) = items.get(EVENTS_MAX) {
            let cause = format!("the scenario has more than {EVENTS_MAX} events");
            return self.refuse(*first_too_many, cause, "split it into several");
        }
        let mut entries: Vec<_> = items.into_iter().filter_map(|item| self.entry(item)).collect();
        entries.sort_by_key(|entry| entry.at);
        // First, since other events name the nodes that join.
        for entry in &entries {
            if let Some(name) = entry.table.get("join") {
                self.add_node(name, entry.at.unwrap_or_default());
            }
        }
        let mut events = Vec::new();
        for entry in &entries {
            if self.errors.count() <= DIAGNOSTICS_MAX {
                events.extend(self.event(entry));
            }
        }
        Some(events)
    }

    fn refuse<T>(
        &mut self,
        value: Value,
        cause: impl Into<String>,
        cure: impl Into<String>,
    ) -> Option<T> {
        self.errors.report(value.place, Problem::new(cause, cure));
        None
    }
}
