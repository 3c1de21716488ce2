//! Each node's own small duties towards the roster.

use std::sync::Arc;

use tokio::sync::watch;

use super::{Enrolment, MemberCommand, Profile, Roster};
use crate::host::Delivery;
use crate::mesh::Parts;
use crate::wire::{Request, Response};

/// A node that starts must know its peers before the quorum can tell it anything.
pub(crate) async fn save_rosters(
    parts: Arc<Parts>,
    mut enrolment: Enrolment,
    saved: watch::Sender<u64>,
) {
    let mut roster = parts.links.roster.clone();
    loop {
        let _ =
            roster.wait_for(|roster| roster.version() > enrolment.roster.version()).await.map(drop);
        enrolment.roster = Roster::clone(&roster.borrow());
        // Gossip's word that this roster is saved then covers the eventual writes made before it.
        parts.eventual.flush().await;
        parts.storage.put(Enrolment::KEY, &enrolment).wait().await;
        saved.send_replace(enrolment.roster.version());
    }
}

/// A node that has been away may not know the leader, and would never let it in. Any peer's roster
/// is committed state, so it takes a newer one from whoever has it.
pub(crate) async fn fetch_newer_rosters(parts: Arc<Parts>) {
    let (links, mut peers) = (&parts.links, parts.gossip.peers.clone());
    let ahead = |peers: &super::Peers| {
        let roster = links.roster.borrow();
        let ahead = peers
            .alive
            .iter()
            .filter(|(id, peer)| peer.roster > roster.version() && roster.get(**id).is_some());
        Vec::from_iter(ahead.map(|(id, _)| *id))
    };
    while peers.wait_for(|peers| !ahead(peers).is_empty()).await.is_ok() {
        // As a rule the log brings it first.
        links.host.clock.sleep(parts.timing.gossip()).await;
        let ahead = ahead(&peers.borrow());
        let Some(peer) = ahead.get(links.host.random() as usize % ahead.len().max(1)) else {
            continue;
        };
        let call = links.call(*peer, Delivery::Bulk, parts.timing.resend(), Request::Roster);
        if let Some(Some(Response::Roster(roster))) =
            links.host.clock.timeout(parts.timing.resend(), call).await
        {
            parts.quorum.offer_roster(&roster);
        }
    }
}

/// Makes the roster show the address and cell that this node was started with.
pub(crate) async fn announce_profile(parts: Arc<Parts>, Profile { address, cell, .. }: Profile) {
    let (node, mut roster) = (parts.links.me, parts.links.roster.clone());
    let differs = |roster: &Arc<Roster>| {
        roster.get(node).is_some_and(|m| (&m.profile.address, &m.profile.cell) != (&address, &cell))
    };
    while roster.wait_for(differs).await.is_ok() {
        tracing::info!(%address, cell, "telling the mesh of this node's new settings");
        let command = MemberCommand::Move { node, address: address.clone(), cell: cell.clone() };
        // Through another voter if need be: the leader may know no way to this node yet.
        parts.quorum.insist_on(command.into()).await;
        parts.links.host.clock.sleep(parts.timing.gossip() * 10).await;
    }
}
