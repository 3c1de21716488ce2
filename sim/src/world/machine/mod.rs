//! One PC: its clock and disk, and the process that a service manager keeps running on it.

mod standing;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use plantmesh_core::Node;
use plantmesh_mesh::host::Mono;
use plantmesh_mesh::{
    Enrolment, Host, Member, Mesh, NodeId, NodeOptions, Profile, PublicKey, SealingKey, Storage,
};

use super::clock::SimClock;
use super::disk::{Drive, SimDisk};
use super::network::SimNetwork;
use super::ports::SimPorts;
use super::process::Process;
use super::{Trouble, World};
use crate::checks::{audit, certificate, draft, eventual, store, tokens};
use crate::record::Promise;

const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Machine {
    pub index: usize,
    /// Unique among machines.
    pub name: String,
    /// What the mesh calls its node.
    pub member_name: String,
    pub cell: String,
    pub(super) kind: Kind,
    /// The index of the machine whose key it has.
    identity: usize,
    pub disk: Arc<Drive>,
    pub(super) clock: SimClock,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Ordinary,
    Witness,
    Replacement,
    Copy,
}

/// How a node is expected to end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Removed,
    Quarantined,
}

/// What the faults of the moment do to a machine.
#[derive(Clone, Default)]
pub(super) struct Conditions {
    pub is_off: bool,
    pub is_frozen: bool,
    pub slow_sync: Option<Duration>,
    pub is_full: bool,
    pub is_garbling: bool,
    pub cannot_send: bool,
    pub cannot_hear: bool,
    pub cannot_dispatch: bool,
    pub is_tampered_with: bool,
    pub drift: f64,
    /// The source, or all, and whether the outage is silent.
    pub plc_outages: Vec<(Option<String>, bool)>,
}

#[derive(Default)]
struct State {
    conditions: Conditions,
    is_enrolled: bool,
    process: Option<Arc<Process>>,
    node: Option<Node>,
    is_stopping: bool,
    /// Down, starting, stopping or frozen.
    absence: Trouble,
    /// When it first ran a revision.
    configured: Option<Duration>,
    starts: Vec<Duration>,
    /// From when until when. One that goes on ends at `Duration::MAX`.
    freezes: Vec<Range<Duration>>,
    maintenance: Trouble,
    plc: Trouble,
    /// Since when it has reached no PLC at all.
    without_plcs: Option<Duration>,
    output: Trouble,
    input: Trouble,
    dispatch: Trouble,
    fate: Option<Fate>,
    /// What it did before this had reached every member by the time that its fate was sealed.
    passed_on_until: Option<Duration>,
    /// It is switched off for good.
    is_retired: bool,
    /// The mesh has confirmed that it is no member any more.
    has_departed: bool,
}

/// The id holds the index, and some noise so that the order of ids is not that of joining.
pub(super) fn key_of(index: usize) -> PublicKey {
    let mut key = [0; 32];
    (key[0], key[7]) = ((index as u8).wrapping_mul(167).wrapping_add(90), index as u8);
    PublicKey(key)
}

pub(super) fn index_of(id: NodeId) -> usize {
    usize::from(id.0 as u8)
}

impl World {
    fn new_process(&self, machine: usize) -> Arc<Process> {
        Process::new(machine, self.random(usize::MAX) as u64)
    }

    pub(super) fn add_machine(&self, name: String, cell: String, kind: Kind) -> Arc<Machine> {
        self.push_machine([name.clone(), name, cell], kind, None)
    }

    /// One that has the same name in the mesh, and as a copy the same key.
    pub(super) fn add_machine_beside(&self, other: &Machine, kind: Kind) -> Arc<Machine> {
        let namesakes =
            self.machines().iter().filter(|m| m.member_name == other.member_name).count();
        let name = format!("{}#{}", other.member_name, namesakes + 1);
        let identity = (kind == Kind::Copy).then_some(other.identity);
        let machine = self.push_machine(
            [name, other.member_name.clone(), other.cell.clone()],
            kind,
            identity,
        );
        machine.state.lock().maintenance = other.state.lock().maintenance;
        machine
    }

