//! `plantmesh demo`.

use std::fs::File;

use plantmesh_tests::{Machine, Signal, wait_until};
use serde_json::Value;

#[test]
fn the_demo_shows_values_a_kill_and_the_takeover_with_its_gap() {
    let machine = Machine::loopback();
    let mut demo = machine.start_plantmesh("demo", &["demo", "--json"]);
    wait_until("a takeover, and the killed node's return", || {
        demo.assert_running();
        demo.log().contains("starts again")
    });
    demo.signal(Signal::INT);
    let output = demo.finish();
    output.success();

    let summary: Value = output.json();
    let takeover = &summary["takeovers"][0];
    assert_ne!(takeover["from"], takeover["to"], "{summary}");
    assert_eq!(summary["out_of_sequence"], 0, "{summary}");
    let gap_ms = takeover["gap_ms"].as_f64().unwrap();
    assert!(gap_ms > 0.0, "{summary}");

    let (before, after) = output.stderr.split_once("the active publisher").expect("no kill");
    assert!(after.contains(&format!("gap of {gap_ms:.0} ms")), "{after}");
    assert!(last_count(after) > last_count(before), "no values flow:\n{}", output.stderr);

    wait_until("the demo to remove its files", || {
        machine.scratch.path().read_dir().unwrap().next().is_none()
    });
}

#[test]
fn a_demo_that_is_too_short_for_a_takeover_ends_by_itself_and_says_so() {
    let output = Machine::loopback().plantmesh(&["demo", "--for", "100ms"]);
    output.assert_refused(&["before any takeover", "--for"]);
}

#[test]
fn nothing_outlives_a_demo_that_is_killed() {
    let machine = Machine::loopback();
    let mut demo = machine.start_plantmesh("demo", &["demo", "--json"]);
    wait_until("the nodes to run", || {
        demo.assert_running();
        demo.log().contains("In another terminal")
    });
    let mut entries = machine.scratch.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let dir = entries.find(|path| path.is_dir()).unwrap();
    let locks = ["a", "b", "c"].map(|node| File::open(dir.join(node).join("lock")).unwrap());
    let running = || locks.iter().filter(|lock| lock.try_lock().is_err()).count();
    assert!(running() >= 2);

    demo.signal(Signal::KILL);
    wait_until("the nodes to end and their files to go", || running() == 0 && !dir.exists());
}

/// A row of values ends in its sequence number, count, force and a bar.
fn last_count(screen: &str) -> u64 {
    let count = |row: &str| {
        let mut numbers = row.split_whitespace().filter_map(|cell| cell.parse::<u64>().ok());
        numbers.nth(1).filter(|_| row.contains("● active"))
    };
    screen.lines().rev().find_map(count).unwrap_or_else(|| panic!("no values in:\n{screen}"))
}
