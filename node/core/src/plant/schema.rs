//! The keys of the plant file.

use crate::diagnostic::Schema;

const NO_BROKERS: &str = "remove it: it is for brokers, and this version publishes to opc.udp://";
const NO_SIGNING: &str = "remove it: this version publishes unsecured messages";

pub const PLANT: Schema = Schema {
    what: "the plant file",
    required: &[],
    optional: &["source", "publisher"],
    unavailable: &[
        ("subscriber", "remove it; `plantmesh subscribe URL` prints a stream"),
        ("security-group", NO_SIGNING),
    ],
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
    optional: &["publisher-id-type", "cell", "redundancy", "lease", "encoding", "group"],
    unavailable: &[
        ("node", "remove it: any node of the cell may be the active one"),
        ("security-group", NO_SIGNING),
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
    optional: &["keep-alive", "deliver", "writer"],
    unavailable: &[
        ("security-group", NO_SIGNING),
        ("security-mode", NO_SIGNING),
        ("topic", NO_BROKERS),
    ],
};

pub const WRITER: Schema = Schema {
    what: "a writer",
    required: &[("name", r#"name = "press""#), ("id", "id = 1"), ("tags", r#"tags = ["press/*"]"#)],
    optional: &["fields", "key-frame-count"],
    unavailable: &[("topic", NO_BROKERS)],
};

/// That of the tables in the list under `key`.
pub fn of_list(key: &str) -> Option<&'static Schema> {
    match key {
        "source" => Some(&SOURCE),
        "tags" => Some(&TAG),
        "publisher" => Some(&PUBLISHER),
        "group" => Some(&GROUP),
        "writer" => Some(&WRITER),
        _ => None,
    }
}

/// A setting of which this version has one value.
pub struct Choice {
    pub key: &'static str,
    pub available: &'static str,
    pub unavailable: &'static [&'static str],
}

pub const REDUNDANCY: Choice =
    Choice { key: "redundancy", available: "hot", unavailable: &["none", "cold", "warm"] };
pub const LEASE: Choice =
    Choice { key: "lease", available: "group", unavailable: &["connection", "instance"] };
pub const ENCODING: Choice = Choice { key: "encoding", available: "uadp", unavailable: &["json"] };
pub const DELIVER: Choice =
    Choice { key: "deliver", available: "latest", unavailable: &["every-change"] };
pub const FIELDS: Choice =
    Choice { key: "fields", available: "variant", unavailable: &["data-value", "raw"] };
