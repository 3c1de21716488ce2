//! Watches a run from the outside: keeps its record, and calls on the judges.

mod subscriber;
mod views;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use plantmesh_core::plant::{Artifact, Redundancy};
use plantmesh_core::publishing::Role;
use plantmesh_core::report::{DeploymentReport, Outcome};
use plantmesh_pubsub::DataSetMetaData;

pub(crate) use self::views::Duty;
use self::views::View;
use crate::checks::keys::Keys;
use crate::checks::{Counter, Findings, StreamJudge, bounds, service_level};
use crate::record::{DeploymentRecord, FaultKind, NodeRecord, Promise, Topology};
use crate::world::{Machine, World};

/// How long a changed group may take to change over, with the node running.
pub(crate) const CHANGEOVER: Duration = Duration::from_secs(3);

const BOUNDS_CHECK_EVERY: Duration = Duration::from_secs(5);
/// After a restart a node can be behind what it knew before, for about this long.
const CATCHING_UP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Observer {
    pub findings: Findings,
    pub judge: StreamJudge,
    pub nodes: BTreeMap<usize, NodeRecord>,
    pub topology: Vec<Topology>,
    pub deployments: Vec<DeploymentRecord>,
    /// When a deployment, a switch or a departure last gave the nodes something to agree on.
    pub last_change: Duration,
    artifact_bytes: usize,
    next_bounds_check: Duration,
    /// The most that any clock in the scenario is off.
    drift_max: f64,
    /// The first writer of each group of the plant that the run began with. No change removes it.
    /// Each has the time of the message whose silence has been judged for P3, and for liveness.
    watched: BTreeMap<Counter, [Option<Duration>; 2]>,
    /// The cell of each watched stream.
    cells: BTreeMap<Counter, String>,
    has_mode_none: bool,
    security_groups: BTreeSet<String>,
    keys: Keys,
    /// By writer and version.
    meta_data: BTreeMap<(Counter, u32, u32), DataSetMetaData>,
    /// Each machine's unfinished message.
    chunks: BTreeMap<usize, Vec<u8>>,
    /// What each machine's revision says.
    views: BTreeMap<usize, View>,
    streams: BTreeMap<Counter, Fencing>,
    /// The voters that each machine last believed in.
    voter_sets: BTreeMap<usize, BTreeSet<Vec<usize>>>,
}

/// The leases that a writer has been published under.
#[derive(Default)]
struct Fencing {
    keys: BTreeSet<String>,
    claim: String,
    /// The latest sender and its token.
    latest: Option<(usize, u64)>,
    /// When each machine first sent under its last token.
    gained: BTreeMap<usize, Duration>,
}

impl Observer {
    pub fn new(plant: &Artifact, drift_max: f64) -> Observer {
        let (mut duties, is_none) =
            (views::duties(plant, ""), |it: &Duty| it.lease.redundancy == Redundancy::None);
        let has_mode_none = duties.values().any(is_none);
        duties.retain(|_, duty| duty.is_first_of_group && !is_none(duty));
        Observer {
            drift_max,
            artifact_bytes: plant.bytes().len(),
            watched: duties.keys().map(|counter| (counter.clone(), [None; 2])).collect(),
            cells: duties
                .into_iter()
                .map(|(counter, it)| (counter, it.lease.cell.clone()))
                .collect(),
            has_mode_none,
            ..Observer::default()
        }
    }

    pub fn tick(&mut self, world: &World) {
        self.note_topology(world, None);
        for machine in world.machines().iter() {
            self.note_revision(world, machine);
        }
        service_level::judge_primaries(world, &mut self.findings);
        if world.now() >= self.next_bounds_check {
            self.next_bounds_check = world.now() + BOUNDS_CHECK_EVERY;
            service_level::judge_plc_links(world, self.last_change, &mut self.findings);
            for machine in world.machines().iter() {
                bounds::judge(world, machine, self.artifact_bytes, &mut self.findings);
                self.judge_drops(world, machine);
                world.dispatches.lock().judge_forgeries(world, machine, &mut self.findings);
            }
        }
        for counter in Vec::from_iter(self.watched.keys().cloned()) {
            self.judge_silence(world, &counter);
        }
    }

    /// The guards against malformed messages must never catch an honest one.
    fn judge_drops(&mut self, world: &World, machine: &Machine) {
        let dropped = machine.node().map_or(0, |node| node.mesh().malformed_messages());
        if dropped > 0 && !world.fired.lock().contains_key(&FaultKind::Garbling) {
            let detail = format!("{} took {dropped} honest messages for malformed", machine.name);
            self.findings.violated(Promise::NoCrash, world.now(), detail);
        }
    }

    pub fn hears_every_stream(&self, world: &World) -> bool {
        let has_nodes = |cell: &str| world.machines().iter().any(|machine| machine.cell == cell);
        let mut streams = self.cells.iter().filter(|(_, cell)| has_nodes(cell));
        streams.all(|(counter, _)| self.judge.latest(counter).is_some())
    }

    pub fn active(&self) -> Option<String> {
        self.watched.keys().find_map(|counter| Some(self.judge.latest(counter)?.sender.clone()))
    }

    pub fn leader(&self) -> Option<usize> {
        self.topology.last()?.leader
    }

