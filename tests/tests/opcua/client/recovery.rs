//! A PLC that goes away, in part or in whole, and comes back.

use std::time::Duration;

use plantmesh_core::report::SourceState;
use plantmesh_tests::{Client, Message, tag_id, wait_until};
use serde_json::json;

use super::{Bench, QUIET_LIMIT, assert_has, count_in, values_since, wall_ns};

/// Field case 14. Another subscription of the session lives on, and must not vouch for it.
#[test]
fn a_dropped_subscription_is_noticed_and_rebuilt() {
    let mut bench = Bench::new();
    let mut subscriber = bench.subscriber();
    bench.plc.set(json!({"items_per_subscription_max": 1}));
    bench.plc.switch_on();
    bench.deploy_cleanly(1, "");
    values_since(&mut subscriber, wall_ns());
    let start = subscriber.catch_up().len();

    // Refusing it a session leaves time to look at the node while it is without the source.
    bench.plc.set(json!({"sessions_max": 0}));
    bench.plc.drop_subscription();
    bench.node().wait_for_status("a lower level", |status| {
        status.nodes[0].sources[0].state == SourceState::Down && status.nodes[0].service_level < 200
    });
    bench.node().wait_for_log(&["down", "silent"]);
    bench.plc.set(json!({"sessions_max": 1}));
    values_since(&mut subscriber, wall_ns());
    assert!(subscriber.messages()[start..].iter().any(|m| m.fields().all(|f| f.is_bad())));
    assert_eq!([bench.plc.figure("CreateSubscription"), bench.plc.figure("items")], [4, 2]);
}

#[test]
fn a_lost_message_or_renumbered_namespaces_bring_every_value_anew() {
    let mut bench = Bench::new();
    bench.plc.switch_on();
    // Nothing changes, so that only keep-alives can show the loss.
    bench.deploy_cleanly(1, "deadband = 1e9");
    bench.plc.lose_message();
    wait_until("a new subscription", || bench.plc.figure("CreateSubscription") == 2);
    bench.wait_until_all_are_read();
    bench.plc.set(json!({"namespace_index": 5}));
    wait_until("a third subscription", || bench.plc.figure("CreateSubscription") == 3);
    bench.wait_until_all_are_read();
}

/// Field case 16.
#[test]
fn an_unplugged_plc_s_tags_leave_good_on_every_output_in_the_stated_time() {
    let mut bench = Bench::new();
    let mut client = Client::start(&bench.machine);
    let mut subscriber = bench.subscriber();
    bench.plc.switch_on();
    bench.deploy_cleanly(1, "");
    let constant = tag_id("press/T0");
    client.connect(&bench.node().endpoint(), &Default::default()).unwrap();
    client.subscribe(&[&constant], json!({}));
    let before = client.wait_for_change(&constant, |change| change.status == "Good");
    values_since(&mut subscriber, wall_ns());

    bench.plc.set(json!({"discards_traffic": true}));
    let unplugged_ns = wall_ns();
    let meanwhile = client.read(&constant);
    assert!(
        meanwhile.source_time == before.source_time || meanwhile.status != "Good",
        "{meanwhile:?} after {before:?}"
    );
    let after = client.wait_for_change(&constant, |change| change.status != "Good");
    assert_eq!((&*after.status, after.source_time), ("BadNoCommunication", None));
    assert_eq!(client.read(&constant).status, "BadNoCommunication");
    assert_eq!(client.changes(&constant).len(), 2);
    assert!(bench.plc.figure("discarded") > 0);

    subscriber.wait_for("Bad fields", |message| message.fields().all(|field| field.is_bad()));
    let has_good = |message: &&Message| message.fields().any(|field| !field.is_bad());
    let last_good = subscriber.messages().iter().rfind(has_good).unwrap();
    let shown = Duration::from_nanos(last_good.arrival_ns.saturating_sub(unplugged_ns));
    // The margin is for a last message that waited in a socket.
    assert!(shown < QUIET_LIMIT + Duration::from_millis(500), "Good for {shown:?}");
}

