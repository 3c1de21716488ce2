use std::collections::BTreeMap;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::index::Index;
use super::keyspace::{Condition, KeyCommand, Keyspace, Rejection};
use super::routing::{PREFIXES_MAX, Routing};
use super::{Conflict, Mode, Quota, Stamp, SwitchCommand, Version};
use crate::documents::Position;
use crate::lease::LeaseTable;
use crate::membership::tests::{id, roster_of};

const KEYS: [&str; 5] = ["a/1", "a/2", "a/b/1", "b/1", "c"];

fn mode(prefixes: &[&str]) -> Mode {
    Mode { is_strong: false, strong_prefixes: prefixes.iter().map(|p| p.to_string()).collect() }
}

fn strong() -> Mode {
    Mode { is_strong: true, ..Mode::default() }
}

/// An empty value stands for a deletion.
fn version(era: u64, count: u64, writer: u8, value: &str) -> Version {
    let value = (!value.is_empty()).then(|| Bytes::from(value.to_owned()));
    Version { stamp: Stamp { era, count, wall_ms: 0, writer: id(writer) }, value }
}

/// The quorum's keyspace in a mesh of three.
#[derive(Default)]
struct Quorum(Keyspace);

impl Quorum {
    fn apply(&mut self, command: KeyCommand) -> Result<(), Rejection> {
        self.0.apply(command, &roster_of(3), &LeaseTable::default())
    }

    fn step(&mut self, command: SwitchCommand) -> bool {
        self.apply(KeyCommand::Switch(command)).is_ok()
    }

    /// A switch's id is the era that it starts from.
    fn begin(&mut self, target: Mode, absent: &[u8], is_forced: bool) -> bool {
        let (era, absent) = (self.0.routing.era, absent.iter().copied().map(id).collect());
        self.step(SwitchCommand::Begin { id: era, era, target, absent, is_forced })
    }

    fn hand_in(&mut self, node: u8, writes: &[(&str, Version)], is_last: bool) -> bool {
        let writes = writes.iter().map(|(key, v)| (key.to_string(), v.clone())).collect();
        self.step(SwitchCommand::HandIn { id: self.0.routing.era, node: id(node), writes, is_last })
    }

    /// Goes ahead without node 3.
    fn force(&mut self, target: Mode, writes: &[(&str, Version)]) {
        assert!(self.begin(target, &[3], true));
        assert!(self.hand_in(1, writes, true) && self.hand_in(2, &[], true));
    }

    /// Node 3 comes back with its own writes, and has by now heard of the others'.
    fn take_back(&mut self, own: &[(&str, Version)], others: &[(&str, Version)]) {
        let mut index = Index::default();
        index.follow(&self.0);
        own.iter().for_each(|(key, v)| _ = index.set(id(3), key, Some(v.clone())));
        others.iter().for_each(|(key, v)| _ = index.set(id(1), key, Some(v.clone())));
        let writes = index.late_writes(id(3), &self.0.switches.stragglers[&id(3)]);
        let garbage = index.garbage(id(3), &self.0, true);
        assert!(writes.iter().all(|(key, ..)| !garbage.contains(key)), "dropped before hand-in");
        let era = self.0.routing.era;
        assert!(self.step(SwitchCommand::Late { node: id(3), era, writes, is_last: true }));
        assert!(self.0.switches.stragglers.is_empty());
    }

    fn put(&mut self, key: &str, value: &'static str) -> bool {
        let (key, value) = (key.to_owned(), Some(value.into()));
        self.apply(KeyCommand::Write { key, value, condition: Condition::Always }).is_ok()
    }

    fn values(&self) -> Vec<String> {
        let line = |(key, value): (_, &Bytes)| format!("{key}={}", value.escape_ascii());
        self.0.values.iter().map(line).collect()
    }
}

fn conflict(key: &str, value: &'static str) -> Conflict {
    Conflict { node: "n3".into(), key: key.into(), value: Some(value.into()) }
}

#[test]
fn a_key_is_strong_by_mode_or_by_prefix() {
    let mode = mode(&["a/b"]);
    for (text, is_strong, touches) in
        [("strong/x", true, true), ("a/bc", true, true), ("a/", false, true), ("a/c", false, false)]
    {
        assert_eq!((mode.is_strong_key(text), mode.touches(text)), (is_strong, touches), "{text}");
        assert!(strong().is_strong_key(text));
    }
}

#[test]
fn the_record_of_past_switches_is_bounded_and_a_wider_prefix_makes_room() {
    let mut routing = Routing::default();
    for number in 0..PREFIXES_MAX {
        let next = mode(&[&format!("a/{number}/")]);
        assert!(routing.has_room_for(&next));
        routing.change_to(next);
    }
    assert!(!routing.has_room_for(&mode(&["b/"])));
    assert!(routing.has_room_for(&mode(&["a/"])), "the error tells the operator to do this");
    routing.change_to(mode(&["a/"]));
    assert!(routing.has_room_for(&mode(&["b/"])));
}

