//! Every rule that a plant must obey, wherever it came from.

mod placement;
mod publishers;
mod security_groups;
mod subscribers;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use humantime::format_duration;
use plantmesh_pubsub::{BuiltInType, PublisherId};

use self::placement::Placement;
use super::limits::{DURATIONS, FIELDS_MAX, QUEUE_SIZES, SUGGESTIONS_MAX, TAGS_MAX};
use super::{Plant, Redundancy, Source, Subscriber, deadband, names, node_id, url};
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
    Subscriber(usize),
    ReaderGroup(usize, usize),
    Reader(usize, usize, usize),
    ReaderField(usize, usize, usize, usize),
    SecurityGroup(usize),
}

/// Takes each broken rule, with the item and the key of the plant file that it concerns.
pub type Report<'a> = dyn FnMut(Item, &'static str, Problem) + 'a;

pub fn check(plant: &Plant, report: &mut Report) {
    let mut rules = Rules {
        report,
        tags: plant.tag_types(),
        origins: BTreeMap::new(),
        security_groups: BTreeSet::new(),
        wire_ids: BTreeMap::new(),
        nonce_counters: BTreeMap::new(),
        instances: BTreeMap::new(),
        tag_count: 0,
        field_count: 0,
        suggestions_left: SUGGESTIONS_MAX,
    };
    let mut taken = BTreeSet::new();
    for (k, group) in plant.security_groups.iter().enumerate() {
        rules.name(Item::SecurityGroup(k), "security group", &group.name, &mut taken);
        rules.security_group(Item::SecurityGroup(k), group);
    }
    rules.security_groups = taken;
    let mut origins = BTreeSet::new();
    for (s, source) in plant.sources.iter().enumerate() {
        rules.name(Item::Source(s), "source", &source.name, &mut origins);
        rules.source(s, source);
    }
    let mut taken = BTreeSet::new();
    for (s, subscriber) in plant.subscribers.iter().enumerate() {
        rules.name(Item::Subscriber(s), "subscriber", &subscriber.name, &mut taken);
        rules.subscriber(s, subscriber, &mut origins);
    }
    let kind = if taken.is_empty() { "publisher" } else { "publisher or subscriber" };
    for (p, publisher) in plant.publishers.iter().enumerate() {
        rules.name(Item::Publisher(p), kind, &publisher.name, &mut taken);
        rules.publisher(p, publisher);
    }
}

/// Where the tags of one name come from.
#[derive(Clone, Copy)]
enum Origin<'p> {
    Source(&'p Source),
    Reader(&'p Subscriber),
}

pub fn too_many_fields() -> Problem {
    Problem::new(format!("the plant has over {FIELDS_MAX} fields"), "publish fewer tags")
}

struct Rules<'p, 'r> {
    report: &'r mut Report<'r>,
    tags: BTreeMap<&'p str, Vec<(&'p str, Option<BuiltInType>)>>,
    origins: BTreeMap<&'p str, Origin<'p>>,
    security_groups: BTreeSet<&'p str>,
    /// The publisher's name and its own, for each "group" and "writer" id under a publisher id.
    wire_ids: BTreeMap<(&'p PublisherId, &'static str, u16), [&'p str; 2]>,
    /// The first publisher of each publisher id and security group.
    nonce_counters: BTreeMap<(&'p PublisherId, &'p str), Placement<'p>>,
    /// The first connection under each cell's instance lease, and its mode.
    instances: BTreeMap<&'p str, (&'p str, Redundancy)>,
    tag_count: usize,
    field_count: usize,
    suggestions_left: usize,
}

impl<'p> Rules<'p, '_> {
    fn source(&mut self, s: usize, source: &'p Source) {
        let item = Item::Source(s);
        self.origins.entry(&source.name).or_insert(Origin::Source(source));
        self.spelling(item, "endpoint", &source.endpoint, url::canonical_endpoint);
        self.pass(item, "cell", names::check_name(&source.cell));
        self.duration(item, "sampling", source.sampling);
        self.connection(item, source);
        self.deadband(item, &source.deadband);
        if source.deadband.as_deref() == Some(deadband::NONE) {
            self.fail(item, "deadband", "a source's deadband of 0 is no deadband", "leave it out");
        }
        if let Some(size) = source.queue_size {
            self.range(item, "queue-size", size, QUEUE_SIZES);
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
            self.count_tag(item);
        }
    }

    fn count_tag(&mut self, item: Item) {
        self.tag_count += 1;
        if self.tag_count == TAGS_MAX + 1 {
            self.fail(item, "name", format!("the plant has over {TAGS_MAX} tags"), "read fewer");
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
        self.login(item, "PLC", &source.user, &source.password_secret);
    }

    fn login(&mut self, item: Item, server: &str, user: &Option<String>, secret: &Option<String>) {
        match (user, secret) {
            (Some(user), Some(secret)) => {
                self.pass(item, "user", names::check_user(user));
                self.pass(item, "password-secret", names::check_secret_name(secret));
            }
            (Some(_), None) => {
                let cure = r#"store the password with `plantmesh secret set NAME`, and add password-secret = "NAME""#;
                self.fail(item, "user", "this user has no `password-secret`", cure);
            }
            (None, Some(_)) => {
                let cure = format!(r#"add the {server}'s user name, as in user = "gateway""#);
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

    fn name(&mut self, item: Item, kind: &str, name: &'p str, taken: &mut BTreeSet<&'p str>) {
        let check = match item {
            Item::Tag(..) | Item::ReaderField(..) => names::check_tag_name,
            _ => names::check_name,
        };
        if let Err(problem) = check(name) {
            self.pass(item, "name", Err(problem));
        } else if !taken.insert(name) {
            let cause = format!("there is already a {kind} named {}", quoted(name));
            self.fail(item, "name", cause, "rename or remove one of them");
        }
    }

    fn duration(&mut self, item: Item, key: &'static str, duration: Duration) {
        self.duration_within(item, key, duration, DURATIONS);
    }

    fn duration_within(
        &mut self,
        item: Item,
        key: &'static str,
        duration: Duration,
        range: RangeInclusive<Duration>,
    ) {
        if !range.contains(&duration) {
            let [min, max] = [range.start(), range.end()].map(|d| format_duration(*d));
            let cause = format!("`{key}` is {}, which is out of range", format_duration(duration));
            self.fail(item, key, cause, format!("use a duration from {min} to {max}"));
        }
    }

    /// Tells whether the number is within the range.
    fn range<T: PartialOrd + Display>(
        &mut self,
        item: Item,
        key: &'static str,
        number: T,
        range: RangeInclusive<T>,
    ) -> bool {
        if !range.contains(&number) {
            let cure = format!("use a number from {} to {}", range.start(), range.end());
            self.fail(item, key, format!("`{key}` is out of range"), cure);
        }
        range.contains(&number)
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
