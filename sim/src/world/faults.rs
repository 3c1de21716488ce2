//! The faults that are in force. The state of every link and machine follows from this list.

use std::sync::Arc;
use std::time::Duration;

use super::World;
use super::machine::Conditions;
use crate::record::{FaultKind, FaultRecord};
use crate::scenario::Links;

/// How long a trap waits to be sprung before its fault begins anyway.
const TRAP_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) enum Effect {
    /// Pairs of sender and receiver.
    Cut(Vec<(usize, usize)>),
    Links(Links),
    On(usize, Blow),
}

/// What happens to one machine.
#[derive(Clone)]
pub(super) enum Blow {
    Crash,
    Stop,
    PowerOff { tear: bool },
    Freeze,
    SlowDisk(Duration),
    FullDisk,
    Garble,
    OutputOutage,
    InputOutage,
    DispatchOutage,
    Tamper,
    Drift(f64),
    PlcOutage { source: Option<String>, silent: bool },
}

impl Blow {
    pub fn is_shutdown(&self) -> bool {
        matches!(self, Blow::Crash | Blow::Stop | Blow::PowerOff { .. })
    }
}

#[derive(Clone)]
pub(super) struct Fault {
    pub kind: FaultKind,
    pub effect: Effect,
    pub lasting: Option<Duration>,
    pub nodes: Vec<String>,
    pub detail: String,
}

/// The moment that a fault waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trap {
    Send,
    Write,
}

#[derive(Default)]
pub(crate) struct Faults {
    pub records: Vec<FaultRecord>,
    pub passed_over: Vec<(Duration, String)>,
    /// Each with the index of its record.
    in_force: Vec<(usize, Fault)>,
    waiting: Vec<(usize, Trap, Fault)>,
}

impl Faults {
    pub fn cut_links(&self) -> Vec<(usize, usize)> {
        let cuts = self.in_force.iter().filter_map(|(_, fault)| match &fault.effect {
            Effect::Cut(links) => Some(links),
            _ => None,
        });
        let mut links: Vec<(usize, usize)> = cuts.flatten().copied().collect();
        links.sort_unstable();
        links.dedup();
        links
    }

    /// Whether any fault that lasts has been in force since then.
    pub fn any_since(&self, since: Duration) -> bool {
        let lasting = self.records.iter().filter(|record| record.until > record.from);
        lasting
            .filter(|record| record.kind != FaultKind::ClockDrift)
            .any(|record| record.until >= since)
    }

    pub fn any_in_force(&self) -> bool {
        self.in_force.iter().any(|(_, fault)| fault.kind != FaultKind::ClockDrift)
    }
}

impl World {
    /// Records something that takes no time.
    pub(super) fn note_event(&self, kind: FaultKind, nodes: Vec<String>, detail: String) -> usize {
        tracing::info!(?kind, ?nodes, "{detail}");
        self.count(kind);
        let (now, records) = (self.now(), &mut self.faults.lock().records);
        records.push(FaultRecord { kind, nodes, from: now, until: now, detail });
        records.len() - 1
    }

    pub(super) fn pass_over(&self, why: &str) {
        self.faults.lock().passed_over.push((self.now(), why.to_owned()));
    }

    pub(super) fn begin(self: &Arc<Self>, fault: Fault) {
        let id = self.note_event(fault.kind, fault.nodes.clone(), fault.detail.clone());
        {
            let mut faults = self.faults.lock();
            faults.records[id].until = Duration::MAX;
            faults.in_force.push((id, fault.clone()));
        }
        if let Effect::On(index, blow) = fault.effect {
            let machine = self.machine(index);
            match blow {
                Blow::Crash => machine.kill(self),
                Blow::Stop => machine.terminate(self),
                Blow::PowerOff { tear } => {
                    machine.kill(self);
                    machine.disk.lose_power(self, tear);
                    machine.clock.reboot();
                }
                _ => {}
            }
        }
        self.apply_faults();
        if let Some(lasting) = fault.lasting {
            let world = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(lasting).await;
                world.retain_faults(|other, fault| other != Some(id) || fault.lasting.is_none());
            });
        }
    }

    pub(super) fn set_trap(self: &Arc<Self>, machine: usize, trap: Trap, fault: Fault) {
        self.faults.lock().waiting.push((machine, trap, fault));
        let world = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(TRAP_PATIENCE).await;
            if let Some(mut fault) = world.take_trap(machine, trap) {
                if fault.kind == FaultKind::PauseBeforeSend {
                    (fault.kind, fault.detail) = (FaultKind::Pause, "frozen".into());
                }
                world.begin(fault);
            }
        });
    }

    /// Begins the fault that waits for this moment, if there is one.
    pub(super) fn spring(self: &Arc<Self>, machine: usize, trap: Trap) -> bool {
        self.take_trap(machine, trap).map(|fault| self.begin(fault)).is_some()
    }

    fn take_trap(&self, machine: usize, trap: Trap) -> Option<Fault> {
        let waiting = &mut self.faults.lock().waiting;
        let position = waiting.iter().position(|(on, kind, _)| (*on, *kind) == (machine, trap))?;
        Some(waiting.remove(position).2)
    }

    /// Ends the faults that `keep` rejects. It gets no id for one that has not begun yet.
    pub(super) fn retain_faults(
        self: &Arc<Self>,
        mut keep: impl FnMut(Option<usize>, &mut Fault) -> bool,
    ) {
        {
            let Faults { records, in_force, waiting, .. } = &mut *self.faults.lock();
            waiting.retain_mut(|(_, _, fault)| keep(None, fault));
            for (id, fault) in in_force.extract_if(.., |(id, fault)| !keep(Some(*id), fault)) {
                tracing::info!(kind = ?fault.kind, nodes = ?fault.nodes, "the fault ends");
                records[id].until = self.now();
            }
        }
        self.apply_faults();
    }

    pub(super) fn apply_faults(self: &Arc<Self>) {
        let machines = self.machines();
        let mut conditions = vec![Conditions::default(); machines.len()];
        let (mut rough, faults) = (None, self.faults.lock());
        for (_, fault) in &faults.in_force {
            match &fault.effect {
                Effect::Cut(_) => {}
                Effect::Links(links) => rough = Some(*links),
                Effect::On(index, blow) => strike(&mut conditions[*index], blow),
            }
        }
        let cut = faults.cut_links();
        drop(faults);
        if self.zero.get().is_some() {
            self.network.lock().set_faults(&cut, rough, self.now());
        }
        for (machine, conditions) in machines.iter().zip(conditions) {
            machine.set_conditions(self, conditions);
        }
        self.observer.lock().note_topology(self, Some(cut));
    }
}

fn strike(conditions: &mut Conditions, blow: &Blow) {
    match blow {
        Blow::Crash | Blow::Stop | Blow::PowerOff { .. } => conditions.is_off = true,
        Blow::Freeze => conditions.is_frozen = true,
        Blow::SlowDisk(sync) => conditions.slow_sync = conditions.slow_sync.max(Some(*sync)),
        Blow::FullDisk => conditions.is_full = true,
        Blow::OutputOutage => conditions.cannot_send = true,
        Blow::InputOutage => conditions.cannot_hear = true,
        Blow::DispatchOutage => conditions.cannot_dispatch = true,
        Blow::Tamper => conditions.is_tampered_with = true,
        Blow::Garble => conditions.is_garbling = true,
        Blow::Drift(rate) => conditions.drift = *rate,
        Blow::PlcOutage { source, silent } => {
            conditions.plc_outages.push((source.clone(), *silent))
        }
    }
}
