//! The model check passes the lease protocol, and fails it without any one of its five rules.
//! Run with `--release --features planted-bugs`.

#![cfg(feature = "planted-bugs")]

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

fn model(arguments: &[&str]) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_plantmesh-sim"));
    let output = command.arg("model").args(arguments).output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

fn model_json(arguments: &[&str]) -> (Option<i32>, Value) {
    let (code, text) = model(&[arguments, &["--json"]].concat());
    (code, serde_json::from_str(&text).unwrap())
}

/// The whole check fails, with a short story that has these parts in this order.
fn assert_caught(bug: &str, parts: &[&str]) {
    // With one thread the story is always the same.
    let (code, text) = model(&["--plant-bug", bug, "--threads", "1"]);
    assert_eq!(code, Some(1), "{text}");
    let (_, story) = text.split_once("broken: ").expect(&text);
    assert!(story.lines().count() <= 30, "{story}");
    let mut rest = story;
    for part in parts.iter().chain(&["Now A acts under token 1", "Not safe"]) {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in: {story}")).1;
    }
}

#[test]
fn the_protocol_is_safe_and_every_situation_is_reached() {
    let (code, outcome) = model_json(&[]);
    assert_eq!((code, &outcome["verdict"]), (Some(0), &"safe".into()), "{outcome:#}");
    let scopes = outcome["scopes"].as_array().unwrap();
    let reached = scopes.iter().flat_map(|scope| scope["reached"].as_array().unwrap());
    let expected = [
        "a takeover",
        "a takeover after a voter restart",
        "a takeover back again",
        "a renewal that keeps the token",
        "a renewal onto new voters",
    ];
    assert_eq!(reached.map(|it| it.as_str().unwrap()).collect::<BTreeSet<_>>(), expected.into());
}

/// Whichever world is met first stands for its state. If merged worlds had different futures, the
/// count would depend on the order of the search.
#[test]
fn the_states_do_not_depend_on_the_order_of_the_search() {
    for scope in ["network", "renewal"] {
        let states = |threads| {
            model_json(&["--scope", scope, "--threads", threads]).1["states"].as_u64().unwrap()
        };
        assert_eq!(states("1"), states("4"), "{scope}");
    }
}

#[test]
fn rule_1_a_lapse_is_final() {
    assert_caught("lapse-not-final", &["A stops acting", "A acts under token 1."]);
}

#[test]
fn rule_2_a_renewal_needs_support_for_both_epochs() {
    let parts = ["the change to voters", "commits the renewal of A1 as A2", "takeover from A2"];
    assert_caught("renewal-on-old-support", &parts);
}

#[test]
fn rule_3_booting_counts_as_promising() {
    assert_caught("boot-forgets-promises", &["restarts", "never promised", "takeover from A1"]);
}

#[test]
fn rule_4_the_round_trip_counts() {
    let parts = ["300 ms  Voter", "query of 200 ms", "ran out 50 ms ago", "takeover from A1"];
    assert_caught("round-trip-ignored", &parts);
}

#[test]
fn rule_5_only_the_lapsed_epoch_is_revoked() {
    assert_caught("revokes-any-epoch", &["commits the renewal of A1 as A2", "takeover from A1"]);
}

#[test]
fn json_carries_the_counterexample() {
    let (code, outcome) = model_json(&["--plant-bug", "boot-forgets-promises"]);
    assert_eq!((code, &outcome["verdict"]), (Some(1), &"counterexample".into()));
    let story = outcome["scopes"][0]["counterexample"]["story"].to_string();
    assert!(story.contains("restarts"), "{outcome:#}");
}
