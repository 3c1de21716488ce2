//! Makes a failing scenario smaller, step by step, while the same promise still breaks.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use plantmesh_sim::record::Violation;
use plantmesh_sim::scenario::{Action, Links, Scenario, Target};

use super::child::{Outcome, Runner};
use super::screen::{self, counted};

/// After this, the smallest so far will do.
const PATIENCE: Duration = Duration::from_secs(180);
const SECOND: Duration = Duration::from_secs(1);

/// Proposes smaller scenarios, the boldest first, given the time of the violation.
type Step = fn(&Scenario, Duration) -> Vec<Scenario>;

const STEPS: [Step; 5] = [end_sooner, drop_events, drop_nodes, drop_noise, start_sooner];

/// Gives the scenario together with the violation that it shows.
pub async fn shrink(
    mut scenario: Scenario,
    mut violation: Violation,
    runner: &Runner<'_>,
) -> Result<(Scenario, Violation)> {
    let (started, spinner) = (Instant::now(), screen::spinner("Trying smaller scenarios".into()));
    let mut fruitless_steps = 0;
    for step in STEPS.iter().cycle() {
        fruitless_steps += 1;
        'step: loop {
            let mut candidates = step(&scenario, Duration::from_secs_f64(violation.at_s));
            candidates.retain(|candidate| *candidate != scenario);
            candidates.dedup();
            let in_time = candidates.into_iter().take_while(|_| started.elapsed() < PATIENCE);
            let trials = stream::iter(in_time).map(|it| async { (runner.run(&it).await, it) });
            // In order, so that the result does not depend on which run ends first.
            let mut trials = trials.buffered(runner.jobs);
            while let Some((outcome, candidate)) = trials.next().await {
                if let Outcome::Ended(summary) = outcome?
                    && let Some(same) =
                        summary.violations.into_iter().find(|v| v.promise == violation.promise)
                {
                    (scenario, violation, fruitless_steps) = (candidate, same, 1);
                    let events = counted(scenario.events.len(), "event");
                    spinner.set_message(format!("Down to {events}"));
                    continue 'step;
                }
            }
            break;
        }
        if fruitless_steps == STEPS.len() {
            break;
        }
    }
    Ok((scenario, violation))
}

fn edited(scenario: &Scenario, edit: impl FnOnce(&mut Scenario)) -> Scenario {
    let mut edited = scenario.clone();
    edit(&mut edited);
    edited
}

/// Some promises are judged at the end, so their violation does not say when things went wrong.
fn end_sooner(scenario: &Scenario, broken_at: Duration) -> Vec<Scenario> {
    let (all, last) = (scenario.duration, scenario.events.last().map_or(SECOND, |event| event.at));
    let ends = [broken_at, all / 2, last, broken_at + SECOND * 2, all * 3 / 4, all * 7 / 8];
    let ends = ends.map(|end| Duration::from_secs(end.as_secs() + 1));
    let cut_at = |end| {
        edited(scenario, |shorter| {
            shorter.duration = end;
            shorter.events.retain(|event| event.at <= end);
        })
    };
    ends.into_iter().filter(|end| *end < all).map(cut_at).collect()
}

/// All of them, then halves, quarters and so on.
fn drop_events(scenario: &Scenario, _: Duration) -> Vec<Scenario> {
    let count = scenario.events.len();
    let sizes = std::iter::successors(Some(count), |size| Some(size / 2));
    let runs = sizes.take_while(|size| *size > 0).flat_map(|size| {
        (0..count).step_by(size).rev().map(move |first| first..count.min(first + size))
    });
    runs.map(|run| edited(scenario, |fewer| drop(fewer.events.drain(run)))).collect()
}

fn drop_nodes(scenario: &Scenario, _: Duration) -> Vec<Scenario> {
    let count = scenario.nodes.len();
    let keep = |kept: usize| {
        edited(scenario, |smaller| {
            let gone = smaller.nodes.split_off(kept);
            smaller.events.retain_mut(|event| forget(&mut event.action, &gone));
        })
    };
    let sizes = [1, 3, count / 2, count - 1];
    sizes.into_iter().filter(|kept| (1..count).contains(kept)).map(keep).collect()
}

/// Takes nodes out of an action, and tells whether it still means any.
fn forget(action: &mut Action, gone: &[String]) -> bool {
    let stays = |target: &Target| !matches!(target, Target::Node(name) if gone.contains(name));
    let thin = |targets: &mut Vec<Target>| {
        targets.retain(stays);
        !targets.is_empty()
    };
    match action {
        Action::Isolate(nodes)
        | Action::Crash(nodes)
        | Action::Stop(nodes)
        | Action::PowerOn(nodes)
        | Action::FullDisk(nodes)
        | Action::Garble(nodes)
        | Action::OutputOutage(nodes)
        | Action::InputOutage(nodes)
        | Action::DispatchOutage(nodes)
        | Action::Tamper(nodes)
        | Action::PowerOff { nodes, .. }
        | Action::Pause { nodes, .. }
        | Action::SlowDisk { nodes, .. }
        | Action::Drift { nodes, .. }
        | Action::ClockJump { nodes, .. }
        | Action::PlcOutage { nodes, .. } => thin(nodes),
        Action::Cut { from, to } => thin(from) && thin(to),
        Action::Bridge(node) | Action::Deploy { node, .. } | Action::Operate { node, .. } => {
            stays(node)
        }
        Action::Network(_)
        | Action::Heal
        | Action::Join { .. }
        | Action::RepairMajority
        | Action::RepairAll => true,
    }
}

/// Puts settings back to their defaults.
fn drop_noise(scenario: &Scenario, _: Duration) -> Vec<Scenario> {
    let (default, clean) = (Scenario::default(), Links::default());
    vec![
        edited(scenario, |quieter| quieter.network = clean),
        edited(scenario, |quieter| quieter.network.latency = clean.latency),
        edited(scenario, |quieter| quieter.network.jitter = clean.jitter),
        edited(scenario, |quieter| quieter.network.loss = clean.loss),
        edited(scenario, |quieter| quieter.network.duplication = clean.duplication),
        edited(scenario, |quieter| quieter.network.reordering = clean.reordering),
        edited(scenario, |quieter| quieter.disk_sync = default.disk_sync),
        edited(scenario, |quieter| quieter.interval = default.interval),
        edited(scenario, |quieter| quieter.pubsub = default.pubsub),
        edited(scenario, |quieter| quieter.pubsub.has_subscriber = false),
        edited(scenario, |quieter| quieter.timing = default.timing),
    ]
}

/// Takes whole seconds out of the wait before an event, which keeps its phase to most timers.
fn start_sooner(scenario: &Scenario, _: Duration) -> Vec<Scenario> {
    let mut candidates = Vec::new();
    let mut previous = Duration::ZERO;
    for (index, event) in scenario.events.iter().enumerate() {
        let spare = (event.at - previous).as_secs().saturating_sub(1);
        for saved in [spare, spare / 2].into_iter().filter(|s| *s > 0).map(Duration::from_secs) {
            candidates.push(edited(scenario, |sooner| {
                sooner.events[index..].iter_mut().for_each(|event| event.at -= saved);
                sooner.duration -= saved;
            }));
        }
        previous = event.at;
    }
    candidates
}
