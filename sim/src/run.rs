//! One run, from the seed to the record.

use std::sync::Arc;
use std::time::{Duration, Instant};

use plantmesh_core::plant::Artifact;

use crate::checks::{agreement, keys, secrets, service_level};
use crate::observer::Observer;
use crate::record::{Promise, Record};
use crate::scenario::{Action, Scenario};
use crate::world::{Director, World};
use crate::{determinism, plant};

const TICK: Duration = Duration::from_millis(100);
const SET_UP_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("{0}")]
    Plant(String),
    #[error(
        "this build cannot seed its libraries, so runs would not replay; build it for Linux with glibc"
    )]
    Unseeded,
    #[error("the simulator itself failed: {0}")]
    Internal(String),
}

/// Uses the built-in plant unless given one. Only the first run of a process replays exactly.
pub fn run(scenario: &Scenario, plant: Option<Artifact>, seed: u64) -> Result<Record, SetupError> {
    let plant = plant.map_or_else(|| plant::built_in(scenario), Ok).map_err(SetupError::Plant)?;
    let cells = plant::cells(&plant);
    if cells.len() > scenario.nodes.len() {
        let (cells, nodes) = (cells.len(), scenario.nodes.len());
        let cause = format!(
            "the plant has {cells} cells, and {nodes} nodes would leave one without any; use at least {cells}, and two for each cell to see takeovers"
        );
        return Err(SetupError::Plant(cause));
    }
    let on_fresh_thread = || {
        if !determinism::seed_this_thread(seed) {
            return Err(SetupError::Unseeded);
        }
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build();
        let runtime = runtime.map_err(|error| SetupError::Internal(error.to_string()))?;
        let record = runtime.block_on(simulate(scenario, plant, seed));
        // Taking the nodes apart would only cost time.
        std::mem::forget(runtime);
        Ok(record)
    };
    let result = std::thread::scope(|scope| scope.spawn(on_fresh_thread).join());
    result.unwrap_or_else(|_| Err(SetupError::Internal("it panicked".into())))
}

async fn simulate(scenario: &Scenario, plant: Artifact, seed: u64) -> Record {
    let started = Instant::now();
    let drifts = scenario.events.iter().filter_map(|event| match event.action {
        Action::Drift { rate, .. } => Some(rate.abs()),
        _ => None,
    });
    let world = World::new(scenario, seed, Observer::new(&plant, drifts.fold(0.0, f64::max)));
    label_logs(world.clone());
    let mut director = Director::new(world.clone(), plant.clone());
    if tokio::time::timeout(SET_UP_PATIENCE, director.set_up(&scenario.nodes)).await.is_ok() {
        world.start_scenario();
        let watching = tokio::spawn(watch(world.clone()));
        for event in scenario.events.iter().filter(|event| event.at <= scenario.duration) {
            world.sleep_until(event.at).await;
            director.play(event);
        }
        world.sleep_until(scenario.duration).await;
        if watching.is_finished() {
            watching.await.expect("the observer does not panic");
        }
    } else {
        let detail = "the mesh did not form, or did not start publishing".into();
        world.observer.lock().findings.violated(Promise::Liveness, Duration::ZERO, detail);
    }
    let mut record = conclude(&world, scenario, seed, &plant);
    record.wall = started.elapsed();
    record
}

async fn watch(world: Arc<World>) {
    loop {
        world.observer.lock().tick(&world);
        tokio::time::sleep(TICK).await;
    }
}

fn label_logs(world: Arc<World>) {
    determinism::set_log_prefix(Box::new(move |node| {
        (world.now(), node.map(|index| world.machine(index).name.clone()).unwrap_or_default())
    }));
}

fn conclude(world: &World, scenario: &Scenario, seed: u64, plant: &Artifact) -> Record {
    let mut observer = std::mem::take(&mut *world.observer.lock());
    let settled = agreement::settled(world, observer.last_change);
    agreement::judge(world, &settled, &observer.deployments, &mut observer.findings);
    if agreement::is_whole(world, &settled) {
        world.ledger.lock().judge(world, &settled, &mut observer.findings);
        world.audited.lock().judge(world, &settled, &mut observer.findings);
        world.edits.lock().judge(world, &settled, &mut observer.findings);
        world.issued.lock().judge(world, &settled, &mut observer.findings);
        service_level::judge_settled(world, &mut observer.findings);
        world.dispatches.lock().judge(world, &settled, &mut observer.findings);
        for group in &plant.plant().security_groups {
            keys::judge(world, &settled, group, &mut observer.findings);
        }
    }
    secrets::judge(world, &settled, &mut observer.findings);
    world.store.lock().judge(world.now(), &mut observer.findings);
    for deployment in &mut observer.deployments {
        let machines = world.machines();
        let latest = machines.iter().find_map(|m| m.node()?.deployment(&deployment.report.id).ok());
        deployment.report = latest.unwrap_or_else(|| deployment.report.clone());
    }
    let mut faults = std::mem::take(&mut world.faults.lock().records);
    faults.iter_mut().for_each(|fault| fault.until = fault.until.min(world.now()));
    let machines = world.machines();
    let nodes = machines.iter().map(|machine| {
        observer.nodes.remove(&machine.index).unwrap_or_else(|| crate::record::NodeRecord {
            name: machine.name.clone(),
            cell: machine.cell.clone(),
            joined: world.now(),
            roles: Vec::new(),
        })
    });
    let nodes: Vec<_> = nodes.collect();
    for topology in &mut observer.topology {
        topology.cut.retain(|(from, to)| *from.max(to) < nodes.len());
    }
    observer.findings.violations.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
    Record {
        seed,
        scenario: scenario.clone(),
        trace_hash: world.trace_hash(),
        wall: Duration::ZERO,
        revision: plant.revision().to_owned(),
        nodes,
        faults,
        fired: world.fired.lock().clone(),
        passed_over: std::mem::take(&mut world.faults.lock().passed_over),
        topology: observer.topology,
        streams: observer.judge.streams(),
        deployments: observer.deployments,
        checks: observer.findings.checks,
        violations: observer.findings.violations,
    }
}