/// Field case 17.
#[test]
fn a_deployment_that_races_a_reconnect_leaves_one_subscription() {
    let mut bench = Bench::new();
    let mut subscriber = bench.subscriber();
    bench.plc.switch_on();
    bench.deploy_cleanly(1, "");
    bench.plc.switch_off();

    // The old settings' session is being made while the new ones arrive.
    bench.plc.set(json!({"stalls_new_sessions": true}));
    bench.plc.switch_on();
    wait_until("the reconnect", || bench.plc.figure("sessions") == 1);
    let file = bench.plant_file(2, "");
    let impatient = bench.node().plantmesh(&["deploy", &file, "--source-wait", "1ms"]);
    assert_has(impatient.success(), &["Sealed", "not fully read"]);
    assert_has(&impatient.stderr, &["still connecting"]);
    wait_until("the new settings' session", || bench.plc.figure("sessions") == 2);
    bench.plc.set(json!({"stalls_new_sessions": false}));
    values_since(&mut subscriber, wall_ns());
    wait_until("the old session to close", || bench.plc.figure("sessions") == 1);
    let figures = ["sessions_peak", "CreateSubscription", "subscriptions_peak", "items"];
    assert_eq!(figures.map(|name| bench.plc.figure(name)), [2, 2, 1, 3]);
}

#[test]
fn data_returns_within_three_seconds_of_each_of_ten_restarts() {
    let mut bench = Bench::new();
    let mut subscriber = bench.subscriber();
    bench.plc.switch_on();
    bench.deploy_cleanly(20, "");
    let mut times = Vec::new();
    for restart in 0..10 {
        bench.plc.switch_off();
        let off = subscriber.wait_for("Bad fields", |message| count_in(message).is_none());
        if restart == 9 {
            let at_most_patient = |m: &Message| m.time_since(&off) > Duration::from_secs(2);
            subscriber.wait_for("the back-off to reach its bound", at_most_patient);
        }
        bench.plc.set(json!({"namespace_index": 3 + restart}));
        let opened_ns = bench.plc.switch_on();
        let back = values_since(&mut subscriber, opened_ns);
        times.push(Duration::from_nanos(back.arrival_ns - opened_ns));
    }
    println!("data returned after {times:.2?}");
    assert!(times.iter().all(|time| *time < Duration::from_secs(3)), "{times:?}");
    assert_eq!([bench.plc.figure("CreateSubscription"), bench.plc.figure("items")], [11, 21]);
}

/// Kills the last node four times, which must make it wait.
fn crash_again_and_again(bench: &mut Bench) {
    let index = bench.cluster.nodes.len() - 1;
    let (node, mut held_back) = (&mut bench.cluster.nodes[index], 0);
    for _ in 0..4 {
        node.kill();
        node.start();
        let mut status = node.wait_for_status("a session, or a reason to wait", |status| {
            let sources = &status.nodes[index].sources;
            sources.iter().any(|it| it.state == SourceState::Connected || it.detail.is_some())
        });
        if let Some(detail) = status.nodes[index].sources.remove(0).detail {
            assert_has(&detail, &["keeps being killed"]);
            held_back += 1;
        }
    }
    assert!(held_back > 0);
}

#[test]
fn a_node_that_waits_after_crashes_connects_once_its_cell_needs_it() {
    let mut bench = Bench::of(&["a", "b"]);
    bench.plc.switch_on();
    bench.deploy_cleanly(1, "");
    crash_again_and_again(&mut bench);
    bench.cluster.nodes[0].terminate();
    // Had it waited on, one of its three old sessions would have timed out first.
    wait_until("a fourth session of node b", || bench.plc.figure("sessions") == 4);
}

/// Field case 20.
#[test]
fn a_node_that_crashes_again_and_again_leaves_a_session_for_the_hmi() {
    let mut bench = Bench::new();
    bench.plc.set(json!({"sessions_max": 4}));
    bench.plc.switch_on();
    bench.deploy_cleanly(1, "");
    crash_again_and_again(&mut bench);
    bench.wait_until_all_are_read();
    let figures = ["sessions_peak", "BadTooManySessions", "session_timeout_ms"];
    assert_eq!(figures.map(|name| bench.plc.figure(name)), [3, 0, 10_000]);

    let closed = bench.plc.figure("CloseSession");
    bench.cluster.nodes[0].terminate();
    assert_eq!(bench.plc.figure("CloseSession"), closed + 1);
}
