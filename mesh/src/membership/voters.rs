//! Who should vote. No I/O.

use std::collections::BTreeSet;

use super::{Duty, Member, NodeId, Peers, Roster};

const VOTERS: usize = 3;

/// The next set of voters, if it should change now. `is_long_gone` is for members that are dead.
pub(super) fn next_voters(
    voters: &BTreeSet<NodeId>,
    leader: NodeId,
    roster: &Roster,
    peers: &Peers,
    is_long_gone: impl Fn(NodeId) -> bool,
) -> Option<BTreeSet<NodeId>> {
    let stays = |node: NodeId| roster.get(node).is_some_and(|member| member.duty != Duty::Leaving);
    let is_alive = |node: NodeId| peers.alive.contains_key(&node);
    let staying = || roster.members().filter(|member| stays(member.id()));
    let mut best: Vec<&Member> = staying().filter(|member| is_alive(member.id())).collect();

    // Two voters would only double the ways to lose the quorum, so there are one or three.
    if staying().count() < VOTERS {
        if voters.len() == 1 && voters.iter().all(|voter| stays(*voter)) {
            return None;
        }
        let one = best.iter().min_by_key(|m| (m.profile.is_witness, m.id() != leader, m.since))?;
        return Some(BTreeSet::from([one.id()]));
    }
    let may_return = |voter: &NodeId| stays(*voter) && !is_alive(*voter) && !is_long_gone(*voter);
    best.sort_by_key(|m| (!m.profile.is_witness, !voters.contains(&m.id()), m.since));
    best.truncate(VOTERS);
    // Any two must be able to let each other in after a restart, with the third gone.
    let newest = best.iter().map(|member| member.since).max()?;
    let know_each_other = best.iter().all(|member| peers.alive[&member.id()].roster >= newest);
    if best.len() < VOTERS || !know_each_other || voters.iter().any(may_return) {
        return None;
    }
    let best: BTreeSet<NodeId> = best.into_iter().map(Member::id).collect();
    if voters.len() < VOTERS {
        return Some(best);
    }
    // One at a time and the dead first, so that the old and the new set always share a majority.
    let out = voters
        .difference(&best)
        .min_by_key(|voter| is_alive(**voter) && roster.get(**voter).is_some())?;
    let into = best.difference(voters).next()?;
    Some(voters.iter().filter(|voter| *voter != out).chain([into]).copied().collect())
}
