//! P6, from what each node would tell an operator at the end of the run.

use std::time::Duration;

use plantmesh_core::report::{DeploymentReport, Outcome, Progress};

use plantmesh_mesh::Timing;

use super::Findings;
use crate::plant::DEADLINE;
use crate::record::{DeploymentRecord, Promise};
use crate::world::World;

/// How long nodes are given to agree, once they are healthy and nothing more is asked of them.
pub(crate) fn settling_time(timing: Timing) -> Duration {
    DEADLINE + timing.gossip() * 20
}

/// Members that have been healthy and connected for long enough to agree.
pub(crate) fn settled(world: &World, last_change: Duration) -> Vec<usize> {
    let mut settled = Vec::new();
    let since =
        world.now().checked_sub(settling_time(world.timing)).filter(|at| *at >= last_change);
    for (index, since) in world.members().into_iter().zip(since.into_iter().cycle()) {
        settled.push(index);
        if !world.are_healthy_since(&settled, since) {
            settled.pop();
        }
    }
    settled
}

/// Otherwise the others may hold the quorum, or what these nodes lack.
pub(crate) fn is_whole(world: &World, settled: &[usize]) -> bool {
    settled.len() == world.members().len() && world.machines().iter().all(|m| !m.is_departing())
}

pub(crate) fn judge(
    world: &World,
    settled: &[usize],
    deployments: &[DeploymentRecord],
    findings: &mut Findings,
) {
    let is_whole = is_whole(world, settled);
    // What only a lost machine had is lost with it.
    let survives = |report: &&DeploymentReport| {
        world.machines().iter().any(|m| m.name == report.author && m.is_member())
    };
    let deployments: Vec<&DeploymentReport> =
        deployments.iter().map(|d| &d.report).filter(survives).collect();
    let mut first = None;
    for machine in settled.iter().map(|index| world.machine(*index)) {
        let Some(node) = machine.node() else { continue };
        findings.checked(Promise::P6);
        let mut violated = |detail: String| {
            findings.violated(Promise::P6, world.now(), format!("{}: {detail}", machine.name));
        };
        let history = node.deployments();
        let outcomes: Vec<_> = history.iter().map(|d| (d.id.clone(), d.outcome)).collect();
        let (other, theirs) = first.get_or_insert_with(|| (machine.name.clone(), outcomes.clone()));
        if *theirs != outcomes {
            violated(format!("its deployments are {outcomes:?}, and {other}'s are {theirs:?}"));
        }
        if let Some(open) = history.iter().find(|d| d.outcome == Outcome::Applying) {
            violated(format!("deployment {} has outlived its deadline", open.id));
        }
        let revision = node.artifact().map(|artifact| artifact.revision().to_owned());
        if is_whole && !runs_what_it_should(&history, &machine.member_name, revision.as_deref()) {
            violated("it does not run the newest revision that nobody refused".into());
        }
        let counter = |id: &str| id.split('-').next().and_then(|count| count.parse::<u64>().ok());
        let oldest_kept = history.last().and_then(|deployment| counter(&deployment.id));
        for lost in deployments.iter().filter(|d| is_whole && counter(&d.id) > oldest_kept) {
            if !history.iter().any(|deployment| deployment.id == lost.id) {
                violated(format!("deployment {} was acknowledged, and is gone", lost.id));
            }
        }
    }
}

/// A node that refused the target after its deployment had ended keeps what it had.
fn runs_what_it_should(history: &[DeploymentReport], name: &str, revision: Option<&str>) -> bool {
    let target = history.iter().find(|deployment| deployment.outcome != Outcome::PartiallyFailed);
    target.is_some_and(|target| {
        let has_refused = target.reasons.contains_key(name)
            && target.nodes.get(name).is_none_or(|progress| *progress != Progress::Applied);
        revision == Some(&target.revision) || has_refused
    })
}
