//! P8: a value is never shown as Good once its source has gone quiet or away.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use plantmesh_core::plant::{Source, Tag};
use plantmesh_core::report::SourceState::{Connected, Connecting, Down};
use plantmesh_core::tags::{Granted, QUIET_LIMIT, Refusal, SourceTags};
use plantmesh_mesh::host::{Clock, Mono};
use plantmesh_pubsub::{BuiltInType, DataValue, StatusCode, Value};

const GOOD: StatusCode = StatusCode::GOOD;
const WAITING: StatusCode = StatusCode::BAD_WAITING_FOR_INITIAL_DATA;
const AWAY: StatusCode = StatusCode::BAD_NO_COMMUNICATION;

#[derive(Default)]
struct SteppedClock(Mutex<Mono>);

impl SteppedClock {
    fn advance(&self, span: Duration) {
        let mut now = self.0.lock();
        *now = *now + span;
    }
}

impl Clock for SteppedClock {
    fn now(&self) -> Mono {
        *self.0.lock()
    }

    fn wall(&self) -> SystemTime {
        unreachable!("quality must not rest on the wall clock")
    }

    fn sleep_until(&self, _: Mono) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        unreachable!("quality must not rest on a timer")
    }
}

/// Count, declared as Int32, and Force, of any type.
fn press() -> (SourceTags, Arc<SteppedClock>) {
    let tag = |name: &str, data_type| Tag {
        name: name.into(),
        node: "i=1".into(),
        data_type,
        deadband: None,
    };
    let source = Source {
        name: "press".into(),
        endpoint: "opc.tcp://press:4840".into(),
        cell: "default".into(),
        sampling: Duration::from_millis(10),
        tags: vec![tag("Count", Some(BuiltInType::Int32)), tag("Force", None)],
        backup_endpoint: Some("opc.tcp://backup:4840".into()),
        ..Source::default()
    };
    let clock = Arc::new(SteppedClock::default());
    (SourceTags::new(&source, clock.clone()), clock)
}

fn good(index: usize) -> (usize, DataValue) {
    (index, Value::Int32(7).into())
}

fn qualities(tags: &SourceTags) -> [StatusCode; 2] {
    let reader = tags.read();
    [0, 1].map(|index| reader.get(index).status)
}

#[test]
fn a_source_is_connecting_until_its_initial_values_are_in() {
    let (tags, _) = press();
    let mut changes = tags.changes();
    assert_eq!(qualities(&tags), [WAITING; 2]);
    tags.connected(Granted::default());
    tags.update([good(0), good(0), good(99)]);
    assert_eq!((tags.status().state, qualities(&tags)), (Connecting, [GOOD, WAITING]));
    assert!(!changes.has_changed().unwrap());

    tags.update([good(1)]);
    assert_eq!(tags.status().state, Connected);
    assert!(changes.borrow_and_update().has_changed());
    tags.update([good(1)]);
    assert!(!changes.has_changed().unwrap());
}

#[test]
fn a_tag_that_never_reports_does_not_keep_the_source_connecting() {
    let (tags, clock) = press();
    tags.connected(Granted::default());
    for _ in 0..3 {
        clock.advance(QUIET_LIMIT / 2);
        tags.update([good(0)]);
    }
    assert_eq!((tags.status().state, qualities(&tags)), (Connected, [GOOD, WAITING]));
    assert!(tags.status().detail.unwrap().contains("Force (the PLC accepted it, but sends no"));
    assert_eq!(tags.lacking(), [1]);
}

#[test]
fn silence_turns_tags_bad_without_the_adapter_and_for_good() {
    let slow = Granted { keep_alive: Duration::from_secs(5), ..Granted::default() };
    for (granted, limit) in [(Granted::default(), QUIET_LIMIT), (slow, Duration::from_secs(15))] {
        let (tags, clock) = press();
        tags.connected(granted);
        tags.update([good(0), good(1)]);
        let changes = tags.changes();
        clock.advance(limit / 2);
        tags.heard();
        clock.advance(limit - Duration::from_nanos(1));
        assert_eq!(qualities(&tags), [GOOD; 2]);

        clock.advance(Duration::from_nanos(1));
        assert_eq!(qualities(&tags), [AWAY; 2]);
        assert!(changes.has_changed().unwrap());
        tags.update([good(0)]);
        assert_eq!((tags.status().state, qualities(&tags)), (Down, [AWAY; 2]));
        assert_eq!(tags.patience(), None);
    }
}

#[test]
fn a_new_connection_revives_no_value() {
    let (tags, _) = press();
    tags.connected(Granted::default());
    tags.update([good(0), good(1)]);
    tags.down("reset");
    assert_eq!((tags.status().detail.as_deref(), qualities(&tags)), (Some("reset"), [AWAY; 2]));
    tags.connected(Granted::default());
    tags.update([good(1)]);
    assert_eq!(qualities(&tags), [WAITING, GOOD]);
}

#[test]
fn a_refused_tag_and_a_wrong_type_are_bad() {
    let (tags, _) = press();
    let status = StatusCode::BAD_NODE_ID_UNKNOWN;
    let refused = vec![Refusal { index: 1, status, reason: "unknown".into() }];
    tags.connected(Granted { refused, ..Granted::default() });
    tags.update([(0, Value::Int64(7).into())]);
    assert_eq!(qualities(&tags), [StatusCode::BAD_TYPE_MISMATCH, status]);
    let report = tags.status();
    assert_eq!((report.state, report.tags_requested, report.tags_accepted), (Connected, 2, 0));
    assert_eq!(
        report.detail.unwrap(),
        "cannot read Count (its type is Int64, not Int32), Force (unknown)"
    );
    assert_eq!(tags.lacking(), [1]);
}

fn stamped(index: usize, value: i32, time: i64) -> (usize, DataValue) {
    let source_timestamp = Some(plantmesh_pubsub::DateTime(time));
    (index, DataValue { source_timestamp, ..Value::Int32(value).into() })
}

#[test]
fn a_lagging_backup_repeats_no_value_and_takes_none_back() {
    for is_killed in [false, true] {
        let (tags, _) = press();
        let value = |index| (index, tags.read().get(index).clone());
        tags.connected(Granted::default());
        tags.update([stamped(0, 5, 50), stamped(1, 7, 10)]);
        if is_killed {
            tags.down("reset");
        }
        tags.connected(Granted { endpoint: 1, ..Granted::default() });
        tags.update([stamped(0, 4, 40), stamped(1, 7, 11)]);
        assert_eq!(value(1), stamped(1, 7, 10));
        match is_killed {
            true => assert_eq!(value(0).1.status, WAITING),
            false => assert_eq!(value(0), stamped(0, 5, 50)),
        }
        tags.update([stamped(0, 6, 60)]);
        assert_eq!(value(0), stamped(0, 6, 60));
        assert_eq!(tags.status().endpoint.unwrap(), "opc.tcp://backup:4840");
    }
}

#[test]
fn the_old_server_s_values_end_at_the_quiet_limit_even_if_the_new_one_stays_behind() {
    let (tags, clock) = press();
    tags.connected(Granted::default());
    tags.update([stamped(0, 5, 5000), stamped(1, 7, 5000)]);
    tags.connected(Granted { endpoint: 1, ..Granted::default() });
    for time in 0..2 {
        tags.update([stamped(0, 9, time)]);
        clock.advance(QUIET_LIMIT / 2);
    }
    assert_eq!(qualities(&tags), [GOOD, WAITING]);
    assert_eq!(tags.read().get(0).value, Value::Int32(9));
}
