//! The merge, on replicas that exchange whole documents.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plantmesh_mesh::documents::Entries;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::log::EditId;
use super::*;

const SAMPLING: &str = "source/press/sampling";

/// A source with tags of these names, all published.
fn plant(sampling: &str, tags: &str) -> Artifact {
    let tags = tags.chars().map(|name| format!(r#"{{ name = "{name}", node = "s={name}" }},"#));
    let text = format!(
        r#"source = [{{ name = "press", endpoint = "opc.tcp://plc:4840", security = "none",
                        sampling = "{sampling}", tags = [{}] }}]
           publisher = [{{ name = "live", url = "opc.udp://127.0.0.1:4840", publisher-id = 1,
               group = [{{ name = "g", id = 1, interval = "1s",
                           writer = [{{ name = "w", id = 1, tags = ["press/*"] }}] }}] }}]"#,
        String::from_iter(tags)
    );
    plant::compose(&text, |_| unreachable!()).unwrap()
}

#[derive(Clone, Default)]
struct Replica {
    name: String,
    run: u64,
    documents: BTreeMap<Serial, Entries>,
    base: Base,
    /// What a store that never forgets would hold.
    made: BTreeSet<EditId>,
    gone: BTreeSet<EditId>,
}

fn replicas<const N: usize>() -> [Replica; N] {
    std::array::from_fn(|index| {
        let name = char::from(b'a' + index as u8).to_string();
        let mut replica = Replica { name, run: index as u64, ..Replica::default() };
        replica.move_to(plant("50ms", "AB"));
        replica
    })
}

impl Replica {
    fn volumes(&self) -> Volumes {
        Volumes(self.documents.iter().map(|(serial, e)| (*serial, Arc::new(e.clone()))).collect())
    }

    fn log(&self) -> Log {
        self.volumes().log()
    }

    fn write(
        &mut self,
        decide: impl FnOnce(&Editor) -> Result<Record, DraftError>,
    ) -> Result<(), DraftError> {
        let (log, name) = (self.log(), &self.name);
        let stamp = Stamp { clock: log.clock + 1, run: self.run };
        let record =
            decide(&Editor { log: &log, base: &self.base, stamp, author: "op", node: name })?;
        self.made.extend(record.edits.iter().map(|edit| edit.id));
        self.gone.extend(log.edits.keys().filter(|id| record.closed.covers(**id)));
        self.gone.extend(&record.dropped);
        let (serial, entries) = self.volumes().write(&log, record, self.base.serial);
        self.documents.entry(serial).or_default().extend(entries);
        self.tidy();
        Ok(())
    }

    fn tidy(&mut self) {
        self.volumes()
            .absorbed()
            .iter()
            .for_each(|(serial, _)| drop(self.documents.remove(serial)));
    }

    fn hear(&mut self, other: &Replica) {
        for (serial, entries) in &other.documents {
            self.documents.entry(*serial).or_default().extend(entries.clone());
        }
        self.made.extend(&other.made);
        self.gone.extend(&other.gone);
        if other.base.serial > self.base.serial {
            self.base = other.base.clone();
        }
        self.tidy();
    }

    /// An empty value removes the entry.
    fn try_set(&mut self, path: &str, value: &str) -> Result<(), DraftError> {
        let value = Some(value).filter(|value| !value.is_empty()).map(|v| v.parse().unwrap());
        self.write(|editor| editor.set(editor.base.tree(), Path::parse(path)?, value))
    }

    fn set(&mut self, path: &str, value: &str) {
        self.try_set(path, value).unwrap();
    }

    fn add_tag(&mut self, name: &str) {
        self.set(&format!("source/press/tags/{name}"), &format!("{{ node = 's={name}' }}"));
    }

    fn revert(&mut self, path: &str) -> Result<(), DraftError> {
        self.write(|editor| editor.revert(&Path::parse(path)?))
    }

    fn load(&mut self, artifact: &Artifact) {
        self.write(|editor| editor.load(&editor.base.tree(), &Tree::of(artifact.plant()))).unwrap();
    }

    fn move_to(&mut self, artifact: Artifact) {
        let serial = Serial(self.base.newest.0 + 1, self.run);
        let (id, sealed) = (Some(serial.0.to_string()), self.base.sealed.clone());
        let author = "deployer".into();
        self.base = Base { artifact: Some(artifact), serial, id, author, newest: serial, sealed };
    }

    fn deploy(&mut self) -> Result<(), DraftError> {
        let artifact = self.composed()?;
        self.write(|editor| Ok(editor.snapshot(editor.log, &artifact)))?;
        self.move_to(artifact);
        Ok(())
    }

