//! The replicated state, and what each command does to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Swap;
use crate::lease::{LeaseCommand, LeaseTable};
use crate::membership::{Admission, Invitations, Offer};
use crate::{JoinRefusal, NodeId, Roster};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    /// The first command of a mesh.
    Found(Roster),
    Invite(Offer),
    Admit(Admission),
    Lease(LeaseCommand),
    /// Stores a value, or deletes the key for `None`.
    Set {
        key: String,
        value: Option<Bytes>,
    },
    Swap {
        key: String,
        expected: Option<Bytes>,
        value: Option<Bytes>,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) enum Reply {
    #[default]
    Done,
    Admitted(Result<(), JoinRefusal>),
    Swapped(Swap),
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
struct Session {
    boot: u64,
    oldest_awaited: u64,
    replies: BTreeMap<u64, Reply>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub roster: Roster,
    pub invitations: Invitations,
    pub leases: LeaseTable,
    pub keys: BTreeMap<String, Bytes>,
    sessions: BTreeMap<NodeId, Session>,
}

impl State {
    pub fn apply(&mut self, proposal: Proposal) -> Reply {
        let Proposal { node, boot, serial, oldest_awaited, command } = proposal;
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
        self.sessions.entry(node).or_default().replies.insert(serial, reply.clone());
        reply
    }

    fn execute(&mut self, command: Command) -> Reply {
        match command {
            Command::Found(roster) if self.roster.version() == 0 => {
                let founders: BTreeSet<NodeId> = roster.members().map(|m| m.id()).collect();
                self.leases.apply(LeaseCommand::SetVoters(founders));
                self.roster = roster;
            }
            Command::Found(_) => {}
            Command::Invite(offer) => self.invitations.offer(offer),
            Command::Admit(admission) => {
                return Reply::Admitted(self.invitations.spend(admission, &mut self.roster));
            }
            Command::Lease(command) => self.leases.apply(command),
            Command::Set { key, value } => self.set(key, value),
            Command::Swap { key, expected, value } => {
                let found = self.keys.get(&key);
                if found != expected.as_ref() {
                    return Reply::Swapped(Swap::Lost { found: found.cloned() });
                }
                self.set(key, value);
                return Reply::Swapped(Swap::Won);
            }
        }
        Reply::Done
    }

    fn set(&mut self, key: String, value: Option<Bytes>) {
        match value {
            Some(value) => self.keys.insert(key, value),
            None => self.keys.remove(&key),
        };
    }
}
