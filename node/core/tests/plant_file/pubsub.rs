//! Subscribers, security groups, redundancy modes and leases.

use plantmesh_core::plant::{Artifact, diff, export, grants, leases};
use proptest::prelude::*;

use crate::{inline, only_error};

const EXAMPLE: &str = include_str!("../../../../examples/pubsub.toml");

fn edited(from: &str, to: &str) -> String {
    assert!(EXAMPLE.contains(from), "{from}");
    EXAMPLE.replacen(from, to, 1)
}

#[track_caller]
fn artifact(text: &str) -> Artifact {
    inline(text).unwrap_or_else(|errors| panic!("{}", errors.render("plant.toml")))
}

#[test]
fn spelling_does_not_change_the_revision() {
    for (from, to) in [
        ("aes256-ctr", "PubSub-Aes256-CTR"),
        ("aes128-ctr", "http://opcfoundation.org/UA/SecurityPolicy#PubSub-Aes128-CTR"),
        ("policy = \"aes256-ctr\"", ""),
        ("\"none\"", "'None'"),
        ("data-value", "DataValue"),
        ("\"1.04\"", "1.04"),
        ("\"Batch\"", "{ name = 'Batch' }"),
        ("\"oven/*\"", "'oven/Temperature', 'oven/Batch'"),
        ("http://192", "HTTP://192"),
        ("\"50ms\"", "'50ms'\nsecurity-group = 'line1'\nsecurity-mode = 'SignAndEncrypt'"),
        ("interval = \"5s\"", "interval = '5s'\nmax-message-size = 65507\nsecurity-mode = 'none'"),
        ("\"none\"", "'none'\nmulticast-ttl = 1\nlease = 'group'"),
    ] {
        assert_eq!(artifact(&edited(from, to)), artifact(EXAMPLE), "{to}");
    }
    let (first, rest) = EXAMPLE.split_at(EXAMPLE.find("# The oven's keys").unwrap());
    assert_eq!(artifact(&[rest, first].concat()), artifact(EXAMPLE));
    let roles = |list| artifact(&edited("\"historian\"", list));
    assert_eq!(roles("'a', 'b'"), roles("'b', 'a'"));
}

#[test]
fn each_setting_shows_in_the_revision_the_diff_and_the_export() {
    let old = artifact(EXAMPLE);
    for (from, to, key) in [
        ("aes256", "aes128", "policy"),
        ("30m", "30h", "key-lifetime"),
        ("past-keys = 1", "past-keys = 0", "past-keys"),
        ("future-keys = 4", "future-keys = 63", "future-keys"),
        ("example:scada", "other", "allowed-callers"),
        ("historian", "other", "allowed-roles"),
        ("0.30:", "0.31:", "key-service"),
        ("\"gateway\"", "'other'", "user"),
        ("oven-keys", "other", "password-secret"),
        ("239.0.0.1", "0.0.0.0", "url"),
        ("eth1", "eth2", "interface"),
        ("\"connection\"", "'instance'", "lease"),
        ("\"2s\"", "'3s'", "keep-alive"),
        ("\"sign\"", "'sign-and-encrypt'", "security-mode"),
        (":8080/ovens", "", "dispatch-url"),
        ("1.04", "1.05", "json-version"),
        ("publisher-id-type = \"UInt16\"", "", "publisher-id-type"),
        ("7\npublisher-id-type = \"UInt16\"", "'7'", "publisher-id"),
        ("group-id = 1", "", "group-id"),
        ("writer-id = 1", "writer-id = 65535", "writer-id"),
        ("receive-timeout = \"5s\"", "", "receive-timeout"),
        ("\"Batch\"", "{ name = 'Batch', type = 'Int32' }", "fields"),
        ("\"Batch\"", "'Zone'", "fields"),
        ("eth0", "eth2", "interface"),
        ("ttl = 4", "ttl = 1", "multicast-ttl"),
        ("ttl = 4", "ttl = 4\nredundancy = 'cold'", "redundancy"),
        ("ttl = 4", "ttl = 4\nlease = 'connection'", "lease"),
        ("\"none\"", "'none'\nnode = 'a'", "node"),
        ("\"50ms\"", "'50ms'\nsecurity-mode = 'none'", "security-group"),
        ("1472", "65507", "max-message-size"),
        ("\"raw\"", "'variant'", "fields"),
        ("count = 20", "count = 1", "key-frame-count"),
    ] {
        let new = artifact(&edited(from, to));
        let change = &diff(old.plant(), new.plant()).changes[0];
        assert!(new != old && change.old.get(key) != change.new.get(key), "{to}: {change:?}");
        assert_eq!(artifact(&export(new.plant())), new, "{to}");
        assert_eq!(Artifact::from_bytes(new.bytes().clone()).unwrap().plant(), new.plant());
    }
}

