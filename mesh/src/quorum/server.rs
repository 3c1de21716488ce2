//! Answers other nodes' Raft calls, and as leader their proposals and reads.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use openraft::raft::{
    AppendEntriesRequest, AppendError, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{ReadPolicy, Snapshot};
use serde::{Deserialize, Serialize};

use super::election::Hearing;
use super::state::{Proposal, Reply};
use super::{Quorum, Types};
use crate::lease::LeaseTable;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum QuorumRequest {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Snapshot {
        vote: VoteOf<Types>,
        meta: SnapshotMetaOf<Types>,
        data: Bytes,
    },
    TransferLeader(TransferLeaderRequest<Types>),
    Propose(Proposal),
    /// Asks how much of the log a linearizable read must have applied.
    Read,
    /// Asks a voter to pass a proposal on to the leader.
    Relay(Proposal),
    /// Asks for the lease table, if it stands for more entries than this.
    Leases(u64),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum QuorumResponse {
    Appended(Option<LogIdOf<Types>>),
    Conflict {
        log_id: LogIdOf<Types>,
        hint: Option<Vec<LogIdOf<Types>>>,
    },
    HigherVote(VoteOf<Types>),
    Vote(VoteResponse<Types>),
    Snapshot(SnapshotResponse<Types>),
    TransferLeader(TransferLeaderResponse<Types>),
    /// The proposal or read is covered by this many entries.
    Committed {
        entries: u64,
        reply: Reply,
    },
    Leases(u64, Arc<LeaseTable>),
    /// This node does not lead, or cannot serve just now.
    Declined,
}

impl Quorum {
    pub fn serve(&self, request: QuorumRequest) -> BoxFuture<'_, QuorumResponse> {
        Box::pin(async { self.try_serve(request).await.unwrap_or(QuorumResponse::Declined) })
    }

    async fn try_serve(&self, request: QuorumRequest) -> Option<QuorumResponse> {
        let raft = &self.0.raft;
        Some(match request {
            QuorumRequest::Append(mut request) => {
                // openraft would take a false position in an earlier term as passed by any entry of
                // this one. The leader's own first commit follows at once, so this delays nothing.
                if request.leader_commit.is_some_and(|id| id.leader_id != request.vote.leader_id) {
                    request.leader_commit = request.leader_commit.min(request.last_log_id());
                }
                let _hearing = self.hearing(&request.vote);
                match raft.append_entries(request).await.ok()? {
                    Ok(last) => QuorumResponse::Appended(last),
                    Err(AppendError::HigherVote(vote)) => QuorumResponse::HigherVote(vote),
                    Err(AppendError::Conflict { log_id, hint }) => {
                        QuorumResponse::Conflict { log_id, hint: hint.map(|hint| hint.log_ids) }
                    }
                }
            }
            QuorumRequest::Vote(request) => QuorumResponse::Vote(raft.vote(request).await.ok()?),
            QuorumRequest::PreVote(request) => {
                QuorumResponse::Vote(raft.pre_vote(request).await.ok()?)
            }
            QuorumRequest::Snapshot { vote, meta, data } => {
                let _hearing = self.hearing(&vote);
                let snapshot = Snapshot { meta, snapshot: data };
                QuorumResponse::Snapshot(raft.install_full_snapshot(vote, snapshot).await.ok()?)
            }
            QuorumRequest::TransferLeader(request) => {
                QuorumResponse::TransferLeader(raft.handle_transfer_leader(request).await.ok()?)
            }
            QuorumRequest::Propose(_) if self.0.storage.is_backed_up() => return None,
            QuorumRequest::Propose(proposal) => {
                let written = raft.client_write(proposal).await.ok()?;
                QuorumResponse::Committed { entries: written.log_id.index + 1, reply: written.data }
            }
            QuorumRequest::Relay(proposal) => {
                let passed_on = self.through_leader(QuorumRequest::Propose(proposal));
                let patience = self.0.timing.ttl() * 10;
                let (entries, reply) = self.0.links.host.clock.timeout(patience, passed_on).await?;
                QuorumResponse::Committed { entries, reply }
            }
            QuorumRequest::Leases(known) => {
                let (count, table) = self.0.applied.leases_after(known)?;
                QuorumResponse::Leases(count, table)
            }
            QuorumRequest::Read => {
                let linearizer = raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
                let entries = linearizer.read_log_id().index() + 1;
                QuorumResponse::Committed { entries, reply: Reply::Done }
            }
        })
    }

    /// A leader that has been replaced is no reason to put off an election.
    fn hearing(&self, leader: &VoteOf<Types>) -> Option<Hearing<'_>> {
        self.0.note_vote(*leader).then(|| Hearing::begin(&self.0))
    }
}
