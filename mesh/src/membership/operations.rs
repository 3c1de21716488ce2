//! What operators do to the membership, and what each command does to the quorum's state.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Address, Admission, Duty, Invitation, JoinRefusal, NodeId, Offer};
use crate::documents::Position;
use crate::quorum::{Command, Reply, State};
use crate::{Mesh, QuorumError, Timing};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum MemberCommand {
    Invite(Offer),
    Admit(Admission),
    SetDuty {
        node: NodeId,
        duty: Duty,
    },
    Move {
        node: NodeId,
        address: Address,
        cell: String,
    },
    SetTiming(Timing),
    /// With how much of the node's eventual writes the proposer has.
    Remove {
        node: NodeId,
        keys: Position,
    },
}

impl From<MemberCommand> for Command {
    fn from(command: MemberCommand) -> Command {
        Command::Member(Box::new(command))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MemberError {
    #[error("the mesh has no node named {0}; `plantmesh status` lists its nodes")]
    NoSuchNode(String),
    #[error(
        "{0} is the last node that is not leaving, and a mesh cannot be without one; join or resume another first"
    )]
    LastNode(String),
    #[error(
        "{0} is leaving, and goes as soon as another node has taken over its leases and its vote; \
         start the nodes that are down, or keep it with `plantmesh resume {0}`"
    )]
    StillLeaving(String),
    #[error(transparent)]
    Quorum(#[from] QuorumError),
}

impl State {
    pub fn change_members(&mut self, command: MemberCommand) -> Reply {
        let has_company =
            |node| self.roster.members().any(|m| m.id() != node && m.duty != Duty::Leaving);
        match command {
            MemberCommand::Invite(offer) => self.invitations.offer(offer),
            MemberCommand::Admit(admission) => {
                let needed = admission.replaced.filter(|(old, _)| !self.can_vote_without(*old));
                let is_new = match needed {
                    Some((old, _)) => Err(JoinRefusal::StillAlive(self.roster.name(old))),
                    None => self.invitations.spend(&admission, &self.roster),
                };
                if is_new == Ok(true) {
                    self.admit(admission);
                }
                return Reply::Admitted(Box::new(is_new.map(drop)));
            }
            MemberCommand::SetDuty { node, duty } if duty != Duty::Leaving || has_company(node) => {
                self.roster.update(node, |member| member.duty = duty);
            }
            MemberCommand::Move { node, address, cell } => self.roster.update(node, |member| {
                (member.profile.address, member.profile.cell) = (address, cell);
            }),
            MemberCommand::SetTiming(timing) => self.roster.set_timing(timing),
            MemberCommand::Remove { node, keys }
                if has_company(node) && self.can_vote_without(node) =>
            {
                self.remove(node, keys)
            }
            MemberCommand::SetDuty { .. } | MemberCommand::Remove { .. } => {}
        }
        Reply::Done
    }

    /// Whether every set of voters keeps a majority of members. Whoever took the node for dead may
    /// have been wrong, and this is the last place to notice.
    fn can_vote_without(&self, node: NodeId) -> bool {
        self.raft_voters.iter().chain([self.leases.voters()]).all(|voters| {
            let left = voters.iter().filter(|id| **id != node && self.roster.get(**id).is_some());
            !voters.contains(&node) || left.count() * 2 > voters.len()
        })
    }

    fn admit(&mut self, Admission { mut newcomer, replaced, .. }: Admission) {
        if let Some((node, keys)) = replaced
            && let Some(old) = self.roster.get(node).map(|member| member.profile.clone())
        {
            (newcomer.profile.cell, newcomer.profile.is_witness) = (old.cell, old.is_witness);
            self.remove(node, keys);
        }
        self.roster.add(newcomer);
    }

    pub fn remove(&mut self, node: NodeId, keys: Position) {
        if self.roster.get(node).is_some() {
            self.roster.remove(node, keys);
            self.sessions.remove(&node);
            self.vault.forget(node);
            self.keyspace.switches.forget_straggler(node);
            self.leases.keep_epochs_of(|node| self.roster.get(node).is_some());
        }
    }
}

impl Mesh {
    /// Lets one node join through this one, until the time is up or this node restarts.
    pub async fn invite(&self, valid_for: Duration) -> Result<Invitation, QuorumError> {
        let (address, key) = (self.me().profile.address.clone(), self.me().key);
        let invitation = Invitation { address, key, secret: self.host().random_bytes() };
        let offer = Offer::new(&invitation, self.boot(), self.host().clock.now() + valid_for);
        let committed = self.parts.quorum.commit(MemberCommand::Invite(offer).into()).await;
        committed.map(|_| invitation).map_err(|_| QuorumError::Unavailable)
    }

    /// Takes a member, dead or alive, into maintenance or out of it. It goes on voting.
    pub async fn set_maintenance(&self, name: &str, is_on: bool) -> Result<(), MemberError> {
        let (node, duty) =
            (self.find(name).await?, if is_on { Duty::Maintenance } else { Duty::Serving });
        self.parts.quorum.commit(MemberCommand::SetDuty { node, duty }.into()).await?;
        Ok(())
    }

    /// Retires a member for good, and with that rotates the key ring. A dead one goes at once. A
    /// running one first passes on its leases, its vote and its eventual writes, and then stops.
    pub async fn remove(&self, name: &str) -> Result<(), MemberError> {
        let (node, quorum, clock) =
            (self.find(name).await?, &self.parts.quorum, &self.host().clock);
        // The leader does the rest, since it alone knows for certain who still answers.
        quorum.commit(MemberCommand::SetDuty { node, duty: Duty::Leaving }.into()).await?;
        let mut roster = self.roster();
        if quorum.read(|state| state.roster.get(node).is_some_and(|m| m.duty != Duty::Leaving)) {
            return Err(MemberError::LastNode(name.to_owned()));
        }
        // A node cannot wait for its own end.
        let is_gone =
            roster.wait_for(|roster| node == self.me().id() || roster.get(node).is_none());
        let is_gone = clock.timeout(quorum.patience() * 10, async { is_gone.await.is_ok() }).await;
        is_gone.map(drop).ok_or_else(|| MemberError::StillLeaving(name.to_owned()))
    }

    /// Each node takes it up when it next starts. Until all have, the mesh is safe but may fail
    /// over at either pace.
    pub async fn set_timing(&self, timing: Timing) -> Result<(), QuorumError> {
        self.parts.quorum.commit(MemberCommand::SetTiming(timing).into()).await.map(drop)
    }

    async fn find(&self, name: &str) -> Result<NodeId, MemberError> {
        self.catch_up(self.parts.quorum.patience()).await?;
        let found = self.roster().borrow().named(name).map(|member| member.id());
        found.ok_or_else(|| MemberError::NoSuchNode(name.escape_debug().to_string()))
    }
}
