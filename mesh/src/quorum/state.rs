//! The replicated state, and what each command does to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::lease::{LeaseCommand, LeaseTable};
use crate::membership::{Invitations, MemberCommand};
use crate::secrets::vault::{Vault, VaultCommand, VaultReply};
use crate::store::keyspace::{KeyCommand, Keyspace, Rejection};
use crate::{JoinRefusal, NodeId, Roster};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    Member(Box<MemberCommand>),
    Lease(LeaseCommand),
    Keys(KeyCommand),
    Vault(VaultCommand),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) enum Reply {
    #[default]
    Done,
    Admitted(Box<Result<(), JoinRefusal>>),
    Keys(Result<(), Rejection>),
    Vault(VaultReply),
}

/// A command with a serial number, so that it takes effect once however often it is sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Proposal {
    pub node: NodeId,
    pub boot: u64,
    pub serial: u64,
    /// The proposer has stopped waiting for every serial below this one.
    pub oldest_awaited: u64,
    pub command: Command,
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.node, self.boot, self.serial)
    }
}

/// The replies that one node may still ask for again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Session {
    boot: u64,
    oldest_awaited: u64,
    replies: BTreeMap<u64, Reply>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub roster: Roster,
    pub invitations: Invitations,
    pub leases: LeaseTable,
    pub keyspace: Keyspace,
    pub vault: Vault,
    /// Raft's own sets of voters, which follow those of the lease table.
    pub raft_voters: Vec<BTreeSet<NodeId>>,
    pub sessions: BTreeMap<NodeId, Session>,
}

impl State {
    pub fn apply(&mut self, proposal: Proposal) -> Reply {
        let Proposal { node, boot, serial, oldest_awaited, command } = proposal;
        if self.roster.get(node).is_none() {
            return Reply::Done;
        }
        let session = self.sessions.entry(node).or_default();
        if boot > session.boot {
            *session = Session { boot, ..Session::default() };
        }
        if boot < session.boot || serial < session.oldest_awaited {
            // Nobody is listening, and there is no telling whether it ran before.
            return Reply::Done;
        }
        if let Some(reply) = session.replies.get(&serial) {
            return reply.clone();
        }
        if oldest_awaited > session.oldest_awaited {
            session.oldest_awaited = oldest_awaited;
            session.replies = session.replies.split_off(&oldest_awaited);
        }
        let reply = self.execute(command);
        if let Some(session) = self.sessions.get_mut(&node) {
            session.replies.insert(serial, reply.clone());
        }
        reply
    }

    fn execute(&mut self, command: Command) -> Reply {
        match command {
            Command::Member(command) => self.change_members(*command),
            Command::Lease(command) => {
                self.leases.apply(command);
                Reply::Done
            }
            Command::Keys(command) => {
                Reply::Keys(self.keyspace.apply(command, &self.roster, &self.leases))
            }
            Command::Vault(command) => Reply::Vault(self.vault.apply(command, &self.roster)),
        }
    }
}
