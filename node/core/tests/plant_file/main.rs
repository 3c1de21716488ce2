//! What a plant file composes to, and what is said about a wrong one.

mod pubsub;

use std::io;
use std::time::Duration;

use plantmesh_core::diagnostic::{DIAGNOSTICS_MAX, Diagnostic, is_hidden};
use plantmesh_core::plant::{Artifact, ArtifactError, PlantErrors, compose};
use plantmesh_pubsub::PublisherId;
use proptest::prelude::*;

const TAGS: &str = r#"tags = [
  { name = "Count", node = "ns=2;s=Count", type = "Int64" },
  { name = "Force", node = 'ns=3;s="DB1"."Force"' },
]"#;

fn plant() -> String {
    format!(
        r#"[[source]]
name = "press"
endpoint = "opc.tcp://plc:4840"
security = "none"
{TAGS}

[[publisher]]
name = "live"
url = "opc.udp://127.0.0.1:4840"
publisher-id = 2234

[[publisher.group]]
name = "fast"
id = 100
interval = "10ms"

[[publisher.group.writer]]
name = "all"
id = 7
tags = ["press/*"]
"#
    )
}

fn edited(from: &str, to: &str) -> String {
    assert!(plant().contains(from), "{from}");
    plant().replacen(from, to, 1)
}

fn inline(text: &str) -> Result<Artifact, PlantErrors> {
    compose(text, |_| Err(io::ErrorKind::NotFound.into()))
}

