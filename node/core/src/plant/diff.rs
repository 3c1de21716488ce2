//! What tells one plant from another, and what a running node would notice of it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use toml::Table;

use super::export::Sources;
use super::settings::{
    group_settings, list, publisher_settings, reader_group_settings, reader_settings,
    security_group_settings, source_settings, subscriber_settings, tag_settings, terse,
    writer_settings,
};
use super::{
    Group, Plant, Publisher, Reader, ReaderField, ReaderGroup, SecurityGroup, Source, Subscriber,
    Tag, Writer,
};

/// It has no changes exactly when both plants have the same revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diff {
    /// Each part comes before the parts within it.
    pub changes: Vec<Change>,
    /// The running sources and groups that would notice. All others go on untouched.
    pub disturbed: Vec<Disturbance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub action: Action,
    pub kind: Part,
    /// Its own name after those of the parts around it: `press/Count`, `live/fast/press`.
    pub name: String,
    /// The settings that differ, as a plant file spells them. A group has `order`, the names of
    /// its writers, if those that stay have changed places.
    pub old: Table,
    pub new: Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Added,
    Removed,
    Changed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    Source,
    Tag,
    Publisher,
    Group,
    Writer,
    Subscriber,
    ReaderGroup,
    Reader,
    SecurityGroup,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Disturbance {
    /// A source, a group, which is one stream, a reader group or a security group.
    pub kind: Part,
    pub name: String,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    Stops,
    /// To the nodes of another cell.
    Moves,
    /// A source gets a new session and subscription.
    Reconnects,
    /// A stream's address, ids, timing or fields.
    Changes,
    /// A stream stays as it is, but one of its sources reconnects.
    SourceReconnects,
    /// A reader group's address, security, receiver or readers.
    ReadsAnew,
    /// A security group's keys are replaced.
    NewKeys,
}

/// Both plants must be those of artifacts, or empty.
pub fn diff(old: &Plant, new: &Plant) -> Diff {
    let mut differ = Differ {
        sources: [Sources::of(old), Sources::of(new)],
        reconnecting: BTreeSet::new(),
        diff: Diff::default(),
    };
    for (name, sides) in paired([Some(&old.sources), Some(&new.sources)]) {
        differ.source(name, sides);
    }
    for (name, sides) in paired([Some(&old.security_groups), Some(&new.security_groups)]) {
        differ.security_group(name, sides);
    }
    for (name, sides) in paired([Some(&old.subscribers), Some(&new.subscribers)]) {
        differ.subscriber(name, sides);
    }
    for (name, sides) in paired([Some(&old.publishers), Some(&new.publishers)]) {
        differ.publisher(name, sides);
    }
    differ.diff
}

/// The old and the new form of something, where it has one.
type Sides<'p, T> = [Option<&'p T>; 2];

struct Differ<'p> {
    sources: [Sources<'p>; 2],
    reconnecting: BTreeSet<&'p str>,
    diff: Diff,
}

impl<'p> Differ<'p> {
    fn source(&mut self, name: &'p str, sides: Sides<'p, Source>) {
        if sides[0] == sides[1] {
            return;
        }
        let tags = sides.map(|side| Some(&side?.tags));
        self.record(Part::Source, name, sides.map(|side| side.map(source_settings)));
        for (tag, sides) in paired(tags).filter(|(_, [old, new])| old != new) {
            self.record(Part::Tag, &format!("{name}/{tag}"), sides.map(|s| s.map(tag_settings)));
        }
        let effect = match sides {
            [None, _] => return,
            [_, None] => Effect::Stops,
            [Some(old), Some(new)] if old.cell != new.cell => Effect::Moves,
            _ => Effect::Reconnects,
        };
        self.reconnecting.insert(name);
        self.diff.disturbed.push(Disturbance { kind: Part::Source, name: name.into(), effect });
    }

    fn security_group(&mut self, name: &str, sides: Sides<SecurityGroup>) {
        self.record(Part::SecurityGroup, name, sides.map(|s| s.map(security_group_settings)));
        let origins = sides.map(|side| {
            let group = side?;
            Some((
                group.policy,
                group.key_lifetime,
                group.key_service.as_ref().map(|s| &s.endpoint),
            ))
        });
        let effect = match origins {
            [Some(_), None] => Effect::Stops,
            [Some(old), Some(new)] if old != new => Effect::NewKeys,
            _ => return,
        };
        let (kind, name) = (Part::SecurityGroup, name.into());
        self.diff.disturbed.push(Disturbance { kind, name, effect });
    }

    fn subscriber(&mut self, name: &str, sides: Sides<'p, Subscriber>) {
        let settings = sides.map(|side| side.map(subscriber_settings));
        let is_changed = settings[0] != settings[1];
        let [old_cell, new_cell] = sides.map(|side| Some(&side?.cell));
        self.record(Part::Subscriber, name, settings);
        for (group, sides) in paired(sides.map(|side| Some(&side?.groups))) {
            let name = format!("{name}/{group}");
            self.record(Part::ReaderGroup, &name, sides.map(|s| s.map(reader_group_settings)));
            for (reader, sides) in paired(sides.map(|side| Some(&side?.readers))) {
                let settings = sides.map(|side| side.map(reader_with_fields));
                self.record(Part::Reader, &format!("{name}/{reader}"), settings);
            }
            let effect = match sides {
                [None, _] => continue,
                [_, None] => Effect::Stops,
                _ if old_cell != new_cell => Effect::Moves,
                [old, new] if is_changed || old != new => Effect::ReadsAnew,
                _ => continue,
            };
            self.diff.disturbed.push(Disturbance { kind: Part::ReaderGroup, name, effect });
        }
    }

