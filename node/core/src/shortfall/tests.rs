use super::*;

/// How many of the source's ten tags a node gets.
#[derive(Clone, Copy)]
enum Gets {
    Connecting,
    Down,
    Tags(u32),
}

const ALL: Gets = Gets::Tags(10);

fn sources(gets: Gets) -> Vec<SourceStatus> {
    let (state, accepted) = match gets {
        Gets::Connecting => ("connecting", 0),
        Gets::Down => ("down", 0),
        Gets::Tags(accepted) => ("connected", accepted),
    };
    let source = serde_json::json!([
        {"name": "press", "state": state, "tags_requested": 10, "tags_accepted": accepted},
    ]);
    serde_json::from_value(source).unwrap()
}

fn peer(gets: Gets) -> Heartbeat {
    Heartbeat { sources: sources(gets), ..Heartbeat::default() }
}

/// The milliseconds at which the source begins and ceases to count, in 90 s from a boot.
fn changes(own: impl Fn(u64) -> Gets, others: impl Fn(u64) -> Vec<Heartbeat>) -> Vec<u64> {
    let (mut links, mut changes, mut was_missing) = (Links::default(), Vec::new(), false);
    for ms in (0..90_000).step_by(50) {
        let (now, own, others) = (Mono(ms * 1_000_000), sources(own(ms)), others(ms));
        let peers = others.iter().filter(|_| links.needs_peers(now, &own)).collect();
        let cell = Cell { own: &own, peers, awaits_peer: false };
        let is_missing = !links.observe(now, &cell, ms == 0).missing.is_empty();
        changes
            .extend((std::mem::replace(&mut was_missing, is_missing) != is_missing).then_some(ms));
    }
    changes
}

fn down_in(span: std::ops::Range<u64>) -> impl Fn(u64) -> Gets {
    move |ms| if span.contains(&ms) { Gets::Down } else { ALL }
}

fn healthy(_: u64) -> Vec<Heartbeat> {
    vec![peer(ALL)]
}

#[test]
fn a_source_lost_alone_counts_from_soon_after_until_its_link_has_proven_itself() {
    assert_eq!(changes(down_in(1000..5000), healthy), [1750, 9000]);
}

#[test]
fn a_plc_that_keeps_restarting_counts_against_nobody() {
    // This node is the first to notice, and the last to be back.
    let own = |ms| down_in(1000..6000)(ms % 8000);
    assert_eq!(changes(own, |ms| vec![peer(down_in(1700..3000)(ms % 8000))]), [0; 0]);
}

#[test]
fn a_plc_that_returns_for_the_others_only_counts() {
    assert_eq!(
        changes(down_in(1000..9000), |ms| vec![peer(down_in(1000..3000)(ms))]),
        [7000, 13_000]
    );
}

#[test]
fn a_flapping_link_counts_without_a_break() {
    let slow = |ms| if ms < 30_000 { down_in(1000..3000)(ms % 3000) } else { ALL };
    assert_eq!(changes(slow, healthy), [1750, 46_000]);
    let quick = |ms| if ms < 30_000 { down_in(800..1000)(ms % 1000) } else { ALL };
    assert_eq!(changes(quick, healthy), [3000, 46_000]);
}

#[test]
fn a_rare_blip_never_counts() {
    let own =
        |ms| if ms < 10_000 { down_in(800..1000)(ms % 5000) } else { down_in(80_000..80_200)(ms) };
    assert_eq!(changes(own, healthy), [0; 0]);
}

#[test]
fn probation_ends_when_no_peer_is_any_better() {
    let unsteady = |_| vec![Heartbeat { unsteady: ["press".into()].into(), ..peer(ALL) }];
    assert_eq!(changes(down_in(1000..5000), unsteady), [1750, 5000]);
}

#[test]
fn at_boot_a_source_counts_until_it_is_read_or_known_to_be_down_for_all() {
    assert_eq!(changes(down_in(0..9000), healthy), [0, 9000]);
    let others =
        |ms| vec![peer(Gets::Down), peer(if ms < 2000 { Gets::Connecting } else { Gets::Down })];
    assert_eq!(changes(|_| Gets::Down, others), [0, 2000]);
}

#[test]
fn a_source_that_a_deployment_changes_has_time_to_connect() {
    let own = |ms| if (1000..4000).contains(&ms) { Gets::Connecting } else { ALL };
    assert_eq!(changes(own, healthy), [0; 0]);
}

#[test]
fn with_no_peer_in_hearing_a_source_counts_at_once() {
    assert_eq!(changes(down_in(1000..5000), |_| Vec::new()), [1000, 5000]);
}

#[test]
fn a_plc_that_grants_this_node_few_tags_counts_unless_it_does_so_for_all() {
    assert_eq!(changes(|_| Gets::Tags(4), healthy), [0]);
    assert_eq!(changes(|_| Gets::Tags(9), healthy), [0; 0]);
    assert_eq!(changes(|_| Gets::Tags(4), |_| vec![peer(Gets::Tags(4))]), [0; 0]);
    assert_eq!(changes(|_| Gets::Tags(0), |_| vec![peer(Gets::Tags(0))]), [0; 0]);
}
