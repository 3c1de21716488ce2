//! The ways in which a quorum begins: from nothing, from a backup, or from a survivor's records.
//! Each works on a [`Storage`] that no node runs on, and leaves it ready for a start.

use std::collections::{BTreeMap, BTreeSet};

use crate::documents::Position;
use crate::lease::LeaseCommand;
use crate::mesh::BANISHED_KEY;
use crate::quorum::{State, offline};
use crate::secrets::Ring;
use crate::secrets::vault::Vault;
use crate::storage::Edits;
use crate::{
    Backup, Duty, Enrolment, Host, Member, MeshId, Roster, Storage, StorageError, Timing, wire,
};

#[derive(Debug, thiserror::Error)]
pub enum RecoverError {
    #[error(
        "this node never heard from its mesh, so it has nothing to recover; use another, or a backup"
    )]
    Empty,
    #[error(
        "this node was removed from its mesh, or quarantined, so its data is out of date and a better copy may be running; recover another node, or restore a backup"
    )]
    Banished,
    #[error(
        "this node was never given the key ring, so the mesh's {0} secrets would be lost; recover another node, or restore a backup"
    )]
    NoRing(usize),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

/// Makes a new mesh, with `founder` as its only member.
pub async fn found(
    host: &Host,
    storage: &Storage,
    founder: Member,
    timing: Timing,
) -> Result<(), StorageError> {
    let (me, roster) = (founder.id(), Roster::founded_by(founder, timing));
    let mut state =
        State { vault: new_vault(host, &roster, &BTreeMap::new()), roster, ..State::default() };
    state.leases.apply(LeaseCommand::SetVoters(BTreeSet::from([me])));
    begin(
        storage,
        Enrolment { mesh: MeshId(host.random_bytes()), me, roster: state.roster.clone() },
        &state,
        Edits::new(),
    )
    .await
}

/// Makes a new mesh that has a backup's keys, secrets and documents, with `founder` as its only
/// member. Fencing tokens go on above the old ones.
pub async fn restore(
    host: &Host,
    storage: &Storage,
    founder: Member,
    backup: Backup,
) -> Result<(), StorageError> {
    let Backup { timing, leases, keyspace, secrets, documents } = backup;
    let (me, roster) = (founder.id(), Roster::founded_by(founder, timing));
    let (vault, leases) = (new_vault(host, &roster, &secrets), leases.reborn(me));
    let state = State { roster: roster.clone(), leases, keyspace, vault, ..State::default() };
    let documents =
        documents.iter().map(|change| (change.0.record_key(), Some(wire::encode(change))));
    begin(
        storage,
        Enrolment { mesh: MeshId(host.random_bytes()), me, roster },
        &state,
        documents.collect(),
    )
    .await
}

/// The other members that a stopped node knows of.
pub fn recorded_peers(storage: &Storage) -> Result<Vec<Member>, StorageError> {
    let Some(Enrolment { me, roster, .. }) = storage.peek(Enrolment::KEY)? else {
        return Ok(Vec::new());
    };
    Ok(roster.members().filter(|member| member.id() != me).cloned().collect())
}

/// Makes this node the only member of its mesh, for when a majority of voters is gone for good.
/// Returns the names of the members that it has removed.
///
/// The caller vouches that those are off: while two of them run, there are two meshes. Strong
/// writes that never reached this node are lost. With `force` it goes ahead even on a node that was
/// quarantined, or that cannot read the secrets.
pub async fn recover(
    host: &Host,
    storage: &Storage,
    force: bool,
) -> Result<Vec<String>, RecoverError> {
    let mut enrolment: Enrolment = storage.take(Enrolment::KEY)?.ok_or(RecoverError::Empty)?;
    if storage.take::<String>(BANISHED_KEY)?.is_some() && !force {
        return Err(RecoverError::Banished);
    }
    let (mut state, mut edits) = offline::salvage(storage)?;
    let me = enrolment.me;
    if state.roster.version() == 0 {
        return Err(RecoverError::Empty);
    }
    if enrolment.roster.get(me).is_none() {
        return Err(RecoverError::Banished);
    }
    if enrolment.roster.version() > state.roster.version() || state.roster.get(me).is_none() {
        state.roster = enrolment.roster;
    }
    let others = state.roster.members().filter(|member| member.id() != me);
    let others: Vec<_> = others.map(|member| (member.id(), member.profile.name.clone())).collect();
    others.iter().for_each(|(node, _)| state.remove(*node, Position::default()));
    state.roster.update(me, |member| member.duty = Duty::Serving);
    if !state.vault.rings.contains_key(&me) {
        if !state.vault.records.is_empty() && !force {
            return Err(RecoverError::NoRing(state.vault.records.len()));
        }
        state.vault = new_vault(host, &state.roster, &BTreeMap::new());
    }
    state.keyspace.switches.abandon();
    state.leases = state.leases.reborn(me);
    (state.invitations, state.raft_voters) = Default::default();
    enrolment.roster = state.roster.clone();
    edits.insert(BANISHED_KEY.into(), None);
    begin(storage, enrolment, &state, edits).await?;
    Ok(others.into_iter().map(|(_, name)| name).collect())
}

fn new_vault(host: &Host, roster: &Roster, secrets: &BTreeMap<String, Vec<u8>>) -> Vault {
    Vault::default().rotated(host, Ring::default(), roster, secrets)
}

async fn begin(
    storage: &Storage,
    enrolment: Enrolment,
    state: &State,
    mut edits: Edits,
) -> Result<(), StorageError> {
    edits.extend(offline::seed(enrolment.me, state));
    edits.insert(Enrolment::KEY.into(), Some(wire::encode(&enrolment)));
    storage.prepare(edits).await
}
