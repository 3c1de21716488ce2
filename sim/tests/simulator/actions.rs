//! Each action of a scenario file takes effect.

use serde_json::Value;

use crate::{count, play};

fn play_events(events: &[&str]) -> Value {
    let events: Vec<_> = events.iter().map(|event| format!("{{ {event} }}")).collect();
    play(&format!("duration = '12s'\nevent = [{}]", events.join(", ")))
}

#[test]
fn each_fault_fires() {
    for (action, kinds) in [
        ("isolate = 'active'", &["partition"][..]),
        ("cut = 'leader', to = 'all'", &["one-way-partition"]),
        ("bridge = 'b'", &["bridged-partition"]),
        ("network = { loss = 0.1 }", &["bad-network", "loss"]),
        ("network = { latency = '300ms' }", &["bad-network", "delay"]),
        ("network = { duplication = 1 }", &["bad-network", "duplication"]),
        ("network = { reordering = 0.5 }", &["bad-network", "reordering"]),
        ("crash = 'standby'", &["crash"]),
        ("stop = 'active'", &["stop"]),
        ("power-off = ['a', 'b']", &["power-loss"]),
        ("pause = 'active'", &["pause"]),
        ("pause = 'active', before-send = true", &["pause-before-send"]),
        ("slow-disk = 'all', sync = '1s'", &["slow-disk"]),
        ("full-disk = 'leader'", &["full-disk"]),
        ("drift = 'a', rate = -0.02", &["clock-drift"]),
        ("clock-jump = 'all', by = '-1h'", &["clock-jump"]),
        ("plc-outage = 'all', source = 'press', silent = true", &["plc-outage"]),
        ("output-outage = 'active'", &["output-outage"]),
        ("join = 'spare'", &["join"]),
        ("deploy = 'c', change = 'move-writers'", &["deployment"]),
    ] {
        let fired = &play_events(&[&format!("at = '1s', {action}")])["fired"];
        for kind in kinds {
            assert!(count(&fired[kind]) > 0, "{action} did not fire {kind}: {fired}");
        }
    }
}

/// It takes a write under way, which the slow disks and several tries make sure of.
#[test]
fn a_power_cut_tears_a_write() {
    let cut = |at| format!("at = '{at}s', power-off = 'all', tear = true, for = '500ms'");
    let slow = "at = '0s', slow-disk = 'all', sync = '50ms'";
    let run = play_events(&[slow, &cut(1), &cut(4), &cut(7), &cut(10)]);
    assert!(count(&run["fired"]["torn-write"]) > 0, "{run}");
}

/// While the fault lasts, nobody can take over from the node that crashes.
#[test]
fn each_cure_ends_its_fault() {
    let takeovers = |fault: &str, cure: &str| {
        let events = [fault, cure, "at = '7s', crash = 'active'"];
        let events: Vec<_> = events.into_iter().filter(|event| !event.is_empty()).collect();
        count(&play_events(&events)["takeovers"])
    };
    let (cut, off) = ("at = '1s', cut = 'all', to = 'all'", "at = '1s', power-off = 'all'");
    assert_eq!((takeovers(cut, ""), takeovers(off, "")), (0, 0));
    assert!(takeovers(cut, "at = '2s', heal = true") > 0);
    assert!(takeovers(off, "at = '2s', power-on = 'all'") > 0);
    assert!(takeovers(off, "at = '2s', repair = 'all'") > 0);
    assert!(takeovers(&format!("{off}, for = '1s'"), "") > 0);
}

#[test]
fn an_active_that_cannot_send_or_read_hands_over_once() {
    for fault in ["output-outage = 'active'", "plc-outage = 'active'"] {
        assert_eq!(count(&play_events(&[&format!("at = '1s', {fault}")])["takeovers"]), 1);
    }
    assert_eq!(
        count(&play_events(&["at = '1s', plc-outage = 'all', silent = true"])["takeovers"]),
        0
    );
}

#[test]
fn an_event_that_matches_no_node_is_named() {
    let run = play_events(&["at = '1s', crash = 'all'", "at = '2s', pause = 'leader'"]);
    assert_eq!(run["passed_over"], serde_json::json!([[2.0, "no node matched"]]));
    assert_eq!((count(&run["checks"]["P5"]), count(&run["checks"]["secrets"])), (0, 0));
}

#[test]
fn a_repaired_majority_publishes_again() {
    let off = "at = '1s', power-off = 'all'";
    let resumed = |events: &[&str]| count(&play_events(events)["checks"]["liveness"]);
    assert_eq!(resumed(&[off]), 0);
    assert!(resumed(&[off, "at = '2s', repair = 'majority'"]) > 0);
}
