//! Keeps leases working on a node that has its voters' support but cannot follow the log, because
//! its own disk is stuck or its link to the leader is cut. Without this it would hold on to a lease
//! that it can no longer use, and no standby could take over.

use std::time::Duration;

use openraft::Instant;
use openraft::async_runtime::WatchReceiver;

use super::state::{Proposal, Reply};
use super::{Quorum, QuorumRequest, QuorumResponse};
use crate::NodeId;

impl Quorum {
    /// Begins only once the direct way has been slow. Never gives up.
    pub(super) async fn through_other_voters(&self, proposal: &Proposal) -> (u64, Reply) {
        let ttl = self.0.timing.ttl();
        let mut turn = 0;
        loop {
            self.0.links.host.clock.sleep(ttl).await;
            let request = QuorumRequest::Relay(proposal.clone());
            if let Some(QuorumResponse::Committed { entries, reply }) =
                self.ask_a_voter(&mut turn, request, ttl * 2).await
            {
                return (entries, reply);
            }
        }
    }

    /// Any node's copy of the table is committed state, so any will do that is newer.
    pub(super) async fn copy_leases_when_out_of_touch(self) {
        let (clock, ttl) = (&self.0.links.host.clock, self.0.timing.ttl());
        let mut turn = 0;
        loop {
            clock.sleep(ttl).await;
            if self.is_out_of_touch() {
                let request = QuorumRequest::Leases(*self.0.applied.leases_count.borrow());
                if let Some(QuorumResponse::Leases(count, table)) =
                    self.ask_a_voter(&mut turn, request, ttl).await
                {
                    self.0.applied.offer_leases(count, Some(table));
                }
            }
        }
    }

    fn is_out_of_touch(&self) -> bool {
        // Heartbeats are still answered while new entries wait for the disk.
        let stall = self.0.storage.stalled_for(self.0.links.host.clock.now());
        stall > self.0.timing.ttl() / 2 || self.has_lost_leader()
    }

    /// Whether the leader has been silent for a TTL or, on the leader, a majority has.
    pub(super) fn has_lost_leader(&self) -> bool {
        let shared = &*self.0;
        let (now, ttl) = (shared.links.host.clock.now(), shared.timing.ttl());
        if *shared.leader.borrow() == Some(shared.links.me) {
            let acknowledged = shared.raft.metrics().borrow_watched().last_quorum_acked;
            return acknowledged.is_none_or(|at| at.elapsed() > ttl);
        }
        shared.contact.lock().last.is_none_or(|last| now - last > ttl)
    }

    /// The voters take turns.
    async fn ask_a_voter(
        &self,
        turn: &mut usize,
        request: QuorumRequest,
        patience: Duration,
    ) -> Option<QuorumResponse> {
        let table = self.0.applied.leases.borrow().clone();
        let others = table.voters().iter().copied().filter(|voter| *voter != self.0.links.me);
        let others: Vec<NodeId> = others.collect();
        *turn = turn.wrapping_add(1);
        let voter = others.get(*turn % others.len().max(1))?;
        self.peer(*voter).call(request, patience).await
    }
}
