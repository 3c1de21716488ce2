//! The rules of publishers, their groups and their writers.

use std::collections::BTreeSet;

use humantime::format_duration;
use plantmesh_pubsub::uadp::FieldEncoding;
use plantmesh_pubsub::{BuiltInType, PublisherId};

use super::{Item, Origin, Placement, Rules, too_many_fields};
use crate::diagnostic::{Problem, quoted};
use crate::plant::limits::{
    DATA_SET_BYTES_MAX, DATA_SET_FIELDS_MAX, FIELDS_MAX, GROUP_WRITERS_MAX, INTERVAL_DATAGRAMS_MAX,
    KEY_FRAME_COUNTS, MESSAGE_SIZES, WIRE_IDS,
};
use crate::plant::{Field, Group, Publisher, Redundancy, Writer, datagram, names, url};

impl<'p> Rules<'p, '_> {
    pub(super) fn publisher(&mut self, p: usize, publisher: &'p Publisher) {
        let item = Item::Publisher(p);
        self.spelling(item, "url", &publisher.url, url::canonical_destination);
        self.placement(item, publisher.into());
        self.pass(item, "publisher-id", check_publisher_id(&publisher.publisher_id));
        match (publisher.redundancy == Redundancy::None, publisher.has_id_per_node()) {
            (true, false) if publisher.node.is_none() => {
                let cause = "with no redundancy, every node would send under this publisher id";
                let cure = r#"name one, as in node = "a", or write publisher-id = "line-{node}""#;
                self.fail(item, "redundancy", cause, cure);
            }
            (false, true) => {
                let cause = "with `{node}` in it, the publisher id would change at each takeover";
                self.fail(
                    item,
                    "publisher-id",
                    cause,
                    r#"remove that, or write redundancy = "none""#,
                );
            }
            _ => {}
        }
        if self.range(item, "multicast-ttl", publisher.multicast_ttl, 1..=u8::MAX)
            && publisher.multicast_ttl > 1
            && url::ip_address(&publisher.url).is_some_and(|ip| !ip.is_multicast())
        {
            let cure = "remove it, or send to an address such as 239.0.0.1";
            self.fail(item, "multicast-ttl", "this publisher's `url` is not multicast", cure);
        }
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
        let item = Item::Group(p, g);
        self.wire_id(item, "group", publisher, group.id, &group.name);
        self.duration(item, "interval", group.interval);
        self.duration(item, "keep-alive", group.keep_alive);
        if group.keep_alive < group.interval {
            let interval = format_duration(group.interval);
            let cure = format!("make it at least {interval}, or leave it out");
            self.fail(item, "keep-alive", "`keep-alive` is shorter than `interval`", cure);
        }
        if let Some(protection) = &group.security {
            self.protection(item, protection);
            self.nonce_counter(item, publisher, &protection.group);
        }
        let count = group.writers.len();
        if count == 0 {
            let cure = "add a [[publisher.group.writer]]";
            self.fail(item, "writer", "this group has no writer", cure);
        } else if count > GROUP_WRITERS_MAX {
            let cause = format!("this group has {count} writers; the limit is {GROUP_WRITERS_MAX}");
            self.fail(item, "writer", cause, "move some to another group");
        }
        let (mut taken, mut sizes) = (BTreeSet::new(), Vec::new());
        for (w, writer) in group.writers.iter().enumerate() {
            self.name(Item::Writer(p, g, w), "writer", &writer.name, &mut taken);
            sizes.push(self.writer((p, g, w), publisher, writer));
        }
        if self.range(item, "max-message-size", group.max_message_size, MESSAGE_SIZES) {
            self.datagrams(item, publisher, group, &sizes);
        }
    }

    fn datagrams(&mut self, item: Item, publisher: &Publisher, group: &Group, sizes: &[usize]) {
        let Some(room) = datagram::room(&publisher.publisher_id, group) else {
            let cause = "the headers leave too little of `max-message-size` for the fields";
            return self.fail(
                item,
                "max-message-size",
                cause,
                "raise it, or shorten the publisher id",
            );
        };
        let count = datagram::count(room, sizes);
        if count > INTERVAL_DATAGRAMS_MAX {
            let cause = format!(
                "this group's tags need {count} datagrams an interval; the limit is \
                 {INTERVAL_DATAGRAMS_MAX}"
            );
            self.fail(
                item,
                "writer",
                cause,
                "raise `max-message-size`, or move some to another group",
            );
        }
    }

    /// Returns the bytes of its key frame.
    fn writer(
        &mut self,
        (p, g, w): (usize, usize, usize),
        publisher: &'p Publisher,
        writer: &'p Writer,
    ) -> usize {
        let item = Item::Writer(p, g, w);
        self.wire_id(item, "writer", publisher, writer.id, &writer.name);
        self.frames(item, writer);
        if writer.fields.is_empty() {
            let cure = r#"list some, as in ["press/Count"] or ["press/*"]"#;
            self.fail(item, "tags", "this writer has no tags", cure);
        }
        let mut taken = BTreeSet::new();
        let mut bytes = datagram::WRITER_HEADER_BYTES;
        for (f, field) in writer.fields.iter().enumerate() {
            let item = Item::Field(p, g, w, f);
            let Some((tag, data_type)) = self.field(item, publisher, field) else { continue };
            bytes += datagram::field_bytes(writer.encoding, data_type);
            let name = || quoted(&format!("{}/{tag}", field.source));
            if !taken.insert((&field.source, field.tag)) {
                self.fail(item, "tags", format!("this writer has {} twice", name()), "remove one");
            } else if writer.encoding == FieldEncoding::RawData && data_type.is_none() {
                let cause = format!("{} has no `type`, and raw fields do not carry theirs", name());
                self.fail(item, "tags", cause, r#"give the tag one, or write fields = "variant""#);
            }
        }
        let count = writer.fields.len();
        let cause = if count > DATA_SET_FIELDS_MAX {
            format!("this writer has {count} tags; the limit is {DATA_SET_FIELDS_MAX}")
        } else if bytes > DATA_SET_BYTES_MAX {
            format!("this writer's tags need {bytes} bytes; the limit is {DATA_SET_BYTES_MAX}")
        } else {
            return bytes;
        };
        self.fail(item, "name", cause, "move some to another writer");
        0
    }

    fn frames(&mut self, item: Item, writer: &Writer) {
        const KEY: &str = "key-frame-count";
        if !self.range(item, KEY, writer.key_frame_count, KEY_FRAME_COUNTS) {
            return;
        }
        let cause = match (writer.encoding, writer.key_frame_count) {
            (FieldEncoding::RawData | FieldEncoding::DataValue, 0) => {
                "an event has only Variant fields"
            }
            (FieldEncoding::RawData, 2..) => "a delta frame cannot have raw fields",
            _ => return,
        };
        self.fail(item, KEY, cause, r#"write key-frame-count = 1, or fields = "variant""#);
    }

    /// Returns the name and the type of its tag.
    fn field(
        &mut self,
        item: Item,
        publisher: &Publisher,
        field: &Field,
    ) -> Option<(&'p str, Option<BuiltInType>)> {
        self.field_count += 1;
        if self.field_count == FIELDS_MAX + 1 {
            self.pass(item, "tags", Err(too_many_fields()));
        }
        let name = field.source.as_str();
        let tag = self.tags.get(name).and_then(|tags| tags.get(field.tag)).copied();
        let Some((tag, origin)) = tag.zip(self.origins.get(name).copied()) else {
            let cause = format!("no source {} has a tag number {}", quoted(name), field.tag);
            self.fail(item, "tags", cause, "compose the plant file again");
            return None;
        };
        let (kind, cell) = match origin {
            Origin::Source(source) => ("source", &source.cell),
            Origin::Reader(subscriber) => ("reader", &subscriber.cell),
        };
        if *cell != publisher.cell {
            let [name, theirs, ours] = [name, cell, &publisher.cell].map(quoted);
            let cause = format!(
                "{kind} {name} is read in cell {theirs}, but this publisher runs in {ours}"
            );
            self.fail(item, "tags", cause, "give both the same `cell`");
        } else if let Origin::Reader(subscriber) = origin
            && !Placement::from(subscriber).receives_beside(&publisher.into())
        {
            let cause = format!(
                "reader {} receives on one node only, and this publisher may be active on another",
                quoted(name)
            );
            let cure = r#"make its subscriber hot, or give both one `node` or lease = "instance""#;
            self.fail(item, "tags", cause, cure);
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
}

pub(super) fn check_publisher_id(id: &PublisherId) -> Result<(), Problem> {
    use PublisherId::{Byte, String, UInt16, UInt32, UInt64};
    match id {
        Byte(0) | UInt16(0) | UInt32(0) | UInt64(0) => {
            Err(Problem::new(r#"publisher id 0 means "none" on the wire"#, "use 1 or more"))
        }
        String(text) => names::check_publisher_id(text),
        _ => Ok(()),
    }
}