fn with_csv(csv: impl AsRef<[u8]>) -> Result<Artifact, PlantErrors> {
    compose(&edited(TAGS, r#"tags-file = "tags.csv""#), |_| Ok(csv.as_ref().to_vec()))
}

#[track_caller]
fn only_error(result: Result<Artifact, PlantErrors>) -> Diagnostic {
    let errors = result.unwrap_err();
    assert_eq!(errors.errors.len(), 1, "{errors}");
    errors.errors[0].clone()
}

fn numbered_tags(count: usize, data_type: &str) -> String {
    let rows = (0..count).map(|t| format!("T{t},ns=2;i={t},{data_type}\n"));
    "name,node,type\n".to_owned() + &rows.collect::<String>()
}

/// If this fails, every deployed plant gets a new revision and stored artifacts are refused.
#[test]
fn the_artifact_keeps_its_form() {
    let expected = concat!(
        r#"{"format":1,"plant":{"sources":[{"name":"press","endpoint":"opc.tcp://plc:4840","#,
        r#""cell":"default","sampling":{"secs":0,"nanos":250000000},"tags":["#,
        r#"{"name":"Count","node":"ns=2;s=Count","data_type":"Int64"},"#,
        r#"{"name":"Force","node":"ns=3;s=\"DB1\".\"Force\"","data_type":null}]}],"#,
        r#""publishers":[{"name":"live","url":"opc.udp://127.0.0.1:4840","cell":"default","#,
        r#""publisher_id":{"UInt16":2234},"groups":[{"name":"fast","id":100,"#,
        r#""interval":{"secs":0,"nanos":10000000},"keep_alive":{"secs":1,"nanos":0},"#,
        r#""writers":[{"name":"all","id":7,"fields":[{"source":"press","tag":0},"#,
        r#"{"source":"press","tag":1}]}]}]}]}}"#,
    );
    let artifact = inline(&plant()).unwrap();
    assert_eq!(artifact.bytes(), expected);
    assert_eq!(
        artifact.revision(),
        "0df9b05cf54f88668d713903936c0c481517ad9c44a507ecfc4c99964ffc1e5b"
    );
    assert_eq!(artifact.tag_count(), 2);
}

#[test]
fn the_example_is_valid() {
    let tags = include_bytes!("../../../../examples/oven.csv");
    let artifact = compose(include_str!("../../../../examples/plant.toml"), |_| Ok(tags.to_vec()));
    assert_eq!(artifact.unwrap().tag_count(), 5);
}

#[test]
fn spelling_does_not_change_the_revision() {
    for text in [
        format!("\u{feff}# A comment\n\n{}", plant()).replace('\n', "\r\n"),
        edited("name = \"fast\"\nid = 100", "id=0x64\n  name='fast'"),
        edited("\"none\"", "\"none\"\nsampling = \"0.25s\"\ncell = \"default\""),
        edited("2234", "2234\nredundancy = 'hot'\nlease = 'group'\nencoding = 'uadp'"),
        edited("2234", "2234\npublisher-id-type = 'UInt16'"),
        edited("\"10ms\"", "'10000us'\nkeep-alive = '1s'\ndeliver = 'latest'"),
        edited("id = 7", "id = 7\nfields = 'variant'\nkey-frame-count = 1"),
        edited("\"press/*\"", "'press/Count', 'press/Force'"),
        edited("opc.tcp://plc:4840", "OPC.TCP://PLC"),
        edited("127.0.0.1:4840", "127.0.0.1/"),
        edited("ns=2;s=Count", "NS=02;S=Count"),
    ] {
        assert_eq!(inline(&text), inline(&plant()), "{text}");
    }
}

#[test]
fn the_order_of_sources_and_publishers_does_not_change_the_revision() {
    let other = plant().replace("press", "oven").replace("live", "aux").replace("2234", "9");
    assert_eq!(inline(&(plant() + &other)).unwrap(), inline(&(other + &plant())).unwrap());
}

#[test]
fn the_order_of_groups_and_tags_counts_only_where_it_shows_on_the_wire() {
    let revision = |text: String| inline(&text).unwrap();
    let reordered = |text: String| {
        let lines = Vec::from_iter(TAGS.lines());
        text.replace(TAGS, &[lines[0], lines[2], lines[1], lines[3]].join("\n"))
    };
    let listed = edited("\"press/*\"", "'press/Force', 'press/Count'");
    assert_eq!(revision(reordered(listed.clone())), revision(listed.clone()));
    assert_eq!(revision(reordered(plant())), revision(listed));
    assert_ne!(revision(reordered(plant())), revision(plant()));

    let writer = "[[publisher.group.writer]]\nname = 'more'\nid = 8\ntags = ['press/Count']\n";
    let group = format!("[[publisher.group]]\nname = 'slow'\nid = 2\ninterval = '1s'\n{writer}");
    let before = |heading: &str, text: &str| revision(edited(heading, &format!("{text}{heading}")));
    assert_eq!(before("[[publisher.group]]", &group), revision(plant() + &group));
    assert_ne!(before("[[publisher.group.writer]]", writer), revision(plant() + writer));
}

#[test]
fn behaviour_changes_the_revision() {
    let moved =
        plant().replace("2234", "2234\ncell='east'").replace("\"none\"", "'none'\ncell='east'");
    assert_ne!(inline(&moved).unwrap(), inline(&plant()).unwrap());
    for (from, to) in [
        ("plc:4840", "plc:4841"),
        ("\"none\"", "'none'\nsampling = '1s'"),
        ("\"Count\"", "'Total'"),
        ("Int64", "Int32"),
        ("127.0.0.1", "127.0.0.2"),
        ("2234", "2235"),
        ("\"live\"", "'other'"),
        ("\"fast\"", "'other'"),
        ("id = 100", "id = 101"),
        ("id = 100", "id = 100\nkeep-alive = '2s'"),
        ("id = 7", "id = 8"),
        ("press/*", "press/Count"),
        ("\"press/*\"", "'press/Force', 'press/Count'"),
        ("2234", "'2234'"),
        ("2234", "2234\npublisher-id-type = 'UInt32'"),
        ("10ms", "11ms"),
        ("s=Count", "s=count"),
    ] {
        assert_ne!(inline(&edited(from, to)).unwrap(), inline(&plant()).unwrap(), "{to}");
    }
}

#[test]
fn defaults_follow_other_settings() {
    let publisher = |from, to| inline(&edited(from, to)).unwrap().plant().publishers[0].clone();
    assert_eq!(publisher("10ms", "5s").groups[0].keep_alive, Duration::from_secs(5));
    assert_eq!(publisher("2234", "65536").publisher_id, PublisherId::UInt32(65536));
    let largest = publisher("2234", "18446744073709551615");
    assert_eq!(largest.publisher_id, PublisherId::UInt64(u64::MAX));
    let byte = publisher("2234", "3\npublisher-id-type = 'Byte'");
    assert_eq!(byte.publisher_id, PublisherId::Byte(3));
}

#[test]
fn each_slip_gives_one_error_with_its_line() {
    let cases = [
        ("endpoint", "endpont", 3, "did you mean `endpoint`?"),
        ("[[source]]", "[[sources]]", 1, "did you mean `source`?"),
        ("[[source]]", "[source]", 1, "double the brackets"),
        ("tags = [\n", "tgas = [\n", 5, "did you mean `tags`?"),
        ("id = 7", "id = 7\ncolour = 1", 23, "the nearest valid key is"),
        ("name = \"fast\"\n", "", 15, "a group needs `name`"),
        ("name = \"press\"\n", "", 1, "a source needs `name`"),
        ("\"10ms\"", "10ms", 18, "not TOML"),
        ("id = 7", "id =\u{a0}7", 22, "non-breaking space"),
        ("\"press\"", "''", 2, "name is empty"),
        ("\"10ms\"", "10", 18, "a number and a unit"),
        ("10ms", "10", 18, "not a duration"),
        ("10ms", "18446744073709551615s 1000ms", 18, "not a duration"),
        ("10ms", "999us", 18, "from 1ms"),
        ("10ms", "2days", 18, "out of range"),
        ("\"10ms\"", "'10ms'\nkeep-alive = '9ms'", 19, "at least 10ms"),
        ("id = 100", "id = 0", 17, "from 1 to 32767"),
        ("id = 7", "id = 32768", 22, "from 1 to 32767"),
        ("id = 7", "id = 65543", 22, "from 1 to 32767"),
        ("id = 7", "id = -1", 22, "negative"),
        ("2234", "0", 13, "use 1 or more"),
        ("2234", "2234\npublisher-id-type = 'Byte'", 14, "UInt16 or UInt32 or UInt64"),
        ("\"live\"", "'a/b'", 11, "holds '/'"),
        ("\"live\"", "'..'", 11, "starts with a sign"),
        ("\"Force\", node", "'Count', node", 7, "already a tag named `Count`"),
        ("Int64", "Duoble", 6, "did you mean `Double`?"),
        ("ns=2;s=Count", "Count", 6, "not a node id"),
        ("ns=2;s=Count", "ns=70000;i=1", 6, "up to 65535"),
        ("ns=2;s=Count", "ns=2;g=12", 6, "hex digits"),
        ("ns=2;s=Count", "ns=2;b=?", 6, "base64"),
        ("opc.tcp://plc", "http://plc", 3, "must start with opc.tcp://"),
        ("plc:4840", "me:secret@plc", 3, "user or a password"),
        ("\"none\"", "'encrypt'", 4, "no value of `security`"),
        ("\"none\"", "'none'\nuser = 'gateway'", 5, "no `password-secret`"),
        ("\"none\"", "'none'\npassword-secret = 'plc'", 5, "no `user`"),
        ("\"none\"", "'none'\nuser = 'a'\npassword-secret = 'p@ss'", 6, "secret set"),
        ("\"none\"", "'none'\nbackup-endpoint = 'opc.tcp://PLC'", 5, "same as `endpoint`"),
        ("\"none\"", "'none'\ndeadband = -0.5", 5, "is negative"),
        ("\"none\"", "'none'\ndeadband = nan", 5, "is no number"),
        ("\"none\"", "'none'\ndeadband = '2%'", 5, "own unit"),
        ("\"none\"", "'none'\nqueue-size = 0", 5, "from 1 to 10000"),
        ("plc:4840", "plc:70000", 3, "port from 1 to 65535"),
        ("127.0.0.1", "192.168.1", 12, "no host's name"),
        ("127.0.0.1:4840", "[::1]/x", 12, "write opc.udp://[::1]:4840"),
        ("press/*", "press/Froce", 23, "the nearest is `Force`"),
        ("press/*", "pres/*", 23, "the nearest is `press`"),
        ("press/*", "Count", 23, "write source/tag"),
        ("\"press/*\"", "'press/*', 'press/Count'", 23, "`press/Count` twice"),
        ("\"press/*\"", "", 23, "no tags"),
        ("2234", "2234\ncell = 'east'", 24, "the same `cell`"),
        (TAGS, "tags-file = 'gone.csv'", 5, "cannot read `gone.csv`"),
        (TAGS, r#"tags-file = "C:\plant\x.csv""#, 5, "single quotes"),
        (&plant(), "# nothing", 1, "source = []"),
    ];
    for (from, to, line, words) in cases {
        let error = only_error(inline(&edited(from, to)));
        let said = format!("{}; {}", error.cause, error.cure);
        assert!(error.line == line && said.contains(words), "{to}: {error:?}");
    }
}

#[test]
fn settings_that_are_not_built_are_refused() {
    for (from, to) in [
        ("opc.udp", "mqtt"),
        ("opc.udp", "kafkas"),
        ("2234", "2234\nencoding = 'json'"),
        ("2234", "2234\nspool = '1GiB'"),
        ("id = 100", "id = 100\ndeliver = 'every-change'"),
    ] {
        let error = only_error(inline(&edited(from, to)));
        assert!(error.cause.ends_with("is not available in this version"), "{to}: {error:?}");
    }
}

#[test]
fn ids_clash_across_publishers_of_one_publisher_id() {
    let text = plant();
    let second = text[text.find("[[publisher]]").unwrap()..].replace("live", "copy");
    let errors = inline(&(plant() + &second)).unwrap_err().errors;
    let causes: Vec<_> = errors.iter().map(|error| error.cause.as_str()).collect();
    assert_eq!(
        causes,
        [
            "group id 100 of publisher id `2234` also belongs to group `fast` of publisher `live`",
            "writer id 7 of publisher id `2234` also belongs to writer `all` of publisher `live`",
        ]
    );
    inline(&(plant() + &second.replace("2234", "2235"))).unwrap();
}

#[test]
fn a_group_has_limits_on_fields_bytes_and_datagrams() {
    let composed = |count, from, to| {
        let text = edited(TAGS, "tags-file = 'tags.csv'").replacen(from, to, 1);
        compose(&text, |_| Ok(numbered_tags(count, "Double").into()))
    };
    composed(65_535, "", "").unwrap();
    composed(20_000, "id = 100", "id = 100\nmax-message-size = 256").unwrap();
    for (count, from, to, words) in [
        (65_536, "", "", "65536 tags; the limit is 65535"),
        (50_000, "id = 7", "id = 7\nfields = 'data-value'", "the limit is 1048576"),
        (25_000, "id = 100", "id = 100\nmax-message-size = 256", "an interval; the limit is 1024"),
    ] {
        let error = only_error(composed(count, from, to));
        assert!(error.cause.contains(words), "{error:?}");
    }

    let writer =
        |id| format!("[[publisher.group.writer]]\nname='{id}'\nid={id}\ntags=['press/*']\n");
    let with_writers = |count: u16| plant() + &(1001..1000 + count).map(writer).collect::<String>();
    inline(&with_writers(255)).unwrap();
    assert!(only_error(inline(&with_writers(256))).cause.contains("256 writers"));
}

#[test]
fn all_errors_are_shown_at_once_and_in_order() {
    let text = edited("id = 100", "id = 0").replace(TAGS, "tags-file = 'é.csv'\nsamplng = '1s'");
    let errors = compose(&text, |_| Ok("name,node\r\n\r\nÖl,Öl\r\n".into())).unwrap_err();
    let expected = "\
error: unknown key `samplng` in a source
 --> line/plant.toml:6:1
6 | samplng = '1s'
  | ^
  = cure: did you mean `sampling`?

error: this group id is out of range
  --> line/plant.toml:15:6
15 | id = 0
   |      ^
   = cure: use a number from 1 to 32767

error: `Öl` is not a node id: its identifier must start with `s=`, `i=`, `g=` or `b=`
 --> line/é.csv:3:4
3 | Öl,Öl
  |    ^
  = cure: write it like ns=2;s=Name, ns=2;i=1001 or nsu=urn:example:press;s=Name

line/plant.toml has 3 errors";
    assert_eq!(errors.render("line/plant.toml"), expected);
    let json = serde_json::to_value(&errors).unwrap();
    assert_eq!(json["errors"][2]["file"], "é.csv");
    assert_eq!(json["errors"][2]["column"], 4);
}

#[test]
fn a_tags_file_gives_the_revision_of_inline_tags_however_it_was_saved() {
    let clean = "name,node,type\nCount,ns=2;s=Count,Int64\nForce,ns=3;s=\"DB1\".\"Force\",\n";
    let force = r#""ns=3;s=""DB1"".""Force""""#;
    for csv in [
        clean.to_owned(),
        clean.replace(',', "\t"),
        clean.replace(',', " , ").replace('\n', "\r"),
        clean.replace(",\n", ""),
        format!(
            "\u{feff}Press 4, tags;;\r\n;;\r\nName;NODE;Type\r\n\
             Count;\"ns=2;s=Count\";INT64\r\n\r\nForce;{force};\r\n;;\r\n"
        ),
        format!(",type,Remarks,node,name\n,Int64,\"a\nb\",ns=2;s=Count,Count\n,,,{force},Force"),
    ] {
        assert_eq!(with_csv(&csv), inline(&plant()), "{csv}");
    }
}

#[test]
fn a_deadband_column_takes_a_decimal_comma_unless_it_may_mark_thousands() {
    let csv = |cell| with_csv(format!("name;node;Deadband\nCount;i=1;{cell}\nForce;i=2;\n"));
    assert_eq!(csv("0,5").unwrap(), csv("5e-1").unwrap());
    let source = csv("0,125").unwrap().plant().sources[0].clone();
    assert_eq!([0, 1].map(|t| source.deadband_of(&source.tags[t])), [Some(0.125), None]);
    assert!(only_error(csv("1,000")).cause.contains("decimals or thousands"));
}

#[test]
fn a_doubtful_tags_file_is_refused_with_its_line() {
    let cases: [(&[u8], usize, &str); 8] = [
        (b"Count,i=1\n", 1, "no header row"),
        (b"name,node,typ\nCount,i=1,Int64\n", 1, "`typ` may be meant as `type`"),
        (b"name,node,Name\nCount,i=1,Other\n", 1, "there twice"),
        (b"name,node,Sampling\nCount,i=1,5ms\n", 1, "setting of the whole source"),
        (b"name;node\nCount;ns=2;s=Count\n", 2, "without a heading"),
        (b"Count,i=1\nname,node\nOther,i=2\n", 1, "above the header"),
        (b"name,node\n\n\xd6l,i=1\n", 3, "not UTF-8"),
        (b"name,node\nA,\"i=1\nB,i=2\n", 2, "line break"),
    ];
    for (csv, line, words) in cases {
        let error = only_error(with_csv(csv));
        assert_eq!(error.file.as_deref(), Some("tags.csv"));
        assert!(error.line == line && error.cause.contains(words), "{words}: {error:?}");
    }
}

#[test]
fn an_artifact_is_checked_again() {
    let artifact = inline(&plant()).unwrap();
    assert_eq!(Artifact::from_bytes(artifact.bytes().clone()).unwrap().plant(), artifact.plant());

    let text = str::from_utf8(artifact.bytes()).unwrap();
    let refusal = |from, to| Artifact::from_bytes(text.replacen(from, to, 1).into()).unwrap_err();
    for (from, to) in [
        (r#""tag":1"#, r#""tag":2"#),
        (r#""source":"press""#, r#""source":"oven""#),
        (r#""nanos":10000000"#, r#""nanos":0"#),
        (r#""id":7"#, r#""id":0"#),
        ("live", "a/b"),
        ("ns=2;", "ns=02;"),
        ("opc.udp", "mqtt"),
    ] {
        assert!(matches!(refusal(from, to), ArtifactError::Invalid(_)), "{to}");
    }
    assert!(matches!(refusal(r#""id":7"#, r#""id":7,"qos":1"#), ArtifactError::Unreadable(_)));
    assert_eq!(refusal(r#""format":1"#, r#""format":2,"more":1"#), ArtifactError::Format(2));
    assert_eq!(refusal(":7", ": 7"), ArtifactError::NotCanonical);
}

#[test]
fn a_hundred_thousand_tags_compose() {
    let mut text = edited(TAGS, "tags-file = 'tags.csv'").replace("press/*", "press/T0");
    for id in 1000..1020 {
        let tags: Vec<_> =
            (0..5000).map(|t| format!("press/T{}", (id - 1000) * 5000 + t)).collect();
        text += &format!(
            "[[publisher.group]]\nname='{id}'\nid={id}\ninterval='1s'\n\
             [[publisher.group.writer]]\nname='w'\nid={id}\ntags={tags:?}\n"
        );
    }
    let artifact = compose(&text, |_| Ok(numbered_tags(100_000, "Double").into())).unwrap();
    assert_eq!(Artifact::from_bytes(artifact.bytes().clone()).unwrap().tag_count(), 100_000);

    let errors = compose(&text, |_| Ok(numbered_tags(1, "Double").into())).unwrap_err();
    assert_eq!((errors.errors.len(), errors.omitted), (DIAGNOSTICS_MAX, 99_999 - DIAGNOSTICS_MAX));
}

proptest! {
    #[test]
    fn damage_gives_an_artifact_or_printable_errors(
        at in 0..plant().len(),
        cut in 0..12usize,
        noise in "[\\[\\]\"'=,;/*\r\n\u{1b}\u{202e}é0-9a-z ]{0,6}",
    ) {
        let mut text = plant();
        text.replace_range(at..text.len().min(at + cut), &noise);
        for result in [inline(&text), with_csv(format!("name,node\n{noise},s={noise}"))] {
            match result {
                Ok(artifact) => {
                    prop_assert_eq!(Artifact::from_bytes(artifact.bytes().clone()), Ok(artifact));
                }
                Err(errors) => {
                    prop_assert!(!errors.errors.is_empty());
                    prop_assert!(!errors.render("plant.toml").contains(|c| c != '\n' && is_hidden(c)));
                }
            }
        }
    }
}
