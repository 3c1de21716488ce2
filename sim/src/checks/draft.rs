//! An editor on every node adds tags to the draft, and all fight over one more. In the end every
//! node must show the same draft, with each acknowledged tag in it or in the plant beneath it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plantmesh_core::Node;
use plantmesh_core::draft::{DraftChange, Value};

use super::{Findings, minority, pace};
use crate::record::Promise;
use crate::world::World;

/// The mean time between edits, over all nodes together.
const PACE: Duration = Duration::from_secs(4);
const TAGS_MAX: usize = 12;
/// Sorts after a plant's usual names, so that the tags which change in a simulated PLC stay first.
const TAG_PREFIX: &str = "zz-draft-";

#[derive(Default)]
pub(crate) struct Edits {
    /// By path: on which machine, and when.
    added: BTreeMap<String, (usize, Duration)>,
    /// Those that a deployment of the draft has taken along.
    deployed: BTreeSet<String>,
    /// A plant file has been deployed during the run, and rightly lacks those.
    pub is_plant_replaced: bool,
}

impl Edits {
    pub fn note_deployment(&mut self, node: &Node) {
        let shown = self.added.keys().filter(|path| node.draft_entry(path).is_ok());
        self.deployed.extend(shown.cloned());
    }

    /// `settled` are all the members, and have had time to agree.
    pub fn judge(&self, world: &World, settled: &[usize], findings: &mut Findings) {
        let mut first = None;
        for machine in settled.iter().map(|index| world.machine(*index)) {
            let Some(node) = machine.node() else { continue };
            findings.checked(Promise::Draft);
            let mut violated = |detail: String| {
                let detail = format!("{}'s draft {detail}", machine.name);
                findings.violated(Promise::Draft, world.now(), detail);
            };
            let draft = node.draft().map_err(|error| error.to_string());
            let (other, theirs) =
                first.get_or_insert_with(|| (machine.name.clone(), draft.clone()));
            if *theirs != draft || draft.is_err() {
                violated(format!("is {draft:?}, and {other}'s is {theirs:?}"));
            }
            for (path, (author, at)) in &self.added {
                let is_due = world.machine(*author).has_passed_on(*at)
                    && !(self.is_plant_replaced && self.deployed.contains(path));
                if is_due && node.draft_entry(path).is_err() {
                    violated(format!("lacks {path}, acknowledged at {at:?}"));
                }
            }
        }
    }
}

/// Runs inside a node's process, and dies with it.
pub(crate) async fn run_client(world: Arc<World>, index: usize, node: Node) {
    let host = node.mesh().host();
    while pace(&world, host, PACE).await {
        let Some(artifact) = node.artifact() else { continue };
        let Some(source) = artifact.plant().sources.first() else { continue };
        let is_new = world.edits.lock().added.len() < TAGS_MAX && !host.random().is_multiple_of(4);
        let random = format!("{:08x}", host.random() as u32);
        let name = if is_new { &random } else { "contended" };
        let path = format!("source/{}/tags/{TAG_PREFIX}{name}", source.name);
        let tag = toml::Table::from_iter([("node".into(), format!("ns=2;s={random}").into())]);
        let edit = node.edit_draft(DraftChange::Set(path.clone(), Value::Table(tag)), "editor");
        if minority::judged(&world, (index, &node), "an edit", edit).await.is_ok() && is_new {
            world.edits.lock().added.insert(path, (index, world.now()));
        }
    }
}
