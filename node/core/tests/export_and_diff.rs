//! Exports and diffs of drawn plants.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use plantmesh_core::plant::{
    Action, Artifact, Diff, Effect, Field, Group, Part, Plant, Publisher, Security, Source, Tag,
    Writer, compose, diff, export, export_files, export_table, render,
};
use plantmesh_pubsub::{BuiltInType, PublisherId};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;

const NAME: &str = "[a-cA1éß炉][-_.a1𐐀]{0,2}";
/// What means something in TOML, in CSV or to a spreadsheet.
const TEXT: &str = "[\"'\\\\#=,;|\\[\\]{}+@ \u{a0}°炉😀a-c-]{0,6}[\"'\\\\,;a°]";

fn durations() -> impl Strategy<Value = Duration> {
    prop_oneof![
        (1..=86_400u64).prop_map(Duration::from_secs),
        (1..=5000u64).prop_map(Duration::from_millis),
        (1_000_000..=86_400_000_000_000u64).prop_map(Duration::from_nanos),
    ]
}

fn trimmed_texts() -> impl Strategy<Value = String> {
    TEXT.prop_map(|text| text.trim().to_owned())
}

fn deadbands(least: f64) -> impl Strategy<Value = Option<String>> {
    let numbers = prop_oneof![Just(least), least..9.0, proptest::num::f64::POSITIVE];
    proptest::option::of(numbers.prop_map(|number| format!("{number:?}")))
}

prop_compose! {
    fn source_settings()(
        backup_endpoint in proptest::option::of(Just("opc.tcp://backup:4840".to_owned())),
        security in select(&Security::ALL),
        user in proptest::option::of(trimmed_texts()),
        deadband in deadbands(1e-9),
        queue_size in proptest::option::of(1..=10_000u32),
        sampling in durations(),
    ) -> Source {
        let password_secret = user.as_ref().map(|_| "plc".into());
        let rest = Source { sampling, deadband, queue_size, ..Source::default() };
        Source { backup_endpoint, security, user, password_secret, ..rest }
    }
}

fn tags() -> impl Strategy<Value = Vec<Tag>> {
    let node = ("(ns=2;|nsu=urn:a,b;)?s=", TEXT, "[ /*]?").prop_map(|(a, b, c)| a + &b + &c);
    let data_type = proptest::option::of(select(&BuiltInType::ALL));
    let tag = |(name, (node, data_type, deadband))| Tag { name, node, data_type, deadband };
    btree_map(trimmed_texts(), (node, data_type, deadbands(0.0)), 1..6)
        .prop_map(move |tags| Vec::from_iter(tags.into_iter().map(tag)))
        .prop_shuffle()
}

fn publisher_ids() -> impl Strategy<Value = PublisherId> {
    prop_oneof![
        (1u8..).prop_map(PublisherId::Byte),
        (1u16..).prop_map(PublisherId::UInt16),
        prop_oneof![1..9u32, 1u32..].prop_map(PublisherId::UInt32),
        prop_oneof![1..9u64, 1u64..].prop_map(PublisherId::UInt64),
        trimmed_texts().prop_map(PublisherId::String),
        any::<u64>().prop_map(|digits| PublisherId::String(digits.to_string())),
    ]
}

prop_compose! {
    fn artifacts()(
        cell in NAME,
        sources in btree_map(NAME, ("(/[\"'\\\\#a]{0,3})?", source_settings(), tags()), 0..4),
        publishers in btree_map(NAME, (publisher_ids(), btree_map(NAME, (
            [durations(), durations()],
            btree_map(NAME, vec(any::<(Index, Option<Index>)>(), 1..4), 1..3),
        ), 1..3)), 0..3),
    ) -> Artifact {
        let sources = Vec::from_iter(sources.into_iter().map(|(name, (path, settings, tags))| {
            let endpoint = format!("opc.tcp://plc:4840{path}");
            Source { name, endpoint, cell: cell.clone(), tags, ..settings }
        }));
        let mut ids = 1..;
        let mut plant = Plant { sources, ..Plant::default() };
        for (name, (publisher_id, drawn)) in publishers {
            if plant.sources.is_empty() {
                break;
            }
            let mut groups = Vec::new();
            for (name, ([a, b], writers)) in drawn {
                let writers = writers.into_iter().map(|(name, picks)| {
                    Writer { name, id: ids.next().unwrap(), fields: fields(&plant, &picks), ..Writer::default() }
                }).collect();
                let (id, interval, keep_alive) = (ids.next().unwrap(), a.min(b), a.max(b));
                groups.push(Group { name, id, interval, keep_alive, writers, ..Group::default() });
            }
            let url = "opc.udp://[::1]:4840".into();
            let (cell, rest) = (cell.clone(), Publisher::default());
            plant.publishers.push(Publisher { name, url, cell, publisher_id, groups, ..rest });
        }
        Artifact::from_plant(plant).unwrap()
    }
}

