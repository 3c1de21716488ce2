//! One source with two endpoints.

use plantmesh_core::report::SourceState;
use plantmesh_tests::{Client, MockPlc, tag_id};
use serde_json::json;

use super::{Bench, assert_has, count_in, values_since, wall_ns};

#[track_caller]
fn wait_until_in_use(bench: &Bench, endpoint: &str) {
    bench.wait_for_source(endpoint, |source| {
        source.state == SourceState::Connected && source.endpoint.as_deref() == Some(endpoint)
    });
}

/// Field case 3. The server that takes over always lags.
#[test]
fn either_server_may_degrade_or_die_and_no_value_repeats_or_goes_back() {
    let mut bench = Bench::new();
    let (mut backup, mut client) = (MockPlc::new(&bench.machine), Client::start(&bench.machine));
    let mut subscriber = bench.subscriber();
    backup.set(json!({"lag_counts": 15}));
    bench.plc.switch_on();
    backup.switch_on();
    bench.deploy_cleanly(1, &format!("backup-endpoint = '{}'", backup.endpoint));
    wait_until_in_use(&bench, &bench.plc.endpoint);
    let tags = ["press/Count", "press/T0"].map(tag_id);
    client.connect(&bench.node().endpoint(), &Default::default()).unwrap();
    client.subscribe(&[&tags[0], &tags[1]], json!({}));
    let constant = client.wait_for_change(&tags[1], |change| change.status == "Good");
    values_since(&mut subscriber, wall_ns());
    let start = subscriber.catch_up().len();

    bench.plc.set(json!({"service_level": 199}));
    wait_until_in_use(&bench, &backup.endpoint);
    assert_has(&bench.status_text(), &[&format!("using {}", backup.endpoint), "under 200"]);
    bench.plc.set(json!({"service_level": 255, "lag_counts": 40}));
    bench.wait_for_source("two healthy servers", |source| source.detail.is_none());
    values_since(&mut subscriber, wall_ns());
    assert!(subscriber.messages()[start..].iter().all(|m| m.fields().all(|f| !f.is_bad())));
    assert_eq!(client.changes(&tags[1]), std::slice::from_ref(&constant));
    assert_eq!([bench.plc.figure("subscriptions"), backup.figure("subscriptions")], [0, 1]);

    backup.switch_off();
    wait_until_in_use(&bench, &bench.plc.endpoint);
    values_since(&mut subscriber, wall_ns());
    assert_eq!(client.read(&tags[1]).source_time, constant.source_time);
    let subscribed = [&mut bench.plc, &mut backup].map(|plc| plc.figure("CreateSubscription"));
    assert_eq!(subscribed, [2, 1]);
    assert!(subscriber.messages().iter().filter_map(count_in).is_sorted());
    let served = Vec::from_iter(client.changes(&tags[0]).iter().map(|c| c.value.as_u64()));
    // After a Bad spell, a value may be confirmed.
    assert!(served.iter().flatten().is_sorted(), "{served:?}");
    assert!(served.windows(2).all(|pair| pair[0].is_none() || pair[0] != pair[1]), "{served:?}");
}

/// Field case 4.
#[test]
fn the_backup_is_reached_when_the_preferred_server_is_dead_from_the_start() {
    let mut bench = Bench::new();
    let mut backup = MockPlc::new(&bench.machine);
    bench.plc.set(json!({"discards_traffic": true}));
    bench.plc.switch_on();
    backup.switch_on();
    bench.deploy_cleanly(1, &format!("backup-endpoint = '{}'", backup.endpoint));
    assert_eq!(bench.source().endpoint.as_ref(), Some(&backup.endpoint));
    assert!(bench.plc.figure("discarded") > 0);

    bench.plc.switch_off();
    bench.cluster.nodes[0].terminate();
    bench.cluster.nodes[0].start();
    wait_until_in_use(&bench, &backup.endpoint);
    assert_has(&bench.status_text(), &["`endpoint` is down", "cannot reach"]);
    assert_eq!(bench.plc.figure("CreateSession"), 0);
}
