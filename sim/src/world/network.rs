//! The links between nodes, one level above QUIC: a lost datagram stays lost, and any other
//! message is only delayed by its retransmissions.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use plantmesh_mesh::Member;
use plantmesh_mesh::host::{Caller, Delivery, Endpoint, Network};
use rand::Rng;

use super::process::Process;
use super::{Trouble, World};
use crate::record::FaultKind;
use crate::scenario::Links;

const RETRANSMISSION: Duration = Duration::from_millis(25);
const RETRANSMISSIONS_MAX: u32 = 6;
const REORDERING_MS_MAX: u64 = 100;
/// With more loss than this no link counts as healthy.
const ORDINARY_LOSS_MAX: f64 = 0.05;

pub(super) struct Wires {
    pub capacity: usize,
    ordinary: Links,
    quality: Links,
    rough: Trouble,
    /// By sender and receiver.
    cuts: Vec<Trouble>,
    /// Lease heartbeats and their answers that were lost or held back.
    mishaps: Vec<Trouble>,
    /// By the millisecond of arrival.
    in_flight: BTreeMap<u64, Vec<Packet>>,
}

#[derive(Clone)]
struct Packet {
    from: usize,
    to: usize,
    sender: Arc<Process>,
    message: Bytes,
}

impl Wires {
    pub fn new(capacity: usize, ordinary: Links) -> Wires {
        let links = vec![Trouble::default(); capacity * capacity];
        Wires {
            capacity,
            ordinary,
            quality: Links::default(),
            rough: Trouble::default(),
            cuts: links.clone(),
            mishaps: links,
            in_flight: BTreeMap::new(),
        }
    }

    pub fn set_faults(&mut self, cut: &[(usize, usize)], rough: Option<Links>, now: Duration) {
        self.quality = rough.unwrap_or(self.ordinary);
        self.rough.set(rough.is_some(), now);
        self.cuts.iter_mut().for_each(|link| link.set(false, now));
        for (from, to) in cut {
            self.cuts[from * self.capacity + to].set(true, now);
        }
    }

    pub fn is_smooth_since(&self, since: Duration, ttl: Duration) -> bool {
        let Links { latency, jitter, loss, reordering, .. } = self.ordinary;
        self.rough.none_since(since)
            && latency + jitter <= ttl / 10
            && loss + reordering <= ORDINARY_LOSS_MAX
    }

    pub fn is_whole_since(&self, from: usize, to: usize, since: Duration) -> bool {
        self.cuts[from * self.capacity + to].none_since(since)
    }
}

impl World {
    /// Whether every heartbeat between the two, and every answer, has come through on time.
    pub fn link_is_clean_since(&self, a: usize, b: usize, since: Duration) -> bool {
        let wires = self.network.lock();
        let is_clean = |from: usize, to: usize| {
            wires.is_whole_since(from, to, since)
                && wires.mishaps[from * wires.capacity + to].none_since(since)
        };
        a == b
            || wires.is_smooth_since(since, self.timing.ttl()) && is_clean(a, b) && is_clean(b, a)
    }

    pub(super) fn is_cut(&self, from: usize, to: usize) -> bool {
        let wires = self.network.lock();
        wires.cuts[from * wires.capacity + to].is_present
    }

    fn transmit(&self, packet: Packet, delivery: Delivery) {
        if self.machine(packet.from).is_garbling() {
            // Beside the message, so that the fault is in what arrives and not in what is missing.
            let cut_short = packet.message.slice(..self.random(packet.message.len().min(3)));
            self.carry(Packet { message: cut_short, ..packet.clone() }, Delivery::Bulk);
        }
        self.carry(packet, delivery);
    }

