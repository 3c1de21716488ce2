use std::ops::Range;

use plantmesh_pubsub::redundancy::Checkpoint;
use proptest::prelude::*;

use super::*;
use crate::subscribing::progress::{Progress, Seen};

const MS: u64 = 1_000_000;

/// Message `n` of the stream is sent `n` periods after the start. Times are in milliseconds.
struct Replica {
    backlog: Backlog<u64>,
    /// Its clock at the start.
    origin: u64,
    period: u64,
    fingerprint: fn(u64) -> u64,
    last: Option<u64>,
    seen: Option<Seen>,
}

fn replicas<const N: usize>(period: u64, fingerprint: fn(u64) -> u64) -> [Replica; N] {
    std::array::from_fn(|index| Replica {
        backlog: Backlog { bytes_max: 32 << 20, ..Backlog::default() },
        origin: 5_000 + 7_777_777 * index as u64,
        period,
        fingerprint,
        last: None,
        seen: None,
    })
}

fn distinct<const N: usize>() -> [Replica; N] {
    replicas(10, |n| n)
}

impl Replica {
    fn clock(&self, n: u64) -> Mono {
        Mono((self.origin + n * self.period) * MS)
    }

    fn hear(&mut self, messages: impl IntoIterator<Item = u64>) {
        for n in messages {
            let follows_gap = self.last.replace(n).is_none_or(|last| last + 1 != n);
            let content = Content { fingerprint: (self.fingerprint)(n), bytes: 10 };
            self.backlog.push(n, content, follows_gap, self.clock(n));
        }
    }

    fn waiting(&self) -> Vec<u64> {
        self.backlog.waiting().map(|(_, n, _)| *n).collect()
    }

    /// Dispatches the oldest, at the time of message `when`.
    fn dispatch(&mut self, count: usize, when: u64) -> Vec<u64> {
        let batch = Vec::from_iter(self.backlog.waiting().take(count).map(|(at, n, _)| (at, *n)));
        assert!(batch.iter().all(|(at, _)| self.backlog.confirm(*at, self.clock(when))));
        batch.into_iter().map(|(_, n)| n).collect()
    }

    fn checkpoint(&mut self, token: u64, when: u64) -> Checkpoint {
        let written = self.clock(when);
        let readers = [(String::new(), self.backlog.confirmed(written))].into();
        Progress { written, readers, streams: None }.checkpoint(token)
    }

    fn follow(&mut self, checkpoint: &Checkpoint, when: u64) -> bool {
        let now = self.clock(when);
        let seen = self.seen.insert(Seen::new(checkpoint, self.seen.as_ref(), now).unwrap());
        self.backlog.trim(&seen.progress.readers[""], |time| seen.localise(time), now)
    }
}

fn all(range: Range<u64>) -> Vec<u64> {
    range.collect()
}

#[test]
fn a_standby_that_missed_the_confirmed_messages_trims_up_to_them() {
    let [mut a, mut b] = distinct();
    a.hear(0..100);
    b.hear((2..58).chain(61..100));
    a.dispatch(60, 100);
    assert!(!b.follow(&a.checkpoint(1, 100), 101));
    assert_eq!(b.waiting(), all(61..100));
}

#[test]
fn a_standby_that_was_deaf_for_long_trims_what_it_heard_before() {
    let [mut a, mut b] = distinct();
    a.hear(0..1000);
    b.hear(0..1000);
    a.dispatch(990, 1000);
    b.follow(&a.checkpoint(1, 1000), 1000);
    a.hear(1000..3000);
    b.hear(2990..3000);
    a.dispatch(2005, 3000);
    assert!(!b.follow(&a.checkpoint(1, 3000), 3000));
    assert_eq!(b.waiting(), all(2995..3000));
}

#[test]
fn a_message_that_the_active_missed_is_kept_for_a_while() {
    let [mut a, mut b] = distinct();
    a.hear((0..50).chain(51..100));
    b.hear(0..100);
    a.dispatch(99, 100);
    assert!(!b.follow(&a.checkpoint(1, 100), 100), "one datagram is worth no handover");
    assert_eq!(b.waiting(), [50]);
    b.follow(&a.checkpoint(1, 1100), 1100);
    assert!(b.waiting().is_empty());
}

#[test]
fn a_standby_asks_for_the_lease_if_it_holds_an_outage_or_the_time_before_the_active_listened() {
    for heard_before in [0..20, 0..0] {
        let [mut a, mut b, mut c] = distinct();
        let missed = all(heard_before.end..300);
        a.hear(heard_before.chain(300..400));
        [&mut b, &mut c].into_iter().for_each(|standby| standby.hear(0..400));
        a.dispatch(usize::MAX, 400);
        let checkpoint = a.checkpoint(1, 400);
        assert!(b.follow(&checkpoint, 400) && c.follow(&checkpoint, 400));
        assert_eq!(b.waiting(), missed);

        b.dispatch(5, 401);
        assert!(!c.follow(&b.checkpoint(2, 401), 401), "b is still at it");
        b.dispatch(usize::MAX, 402);
        assert!(!c.follow(&b.checkpoint(2, 402), 402) && c.waiting().is_empty());
    }
}

