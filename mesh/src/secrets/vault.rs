//! The quorum's part: ciphertext only.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Ring;
use super::ring::Sealed;
use crate::{Host, NodeId, Roster};

pub(super) const RECORDS_MAX: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Vault {
    /// Rises with each change to the records or the ring.
    pub revision: u64,
    /// Zero until there is a ring.
    pub key_id: u32,
    /// A node that has left knows the current key.
    pub is_exposed: bool,
    pub rings: BTreeMap<NodeId, Bytes>,
    pub records: BTreeMap<String, Sealed>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum VaultCommand {
    Set {
        name: String,
        record: Option<Sealed>,
    },
    /// Gives the ring to members that lack it.
    Share {
        key_id: u32,
        rings: BTreeMap<NodeId, Bytes>,
    },
    /// Replaces everything, if nothing has changed since the revision before this one.
    Rotate(Vault),
    /// As `Set`, but leaves a record that exists as it is.
    Add {
        name: String,
        record: Sealed,
    },
    /// Replaces these records, if each has the nonce that is given, or is absent where none is.
    Swap(BTreeMap<String, (Option<[u8; 24]>, Option<Sealed>)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum VaultReply {
    Done,
    /// It was made from an older state.
    Stale,
    Absent,
    Full,
}

impl Vault {
    pub fn apply(&mut self, command: VaultCommand, roster: &Roster) -> VaultReply {
        let are_members =
            |rings: &BTreeMap<NodeId, Bytes>| rings.keys().all(|id| roster.get(*id).is_some());
        match command {
            VaultCommand::Set { name, record: None } => {
                if self.records.remove(&name).is_none() {
                    return VaultReply::Absent;
                }
            }
            VaultCommand::Set { name, record: Some(record) } if record.key_id == self.key_id => {
                if self.records.len() >= RECORDS_MAX && !self.records.contains_key(&name) {
                    return VaultReply::Full;
                }
                self.records.insert(name, record);
            }
            VaultCommand::Add { name, .. } if self.records.contains_key(&name) => {
                return VaultReply::Done;
            }
            VaultCommand::Add { name, record } => {
                return self.apply(VaultCommand::Set { name, record: Some(record) }, roster);
            }
            VaultCommand::Swap(changes) => {
                let mut records = self.records.clone();
                for (name, (expected, new)) in changes {
                    let old = match new {
                        Some(new) if new.key_id != self.key_id => return VaultReply::Stale,
                        Some(new) => records.insert(name, new),
                        None => records.remove(&name),
                    };
                    if old.map(|old| old.nonce) != expected {
                        return VaultReply::Stale;
                    }
                }
                if records.len() > RECORDS_MAX {
                    return VaultReply::Full;
                }
                self.records = records;
            }
            VaultCommand::Share { key_id, rings }
                if key_id == self.key_id && are_members(&rings) =>
            {
                self.rings.extend(rings);
            }
            VaultCommand::Rotate(next)
                if next.revision == self.revision && are_members(&next.rings) =>
            {
                *self = next;
            }
            _ => return VaultReply::Stale,
        }
        self.revision = self.revision.wrapping_add(1);
        VaultReply::Done
    }

    pub fn forget(&mut self, node: NodeId) {
        self.rings.remove(&node);
        self.is_exposed = true;
        self.revision = self.revision.wrapping_add(1);
    }

    /// This vault under a new key, with `added` in it. A record that does not verify stays as it is.
    pub fn rotated(
        &self,
        host: &Host,
        mut ring: Ring,
        roster: &Roster,
        added: &BTreeMap<String, Vec<u8>>,
    ) -> Vault {
        ring.add_key(host);
        let again = |(name, old): (&String, &Sealed)| {
            let new = ring.open(name, old).and_then(|value| ring.protect(host, name, &value));
            (name.clone(), new.unwrap_or_else(|| old.clone()))
        };
        let new = added
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), ring.protect(host, name, value)?)));
        let records: BTreeMap<String, Sealed> = self.records.iter().map(again).chain(new).collect();
        ring.keep_keys(|id| records.values().any(|record| record.key_id == id));
        let rings =
            roster.members().filter_map(|m| Some((m.id(), ring.wrap_for(host, m.sealing)?)));
        let (revision, key_id) = (self.revision, ring.current_id());
        Vault { revision, key_id, is_exposed: false, rings: rings.collect(), records }
    }
}
