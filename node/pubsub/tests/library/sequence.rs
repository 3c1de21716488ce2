//! The subscriber's rules for sequence numbers (Part 14, 7.2.3).

use std::time::Duration;

use plantmesh_pubsub::Verdict::*;
use plantmesh_pubsub::uadp::MessageKind::{self, KeepAlive, KeyFrame};
use plantmesh_pubsub::uadp::{DataSetHeader, DataSetMessage, NetworkHeader};
use plantmesh_pubsub::{PublisherId, SequenceTracker, Verdict};

struct Subscriber {
    tracker: SequenceTracker,
    now_ms: u64,
}

impl Subscriber {
    fn new() -> Self {
        Self { tracker: SequenceTracker::new(Duration::from_secs(1)), now_ms: 0 }
    }

    fn hear(&mut self, (publisher, writer): (u16, u16), kind: MessageKind, number: u16) -> Verdict {
        let publisher_id = Some(PublisherId::UInt16(publisher));
        let header = DataSetHeader { kind, sequence_number: Some(number), ..Default::default() };
        self.tracker.observe(
            &NetworkHeader { publisher_id, ..Default::default() },
            &DataSetMessage { writer_id: Some(writer), header, ..Default::default() },
            Duration::from_millis(self.now_ms),
        )
    }

    fn key_frame_at(&mut self, now_ms: u64, number: u16) -> Verdict {
        self.now_ms = now_ms;
        self.hear((1, 1), KeyFrame, number)
    }
}

#[test]
fn the_window_has_its_edges_where_the_specification_puts_them() {
    let edges = [
        (0, Next),
        (1, Gap(1)),
        (16_383, Gap(16_383)),
        (16_384, Invalid),
        (49_152, Invalid),
        (49_153, Old),
        (65_534, Old),
        (65_535, Duplicate),
    ];
    for last in [0, 60_000, u16::MAX] {
        for (distance, verdict) in edges {
            let mut subscriber = Subscriber::new();
            assert_eq!(subscriber.key_frame_at(0, last), First);
            let number = last.wrapping_add(1).wrapping_add(distance);
            assert_eq!(subscriber.key_frame_at(0, number), verdict);
        }
    }
}

#[test]
fn dropped_messages_do_not_put_off_the_reset() {
    let mut subscriber = Subscriber::new();
    let heard = [(500, 100), (2499, 0), (2500, 1), (2501, 2)];
    let verdicts = heard.map(|(ms, number)| subscriber.key_frame_at(ms, number));
    assert_eq!(verdicts, [First, Old, First, Next]);
}

#[test]
fn a_keep_alive_uses_up_no_number() {
    let mut subscriber = Subscriber::new();
    let heard = [(KeyFrame, 5), (KeepAlive, 6), (KeyFrame, 6), (KeepAlive, 9), (KeyFrame, 9)];
    let verdicts = heard.map(|(kind, number)| subscriber.hear((1, 1), kind, number));
    assert_eq!(verdicts, [First, Next, Next, Gap(2), Next]);
}

#[test]
fn streams_are_kept_apart_and_bounded() {
    let mut subscriber = Subscriber::new();
    for stream in 0..SequenceTracker::STREAMS_MAX as u16 {
        assert_eq!(subscriber.hear((stream / 64, stream % 64), KeyFrame, 0), First);
    }
    assert_eq!(subscriber.hear((9999, 1), KeyFrame, 0), Unchecked);
    assert_eq!(subscriber.hear((1, 1), KeyFrame, 0), Duplicate);
    subscriber.now_ms = 2000;
    assert_eq!(subscriber.hear((9999, 1), KeyFrame, 0), First);
}
