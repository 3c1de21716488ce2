//! The leader's housekeeping: every member follows the log, the right ones vote, and one that is
//! leaving goes when nothing rests on it any more.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::{join, join_all};
use openraft::ChangeMembers;

use super::voters::next_voters;
use super::{Duty, Member, MemberCommand, NodeId, Peers};
use crate::host::{Delivery, Mono};
use crate::lease::LeaseCommand;
use crate::mesh::Parts;
use crate::quorum::{Command, State};
use crate::store::Eventual;
use crate::wire::Request;

/// A voter that has been dead for this many rounds of gossip is replaced, if another node can vote.
const LONG_GONE_ROUNDS: u32 = 100;

enum Chore {
    SetVoters(BTreeSet<NodeId>),
    Change(ChangeMembers<NodeId, ()>),
    PassLeadership(NodeId),
    Dismiss(NodeId),
}

pub(crate) async fn keep_membership(parts: Arc<Parts>) {
    let (me, quorum, clock) = (parts.links.me, &parts.quorum, &parts.links.host.clock);
    let (mut leader, mut leases) = (quorum.leader(), quorum.lease_table());
    let (mut roster, mut peers) = (parts.links.roster.clone(), parts.gossip.peers.clone());
    let mut dead_since = BTreeMap::new();
    loop {
        if *leader.borrow() != Some(me) {
            dead_since.clear();
            let _ = leader.wait_for(|leader| *leader == Some(me)).await.map(drop);
        }
        let (known, now) = (peers.borrow_and_update().clone(), clock.now());
        let dead = quorum.view().voters.into_iter().filter(|voter| known.is_dead(*voter));
        dead_since =
            dead.map(|voter| (voter, dead_since.get(&voter).copied().unwrap_or(now))).collect();
        let chore = || quorum.read(|state| next_chore(&parts, state, &known, &dead_since));
        if chore().is_none() {
            tokio::select! {
                biased;
                Ok(()) = roster.changed() => {}
                Ok(()) = leases.changed() => {}
                Ok(()) = peers.changed() => {}
                () = clock.sleep(parts.timing.gossip() * 5) => {}
            }
            continue;
        }
        let work = async {
            // A new leader's own copy may be behind, so it looks again before it acts.
            quorum.catch_up(quorum.patience()).await.ok()?;
            perform(&parts, chore()?).await.then_some(())
        };
        if clock.timeout(quorum.patience() * 5, work).await.flatten().is_none() {
            clock.sleep(parts.timing.ttl()).await;
        }
    }
}

fn next_chore(
    parts: &Parts,
    state: &State,
    peers: &Peers,
    dead_since: &BTreeMap<NodeId, Mono>,
) -> Option<Chore> {
    let (me, State { roster, leases, .. }) = (parts.links.me, state);
    let (voting, fed) = parts.quorum.membership();
    let voters = leases.voters();
    let missing = roster.members().map(Member::id).filter(|id| !fed.contains(id));
    let missing: BTreeMap<NodeId, ()> = missing.map(|id| (id, ())).collect();
    if !missing.is_empty() {
        return Some(Chore::Change(ChangeMembers::AddNodes(missing)));
    }
    let votes =
        |node: &NodeId| voters.contains(node) || voting.iter().any(|set| set.contains(node));
    if !voters.contains(&me) {
        let is_able = |node: &&NodeId| {
            voting.iter().all(|set| set.contains(node)) && peers.boot(**node).is_some()
        };
        if let Some(successor) = voters.iter().find(is_able) {
            return Some(Chore::PassLeadership(*successor));
        }
    }
    if voting.as_slice() != std::slice::from_ref(voters) {
        // Every epoch moves to the new voters first, or is revoked.
        let is_ready = leases.outdated_epochs().next().is_none();
        return is_ready.then(|| Chore::Change(ChangeMembers::ReplaceAllVoters(voters.clone())));
    }
    let now = parts.links.host.clock.now();
    let is_long_gone = |node| {
        dead_since
            .get(&node)
            .is_some_and(|since| now - *since >= parts.timing.gossip() * LONG_GONE_ROUNDS)
    };
    if let Some(next) = next_voters(voters, me, roster, peers, is_long_gone) {
        return Some(Chore::SetVoters(next));
    }
    let strays: BTreeSet<NodeId> =
        fed.into_iter().filter(|id| roster.get(*id).is_none() && !votes(id)).collect();
    if !strays.is_empty() {
        return Some(Chore::Change(ChangeMembers::RemoveNodes(strays)));
    }
    let may_go = |member: &&Member| {
        let id = member.id();
        // It takes no eventual write once it has saved a roster that says that it is leaving.
        let has_stopped = peers.alive.get(&id).is_some_and(|peer| peer.roster >= roster.version())
            && !votes(&id)
            && !state.keyspace.switches.stragglers.contains_key(&id)
            && leases.leases().all(|(_, lease)| lease.holder != id);
        member.duty == Duty::Leaving && (has_stopped || peers.is_dead(id))
    };
    roster.members().find(may_go).map(|member| Chore::Dismiss(member.id()))
}

async fn perform(parts: &Parts, chore: Chore) -> bool {
    let quorum = &parts.quorum;
    match chore {
        Chore::SetVoters(voters) => {
            // Gossip takes a second to miss a node, and a voter that is gone cannot be taken back.
            let incoming = &voters - quorum.lease_table().borrow().voters();
            let (new, all) = join(answering(parts, &incoming), answering(parts, &voters)).await;
            if new < incoming.len() || all * 2 <= voters.len() {
                return false;
            }
            let names: Vec<String> =
                voters.iter().map(|id| parts.links.roster.borrow().name(*id)).collect();
            tracing::info!(voters = ?names, "changing the voters");
            quorum.commit(Command::Lease(LeaseCommand::SetVoters(voters))).await.is_ok()
        }
        Chore::Change(ChangeMembers::ReplaceAllVoters(voters)) => {
            answering(parts, &voters).await * 2 > voters.len()
                && quorum.change_membership(ChangeMembers::ReplaceAllVoters(voters)).await
        }
        Chore::Change(change) => quorum.change_membership(change).await,
        Chore::PassLeadership(successor) => {
            quorum.pass_leadership(successor).await;
            true
        }
        Chore::Dismiss(node) => {
            let is_alive = parts.gossip.peers.borrow().boot(node).is_some();
            if is_alive {
                parts.documents.pull_everything_from(node).await;
            } else if answering(parts, &BTreeSet::from([node])).await > 0 {
                // It has just started, and gossip has yet to hear it.
                return false;
            }
            let keys = parts.documents.position(&Eventual::shelf(node));
            quorum.commit(MemberCommand::Remove { node, keys }.into()).await.is_ok()
                && quorum.read(|state| state.roster.get(node).is_none())
        }
    }
}

/// How many of these nodes answer when asked now.
async fn answering(parts: &Parts, nodes: &BTreeSet<NodeId>) -> usize {
    let (links, ttl) = (&parts.links, parts.timing.ttl());
    let answers = nodes.iter().map(|node| async move {
        let call = links.call(*node, Delivery::Urgent, ttl, Request::Roster);
        *node == links.me || links.host.clock.timeout(ttl * 2, call).await.is_some()
    });
    join_all(answers).await.into_iter().filter(|answer| *answer).count()
}
