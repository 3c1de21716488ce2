//! Puts together what `status` shows.

use std::collections::{BTreeMap, BTreeSet};

use plantmesh_mesh::lease::LeaseTable;
use plantmesh_mesh::{Duty, Mesh, NodeId};
use plantmesh_pubsub::redundancy::UNFENCED;

use crate::fleet::{self, Heartbeat, Sighting};
use crate::plant::{self, Artifact, Plant, Redundancy};
use crate::publishing::{Activity, Role};
use crate::report::{LeaseStatus, NodeState, NodeStatus, QuorumStatus, Status, StreamStatus};
use crate::service_level::{HEALTHY, PRIMARY};
use crate::{primary, server_set, warnings};

type Fleet = BTreeMap<NodeId, Sighting>;

pub(crate) fn status(
    mesh: &Mesh,
    own: Heartbeat,
    artifact: Option<&Artifact>,
    has_quorum: bool,
) -> Status {
    let roster = mesh.roster().borrow().clone();
    let table = mesh.leases().table().borrow().clone();
    let mut fleet: Fleet =
        roster.members().map(|m| (m.id(), fleet::look_up(mesh, m.id()))).collect();
    let revision = own.revision.clone();
    fleet.insert(
        mesh.me().id(),
        Sighting { state: NodeState::Alive, last: Some(own), is_running: true },
    );

    let nodes = roster.members().map(|member| {
        let sighting = &fleet[&member.id()];
        let (Sighting { state, last: heartbeat, .. }, current) = (sighting, sighting.current());
        let roles = current.iter().flat_map(|heartbeat| &heartbeat.roles);
        let roles = roles.map(|(key, role)| (key.clone(), activity(&table, key, role)));
        let lease = table.lease(&primary::lease_key(&member.profile.cell));
        // A primary that was replaced may not have lived to say so.
        let is_holder = lease.is_some_and(|lease| lease.holder == member.id());
        let level_max = if is_holder { PRIMARY } else { HEALTHY };
        let service_level = current.map_or(0, |heartbeat| heartbeat.service_level.min(level_max));
        let sources = current.iter().flat_map(|heartbeat| &heartbeat.sources);
        NodeStatus {
            name: member.profile.name.clone(),
            cell: member.profile.cell.clone(),
            address: member.profile.address.to_string(),
            opcua_url: server_set::look_up(mesh, member.id()).map(|server| server.url),
            witness: member.profile.is_witness,
            state: if member.duty == Duty::Serving { *state } else { NodeState::Maintenance },
            last_heard_ms: None,
            service_level,
            primary: service_level == PRIMARY,
            revision: heartbeat.as_ref().and_then(|heartbeat| heartbeat.revision.clone()),
            version: heartbeat.as_ref().map(|heartbeat| heartbeat.version.clone()),
            sources: sources.filter(|source| !source.is_reader).cloned().collect(),
            readers: current.map(|heartbeat| heartbeat.readers.clone()).unwrap_or_default(),
            roles: roles.collect(),
        }
    });
    let mut nodes: Vec<NodeStatus> = nodes.collect();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));

    let leases = table.leases().map(|(key, lease)| LeaseStatus {
        key: key.clone(),
        holder: roster.name(lease.holder),
        token: lease.token,
    });
    let view = View { mesh, table: &table, fleet: &fleet, has_quorum };
    let streams = artifact.map(|artifact| view.streams(artifact.plant())).unwrap_or_default();

    let quorum = mesh.quorum();
    let mut voters: Vec<String> = quorum.voters.iter().map(|id| roster.name(*id)).collect();
    voters.sort();
    let leader = quorum.leader.filter(|_| has_quorum).map(|leader| roster.name(leader));
    let disk = warnings::disk_fault(mesh);
    let refusals = fleet.iter().filter_map(|(id, sighting)| {
        let (name, why) = (roster.name(*id), sighting.last.as_ref()?.refusal.as_ref()?);
        Some(format!("Node {name} cannot apply the newest revision, and keeps trying: {why}."))
    });
    let no_quorum = (!has_quorum).then(|| warnings::no_quorum(mesh));
    let warnings =
        [no_quorum, disk, warnings::too_few_nodes(mesh)].into_iter().flatten().chain(refusals);
    let heartbeats = fleet.values().filter_map(Sighting::current);
    let quarantines = heartbeats.flat_map(|heartbeat| heartbeat.quarantines.clone());
    let turned_away = BTreeSet::from_iter(quarantines.chain(mesh.refusals()));
    Status {
        node: mesh.me().profile.name.clone(),
        consistency: mesh.store().mode().to_string(),
        revision,
        quorum: QuorumStatus { available: has_quorum, leader, voters },
        nodes,
        leases: leases.collect(),
        streams,
        components: Vec::new(),
        dropped_messages: mesh.malformed_messages(),
        warnings: warnings.chain(warnings::unfinished_business(mesh)).chain(turned_away).collect(),
    }
}

