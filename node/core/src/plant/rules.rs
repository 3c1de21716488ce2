//! Every rule that a plant must obey, wherever it came from.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use humantime::format_duration;
use plantmesh_pubsub::{DATAGRAM_BYTES_MAX, PublisherId};

use super::limits::{DURATIONS, FIELDS_MAX, GROUP_WRITERS_MAX, QUEUE_SIZES, TAGS_MAX, WIRE_IDS};
use super::{
    Field, Group, Plant, Publisher, Source, Tag, Writer, datagram, deadband, names, node_id, url,
};
use crate::diagnostic::{Problem, quoted};

/// A part of a plant, by its indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Source(usize),
    Tag(usize, usize),
    Publisher(usize),
    Group(usize, usize),
    Writer(usize, usize, usize),
    Field(usize, usize, usize, usize),
}

/// Takes each broken rule, with the item and the key of the plant file that it concerns.
pub type Report<'a> = dyn FnMut(Item, &'static str, Problem) + 'a;

pub fn check(plant: &Plant, report: &mut Report) {
    let mut rules = Rules {
        report,
        sources: BTreeMap::new(),
        wire_ids: BTreeMap::new(),
        tag_count: 0,
        field_count: 0,
    };
    let mut taken = BTreeSet::new();
    for (s, source) in plant.sources.iter().enumerate() {
        rules.name(Item::Source(s), "source", &source.name, &mut taken);
        rules.source(s, source);
    }
    let mut taken = BTreeSet::new();
    for (p, publisher) in plant.publishers.iter().enumerate() {
        rules.name(Item::Publisher(p), "publisher", &publisher.name, &mut taken);
        rules.publisher(p, publisher);
    }
}

pub fn too_many_fields() -> Problem {
    Problem::new(format!("the plant has over {FIELDS_MAX} fields"), "publish fewer tags")
}

struct Rules<'p, 'r> {
    report: &'r mut Report<'r>,
    sources: BTreeMap<&'p str, &'p Source>,
    /// The publisher's name and its own, for each "group" and "writer" id under a publisher id.
    wire_ids: BTreeMap<(&'p PublisherId, &'static str, u16), [&'p str; 2]>,
    tag_count: usize,
    field_count: usize,
}

impl<'p> Rules<'p, '_> {
    fn source(&mut self, s: usize, source: &'p Source) {
        let item = Item::Source(s);
        self.sources.entry(&source.name).or_insert(source);
        self.spelling(item, "endpoint", &source.endpoint, url::canonical_endpoint);
        self.pass(item, "cell", names::check_name(&source.cell));
        self.duration(item, "sampling", source.sampling);
        self.connection(item, source);
        self.deadband(item, &source.deadband);
        if source.deadband.as_deref() == Some(deadband::NONE) {
            self.fail(item, "deadband", "a source's deadband of 0 is no deadband", "leave it out");
        }
        if source.queue_size.is_some_and(|size| !QUEUE_SIZES.contains(&size)) {
            let cure =
                format!("use a number from {} to {}", QUEUE_SIZES.start(), QUEUE_SIZES.end());
            self.fail(item, "queue-size", "`queue-size` is out of range", cure);
        }
        if source.tags.is_empty() {
            self.fail(
                item,
                "tags",
                "this source has no tags",
                "list some in `tags` or `tags-file`",
            );
        }
        let mut taken = BTreeSet::new();
        for (t, tag) in source.tags.iter().enumerate() {
            let item = Item::Tag(s, t);
            self.name(item, "tag", &tag.name, &mut taken);
            self.spelling(item, "node", &tag.node, node_id::canonical);
            self.deadband(item, &tag.deadband);
            self.tag_count += 1;
            if self.tag_count == TAGS_MAX + 1 {
                self.fail(
                    item,
                    "name",
                    format!("the plant has over {TAGS_MAX} tags"),
                    "read fewer",
                );
            }
        }
    }

