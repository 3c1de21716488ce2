//! From a plant back to a plant file that composes to the same revision.

use std::collections::BTreeMap;
use std::fmt::Write;

use plantmesh_pubsub::BuiltInType;
use toml::{Table, Value};

use super::limits::TAGS_FILES_BYTES_MAX;
use super::settings::{
    group_settings, list, publisher_settings, reader_group_settings, reader_settings,
    security_group_settings, source_settings, subscriber_settings, table, tag_settings, terse,
    writer_settings,
};
use super::{
    Field, Group, Plant, Publisher, Reader, ReaderField, ReaderGroup, SecurityGroup, Source,
    Subscriber, Tag, Writer, schema,
};
use crate::diagnostic::Schema;

/// With `.csv`, the longest name that a file may have.
const FILE_STEM_BYTES_MAX: usize = 251;

/// A plant file with every tag inline. That of a large plant can pass
/// [`PLANT_FILE_BYTES_MAX`](super::PLANT_FILE_BYTES_MAX); see [`export_files`].
///
/// Here and below, `plant` must obey the rules, as that of an artifact does.
pub fn export(plant: &Plant) -> String {
    render(&export_table(plant))
}

/// What [`export`] prints.
pub fn export_table(plant: &Plant) -> Table {
    plant_table(plant, source_table)
}

/// A plant file, and its tags files by name.
pub fn export_files(plant: &Plant) -> (String, BTreeMap<String, String>) {
    let (mut files, mut room) = (BTreeMap::new(), TAGS_FILES_BYTES_MAX);
    let table = plant_table(plant, |source, tags| {
        let has_file_name = source.name.len() <= FILE_STEM_BYTES_MAX;
        let (inline, rows) = split_tags(tags, if has_file_name { room } else { 0 });
        let mut table = source_table(source, inline);
        if inline.len() < tags.len() {
            let name = format!("{}.csv", source.name);
            room -= rows.len();
            table.insert("tags-file".into(), name.as_str().into());
            files.insert(name, rows);
        }
        table
    });
    (render(&table), files)
}

fn plant_table(plant: &Plant, mut source_table: impl FnMut(&Source, &[&Tag]) -> Table) -> Table {
    let sources = Sources::of(plant);
    let writer = |writer: &Writer| {
        let tags = sources.references(&writer.fields);
        named(&writer.name, writer_settings(writer), "tags", tags)
    };
    let group = |group: &Group| {
        named(&group.name, group_settings(group), "writer", group.writers.iter().map(writer))
    };
    let publisher = |publisher: &Publisher| {
        let groups = publisher.groups.iter().map(group);
        named(&publisher.name, publisher_settings(publisher), "group", groups)
    };
    let source = |source: &Source| source_table(source, &sources.tags(source));
    // Without `source = []`, a plant of nothing would be an empty file, which is refused.
    let mut root = table([("source", list(plant.sources.iter().map(source)))]);
    let security_group = |group: &SecurityGroup| {
        let mut table = security_group_settings(group);
        table.insert("name".into(), group.name.as_str().into());
        table
    };
    let lists = [
        ("publisher", Vec::from_iter(plant.publishers.iter().map(publisher))),
        ("subscriber", plant.subscribers.iter().map(subscriber_table).collect()),
        ("security-group", plant.security_groups.iter().map(security_group).collect()),
    ];
    let lists = lists.into_iter().filter(|(_, parts)| !parts.is_empty());
    root.extend(lists.map(|(key, parts)| (key.into(), list(parts))));
    root
}

fn subscriber_table(subscriber: &Subscriber) -> Table {
    // Always a table, so that a draft can address it by its name.
    let field = |field: &ReaderField| {
        let mut table = table([("name", field.name.as_str().into())]);
        table.extend(field.data_type.map(|kind| ("type".into(), kind.name().into())));
        table
    };
    let reader = |reader: &Reader| {
        named(&reader.name, reader_settings(reader), "fields", reader.fields.iter().map(field))
    };
    let group = |group: &ReaderGroup| {
        named(&group.name, reader_group_settings(group), "reader", group.readers.iter().map(reader))
    };
    let groups = subscriber.groups.iter().map(group);
    named(&subscriber.name, subscriber_settings(subscriber), "group", groups)
}

