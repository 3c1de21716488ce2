//! What takes a long life to show, and the store's faults one at a time.

use serde_json::Value;

use crate::{count, play};

pub fn play_events(head: &str, events: impl IntoIterator<Item = String>) -> Value {
    let events: Vec<_> = events.into_iter().map(|event| format!("{{ {event} }},\n")).collect();
    play(&format!("{head}\nevent = [\n{}]", events.concat()))
}

#[track_caller]
pub fn assert_checked(run: &Value, promises: &[&str]) {
    for promise in promises {
        assert!(count(&run["checks"][promise]) > 0, "{promise} was not put to the test: {run}");
    }
}

#[test]
fn a_thousand_restarts_with_the_clock_going_back_leave_bounded_state() {
    let restart = |n| {
        let at = 2 * n;
        [
            format!("at = '{at}s', crash = 'c', for = '500ms'"),
            format!("at = '{at}s', clock-jump = 'c', by = '-1h'"),
        ]
    };
    let run = play_events("duration = '2080s'", (1..=1000).flat_map(restart));
    assert_eq!(count(&run["fired"]["crash"]), 1000);
    assert_checked(&run, &["P9", "P5", "P6"]);
}

/// Four a day, and with each one every node's heartbeat changes too.
#[test]
fn a_year_of_deployments_leaves_bounded_state() {
    let deploy = |n: usize| format!("at = '{n}s', deploy = '{}'", ["a", "b", "c"][n % 3]);
    let run = play_events("duration = '1500s'", (1..=1460).map(deploy));
    assert_eq!(count(&run["fired"]["deployment"]), 1460);
    assert_checked(&run, &["P9", "P6"]);
}

#[test]
fn refused_deployments_do_not_push_out_the_revision_that_runs() {
    let refused = (1..=45).map(|n| format!("at = '{n}s', deploy = 'a', change = 'refused'"));
    let events = refused.chain(
        [
            "at = '47s', join = 'd'",
            "at = '52s', drain = 'a'",
            "at = '52s', drain = 'b'",
            "at = '52s', drain = 'c'",
        ]
        .map(String::from),
    );
    let run = play_events("duration = '70s'", events);
    assert_checked(&run, &["P6"]);
    assert!(count(&run["takeovers"]) > 0, "only the newcomer is left to publish: {run}");
}

#[test]
fn syncs_that_stall_for_ten_seconds_neither_move_nor_interrupt_the_stream() {
    for nodes in ["all", "active", "leader"] {
        let stall = format!("at = '5s', slow-disk = '{nodes}', sync = '10s', for = '2m'");
        let run = play_events("duration = '150s'", [stall]);
        assert_checked(&run, &["P3", "P4", "P5"]);
        assert_eq!((count(&run["takeovers"]), count(&run["checks"]["liveness"])), (0, 0), "{run}");
    }
}

#[test]
fn each_operation_takes_effect_and_every_promise_holds() {
    for (action, kinds, promise) in [
        ("switch = 'a', mode = 'strong'", &["mode-switch"][..], "P5"),
        ("switch = 'b', mode = 'strong-prefix', force = true", &["mode-switch"], "P5"),
        ("drain = 'active', for = '3s'", &["drain"], "P2"),
        ("remove = 'leader'", &["removal", "voter-change"], "secrets"),
        ("wipe = 'leader'", &["wiped-disk", "join", "voter-change"], "P5"),
        ("old-image = 'leader'", &["old-image", "join"], "quarantine"),
        ("second-copy = 'active'", &["second-copy"], "quarantine"),
        ("join = 'w', witness = true", &["join", "voter-change"], "P5"),
        ("crash = 'leader'", &["voter-change"], "P4"),
        ("garble = 'all'", &["garbling"], "P5"),
    ] {
        let run = play_events("nodes = 4\nduration = '40s'", [format!("at = '1s', {action}")]);
        for kind in kinds {
            assert!(count(&run["fired"][kind]) > 0, "{action} did not fire {kind}: {run}");
        }
        assert_checked(&run, &[promise]);
    }
}
