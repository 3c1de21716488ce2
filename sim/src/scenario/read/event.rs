//! One `[[event]]`: its time, its one action, and that action's parameters.

use std::time::Duration;

use humantime::format_duration;
use plantmesh_core::diagnostic::{Problem, Schema, Table, Value};

use super::{DELAYS, DURATION_MAX, Reader, SPANS};
use crate::scenario::words::{CHANGES, MODES, OPERATIONS, REPAIRS, meaning};
use crate::scenario::{Action, Change, Event, Operation};

const DRIFT_MAX: f64 = 0.5;

/// Each action's key, and the keys that may stand beside it.
const ACTIONS: [(&str, &[&str]); 30] = [
    ("isolate", &["for"]),
    ("cut", &["for", "to"]),
    ("bridge", &["for"]),
    ("network", &["for"]),
    ("heal", &[]),
    ("crash", &["for"]),
    ("stop", &["for"]),
    ("power-off", &["for", "tear"]),
    ("power-on", &[]),
    ("pause", &["for", "before-send"]),
    ("slow-disk", &["for", "sync"]),
    ("full-disk", &["for"]),
    ("drift", &["for", "rate"]),
    ("clock-jump", &["by"]),
    ("plc-outage", &["for", "source", "silent"]),
    ("output-outage", &["for"]),
    ("input-outage", &["for"]),
    ("dispatch-outage", &["for"]),
    ("tamper", &["for"]),
    ("garble", &["for"]),
    ("join", &["witness"]),
    ("switch", &["mode", "force"]),
    ("drain", &["for"]),
    ("invalidate-keys", &[]),
    ("remove", &[]),
    ("wipe", &[]),
    ("old-image", &[]),
    ("second-copy", &[]),
    ("deploy", &["change"]),
    ("repair", &[]),
];

const PARAMETERS: [&str; 13] = [
    "for",
    "to",
    "tear",
    "before-send",
    "sync",
    "rate",
    "by",
    "source",
    "silent",
    "change",
    "witness",
    "mode",
    "force",
];

const KEYS: [&str; ACTIONS.len() + PARAMETERS.len()] = {
    let (mut keys, mut index) = ([""; _], 0);
    while index < keys.len() {
        keys[index] = match index.checked_sub(ACTIONS.len()) {
            None => ACTIONS[index].0,
            Some(parameter) => PARAMETERS[parameter],
        };
        index += 1;
    }
    keys
};

