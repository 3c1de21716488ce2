//! Gets a proposal or a read to whichever node leads.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;

use super::peer::Peer;
use super::state::{Command, Proposal, Reply};
use super::{Quorum, QuorumRequest, QuorumResponse, Shared};
use crate::NodeId;
use crate::lease::LeaseCommand;

/// Why the voters gave no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuorumError {
    /// The request has had no effect, and never will.
    #[error("the mesh has no quorum; start or reconnect a majority of its voters")]
    Unavailable,
    #[error(
        "the quorum did not answer in time, so the write may or may not take effect; \
         start or reconnect a majority of the voters, and look to find out"
    )]
    /// The write was sent, and may still take effect.
    Unknown,
}

/// The serial numbers of this node's proposals that someone is waiting for.
#[derive(Default)]
pub(super) struct Awaited {
    last_serial: u64,
    serials: BTreeSet<u64>,
}

struct Awaiting<'a>(&'a Shared, u64);

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        self.0.awaited.lock().serials.remove(&self.1);
    }
}

impl Quorum {
    /// Commits the command exactly once, and waits until this node has applied it.
    pub async fn commit(&self, command: Command) -> Result<Reply, QuorumError> {
        let clock = &self.0.links.host.clock;
        let ends = clock.now() + self.patience();
        // What is never sent can be refused for certain.
        if self.has_lost_leader() {
            self.catch_up(self.patience() * 3 / 4).await?;
        }
        let (entries, reply) = clock
            .timeout(ends - clock.now(), self.propose(command))
            .await
            .ok_or(QuorumError::Unknown)?;
        // A node whose disk is stuck cannot apply it, and it is committed all the same.
        clock.timeout(ends - clock.now(), reached(&self.0.applied.count, entries)).await;
        Ok(reply)
    }

    /// How long a caller waits: long enough for an election or two.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(2).max(self.0.timing.ttl() * 3)
    }

    /// Commits the command exactly once, and waits until the lease table shows it. Never gives up.
    pub async fn commit_lease(&self, command: LeaseCommand) {
        let (entries, _) = self.propose(Command::Lease(command)).await;
        reached(&self.0.applied.leases_count, entries).await;
    }

    /// Commits the command exactly once, through whichever voter can be reached. Never gives up.
    pub async fn insist_on(&self, command: Command) {
        self.propose(command).await;
    }

    /// Waits until this node has applied everything that was committed before the call.
    pub async fn catch_up(&self, patience: Duration) -> Result<(), QuorumError> {
        let caught_up = async {
            let (entries, _) = self.through_leader(QuorumRequest::Read).await;
            reached(&self.0.applied.count, entries).await;
        };
        self.0.links.host.clock.timeout(patience, caught_up).await.ok_or(QuorumError::Unavailable)
    }

    async fn propose(&self, command: Command) -> (u64, Reply) {
        let shared = &*self.0;
        let (serial, oldest_awaited) = {
            let Awaited { last_serial, serials } = &mut *shared.awaited.lock();
            *last_serial += 1;
            serials.insert(*last_serial);
            (*last_serial, serials.first().copied().unwrap_or(*last_serial))
        };
        let _awaiting = Awaiting(shared, serial);
        let (node, boot) = (shared.links.me, shared.boot);
        let proposal = Proposal { node, boot, serial, oldest_awaited, command };
        tokio::select! {
            biased;
            committed = self.through_leader(QuorumRequest::Propose(proposal.clone())) => committed,
            committed = self.through_other_voters(&proposal) => committed,
        }
    }

    /// The number of entries that cover the request, and its reply. Never gives up.
    pub(super) async fn through_leader(&self, request: QuorumRequest) -> (u64, Reply) {
        let Shared { links, timing, leader, .. } = &*self.0;
        let mut leader = leader.subscribe();
        let pause_min = timing.ttl() / 100;
        let mut pause = pause_min;
        loop {
            let current = *leader.borrow_and_update();
            let attempt = async {
                let response = match current {
                    None => std::future::pending().await,
                    Some(id) if id == links.me => Some(self.serve(request.clone()).await),
                    Some(id) => self.peer(id).call(request.clone(), Duration::MAX).await,
                };
                if let Some(QuorumResponse::Committed { entries, reply }) = response {
                    return Some((entries, reply));
                }
                links.host.clock.sleep(pause).await;
                None
            };
            tokio::select! {
                biased;
                committed = attempt => match committed {
                    Some(committed) => return committed,
                    None => pause = (pause * 2).min(timing.ttl() / 2),
                },
                _ = leader.changed() => pause = pause_min,
            }
        }
    }

    pub(super) fn peer(&self, id: NodeId) -> Peer {
        Peer { links: self.0.links.clone(), timing: self.0.timing, id }
    }
}

async fn reached(count: &watch::Sender<u64>, entries: u64) {
    let _ = count.subscribe().wait_for(|count| *count >= entries).await;
}