    fn carry(&self, packet: Packet, delivery: Delivery) {
        self.trace(packet.from, packet.to, &packet.message);
        let wires = &mut *self.network.lock();
        let link = packet.from * wires.capacity + packet.to;
        if wires.cuts[link].is_present {
            return;
        }
        let Links { latency, jitter, loss, duplication, reordering } = wires.quality;
        let rng = &mut *self.dice.0.lock();
        let mut happens = |chance: f64, kind| {
            let happens = chance > 0.0 && rng.random_bool(chance);
            happens.then(|| self.count(kind)).is_some()
        };
        let losses =
            (0..RETRANSMISSIONS_MAX).take_while(|_| happens(loss, FaultKind::Loss)).count() as u32;
        let is_held_back = happens(reordering, FaultKind::Reordering);
        let copies = 1 + usize::from(happens(duplication, FaultKind::Duplication));
        if delivery == Delivery::Datagram && (losses > 0 || is_held_back) {
            wires.mishaps[link].note(self.now() + Duration::from_millis(REORDERING_MS_MAX));
        }
        if losses == RETRANSMISSIONS_MAX || (losses > 0 && delivery == Delivery::Datagram) {
            return;
        }
        if wires.rough.is_present {
            self.count(FaultKind::Delay);
        }
        let earliest = self.elapsed() + latency + RETRANSMISSION * ((1 << losses) - 1);
        let spread = jitter.as_millis() as u64 + if is_held_back { REORDERING_MS_MAX } else { 0 };
        for packet in std::iter::repeat_n(packet, copies) {
            let extra = if spread > 0 { rng.random_range(0..=spread) } else { 0 };
            let due = earliest.as_millis() as u64 + extra;
            if wires.in_flight.first_key_value().is_none_or(|(first, _)| due < *first) {
                self.message_due_sooner.notify_one();
            }
            wires.in_flight.entry(due).or_default().push(packet);
        }
    }

    pub(super) async fn carry_messages(self: Arc<Self>) {
        loop {
            let now = self.elapsed().as_millis() as u64;
            let next = match self.network.lock().in_flight.first_entry() {
                Some(due) if *due.key() <= now => Ok(due.remove()),
                later => Err(later.map(|due| Duration::from_millis(due.key() - now))),
            };
            match next {
                Ok(packets) => packets.into_iter().for_each(|packet| self.deliver(packet)),
                Err(Some(wait)) => {
                    drop(tokio::time::timeout(wait, self.message_due_sooner.notified()).await)
                }
                Err(None) => self.message_due_sooner.notified().await,
            }
        }
    }

    fn deliver(self: &Arc<Self>, Packet { from, to, sender, message }: Packet) {
        let Some(process) = self.machine(to).process() else { return };
        let Some(endpoint) = process.endpoint.get().and_then(Weak::upgrade) else { return };
        let (world, receiver) = (self.clone(), process.clone());
        process.when_running(move || {
            let known = receiver.callers.lock().get(&sender.id).copied();
            let caller = known.or_else(|| world.shake_hands(from, &sender, to, &*endpoint));
            match caller.filter(|caller| endpoint.receive(*caller, &message)) {
                Some(caller) if known.is_none() => {
                    _ = receiver.callers.lock().insert(sender.id, caller)
                }
                Some(_) => {}
                None => _ = receiver.callers.lock().remove(&sender.id),
            }
        });
    }

    /// Stands for a new connection, which only a living process can make.
    fn shake_hands(
        &self,
        from: usize,
        sender: &Process,
        to: usize,
        receiver: &dyn Endpoint,
    ) -> Option<Caller> {
        let caller = sender.endpoint.get().filter(|_| !sender.is_dead())?.upgrade()?;
        let verdict =
            receiver.greet(&self.machine(from).key(), &self.machine(from).name, &caller.greeting());
        if let (Err(refusal), false) = (verdict, self.is_cut(to, from)) {
            let by = self.machine(to).member();
            sender.when_running(move || caller.turned_away(&by, refusal));
        }
        if verdict.is_err() {
            let wires = &mut *self.network.lock();
            wires.mishaps[from * wires.capacity + to].note(self.now());
        }
        verdict.ok()
    }
}

pub(super) struct SimNetwork {
    pub world: Arc<World>,
    pub process: Arc<Process>,
}

impl Network for SimNetwork {
    fn attach(&self, endpoint: Weak<dyn Endpoint>) {
        self.process.endpoint.get_or_init(|| endpoint);
    }

    fn send(&self, to: &Member, delivery: Delivery, message: Bytes) {
        let packet = Packet {
            from: self.process.machine,
            to: World::index_of(to.id()),
            sender: self.process.clone(),
            message,
        };
        let world = self.world.clone();
        self.process.when_running(move || world.transmit(packet, delivery));
    }
}