    /// Every set of voters that a member believes in, or did when it was last up.
    pub fn voter_sets(&mut self, world: &World) -> BTreeSet<Vec<usize>> {
        for machine in world.machines().iter() {
            let sets = self.voter_sets.entry(machine.index).or_default();
            let node = machine.node().filter(|_| !machine.is_lost());
            if machine.is_lost() || machine.is_up_since(world.now().saturating_sub(CATCHING_UP)) {
                sets.clear();
            }
            if let Some(node) = node {
                let of_leases = node.mesh().leases().table().borrow().voters().clone();
                let both = node
                    .mesh()
                    .quorum()
                    .voter_sets
                    .into_iter()
                    .chain([of_leases])
                    .filter(|set| !set.is_empty());
                sets.extend(
                    both.map(|voters| Vec::from_iter(voters.into_iter().map(World::index_of))),
                );
            }
        }
        self.voter_sets.values().flatten().cloned().collect()
    }

    fn most_believed_voters(&mut self, world: &World) -> Vec<usize> {
        let (sets, before) =
            (self.voter_sets(world), self.topology.last().map(|last| &last.voters));
        let believers =
            |set: &Vec<usize>| self.voter_sets.values().filter(|sets| sets.contains(set)).count();
        sets.into_iter().max_by_key(|set| (believers(set), Some(set) == before)).unwrap_or_default()
    }

    pub fn note_member(&mut self, world: &World, machine: &Machine) {
        let (name, cell) = (machine.name.clone(), machine.cell.clone());
        self.nodes.insert(
            machine.index,
            NodeRecord { name, cell, joined: world.now(), roles: Vec::new() },
        );
    }

    pub fn note_roles(&mut self, machine: usize, now: Duration, roles: BTreeMap<String, Role>) {
        if let Some(node) = self.nodes.get_mut(&machine) {
            node.roles.pop_if(|(at, _)| *at == now);
            node.roles.push((now, roles));
        }
    }

    /// `cut` is given when it may have changed.
    pub fn note_topology(&mut self, world: &World, cut: Option<Vec<(usize, usize)>>) {
        let (machines, at) = (world.machines(), world.now());
        let which =
            |is: fn(&Machine) -> bool| machines.iter().filter(|m| is(m)).map(|m| m.index).collect();
        let voters = self.most_believed_voters(world);
        let view =
            |voter: &usize| Some(World::index_of(machines[*voter].node()?.mesh().quorum().leader?));
        let views: Vec<usize> = voters.iter().filter_map(view).collect();
        let leads = |leader: &usize| {
            views.iter().filter(|view| *view == leader).count() * 2 > voters.len()
                && view(leader) == Some(*leader)
        };
        let leader = views.iter().copied().find(leads);
        let (down, paused) = (which(|machine| machine.node().is_none()), which(Machine::is_frozen));
        let before = self.topology.last();
        let is_same = before.is_some_and(|b| {
            (&b.down, &b.paused, &b.voters, b.leader) == (&down, &paused, &voters, leader)
                && cut.as_ref().is_none_or(|cut| *cut == b.cut)
        });
        if !is_same {
            if at > Duration::ZERO && before.is_some_and(|before| before.voters != voters) {
                world.count(FaultKind::VoterChange);
            }
            let cut = cut.or_else(|| before.map(|before| before.cut.clone())).unwrap_or_default();
            self.topology.pop_if(|before| before.at == at);
            self.topology.push(Topology { at, cut, down, paused, voters, leader });
        }
    }

    pub fn note_deployment(&mut self, at: Duration, report: DeploymentReport) {
        if report.outcome != Outcome::NoChanges {
            self.deployments.push(DeploymentRecord { at, report, applied: BTreeMap::new() });
        }
    }

    pub fn note_revision(&mut self, world: &World, machine: &Machine) {
        let (view, now) = (self.views.entry(machine.index).or_default(), world.now());
        if !machine.is_running() {
            let changes = view.duties.values_mut().filter_map(|duty| duty.changed.as_mut());
            changes.filter(|at| now < **at + CHANGEOVER).for_each(|at| *at = now);
        }
        let Some(artifact) = machine.node().and_then(|node| node.artifact()) else { return };
        let is_running =
            |record: &&mut DeploymentRecord| record.report.revision == artifact.revision();
        if let Some(record) = self.deployments.iter_mut().rev().find(is_running)
            && !record.applied.contains_key(&machine.name)
            && (view.revision != artifact.revision() || now <= record.at + CHANGEOVER)
        {
            record.applied.insert(machine.name.clone(), now);
        }
        if view.revision == artifact.revision() {
            return;
        }
        machine.note_revision(now);
        self.findings.checked(Promise::NoCrash);
        view.revision = artifact.revision().to_owned();
        for (counter, mut duty) in views::duties(&artifact, &machine.member_name) {
            if duty.lease.redundancy != Redundancy::None {
                let stream = self.streams.entry(counter.clone()).or_default();
                stream.keys.insert(duty.lease.key.clone());
                stream.claim.clone_from(&duty.claim);
            }
            let known = view.duties.get(&counter);
            duty.changed =
                known.and_then(|it| if it.lease == duty.lease { it.changed } else { Some(now) });
            view.duties.insert(counter, duty);
        }
        self.security_groups
            .extend(artifact.plant().security_groups.iter().map(|it| it.name.clone()));
    }
}
