//! The strong store: openraft over the node's storage and links.

mod client;
mod detour;
mod election;
mod log;
mod machine;
pub(crate) mod offline;
mod peer;
mod server;
mod state;
#[cfg(test)]
mod tests;
mod vetting;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub use client::QuorumError;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::VoteOf;
use openraft::{ChangeMembers, Config, SnapshotPolicy};
use parking_lot::Mutex;
pub(crate) use server::{QuorumRequest, QuorumResponse};
pub(crate) use state::{Command, Reply, State};
use tokio::sync::{broadcast, watch};

use crate::host::Lane;
use crate::lease::LeaseTable;
use crate::links::Links;
use crate::store::News;
use crate::{NodeId, Roster, StartError, Storage, Timing};

openraft::declare_raft_types!(
    pub(crate) Types: D = state::Proposal, R = Reply, NodeId = NodeId, Node = ()
);

type Raft = openraft::Raft<Types, machine::Machine>;

/// With the tail that is kept, this bounds the log in memory, on disk and at start-up.
const SNAPSHOT_EVERY_ENTRIES: u64 = 1000;
const ENTRIES_KEPT_BEHIND_SNAPSHOT: u64 = 200;

/// Who this node believes leads and votes. It says nothing of whether they are reachable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuorumView {
    pub leader: Option<NodeId>,
    pub voters: BTreeSet<NodeId>,
    /// A commit needs a majority of each. There are two while the voters change.
    pub voter_sets: Vec<BTreeSet<NodeId>>,
}

#[derive(Clone)]
pub(crate) struct Quorum(Arc<Shared>);

pub(crate) struct Shared {
    raft: Raft,
    links: Arc<Links>,
    storage: Storage,
    log: log::Log,
    timing: Timing,
    boot: u64,
    applied: Arc<machine::Applied>,
    /// The highest vote seen here or in a leader's request, and who leads under it. Requests count
    /// because Raft itself says nothing while it waits for this node's disk.
    vote: Mutex<Option<VoteOf<Types>>>,
    leader: watch::Sender<Option<NodeId>>,
    contact: Mutex<election::Contact>,
    awaited: Mutex<client::Awaited>,
}

impl Quorum {
    /// Newer rosters go to `roster`.
    pub async fn start(
        links: Arc<Links>,
        storage: Storage,
        timing: Timing,
        boot: u64,
        roster: watch::Sender<Arc<Roster>>,
    ) -> Result<Quorum, StartError> {
        let host = links.host.clone();
        let log = log::Log::load(storage.clone())?;
        let machine = machine::Machine::load(storage.clone(), log.clone(), roster)?;
        let applied = machine.applied();
        let network = peer::Peers { links: links.clone(), timing };
        let starting = Raft::new(links.me, Arc::new(config(timing)), network, log.clone(), machine);
        let raft = host.run_on(Lane::Control, async { starting.await.map_err(|e| e.to_string()) });
        let raft = raft.await.unwrap_or_else(|| Err("it panicked".into()));
        let shared = Arc::new(Shared {
            raft: raft.map_err(StartError::Quorum)?,
            links,
            storage,
            log,
            timing,
            boot,
            applied,
            vote: Mutex::default(),
            leader: watch::Sender::new(None),
            contact: Mutex::default(),
            awaited: Mutex::default(),
        });
        host.spawn(Lane::Control, follow_leader(shared.clone()));
        host.spawn(Lane::Control, finish_purge(shared.raft.clone()));
        host.spawn(Lane::Control, election::step_aside_when_disk_holds_up_commits(shared.clone()));
        host.spawn(Lane::Control, election::prompt_when_leaderless(shared.clone()));
        host.spawn(Lane::Control, Quorum(shared.clone()).copy_leases_when_out_of_touch());
        Ok(Quorum(shared))
    }

    pub fn lease_table(&self) -> watch::Receiver<Arc<LeaseTable>> {
        self.0.applied.leases.subscribe()
    }

    pub fn timing(&self) -> Timing {
        self.0.timing
    }

    /// Tells the watchers of keys. Call it under the lock that guards the change.
    pub fn announce(&self, news: News) {
        let _ = self.0.applied.key_news.send(news);
    }

    pub fn key_news(&self) -> broadcast::Receiver<News> {
        self.0.applied.key_news.subscribe()
    }

    /// Fires at each step of a switch of mode.
    pub fn switch_news(&self) -> watch::Receiver<()> {
        self.0.applied.switch_news.subscribe()
    }

    /// Fires when the vault or the roster may have changed.
    pub fn vault_news(&self) -> watch::Receiver<()> {
        self.0.applied.vault_news.subscribe()
    }

