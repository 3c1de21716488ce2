//! The subscriber's rules for sequence numbers (Part 14, 7.2.3).

use std::time::Duration;

use plantmesh_pubsub::Verdict::*;
use plantmesh_pubsub::{SequenceNumber, SequenceTracker};

const KEEP_ALIVE: Duration = Duration::from_secs(1);

#[test]
fn the_windows_have_their_edges_where_the_specification_puts_them() {
    let edges = |quarter: u32, max: u32| {
        [
            (0, Next),
            (1, Gap(1)),
            (quarter - 1, Gap(quarter - 1)),
            (quarter, Invalid),
            (3 * quarter, Invalid),
            (3 * quarter + 1, Old),
            (max - 1, Old),
            (max, Duplicate),
        ]
    };
    for last in [0, 60_000, u32::MAX] {
        let at = |distance| last.wrapping_add(1).wrapping_add(distance);
        for (distance, verdict) in edges(16_384, 65_535) {
            assert_eq!((at(distance) as u16).after(last as u16), verdict);
        }
        for (distance, verdict) in edges(1_073_741_824, u32::MAX) {
            assert_eq!(at(distance).after(last), verdict);
        }
    }
}

#[test]
fn dropped_messages_do_not_put_off_the_reset() {
    let mut tracker = SequenceTracker::<u32>::new(KEEP_ALIVE);
    let heard = [(500, 100), (2499, 0), (2500, 1), (2501, 2)];
    let verdicts = heard.map(|(ms, n)| tracker.observe(n, false, Duration::from_millis(ms)));
    assert_eq!(verdicts, [First, Old, Reset, Next]);
}

#[test]
fn a_keep_alive_uses_up_no_number() {
    let mut tracker = SequenceTracker::<u16>::new(KEEP_ALIVE);
    let heard = [(false, 65_535), (true, 0), (false, 0), (true, 3), (false, 3)];
    let verdicts =
        heard.map(|(is_keep_alive, n)| tracker.observe(n, is_keep_alive, Duration::ZERO));
    assert_eq!(verdicts, [First, Next, Next, Gap(2), Next]);
}
