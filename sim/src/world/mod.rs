//! Everything around the nodes: machines, links, disks and PLCs, on one paused tokio runtime.

mod clock;
mod director;
mod disk;
mod faults;
mod machine;
mod network;
mod operator;
mod ports;
mod process;
mod upstream;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use director::Director;
pub(crate) use machine::Machine;
use parking_lot::{Mutex, RwLock};
use plantmesh_mesh::host::Entropy;
use plantmesh_mesh::{NodeId, Timing};
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::checks::eventual::Ledger;
use crate::checks::store::History;
use crate::checks::{agreement, audit, certificate, dispatch, draft, tokens};
use crate::observer::Observer;
use crate::record::FaultKind;
use crate::scenario::Scenario;

pub(crate) struct World {
    pub timing: Timing,
    pub store: Mutex<History>,
    pub ledger: Mutex<Ledger>,
    pub audited: Mutex<audit::Acknowledged>,
    pub edits: Mutex<draft::Edits>,
    pub issued: Mutex<tokens::Issued>,
    pub shown: Mutex<certificate::Shown>,
    pub dispatches: Mutex<dispatch::Dispatches>,
    pub clients_stop: Duration,
    pub observer: Mutex<Observer>,
    pub faults: Mutex<faults::Faults>,
    pub fired: Mutex<BTreeMap<FaultKind, u64>>,
    origin: Instant,
    zero: OnceLock<Duration>,
    disk_sync: Duration,
    machines: RwLock<Arc<Vec<Arc<Machine>>>>,
    network: Mutex<network::Wires>,
    listeners: Mutex<Vec<upstream::Listener>>,
    message_due_sooner: Notify,
    dice: Arc<Dice>,
    trace: Mutex<Sha256>,
}

struct Dice(Mutex<ChaCha8Rng>);

impl Entropy for Dice {
    fn fill(&self, bytes: &mut [u8]) {
        self.0.lock().fill_bytes(bytes);
    }
}

impl World {
    pub fn new(scenario: &Scenario, seed: u64, observer: Observer) -> Arc<World> {
        let joins = scenario.events.iter().filter(|event| event.action.adds_a_machine());
        let capacity = scenario.nodes.len() + joins.count();
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        // Stream 0 drew the scenario.
        rng.set_stream(1);
        let world = Arc::new(World {
            timing: scenario.timing,
            store: Mutex::default(),
            ledger: Mutex::default(),
            audited: Mutex::default(),
            edits: Mutex::default(),
            issued: Mutex::default(),
            shown: Mutex::default(),
            dispatches: Mutex::default(),
            listeners: Mutex::default(),
            clients_stop: scenario
                .duration
                .saturating_sub(agreement::settling_time(scenario.timing)),
            observer: Mutex::new(observer),
            faults: Mutex::default(),
            fired: Mutex::default(),
            origin: Instant::now(),
            zero: OnceLock::new(),
            disk_sync: scenario.disk_sync,
            machines: RwLock::default(),
            network: Mutex::new(network::Wires::new(capacity, scenario.network)),
            message_due_sooner: Notify::new(),
            dice: Arc::new(Dice(Mutex::new(rng))),
            trace: Mutex::default(),
        });
        tokio::spawn(world.clone().carry_messages());
        world
    }

    /// Scenario time, which stands at zero while the mesh is being set up.
    pub fn now(&self) -> Duration {
        self.zero.get().map_or(Duration::ZERO, |zero| self.elapsed() - *zero)
    }

    /// Time since before the set-up.
    pub fn elapsed(&self) -> Duration {
        self.origin.elapsed()
    }

    pub fn start_scenario(self: &Arc<Self>) {
        self.zero.get_or_init(|| self.elapsed());
        self.apply_faults();
    }

    pub async fn sleep_until(&self, time: Duration) {
        tokio::time::sleep(time.saturating_sub(self.now())).await;
    }

    pub fn machines(&self) -> Arc<Vec<Arc<Machine>>> {
        self.machines.read().clone()
    }

    pub fn machine(&self, index: usize) -> Arc<Machine> {
        self.machines.read()[index].clone()
    }

    pub fn index_of(id: NodeId) -> usize {
        machine::index_of(id)
    }

    /// Whether these nodes have been running, with good disks and good links between them.
    pub fn are_healthy_since(&self, nodes: &[usize], since: Duration) -> bool {
        let is_well = |machine: Arc<Machine>| {
            machine.runs_since(since) && self.has_good_disk_since(machine.index, since)
        };
        let wires = self.network.lock();
        wires.is_smooth_since(since, self.timing.ttl())
            && nodes.iter().all(|node| is_well(self.machine(*node)))
            && nodes.iter().all(|a| nodes.iter().all(|b| wires.is_whole_since(*a, *b, since)))
    }

    pub fn has_good_disk_since(&self, node: usize, since: Duration) -> bool {
        self.disk_sync <= self.timing.ttl() / 2 && self.machine(node).disk.is_well_since(since)
    }

    pub fn count(&self, kind: FaultKind) {
        *self.fired.lock().entry(kind).or_default() += 1;
    }

    fn random(&self, below: usize) -> usize {
        self.dice.0.lock().next_u64() as usize % below
    }

    fn trace(&self, from: usize, to: usize, bytes: &[u8]) {
        let mut trace = self.trace.lock();
        trace.update((self.elapsed().as_millis() as u32).to_le_bytes());
        trace.update([from as u8, to as u8]);
        trace.update(bytes);
    }

    pub fn trace_hash(&self) -> String {
        hex::encode(self.trace.lock().clone().finalize())
    }
}

/// When something last was, or still is, out of order.
#[derive(Clone, Copy, Default)]
struct Trouble {
    is_present: bool,
    last: Option<Duration>,
}

impl Trouble {
    fn set(&mut self, is_present: bool, now: Duration) {
        if std::mem::replace(&mut self.is_present, is_present) {
            self.note(now);
        }
    }

    fn note(&mut self, at: Duration) {
        self.last = self.last.max(Some(at));
    }

    fn none_since(&self, since: Duration) -> bool {
        !self.is_present && self.last.is_none_or(|last| last < since)
    }
}
