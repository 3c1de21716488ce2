//! Shares new leases out over the cell.
//!
//! Whoever asks first gets every free lease, and one standby takes over all of a dead node's. Only
//! afterwards does it pass some on, so spreading makes no takeover slower.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use plantmesh_mesh::NodeId;
use plantmesh_mesh::host::Mono;
use plantmesh_mesh::lease::{LeaseTable, Origin};

use crate::Node;
use crate::publishing::{Activity, LEASE_PREFIX, Motive};
use crate::service_level::HEALTHY_MIN;

/// For how long after it has got a lease a node may pass it on.
const WINDOW: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(150);

/// How many leases of publishers and subscribers each node holds.
pub(crate) fn loads(table: &LeaseTable) -> BTreeMap<NodeId, usize> {
    let mut loads = BTreeMap::new();
    for (_, lease) in table.leases().filter(|(key, _)| key.starts_with(LEASE_PREFIX)) {
        *loads.entry(lease.holder).or_default() += 1;
    }
    loads
}

/// A lease that was free or taken over.
struct Fresh {
    until: Mono,
    /// The nodes that had lapsed by then, or have been drained since. There is no failback.
    lapsed: BTreeSet<NodeId>,
    offered_to: Option<NodeId>,
}

impl Node {
    pub(crate) async fn spread_leases(self) {
        let (mesh, me) = (&self.mesh, self.mesh.me().id());
        let (clock, mut tables) = (&mesh.host().clock, mesh.leases().table());
        let (mut fresh, mut last_token) = (BTreeMap::<u64, Fresh>::new(), 0);
        let mut running = self.artifact();
        loop {
            let (table, now) = (tables.borrow_and_update().clone(), clock.now());
            let own =
                table.leases().filter(|(key, it)| it.holder == me && key.starts_with(LEASE_PREFIX));
            let own = BTreeMap::from_iter(own.map(|(_, lease)| (lease.token, lease.origin)));
            // A deployment must not move the streams that it leaves alone.
            if std::mem::replace(&mut running, self.artifact()) != running {
                fresh.clear();
            }
            fresh.retain(|token, it| now < it.until && own.contains_key(token));
            for (token, origin) in own.range(last_token + 1..) {
                if !matches!(origin, Origin::HandedOverBy(_)) {
                    let has_lapsed = |id: &_| {
                        table.last_epoch(*id).is_some() && table.current_epoch(*id).is_none()
                    };
                    let lapsed = mesh
                        .roster()
                        .borrow()
                        .members()
                        .map(|it| it.id())
                        .filter(has_lapsed)
                        .collect();
                    fresh.insert(*token, Fresh { until: now + WINDOW, lapsed, offered_to: None });
                }
                last_token = *token;
            }
            if !fresh.is_empty() {
                let roster = mesh.roster().borrow().clone();
                let drained = || roster.members().filter(|it| !it.is_working()).map(|it| it.id());
                fresh.values_mut().for_each(|it| it.lapsed.extend(drained()));
            }
            if own.len() >= 2 && !fresh.is_empty() {
                self.pass_some_on(&table, &mut fresh);
                clock.sleep(PAUSE).await;
            } else if tables.changed().await.is_err() {
                return;
            }
        }
    }

    fn pass_some_on(&self, table: &LeaseTable, fresh: &mut BTreeMap<u64, Fresh>) {
        let (me, ttl, mut loads) = (self.mesh.me().id(), self.mesh.timing().ttl(), loads(table));
        let mut own = loads.remove(&me).unwrap_or(0);
        for node in fresh.values().filter_map(|it| it.offered_to) {
            own -= 1;
            *loads.entry(node).or_default() += 1;
        }
        // One that has just died would keep a stream silent until that is proven.
        let is_there = |id: NodeId| {
            table.current_epoch(id).is_some()
                && self.mesh.last_heard(id).is_some_and(|ago| ago < ttl / 2)
        };
        let roster = self.mesh.roster().borrow().clone();
        let cell = roster.members().filter(|it| crate::fleet::is_cell_peer(&self.mesh, it));
        let cell = cell.map(|it| it.id()).filter(|id| table.current_epoch(*id).is_some());
        let mut loads =
            BTreeMap::from_iter(cell.map(|id| (id, loads.get(&id).copied().unwrap_or(0))));
        if loads.values().all(|load| load + 2 > own) || !self.mesh.leases().has_support() {
            return;
        }
        // Others may be passing leases on too, so a round takes it no lower than its share.
        let share = (own + loads.values().sum::<usize>()).div_ceil(loads.len() + 1).min(own - 1);
        let mut peers = self.cell_peers();
        peers.retain(|(id, peer)| is_there(*id) && peer.service_level >= HEALTHY_MIN);
        self.running.yield_groups(Motive::Load, |lease, role, _| {
            let fresh = fresh.get_mut(&role.token?).filter(|it| it.offered_to.is_none())?;
            let able = peers.iter().filter(|(id, peer)| {
                peer.stands_by_for(lease)
                    && !peer.could_not_send(lease)
                    && !fresh.lapsed.contains(id)
            });
            let (load, node) = able.filter_map(|(id, _)| Some((*loads.get(id)?, *id))).min()?;
            if role.activity != Activity::Active || own <= share || own < load + 2 {
                return None;
            }
            own -= 1;
            loads.insert(node, load + 1);
            fresh.offered_to = Some(node);
            Some(node)
        });
    }
}
