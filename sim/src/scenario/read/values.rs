//! Single values. Each reader gives `None` for one that is absent, or that it has reported.

use std::ops::RangeInclusive;
use std::time::Duration;

use humantime::format_duration;
use plantmesh_core::diagnostic::{Value, is_typo_of, nearest, quoted};
use toml::de::DeValue;

use super::Reader;
use crate::scenario::words::{ROLES, meaning};
use crate::scenario::{NODES_MAX, Target};

/// In humantime's years of 365.25 days.
const JUMP_MAX: Duration = Duration::from_hours(100 * 8766);

impl Reader<'_> {
    pub(super) fn span(
        &mut self,
        value: Option<Value>,
        allowed: RangeInclusive<Duration>,
    ) -> Option<Duration> {
        let value = value?;
        let span = value.duration(&mut self.errors)?;
        if allowed.contains(&span) {
            return Some(span);
        }
        let (low, high) = (format_duration(*allowed.start()), format_duration(*allowed.end()));
        let fault = if span < *allowed.start() { "short" } else { "long" };
        self.refuse(
            value,
            format!("`{}` is too {fault}", value.key),
            format!("use {low} to {high}"),
        )
    }

    /// A duration that may have a sign.
    pub(super) fn signed_seconds(&mut self, value: Value) -> Option<i64> {
        let text = value.toml.as_str();
        let unsigned = text.and_then(|text| text.strip_prefix(['-', '+']));
        let unsigned = unsigned.map(|text| DeValue::String(text.into()));
        let size = Value { toml: unsigned.as_ref().unwrap_or(value.toml), ..value };
        let size = self.span(Some(size), Duration::from_secs(1)..=JUMP_MAX)?;
        if size.subsec_nanos() != 0 {
            return self.refuse(value, "a clock jumps by whole seconds", "leave out the fraction");
        }
        let seconds = i64::try_from(size.as_secs()).ok()?;
        Some(if text?.starts_with('-') { -seconds } else { seconds })
    }

    pub(super) fn rate(
        &mut self,
        value: Option<Value>,
        allowed: RangeInclusive<f64>,
    ) -> Option<f64> {
        let value = value?;
        let rate = match value.toml {
            DeValue::Float(number) => number.as_str().parse().ok(),
            DeValue::Integer(number) if number.radix() == 10 => number.as_str().parse().ok(),
            _ => None,
        };
        rate.filter(|rate| allowed.contains(rate)).or_else(|| {
            let (key, low, high) = (value.key, allowed.start(), allowed.end());
            let cause = format!("`{key}` needs a number from {low} to {high}");
            self.refuse(value, cause, format!("write a fraction: {key} = 0.02 is 2%"))
        })
    }

    /// False unless it is there and true.
    pub(super) fn switch(&mut self, value: Option<Value>) -> bool {
        let Some(value) = value else { return false };
        let cause = format!("`{}` needs true or false", value.key);
        let cure = "write it in small letters, without quotes";
        value.toml.as_bool().or_else(|| self.refuse(value, cause, cure)).unwrap_or_default()
    }

    pub(super) fn choice<T: Clone>(&mut self, value: Value, words: &[(&str, T)]) -> Option<T> {
        let text = value.text(&mut self.errors)?;
        meaning(words, text).or_else(|| {
            let words: Vec<_> = words.iter().map(|(word, _)| *word).collect();
            let cause = format!("{} is no value of `{}`", quoted(text), value.key);
            self.refuse(value, cause, format!("use one of {}", words.join(", ")))
        })
    }

    pub(super) fn source(&mut self, value: Value) -> Option<String> {
        let name = value.text(&mut self.errors)?;
        if self.sources.contains(&name) {
            return Some(name.to_owned());
        }
        let cure = match nearest(name, self.sources.iter().copied()) {
            Some(nearest) => format!("the nearest is `{nearest}`; --plant runs another plant"),
            None => "leave `source` out, or run another plant with --plant".into(),
        };
        self.refuse(value, format!("the plant has no source {}", quoted(name)), cure)
    }

    /// One target or a list of them, for an event at `at`.
    pub(super) fn targets(&mut self, value: Value, at: Option<Duration>) -> Option<Vec<Target>> {
        let items = if value.toml.is_array() { value.list(&mut self.errors)? } else { vec![value] };
        if !(1..=NODES_MAX).contains(&items.len()) {
            let cause = format!("`{}` lists {} nodes", value.key, items.len());
            return self.refuse(value, cause, format!(r#"list 1 to {NODES_MAX}, or write "all""#));
        }
        let targets: Vec<_> = items.into_iter().map(|item| self.target(item, at)).collect();
        targets.into_iter().collect()
    }

    pub(super) fn one_target(&mut self, value: Value, at: Option<Duration>) -> Option<Target> {
        match &self.targets(value, at)?[..] {
            [target] if *target != Target::All => Some(target.clone()),
            _ => {
                let cure = r#"write a node's name, "active", "standby" or "leader""#;
                self.refuse(value, format!("`{}` takes one node", value.key), cure)
            }
        }
    }

    fn target(&mut self, value: Value, at: Option<Duration>) -> Option<Target> {
        let name = value.text(&mut self.errors)?;
        if let Some(role) = meaning(&ROLES, name) {
            return Some(role);
        }
        match self.arrivals.get(name).copied() {
            Some(arrival) if at.is_some_and(|at| at < arrival) => {
                let cause = format!("{} joins only at {}", quoted(name), format_duration(arrival));
                self.refuse(value, cause, "move this event to a later time")
            }
            Some(_) => Some(Target::Node(name.to_owned())),
            None if !self.knows_every_node => None,
            None => {
                let known = self.arrivals.keys().map(String::as_str);
                let cure = match nearest(name, known.chain(ROLES.map(|(word, _)| word))) {
                    Some(meant) if meant.len() > 1 && is_typo_of(name, meant) => {
                        format!("did you mean `{meant}`?")
                    }
                    _ => {
                        r#"use a name from `nodes`, "active", "standby", "leader" or "all""#.into()
                    }
                };
                self.refuse(value, format!("no node is named {}", quoted(name)), cure)
            }
        }
    }
}