    fn connection(&mut self, item: Item, source: &Source) {
        if let Some(backup) = &source.backup_endpoint {
            self.spelling(item, "backup-endpoint", backup, url::canonical_endpoint);
            if *backup == source.endpoint {
                let cure = "give the address of the PLC's other server, or leave it out";
                self.fail(
                    item,
                    "backup-endpoint",
                    "`backup-endpoint` is the same as `endpoint`",
                    cure,
                );
            }
        }
        match (&source.user, &source.password_secret) {
            (Some(user), Some(secret)) => {
                self.pass(item, "user", names::check_user(user));
                self.pass(item, "password-secret", names::check_secret_name(secret));
            }
            (Some(_), None) => {
                let cure = r#"store the password with `plantmesh secret set NAME`, and add password-secret = "NAME""#;
                self.fail(item, "user", "this user has no `password-secret`", cure);
            }
            (None, Some(_)) => {
                let cure = r#"add the PLC's user name, as in user = "gateway""#;
                self.fail(item, "password-secret", "this password has no `user`", cure);
            }
            (None, None) => {}
        }
    }

    fn deadband(&mut self, item: Item, text: &Option<String>) {
        if let Some(text) = text {
            self.spelling(item, "deadband", text, deadband::canonical);
        }
    }

    fn publisher(&mut self, p: usize, publisher: &'p Publisher) {
        let item = Item::Publisher(p);
        self.spelling(item, "url", &publisher.url, url::canonical_destination);
        self.pass(item, "cell", names::check_name(&publisher.cell));
        self.pass(item, "publisher-id", check_publisher_id(&publisher.publisher_id));
        if publisher.groups.is_empty() {
            self.fail(item, "group", "this publisher has no group", "add a [[publisher.group]]");
        }
        let mut taken = BTreeSet::new();
        for (g, group) in publisher.groups.iter().enumerate() {
            self.name(Item::Group(p, g), "group", &group.name, &mut taken);
            self.group((p, g), publisher, group);
        }
    }

    fn group(&mut self, (p, g): (usize, usize), publisher: &'p Publisher, group: &'p Group) {
        const SPLIT: &str = "move some to another group";
        let item = Item::Group(p, g);
        self.wire_id(item, "group", publisher, group.id, &group.name);
        self.duration(item, "interval", group.interval);
        self.duration(item, "keep-alive", group.keep_alive);
        if group.keep_alive < group.interval {
            let interval = format_duration(group.interval);
            let cure = format!("make it at least {interval}, or leave it out");
            self.fail(item, "keep-alive", "`keep-alive` is shorter than `interval`", cure);
        }
        let count = group.writers.len();
        if count == 0 {
            let cure = "add a [[publisher.group.writer]]";
            self.fail(item, "writer", "this group has no writer", cure);
        } else if count > GROUP_WRITERS_MAX {
            let cause = format!("this group has {count} writers; the limit is {GROUP_WRITERS_MAX}");
            self.fail(item, "writer", cause, SPLIT);
        }
        let mut bytes = datagram::header_bytes(&publisher.publisher_id, count);
        let mut taken = BTreeSet::new();
        for (w, writer) in group.writers.iter().enumerate() {
            self.name(Item::Writer(p, g, w), "writer", &writer.name, &mut taken);
            bytes += self.writer((p, g, w), publisher, writer);
        }
        if bytes > DATAGRAM_BYTES_MAX {
            let cause = format!(
                "this group's tags need {bytes} bytes, and a datagram holds {DATAGRAM_BYTES_MAX}"
            );
            self.fail(item, "writer", cause, SPLIT);
        }
    }

    /// Returns the bytes of its fields.
    fn writer(
        &mut self,
        (p, g, w): (usize, usize, usize),
        publisher: &'p Publisher,
        writer: &'p Writer,
    ) -> usize {
        let item = Item::Writer(p, g, w);
        self.wire_id(item, "writer", publisher, writer.id, &writer.name);
        if writer.fields.is_empty() {
            let cure = r#"list some, as in ["press/Count"] or ["press/*"]"#;
            self.fail(item, "tags", "this writer has no tags", cure);
        }
        let mut taken = BTreeSet::new();
        let mut bytes = 0;
        for (f, field) in writer.fields.iter().enumerate() {
            let item = Item::Field(p, g, w, f);
            let Some(tag) = self.field(item, publisher, field) else { continue };
            bytes += datagram::field_bytes(tag.data_type);
            if !taken.insert((&field.source, field.tag)) {
                let name = quoted(&format!("{}/{}", field.source, tag.name));
                self.fail(item, "tags", format!("this writer has {name} twice"), "remove one");
            }
        }
        bytes
    }