    fn seal(&mut self) {
        self.base.sealed.push((self.base.serial, self.base.revision().unwrap().to_owned()));
        let tree = self.base.tree();
        let nothing = |stamp| Record { stamp, ..Record::default() };
        self.write(|e| Ok(e.drop_deployed(Some(&tree)).unwrap_or(nothing(e.stamp)))).unwrap();
    }

    fn composed(&self) -> Result<Artifact, DraftError> {
        composed(&self.base, &self.log())
    }

    fn shown(&self) -> (Vec<EditReport>, Vec<Conflict>, Value) {
        let log = self.log();
        let Merged { edits, conflicts, tree, .. } = merged(&self.base, &log);
        (edits, conflicts, tree.value())
    }

    fn edited(&self) -> Vec<String> {
        self.shown().0.into_iter().map(|edit| edit.path).collect()
    }

    /// The sides of each conflict, as `who path value`.
    fn conflicts(&self) -> Vec<String> {
        let side = |side: Side| {
            let value = side.value.map_or("gone".into(), |value| value.to_string());
            format!("{} {} {value}", side.node.unwrap_or(side.author), side.path)
        };
        self.shown().1.into_iter().flat_map(|conflict| conflict.sides).map(side).collect()
    }
}

fn heal(a: &mut Replica, b: &mut Replica) {
    a.hear(b);
    b.hear(a);
    assert_eq!(a.shown(), b.shown());
}

#[test]
fn different_entries_merge_and_added_tags_keep_one_order() {
    let [mut a, mut b] = replicas();
    a.add_tag("Z");
    a.add_tag("C");
    a.add_tag("Z");
    b.set(SAMPLING, "'20ms'");
    b.add_tag("M");
    b.set("source/press/tags/A", "");
    heal(&mut a, &mut b);
    assert_eq!(b.composed().unwrap(), plant("20ms", "BZCM"));
}