#[test]
fn the_last_hand_in_imports_the_winners_and_flips_the_mode() {
    let mut quorum = Quorum::default();
    assert!(quorum.begin(mode(&["a/"]), &[], false));
    assert!(!quorum.begin(strong(), &[], false), "one switch at a time");
    assert!(quorum.0.switches.freezes("a/1") && !quorum.0.switches.freezes("b/1"));
    quorum.hand_in(1, &[("a/1", version(0, 2, 1, "new")), ("a/2", version(0, 1, 1, "old"))], true);
    quorum.hand_in(2, &[("a/1", version(0, 1, 2, "old")), ("b/1", version(0, 1, 2, "x"))], true);
    quorum.hand_in(2, &[], true);
    quorum.hand_in(3, &[("a/2", version(0, 2, 3, ""))], false);
    assert!(quorum.values().is_empty() && !quorum.put("a/3", "early"));
    quorum.hand_in(3, &[], true);
    assert!(quorum.put("a/3", "strong") && quorum.0.switches.stragglers.is_empty());
    assert_eq!(quorum.values(), ["a/1=new", "a/3=strong"]);
}

#[test]
fn a_stalled_switch_is_abandoned_unless_it_is_forced() {
    let mut quorum = Quorum::default();
    for (is_forced, key) in [(false, "a/1"), (true, "a/2")] {
        quorum.begin(strong(), &[], is_forced);
        quorum.hand_in(1, &[(key, version(0, 1, 1, "x"))], true);
        assert!(!quorum.step(SwitchCommand::GiveUp { id: 7 }));
        assert!(quorum.step(SwitchCommand::GiveUp { id: 0 }));
        assert!(!quorum.hand_in(2, &[], true));
        assert_eq!(quorum.0.routing.mode.is_strong, is_forced);
    }
    assert_eq!(quorum.values(), ["a/2=x"]);
    assert!(quorum.0.switches.stragglers.keys().eq(&[id(2), id(3)]));
}

#[test]
fn a_late_write_is_applied_unless_it_had_lost_and_reported_if_the_key_was_written_since() {
    let mut quorum = Quorum::default();
    let known = ["beats", "deletes", "loses"].map(|key| (key, version(0, 5, 1, "known")));
    quorum.force(strong(), &known);
    assert!(quorum.put("written", "since") && quorum.put("same", "late"));
    let late = |key, count| (key, version(0, count, 3, "late"));
    let deletion = ("deletes", version(0, 6, 3, ""));
    let own = [late("beats", 6), late("loses", 4), late("new", 1), late("written", 9), deletion];
    quorum.take_back(&[&own[..], &[late("same", 1)]].concat(), &[]);
    let expected = ["beats=late", "loses=known", "new=late", "same=late", "written=since"];
    assert_eq!(quorum.values(), expected);
    assert_eq!(quorum.0.switches.conflicts, [conflict("written", "late")]);
}

#[test]
fn a_straggler_that_misses_several_switches_loses_no_write_in_silence() {
    let mut quorum = Quorum::default();
    quorum.force(mode(&["a/", "b/"]), &[]);
    assert!(quorum.begin(mode(&[]), &[3], false), "going back waits for nobody");
    quorum.force(mode(&["a/"]), &[("a/1", version(2, 1, 1, "imported"))]);
    let stale = SwitchCommand::Late { node: id(3), era: 1, writes: Vec::new(), is_last: true };
    assert!(!quorum.step(stale));
    let own = ["a/1", "a/2", "b/1", "b/2", "c"].map(|key| (key, version(0, 9, 3, "late")));
    quorum.take_back(&own, &[("b/1", version(2, 1, 1, "eventual"))]);
    // The key `c` was never strong, so its write counts as it is.
    assert_eq!(quorum.values(), ["a/1=imported", "a/2=late", "b/2=late"]);
    assert_eq!(quorum.0.switches.conflicts, [conflict("a/1", "late"), conflict("b/1", "late")]);
}

#[test]
fn a_deletion_is_kept_while_it_hides_anything() {
    let (mut index, mut keyspace) = (Index::default(), Keyspace::default());
    for key in ["alone", "over-a-peer", "over-strong"] {
        index.set(id(1), key, Some(version(0, 2, 1, "")));
    }
    index.set(id(2), "over-a-peer", Some(version(0, 1, 2, "old")));
    keyspace.set("over-strong".into(), Some("old".into()));
    assert_eq!(index.garbage(id(1), &keyspace, true), ["alone"]);
    assert_eq!(index.garbage(id(1), &keyspace, false), [""; 0]);
    assert_eq!(index.garbage(id(2), &keyspace, false), ["over-a-peer"]);
}

#[test]
fn of_the_nodes_that_adopt_a_write_exactly_one_keeps_it() {
    let (mut index, mut roster, write) = (Index::default(), roster_of(3), version(0, 1, 3, "x"));
    index.set(id(3), "a/1", Some(write.clone()));
    assert!(!index.is_held_for(id(1), "a/1", &write, &roster));
    roster.remove(id(3), Position::default());
    assert!(index.is_held_for(id(1), "a/1", &write, &roster));
    for node in [id(2), id(1)] {
        assert_eq!(index.orphans(id(3), node), [("a/1".into(), write.clone())]);
        index.set(node, "a/1", Some(write.clone()));
        assert_eq!(index.orphans(id(3), node), []);
    }
    index.set(id(3), "a/1", None);
    let dropped = [1, 2].map(|node| index.garbage(id(node), &Keyspace::default(), true).len());
    assert_eq!(dropped, [0, 1]);
}