    fn publisher(&mut self, name: &str, sides: Sides<'p, Publisher>) {
        let groups = sides.map(|side| Some(&side?.groups));
        let settings = sides.map(|side| side.map(publisher_settings));
        let is_changed = settings[0] != settings[1];
        let [old_cell, new_cell] = sides.map(|side| Some(&side?.cell));
        self.record(Part::Publisher, name, settings);
        for (group, sides) in paired(groups) {
            let (name, count) = (format!("{name}/{group}"), self.diff.changes.len());
            self.group(&name, sides);
            let effect = match sides {
                [None, _] => continue,
                [_, None] => Effect::Stops,
                _ if old_cell != new_cell => Effect::Moves,
                _ if is_changed || self.diff.changes.len() > count => Effect::Changes,
                [Some(old), _] if self.has_reconnecting_source(old) => Effect::SourceReconnects,
                _ => continue,
            };
            self.diff.disturbed.push(Disturbance { kind: Part::Group, name, effect });
        }
    }

    fn has_reconnecting_source(&self, group: &Group) -> bool {
        let mut fields = group.writers.iter().flat_map(|writer| &writer.fields);
        fields.any(|field| self.reconnecting.contains(field.source.as_str()))
    }

    fn group(&mut self, name: &str, sides: Sides<'p, Group>) {
        let writers = sides.map(|side| Some(&side?.writers));
        self.record(Part::Group, name, with_order(sides.map(|s| s.map(group_settings)), writers));
        for (writer, sides) in paired(writers) {
            let settings = [0, 1].map(|side| {
                let mut settings = writer_settings(sides[side]?);
                settings.extend(self.tags(sides, side).map(|tags| ("tags".into(), list(tags))));
                Some(settings)
            });
            self.record(Part::Writer, &format!("{name}/{writer}"), settings);
        }
    }

    /// One side's tags, if the other's differ. Where both have some, `source/*` is spelled out,
    /// since it may stand for other tags on each.
    fn tags(&self, sides: Sides<'p, Writer>, side: usize) -> Option<Vec<String>> {
        if sides.contains(&None) {
            return Some(self.sources[side].references(&sides[side]?.fields));
        }
        let names = |side: usize| {
            let fields = sides[side].into_iter().flat_map(|writer| &writer.fields);
            fields.map(move |field| self.sources[side].name(field))
        };
        let spelled = names(side).map(|(source, tag)| format!("{source}/{tag}"));
        names(0).ne(names(1)).then(|| spelled.collect())
    }

    fn record(&mut self, kind: Part, name: &str, settings: [Option<Table>; 2]) {
        let (action, old, new) = match settings {
            [Some(mut old), Some(mut new)] if old != new => {
                old.retain(|key, value| new.get(key) != Some(value) || new.remove(key).is_none());
                (Action::Changed, old, new)
            }
            [None, Some(new)] => (Action::Added, Table::new(), terse(new)),
            [Some(old), None] => (Action::Removed, terse(old), Table::new()),
            _ => return,
        };
        self.diff.changes.push(Change { action, kind, name: name.into(), old, new });
    }
}

/// No tag's name holds a `/`, so the type cannot be taken for a part of it.
fn reader_with_fields(reader: &Reader) -> Table {
    let field = |ReaderField { name, data_type }: &ReaderField| {
        data_type.map_or_else(|| name.clone(), |kind| format!("{name}/{kind}"))
    };
    let mut settings = reader_settings(reader);
    settings.insert("fields".into(), list(reader.fields.iter().map(field)));
    settings
}

trait Named {
    fn name(&self) -> &str;
}

macro_rules! named {
    ($($part:ty),*) => {$(
        impl Named for $part {
            fn name(&self) -> &str {
                &self.name
            }
        }
    )*};
}
named!(Source, Tag, Publisher, Group, Writer, Subscriber, ReaderGroup, Reader, SecurityGroup);

/// Matches two lists by name: the new one's items in its order, then those that it lacks.
fn paired<T: Named>(lists: Sides<'_, Vec<T>>) -> impl Iterator<Item = (&str, Sides<'_, T>)> {
    let [old, new] = lists.map(|list| list.into_iter().flatten());
    let mut left: BTreeMap<&str, &T> = old.map(|item| (item.name(), item)).collect();
    let pairs = new.map(|item| (item.name(), [left.remove(item.name()), Some(item)]));
    let pairs = Vec::from_iter(pairs);
    pairs.into_iter().chain(left.into_iter().map(|(name, item)| (name, [Some(item), None])))
}

/// Adds `order` to a group's settings if the writers that stay have changed places.
fn with_order(mut settings: [Option<Table>; 2], writers: Sides<Vec<Writer>>) -> [Option<Table>; 2] {
    let ([Some(old), Some(new)], [Some(old_settings), Some(new_settings)]) =
        (writers, &mut settings)
    else {
        return settings;
    };
    let places: BTreeMap<&str, usize> = old.iter().map(Writer::name).zip(0..).collect();
    if !new.iter().filter_map(|writer| places.get(writer.name())).is_sorted() {
        old_settings.insert("order".into(), list(old.iter().map(Writer::name)));
        new_settings.insert("order".into(), list(new.iter().map(Writer::name)));
    }
    settings
}
