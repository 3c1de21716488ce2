//! Every redundancy mode, with message security and a subscriber.

use serde_json::Value;

use crate::{Desk, count, play};

#[track_caller]
fn assert_all_counted(run: &Value, member: &str, names: &[&str]) {
    for name in names {
        assert!(count(&run[member][name]) > 0, "no {name}: {run}");
    }
}

#[test]
fn p2_holds_in_every_mode_across_wrap_key_rotation_and_takeover() {
    for (mode, lease) in
        [("hot", "group"), ("warm", "connection"), ("cold", "instance"), ("none", "group")]
    {
        // In mode none the numbers restart with the node, so only one that stays up wraps.
        let run = play(&format!(
            "duration = '70s'\ninterval = '1ms'\nredundancy = '{mode}'\nlease = '{lease}'
            security = 'sign-and-encrypt'\nevent = [
                {{ at = '7s', crash = 'a', for = '2s' }},
                {{ at = '15s', pause = 'active', before-send = true, for = '2s' }},
                {{ at = '24s', invalidate-keys = 'b' }},
                {{ at = '24s', power-off = 'b', for = '2s' }},
                {{ at = '30s', invalidate-keys = 'c' }},
                {{ at = '40s', stop = 'a', for = '2s' }},
            ]"
        ));
        assert_all_counted(&run, "fired", &["sequence-wrap", "key-rotation", "key-invalidation"]);
        assert_all_counted(&run, "checks", &["P2", "keys", "metadata"]);
        assert_eq!(count(&run["takeovers"]) > 0, mode != "none", "{run}");
    }
}

#[test]
fn forged_input_is_counted_and_a_successor_dispatches_what_was_left() {
    let run = play(
        "duration = '40s'\nlease = 'instance'\nsecurity = 'sign'\nsubscriber = true\nevent = [
            { at = '1s', tamper = 'all' },
            { at = '5s', dispatch-outage = 'all', for = '3s' },
            { at = '7s', crash = 'active', for = '2s' },
            { at = '15s', input-outage = 'active', for = '6s' },
        ]",
    );
    assert_all_counted(&run, "fired", &["tampering", "dispatch-outage", "input-outage"]);
    assert_all_counted(&run, "checks", &["forgery", "dispatch"]);
    assert!(count(&run["takeovers"]) > 0, "{run}");
}

#[test]
fn deployments_change_the_lease_the_security_and_the_fields_of_a_running_stream() {
    let run = play(
        "duration = '30s'\nlease = 'connection'\nevent = [
            { at = '2s', deploy = 'a', change = 'lease' },
            { at = '6s', deploy = 'b', change = 'security' },
            { at = '10s', deploy = 'c', change = 'fields' },
            { at = '14s', crash = 'active', for = '2s' },
        ]",
    );
    let outcomes = run["deployments"].as_array().unwrap().iter().map(|it| &it["outcome"]);
    assert_eq!(Vec::from_iter(outcomes), ["sealed"; 4]);
    assert_all_counted(&run, "checks", &["P1", "metadata"]);
}

#[test]
fn the_example_of_every_pubsub_setting_runs() {
    let plant = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/pubsub.toml");
    let run = Desk::new().sim(&["run", crate::EXAMPLE, "--plant", plant, "--json"]).json(0);
    assert_all_counted(&run, "checks", &["P2", "metadata", "dispatch"]);
}
