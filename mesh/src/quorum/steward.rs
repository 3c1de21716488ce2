//! The leader's housekeeping: every member follows the log, and three of them vote.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;

use super::state::State;
use super::{Command, Quorum};
use crate::lease::LeaseCommand;
use crate::{Member, NodeId, Peers};

const VOTERS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(20);

enum Chore {
    Commit(Command),
    Change(ChangeMembers<NodeId, ()>),
}

pub(super) async fn keep_membership(quorum: Quorum, mut peers: watch::Receiver<Arc<Peers>>) {
    let shared = &*quorum.0;
    let clock = &shared.links.host.clock;
    let mut leader = shared.leader.subscribe();
    let mut roster = shared.links.roster.clone();
    let mut leases = quorum.lease_table();
    let mut metrics = shared.raft.server_metrics();
    loop {
        let _ = leader.wait_for(|leader| *leader == Some(shared.links.me)).await;
        let known_peers = peers.borrow_and_update().clone();
        if next_chore(&quorum, &known_peers).is_none() {
            tokio::select! {
                biased;
                Ok(()) = roster.changed() => {}
                Ok(()) = leases.changed() => {}
                Ok(()) = peers.changed() => {}
                Ok(()) = metrics.changed() => {}
                else => return,
            }
            continue;
        }
        // A new leader's own copy may be behind, so it looks again before it acts.
        let is_done = quorum.catch_up(PATIENCE).await.is_ok()
            && match next_chore(&quorum, &known_peers) {
                None => true,
                Some(Chore::Commit(command)) => quorum.commit(command, PATIENCE).await.is_ok(),
                Some(Chore::Change(change)) => {
                    let changed =
                        clock.timeout(PATIENCE, shared.raft.change_membership(change, true));
                    matches!(changed.await, Some(Ok(_)))
                }
            };
        if !is_done {
            clock.sleep(shared.timing.ttl()).await;
        }
    }
}

fn next_chore(quorum: &Quorum, peers: &Peers) -> Option<Chore> {
    let config = quorum.0.raft.server_metrics().borrow_watched().membership_config.clone();
    let membership = config.membership();
    quorum.read(|state| {
        if state.roster.version() == 0 {
            let roster = quorum.0.links.roster.borrow();
            return Some(Chore::Commit(Command::Found((**roster).clone())));
        }
        let ids = state.roster.members().map(Member::id);
        let missing: BTreeMap<NodeId, ()> =
            ids.filter(|id| membership.get_node(id).is_none()).map(|id| (id, ())).collect();
        if !missing.is_empty() {
            return Some(Chore::Change(ChangeMembers::AddNodes(missing)));
        }
        let voters = state.leases.voters();
        if membership.get_joint_config().as_slice() != std::slice::from_ref(voters) {
            // Every epoch moves to the new voters first, or is revoked.
            let is_ready = state.leases.outdated_epochs().next().is_none();
            return is_ready
                .then(|| Chore::Change(ChangeMembers::ReplaceAllVoters(voters.clone())));
        }
        let voters = choose_voters(state, peers)?;
        Some(Chore::Commit(Command::Lease(LeaseCommand::SetVoters(voters))))
    })
}

/// Two voters would only double the ways to lose the quorum, so it grows from one straight to three.
fn choose_voters(state: &State, peers: &Peers) -> Option<BTreeSet<NodeId>> {
    let voters = state.leases.voters();
    let is_candidate = |member: &&Member| peers.alive.contains_key(&member.id());
    let mut chosen: Vec<&Member> = state.roster.members().filter(is_candidate).collect();
    chosen.sort_by_key(|member| (!voters.contains(&member.id()), member.since));
    chosen.truncate(VOTERS);
    // Any two must be able to let each other in after a restart, with the third gone.
    let newest = chosen.iter().map(|member| member.since).max()?;
    let know_each_other = chosen.iter().all(|member| peers.alive[&member.id()].roster >= newest);
    let chosen: BTreeSet<NodeId> = chosen.into_iter().map(Member::id).collect();
    (voters.len() < VOTERS && chosen.len() == VOTERS && know_each_other).then_some(chosen)
}
