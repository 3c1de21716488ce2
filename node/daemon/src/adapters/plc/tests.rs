//! The client against the simulated press.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use opcua::server::Limits;
use plantmesh_core::plant::{Source, Tag};
use plantmesh_core::ports::Ports;
use plantmesh_core::report::SourceState;
use plantmesh_core::tags::{QUIET_LIMIT, SourceTags};
use plantmesh_mesh::system::Threads;
use plantmesh_pubsub::{StatusCode, Value};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::adapters::SystemPorts;
use crate::demo_plc;

const COUNT: &str = "nsu=urn:example:press;s=Count";
const RUNNING: &str = "nsu=urn:example:press;s=Running";

static THREADS: LazyLock<Threads> = LazyLock::new(|| Threads::start().unwrap());

#[derive(Clone, Copy, PartialEq)]
enum Cable {
    Plugged,
    /// Traffic stops, and neither end is told.
    Unplugged,
    Reset,
}

/// A press behind a cable. It advertises its own port, which is not the one that clients are given.
async fn press(adjust_limits: fn(&mut Limits)) -> (String, watch::Sender<Cable>) {
    let plc = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (plc_address, front_address) = (plc.local_addr().unwrap(), front.local_addr().unwrap());
    tokio::spawn(demo_plc::serve_on(plc, adjust_limits));
    let (cable, state) = watch::channel(Cable::Plugged);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = front.accept().await {
            let mut state = state.clone();
            tokio::spawn(async move {
                let mut server = TcpStream::connect(plc_address).await.unwrap();
                tokio::select! {
                    biased;
                    _ = state.wait_for(|cable| *cable != Cable::Plugged) => {}
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return,
                }
                let _ = state.wait_for(|cable| *cable != Cable::Unplugged).await;
            });
        }
    });
    (format!("opc.tcp://{front_address}"), cable)
}

fn read(endpoint: &str, nodes: &[&str]) -> (Arc<SourceTags>, Box<dyn Send + Sync>) {
    let tag =
        |node: &&str| Tag { name: node.to_string(), node: node.to_string(), ..Tag::default() };
    let source = Source {
        name: "press".into(),
        endpoint: endpoint.into(),
        cell: "default".into(),
        sampling: Duration::from_millis(10),
        tags: nodes.iter().map(tag).collect(),
        security: plantmesh_core::plant::Security::None,
        ..Source::default()
    };
    let tags = Arc::new(SourceTags::new(&source, THREADS.host().clock));
    (
        tags.clone(),
        SystemPorts::new(THREADS.host(), Default::default(), Default::default())
            .read_source(&source, tags),
    )
}

async fn until(tags: &SourceTags, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "{:?}", tags.status());
        sleep(Duration::from_millis(5)).await;
    }
}

async fn until_state(tags: &SourceTags, state: SourceState) {
    until(tags, || tags.status().state == state).await;
}

fn count(tags: &SourceTags) -> Option<i64> {
    match tags.read().get(0).value {
        Value::Int64(count) => Some(count),
        _ => None,
    }
}

#[tokio::test]
async fn refused_tags_and_a_low_operation_limit_hold_up_no_others() {
    let (endpoint, _cable) =
        press(|limits| limits.operational.max_monitored_items_per_call = 2).await;
    let nodes = [COUNT, "nsu=urn:absent;s=Count", "ns=77;s=Absent", RUNNING, "i=2255"];
    let (tags, _reading) = read(&endpoint, &nodes);
    until_state(&tags, SourceState::Connected).await;

    let status = tags.status();
    assert_eq!((status.tags_accepted, status.sampling_ms), (3, Some(10.0)));
    let detail = status.detail.unwrap();
    assert!(detail.contains("no namespace urn:absent") && detail.contains("s=Absent"), "{detail}");
    assert_eq!(tags.read().get(1).status, StatusCode::BAD_NODE_ID_UNKNOWN);
    assert_eq!(tags.read().get(3).value, Value::Boolean(true));
    assert!(tags.read().get(4).value.to_json().as_array().unwrap().len() > 1);
    let first = count(&tags);
    until(&tags, || count(&tags) > first).await;
}

#[tokio::test]
async fn values_go_bad_with_the_link_and_return_with_it() {
    let (endpoint, cable) = press(|_| {}).await;
    let (tags, _reading) = read(&endpoint, &[COUNT]);
    until_state(&tags, SourceState::Connected).await;
    for fault in [Cable::Unplugged, Cable::Reset] {
        let before = count(&tags);
        cable.send_replace(fault);
        until_state(&tags, SourceState::Down).await;
        assert_eq!(tags.read().get(0).status, StatusCode::BAD_NO_COMMUNICATION);
        cable.send_replace(Cable::Plugged);
        until(&tags, || count(&tags) > before).await;
    }
}

#[tokio::test]
async fn a_plc_that_slows_the_interval_still_proves_unchanging_values_in_time() {
    let (endpoint, _cable) =
        press(|limits| limits.subscriptions.min_publishing_interval_ms = 200.0).await;
    let (tags, _reading) = read(&endpoint, &[RUNNING]);
    until_state(&tags, SourceState::Connected).await;
    assert!(tags.patience() <= Some(QUIET_LIMIT));

    // Only a keep-alive can raise the patience, as the value never changes.
    let last = std::cell::Cell::new(tags.patience());
    let changes = tags.changes();
    until(&tags, || last.replace(tags.patience()) < last.get()).await;
    assert!(!changes.has_changed().unwrap());
}

#[tokio::test]
async fn dropping_the_reader_frees_the_only_session_slot() {
    // An abandoned session also ends in time, so the next reader must succeed at its first attempt.
    let (endpoint, _cable) = press(|limits| limits.max_sessions = 1).await;
    let (first, reading) = read(&endpoint, &[COUNT]);
    until_state(&first, SourceState::Connected).await;
    let (turned_away, waiting) = read(&endpoint, &[COUNT]);
    until_state(&turned_away, SourceState::Down).await;
    assert!(turned_away.status().detail.unwrap().contains("BadTooManySessions"));

    drop(waiting);
    until(&turned_away, || Arc::strong_count(&turned_away) == 1).await;
    drop(reading);
    until(&first, || Arc::strong_count(&first) == 1).await;
    let (second, _reading) = read(&endpoint, &[COUNT]);
    until(&second, || second.status().state != SourceState::Connecting).await;
    assert_eq!(second.status().detail, None);
}

#[tokio::test]
async fn a_date_time_is_not_shifted_by_a_connection_s_estimate_of_the_clock_skew() {
    const SERVER_START_TIME: &str = "i=2257";
    let (endpoint, _cable) = press(|_| {}).await;
    let mut times = Vec::new();
    for _ in 0..2 {
        let (tags, _reading) = read(&endpoint, &[SERVER_START_TIME]);
        until_state(&tags, SourceState::Connected).await;
        times.push(tags.read().get(0).value.clone());
    }
    assert!(matches!(times[0], Value::DateTime(_)));
    assert_eq!(times[0], times[1]);
}
