//! A JSON object or a TOML table, whose keys are found in any letter case.

use serde_json::{Map, Value};

use super::listing::Notes;
use crate::diagnostic::quoted;

/// Reading a member removes it, so what remains was not understood.
pub struct Object {
    pub entry: String,
    members: Map<String, Value>,
}

/// Why an entry cannot be used.
pub type Fault = String;

impl Object {
    pub fn new(entry: &str, value: Value) -> Result<Self, Fault> {
        let Value::Object(mut members) = value else {
            return Err("it is not a set of keys and values".into());
        };
        members.retain(|_, value| match value {
            Value::Null => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            _ => true,
        });
        Ok(Self { entry: entry.to_owned(), members })
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        let spelling = self.members.keys().find(|given| given.trim().eq_ignore_ascii_case(key));
        self.members.remove(&spelling?.clone())
    }

    /// A number or a truth value counts as its text.
    pub fn text(&mut self, key: &str) -> Result<Option<String>, Fault> {
        match self.take(key) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(Value::Array(_) | Value::Object(_)) => Err(format!("`{key}` is not one value")),
            Some(other) => Ok(Some(other.to_string())),
        }
    }

    /// The text in lower case, for a choice between words.
    pub fn word(&mut self, key: &str) -> Result<Option<String>, Fault> {
        Ok(self.text(key)?.map(|text| text.trim().to_lowercase()))
    }

    /// For a setting that a tag can do without.
    pub fn setting<T>(
        &mut self,
        key: &str,
        notes: &mut Notes,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let value = self.text(key).transpose()?.ok().and_then(|text| parse(text.trim()));
        if value.is_none() {
            notes.ignore(&self.entry, format!("the value of `{key}` cannot be read"));
        }
        value
    }

    /// A single value counts as a list of one.
    pub fn list(&mut self, key: &str) -> Vec<Value> {
        match self.take(key) {
            Some(Value::Array(items)) => items,
            other => Vec::from_iter(other),
        }
    }

    pub fn child(&mut self, key: &str) -> Result<Self, Fault> {
        let value = self.take(key).unwrap_or_else(|| Map::new().into());
        Self::new(&self.entry, value)
            .map_err(|_| format!("`{key}` is not a set of keys and values"))
    }

    /// The deadband, if it is of the one kind that plantmesh has.
    pub fn deadband(&mut self, [kind, value]: [&str; 2], notes: &mut Notes) -> Option<String> {
        let kind = self.setting(kind, notes, |text| Some(text.to_lowercase()));
        match kind.as_deref() {
            Some("absolute") => self.setting(value, notes, |text| Some(text.to_owned())),
            Some("none") | None => None,
            Some(_) => {
                self.take(value);
                let cause = "its deadband is not absolute, so every change is read";
                notes.ignore(&self.entry, cause);
                None
            }
        }
    }

    /// Reports the members that were not read, without their values.
    pub fn finish(self, notes: &mut Notes) {
        for key in self.members.keys() {
            notes
                .ignore(&self.entry, format!("{} has no counterpart in a plant file", quoted(key)));
        }
    }
}
