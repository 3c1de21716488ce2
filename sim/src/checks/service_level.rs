//! What OPC UA clients go by: one primary in a cell, and a level under 200 just where a peer could
//! serve better.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Findings, agreement};
use crate::record::Promise;
use crate::world::{Machine, World};

const CLIENTS_STAY: u8 = 200;
const HEALTHY: u8 = 240;
const PRIMARY: u8 = 250;
/// To notice a silent PLC, and to give a node that is slow to reconnect its chance.
const NOTICING: Duration = Duration::from_secs(8);
/// A link that has failed is distrusted for less than this.
const PROBATION: Duration = Duration::from_secs(22);

/// Asks every node for its level, as a client would. A frozen node does not answer.
fn levels(world: &World) -> BTreeMap<String, Vec<(Arc<Machine>, u8)>> {
    let mut cells = BTreeMap::<_, Vec<_>>::new();
    for machine in world.machines().iter().filter(|machine| !machine.is_frozen()) {
        let level = machine.node().map(|node| (machine.clone(), node.service_level()));
        cells.entry(machine.cell.clone()).or_default().extend(level);
    }
    cells
}

fn describe(cell: &str, levels: &[(Arc<Machine>, u8)]) -> String {
    let levels = levels.iter().map(|(machine, level)| format!("{} at {level}", machine.name));
    format!("cell {cell} ({})", Vec::from_iter(levels).join(", "))
}

pub(crate) fn judge_primaries(world: &World, findings: &mut Findings) {
    for (cell, levels) in levels(world) {
        findings.checked(Promise::Primary);
        if levels.iter().filter(|(_, level)| *level == PRIMARY).count() > 1 {
            let detail = format!("{} has more than one primary", describe(&cell, &levels));
            findings.violated(Promise::Primary, world.now(), detail);
        }
    }
}

/// For when every member has been healthy for a while.
pub(crate) fn judge_settled(world: &World, findings: &mut Findings) {
    for (cell, levels) in levels(world) {
        if levels.iter().map(|(_, level)| *level).max() == Some(HEALTHY) {
            let detail = format!("{} has healthy nodes and no primary", describe(&cell, &levels));
            findings.violated(Promise::Primary, world.now(), detail);
        }
    }
}

/// Judges only while nothing but PLC links has been at fault, and nothing has been deployed.
pub(crate) fn judge_plc_links(world: &World, last_change: Duration, findings: &mut Findings) {
    let calm = NOTICING + world.timing.gossip() * 20;
    let Some(since) = world.now().checked_sub(calm).filter(|since| *since > last_change) else {
        return;
    };
    let members = world.members();
    if !agreement::is_whole(world, &members) || !world.are_healthy_since(&members, since) {
        return;
    }
    for (cell, mut levels) in levels(world) {
        if levels
            .iter()
            .any(|(machine, _)| machine.serves_since(since) != machine.serves_since(Duration::MAX))
        {
            continue;
        }
        levels.retain(|(machine, _)| machine.is_member() && machine.serves_since(since));
        // A long freeze breaks a node's links too. At time zero every node has just been down.
        let earlier = since.saturating_sub(PROBATION).max(Duration::from_millis(1));
        let reads =
            |machine: &Machine| machine.reaches_plcs_since(earlier) && machine.runs_since(earlier);
        let is_read = levels.iter().any(|(machine, _)| reads(machine));
        let is_down = levels.len() > 1 && levels.iter().all(|(m, _)| m.lacks_plcs_since(since));
        for (machine, level) in levels.iter().filter(|(machine, _)| runs_target(machine, &cell)) {
            let is_right = match machine.lacks_plcs_since(since) {
                true if is_read => *level < CLIENTS_STAY,
                _ if !machine.can_hear_since(earlier) => continue,
                _ if is_down || reads(machine) => *level >= CLIENTS_STAY,
                _ => continue,
            };
            findings.checked(Promise::ServiceLevel);
            if !is_right {
                let detail =
                    format!("{} has the wrong level in {}", machine.name, describe(&cell, &levels));
                findings.violated(Promise::ServiceLevel, world.now(), detail);
            }
        }
    }
}

/// And that revision gives the cell a PLC to read.
fn runs_target(machine: &Machine, cell: &str) -> bool {
    let both = machine.node().and_then(|node| node.artifact().zip(node.target_revision()));
    both.is_some_and(|(running, target)| {
        running.revision() == target && running.plant().sources.iter().any(|s| s.cell == cell)
    })
}
