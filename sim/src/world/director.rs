//! Sets the mesh up as an operator would, and then plays the scenario's events.

use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;
use plantmesh_core::plant::Artifact;

use super::faults::{Blow, Effect, Fault, Trap};
use super::machine::Kind;
use super::{Machine, World, operator, upstream};
use crate::checks::{minority, secrets};
use crate::plant::{DEADLINE, Variants, cells};
use crate::record::FaultKind;
use crate::scenario::{Action, Change, Event, Links, Operation, Target};

const POLL: Duration = Duration::from_millis(50);

pub(crate) struct Director {
    world: Arc<World>,
    base: Artifact,
    variants: Variants,
    /// Nodes are dealt out to the plant's cells in turn.
    cells: Vec<String>,
}

impl Director {
    pub fn new(world: Arc<World>, base: Artifact) -> Director {
        Director { world, cells: cells(&base), variants: Variants::of(base.clone()), base }
    }

    /// Completes when the voters are chosen, and every node runs the plant.
    pub async fn set_up(&mut self, names: &[String]) {
        let world = &self.world.clone();
        for name in names {
            let machine = self.add_machine(name, Kind::Ordinary);
            if machine.index == 0 {
                machine.enrol(world, None).await;
            } else {
                operator::join(world.clone(), machine).await;
            }
        }
        let voters = if names.len() < 3 { 1 } else { 3 };
        let all = |holds: &dyn Fn(plantmesh_core::Node) -> bool| {
            world.machines().iter().all(|machine| machine.node().is_some_and(holds))
        };
        while !all(&|node| {
            let mesh = node.mesh();
            mesh.quorum().voters.len() == voters
                && mesh.roster().borrow().members().count() == names.len()
        }) {
            tokio::time::sleep(POLL).await;
        }
        let set_secret = |node: plantmesh_core::Node| async move {
            node.mesh().secrets().set(secrets::NAME, secrets::VALUE).await.ok()
        };
        while operator::command(&world.machine(0), |node| Box::pin(set_secret(node)))
            .await
            .is_none()
        {}
        deploy(world, &world.machine(0), Some(self.base.clone()));
        tokio::spawn(upstream::publish(world.clone(), self.base.clone()));
        while !all(&|node| node.artifact().is_some())
            || !world.observer.lock().hears_every_stream(world)
        {
            tokio::time::sleep(POLL).await;
        }
        // Long enough for every standby to have support of its own.
        tokio::time::sleep(world.timing.ttl() * 2).await;
    }