/// `#!` marks the line that the error must name.
#[test]
fn each_slip_gives_one_error_with_its_line() {
    let long_id = format!("'{}'", "x".repeat(200));
    for (edits, words) in [
        (&[("\"aes256-ctr\"", "'aes' #!")][..], r#"write "aes256-ctr" or "aes128-ctr""#),
        (&[("\"30m\"", "'999ms' #!")], "from 1s to"),
        (&[("future-keys = 4", "future-keys = 64 #!")], "64 together"),
        (&[("future-keys = 4", "future-keys = 0 #!")], "from 1 to 64"),
        (&[("past-keys = 1", "past-keys = 4294967297 #!")], "from 0 to 63"),
        (&[("\"historian\"]", "'a', 'a'] #!")], "`a` twice"),
        (&[("\"urn:example:scada\"]", "'*'] #!")], "application URI"),
        (&[("past-keys = 1", "user = 'x' #!")], "use `allowed-roles`"),
        (&[("\"gateway\"", "'gateway'\nkey-lifetime = '2h' #!")], "`key-service` decides"),
        (&[("\"gateway\"\npassword-secret = \"oven-keys\"", "'a' #!")], "no `password-secret`"),
        (&[("[[security-group]]\nname = \"line1\"", "[[security-group]] #!")], "needs `name`"),
        (&[("group = \"line1\"", "group = 'line2' #!")], "did you mean `line1`?"),
        (&[("security-group = \"line1\"", "security-mode = 'sign' #!")], "no `security-group`"),
        (&[("\"eth0\"", "'eth0'\nsecurity-mode = 'none' #!")], "without effect"),
        (&[("\"none\"", "'none' #!"), ("-{node}", "")], "every node would send"),
        (&[("}\"\nredundancy = \"none\"", "}\" #!")], "would change at each takeover"),
        (&[("\"none\"", "'nome' #!\nnode = 'a'")], "no value of `redundancy`"),
        (&[("\"none\"", "'none'\nlease = 'instance' #!")], "there is no lease"),
        (&[("\"none\"", "'none'\nmulticast-ttl = 2 #!")], "is not multicast"),
        (&[("ttl = 4", "ttl = 256 #!")], "from 1 to 255"),
        (&[("ttl = 4", "ttl = 4\nnode = 'a' #!")], r#"redundancy = "none""#),
        (
            &[
                ("\"connection\"", "'instance'"),
                ("\"eth0\"", "'a'\nredundancy='warm'\nlease='instance' #!"),
            ],
            "`upstream` is hot under the same instance lease",
        ),
        (
            &[
                ("\"gateway-{node}\"", "41\nsecurity-group = 'line1' #!\nnode = 'a'"),
                ("slow\"\nid = 1", "slow\"\nid = 9"),
                ("\"press\", id = 1", "'w', id = 9"),
            ],
            "give both the same `redundancy`",
        ),
        (&[("1472", "255 #!")], "from 256 to 65507"),
        (&[("1472", "256 #!"), ("41", &long_id)], "shorten the publisher id"),
        (&[("\"press/Force\"]", "'press/Alarm'] #!")], "`press/Alarm` has no `type`"),
        (&[("\"raw\"", "'raw'\nkey-frame-count = 2 #!")], "a delta frame cannot"),
        (&[("count = 20", "count = 0 #!")], "only Variant fields"),
        (&[("name = \"line\"", "name = 'upstream' #!")], "publisher or subscriber named"),
        (
            &[("name = \"oven\"", "name = 'press' #!"), ("oven/*", "press/*")],
            "source or reader named",
        ),
        (&[("\"http://192.168.0.40:8080/ovens\"", "'HTTPS://mes' #!")], "dispatch to http://"),
        (&[("/ovens\"", "/öfen\" #!")], "percent-encode"),
        (&[("dispatch-url", "#"), ("\"1.04\"", "'1.04' #!")], "no `dispatch-url`"),
        (&[("lease = \"connection\"", "redundancy = 'none' #!")], "every node would dispatch"),
        (
            &[("lease = \"connection\"", "redundancy = 'warm'"), ("/*\"]", "/*\"] #!")],
            "make its subscriber hot",
        ),
        (&[("lease = \"connection\"", "cell = 'east'"), ("/*\"]", "/*\"] #!")], "the same `cell`"),
        (&[("writer-id = 1", "writer-id = 0 #!")], "from 1 to 65535"),
        (&[("timeout = \"5s\"", "timeout = '1s' #!")], "the 2s that the publisher may be silent"),
        (&[("\"Batch\"]", "'Temperature'] #!")], "already a field named"),
        (&[("\"Batch\"]", "7] #!")], "needs a table"),
        (&[("\"oven/*\"]", "'oven/Bach'] #!")], "the nearest is `Batch`"),
        (&[("[[subscriber.group.reader]]", "[[subscriber.group.readers]] #!")], "`reader`?"),
    ] {
        let text = edits.iter().fold(EXAMPLE.to_owned(), |text, (from, to)| {
            assert!(text.contains(from), "{from}");
            text.replacen(from, to, 1)
        });
        let line = text.lines().position(|line| line.contains("#!")).unwrap() + 1;
        let error = only_error(inline(&text));
        let said = format!("{}; {}", error.cause, error.cure);
        assert!(error.line == line && said.contains(words), "{words}: {error:?}");
    }
}

#[test]
fn a_readers_fields_are_tags_in_the_order_of_their_names() {
    let artifact = artifact(&edited("\"Batch\"", "'Batch', 'Door'"));
    let (subscriber, _, reader) = artifact.plant().readers().next().unwrap();
    let tags = reader.tags(subscriber);
    let names = tags.source.tags.iter().map(|tag| &tag.name);
    assert_eq!(Vec::from_iter(names), ["Batch", "Door", "Temperature"]);
    assert_eq!(tags.tag_of_field, [2, 0, 1]);
    let republished = &artifact.plant().publishers[0].groups[0].writers[1].fields;
    assert_eq!(Vec::from_iter(republished.iter().map(|field| field.tag)), tags.tag_of_field);
}

#[test]
fn groups_that_share_a_nonce_counter_share_a_lease() {
    let mut ids = 1..;
    let mut publisher = |name: &str, settings: &str, groups: &[(&str, &str)]| {
        let mut text = format!("[[publisher]]\nname='{name}'\nurl='opc.udp://a'\n{settings}\n");
        for ((name, keys), id) in groups.iter().zip(&mut ids) {
            let keys =
                if keys.is_empty() { String::new() } else { format!("security-group='{keys}'") };
            text += &format!(
                "[[publisher.group]]\nname='{name}'\nid={id}\ninterval='1s'\n{keys}\n\
                 writer=[{{name='w',id={id},tags=['press/*']}}]\n"
            );
        }
        text
    };
    let text = [
        edited("\"connection\"", "'instance'"),
        publisher("a", "publisher-id=1", &[("x", "line1"), ("y", "ovens"), ("z", "")]),
        publisher("b", "publisher-id=1\nlease='connection'", &[("x", "line1"), ("y", "ovens")]),
        publisher("c", "publisher-id=2", &[("x", "line1"), ("y", "line1"), ("z", "ovens")]),
        publisher("d", "publisher-id=3\nlease='instance'", &[("x", "")]),
        publisher("e", "publisher-id=4\nredundancy='none'\nnode='n'", &[("x", "")]),
    ];
    let artifact = artifact(&text.concat());
    let found = leases(artifact.plant(), "default", "m").into_iter().map(|lease| {
        let writers = lease.writer_groups.iter().map(|(p, g)| format!(" {}/{}", p.name, g.name));
        let readers = lease.reader_groups.iter().map(|(s, g)| format!(" {}/{}", s.name, g.name));
        format!(
            "{} {:?}:{}",
            lease.key,
            lease.redundancy,
            String::from_iter(writers.chain(readers))
        )
    });
    let expected = [
        "lease/pubsub/_instance/default Hot: d/x upstream/ovens",
        "lease/pubsub/a/z Hot: a/z",
        "lease/pubsub/b Hot: a/x a/y b/x b/y",
        "lease/pubsub/c/x Hot: c/x c/y",
        "lease/pubsub/c/z Hot: c/z",
        "lease/pubsub/line/control Hot: line/control",
        "lease/pubsub/monitor/slow None: monitor/slow",
    ];
    assert_eq!(Vec::from_iter(found), expected);
    assert_eq!(leases(artifact.plant(), "default", "n").len(), expected.len() + 1);
    assert_eq!(leases(artifact.plant(), "east", "n"), []);
}

#[test]
fn whatever_lets_out_a_password_a_key_or_secured_data_is_a_grant() {
    let expected = [
        "send the secret oven-keys to opc.tcp://192.168.0.30:4840 as the password of `gateway`",
        "take the keys of security group ovens from opc.tcp://192.168.0.30:4840",
        "give the keys of security group line1 to `urn:example:scada`",
        "give the keys of security group line1 to the role historian",
        "pass what it receives under security group ovens on to http://192.168.0.40:8080/ovens \
         unsecured",
        "pass what it receives under security group ovens on to opc.udp://239.0.0.2:4840 under \
         line1 (sign-and-encrypt)",
    ];
    let found = Vec::from_iter(grants(artifact(EXAMPLE).plant()).iter().map(ToString::to_string));
    assert_eq!(found, expected);
}

proptest! {
    #[test]
    fn damage_gives_errors_or_an_artifact_that_exports(
        at in 0..EXAMPLE.len(),
        cut in 0..12usize,
        noise in "[\\[\\]\"'=,/*\né0-9a-z ]{0,4}",
    ) {
        let mut text = EXAMPLE.to_owned();
        text.replace_range(at..text.len().min(at + cut), &noise);
        match inline(&text) {
            Ok(damaged) => prop_assert_eq!(artifact(&export(damaged.plant())), damaged),
            Err(errors) => prop_assert!(!errors.errors.is_empty()),
        }
    }
}
