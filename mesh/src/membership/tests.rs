use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::gossip::Peer;
use super::voters::next_voters;
use super::{Duty, Member, NodeId, Peers, Profile, PublicKey, Roster};
use crate::SealingKey;

pub(crate) fn id(number: u8) -> NodeId {
    PublicKey([number; 32]).id()
}

/// Members n1, n2 and so on, which joined in that order.
pub(crate) fn roster_of(count: u8) -> Roster {
    static SEALING: std::sync::LazyLock<crate::secrets::SealingPublicKey> =
        std::sync::LazyLock::new(|| SealingKey::from_bytes([1; 32]).public_key());
    let mut roster = Roster::default();
    for number in 1..=count {
        let (name, address) = (format!("n{number}"), format!("n{number}:7400").parse().unwrap());
        let profile = Profile { name, address, cell: "line".into(), is_witness: false };
        roster.add(Member::new(PublicKey([number; 32]), *SEALING, profile));
    }
    roster
}

fn ids(numbers: &[u8]) -> BTreeSet<NodeId> {
    numbers.iter().copied().map(id).collect()
}

fn alive(numbers: &[u8], roster: &Roster) -> Peers {
    let (mut peers, peer) =
        (Peers::default(), Peer { boot: 1, roster: roster.version(), documents: 0, beacon: 0 });
    peers.alive.extend(numbers.iter().map(|number| (id(*number), peer)));
    peers
}

#[test]
fn there_is_one_voter_until_three_nodes_run_and_know_each_other() {
    let next = |roster: &Roster, peers| next_voters(&ids(&[1]), id(1), roster, &peers, |_| false);
    let (two, three) = (roster_of(2), roster_of(3));
    assert_eq!(next(&two, alive(&[1, 2], &two)), None);
    assert_eq!(next(&three, alive(&[1, 2], &three)), None);
    assert_eq!(next(&three, alive(&[1, 2, 3], &two)), None);
    assert_eq!(next(&three, alive(&[1, 2, 3], &three)), Some(ids(&[1, 2, 3])));
}

#[test]
fn a_dead_voter_is_replaced_only_when_it_is_long_gone_and_there_is_a_spare() {
    let roster = roster_of(4);
    let next = |running: &[u8], is_long_gone| {
        next_voters(&ids(&[1, 2, 3]), id(1), &roster, &alive(running, &roster), |_| is_long_gone)
    };
    assert_eq!(next(&[1, 2, 3, 4], true), None);
    assert_eq!(next(&[1, 3, 4], false), None);
    assert_eq!(next(&[1, 3], true), None);
    assert_eq!(next(&[1, 3, 4], true), Some(ids(&[1, 3, 4])));
}

#[test]
fn a_witness_is_preferred_as_one_of_three_but_not_as_the_only_voter() {
    let mut roster = roster_of(4);
    roster.update(id(4), |member| member.profile.is_witness = true);
    let peers = alive(&[1, 2, 3, 4], &roster);
    let voters = next_voters(&ids(&[1, 2, 3]), id(1), &roster, &peers, |_| false).unwrap();
    assert_eq!(voters, ids(&[1, 2, 4]));
    [1, 3].iter().for_each(|node| roster.update(id(*node), |member| member.duty = Duty::Leaving));
    assert_eq!(next_voters(&voters, id(4), &roster, &peers, |_| false), Some(ids(&[2])));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn voters_change_one_at_a_time_and_settle_on_live_nodes_that_stay(
        voters in prop::sample::subsequence(&[1u8, 2, 3, 4, 5, 6][..], 3),
        running in prop::sample::subsequence(&[1u8, 2, 3, 4, 5, 6][..], 4..=6),
        witnesses in prop::sample::subsequence(&[1u8, 2, 3, 4, 5, 6][..], 0..=4),
        leaving in 1..=7u8,
    ) {
        let mut roster = roster_of(6);
        witnesses.iter().for_each(|n| roster.update(id(*n), |m| m.profile.is_witness = true));
        roster.update(id(leaving), |member| member.duty = Duty::Leaving);
        let (peers, mut voters, mut steps) = (alive(&running, &roster), ids(&voters), 0);
        let running = ids(&running);
        while let Some(next) = next_voters(&voters, id(1), &roster, &peers, |_| true) {
            steps += 1;
            prop_assert!(steps <= 3);
            prop_assert_eq!((next.len(), (&next & &voters).len()), (3, 2));
            prop_assert!(voters.is_subset(&running) || (&voters - &next).is_disjoint(&running));
            voters = next;
        }
        prop_assert!(voters.is_subset(&running) && !voters.contains(&id(leaving)));
    }
}