    pub fn play(&mut self, Event { lasting, action, .. }: &Event) {
        let world = &self.world.clone();
        let strike = |targets: &[Target], kind, blow: Blow, detail: String| {
            for machine in resolve(world, targets) {
                let (effect, nodes) =
                    (Effect::On(machine.index, blow.clone()), vec![machine.name.clone()]);
                let fault =
                    Fault { kind, effect, lasting: *lasting, nodes, detail: detail.clone() };
                match (kind, &blow) {
                    (FaultKind::PauseBeforeSend, _) => {
                        world.set_trap(machine.index, Trap::Send, fault)
                    }
                    (_, Blow::PowerOff { tear: true }) => {
                        world.set_trap(machine.index, Trap::Write, fault)
                    }
                    _ => world.begin(fault),
                }
            }
        };
        match action {
            Action::Isolate(_) | Action::Cut { .. } | Action::Bridge(_) | Action::Network(_) => {
                link_fault(world, action, *lasting)
                    .into_iter()
                    .for_each(|fault| world.begin(fault));
            }
            Action::Heal => world.retain_faults(|_, fault| matches!(fault.effect, Effect::On(..))),
            Action::Crash(nodes) => strike(nodes, FaultKind::Crash, Blow::Crash, "killed".into()),
            Action::Stop(nodes) => strike(nodes, FaultKind::Stop, Blow::Stop, "shut down".into()),
            Action::PowerOff { nodes, tear } => {
                let detail = if *tear { "power cut during a write" } else { "power cut" };
                strike(nodes, FaultKind::PowerLoss, Blow::PowerOff { tear: *tear }, detail.into());
            }
            Action::PowerOn(nodes) => {
                let nodes = indexes(&resolve(world, nodes));
                world.retain_faults(|_, fault| {
                    !matches!(&fault.effect, Effect::On(node, blow) if blow.is_shutdown() && nodes.contains(node))
                });
            }
            Action::Pause { nodes, before_send: false } => {
                strike(nodes, FaultKind::Pause, Blow::Freeze, "frozen".into());
            }
            Action::Pause { nodes, before_send: true } => {
                let detail = "frozen between its lease check and its send".into();
                strike(nodes, FaultKind::PauseBeforeSend, Blow::Freeze, detail);
            }
            Action::SlowDisk { nodes, sync } => {
                let detail = format!("syncs take {}", format_duration(*sync));
                strike(nodes, FaultKind::SlowDisk, Blow::SlowDisk(*sync), detail);
            }
            Action::FullDisk(nodes) => {
                strike(nodes, FaultKind::FullDisk, Blow::FullDisk, "disk full".into())
            }
            Action::Drift { nodes, rate } => {
                let detail = format!("clock drifts by {:+.1}%", rate * 100.0);
                strike(nodes, FaultKind::ClockDrift, Blow::Drift(*rate), detail);
            }
            Action::PlcOutage { nodes, source, silent } => {
                let plc =
                    source.as_deref().map_or("every PLC".into(), |name| format!("PLC {name}"));
                let detail =
                    format!("{plc} {}", if *silent { "goes silent" } else { "disconnects" });
                let blow = Blow::PlcOutage { source: source.clone(), silent: *silent };
                strike(nodes, FaultKind::PlcOutage, blow, detail);
            }
            Action::ClockJump { nodes, seconds } => {
                let span = format_duration(Duration::from_secs(seconds.unsigned_abs()));
                let detail = format!(
                    "wall clock jumps {} by {span}",
                    if *seconds < 0 { "back" } else { "ahead" }
                );
                for machine in resolve(world, nodes) {
                    machine.clock.jump(*seconds);
                    world.note_event(
                        FaultKind::ClockJump,
                        vec![machine.name.clone()],
                        detail.clone(),
                    );
                }
            }
            Action::OutputOutage(nodes) => strike(
                nodes,
                FaultKind::OutputOutage,
                Blow::OutputOutage,
                "cannot send to subscribers".into(),
            ),
            Action::InputOutage(nodes) => {
                let detail = "hears no outside publisher".into();
                strike(nodes, FaultKind::InputOutage, Blow::InputOutage, detail);
            }
            Action::DispatchOutage(nodes) => {
                let detail = "cannot reach the application".into();
                strike(nodes, FaultKind::DispatchOutage, Blow::DispatchOutage, detail);
            }
            Action::Tamper(nodes) => {
                strike(nodes, FaultKind::Tampering, Blow::Tamper, "hears forged messages".into());
            }
            Action::Garble(nodes) => {
                strike(nodes, FaultKind::Garbling, Blow::Garble, "sends malformed messages".into())
            }
            Action::Join { name, witness } => {
                let machine =
                    self.add_machine(name, if *witness { Kind::Witness } else { Kind::Ordinary });
                tokio::spawn(operator::join(world.clone(), machine));
            }
            Action::Operate { node, operation } => {
                let machines = resolve(world, std::slice::from_ref(node));
                if let Some(machine) = machines.into_iter().find(|machine| machine.is_member()) {
                    operate(world.clone(), machine, *operation, *lasting);
                }
            }
            Action::Deploy { node, change } => self.deploy_change(node, *change),
            Action::RepairMajority => repair_majority(world),
            Action::RepairAll => world.retain_faults(|_, _| false),
        }
    }