fn source_table(source: &Source, inline: &[&Tag]) -> Table {
    let tags = inline.iter().map(|tag| {
        let mut table = tag_settings(tag);
        table.insert("name".into(), tag.name.as_str().into());
        table
    });
    named(&source.name, source_settings(source), "tags", tags)
}

fn named(
    name: &str,
    settings: Table,
    key: &str,
    children: impl IntoIterator<Item = impl Into<Value>>,
) -> Table {
    let mut settings = terse(settings);
    settings.insert("name".into(), name.into());
    let children = Vec::from_iter(children.into_iter().map(Into::into));
    if !children.is_empty() {
        settings.insert(key.into(), Value::Array(children));
    }
    settings
}

/// A plant's sources and readers by name, each with the names of its tags and the order in which a
/// plant file lists them.
pub(super) struct Sources<'p>(BTreeMap<&'p str, (Vec<&'p str>, Vec<usize>)>);

impl<'p> Sources<'p> {
    /// An artifact sorts the tags. The order in which most writers take them all lets `source/*`
    /// stand for them again.
    pub fn of(plant: &'p Plant) -> Self {
        let sorted = |(name, tags): (&'p str, Vec<(&'p str, _)>)| {
            (name, (tags.iter().map(|(tag, _)| *tag).collect(), Vec::from_iter(0..tags.len())))
        };
        let mut sources = BTreeMap::from_iter(plant.tag_types().into_iter().map(sorted));
        let groups = plant.publishers.iter().flat_map(|publisher| &publisher.groups);
        let writers = groups.flat_map(|group| &group.writers);
        let mut uses: BTreeMap<(&str, Vec<usize>), usize> = BTreeMap::new();
        // A writer has no tag twice, so a run that is long enough has them all.
        for (name, order) in writers.flat_map(|writer| runs(&writer.fields)) {
            if order.len() == sources[name].1.len() {
                *uses.entry((name, order)).or_default() += 1;
            }
        }
        let mut uses = Vec::from_iter(uses);
        uses.sort_by_key(|(_, count)| *count);
        for ((name, order), _) in uses {
            sources.entry(name).and_modify(|source| source.1 = order);
        }
        for (_, _, reader) in plant.readers() {
            sources.entry(&reader.name).and_modify(|source| source.1 = reader.tag_of_field());
        }
        Self(sources)
    }

    fn tags(&self, source: &'p Source) -> Vec<&'p Tag> {
        self.0[source.name.as_str()].1.iter().map(|tag| &source.tags[*tag]).collect()
    }

    /// The names of the field's source and tag.
    pub fn name(&self, field: &'p Field) -> (&'p str, &'p str) {
        (&field.source, self.0[field.source.as_str()].0[field.tag])
    }

    /// A writer's `tags`, with `source/*` wherever it fits.
    pub fn references(&self, fields: &[Field]) -> Vec<String> {
        let mut references = Vec::new();
        for (name, tags) in runs(fields) {
            let (names, order) = &self.0[name];
            if tags.len() > 1 && tags == *order {
                references.push(format!("{name}/*"));
            } else {
                references.extend(tags.iter().map(|t| format!("{name}/{}", names[*t])));
            }
        }
        references
    }
}

/// Each run of fields from one source, as its name and their tags.
fn runs(fields: &[Field]) -> impl Iterator<Item = (&str, Vec<usize>)> {
    let runs = fields.chunk_by(|a, b| a.source == b.source);
    runs.map(|run| (run[0].source.as_str(), run.iter().map(|field| field.tag).collect()))
}

/// The tags that stay inline, and a tags file of at most `room` bytes with those after them.
fn split_tags<'a, 'p>(tags: &'a [&'p Tag], room: usize) -> (&'a [&'p Tag], String) {
    // A cell loses the spaces at its ends, and a spreadsheet runs what starts like a formula.
    let survives =
        |tag: &&Tag| tag.node.trim() == tag.node && !tag.name.starts_with(['=', '+', '-', '@']);
    let count = tags.iter().copied().rev().take_while(survives).count();
    let (header, columns) = if tags.iter().any(|tag| tag.deadband.is_some()) {
        ("name,node,type,deadband\n", 4)
    } else {
        ("name,node,type\n", 3)
    };
    let (mut writer, mut starts) = (csv::Writer::from_writer(Vec::new()), Vec::new());
    for tag in &tags[tags.len() - count..] {
        starts.push(writer.get_ref().len());
        let kind = tag.data_type.map_or("", BuiltInType::name);
        let row = [tag.name.as_str(), &tag.node, kind, tag.deadband.as_deref().unwrap_or("")];
        writer
            .write_record(&row[..columns])
            .and_then(|()| Ok(writer.flush()?))
            .expect("it writes to memory");
    }
    let rows = str::from_utf8(writer.get_ref()).expect("every cell is text");
    starts.retain(|start| header.len() + rows.len() - start <= room);
    let kept = &rows[starts.first().copied().unwrap_or(rows.len())..];
    (&tags[..tags.len() - starts.len()], [header, kept].concat())
}