    fn field(&mut self, item: Item, publisher: &Publisher, field: &Field) -> Option<&'p Tag> {
        self.field_count += 1;
        if self.field_count == FIELDS_MAX + 1 {
            self.pass(item, "tags", Err(too_many_fields()));
        }
        let source = self.sources.get(field.source.as_str()).copied();
        let Some((source, tag)) = source.and_then(|s| Some((s, s.tags.get(field.tag)?))) else {
            let cause =
                format!("no source {} has a tag number {}", quoted(&field.source), field.tag);
            self.fail(item, "tags", cause, "compose the plant file again");
            return None;
        };
        if source.cell != publisher.cell {
            let [name, theirs, ours] =
                [&source.name, &source.cell, &publisher.cell].map(|t| quoted(t));
            let cause = format!(
                "source {name} is read in cell {theirs}, but this publisher runs in {ours}"
            );
            self.fail(item, "tags", cause, "give both the same `cell`");
        }
        Some(tag)
    }

    fn wire_id(
        &mut self,
        item: Item,
        kind: &'static str,
        publisher: &'p Publisher,
        id: u16,
        name: &'p str,
    ) {
        if !WIRE_IDS.contains(&id) {
            let cure = format!("use a number from {} to {}", WIRE_IDS.start(), WIRE_IDS.end());
            return self.fail(item, "id", format!("this {kind} id is out of range"), cure);
        }
        let publisher_id = &publisher.publisher_id;
        if check_publisher_id(publisher_id).is_ok()
            && let Some(other) =
                self.wire_ids.insert((publisher_id, kind, id), [&publisher.name, name])
        {
            let [other_publisher, other] = other.map(quoted);
            let cause = format!(
                "{kind} id {id} of publisher id {} also belongs to {kind} {other} of publisher \
                 {other_publisher}",
                quoted(&publisher_id.to_string()),
            );
            self.fail(item, "id", cause, "choose another id: subscribers tell streams apart by it");
        }
    }

    fn name(&mut self, item: Item, kind: &str, name: &'p str, taken: &mut BTreeSet<&'p str>) {
        let check =
            if let Item::Tag(..) = item { names::check_tag_name } else { names::check_name };
        if let Err(problem) = check(name) {
            self.pass(item, "name", Err(problem));
        } else if !taken.insert(name) {
            let cause = format!("there is already a {kind} named {}", quoted(name));
            self.fail(item, "name", cause, "rename or remove one of them");
        }
    }

    fn duration(&mut self, item: Item, key: &'static str, duration: Duration) {
        if !DURATIONS.contains(&duration) {
            let [min, max] = [DURATIONS.start(), DURATIONS.end()].map(|d| format_duration(*d));
            let cause = format!("`{key}` is {}, which is out of range", format_duration(duration));
            self.fail(item, key, cause, format!("use a duration from {min} to {max}"));
        }
    }

    fn spelling(
        &mut self,
        item: Item,
        key: &'static str,
        text: &str,
        canonical: fn(&str) -> Result<String, Problem>,
    ) {
        match canonical(text) {
            Ok(spelling) if spelling == text => {}
            Ok(spelling) => {
                let cause = format!("{} is not in canonical form", quoted(text));
                self.fail(item, key, cause, format!("write {}", quoted(&spelling)));
            }
            Err(problem) => self.pass(item, key, Err(problem)),
        }
    }

    fn pass(&mut self, item: Item, key: &'static str, verdict: Result<(), Problem>) {
        if let Err(problem) = verdict {
            (self.report)(item, key, problem);
        }
    }

    fn fail(
        &mut self,
        item: Item,
        key: &'static str,
        cause: impl Into<String>,
        cure: impl Into<String>,
    ) {
        (self.report)(item, key, Problem::new(cause, cure));
    }
}

fn check_publisher_id(id: &PublisherId) -> Result<(), Problem> {
    use PublisherId::{Byte, String, UInt16, UInt32, UInt64};
    match id {
        Byte(0) | UInt16(0) | UInt32(0) | UInt64(0) => {
            Err(Problem::new(r#"publisher id 0 means "none" on the wire"#, "use 1 or more"))
        }
        String(text) => names::check_publisher_id(text),
        _ => Ok(()),
    }
}
