//! Each part's own settings, as a plant file spells them. Exports and diffs are made of these.

use std::sync::LazyLock;
use std::time::Duration;

use plantmesh_pubsub::{BuiltInType, PublisherId};
use toml::{Table, Value};

use super::{
    Group, Protection, Publisher, Reader, ReaderGroup, SecurityGroup, Source, Spelled, Subscriber,
    Tag, Writer, deadband,
};

pub(super) fn source_settings(source: &Source) -> Table {
    let mut settings = table([
        ("endpoint", source.endpoint.as_str().into()),
        ("security", source.security.name().into()),
        ("sampling", duration(source.sampling)),
        ("cell", source.cell.as_str().into()),
    ]);
    settings.extend(optional([
        ("backup-endpoint", text(&source.backup_endpoint)),
        ("user", text(&source.user)),
        ("password-secret", text(&source.password_secret)),
        ("deadband", source.deadband.as_deref().map(deadband::number).map(Value::from)),
        ("queue-size", source.queue_size.map(Value::from)),
    ]));
    settings
}

pub(super) fn tag_settings(tag: &Tag) -> Table {
    let mut settings = table([("node", tag.node.as_str().into())]);
    settings.extend(tag.data_type.map(|kind| ("type".into(), kind.name().into())));
    let deadband = tag.deadband.as_deref().map(deadband::number);
    settings.extend(deadband.map(|number| ("deadband".into(), number.into())));
    settings
}

fn publisher_id_settings(id: &PublisherId) -> Table {
    let (kind, id) = match *id {
        PublisherId::Byte(id) => (BuiltInType::Byte, id.into()),
        PublisherId::UInt16(id) => (BuiltInType::UInt16, i64::from(id).into()),
        PublisherId::UInt32(id) => (BuiltInType::UInt32, id.into()),
        // TOML's numbers end at 2^63.
        PublisherId::UInt64(id) => {
            (BuiltInType::UInt64, i64::try_from(id).map_or(id.to_string().into(), Value::from))
        }
        PublisherId::String(ref id) => (BuiltInType::String, id.as_str().into()),
    };
    table([("publisher-id", id), ("publisher-id-type", kind.name().into())])
}

pub(super) fn publisher_settings(publisher: &Publisher) -> Table {
    let mut settings = optional([
        ("url", Some(publisher.url.as_str().into())),
        ("cell", Some(publisher.cell.as_str().into())),
        ("redundancy", Some(publisher.redundancy.spelling().into())),
        ("node", text(&publisher.node)),
        ("lease", Some(publisher.lease.spelling().into())),
        ("interface", text(&publisher.interface)),
        ("multicast-ttl", Some(publisher.multicast_ttl.into())),
    ]);
    settings.extend(publisher_id_settings(&publisher.publisher_id));
    settings
}

pub(super) fn group_settings(group: &Group) -> Table {
    let mut settings = table([
        ("id", i64::from(group.id).into()),
        ("interval", duration(group.interval)),
        ("keep-alive", duration(group.keep_alive)),
        ("max-message-size", (group.max_message_size as i64).into()),
    ]);
    settings.extend(protection_settings(&group.security));
    settings
}

pub(super) fn writer_settings(writer: &Writer) -> Table {
    table([
        ("id", i64::from(writer.id).into()),
        ("fields", writer.encoding.spelling().into()),
        ("key-frame-count", writer.key_frame_count.into()),
    ])
}

pub(super) fn subscriber_settings(subscriber: &Subscriber) -> Table {
    optional([
        ("url", Some(subscriber.url.as_str().into())),
        ("cell", Some(subscriber.cell.as_str().into())),
        ("redundancy", Some(subscriber.redundancy.spelling().into())),
        ("node", text(&subscriber.node)),
        ("lease", Some(subscriber.lease.spelling().into())),
        ("interface", text(&subscriber.interface)),
    ])
}

pub(super) fn reader_group_settings(group: &ReaderGroup) -> Table {
    let mut settings = optional([
        ("keep-alive", Some(duration(group.keep_alive))),
        ("dispatch-url", text(&group.dispatch_url)),
        ("json-version", Some(group.json_version.spelling().into())),
    ]);
    settings.extend(protection_settings(&group.security));
    settings
}

pub(super) fn reader_settings(reader: &Reader) -> Table {
    let mut settings = optional([
        ("group-id", reader.group_id.map(|id| i64::from(id).into())),
        ("writer-id", Some(i64::from(reader.writer_id).into())),
        ("receive-timeout", Some(duration(reader.receive_timeout))),
    ]);
    settings.extend(publisher_id_settings(&reader.publisher_id));
    if reader.is_any_width {
        settings.remove("publisher-id-type");
    }
    settings
}

pub(super) fn security_group_settings(group: &SecurityGroup) -> Table {
    let texts = |texts: &[String]| (!texts.is_empty()).then(|| list(texts.iter().cloned()));
    let service = group.key_service.as_ref();
    optional([
        ("policy", Some(group.policy.spelling().into())),
        ("key-lifetime", service.is_none().then(|| duration(group.key_lifetime))),
        ("past-keys", Some(group.past_keys.into())),
        ("future-keys", Some(group.future_keys.into())),
        ("allowed-callers", texts(&group.allowed_callers)),
        ("allowed-roles", texts(&group.allowed_roles)),
        ("key-service", service.map(|service| service.endpoint.as_str().into())),
        ("user", service.and_then(|service| text(&service.user))),
        ("password-secret", service.and_then(|service| text(&service.password_secret))),
    ])
}

fn protection_settings(protection: &Option<Protection>) -> Table {
    protection.as_ref().map_or_else(Table::new, |Protection { group, mode }| {
        table([
            ("security-group", group.as_str().into()),
            ("security-mode", mode.spelling().into()),
        ])
    })
}

/// Without the settings that most plants leave alone, where they are at their defaults.
pub(super) fn terse(mut settings: Table) -> Table {
    static DEFAULTS: LazyLock<Table> = LazyLock::new(|| {
        let mut all = publisher_settings(&Publisher::default());
        all.extend(group_settings(&Group::default()));
        all.extend(writer_settings(&Writer::default()));
        all.extend(reader_group_settings(&ReaderGroup::default()));
        all
    });
    const RARE: [&str; 7] = [
        "redundancy",
        "lease",
        "multicast-ttl",
        "max-message-size",
        "fields",
        "key-frame-count",
        "json-version",
    ];
    settings.retain(|key, value| !RARE.contains(&key) || DEFAULTS[key] != *value);
    settings
}

fn text(text: &Option<String>) -> Option<Value> {
    text.as_deref().map(Value::from)
}

fn optional<const N: usize>(entries: [(&str, Option<Value>); N]) -> Table {
    entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
}

pub(super) fn table<const N: usize>(entries: [(&str, Value); N]) -> Table {
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

pub(super) fn list(items: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    Value::Array(items.into_iter().map(Into::into).collect())
}

/// In one unit, since `1h 2m 3s 4ms 5us 6ns` can be longer than a plant file allows.
fn duration(duration: Duration) -> Value {
    const UNITS: [(&str, u128); 5] = [
        ("h", 3_600_000_000_000),
        ("m", 60_000_000_000),
        ("s", 1_000_000_000),
        ("ms", 1_000_000),
        ("us", 1_000),
    ];
    let nanos = duration.as_nanos();
    let exact = UNITS.into_iter().find(|(_, size)| nanos.is_multiple_of(*size));
    let (unit, size) = exact.unwrap_or(("ns", 1));
    format!("{}{unit}", nanos / size).into()
}
