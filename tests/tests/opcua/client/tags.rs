//! Tags that the PLC lacks, deadbands and queues.

use std::collections::BTreeSet;

use plantmesh_tests::{Subscriber, wait_for};
use serde_json::json;

use super::{Bench, assert_has, count_in, values_since, wall_ns};

#[test]
fn a_missing_or_vanished_tag_is_named_and_retried_and_holds_up_no_other() {
    let mut bench = Bench::new();
    let mut subscriber = bench.subscriber();
    let unreachable = bench.deploy(1, "");
    assert_has(unreachable[0]["warnings"][0].as_str().unwrap(), &["on a", "cannot reach"]);

    bench.plc.set(json!({"missing": ["T1"]}));
    bench.plc.switch_on();
    let sources = bench.deploy(3, "");
    assert_eq!(sources[0]["bad_tags"], json!([{"name": "T1", "reason": "BadNodeIdUnknown"}]));
    values_since(&mut subscriber, wall_ns());
    let (start, subscriptions) =
        (subscriber.catch_up().len(), bench.plc.figure("CreateSubscription"));

    let wait_for_bad = |bench: &Bench, names: &[&str]| {
        bench.wait_for_source("the bad tags", |source| {
            source.bad_tags.iter().map(|tag| &tag.name).eq(names)
        })
    };
    bench.plc.set(json!({"missing": ["T2"]}));
    wait_for_bad(&bench, &["T2"]);
    bench.plc.set(json!({"missing": ["T0", "T2"], "tells_of_missing": false}));
    wait_for_bad(&bench, &["T0", "T2"]);
    assert_has(&bench.status_text(), &["2 of 4", "T0 (BadNodeIdUnknown), T2"]);
    subscriber.wait_for("a Bad T0", |message| message.fields().nth(1).unwrap().is_bad());

    bench.plc.set(json!({"missing": []}));
    bench.wait_until_all_are_read();
    values_since(&mut subscriber, wall_ns());
    assert!(subscriber.messages()[start..].iter().all(|message| count_in(message).is_some()));
    let figures = ["CreateSubscription", "items"].map(|name| bench.plc.figure(name));
    assert_eq!(figures, [subscriptions, 4]);
}

/// The next three counts that the stream shows.
fn next_counts(subscriber: &mut Subscriber) -> Vec<u64> {
    let first = count_in(&values_since(subscriber, wall_ns()));
    wait_for("three counts", || {
        let counts = subscriber.messages().iter().map(count_in).filter(|count| *count >= first);
        Some(Vec::from_iter(BTreeSet::from_iter(counts.flatten()))).filter(|all| all.len() >= 3)
    })
}

#[test]
fn a_deadband_is_applied_or_done_without_and_a_queue_overflow_is_counted() {
    let mut bench = Bench::new();
    let mut subscriber = bench.subscriber();
    bench.plc.switch_on();
    bench.deploy_cleanly(1, "deadband = 9.5");
    let counts = next_counts(&mut subscriber);
    assert!(counts.windows(2).all(|pair| pair[1] - pair[0] >= 10), "{counts:?}");
    assert_eq!((bench.source().detail, bench.source().queue_overflows), (None, 0));

    bench
        .plc
        .set(json!({"refuses_deadband": true, "publishing_ms_min": 150, "sampling_ms_min": 50}));
    bench.deploy_cleanly(1, "deadband = 1e9\nqueue-size = 2");
    assert_eq!(bench.plc.figure("BadMonitoredItemFilterUnsupported"), 2);
    next_counts(&mut subscriber);
    bench.wait_for_source("an overflow", |source| source.queue_overflows > 0);
    assert_has(&bench.status_text(), &["refused the deadband of 2", "queue overflow"]);
    let findings =
        ["has dropped changes", "Raise `queue-size`", "every 50 ms on node a, not 20 ms"];
    assert_has(&bench.node().plantmesh(&["doctor"]).stdout, &findings);
}