/// Each pick is a source, and one of its tags or all.
fn fields(plant: &Plant, picks: &[(Index, Option<Index>)]) -> Vec<Field> {
    let mut fields = Vec::new();
    for (source, tag) in picks {
        let Source { name, tags, .. } = source.get(&plant.sources);
        let one = tag.map(|tag| tag.index(tags.len()));
        for tag in one.map_or(0..tags.len(), |tag| tag..tag + 1) {
            let field = Field { source: name.clone(), tag };
            if !fields.contains(&field) {
                fields.push(field);
            }
        }
    }
    fields
}

fn composed(text: &str, files: &BTreeMap<String, String>) -> Artifact {
    let read = |name: &str| Ok(files.get(name).ok_or(io::ErrorKind::NotFound)?.clone().into());
    compose(text, read).unwrap_or_else(|errors| panic!("{text}\n{}", errors.render("export")))
}

/// One small edit, which may happen to change nothing.
fn edit(plant: &mut Plant, kind: u8, at: Index) {
    if plant.publishers.is_empty() {
        return;
    }
    let (source, publisher) = (at.get_mut(&mut plant.sources), at.get_mut(&mut plant.publishers));
    let (tag, group) = (at.get_mut(&mut source.tags), at.get_mut(&mut publisher.groups));
    let writer = at.get_mut(&mut group.writers);
    match kind {
        0 => tag.name += "z",
        1 => tag.node += "z",
        2 => tag.data_type = None,
        3 => source.tags.reverse(),
        4 => source.sampling = Duration::from_secs(1),
        5 => source.endpoint = "opc.tcp://other:4840".into(),
        6 => writer.fields.reverse(),
        7 => writer.fields.truncate(1),
        8 => writer.id += 100,
        9 => group.writers.reverse(),
        10 => group.id += 100,
        11 => group.interval = group.keep_alive,
        12 => group.keep_alive = group.interval,
        13 => publisher.groups.reverse(),
        14 => publisher.publisher_id = PublisherId::UInt32(1),
        _ => publisher.url = "opc.udp://other:4840".into(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(400)
    })]

    #[test]
    fn an_export_composes_to_the_same_revision(artifact in artifacts()) {
        let text = export(artifact.plant());
        prop_assert_eq!(&composed(&text, &BTreeMap::new()), &artifact, "{}", text);
        prop_assert_eq!(text.parse::<toml::Table>().unwrap(), export_table(artifact.plant()));
        let (text, files) = export_files(artifact.plant());
        prop_assert_eq!(composed(&text, &files), artifact, "{}{:?}", text, files);
        let mut rows = files.values().flat_map(|file| file.lines());
        prop_assert!(!rows.any(|row| row.strip_prefix('"').unwrap_or(row).starts_with(['=', '+', '-', '@'])));
    }

    #[test]
    fn a_diff_is_empty_only_for_the_same_revision(old in artifacts(), kind in 0..16u8, at: Index) {
        let mut plant = old.plant().clone();
        edit(&mut plant, kind, at);
        let new = Artifact::from_plant(plant).unwrap();
        let (forth, back) = (diff(old.plant(), new.plant()), diff(new.plant(), old.plant()));
        prop_assert_eq!(forth.changes.is_empty(), old == new);
        prop_assert_eq!(forth.changes.len(), back.changes.len());
        for change in &forth.changes {
            let mut same_part = back.changes.iter().filter(|other| other.name == change.name);
            prop_assert!(same_part.any(|other| (&other.old, &other.new) == (&change.new, &change.old)));
        }
    }
}

