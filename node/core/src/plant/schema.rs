//! The keys of the plant file.

use crate::diagnostic::Schema;

const NO_BROKERS: &str = "remove it: it is for brokers, and this version publishes to opc.udp://";

pub const PLANT: Schema = Schema {
    what: "the plant file",
    required: &[],
    optional: &["source", "publisher", "subscriber", "security-group"],
    unavailable: &[],
};

pub const SOURCE: Schema = Schema {
    what: "a source",
    required: &[
        ("name", r#"name = "press""#),
        ("endpoint", r#"endpoint = "opc.tcp://192.168.0.10:4840""#),
    ],
    optional: &[
        "backup-endpoint",
        "security",
        "user",
        "password-secret",
        "sampling",
        "deadband",
        "queue-size",
        "cell",
        "tags",
        "tags-file",
    ],
    unavailable: &[],
};

pub const TAG: Schema = Schema {
    what: "a tag",
    required: &[("name", r#"name = "Count""#), ("node", r#"node = "ns=2;s=Count""#)],
    optional: &["type", "deadband"],
    unavailable: &[],
};

pub const PUBLISHER: Schema = Schema {
    what: "a publisher",
    required: &[
        ("name", r#"name = "live""#),
        ("url", r#"url = "opc.udp://192.168.0.20:4840""#),
        ("publisher-id", "publisher-id = 1"),
    ],
    optional: &[
        "publisher-id-type",
        "cell",
        "redundancy",
        "node",
        "lease",
        "interface",
        "multicast-ttl",
        "encoding",
        "security-group",
        "security-mode",
        "group",
    ],
    unavailable: &[
        ("user", NO_BROKERS),
        ("password-secret", NO_BROKERS),
        ("ca-file", NO_BROKERS),
        ("topic-prefix", NO_BROKERS),
        ("qos", NO_BROKERS),
        ("spool", NO_BROKERS),
    ],
};

pub const GROUP: Schema = Schema {
    what: "a group",
    required: &[
        ("name", r#"name = "fast""#),
        ("id", "id = 1"),
        ("interval", r#"interval = "100ms""#),
    ],
    optional: &[
        "keep-alive",
        "deliver",
        "max-message-size",
        "security-group",
        "security-mode",
        "writer",
    ],
    unavailable: &[("topic", NO_BROKERS)],
};

pub const WRITER: Schema = Schema {
    what: "a writer",
    required: &[("name", r#"name = "press""#), ("id", "id = 1"), ("tags", r#"tags = ["press/*"]"#)],
    optional: &["fields", "key-frame-count"],
    unavailable: &[("topic", NO_BROKERS)],
};

pub const SUBSCRIBER: Schema = Schema {
    what: "a subscriber",
    required: &[("name", r#"name = "upstream""#), ("url", r#"url = "opc.udp://239.0.0.1:4840""#)],
    optional: &[
        "cell",
        "redundancy",
        "node",
        "lease",
        "interface",
        "security-group",
        "security-mode",
        "dispatch-url",
        "group",
    ],
    unavailable: &[],
};

pub const READER_GROUP: Schema = Schema {
    what: "a reader group",
    required: &[("name", r#"name = "ovens""#)],
    optional: &[
        "keep-alive",
        "security-group",
        "security-mode",
        "dispatch-url",
        "json-version",
        "reader",
    ],
    unavailable: &[],
};

pub const READER: Schema = Schema {
    what: "a reader",
    required: &[
        ("name", r#"name = "oven""#),
        ("publisher-id", "publisher-id = 7"),
        ("writer-id", "writer-id = 1"),
        ("fields", r#"fields = ["Batch", "Temperature"]"#),
    ],
    optional: &["publisher-id-type", "group-id", "receive-timeout"],
    unavailable: &[],
};

pub const READER_FIELD: Schema = Schema {
    what: "a field",
    required: &[("name", r#"name = "Temperature""#)],
    optional: &["type"],
    unavailable: &[],
};

pub const SECURITY_GROUP: Schema = Schema {
    what: "a security group",
    required: &[("name", r#"name = "line1""#)],
    optional: &[
        "policy",
        "key-lifetime",
        "past-keys",
        "future-keys",
        "allowed-callers",
        "allowed-roles",
        "key-service",
        "user",
        "password-secret",
    ],
    unavailable: &[],
};

/// That of the tables in the list that `parent` has under `key`.
pub fn of_list(parent: &Schema, key: &str) -> Option<&'static Schema> {
    match key {
        "source" => Some(&SOURCE),
        "tags" if parent.what == SOURCE.what => Some(&TAG),
        "publisher" => Some(&PUBLISHER),
        "group" if parent.what == PUBLISHER.what => Some(&GROUP),
        "writer" => Some(&WRITER),
        "subscriber" => Some(&SUBSCRIBER),
        "group" => Some(&READER_GROUP),
        "reader" => Some(&READER),
        "fields" if parent.what == READER.what => Some(&READER_FIELD),
        "security-group" if parent.what == PLANT.what => Some(&SECURITY_GROUP),
        _ => None,
    }
}

/// A setting of which this version has one value.
pub struct Choice {
    pub key: &'static str,
    pub available: &'static str,
    pub unavailable: &'static [&'static str],
}

pub const ENCODING: Choice = Choice { key: "encoding", available: "uadp", unavailable: &["json"] };
pub const DELIVER: Choice =
    Choice { key: "deliver", available: "latest", unavailable: &["every-change"] };