    fn push_machine(
        &self,
        [name, member_name, cell]: [String; 3],
        kind: Kind,
        identity: Option<usize>,
    ) -> Arc<Machine> {
        let mut machines = self.machines.write();
        let uptime = Duration::from_secs(self.random(1_000_000) as u64);
        let absence = Trouble { is_present: true, last: None };
        let maintenance = Trouble { is_present: kind == Kind::Witness, last: None };
        let machine = Arc::new(Machine {
            index: machines.len(),
            name,
            member_name,
            cell,
            kind,
            identity: identity.unwrap_or(machines.len()),
            disk: Arc::default(),
            clock: SimClock::new(Mono(0) + uptime),
            state: Mutex::new(State { absence, maintenance, ..State::default() }),
        });
        Arc::make_mut(&mut machines).push(machine.clone());
        machine
    }
}

impl Machine {
    /// The node, from when it has started until its process ends.
    pub fn node(&self) -> Option<Node> {
        self.state.lock().node.clone()
    }

    pub(super) fn process(&self) -> Option<Arc<Process>> {
        self.state.lock().process.clone()
    }

    /// Whether the source is out of reach, and if so whether silently.
    pub(super) fn plc_outage(&self, source: &str) -> Option<bool> {
        let state = self.state.lock();
        let mut outages = state.conditions.plc_outages.iter();
        outages
            .find(|(name, _)| name.as_ref().is_none_or(|name| name == source))
            .map(|(_, silent)| *silent)
    }

    pub(super) fn key(&self) -> PublicKey {
        key_of(self.identity)
    }

    fn sealing_key(&self) -> SealingKey {
        SealingKey::from_bytes(
            [self.identity as u8; 32].map(|byte| byte.wrapping_mul(8) ^ byte >> 5),
        )
    }

    pub(super) fn member(&self) -> Member {
        let address =
            format!("machine-{}:7400", self.index).parse().expect("that is a name and a port");
        let (name, cell, is_witness) =
            (self.member_name.clone(), self.cell.clone(), self.kind == Kind::Witness);
        Member::new(
            self.key(),
            self.sealing_key().public_key(),
            Profile { name, address, cell, is_witness },
        )
    }

    /// What `join` does or, without an enrolment, `init`. No fault is aimed at its process.
    pub(super) async fn enrol(self: &Arc<Self>, world: &Arc<World>, enrolment: Option<Enrolment>) {
        let process = world.new_process(self.index);
        let (host, disk) = self.seams(world, &process);
        let saved = async {
            let storage = Storage::open(&host, disk).await?;
            match enrolment {
                Some(enrolment) => enrolment.save(&storage).await,
                None => plantmesh_mesh::found(&host, &storage, self.member(), world.timing).await,
            }
        };
        if let Err(error) = saved.await {
            self.report_failure(world, &format!("could not enrol: {error}"));
        }
        process.kill();
        self.note_enrolled(world);
    }

    pub(super) fn note_enrolled(&self, world: &Arc<World>) {
        if !std::mem::replace(&mut self.state.lock().is_enrolled, true) {
            world.observer.lock().note_member(world, self);
        }
        world.apply_faults();
    }

    pub(super) fn can_be_struck(&self) -> bool {
        let state = self.state.lock();
        state.is_enrolled && !state.is_retired
    }

    pub(super) fn set_conditions(self: &Arc<Self>, world: &Arc<World>, conditions: Conditions) {
        self.clock.set_drift(conditions.drift);
        self.disk.set_faults(conditions.slow_sync, conditions.is_full, world.now());
        let (is_frozen, mut state) = (conditions.is_frozen, self.state.lock());
        state.plc.set(!conditions.plc_outages.is_empty(), world.now());
        let lacks_all = conditions.plc_outages.iter().any(|(source, _)| source.is_none());
        state.without_plcs = lacks_all.then(|| state.without_plcs.unwrap_or(world.now()));
        state.output.set(conditions.cannot_send, world.now());
        state.input.set(conditions.cannot_hear, world.now());
        state.dispatch.set(conditions.cannot_dispatch, world.now());
        state.conditions = conditions;
        if state.is_enrolled
            && !state.is_retired
            && !state.conditions.is_off
            && state.process.is_none()
        {
            state.starts.push(world.now());
            let process = state.process.insert(world.new_process(self.index));
            process.run(self.clone().supervise(world.clone(), process.clone()));
        }
        state.review_absence(world.now());
        let process = state.process.clone();
        drop(state);
        process.into_iter().for_each(|process| process.set_frozen(is_frozen));
    }