#[test]
fn a_table_that_is_no_plant_is_rendered_as_it_is() {
    let text = r#"
        "odd\nkey" = { a = [1, 2] }
        publisher = [1, { name = "x" }]
        source = [{ name = "line\nbreak", group = [{ id = 1 }], tags = [] }, {}]"#;
    let table: toml::Table = text.parse().unwrap();
    assert_eq!(render(&table).parse(), Ok(table));
}

const PLANT: &str = r#"
    source = [
      { name = "oven", endpoint = "opc.tcp://oven", security = "none", tags = [
        { name = "Heat", node = "i=1" }] },
      { name = "press", endpoint = "opc.tcp://press", security = "none", tags = [
        { name = "Count", node = "i=2" }, { name = "Force", node = "i=3" }] },
    ]
    [[publisher]]
    name = "live"
    url = "opc.udp://screen"
    publisher-id = 1
    group = [
      { name = "fast", id = 1, interval = "1s", writer = [{ name = "w", id = 1, tags = ["press/*"] }] },
      { name = "slow", id = 2, interval = "9s", writer = [{ name = "w", id = 2, tags = ["oven/*"] }] },
    ]"#;

fn diff_after(from: &str, to: &str) -> Diff {
    let [old, new] = [PLANT, &PLANT.replace(from, to)].map(|text| composed(text, &BTreeMap::new()));
    diff(old.plant(), new.plant())
}

#[test]
fn an_export_lists_tags_in_the_order_that_a_writer_takes_them() {
    let text = export(composed(&PLANT.replace("Count", "Total"), &BTreeMap::new()).plant());
    let expected = "tags = [\n  { name = \"Total\", node = \"i=2\" },\n  { name = \"Force\"";
    assert!(text.contains(expected) && text.contains(r#"tags = ["press/*"]"#), "{text}");
}

#[test]
fn a_new_tag_changes_the_writers_that_take_all_of_its_source() {
    let count = r#"{ name = "Count""#;
    let diff = diff_after(count, &format!(r#"{{ name = "Speed", node = "i=4" }}, {count}"#));
    let changes = diff.changes.iter().map(|change| (change.action, change.kind, &*change.name));
    assert_eq!(
        Vec::from_iter(changes),
        [(Action::Added, Part::Tag, "press/Speed"), (Action::Changed, Part::Writer, "live/fast/w")]
    );
    assert_eq!(json!(diff.changes[1].old), json!({"tags": ["press/Count", "press/Force"]}));
    assert_eq!(json!(diff.changes[1].new["tags"][0]), "press/Speed");
}

#[test]
fn only_what_a_change_touches_is_disturbed() {
    use Effect::{Changes, Moves, Reconnects, SourceReconnects, Stops};
    let cases: [(_, _, &[_]); 5] = [
        ("i=3", "i=4", &[("press", Reconnects), ("live/fast", SourceReconnects)]),
        ("9s", "8s", &[("live/slow", Changes)]),
        ("screen", "wall", &[("live/fast", Changes), ("live/slow", Changes)]),
        ("slow", "lazy", &[("live/slow", Stops)]),
        ("oven", "kiln", &[("oven", Stops), ("live/slow", Changes)]),
    ];
    for (from, to, expected) in cases {
        let disturbed = diff_after(from, to).disturbed;
        assert_eq!(Vec::from_iter(disturbed.iter().map(|d| (&*d.name, d.effect))), expected);
    }

    let old = composed(PLANT, &BTreeMap::new());
    let mut new = old.plant().clone();
    new.sources.iter_mut().for_each(|source| source.cell = "hall".into());
    new.publishers[0].cell = "hall".into();
    let effects = diff(old.plant(), &new).disturbed.into_iter().map(|d| d.effect);
    assert_eq!(Vec::from_iter(effects), [Moves; 4]);
    assert_eq!(diff(&Plant::default(), old.plant()).disturbed, []);
}
