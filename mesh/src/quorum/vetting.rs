//! openraft trusts its peers, and stops on a message that no honest one could have sent. Such
//! messages are turned away here.

use openraft::EntryPayload;
use openraft::raft::{SnapshotResponse, VoteResponse};
use openraft::type_config::alias::{LogIdOf, VoteOf};

use super::{Quorum, QuorumRequest, QuorumResponse, State, Types};
use crate::{NodeId, wire};

type LogId = LogIdOf<Types>;
type Vote = VoteOf<Types>;
type Membership = openraft::Membership<NodeId, ()>;

/// No term or index comes near this, so counting on from one cannot overflow.
const COUNT_MAX: u64 = 1 << 62;

impl Quorum {
    pub fn is_well_formed(&self, from: NodeId, request: &QuorumRequest) -> bool {
        let is_own = |vote: &Vote| is_sane(vote) && vote.leader_id.node_id == from;
        let is_leaders = |vote: &Vote, ids: &[LogId]| {
            is_own(vote)
                && vote.is_committed()
                && ids.iter().all(|id| is_known_by(vote, id))
                && self.0.log.can_be_leaders(vote, ids)
        };
        match request {
            QuorumRequest::Append(request) => {
                let (entries, commit) = (&request.entries, request.leader_commit);
                let ids = request.prev_log_id.into_iter().chain(entries.iter().map(|e| e.log_id));
                let ids = Vec::from_iter(ids);
                is_leaders(&request.vote, &ids)
                    && is_leaders(&request.vote, commit.as_slice())
                    && (request.prev_log_id.is_some() || ids.first().is_none_or(|id| id.index == 0))
                    && ids.is_sorted_by(|a, b| a.index + 1 == b.index && a < b)
                    && commit.is_none_or(|commit| ids.iter().all(|id| share_a_log(id, &commit)))
                    && entries.iter().all(|entry| match &entry.payload {
                        EntryPayload::Membership(membership) => can_vote(membership),
                        _ => true,
                    })
            }
            QuorumRequest::Vote(request) | QuorumRequest::PreVote(request) => {
                is_own(&request.vote)
                    && !request.vote.is_committed()
                    && request.last_log_id.is_none_or(|id| is_known_by(&request.vote, &id))
            }
            QuorumRequest::Snapshot { vote, meta, data } => {
                let (Some(last), Some(since)) = (meta.last_log_id, *meta.last_membership.log_id())
                else {
                    return false;
                };
                is_leaders(vote, &[since, last])
                    && since <= last
                    && share_a_log(&since, &last)
                    && can_vote(meta.last_membership.membership())
                    && wire::decode::<State>(data).is_ok()
            }
            _ => true,
        }
    }
}

/// What a request says that its answer must agree with.
#[derive(Default)]
pub(super) struct Question {
    vote: Option<Vote>,
    previous: Option<LogId>,
    last: Option<LogId>,
}

impl Question {
    pub fn of(request: &QuorumRequest) -> Question {
        let under = |vote: &Vote| Question { vote: Some(*vote), ..Question::default() };
        match request {
            QuorumRequest::Append(request) => {
                let (previous, last) = (request.prev_log_id, request.last_log_id());
                Question { previous, last, ..under(&request.vote) }
            }
            QuorumRequest::Vote(request) | QuorumRequest::PreVote(request) => under(&request.vote),
            QuorumRequest::Snapshot { vote, .. } => under(vote),
            _ => Question::default(),
        }
    }

    /// The answer as openraft may see it, or `None` if it is malformed.
    pub fn vet(&self, from: NodeId, mut response: QuorumResponse) -> Option<QuorumResponse> {
        // Told of a later vote for itself, openraft would take it and go on under the older one.
        // So it is told only of the term.
        if let QuorumResponse::HigherVote(vote)
        | QuorumResponse::Vote(VoteResponse { vote, .. })
        | QuorumResponse::Snapshot(SnapshotResponse { vote, .. }) = &mut response
            && let Some(asked) = self.vote.map(|vote| vote.leader_id)
            && vote.leader_id.node_id == asked.node_id
            && vote.leader_id.term > asked.term
        {
            *vote = Vote::new(vote.leader_id.term, from);
        }
        self.admits(&response).then_some(response)
    }

    fn admits(&self, response: &QuorumResponse) -> bool {
        match response {
            QuorumResponse::Appended(last) => *last == self.last,
            QuorumResponse::Conflict { log_id, hint } => {
                let hint = hint.as_deref().unwrap_or_default();
                Some(*log_id) == self.previous
                    && hint.iter().all(|id| id.index < COUNT_MAX)
                    && hint.is_sorted_by(|a, b| a <= b && share_a_log(a, b))
            }
            QuorumResponse::HigherVote(vote) => is_sane(vote) && Some(*vote) > self.vote,
            QuorumResponse::Vote(response) => {
                is_sane(&response.vote)
                    && response.last_log_id.is_none_or(|id| id.index < COUNT_MAX)
            }
            QuorumResponse::Snapshot(response) => is_sane(&response.vote),
            _ => true,
        }
    }
}

/// Whether one log could hold both: terms never fall as the index rises.
pub(super) fn share_a_log(a: &LogId, b: &LogId) -> bool {
    a.index.cmp(&b.index) == a.cmp(b)
}

fn is_sane(vote: &Vote) -> bool {
    vote.leader_id.term < COUNT_MAX
}

fn is_known_by(vote: &Vote, id: &LogId) -> bool {
    id.index < COUNT_MAX && id.leader_id <= vote.leader_id
}

fn can_vote(membership: &Membership) -> bool {
    let sets = membership.get_joint_config();
    !sets.is_empty()
        && sets.iter().all(|voters| !voters.is_empty())
        && membership.voter_ids().all(|voter| membership.get_node(&voter).is_some())
}
