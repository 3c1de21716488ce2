//! Prompts an election as soon as one could be won, and gives it as long as the disks need.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;

use super::Shared;
use crate::NodeId;
use crate::host::Mono;

const PATIENCE_MAX: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Contact {
    /// When a request from the leader was last answered.
    pub last: Option<Mono>,
    /// The leader's requests that wait for this node's disk. It sends no more until they end.
    unanswered: usize,
}

/// Held while a request from the leader is being served.
pub(super) struct Hearing<'a>(&'a Shared);

impl Hearing<'_> {
    pub fn begin(shared: &Shared) -> Hearing<'_> {
        shared.contact.lock().unanswered += 1;
        Hearing(shared)
    }
}

impl Drop for Hearing<'_> {
    fn drop(&mut self) {
        let mut contact = self.0.contact.lock();
        contact.unanswered -= 1;
        contact.last = Some(self.0.links.host.clock.now());
    }
}

pub(super) async fn prompt_when_leaderless(shared: Arc<Shared>) {
    let (host, ttl) = (&shared.links.host, shared.timing.ttl());
    let (first_pause, first_patience) = (ttl / 20, ttl / 2);
    let (mut pause, mut patience) = (first_pause, first_patience);
    let mut last_vote = None;
    loop {
        let wait = time_until_prompt(&shared);
        if !wait.is_zero() {
            (pause, patience, last_vote) = (first_pause, first_patience, None);
            host.clock.sleep(wait).await;
            continue;
        }
        // This waits while Raft is saving a vote, so that prompts do not pile up behind the disk.
        let Ok(vote) = shared.raft.with_raft_state(|state| *state.vote_ref()).await else { return };
        let is_new = last_vote.replace(vote).map_or(!vote.is_committed(), |last| last != vote);
        if is_new {
            // An election is under way. Another would cancel it, and cost every voter a sync.
            let mut leader = shared.leader.subscribe();
            host.clock.timeout(host.jittered(patience), leader.changed()).await;
            patience = (patience * 2).min(PATIENCE_MAX);
        } else if time_until_prompt(&shared).is_zero() {
            // The pre-vote changes nothing unless a majority has lost the leader too.
            let _ = shared.raft.trigger().elect(true).await;
            host.clock.sleep(host.jittered(pause)).await;
            pause = (pause * 5 / 4).min(ttl / 2);
        }
    }
}

fn time_until_prompt(shared: &Shared) -> Duration {
    let (me, lease) = (shared.links.me, shared.timing.leader_lease());
    let metrics = shared.raft.server_metrics();
    let metrics = metrics.borrow_watched();
    // After a restart a node's vote may still name it as the leader that it no longer is.
    let leader = metrics.current_leader.filter(|leader| *leader != me || metrics.state.is_leader());
    let voters = metrics.membership_config.membership().voter_ids();
    let rank = voters.filter(|voter| Some(*voter) != leader).position(|voter| voter == me);
    let contact = shared.contact.lock();
    match (rank, contact.last) {
        (None, _) => lease,
        _ if contact.unanswered > 0 => lease,
        (Some(_), None) => Duration::ZERO,
        // Survivors take turns, so that the first is rarely disturbed. All must try, because the
        // first may have the shorter log.
        (Some(rank), Some(last)) => {
            let turn = lease / 50 + lease / 12 * rank as u32;
            (last + lease + turn) - shared.links.host.clock.now()
        }
    }
}

/// A leader needs no disk of its own while two followers answer. With only one, a stuck disk stops
/// every commit, and that follower will vote for nobody else as long as it hears this leader.
pub(super) async fn step_aside_when_disk_holds_up_commits(shared: Arc<Shared>) {
    let (me, clock, ttl) = (shared.links.me, &shared.links.host.clock, shared.timing.ttl());
    let mut leader = shared.leader.subscribe();
    // The last entry at each of the two previous looks.
    let (mut earlier, mut previous) = (None, None);
    while leader.wait_for(|leader| *leader == Some(me)).await.is_ok() {
        clock.sleep(ttl).await;
        let quick_follower = {
            let metrics = shared.raft.metrics();
            let metrics = metrics.borrow_watched();
            let is_held_up = previous > earlier
                && previous > metrics.cluster_committed.map(|id| id.index)
                && shared.storage.stalled_for(clock.now()) > ttl / 2;
            // It has saved an entry that is at most two looks old. When every disk is slow, an
            // election would only add to the wait.
            let is_quick = |voter: &NodeId| {
                let matched = metrics.replication.as_ref().and_then(|all| *all.get(voter)?);
                is_held_up && *voter != me && matched.map(|id| id.index) >= previous
            };
            let found = metrics.membership_config.membership().voter_ids().find(is_quick);
            (earlier, previous) = (previous, metrics.last_log_index);
            found
        };
        if let Some(successor) = quick_follower {
            tracing::warn!("this node's disk holds up the quorum, so it passes on the leadership");
            let _ = shared.raft.trigger().transfer_leader(successor).await;
        }
    }
}
