//! A node that wants the lease: the production state machines, called as the keeper calls them.

use std::sync::Arc;

use plantmesh_mesh::NodeId;
use plantmesh_mesh::host::Mono;
use plantmesh_mesh::lease::{EpochId, Holder, LeaseCommand, LeaseTable, Probe, Want};

use super::scope::TTL;

pub const NODES: [NodeId; 2] = [NodeId(0xA), NodeId(0xB)];
pub const INCARNATION: u64 = 1;
pub const KEY: &str = "stream";

/// A heartbeat or a query, sent to every voter of its epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub epoch: EpochId,
    pub sent: Mono,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub id: NodeId,
    pub holder: Holder,
    pub probe: Option<Probe>,
    /// The requests under way, each with the voters that it went to. Delivery does not use
    /// one up, so it may arrive once, many times or never.
    pub requests: Vec<(Request, Arc<[NodeId]>)>,
}

impl Node {
    pub fn new(id: NodeId) -> Node {
        Node { id, holder: Holder::new(id, INCARNATION, TTL), probe: None, requests: Vec::new() }
    }

    /// Takes in the time and the table, and sends a heartbeat for each epoch and a query for the
    /// probe. It sends at every tick: any slower schedule is this one with messages lost.
    pub fn advance(&mut self, now: Mono, view: &LeaseTable, watched: Option<NodeId>) {
        self.holder.observe(now, view, true);
        let watched = watched.and_then(|node| view.current_epoch(node));
        if self.probe.as_ref().map(Probe::epoch) != watched {
            self.probe = watched.cloned().map(Probe::new);
        }
        let asking = self.probe.as_mut().filter(|probe| !probe.has_lapsed());
        let asked = asking.map(|probe| {
            probe.ask(now);
            probe.epoch()
        });
        let epochs: Vec<_> = self.holder.epochs(now).chain(asked).collect();
        self.requests.retain(|(request, _)| epochs.iter().any(|epoch| epoch.id == request.epoch));
        for epoch in epochs {
            let request = Request { epoch: epoch.id, sent: now };
            if let Err(place) = self.requests.binary_search_by_key(&request, |(known, _)| *known) {
                self.requests.insert(place, (request, epoch.voters.iter().copied().collect()));
            }
        }
    }

    pub fn awaits(&self, request: Request) -> bool {
        self.requests.iter().any(|(known, _)| *known == request)
    }

    /// Asks for all that the keeper might: to revoke what is proven to have lapsed, and for the
    /// lease if that frees it or it is free already.
    pub fn acquisition(&self, now: Mono, view: &LeaseTable) -> Option<LeaseCommand> {
        let proven = self.probe.iter().filter(|probe| probe.has_lapsed());
        let lapsed: Vec<EpochId> = proven.map(|probe| probe.epoch().id).collect();
        let by = self.holder.authority(now).map(|authority| authority.epoch);
        let is_free = view.lease(KEY).is_none();
        (!lapsed.is_empty() || (is_free && by.is_some())).then(|| {
            let wants = by.map(|_| Want { key: KEY.into(), claims: Vec::new() });
            LeaseCommand::Acquire { lapsed, by, wants: wants.into_iter().collect() }
        })
    }

    /// The token under which this node would send a message at this instant.
    pub fn acting_token(&self, now: Mono, view: &LeaseTable) -> Option<u64> {
        self.holder.authority(now)?;
        view.lease(KEY).filter(|lease| lease.holder == self.id).map(|lease| lease.token)
    }
}
