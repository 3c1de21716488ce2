//! P9: what a node holds stays under a bound that is worked out from the plant's size alone.

use std::time::Duration;

use plantmesh_core::audit::Filter;
use plantmesh_mesh::Footprint;

use super::Findings;
use super::eventual::KEYS_MAX;
use crate::record::Promise;
use crate::world::{Machine, World};

/// A node may hold more while it cannot write, or has not caught up.
const CALM: Duration = Duration::from_secs(5);
/// A snapshot's worth, the tail behind it, and what comes while the next is made.
const LOG_ENTRIES_MAX: usize = 1500;
const DEPLOYMENTS_KEPT: usize = 20;
/// A generation of a node's heartbeat and of its eventual keys.
const DOCUMENT_BYTES_PER_NODE: usize = 192 << 10;
/// The tags that the editors of the draft may add to the plant.
const DRAFTED_BYTES: usize = 1024;
const AUDIT_EVENTS_MAX: usize = 110_000;
/// For one that has a batch to itself.
const AUDIT_EVENT_BYTES: usize = 512;
/// Gossip forgets a dead run well within this many rounds.
const GOSSIP_MEMORY_ROUNDS: u32 = 125;

pub(crate) fn judge(
    world: &World,
    machine: &Machine,
    artifact_bytes: usize,
    findings: &mut Findings,
) {
    let since = world.now().saturating_sub(CALM);
    let (Some(node), true) = (machine.node(), world.are_healthy_since(&[machine.index], since))
    else {
        return;
    };
    let machines = world.machines();
    let Footprint { log_entries, document_bytes, eventual_versions, gossip_entries } =
        node.mesh().footprint();
    let nodes = node.mesh().roster().borrow().members().count();
    let audit_events = node.audit().events(&Filter::default()).len();
    let documents_max = DEPLOYMENTS_KEPT * ((artifact_bytes + DRAFTED_BYTES) * 3 + 1024 * nodes)
        + DOCUMENT_BYTES_PER_NODE * nodes
        + AUDIT_EVENT_BYTES * audit_events;
    let memory = world.timing.gossip() * GOSSIP_MEMORY_ROUNDS;
    let recently = world.now().saturating_sub(memory);
    // A node that thaws tells the others of the runs that it knew when it froze.
    let frozen_from = machines.iter().filter_map(|machine| machine.frozen_from(recently)).min();
    let recently = frozen_from.map_or(recently, |from| from.saturating_sub(memory));
    let runs: usize = machines.iter().map(|machine| 1 + machine.starts_since(recently)).sum();
    let measures = [
        ("log entries", log_entries, LOG_ENTRIES_MAX),
        ("bytes of documents", document_bytes, documents_max),
        // Deletions stay while a node that is away may hold what they hide.
        ("versions of eventual keys", eventual_versions, 8 * KEYS_MAX * (nodes + 1)),
        ("audit events", audit_events, AUDIT_EVENTS_MAX),
        ("gossip entries", gossip_entries, runs),
        ("bytes on disk", machine.disk.size(), (4 << 20) + 6 * documents_max),
    ];
    findings.checked(Promise::P9);
    for (what, count, bound) in measures.into_iter().filter(|(_, count, bound)| count > bound) {
        let detail =
            format!("{} holds {count} {what}, and its plant needs at most {bound}", machine.name);
        findings.violated(Promise::P9, world.now(), detail);
    }
}