    pub fn leader(&self) -> watch::Receiver<Option<NodeId>> {
        self.0.leader.subscribe()
    }

    /// Takes a peer's copy of the roster, if it is newer.
    pub fn offer_roster(&self, roster: &Roster) {
        self.0.applied.offer_roster(roster);
    }

    /// After this, a restart finds at least the state that this node has now.
    pub async fn save_progress(&self) {
        self.0.log.save_progress().wait().await;
    }

    pub fn log_entries(&self) -> usize {
        self.0.log.len()
    }

    /// Raft's sets of voters, of which there are two during a change, and all the nodes it feeds.
    pub fn membership(&self) -> (Vec<BTreeSet<NodeId>>, BTreeSet<NodeId>) {
        let config = self.0.raft.server_metrics().borrow_watched().membership_config.clone();
        let nodes = config.membership().nodes().map(|(id, ())| *id).collect();
        (config.membership().get_joint_config().clone(), nodes)
    }

    /// On the leader only. A voter that is replaced stays on as a learner.
    pub async fn change_membership(&self, change: ChangeMembers<NodeId, ()>) -> bool {
        self.0.raft.change_membership(change, true).await.is_ok()
    }

    /// Reads the local copy, which may be behind.
    pub fn read<T>(&self, read: impl FnOnce(&state::State) -> T) -> T {
        read(&self.0.applied.contents.lock().state)
    }

    pub fn view(&self) -> QuorumView {
        let (voter_sets, _) = self.membership();
        let voters = voter_sets.iter().flatten().copied().collect();
        QuorumView { leader: *self.0.leader.borrow(), voters, voter_sets }
    }

    /// If this node leads, has `successor` lead instead, and waits until another node does.
    pub async fn pass_leadership(&self, successor: NodeId) {
        let me = self.0.links.me;
        let mut leader = self.0.leader.subscribe();
        if *leader.borrow() == Some(me) {
            let _ = self.0.raft.trigger().transfer_leader(successor).await;
            let _ = leader.wait_for(|leader| leader.is_some_and(|leader| leader != me)).await;
        }
    }
}

impl Shared {
    /// Whether the vote is as high as any seen.
    fn note_vote(&self, vote: VoteOf<Types>) -> bool {
        let mut highest = self.vote.lock();
        let is_highest = highest.is_none_or(|highest| vote >= highest);
        if is_highest && highest.replace(vote) != Some(vote) {
            let leader = vote.is_committed().then_some(vote.leader_id.node_id);
            let is_new =
                self.leader.send_if_modified(|old| std::mem::replace(old, leader) != leader);
            if is_new && let Some(leader) = leader {
                let leader = self.links.roster.borrow().name(leader);
                tracing::info!(%leader, "the quorum has a leader");
            }
        }
        is_highest
    }
}

fn config(timing: Timing) -> Config {
    let millis = |span: Duration| span.as_millis() as u64;
    Config {
        heartbeat_interval: millis(timing.raft_heartbeat()),
        // The longer of these is the leader lease. They time nothing else, because openraft's own
        // elections never end when one sync outlasts them; `election` prompts them instead.
        election_timeout_min: millis(timing.leader_lease()) - 1,
        election_timeout_max: millis(timing.leader_lease()),
        enable_elect: false,
        enable_pre_vote: Some(true),
        // A leader that restarts must not unseat the one that replaced it.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(SNAPSHOT_EVERY_ENTRIES),
        max_in_snapshot_log_to_keep: ENTRIES_KEPT_BEHIND_SNAPSHOT,
        max_payload_entries: 256,
        ..Config::default()
    }
}

/// A leader puts off a purge while a silent peer is being sent those entries, and openraft forgets
/// that purge at a restart.
async fn finish_purge(raft: Raft) {
    let Ok(Some(snapshot)) = raft.get_snapshot().await else { return };
    let covered = snapshot.meta.last_log_id.map_or(0, |last| last.index);
    if let Some(last) = covered.checked_sub(ENTRIES_KEPT_BEHIND_SNAPSHOT) {
        let _ = raft.trigger().purge_log(last).await;
    }
}

async fn follow_leader(shared: Arc<Shared>) {
    let mut metrics = shared.raft.server_metrics();
    loop {
        let vote = metrics.borrow_watched().vote;
        shared.note_vote(vote);
        if metrics.changed().await.is_err() {
            let state = shared.raft.metrics().borrow_watched().running_state.clone();
            let cause = state.err().map_or_else(|| "it panicked".into(), |error| error.to_string());
            return shared.links.host.fail(format!("the quorum stopped: {cause}"));
        }
    }
}