/// The tables that get a `[[heading]]`: the path of each, and its keys.
const SECTIONS: [(&str, &Schema); 8] = [
    ("source", &schema::SOURCE),
    ("publisher", &schema::PUBLISHER),
    ("publisher.group", &schema::GROUP),
    ("publisher.group.writer", &schema::WRITER),
    ("subscriber", &schema::SUBSCRIBER),
    ("subscriber.group", &schema::READER_GROUP),
    ("subscriber.group.reader", &schema::READER),
    ("security-group", &schema::SECURITY_GROUP),
];

/// Any table as TOML, laid out as a plant file is: keys in the manual's order, and a tag to a line.
pub fn render(plant_file: &Table) -> String {
    let mut text = String::new();
    render_section(&mut text, "", &schema::PLANT, plant_file);
    text.trim_start().to_owned()
}

fn render_section(text: &mut String, prefix: &str, schema: &Schema, table: &Table) {
    let mut entries = Vec::from_iter(table);
    entries.sort_by_key(|(key, _)| schema.keys().take_while(|known| known != key).count());
    let mut sections = Vec::new();
    for (key, value) in entries {
        // toml offers no other way to spell a key.
        let line = self::table([(key, 0.into())]).to_string();
        let key = line.trim_end().trim_end_matches(" = 0");
        let section = SECTIONS.iter().find(|(path, _)| path.strip_prefix(prefix) == Some(key));
        match (value, section) {
            (Value::Array(items), Some(section))
                if !items.is_empty() && items.iter().all(Value::is_table) =>
            {
                sections.extend(items.iter().filter_map(Value::as_table).map(|t| (section, t)));
            }
            (Value::Array(items), _) if items.len() > 1 => {
                _ = writeln!(text, "{key} = [");
                items.iter().for_each(|item| _ = writeln!(text, "  {item},"));
                text.push_str("]\n");
            }
            _ => _ = writeln!(text, "{key} = {value}"),
        }
    }
    for ((path, schema), table) in sections {
        _ = writeln!(text, "\n[[{path}]]");
        render_section(text, &format!("{path}."), schema, table);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tags_that_a_tags_file_has_no_room_for_stay_inline() {
        let tag = |name: &str| Tag { name: name.into(), node: "i=1".into(), ..Tag::default() };
        let tags = ["a", "b", "c"].map(tag);
        let (tags, file) = (tags.each_ref(), "name,node,type\nb,i=1,\nc,i=1,\n");
        assert_eq!(split_tags(&tags, file.len()), (&tags[..1], file.into()));
        assert_eq!(split_tags(&tags, file.len() - 1).0.len(), 2);
        assert_eq!(split_tags(&tags, 0).0.len(), 3);
    }
}
