//! `[[subscriber]]`, its groups and their readers.

use std::time::Duration;

use crate::plant::JsonVersion;
use plantmesh_pubsub::PublisherId;
use toml::de::DeValue;

use super::connections::Securing;
use super::sources::data_type;
use super::{Reader, respelled, spelled};
use crate::diagnostic::{Collector, Place, Table, Value};
use crate::plant::limits::DURATIONS;
use crate::plant::rules::Item;
use crate::plant::{self, ReaderField, ReaderGroup, Spelled, Subscriber, schema, url};

/// A reader's default timeout, in keep-alives.
const KEEP_ALIVES_MISSED_MAX: u32 = 3;

/// What a subscriber's groups have unless they say otherwise.
struct Defaults {
    securing: Securing,
    dispatch_url: Option<(String, Place)>,
}

impl Reader<'_, '_> {
    pub(super) fn subscriber(&mut self, s: usize, table: &Table) -> Subscriber {
        let item = Item::Subscriber(s);
        let (redundancy, node, lease) = self.placement(item, table);
        let defaults =
            Defaults { securing: self.securing(table), dispatch_url: self.dispatch_url(table) };
        let groups = self.children(item, table, "group", &schema::READER_GROUP);
        Subscriber {
            name: self.text(item, table, "name"),
            url: respelled(&self.text(item, table, "url"), url::canonical_listener),
            cell: self.cell(item, table),
            redundancy,
            node,
            lease,
            interface: self.optional_text(item, table, "interface"),
            groups: (groups.iter().zip(0..))
                .map(|(group, g)| self.reader_group((s, g), group, &defaults))
                .collect(),
        }
    }

    fn dispatch_url(&mut self, table: &Table) -> Option<(String, Place)> {
        let value = table.get("dispatch-url")?;
        Some((respelled(value.text(self.errors)?, url::canonical_dispatch), value.place))
    }

    fn reader_group(
        &mut self,
        (s, g): (usize, usize),
        table: &Table,
        defaults: &Defaults,
    ) -> ReaderGroup {
        let item = Item::ReaderGroup(s, g);
        let keep_alive =
            self.duration(item, table, "keep-alive").unwrap_or(ReaderGroup::default().keep_alive);
        let dispatch_url = self.dispatch_url(table).or_else(|| defaults.dispatch_url.clone());
        self.places
            .extend(dispatch_url.as_ref().map(|(_, place)| ((item, "dispatch-url"), *place)));
        let readers = self.children(item, table, "reader", &schema::READER);
        ReaderGroup {
            name: self.text(item, table, "name"),
            keep_alive,
            security: self.protection(item, table, &defaults.securing),
            dispatch_url: dispatch_url.map(|(url, _)| url),
            json_version: self.value(item, table, "json-version", json_version).unwrap_or_default(),
            readers: (readers.iter().zip(0..))
                .map(|(reader, r)| self.reader((s, g, r), reader, keep_alive))
                .collect(),
        }
    }

    fn reader(
        &mut self,
        (s, g, r): (usize, usize, usize),
        table: &Table,
        keep_alive: Duration,
    ) -> plant::Reader {
        use PublisherId::{UInt16, UInt32, UInt64};
        let item = Item::Reader(s, g, r);
        let (publisher_id, is_any_width) = match self.publisher_id(item, table) {
            typed if table.get("publisher-id-type").is_some() => (typed, false),
            UInt16(id) => (UInt64(id.into()), true),
            UInt32(id) => (UInt64(id.into()), true),
            UInt64(id) => (UInt64(id), true),
            text => (text, false),
        };
        let listed = self.value(item, table, "fields", Value::list).unwrap_or_default();
        let fields = (listed.into_iter().zip(0..))
            .map(|(field, f)| self.reader_field(Item::ReaderField(s, g, r, f), field))
            .collect();
        let timeout = keep_alive.saturating_mul(KEEP_ALIVES_MISSED_MAX).min(*DURATIONS.end());
        plant::Reader {
            name: self.text(item, table, "name"),
            publisher_id,
            is_any_width,
            group_id: self.number(item, table, "group-id", 0),
            writer_id: self.wire_id(item, table, "writer-id"),
            receive_timeout: self.duration(item, table, "receive-timeout").unwrap_or(timeout),
            fields,
        }
    }

    /// A name, or a table with a name and a type.
    fn reader_field(&mut self, item: Item, field: Value) -> ReaderField {
        if let Some(name) = field.toml.as_str() {
            self.places.insert((item, "name"), field.place);
            return ReaderField { name: name.to_owned(), data_type: None };
        }
        let Some(table) = field.table(&schema::READER_FIELD, self.errors) else {
            return ReaderField { name: String::new(), data_type: None };
        };
        ReaderField {
            name: self.text(item, &table, "name"),
            data_type: (table.get("type"))
                .and_then(|value| data_type(value.text(self.errors)?, value.place, self.errors)),
        }
    }
}

/// It looks like a number, so it may stand without quotes.
fn json_version(value: Value, errors: &mut Collector) -> Option<JsonVersion> {
    let bare = match value.toml {
        DeValue::Float(number) => JsonVersion::from_spelling(number.as_str()),
        _ => None,
    };
    bare.or_else(|| spelled(value, errors))
}
