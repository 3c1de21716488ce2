//! A PLC that takes only so much.

use plantmesh_tests::wait_until;
use serde_json::json;

use super::{Bench, assert_has};

/// Field case 18.
#[test]
fn nodes_that_start_together_share_a_limit_on_items_in_flight() {
    let mut bench = Bench::of(&["a", "b", "c"]);
    bench.plc.set(json!({"items_in_flight_max": 70, "stated_items_per_call": 200}));
    bench.plc.set(json!({"has_slow_types": true}));
    bench.plc.switch_on();
    bench.deploy_cleanly(299, "");
    wait_until("each node's question about types", || bench.plc.figure("browsed") == 3);
    assert!(bench.plc.figure("BadTooManyOperations") >= 6);
    let figures = ["items", "CreateSession", "items_per_call_peak", "requests_outstanding_peak"];
    assert_eq!(figures.map(|name| bench.plc.figure(name)), [900, 3, 200, 1]);

    // Another node's findings reach the one that was asked.
    bench.plc.set(json!({"missing": ["T7"], "has_slow_types": false}));
    let sources = bench.deploy(9, "");
    assert_has(sources[0]["warnings"][0].as_str().unwrap(), &["on a, b, c", "9 of 10", "T7"]);
}

/// Field case 19.
#[test]
fn a_capped_plc_never_yields_a_clean_deployment() {
    let mut bench = Bench::new();
    bench.plc.set(json!({"items_per_subscription_max": 20, "items_max": 50}));
    bench.plc.switch_on();
    let sources = bench.deploy(79, "");
    let counts = ["tags_accepted", "tags_requested"].map(|name| &sources[0]["nodes"]["a"][name]);
    assert_eq!(counts, [50, 80]);
    assert_eq!(sources[0]["bad_tags"].as_array().unwrap().len(), 30);
    assert_eq!(sources[0]["bad_tags"][0]["reason"], "BadTooManyMonitoredItems");
    let again = bench.node().plantmesh(&["deploy", &bench.plant_file(79, "")]);
    assert_has(again.success(), &["No changes", "1 source is not fully read: press"]);
    assert_has(&again.stderr, &["50 of 80 tags", "and 10 more", "at its limit"]);
    assert_has(&bench.status_text(), &["50 of 80"]);

    bench.plc.set(json!({"items_max": 80}));
    bench.wait_until_all_are_read();
    assert_eq!(["CreateSession", "subscriptions"].map(|name| bench.plc.figure(name)), [1, 4]);

    // Later subscriptions take their items without complaint, and stay empty.
    bench.plc.set(json!({"items_max": 1000, "live_subscriptions_max": 1}));
    let sources = bench.deploy(29, "");
    assert_has(sources[0]["warnings"][0].as_str().unwrap(), &["20 of 30", "sends no value"]);
}

#[test]
fn a_changed_source_takes_its_own_place_on_a_full_plc() {
    let mut bench = Bench::new();
    // While it is published, the old source is read until the new one is ready.
    let _subscriber = bench.subscriber();
    bench.plc.set(json!({"items_max": 10}));
    bench.plc.switch_on();
    bench.deploy_cleanly(8, "");
    bench.deploy_cleanly(9, "");
    assert!(bench.plc.figure("BadTooManyMonitoredItems") > 0);
    bench.plc.set(json!({"sessions_max": 1}));
    bench.deploy_cleanly(7, "");
    assert!(bench.plc.figure("BadTooManySessions") > 0);
}
