//! In strong mode the quorum confirms each deployment and each edit of the draft, so a node that is
//! cut off from it must refuse them.

use std::collections::BTreeSet;
use std::time::Duration;

use plantmesh_core::Node;

use crate::record::{Promise, Topology};
use crate::world::World;

/// Runs a write on the node, and judges its answer.
pub(crate) async fn judged<T, E>(
    world: &World,
    (index, node): (usize, &Node),
    what: &str,
    write: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let is_strong = || node.mesh().store().mode().is_strong;
    let (began, was_strong) = (world.now(), is_strong());
    let result = write.await;
    if was_strong && is_strong() {
        let observer = &mut *world.observer.lock();
        let reached = reached(&observer.topology, index, world.machines().len(), began);
        let has_majority = |voters: &Vec<usize>| {
            voters.iter().filter(|voter| reached.contains(voter)).count() * 2 > voters.len()
        };
        if !observer.voter_sets(world).iter().any(has_majority) {
            observer.findings.checked(Promise::StrongMode);
            if result.is_ok() {
                let name = &world.machine(index).name;
                let detail = format!("{name} acknowledged {what} while cut off from the quorum");
                observer.findings.violated(Promise::StrongMode, began, detail);
            }
        }
    }
    result
}

/// The nodes that a message could have reached, by links that were whole at some time since then.
fn reached(history: &[Topology], from: usize, nodes: usize, since: Duration) -> BTreeSet<usize> {
    let span = &history[history.partition_point(|before| before.at < since).saturating_sub(1)..];
    let (mut reached, mut fresh) = (BTreeSet::from([from]), vec![from]);
    while let Some(from) = fresh.pop() {
        let was_whole = |to: &usize| span.iter().any(|links| !links.cut.contains(&(from, *to)));
        fresh.extend((0..nodes).filter(|to| !reached.contains(to)).filter(was_whole));
        reached.extend(&fresh);
    }
    reached
}
