//! Each cell has at most one node at the primary's service level, and one when all is well.

use std::collections::BTreeMap;

use super::Findings;
use crate::record::Promise;
use crate::world::World;

const HEALTHY: u8 = 240;
const PRIMARY: u8 = 250;

/// Asks every node for its level, as a client would. A frozen node does not answer.
fn levels(world: &World) -> BTreeMap<String, Vec<(String, u8)>> {
    let mut cells = BTreeMap::<_, Vec<_>>::new();
    for machine in world.machines().iter().filter(|machine| !machine.is_frozen()) {
        let level = machine.node().map(|node| (machine.name.clone(), node.service_level()));
        cells.entry(machine.cell.clone()).or_default().extend(level);
    }
    cells
}

pub(crate) fn judge_now(world: &World, findings: &mut Findings) {
    for (cell, levels) in levels(world) {
        findings.checked(Promise::Primary);
        if levels.iter().filter(|(_, level)| *level == PRIMARY).count() > 1 {
            let detail = format!("cell {cell} has more than one primary: {levels:?}");
            findings.violated(Promise::Primary, world.now(), detail);
        }
    }
}

/// For when every member has been healthy for a while.
pub(crate) fn judge_settled(world: &World, findings: &mut Findings) {
    for (cell, levels) in levels(world) {
        if levels.iter().map(|(_, level)| *level).max() == Some(HEALTHY) {
            let detail = format!("cell {cell} has healthy nodes and no primary: {levels:?}");
            findings.violated(Promise::Primary, world.now(), detail);
        }
    }
}
