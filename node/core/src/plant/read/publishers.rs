//! `[[publisher]]`, its groups and their writers.

use plantmesh_pubsub::{BuiltInType, PublisherId};

use super::connections::Securing;
use super::{Reader, TagIndex, respelled, spelled};
use crate::diagnostic::{Collector, Problem, Schema, Table, Value};
use crate::plant::rules::Item;
use crate::plant::{Field, Group, Publisher, Writer, schema, url};

impl Reader<'_, '_> {
    pub(super) fn publisher(&mut self, p: usize, table: &Table, tags: &mut TagIndex) -> Publisher {
        let item = Item::Publisher(p);
        self.choice(table, &schema::ENCODING);
        let defaults = Publisher::default();
        let publisher_id = self.publisher_id(item, table);
        let (redundancy, node, lease) = self.placement(item, table);
        let securing = self.securing(table);
        let groups = self.children(item, table, "group", &schema::GROUP);
        Publisher {
            name: self.text(item, table, "name"),
            url: respelled(&self.text(item, table, "url"), url::canonical_destination),
            cell: self.cell(item, table),
            publisher_id,
            redundancy,
            node,
            lease,
            interface: self.optional_text(item, table, "interface"),
            multicast_ttl: self
                .number(item, table, "multicast-ttl", 0)
                .unwrap_or(defaults.multicast_ttl),
            groups: groups
                .iter()
                .zip(0..)
                .map(|(group, g)| self.group((p, g), group, &securing, tags))
                .collect(),
        }
    }

    pub(super) fn publisher_id(&mut self, item: Item, table: &Table) -> PublisherId {
        let read =
            |id, errors: &mut Collector| publisher_id(id, table.get("publisher-id-type"), errors);
        self.value(item, table, "publisher-id", read).unwrap_or(PublisherId::Byte(0))
    }

    fn group(
        &mut self,
        (p, g): (usize, usize),
        table: &Table,
        securing: &Securing,
        tags: &mut TagIndex,
    ) -> Group {
        let item = Item::Group(p, g);
        self.choice(table, &schema::DELIVER);
        let defaults = Group::default();
        let interval = self.duration(item, table, "interval").unwrap_or_default();
        let keep_alive = self.duration(item, table, "keep-alive");
        let writers = self.children(item, table, "writer", &schema::WRITER);
        Group {
            name: self.text(item, table, "name"),
            id: self.wire_id(item, table, "id"),
            interval,
            keep_alive: keep_alive.unwrap_or(defaults.keep_alive.max(interval)),
            security: self.protection(item, table, securing),
            max_message_size: self
                .number(item, table, "max-message-size", 0)
                .unwrap_or(defaults.max_message_size),
            writers: (writers.iter().enumerate())
                .map(|(w, writer)| self.writer((p, g, w), writer, tags))
                .collect(),
        }
    }

    fn writer(
        &mut self,
        (p, g, w): (usize, usize, usize),
        table: &Table,
        tags: &mut TagIndex,
    ) -> Writer {
        let item = Item::Writer(p, g, w);
        let references = self.value(item, table, "tags", Value::list).unwrap_or_default();
        if !references.is_empty() {
            // If none of them gives a field, their own errors say why.
            self.places.remove(&(item, "tags"));
        }
        let mut fields = Vec::new();
        for reference in references {
            match reference.text(self.errors).map(|text| tags.resolve(text)) {
                Some(Ok((source, indices))) => {
                    for tag in indices {
                        let field = Item::Field(p, g, w, fields.len());
                        self.places.insert((field, "tags"), reference.place);
                        fields.push(Field { source: source.to_owned(), tag });
                    }
                }
                Some(Err(problem)) => self.errors.report(reference.place, problem),
                None => {}
            }
        }
        Writer {
            name: self.text(item, table, "name"),
            id: self.wire_id(item, table, "id"),
            fields,
            encoding: self.value(item, table, "fields", spelled).unwrap_or_default(),
            key_frame_count: self.number(item, table, "key-frame-count", u32::MAX).unwrap_or(1),
        }
    }

    /// The tables under `key`. What the rules say of them as a whole goes to the parent's heading.
    pub(super) fn children<'a>(
        &mut self,
        item: Item,
        parent: &Table<'a>,
        key: &'static str,
        schema: &Schema,
    ) -> Vec<Table<'a>> {
        let error_count = self.errors.count();
        let children = self.tables(parent, key, schema);
        let unread = self.errors.count() > error_count || parent.is_misspelt(key);
        if !(children.is_empty() && unread) {
            self.places.insert((item, key), parent.place);
        }
        children
    }

    pub(super) fn wire_id(&mut self, item: Item, table: &Table, key: &'static str) -> u16 {
        self.number(item, table, key, 0).unwrap_or(0)
    }
}

fn publisher_id(id: Value, id_type: Option<Value>, errors: &mut Collector) -> Option<PublisherId> {
    use PublisherId::{Byte, UInt16, UInt32, UInt64};
    // The first is the default.
    let fitting: Vec<(BuiltInType, PublisherId)> = match id.toml.as_str() {
        Some(text) => {
            // TOML's numbers end at 2^63, so a larger one may stand in quotes.
            let large = text.parse().ok().filter(|number| i64::try_from(*number).is_err());
            let large = large.map(|number: u64| (BuiltInType::UInt64, UInt64(number)));
            let text = (BuiltInType::String, PublisherId::String(text.to_owned()));
            [text].into_iter().chain(large).collect()
        }
        None => {
            let number = id.number(errors)?;
            let forms = [
                number.try_into().ok().map(|number| (BuiltInType::UInt16, UInt16(number))),
                number.try_into().ok().map(|number| (BuiltInType::UInt32, UInt32(number))),
                Some((BuiltInType::UInt64, UInt64(number))),
                number.try_into().ok().map(|number| (BuiltInType::Byte, Byte(number))),
            ];
            forms.into_iter().flatten().collect()
        }
    };
    let Some(id_type) = id_type else { return fitting.into_iter().next().map(|(_, id)| id) };
    let wanted = id_type.text(errors)?.parse().ok();
    let found = fitting.iter().find(|(kind, _)| Some(*kind) == wanted);
    if found.is_none() {
        let names: Vec<_> = fitting.iter().map(|(kind, _)| kind.name()).collect();
        let cure = format!("use {}, or leave the type out", names.join(" or "));
        errors.report(id_type.place, Problem::new("the publisher id does not fit this type", cure));
    }
    found.map(|(_, id)| id.clone())
}
