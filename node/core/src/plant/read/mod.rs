//! From the text of a plant file to a plant that has passed the rules.
//!
//! A value that cannot be read is reported here and leaves a stand-in with no place. The rules then
//! run on the whole plant, and what they say about a stand-in is dropped: one slip, one error.

mod connections;
mod publishers;
mod references;
mod security_groups;
mod sources;
mod subscribers;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use super::limits::{PLANT_FILE_BYTES_MAX, TAGS_FILES_BYTES_MAX};
use super::rules::{self, Item};
use super::schema::{self, Choice};
use super::{DEFAULT_CELL, Plant, Spelled};
use crate::diagnostic::{Collector, Place, Problem, Schema, Table, Value, quoted};
use references::TagIndex;

type ReadFile<'a> = dyn Fn(&str) -> io::Result<Vec<u8>> + 'a;

/// Gives a plant only if nothing was reported.
pub fn plant(text_bytes: usize, read_file: &ReadFile, errors: &mut Collector) -> Option<Plant> {
    let start = Place::default();
    if text_bytes > PLANT_FILE_BYTES_MAX {
        let cause = format!("the plant file is larger than {} MiB", PLANT_FILE_BYTES_MAX >> 20);
        errors.report(start, Problem::new(cause, "move its tags to a `tags-file`"));
        return None;
    }
    let document = errors.parse_toml()?;
    if document.is_empty() {
        // A truncated file must not stop the line.
        let cure = "add a [[source]]; to stop everything on purpose, write source = []";
        errors.report(start, Problem::new("the plant file is empty", cure));
    }
    let root = Table::new(&document, start, &schema::PLANT, errors);
    let mut reader = Reader {
        errors,
        read_file,
        places: BTreeMap::new(),
        tags_files_bytes_left: TAGS_FILES_BYTES_MAX,
        refused_mode: None,
    };

    let tables = reader.tables(&root, "source", &schema::SOURCE);
    let (sources, complete): (Vec<_>, Vec<_>) =
        tables.iter().enumerate().map(|(s, table)| reader.source(s, table)).unzip();
    let sources_unread = (sources.is_empty() && reader.errors.count() > 0)
        || sources.iter().any(|source| source.name.is_empty());
    let error_count = reader.errors.count();
    let tables = reader.tables(&root, "subscriber", &schema::SUBSCRIBER);
    let subscribers = Vec::from_iter(tables.iter().zip(0..).map(|(t, s)| reader.subscriber(s, t)));
    let readers_unread = reader.errors.count() > error_count || root.is_misspelt("subscriber");
    let mut index = TagIndex::new(&sources, &complete, sources_unread || readers_unread);
    index.add_readers(&subscribers, !readers_unread);
    let tables = reader.tables(&root, "publisher", &schema::PUBLISHER);
    let publishers = tables
        .iter()
        .enumerate()
        .map(|(p, table)| reader.publisher(p, table, &mut index))
        .collect();

    let security_groups = reader.security_groups(&root);
    let plant = Plant { sources, publishers, subscribers, security_groups };
    reader.apply_rules(&plant);
    (errors.count() == 0).then_some(plant)
}

struct Reader<'r, 't> {
    errors: &'r mut Collector<'t>,
    read_file: &'r ReadFile<'r>,
    /// Where each value that could be read stands.
    places: BTreeMap<(Item, &'static str), Place>,
    tags_files_bytes_left: usize,
    /// The last `security-mode` that was reported.
    refused_mode: Option<Place>,
}

impl<'t> Reader<'_, 't> {
    fn apply_rules(self, plant: &Plant) {
        let Self { errors, places, .. } = self;
        let mut previous = None;
        let mut unplaced = None;
        let mut inherited = BTreeSet::new();
        rules::check(plant, &mut |item, key, problem| match places.get(&(item, key)) {
            // All the fields of one `source/*` share a place, and one error says enough.
            Some(place) if matches!(item, Item::Field(..)) && previous == Some(place) => {}
            // So do the groups that take a default from their connection.
            Some(place) if connections::INHERITED.contains(&key) && !inherited.insert(*place) => {}
            Some(place) => {
                previous = Some(place);
                errors.report(*place, problem);
            }
            None => unplaced = Some(problem),
        });
        if let Some(problem) = unplaced.filter(|_| errors.count() == 0) {
            errors.report(Place::default(), problem);
        }
    }

    /// Reads a value, and notes its place for the rules.
    fn value<'a, T>(
        &mut self,
        item: Item,
        table: &Table<'a>,
        key: &'static str,
        read: impl FnOnce(Value<'a>, &mut Collector<'t>) -> Option<T>,
    ) -> Option<T> {
        let value = table.get(key)?;
        let read = read(value, self.errors)?;
        self.places.insert((item, key), value.place);
        Some(read)
    }

    fn text(&mut self, item: Item, table: &Table, key: &'static str) -> String {
        self.value(item, table, key, Value::text).unwrap_or_default().to_owned()
    }

    fn optional_text(&mut self, item: Item, table: &Table, key: &'static str) -> Option<String> {
        self.value(item, table, key, Value::text).map(str::to_owned)
    }

    /// A number that does not fit becomes `refused`, which the rules refuse.
    fn number<T: TryFrom<u64>>(
        &mut self,
        item: Item,
        table: &Table,
        key: &'static str,
        refused: T,
    ) -> Option<T> {
        self.value(item, table, key, Value::number).map(|n| n.try_into().unwrap_or(refused))
    }

    fn cell(&mut self, item: Item, table: &Table) -> String {
        self.value(item, table, "cell", Value::text).unwrap_or(DEFAULT_CELL).to_owned()
    }

    fn duration(&mut self, item: Item, table: &Table, key: &'static str) -> Option<Duration> {
        self.value(item, table, key, Value::duration)
    }

    fn list<'a>(&mut self, table: &Table<'a>, key: &'static str) -> Vec<Value<'a>> {
        table.get(key).and_then(|value| value.list(self.errors)).unwrap_or_default()
    }

    fn tables<'a>(&mut self, of: &Table<'a>, key: &'static str, schema: &Schema) -> Vec<Table<'a>> {
        self.list(of, key).into_iter().filter_map(|item| item.table(schema, self.errors)).collect()
    }

    fn choice(&mut self, table: &Table, choice: &Choice) {
        let Choice { key, available, unavailable } = choice;
        let Some(value) = table.get(key) else { return };
        let cure = format!(r#"write {key} = "{available}""#);
        let problem = match value.text(self.errors) {
            None => return,
            Some(text) if text == *available => return,
            Some(text) if unavailable.contains(&text) => {
                Problem::unavailable(&format!(r#"{key} = "{text}""#), cure)
            }
            Some(text) => Problem::new(format!("{} is no value of `{key}`", quoted(text)), cure),
        };
        self.errors.report(value.place, problem);
    }
}

/// One of a few words, in any letter case.
fn spelled<T: Spelled>(value: Value, errors: &mut Collector) -> Option<T> {
    let text = value.text(errors)?;
    let found = T::from_spelling(text);
    if found.is_none() {
        let words = Vec::from_iter(T::SPELLINGS.iter().map(|(_, word)| format!("{word:?}")));
        let cause = format!("{} is no value of `{}`", quoted(text), value.key);
        errors.report(value.place, Problem::new(cause, format!("write {}", words.join(" or "))));
    }
    found
}

/// The canonical spelling, or else the text as it is, for the rules to refuse.
fn respelled(text: &str, canonical: fn(&str) -> Result<String, Problem>) -> String {
    canonical(text).unwrap_or_else(|_| text.to_owned())
}
