//! An operator on every node does things that are audited. In the end each acknowledged action must
//! be in the log once, and the log must read the same on every node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plantmesh_core::Node;
use plantmesh_core::audit::{Action, Event, Filter};

use super::{Findings, pace};
use crate::record::Promise;
use crate::world::World;

const ACTION: &str = "simulated-action";
/// The mean time between actions, over all nodes together.
const PACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Acknowledged {
    /// By its detail: on which machine, and when.
    actions: BTreeMap<String, (usize, Duration)>,
    /// What any member showed when the clients stopped. Later events may still be on their way.
    seen_at_close: BTreeSet<String>,
}

fn log(node: &Node) -> Vec<Event> {
    node.audit().events(&Filter::default())
}

impl Acknowledged {
    /// `settled` are all the members, and have had time to agree.
    pub fn judge(&self, world: &World, settled: &[usize], findings: &mut Findings) {
        let mut first = None;
        for machine in settled.iter().map(|index| world.machine(*index)) {
            let Some(mut events) = machine.node().as_ref().map(log) else { continue };
            findings.checked(Promise::Audit);
            let mut violated = |detail: String| {
                let detail = format!("{}'s audit log {detail}", machine.name);
                findings.violated(Promise::Audit, world.now(), detail);
            };
            if BTreeSet::from_iter(events.iter().map(|event| &event.id)).len() < events.len() {
                violated("has two events with one id".into());
            }
            let mut counts = BTreeMap::<&str, usize>::new();
            for event in events.iter().filter(|event| event.action == ACTION) {
                *counts.entry(&event.detail).or_default() += 1;
            }
            for (detail, count) in counts.iter().filter(|(_, count)| **count > 1) {
                violated(format!("has action {detail} {count} times"));
            }
            for (detail, (author, at)) in &self.actions {
                if world.machine(*author).has_passed_on(*at) && !counts.contains_key(&**detail) {
                    violated(format!("lacks action {detail}, acknowledged at {at:?}"));
                }
            }
            events.retain(|event| event.action == ACTION || self.seen_at_close.contains(&event.id));
            let (other, theirs) =
                first.get_or_insert_with(|| (machine.name.clone(), events.clone()));
            if *theirs != events {
                violated(format!("differs from {other}'s"));
            }
        }
    }
}

/// Runs inside a node's process, and dies with it.
pub(crate) async fn run_client(world: Arc<World>, index: usize, node: Node) {
    while pace(&world, node.mesh().host(), PACE).await {
        let detail = format!("{:016x}", node.mesh().host().random());
        if node.audit().record(Action::new("operator", ACTION, &detail)).await.is_ok() {
            world.audited.lock().actions.insert(detail, (index, world.now()));
        }
    }
    world.audited.lock().seen_at_close.extend(log(&node).into_iter().map(|event| event.id));
}