    fn add_machine(&self, name: &str, kind: Kind) -> Arc<Machine> {
        let cell = &self.cells[self.world.machines().len() % self.cells.len()];
        self.world.add_machine(name.to_owned(), cell.clone(), kind)
    }

    fn deploy_change(&mut self, target: &Target, change: Change) {
        let world = &self.world;
        let refuser = world.random(world.machines().len());
        let machines = resolve(world, std::slice::from_ref(target));
        let Some(machine) = machines.iter().find(|machine| machine.is_running()) else {
            return world.pass_over("a deployment, as its node was down");
        };
        let (artifact, detail) = if change == Change::Draft {
            (None, "deploys the draft".into())
        } else if let Some(artifact) = self.variants.next(change, refuser) {
            world.edits.lock().is_plant_replaced = true;
            let detail = format!("deploys revision {:.8}", artifact.revision());
            (Some(artifact), detail)
        } else {
            return world.pass_over("a deployment, as the plant cannot be changed so");
        };
        world.note_event(FaultKind::Deployment, vec![machine.name.clone()], detail);
        deploy(world, machine, artifact);
    }
}

/// Without an artifact, it deploys the draft.
fn deploy(world: &Arc<World>, machine: &Machine, artifact: Option<Artifact>) {
    let (Some(process), Some(node)) = (machine.process(), machine.node()) else { return };
    let (world, index, author) = (world.clone(), machine.index, machine.name.clone());
    process.run(async move {
        let began = world.now();
        world.observer.lock().last_change = began;
        let deployed = async {
            match artifact {
                Some(artifact) => node.deploy(artifact, author, DEADLINE).await.map_err(drop),
                None => {
                    world.edits.lock().note_deployment(&node);
                    let report = node.deploy_draft("", author, DEADLINE).await.map_err(drop);
                    world.edits.lock().note_deployment(&node);
                    report
                }
            }
        };
        if let Ok(report) = minority::judged(&world, (index, &node), "a deployment", deployed).await
        {
            world.observer.lock().note_deployment(began, report);
        }
    });
}

fn operate(
    world: Arc<World>,
    machine: Arc<Machine>,
    operation: Operation,
    lasting: Option<Duration>,
) {
    match operation {
        Operation::Switch { to, force } => {
            tokio::spawn(operator::switch(world, machine, to, force))
        }
        Operation::Drain => tokio::spawn(operator::drain(world, machine, lasting)),
        Operation::InvalidateKeys => tokio::spawn(operator::invalidate_keys(world, machine)),
        Operation::Remove => tokio::spawn(operator::remove(world, machine)),
        Operation::Wipe => tokio::spawn(operator::wipe(world, machine)),
        Operation::OldImage => tokio::spawn(operator::use_old_image(world, machine, false)),
        Operation::SecondCopy => tokio::spawn(operator::use_old_image(world, machine, true)),
    };
}

fn resolve(world: &World, targets: &[Target]) -> Vec<Arc<Machine>> {
    let machines = world.machines();
    let (active, leader) = {
        let mut observer = world.observer.lock();
        observer.note_topology(world, None);
        (observer.active(), observer.leader())
    };
    let running = machines.iter().filter(|m| m.is_running() && Some(&m.name) != active.as_ref());
    let standby = running.map(|machine| machine.index).next();
    let is_meant = |machine: &&Arc<Machine>| {
        machine.can_be_struck()
            && targets.iter().any(|target| match target {
                Target::Node(name) => machine.name == *name,
                Target::Active => active.as_ref() == Some(&machine.name),
                Target::Standby => standby == Some(machine.index),
                Target::Leader => leader == Some(machine.index),
                Target::All => true,
            })
    };
    let meant: Vec<_> = machines.iter().filter(is_meant).cloned().collect();
    if meant.is_empty() {
        world.pass_over("no node matched");
    }
    meant
}

fn indexes(machines: &[Arc<Machine>]) -> Vec<usize> {
    machines.iter().map(|machine| machine.index).collect()
}

