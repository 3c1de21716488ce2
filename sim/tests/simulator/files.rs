//! Scenario files, right and wrong.

use std::time::Duration;

use plantmesh_sim::draw;
use plantmesh_sim::scenario::{Action, FILE_BYTES_MAX, read, write};

use crate::{Desk, EXAMPLE};

#[test]
fn a_drawn_scenario_reads_back_the_same() {
    for seed in (0..3000).chain([u64::MAX]) {
        let scenario = draw(seed, (seed % 100 == 0).then_some(100));
        let text = write(&scenario);
        assert_eq!(read(&text, None), Ok(scenario), "{text}");
    }
}

#[test]
fn what_is_never_drawn_reads_back_the_same() {
    let text = r#"
        nodes = ["ofen-süd", "7"]
        duration = "86399123456789ns"
        network = { loss = 1e-7 }
        event = [
          { at = "4s", crash = "late" },
          { at = "3s", join = "late" },
          { at = "2s", power-on = ["7", "leader"] },
          { at = "2s", heal = true },
          { at = "1s", network = {} },
          { at = "0s", plc-outage = "all", source = "press" },
        ]"#;
    let scenario = read(text, None).unwrap();
    let times: Vec<_> = scenario.events.iter().map(|event| event.at).collect();
    assert_eq!(times, [0, 1, 2, 2, 3, 4].map(Duration::from_secs));
    assert_eq!(scenario.events[1].action, Action::Network(scenario.network));
    assert_eq!(scenario.events[3].action, Action::Heal);
    assert_eq!(read(&write(&scenario), None), Ok(scenario));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let clean = std::fs::read_to_string(EXAMPLE).unwrap();
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n").replace(r#""all""#, r#""All""#));
    assert_eq!(read(&saved, None).unwrap(), read(&clean, None).unwrap());
}

/// The mistake is on the last line of `text`, and is the only one.
#[track_caller]
fn assert_refused(text: &str, words: &str) {
    let desk = Desk::new();
    desk.write("wrong.toml", text);
    let said = desk.sim(&["run", "wrong.toml"]).expect(1).err;
    let place = format!("wrong.toml:{}:", text.lines().count().max(1));
    for expected in [&place, words, "cure: ", "has 1 error"] {
        assert!(said.contains(expected), "{expected:?} is not in:\n{said}");
    }
}

#[test]
fn a_wrong_setting_gives_its_line() {
    assert_refused("", "is empty");
    for (line, words) in [
        ("durration = '5s'", "did you mean `duration`?"),
        ("duration = 60", "needs a duration"),
        ("duration = '25h'", "too long"),
        ("duration = '5s", "not TOML"),
        ("interval = '0s'", "too short"),
        ("timing = 'quick'", "standard, fast or relaxed"),
        ("nodes = 0", "1 to 100"),
        ("nodes = 101", "1 to 100"),
        ("nodes = 'a'", "a count or a list"),
        ("nodes = ['a', 'a']", "two nodes are named `a`"),
        ("nodes = ['Leader']", "for a role"),
        ("nodes = ['line 1']", "cannot name a node"),
        ("[network]\nloss = 5", "from 0 to 1"),
        ("[network]\nloss = nan", "from 0 to 1"),
        ("[network]\nloss = '5%'", "0.02 is 2%"),
        ("[[event]]\ncrash = 'a'\nat = '61s'", "after the end"),
        ("event = [{ crash = 'a' }]", "needs `at`"),
        ("event = [{ at = '1s' }]", "does nothing"),
        ("nodes = 100\nevent = [{ at = '1s', join = 'z2' }]", "more than 100 nodes"),
    ] {
        assert_refused(&format!("seed = 1\n{line}"), words);
    }
}

#[test]
fn a_wrong_event_gives_its_line() {
    for (lines, words) in [
        ("isolat = 'a'", "did you mean `isolate`?"),
        ("crash = 'activ'", "did you mean `active`?"),
        ("crash = 'd'", "no node is named `d`"),
        ("crash = []", "lists 0 nodes"),
        ("stop = 'a'\ncrash = 'b'", "both"),
        ("crash = 'a'\ntear = true", "belongs to `power-off`"),
        ("pause = 'a'\nbefore-send = 'yes'", "true or false"),
        ("heal = true\nfor = '1s'", "takes no time"),
        ("heal = false", "heal = true"),
        ("cut = 'a'", "needs `to`"),
        ("bridge = 'all'", "takes one node"),
        ("drift = 'a'\nrate = 0.6", "from -0.5 to 0.5"),
        ("clock-jump = 'a'\nby = '-1500ms'", "whole seconds"),
        ("plc-outage = 'a'\nsource = 'pres'", "the nearest is `press`"),
        ("deploy = 'a'\nchange = 'tags'", "move-writers"),
        ("repair = 'some'", "majority, all"),
        ("join = 'a'", "two nodes"),
        ("join = 'd'\n[[event]]\nat = '1s'\ncrash = 'd'", "joins only at 5s"),
    ] {
        assert_refused(&format!("[[event]]\nat = '5s'\n{lines}"), words);
    }
}

#[test]
fn all_mistakes_come_at_once() {
    let text = "node = 3\n[network]\nloss = 2\n[[event]]\nat = 'soon'\ndrift = 'a'\nrate = 1\n";
    let lines: Vec<_> = read(text, None).unwrap_err().errors.iter().map(|it| it.line).collect();
    assert_eq!(lines, [1, 3, 5, 7]);
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let events = |count| "[[event]]\nat = '1s'\nheal = true\n".repeat(count);
    assert_eq!(read(&events(10_000), None).unwrap().events.len(), 10_000);
    let desk = Desk::new();
    for (bytes, words) in [
        (events(10_001).into_bytes(), "more than 10000 events"),
        (vec![b'#'; FILE_BYTES_MAX + 1], "larger than 1 MiB"),
        (b"\xff\xfes\0".to_vec(), "not UTF-8"),
    ] {
        desk.write("wrong.toml", bytes);
        let said = desk.sim(&["run", "wrong.toml"]).expect(1).err;
        assert!(said.contains(words), "{said}");
    }
}