    pub(super) fn kill(&self, world: &World) {
        let (process, node) = {
            let mut state = self.state.lock();
            let ended = (state.process.take(), state.node.take());
            state.is_stopping = false;
            state.review_absence(world.now());
            ended
        };
        if let Some(process) = process {
            self.disk.interrupt();
            process.kill();
            world.dispatches.lock().forget_process(self.index);
            world.observer.lock().note_roles(self.index, world.now(), Default::default());
        }
        drop(node);
    }

    pub(super) fn terminate(self: &Arc<Self>, world: &Arc<World>) {
        let (Some(process), Some(node)) = (self.process(), self.node()) else {
            return self.kill(world);
        };
        let mut state = self.state.lock();
        state.is_stopping = true;
        state.review_absence(world.now());
        let (machine, world) = (self.clone(), world.clone());
        process.run(async move {
            node.hand_over().await;
            machine.kill(&world);
            world.apply_faults();
        });
    }

    fn seams(&self, world: &Arc<World>, process: &Arc<Process>) -> (Host, Arc<SimDisk>) {
        let host = Host::new(Arc::new(self.clock.clone()), process.clone(), world.dice.clone());
        let disk =
            SimDisk { world: world.clone(), drive: self.disk.clone(), process: process.clone() };
        (host, Arc::new(disk))
    }

    async fn supervise(self: Arc<Self>, world: Arc<World>, process: Arc<Process>) {
        let (host, disk) = self.seams(&world, &process);
        let refused_before = self.disk.refused_writes();
        let started = async {
            let network = Arc::new(SimNetwork { world: world.clone(), process: process.clone() });
            let options = NodeOptions { sealing: self.sealing_key(), address: None, cell: None };
            let mesh =
                Mesh::start(host.clone(), Storage::open(&host, disk).await?, network, options)
                    .await?;
            let ports = Arc::new(SimPorts { world: world.clone(), process: process.clone() });
            anyhow::Ok(Node::start(mesh, ports).await?)
        };
        match started.await {
            Ok(node) => {
                self.adopt(&world, &process, node);
                self.report_failure(&world, &format!("stopped: {}", host.failed().await));
            }
            // The disk's fault, and it says so.
            Err(_) if self.disk.refused_writes() > refused_before => {}
            Err(error) => self.report_failure(&world, &format!("could not start: {error}")),
        }
        self.kill(&world);
        tokio::spawn(async move {
            tokio::time::sleep(RESTART_PAUSE).await;
            world.apply_faults();
        });
    }

    fn adopt(&self, world: &Arc<World>, process: &Process, node: Node) {
        process.run(store::run_client(world.clone(), self.index, node.mesh().clone()));
        process.run(eventual::run_client(world.clone(), self.index, node.mesh().clone()));
        process.run(certificate::run_client(world.clone(), self.index, node.mesh().clone()));
        process.run(audit::run_client(world.clone(), self.index, node.clone()));
        process.run(draft::run_client(world.clone(), self.index, node.clone()));
        process.run(tokens::run_client(world.clone(), self.index, node.clone()));
        let (mut roles, index, observed) = (node.roles(), self.index, world.clone());
        process.run(async move {
            while roles.changed().await.is_ok() {
                let roles = roles.borrow_and_update().clone();
                observed.observer.lock().note_roles(index, observed.now(), roles);
            }
        });
        let mut state = self.state.lock();
        state.node = Some(node);
        state.review_absence(world.now());
    }

    fn report_failure(&self, world: &World, what: &str) {
        let is_expected = match self.state.lock().fate {
            Some(Fate::Removed) => what.contains("removed"),
            Some(Fate::Quarantined) => what.contains("quarantined"),
            None => false,
        };
        if is_expected {
            self.state.lock().is_retired = true;
            return;
        }
        let detail = format!("{} {what}", self.name);
        world.observer.lock().findings.violated(Promise::NoCrash, world.now(), detail);
    }
}

impl State {
    fn review_absence(&mut self, now: Duration) {
        match self.freezes.last_mut().filter(|freeze| freeze.end == Duration::MAX) {
            Some(freeze) if !self.conditions.is_frozen => freeze.end = now,
            None if self.conditions.is_frozen => self.freezes.push(now..Duration::MAX),
            _ => {}
        }
        self.absence.set(self.node.is_none() || self.is_stopping || self.conditions.is_frozen, now);
    }
}
