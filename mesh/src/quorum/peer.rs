//! openraft's calls to other nodes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{AnyError, RaftNetworkFactory, RaftNetworkV2};

use super::vetting::Question;
use super::{QuorumRequest, QuorumResponse, Types};
use crate::host::Delivery;
use crate::links::Links;
use crate::wire::{Request, Response};
use crate::{NodeId, Timing};

/// openraft suggests less than a heartbeat, with which a slow disk would never commit.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Peers {
    pub links: Arc<Links>,
    pub timing: Timing,
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, id: NodeId, _: &()) -> Peer {
        Peer { links: self.links.clone(), timing: self.timing, id }
    }
}

pub(super) struct Peer {
    pub links: Arc<Links>,
    pub timing: Timing,
    pub id: NodeId,
}

impl Peer {
    pub async fn call(&self, request: QuorumRequest, patience: Duration) -> Option<QuorumResponse> {
        let (question, request) = (Question::of(&request), Request::Quorum(request));
        let call = self.links.call(self.id, Delivery::Urgent, self.timing.resend(), request);
        let response = match self.links.host.clock.timeout(patience, call).await?? {
            Response::Quorum(response) => question.vet(self.id, response),
            _ => None,
        };
        if response.is_none() {
            self.links.drop_malformed(self.id, "a Raft response");
        }
        response
    }

    async fn ballot(
        &self,
        request: QuorumRequest,
        patience: Duration,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(request, patience).await {
            Some(QuorumResponse::Vote(response)) => Ok(response),
            _ => Err(silent().into()),
        }
    }
}

fn silent() -> Unreachable<Types> {
    Unreachable::new(&AnyError::error("no answer"))
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        match self.call(QuorumRequest::Append(request), PATIENCE).await {
            Some(QuorumResponse::Appended(last)) => Ok(Ok(last)),
            Some(QuorumResponse::HigherVote(vote)) => Ok(Err(AppendError::HigherVote(vote))),
            Some(QuorumResponse::Conflict { log_id, hint }) => {
                Ok(Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) }))
            }
            _ => Err(silent().into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(QuorumRequest::Vote(request), PATIENCE).await
    }

    /// Writes nothing and is soon asked again, so a late answer is not worth waiting for.
    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ballot(QuorumRequest::PreVote(request), self.timing.ttl() * 2).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Bytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let request =
            QuorumRequest::Snapshot { vote, meta: snapshot.meta, data: snapshot.snapshot };
        tokio::select! {
            biased;
            response = self.call(request, PATIENCE * 4) => match response {
                Some(QuorumResponse::Snapshot(response)) => Ok(response),
                _ => Err(silent().into()),
            },
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        match self.call(QuorumRequest::TransferLeader(request), self.timing.ttl() * 2).await {
            Some(QuorumResponse::TransferLeader(response)) => Ok(response),
            _ => Err(silent().into()),
        }
    }
}