#[test]
fn one_entry_is_in_conflict_until_it_is_set_again() {
    let [mut a, mut b] = replicas();
    a.set(SAMPLING, "'10ms'");
    b.set(SAMPLING, "'20ms'");
    a.add_tag("C");
    b.add_tag("C");
    heal(&mut a, &mut b);
    let sides = [r#"a source/press/sampling "10ms""#, r#"b source/press/sampling "20ms""#];
    assert_eq!(a.conflicts(), sides);
    assert!(a.deploy().unwrap_err().to_string().contains(SAMPLING));
    b.set(SAMPLING, "'10ms'");
    heal(&mut a, &mut b);
    assert_eq!(a.composed().unwrap(), plant("10ms", "ABC"));
}

#[test]
fn removing_a_source_conflicts_with_an_edit_inside_it() {
    let [mut a, mut b] = replicas();
    a.set("source/press", "");
    b.set(SAMPLING, "'20ms'");
    heal(&mut a, &mut b);
    assert_eq!(a.conflicts(), [r#"b source/press/sampling "20ms""#, "a source/press gone"]);
    a.revert("source/press").unwrap();
    assert_eq!(a.composed().unwrap(), plant("20ms", "AB"));
    b.set("source/press", "");
    assert_eq!((b.edited(), b.conflicts()), (vec!["source/press".into()], vec![]));
}

#[test]
fn edits_carry_over_to_a_new_base_and_conflict_where_it_has_changed() {
    let [mut a] = replicas();
    a.set(SAMPLING, "'10ms'");
    a.add_tag("C");
    a.add_tag("D");
    a.move_to(plant("50ms", "ABD"));
    a.seal();
    assert_eq!(a.edited(), [SAMPLING, "source/press/tags/C"]);
    a.move_to(plant("70ms", "B"));
    let sides = [r#"a source/press/sampling "10ms""#, r#"deployer source/press/sampling "70ms""#];
    assert_eq!(a.conflicts(), sides);
    a.move_to(plant("50ms", "AB"));
    assert_eq!(a.composed().unwrap(), plant("10ms", "ABC"));
}

#[test]
fn a_refused_deployment_gives_its_edits_back_and_a_sealed_one_does_not() {
    let [mut a] = replicas();
    a.set(SAMPLING, "'1000ms'");
    a.add_tag("C");
    let before = a.base.clone();
    a.deploy().unwrap();
    assert!(a.edited().is_empty() && a.conflicts().is_empty());
    a.set(SAMPLING, "'2000ms'");

    a.base = Base { newest: a.base.newest, ..before };
    assert_eq!(a.composed().unwrap(), plant("2s", "ABC"));
    a.deploy().unwrap();
    a.seal();
    a.move_to(plant("50ms", "AB"));
    assert!(a.log().edits.is_empty() && a.log().snapshots.is_empty());
}

#[test]
fn one_side_goes_on_editing_while_the_other_deploys_again_and_again() {
    let [mut a, mut b] = replicas();
    a.set(SAMPLING, "'10ms'");
    a.add_tag("C");
    heal(&mut a, &mut b);
    b.set(SAMPLING, "'20ms'");
    b.add_tag("D");
    for round in 0..300 {
        a.set("source/press/tags/A/type", if round % 2 == 0 { "'Int32'" } else { "" });
        a.deploy().unwrap();
        a.seal();
    }
    heal(&mut a, &mut b);
    assert_eq!(a.edited(), [SAMPLING, "source/press/tags/D"]);
    assert_eq!(a.composed().unwrap(), plant("20ms", "ABCD"));
}

#[test]
fn history_stays_bounded_without_a_deployment() {
    let [mut a] = replicas();
    let mut largest = 0;
    for round in 1..3000 {
        a.run = round;
        a.set(SAMPLING, &format!("'{round}ms'"));
        let [entries] = Vec::from_iter(a.documents.values())[..] else { panic!("two documents") };
        assert!(entries.len() <= volumes::RECORDS_MAX);
        largest = largest.max(entries.values().map(|bytes| bytes.len()).sum());
    }
    assert!(largest < 40 << 10, "{largest} bytes");
    assert_eq!(a.composed().unwrap(), plant("2999ms", "AB"));
}

#[test]
fn errors_name_their_entries() {
    let [mut a] = replicas();
    a.set("source/press/endpoint", r#""two\nlines""#);
    a.set(SAMPLING, "'soon'");
    a.set("source/press/tags/C", "{ nod = 's=C' }");
    a.set("publisher/live/group/g/writer/w/tags", "['press/X']");
    a.set("publisher/live/group/g/interval", "");
    let Err(DraftError::Invalid(found)) = a.composed() else { panic!("it is valid") };
    let expected =
        ["publisher/live/group/g", "source/press/endpoint", SAMPLING, "source/press/tags/C/nod"];
    assert_eq!(Vec::from_iter(found.errors.iter().map(|error| &error.path)), expected);
}

#[test]
fn what_can_never_be_valid_is_refused_at_once() {
    let [mut a] = replicas();
    let deep = format!("{}{}", "[".repeat(20), "]".repeat(20));
    let huge = format!("'{}'", "x".repeat(BYTES_MAX));
    for (path, value, words) in [
        ("source/press/samplng", "'1s'", "`sampling`"),
        ("source/pres/sampling", "'1s'", "no `source/pres`"),
        ("source/press/sampling/x", "{}", "no `source/press/sampling`"),
        ("source/press/name", "'p'", "part of the path"),
        ("publisher/live/spool", "'g'", "not available"),
        ("source/press/tags-file", "'t.csv'", "draft load"),
        ("source/press/tags/C", "'s=C'", "needs a table"),
        ("source/press/tags/C", "{ name = 'D' }", "leave `name` out"),
        ("source/press/tags/C", "", "no entry"),
        ("source//tags", "1", "empty step"),
        (SAMPLING, "nan", "infinity"),
        (SAMPLING, &deep, "levels"),
        (SAMPLING, &huge, "16 MiB"),
    ] {
        let error = a.try_set(path, value).unwrap_err().to_string();
        assert!(error.contains(words), "{path}: {error}");
    }
    assert!(a.revert(SAMPLING).is_err() && a.documents.is_empty());
}

#[test]
fn loading_a_file_makes_the_narrowest_edits() {
    let [mut a] = replicas();
    a.set("source/press/cell", "'gone'");
    a.load(&plant("20ms", "BC"));
    assert_eq!(a.edited(), [SAMPLING, "source/press/tags/A", "source/press/tags/C"]);
    let published_alone = |tags| {
        let text = plant::export(plant("50ms", tags).plant()).replace("press/*", "press/A");
        plant::compose(&text, |_| unreachable!()).unwrap()
    };
    a.move_to(published_alone("AC"));
    a.load(&published_alone("ABC"));
    assert_eq!(a.edited(), ["source/press/tags/B"]);
    a.base = Base::default();
    a.load(&plant("50ms", "BA"));
    assert_eq!(a.edited(), ["publisher/live", "source/press"]);
}

const ENTRIES: [(&str, [&str; 3]); 6] = [
    (SAMPLING, ["'10ms'", "'1000ms'", ""]),
    ("source/press/tags/A", ["{ node = 's=A' }", "{ node = 's=X' }", ""]),
    ("source/press/tags/C", ["{ node = 's=C' }", "{ node = 's=Y' }", ""]),
    ("source/press/tags/C/type", ["'Int32'", "'Double'", ""]),
    ("source/press/tags", ["[{ name = 'C', node = 's=C' }]", "[]", ""]),
    ("source/press", ["{ endpoint = 'opc.tcp://x:1', security = 'none' }", "{}", ""]),
];

fn seeded() -> Config {
    Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_edit_is_lost_or_revived_and_all_replicas_agree(
        steps in prop::collection::vec((0..3usize, 0..20u8, 0..6usize, 0..3usize), 1..80),
    ) {
        let mut all: [Replica; 3] = replicas();
        for (step, (who, action, entry, choice)) in steps.into_iter().enumerate() {
            let (other, (path, values)) = (all[choice].clone(), ENTRIES[entry]);
            let replica = &mut all[who];
            match action {
                0..8 => if replica.try_set(path, values[choice]).is_ok() {
                    let (edits, conflicts, _) = replica.shown();
                    prop_assert!(edits.iter().any(|edit| edit.path == path));
                    prop_assert!(conflicts.iter().all(|conflict| !conflict.path.starts_with(path)));
                },
                8..13 => replica.hear(&other),
                13 => drop(replica.revert(path)),
                14 => replica.write(|editor| Ok(editor.discard())).unwrap(),
                15 => drop(replica.deploy()),
                16 => replica.seal(),
                17 => replica.move_to(plant("70ms", ["AB", "BC", "A"][choice])),
                18 => replica.load(&plant("80ms", ["AB", "CA", "BC"][choice])),
                _ => replica.run = 10 + step as u64,
            }
            let log = replica.log();
            prop_assert!(log.edits.keys().eq(replica.made.difference(&replica.gone)));
            let merged = merged(&replica.base, &log);
            for edit in replica.base.pending(&log) {
                let is_disputed = |c: &Conflict| edit.path.is_within(&Path::parse(&c.path).unwrap());
                let is_refined = |e: &log::Edit| e.path != edit.path && e.path.is_within(&edit.path);
                prop_assert!(
                    merged.tree.value_at(&edit.path) == edit.value()
                        || merged.conflicts.iter().any(is_disputed)
                        || log.edits.values().any(is_refined),
                    "{edit:?} has no effect, and is in no conflict"
                );
            }
        }
        for (to, from) in [(0, 1), (0, 2), (1, 0), (2, 1)] {
            let other = all[from].clone();
            all[to].hear(&other);
        }
        for replica in &all {
            prop_assert_eq!(replica.log(), all[0].log());
            prop_assert_eq!(replica.shown(), all[0].shown());
        }
        all[0].load(&plant("90ms", "AB"));
        let writer = all[0].clone();
        for replica in &mut all {
            replica.hear(&writer);
            prop_assert_eq!(replica.documents.len(), 1);
        }
    }

    #[test]
    fn a_loaded_file_keeps_its_revision(
        tags in prop::collection::vec(
            prop::sample::subsequence(vec!['A', 'B', 'C', 'D'], 1..=4).prop_shuffle(),
            2,
        ),
    ) {
        let ([mut a], wanted) = (replicas(), plant("1s", &String::from_iter(&tags[1])));
        a.move_to(plant("50ms", &String::from_iter(&tags[0])));
        a.load(&wanted);
        prop_assert_eq!(a.composed().unwrap(), wanted);
    }
}

#[test]
fn folded_tags_read_as_the_export_has_them_and_stay_folded_beside_an_edit() {
    let oven = "[[source]]\nname = 'oven'\nendpoint = 'opc.tcp://plc'\nsecurity = 'none'\n\
                tags = [{ name = 'Heat', node = 's=a,\"b', type = 'Double', deadband = 0.5 }]";
    let two_sources = plant::export(plant("1s", "BA").plant()) + oven;
    let two_sources = plant::compose(&two_sources, |_| unreachable!()).unwrap();
    // A tags file cannot hold the first tag of the second.
    for artifact in [&two_sources, &plant("1s", "-BA")] {
        let exported = plant::export_table(artifact.plant());
        assert_eq!(Tree::of(artifact.plant()).value(), Value::Table(exported));
    }

    let [mut a] = replicas();
    a.move_to(two_sources);
    a.add_tag("Z");
    let tree = agreed(&a.base, &a.log()).unwrap();
    let is_folded = |path| matches!(tree.get(&Path::parse(path).unwrap()), Some(Tree::Folded(_)));
    assert_eq!(["source/press/tags", "source/oven/tags"].map(is_folded), [false, true]);
    let inline = plant::render(tree.value().as_table().unwrap());
    let expected = plant::compose(&inline, |_| unreachable!()).unwrap();
    assert_eq!(a.composed().unwrap().revision(), expected.revision());
}