const EVENT: Schema = Schema {
    what: "an event",
    required: &[("at", r#"at = "10s""#)],
    optional: &KEYS,
    unavailable: &[],
};

/// An event of which only the time has been read.
pub(super) struct Entry<'a> {
    pub table: Table<'a>,
    pub at: Option<Duration>,
    has_wrong_key: bool,
}

impl Reader<'_> {
    pub(super) fn entry<'a>(&mut self, item: Value<'a>) -> Option<Entry<'a>> {
        let errors_before = self.errors.count();
        let table = item.table(&EVENT, &mut self.errors)?;
        let has_wrong_key = self.errors.count() > errors_before;
        let at = self.span(table.get("at"), Duration::ZERO..=DURATION_MAX);
        if let Some(end) = self.duration.filter(|end| at > Some(*end)) {
            let cause = format!("this event is after the end, at {}", format_duration(end));
            self.refuse::<()>(table.get("at")?, cause, "move it earlier, or raise `duration`");
        }
        Some(Entry { table, at, has_wrong_key })
    }

    pub(super) fn event(&mut self, entry: &Entry) -> Option<Event> {
        let table = &entry.table;
        let mut actions = ACTIONS.iter().filter_map(|(key, own)| Some((table.get(key)?, *own)));
        let Some((value, own_parameters)) = actions.next() else {
            if !entry.has_wrong_key {
                let cure = format!("add one of {}", ACTIONS.map(|(key, _)| key).join(", "));
                self.errors.report(table.place, Problem::new("this event does nothing", cure));
            }
            return None;
        };
        if let Some((other, _)) = actions.next() {
            let cause = format!("this event has both `{}` and `{}`", value.key, other.key);
            let later = if other.place > value.place { other } else { value };
            return self.refuse(
                later,
                cause,
                "give each an [[event]] of its own, with the same `at`",
            );
        }
        let foreign = PARAMETERS.iter().filter(|key| !own_parameters.contains(key));
        for parameter in foreign.filter_map(|key| table.get(key)) {
            self.refuse_parameter(parameter, value.key);
        }
        let lasting = self.span(table.get("for"), SPANS);
        let action = self.action(value, entry)?;
        Some(Event { at: entry.at?, lasting, action })
    }

    fn refuse_parameter(&mut self, parameter: Value, action: &str) {
        let key = parameter.key;
        let problem = match ACTIONS.iter().find(|(_, own)| own.contains(&key)) {
            Some((owner, _)) if key != "for" => Problem::new(
                format!("`{key}` does not go with `{action}`"),
                format!("remove it; it belongs to `{owner}`"),
            ),
            _ => Problem::new(format!("`{action}` takes no time"), "remove `for`"),
        };
        self.errors.report(parameter.place, problem);
    }

    /// Reads every part before it gives up on one, so that all are reported.
    fn action(&mut self, value: Value, Entry { table, at, .. }: &Entry) -> Option<Action> {
        let at = *at;
        let mut needed = |key, example: &str| {
            if table.lacks(key) {
                let cause = format!("`{}` needs `{key}`", value.key);
                self.refuse::<()>(value, cause, format!("add it, as in {key} = {example}"));
            }
            table.get(key)
        };
        Some(match value.key {
            "isolate" => Action::Isolate(self.targets(value, at)?),
            "cut" => {
                let to = needed("to", r#""all""#).and_then(|to| self.targets(to, at));
                Action::Cut { from: self.targets(value, at)?, to: to? }
            }
            "bridge" => Action::Bridge(self.one_target(value, at)?),
            "network" => Action::Network(self.links(value)?),
            "heal" if value.toml.as_bool() == Some(true) => Action::Heal,
            "heal" => self.refuse(value, "`heal` ends every network fault", "write heal = true")?,
            "crash" => Action::Crash(self.targets(value, at)?),
            "stop" => Action::Stop(self.targets(value, at)?),
            "power-off" => {
                let tear = self.switch(table.get("tear"));
                Action::PowerOff { nodes: self.targets(value, at)?, tear }
            }
            "power-on" => Action::PowerOn(self.targets(value, at)?),
            "pause" => {
                let before_send = self.switch(table.get("before-send"));
                Action::Pause { nodes: self.targets(value, at)?, before_send }
            }
            "slow-disk" => {
                let sync = needed("sync", r#""500ms""#);
                let sync = self.span(sync, DELAYS);
                Action::SlowDisk { nodes: self.targets(value, at)?, sync: sync? }
            }
            "full-disk" => Action::FullDisk(self.targets(value, at)?),
            "drift" => {
                let rate = needed("rate", "0.02");
                let rate = self.rate(rate, -DRIFT_MAX..=DRIFT_MAX);
                Action::Drift { nodes: self.targets(value, at)?, rate: rate? }
            }
            "clock-jump" => {
                let seconds = needed("by", r#""-1h""#).and_then(|by| self.signed_seconds(by));
                Action::ClockJump { nodes: self.targets(value, at)?, seconds: seconds? }
            }
            "plc-outage" => {
                let source = table.get("source").and_then(|source| self.source(source));
                let silent = self.switch(table.get("silent"));
                Action::PlcOutage { nodes: self.targets(value, at)?, source, silent }
            }
            // The name was judged when the node was added.
            "join" => Action::Join {
                witness: self.switch(table.get("witness")),
                name: value.toml.as_str()?.to_owned(),
            },
            "output-outage" => Action::OutputOutage(self.targets(value, at)?),
            "input-outage" => Action::InputOutage(self.targets(value, at)?),
            "dispatch-outage" => Action::DispatchOutage(self.targets(value, at)?),
            "tamper" => Action::Tamper(self.targets(value, at)?),
            "garble" => Action::Garble(self.targets(value, at)?),
            "switch" => {
                let to = needed("mode", r#""strong""#).and_then(|mode| self.choice(mode, &MODES));
                let (force, node) = (self.switch(table.get("force")), self.one_target(value, at)?);
                Action::Operate { node, operation: Operation::Switch { to: to?, force } }
            }
            "deploy" => {
                let change = table.get("change").and_then(|change| self.choice(change, &CHANGES));
                let change = change.unwrap_or(Change::Sampling);
                Action::Deploy { node: self.one_target(value, at)?, change }
            }
            "repair" => self.choice(value, &REPAIRS)?,
            key => Action::Operate {
                node: self.one_target(value, at)?,
                operation: meaning(&OPERATIONS, key)?,
            },
        })
    }
}