type Write = (u8, &'static str, Version);

/// At most one write by each node to each key, in any order.
fn writes() -> impl Strategy<Value = Vec<Write>> {
    let place = (1..=3u8, prop::sample::select(&KEYS[..]));
    let writes = prop::collection::btree_map(place, (0..4u64, "[xyz]{0,3}"), 0..15);
    let write = |((node, key), (count, value)): (_, (_, String))| {
        (node, key, version(0, count, node, &value))
    };
    writes.prop_map(move |writes| Vec::from_iter(writes.into_iter().map(write))).prop_shuffle()
}

fn winners(writes: &[Write]) -> BTreeMap<String, Bytes> {
    let winner = |key: &str| {
        let best =
            writes.iter().filter(|write| write.1 == key).max_by_key(|write| write.2.stamp)?;
        Some((key.to_owned(), best.2.value.clone()?))
    };
    KEYS.into_iter().filter_map(winner).collect()
}

fn shown(index: &Index) -> BTreeMap<String, Bytes> {
    index.live_under("").filter_map(|(key, v)| Some((key.clone(), v.value.clone()?))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn merging_in_any_order_and_dropping_garbage_keep_the_winners(writes in writes()) {
        let (mut index, expected) = (Index::default(), winners(&writes));
        for (node, key, version) in writes.iter().chain(&writes) {
            index.set(id(*node), key, Some(version.clone()));
        }
        for node in [1, 2, 3, 1, 2, 3].map(id) {
            prop_assert_eq!(&shown(&index), &expected);
            for key in index.garbage(node, &Keyspace::default(), true) {
                index.set(node, &key, None);
            }
        }
        prop_assert_eq!((&shown(&index), index.len()), (&expected, expected.len()));
        let size = expected.iter().map(|(key, value)| Quota::of(key, Some(value)));
        let counted = index.usage.by_prefix.values().copied().reduce(Quota::plus);
        prop_assert_eq!(counted, size.reduce(Quota::plus));
    }

    #[test]
    fn a_switch_ends_with_the_winners_whether_or_not_a_node_is_late(
        writes in writes(),
        is_late: bool,
    ) {
        let mut quorum = Quorum::default();
        let (late, prompt): (Vec<_>, Vec<_>) = writes.iter().partition(|w| is_late && w.0 == 3);
        quorum.begin(strong(), if is_late { &[3] } else { &[] }, is_late);
        for (node, key, version) in prompt {
            quorum.hand_in(*node, &[(key, version.clone())], false);
        }
        (1..=3).for_each(|node| _ = quorum.hand_in(node, &[], true));
        if is_late {
            quorum.take_back(&Vec::from_iter(late.iter().map(|w| (w.1, w.2.clone()))), &[]);
        }
        prop_assert_eq!(quorum.0.values, winners(&writes));
        prop_assert!(quorum.0.switches.conflicts.is_empty());
    }

    #[test]
    fn a_write_counts_only_if_its_key_has_not_been_strong_since(
        prefixes in prop::collection::vec(
            prop::sample::subsequence(&["", "a/", "a/b/", "b/"][..], 0..3),
            0..8,
        ),
    ) {
        let (mut routing, mut modes) = (Routing::default(), vec![Mode::default()]);
        for prefixes in prefixes {
            routing.change_to(mode(&prefixes));
            modes.push(mode(&prefixes));
        }
        for (era, key) in (0..modes.len()).flat_map(|era| KEYS.map(|key| (era, key))) {
            if !modes[era].is_strong_key(key) {
                let has_been_strong = modes[era..].iter().any(|mode| mode.is_strong_key(key));
                let stamp = version(era as u64, 0, 1, "").stamp;
                prop_assert_eq!(routing.is_live(key, stamp), !has_been_strong, "{} {}", key, era);
            }
        }
    }
}

#[test]
fn a_forced_switch_imports_a_copy_only_if_its_writer_is_missing() {
    let mut quorum = Quorum::default();
    let copies = [("forgotten", version(0, 1, 2, "x")), ("kept", version(0, 1, 3, "y"))];
    quorum.force(strong(), &copies);
    assert_eq!(quorum.values(), ["kept=y"]);
}

#[test]
fn a_write_that_may_have_been_handed_in_is_kept_until_the_switch_ends() {
    let (mut index, mut quorum) = (Index::default(), Quorum::default());
    for key in ["a/1", "b/1"] {
        index.set(id(1), key, Some(version(0, 1, 1, "x")));
        index.set(id(2), key, Some(version(0, 2, 2, "")));
    }
    assert!(quorum.begin(mode(&["a/"]), &[], false));
    assert_eq!(index.garbage(id(1), &quorum.0, true), ["b/1"]);
}
