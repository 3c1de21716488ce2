//! The rules of subscribers, their groups and their readers.

use std::collections::BTreeSet;

use crate::plant::JsonVersion;
use humantime::format_duration;
use plantmesh_pubsub::PublisherId;

use super::publishers::check_publisher_id;
use super::{Item, Origin, Rules};
use crate::plant::limits::{DATA_SET_FIELDS_MAX, READ_WIRE_IDS};
use crate::plant::{NODE_PLACEHOLDER, Reader, ReaderGroup, Redundancy, Subscriber, url};

impl<'p> Rules<'p, '_> {
    /// `origins` has the names of the sources, and of the readers so far.
    pub(super) fn subscriber(
        &mut self,
        s: usize,
        subscriber: &'p Subscriber,
        origins: &mut BTreeSet<&'p str>,
    ) {
        let item = Item::Subscriber(s);
        self.spelling(item, "url", &subscriber.url, url::canonical_listener);
        self.placement(item, subscriber.into());
        let dispatches = subscriber.groups.iter().any(|group| group.dispatch_url.is_some());
        if subscriber.redundancy == Redundancy::None && subscriber.node.is_none() && dispatches {
            let cause = "with no redundancy, every node would dispatch every message";
            self.fail(item, "redundancy", cause, r#"name one, as in node = "a""#);
        }
        if subscriber.groups.is_empty() {
            self.fail(item, "group", "this subscriber has no group", "add a [[subscriber.group]]");
        }
        let mut taken = BTreeSet::new();
        for (g, group) in subscriber.groups.iter().enumerate() {
            self.name(Item::ReaderGroup(s, g), "group", &group.name, &mut taken);
            self.reader_group(Item::ReaderGroup(s, g), group);
            for (r, reader) in group.readers.iter().enumerate() {
                self.name(Item::Reader(s, g, r), "source or reader", &reader.name, origins);
                self.origins.entry(&reader.name).or_insert(Origin::Reader(subscriber));
                self.reader((s, g, r), group, reader);
            }
        }
    }

    fn reader_group(&mut self, item: Item, group: &ReaderGroup) {
        self.duration(item, "keep-alive", group.keep_alive);
        if let Some(protection) = &group.security {
            self.protection(item, protection);
        }
        if let Some(url) = &group.dispatch_url {
            self.spelling(item, "dispatch-url", url, url::canonical_dispatch);
        } else if group.json_version != JsonVersion::default() {
            let cause = "`json-version` is that of dispatched messages, and this group has no \
                         `dispatch-url`";
            self.fail(item, "json-version", cause, "add one, or remove this");
        }
        if group.readers.is_empty() {
            let cure = "add a [[subscriber.group.reader]]";
            self.fail(item, "reader", "this group has no reader", cure);
        }
    }

    fn reader(
        &mut self,
        (s, g, r): (usize, usize, usize),
        group: &ReaderGroup,
        reader: &'p Reader,
    ) {
        let item = Item::Reader(s, g, r);
        self.pass(item, "publisher-id", check_publisher_id(&reader.publisher_id));
        if reader.is_any_width && !matches!(reader.publisher_id, PublisherId::UInt64(_)) {
            let cause = "a publisher id of any width is kept as a UInt64";
            self.fail(item, "publisher-id", cause, "compose the plant file again");
        }
        if matches!(&reader.publisher_id, PublisherId::String(id) if id.contains(NODE_PLACEHOLDER))
        {
            let cause = "`{node}` works only in a publisher's own id";
            self.fail(item, "publisher-id", cause, "write the name of the node that sends");
        }
        if let Some(id) = reader.group_id {
            self.range(item, "group-id", id, READ_WIRE_IDS);
        }
        self.range(item, "writer-id", reader.writer_id, READ_WIRE_IDS);
        self.duration(item, "receive-timeout", reader.receive_timeout);
        if reader.receive_timeout < group.keep_alive {
            let cause = format!(
                "`receive-timeout` is shorter than the {} that the publisher may be silent for",
                format_duration(group.keep_alive)
            );
            let cure = "raise it, or set the group's `keep-alive` to the publisher's";
            self.fail(item, "receive-timeout", cause, cure);
        }
        let count = reader.fields.len();
        if count == 0 {
            let cure = r#"name them in the order they are sent, as in ["Batch", "Temperature"]"#;
            self.fail(item, "fields", "this reader has no fields", cure);
        } else if count > DATA_SET_FIELDS_MAX {
            let cause =
                format!("this reader has {count} fields; the limit is {DATA_SET_FIELDS_MAX}");
            self.fail(item, "fields", cause, "list those of one writer only");
        }
        let mut taken = BTreeSet::new();
        for (f, field) in reader.fields.iter().enumerate() {
            self.name(Item::ReaderField(s, g, r, f), "field", &field.name, &mut taken);
            self.count_tag(Item::ReaderField(s, g, r, f));
        }
    }
}
