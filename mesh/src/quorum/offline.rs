//! Reads and replaces the quorum's records while no Raft runs on them.

use std::collections::BTreeSet;

use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{EntryPayload, Membership, StoredMembership};

use super::log::{ENTRY_PREFIX, PURGED_KEY, VOTE_KEY};
use super::machine::{Image, SNAPSHOT_KEY};
use super::{State, Types};
use crate::storage::Edits;
use crate::{NodeId, Storage, StorageError, wire};

/// The state after every entry that this node holds, committed or not: any may have been
/// acknowledged. Also the edits that erase Raft's records.
pub(crate) fn salvage(storage: &Storage) -> Result<(State, Edits), StorageError> {
    let erasure = storage.loaded_keys("raft/").into_iter().map(|key| (key, None)).collect();
    let (meta, bytes) = storage.take::<Image>(SNAPSHOT_KEY)?.unwrap_or_default();
    let mut state: State = match meta.last_log_id {
        Some(_) => wire::decode(&bytes).map_err(|_| StorageError::Damaged(SNAPSHOT_KEY.into()))?,
        None => State::default(),
    };
    for entry in storage.take_all::<EntryOf<Types>>(ENTRY_PREFIX)? {
        if let (true, EntryPayload::Normal(proposal)) =
            (Some(entry.log_id) > meta.last_log_id, entry.payload)
        {
            state.apply(proposal);
        }
    }
    Ok((state, erasure))
}

/// The records of a quorum that begins with `state`, and with `voter` alone.
pub(crate) fn seed(voter: NodeId, state: &State) -> Edits {
    let vote = VoteOf::<Types>::new(1, voter);
    let id = LogIdOf::<Types>::new(vote.leader_id, 0);
    let membership = StoredMembership::new(Some(id), Membership::from(BTreeSet::from([voter])));
    let meta = SnapshotMetaOf::<Types> { last_log_id: Some(id), last_membership: membership };
    let image: Image = (meta, wire::encode(state));
    let records = [
        (SNAPSHOT_KEY, wire::encode(&image)),
        (PURGED_KEY, wire::encode(&id)),
        (VOTE_KEY, wire::encode(&vote)),
    ];
    records.into_iter().map(|(key, value)| (key.to_owned(), Some(value))).collect()
}
