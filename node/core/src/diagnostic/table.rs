//! Typed reading of a TOML document. A getter that finds something wrong reports it and gives `None`.

use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Collector, Place, Problem, is_typo_of, nearest, quoted};

/// The keys of one kind of table.
pub struct Schema {
    /// What messages call the table, such as "a source".
    pub what: &'static str,
    /// Each key that must be there, with an example of its line.
    pub required: &'static [(&'static str, &'static str)],
    pub optional: &'static [&'static str],
    /// Keys that are refused as not available, each with its cure.
    pub unavailable: &'static [(&'static str, &'static str)],
}

impl Schema {
    pub(crate) fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.required.iter().map(|(key, _)| *key).chain(self.optional.iter().copied())
    }
}

/// A table whose keys have been checked against its schema.
pub struct Table<'a> {
    entries: &'a DeTable<'a>,
    /// Keys that the user has been told to write in place of a misspelt one.
    misspelt: Vec<&'static str>,
    pub place: Place,
}

impl<'a> Table<'a> {
    /// Reports every unknown, unavailable and missing key.
    pub fn new(
        entries: &'a DeTable<'a>,
        place: Place,
        schema: &Schema,
        errors: &mut Collector,
    ) -> Self {
        let mut table = Self { entries, misspelt: Vec::new(), place };
        for key in entries.keys() {
            let name: &str = key.get_ref();
            if !schema.keys().any(|known| known == name) {
                errors.report(place_of(key), table.refuse_key(name, schema));
            }
        }
        for (key, example) in schema.required {
            if table.lacks(key) {
                let cause = format!("{} needs `{key}`", schema.what);
                errors.report(place, Problem::new(cause, format!("add it, as in {example}")));
            }
        }
        table
    }

    pub fn get(&self, key: &'static str) -> Option<Value<'a>> {
        self.entries.get(key).map(|value| Value::new(key, value))
    }

    /// Whether the key is absent, and not merely misspelt, which has been reported.
    pub fn lacks(&self, key: &str) -> bool {
        !self.entries.contains_key(key) && !self.is_misspelt(key)
    }

    pub fn is_misspelt(&self, key: &str) -> bool {
        self.misspelt.contains(&key)
    }

    fn refuse_key(&mut self, name: &str, schema: &Schema) -> Problem {
        if let Some((_, cure)) = schema.unavailable.iter().find(|(key, _)| *key == name) {
            return Problem::unavailable(&quoted(name), *cure);
        }
        let nearest = nearest(name, schema.keys()).unwrap_or_default();
        let cure = if is_typo_of(name, nearest) {
            if !self.is_misspelt(nearest) {
                self.misspelt.push(nearest);
            }
            format!("did you mean `{nearest}`?")
        } else {
            let keys = schema.keys().collect::<Vec<_>>().join(", ");
            format!("the nearest valid key is `{nearest}`; {} takes {keys}", schema.what)
        };
        Problem::new(format!("unknown key {} in {}", quoted(name), schema.what), cure)
    }
}

/// The value of a key, or one item of its list.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub key: &'static str,
    pub place: Place,
    pub toml: &'a DeValue<'a>,
}

impl<'a> Value<'a> {
    fn new(key: &'static str, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { key, place: place_of(value), toml: value.get_ref() }
    }

    pub fn text(self, errors: &mut Collector) -> Option<&'a str> {
        self.expect(self.toml.as_str(), "text", "put one value in quotes", errors)
    }

    /// A whole number from 0 up.
    pub fn number(self, errors: &mut Collector) -> Option<u64> {
        let digits = self.toml.as_integer();
        let digits =
            self.expect(digits, "a whole number", "write digits, without quotes", errors)?;
        let number = u64::from_str_radix(digits.as_str(), digits.radix()).ok();
        if number.is_none() {
            let cause = format!("`{}` is negative or too large", self.key);
            errors.report(self.place, Problem::new(cause, "write a smaller, positive number"));
        }
        number
    }

    pub fn duration(self, errors: &mut Collector) -> Option<Duration> {
        const CURE: &str = r#"write a number and a unit in quotes, as in "250ms", "10s" or "2m""#;
        let text = self.expect(self.toml.as_str(), "a duration", CURE, errors)?;
        let duration = super::parse_duration(text);
        if duration.is_none() {
            let cause = format!("{} is not a duration", quoted(text));
            errors.report(self.place, Problem::new(cause, CURE));
        }
        duration
    }

    pub fn list(self, errors: &mut Collector) -> Option<Vec<Self>> {
        let cure = "put the items in [ ], or double the brackets of a [heading]";
        let items = self.expect(self.toml.as_array(), "a list", cure, errors)?;
        Some(items.iter().map(|item| Self::new(self.key, item)).collect())
    }

    pub fn table(self, schema: &Schema, errors: &mut Collector) -> Option<Table<'a>> {
        if let Some(entries) = self.toml.as_table() {
            return Some(Table::new(entries, self.place, schema, errors));
        }
        let lines: Vec<_> = schema.required.iter().map(|(_, example)| *example).collect();
        self.expect(None, "a table", &format!("write {{ {} }}", lines.join(", ")), errors)
    }

    fn expect<T>(
        self,
        got: Option<T>,
        kind: &str,
        cure: &str,
        errors: &mut Collector,
    ) -> Option<T> {
        if got.is_none() {
            let found = self.toml.type_str();
            let cause = format!("`{}` needs {kind} here, not this {found}", self.key);
            errors.report(self.place, Problem::new(cause, cure));
        }
        got
    }
}

fn place_of<T>(spanned: &Spanned<T>) -> Place {
    Place::default().plus(spanned.span().start)
}