#[test]
fn a_standby_that_listened_a_moment_sooner_asks_for_nothing() {
    let [mut a, mut b] = distinct();
    a.hear(5..20);
    b.hear(0..20);
    a.dispatch(10, 20);
    assert!(!b.follow(&a.checkpoint(1, 20), 20));
    assert_eq!(b.waiting(), all(15..20));
}

#[test]
fn a_second_successor_learns_what_the_first_active_confirmed() {
    let [mut a, mut b, mut c] = distinct();
    [&mut a, &mut b, &mut c].into_iter().for_each(|replica| replica.hear(0..400));
    a.dispatch(200, 400);
    let from_a = a.checkpoint(1, 400);
    b.follow(&from_a, 400);
    assert_eq!(b.dispatch(50, 420), all(200..250));
    assert!(!c.follow(&b.checkpoint(2, 420), 420));
    assert_eq!(c.waiting(), all(250..400));
    c.follow(&from_a, 900);
    assert_eq!(c.waiting(), all(250..400), "a late checkpoint of the old token changes nothing");
}

#[test]
fn equal_messages_a_wrap_or_a_restart_apart_are_told_apart_even_by_a_late_checkpoint() {
    for fingerprint in [|n| n % 65_536, |n| n % 3000] {
        let [mut a, mut b] = replicas(1, fingerprint);
        a.hear(0..100);
        b.hear(0..100);
        a.dispatch(50, 100);
        b.follow(&a.checkpoint(1, 100), 105);
        a.hear(100..200);
        a.dispatch(100, 200);
        let late = a.checkpoint(1, 200);
        b.hear(100..70_000);
        b.follow(&late, 65_736);
        assert_eq!(b.waiting(), all(150..70_000));
    }
}

#[test]
fn identical_messages_without_numbers_are_repeated_for_a_second_and_never_lost() {
    let [mut a, mut b] = replicas(10, |_| 7);
    for end in (10..=1000).step_by(10) {
        [&mut a, &mut b].into_iter().for_each(|replica| replica.hear(end - 10..end));
        a.dispatch(if end == 10 { 5 } else { 10 }, end);
        let checkpoint = a.checkpoint(1, end);
        assert!((1..4).all(|later| !b.follow(&checkpoint, end + later)));
        assert!(b.waiting().ends_with(&a.waiting()) && b.backlog.len() < 110);
    }
}

#[test]
fn a_full_backlog_drops_its_oldest_and_counts_them() {
    let [mut a] = distinct();
    a.backlog.bytes_max = 10 * (10 + ENTRY_BYTES);
    a.hear(0..13);
    assert_eq!((a.waiting(), a.backlog.lost), (all(3..13), 3));
    a.backlog.push(99, Content { fingerprint: 99, bytes: 1 << 20 }, false, Mono(0));
    assert_eq!((a.waiting(), a.backlog.index.len(), a.backlog.lost), (vec![99], 1, 13));
}

proptest! {
    /// Each round has ten messages, of which each replica may miss a stretch. The lease moves at
    /// will, the active may be stuck, and a checkpoint may not arrive.
    #[test]
    fn no_message_that_every_replica_heard_is_lost_and_the_runs_stay_bounded(
        rounds in prop::collection::vec(
            (0..3usize, 0..25usize, any::<[bool; 3]>(), [0..30u64, 0..30, 0..30], 1..7u64),
            1..60,
        ),
    ) {
        let mut nodes: [Replica; 3] = distinct();
        let (mut owed, mut dispatched) = (BTreeSet::new(), BTreeSet::new());
        let (mut token, mut holder) = (0, 0);
        for (round, (active, count, arrives, deaf_from, deaf_for)) in (0..).zip(rounds) {
            let (messages, end) = (round * 10..round * 10 + 10, round * 10 + 10);
            let misses = |from: u64, n: u64| (from..from + deaf_for).contains(&(n % 10));
            for (node, from) in nodes.iter_mut().zip(deaf_from) {
                node.hear(messages.clone().filter(|n| !misses(from, *n)));
            }
            owed.extend(messages.filter(|n| !deaf_from.iter().any(|from| misses(*from, *n))));
            token += u64::from(std::mem::replace(&mut holder, active) != active);
            dispatched.extend(nodes[active].dispatch(count, end));
            let checkpoint = nodes[active].checkpoint(token, end);
            for index in (0..3).filter(|index| *index != active && arrives[*index]) {
                nodes[index].follow(&checkpoint, end + 1);
            }
            for node in &nodes {
                let waiting = node.waiting();
                prop_assert!(owed.difference(&dispatched).all(|n| waiting.contains(n)));
                prop_assert!(node.backlog.runs.len() <= RUNS_MAX);
            }
        }
    }
}