fn names(machines: &[Arc<Machine>]) -> Vec<String> {
    machines.iter().map(|machine| machine.name.clone()).collect()
}

/// `None` if it would cut no link.
fn link_fault(world: &World, action: &Action, lasting: Option<Duration>) -> Option<Fault> {
    let everyone = 0..world.network.lock().capacity;
    let one_way = |from: &[usize], to: &[usize]| -> Vec<(usize, usize)> {
        let pairs = from.iter().flat_map(|from| to.iter().map(|to| (*from, *to)));
        pairs.filter(|(from, to)| from != to).collect()
    };
    let both_ways = |a: &[usize], b: &[usize]| [one_way(a, b), one_way(b, a)].concat();
    let (kind, links, nodes, detail) = match action {
        Action::Isolate(targets) => {
            let machines = resolve(world, targets);
            let (inside, outside): (Vec<usize>, Vec<usize>) =
                everyone.partition(|index| indexes(&machines).contains(index));
            (
                FaultKind::Partition,
                both_ways(&inside, &outside),
                machines,
                "cut off from the rest".into(),
            )
        }
        Action::Cut { from, to } => {
            let (from, to) = (resolve(world, from), resolve(world, to));
            let detail = format!("messages to {} are lost", names(&to).join(", "));
            (FaultKind::OneWayPartition, one_way(&indexes(&from), &indexes(&to)), from, detail)
        }
        Action::Bridge(target) => {
            let bridge = resolve(world, std::slice::from_ref(target)).into_iter().next()?;
            let others: Vec<usize> = everyone.filter(|index| *index != bridge.index).collect();
            let side = |first| others.iter().copied().skip(first).step_by(2).collect::<Vec<_>>();
            let detail = "the only link between two sides".into();
            (FaultKind::BridgedPartition, both_ways(&side(0), &side(1)), vec![bridge], detail)
        }
        Action::Network(links) => {
            let (kind, effect) = (FaultKind::BadNetwork, Effect::Links(*links));
            return Some(Fault {
                kind,
                effect,
                lasting,
                nodes: Vec::new(),
                detail: describe(links),
            });
        }
        _ => return None,
    };
    let fault =
        |links| Fault { kind, effect: Effect::Cut(links), lasting, nodes: names(&nodes), detail };
    (!links.is_empty()).then(|| fault(links))
}

fn describe(links: &Links) -> String {
    let (low, high) =
        (format_duration(links.latency), format_duration(links.latency + links.jitter));
    let rates =
        [(links.loss, "lost"), (links.duplication, "repeated"), (links.reordering, "reordered")];
    let rates = rates.iter().filter(|(rate, _)| *rate > 0.0);
    let rates: String =
        rates.map(|(rate, fate)| format!(", {:.1}% {fate}", rate * 100.0)).collect();
    format!("messages take {low} to {high}{rates}")
}

fn repair_majority(world: &Arc<World>) {
    let mut chosen = Vec::new();
    let voter_sets = world.observer.lock().voter_sets(world);
    for mut voters in voter_sets {
        let needed = voters.len() / 2 + 1;
        voters.retain(|voter| world.machine(*voter).is_member());
        while voters.len() > needed {
            let spare = voters.iter().filter(|voter| !chosen.contains(*voter)).count();
            voters.sort_by_key(|voter| chosen.contains(voter));
            voters.remove(world.random(spare.max(1)));
        }
        chosen.extend(voters);
    }
    world.retain_faults(|_, fault| {
        fault.lasting = None;
        match &mut fault.effect {
            Effect::Links(_) => false,
            Effect::On(node, blow) => matches!(blow, Blow::Drift(_)) || !chosen.contains(node),
            Effect::Cut(links) => {
                links.retain(|(from, to)| !chosen.contains(from) || !chosen.contains(to));
                !links.is_empty()
            }
        }
    });
}