/// Apart from the rest, which would otherwise differ at every look.
pub(crate) fn add_last_heard(mesh: &Mesh, status: &mut Status) {
    let roster = mesh.roster().borrow().clone();
    for node in &mut status.nodes {
        let heard = roster.named(&node.name).and_then(|member| mesh.last_heard(member.id()));
        let own = (node.name == status.node).then_some(0);
        node.last_heard_ms = own.or(heard.map(|ago| ago.as_millis() as u64));
    }
}

/// A node that has lost the lease is not active, whatever it last said.
fn activity(table: &LeaseTable, key: &str, role: &Role) -> Activity {
    let is_holder = role.token == Some(UNFENCED)
        || table.lease(key).is_some_and(|lease| Some(lease.token) == role.token);
    if role.activity == Activity::Active && !is_holder { Activity::Standby } else { role.activity }
}

struct View<'a> {
    mesh: &'a Mesh,
    table: &'a LeaseTable,
    fleet: &'a Fleet,
    has_quorum: bool,
}

impl View<'_> {
    fn streams(&self, plant: &Plant) -> Vec<StreamStatus> {
        let leases = plant::all_leases(plant);
        let groups =
            leases.iter().flat_map(|lease| lease.group_names().map(move |names| (names, lease)));
        let lease_of = BTreeMap::from_iter(groups);
        let writing = plant.writer_groups().map(|(it, group)| (&*it.name, &*group.name));
        let reading = plant.reader_groups().map(|(it, group)| (&*it.name, &*group.name));
        let stream = |(connection, group): (&str, &str)| {
            let (lease, path) = (lease_of[&(connection, group)], format!("{connection}/{group}"));
            let (active, reason) = match lease.redundancy {
                Redundancy::None => self.explain_solo(lease, &path),
                _ => self.explain(&lease.key, lease.cell, &path),
            };
            let (publisher, group) = (connection.to_owned(), group.to_owned());
            StreamStatus { publisher, group, lease: lease.key.clone(), active, reason }
        };
        writing.chain(reading).map(stream).collect()
    }

    /// Where every node runs its own, the first that is active is named.
    fn explain_solo(&self, lease: &plant::Lease, group: &str) -> (Option<String>, String) {
        let roster = self.mesh.roster().borrow().clone();
        let roles = self.fleet.iter().filter_map(|(node, sighting)| {
            Some((roster.name(*node), sighting.current()?.roles.get(&lease.key)?))
        });
        let (mut active, mut blocked) = (Vec::new(), None);
        for (node, role) in BTreeMap::from_iter(roles) {
            match (role.activity, role.blocked.get(group)) {
                (Activity::Active, None) => active.push(node),
                (Activity::Standby, _) => {
                    blocked = Some(format!("{node} needs the quorum to start"))
                }
                (_, own) => {
                    blocked = Some(format!("{node} is blocked: {}", own.unwrap_or(&role.reason)))
                }
            }
        }
        let reason = match (active.is_empty(), blocked) {
            (true, None) => {
                let node = lease.node.map_or(format!("cell {}", lease.cell), str::to_owned);
                format!("its redundancy is none, and {node} does not run it now")
            }
            (true, Some(blocked)) => blocked,
            (false, blocked) => {
                let blocked = blocked.map(|blocked| format!("; {blocked}")).unwrap_or_default();
                format!("its redundancy is none, and it runs on {}{blocked}", active.join(", "))
            }
        };
        (active.into_iter().next(), reason)
    }

    fn explain(&self, key: &str, cell: &str, group: &str) -> (Option<String>, String) {
        let roster = self.mesh.roster().borrow().clone();
        let role_of = |node| self.fleet.get(&node)?.last.as_ref()?.roles.get(key);
        let lease = self.table.lease(key);
        // A holder goes on publishing while the quorum only lacks a leader.
        let is_own = lease.is_some_and(|lease| lease.holder == self.mesh.me().id());
        if !(self.has_quorum || is_own && self.mesh.leases().has_support()) {
            return (None, "no quorum, so no node here may publish".into());
        }
        let Some(lease) = lease else {
            let mut members =
                roster.members().filter(|m| m.is_working() && m.profile.cell == cell).peekable();
            if members.peek().is_none() {
                return (None, format!("no node serves cell {cell}"));
            }
            let blocked = members.find_map(|member| {
                let role =
                    role_of(member.id()).filter(|role| role.activity == Activity::Blocked)?;
                Some(format!("{} is blocked: {}", member.profile.name, role.reason))
            });
            return (
                None,
                blocked.unwrap_or_else(|| format!("no node of cell {cell} is ready yet")),
            );
        };
        let holder = roster.name(lease.holder);
        match role_of(lease.holder).filter(|role| role.token == Some(lease.token)) {
            _ if !is_own && self.mesh.peers().borrow().is_dead(lease.holder) => {
                (None, format!("{holder} holds the lease, and is not answering"))
            }
            Some(role) if role.blocked.contains_key(group) => {
                (None, format!("{holder} is blocked: {}", role.blocked[group]))
            }
            Some(role) if role.activity == Activity::Active => (Some(holder), role.reason.clone()),
            Some(role) => (None, format!("{holder} is blocked: {}", role.reason)),
            None => (None, format!("{holder} has the lease, and is about to start")),
        }
    }
}
