//! Draws a scenario from a seed. Each seed picks its own few kinds of fault and their rates, since
//! a run with every kind at once is too broken to reach the interesting states.

use std::time::Duration;

use plantmesh_core::plant::{LeaseScope, Redundancy, Security};
use plantmesh_mesh::Timing;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::scenario::{
    Action, Change, Consistency, Event, Links, NODES_MAX, Operation, PubSub, Scenario, Target,
    node_name,
};

/// Faults begin during this time. Then a majority is repaired, and later everything.
const CHAOS: Duration = Duration::from_secs(38);
const KINDS: usize = 20;
/// Two clocks this far off in opposite directions differ by just under 5%.
const DRIFT_MAX: f64 = 0.024;

/// `nodes` is drawn too unless it is given.
pub fn draw(seed: u64, nodes: Option<usize>) -> Scenario {
    let mut dice = Dice { rng: ChaCha8Rng::seed_from_u64(seed), nodes: Vec::new(), joins: 0 };
    let large = dice.rng.random_range(10..=NODES_MAX);
    let drawn = dice.weighted(&[(1, 30), (2, 50), (3, 750), (4, 80), (5, 69), (7, 20), (large, 1)]);
    dice.nodes = (0..nodes.unwrap_or(drawn)).map(node_name).collect();
    let timing = dice.weighted(&[(Timing::Standard, 8), (Timing::Fast, 1), (Timing::Relaxed, 1)]);
    let mut scenario = Scenario {
        seed: Some(seed),
        nodes: dice.nodes.clone(),
        timing,
        interval: millis(dice.weighted(&[(100, 10), (10, 6), (2, 2), (1000, 1)])),
        network: dice.ordinary_links(),
        disk_sync: millis(dice.weighted(&[(0, 2), (1, 5), (4, 2), (20, 1)])),
        ..Scenario::default()
    };
    if dice.rng.random_bool(0.5) {
        for name in dice.nodes.clone() {
            let action = Action::Drift { nodes: vec![Target::Node(name)], rate: dice.drift() };
            scenario.events.push(Event { at: Duration::ZERO, lasting: None, action });
        }
    }
    let share = dice.rng.random_range(0.1..0.6);
    for kind in 0..KINDS {
        if dice.rng.random_bool(share) {
            for _ in 0..dice.weighted(&[(1, 3), (2, 3), (4, 2), (8, 1)]) {
                let event = dice.event(kind, timing.ttl());
                scenario.events.extend(event);
            }
        }
    }
    dice.bunch(&mut scenario.events, timing.ttl());
    scenario.events.extend(dice.worst_cases());
    if dice.rng.random_bool(0.2) {
        scenario.events.extend(dice.split_deployments());
    }
    if dice.rng.random_bool(0.5) {
        scenario.pubsub = dice.pubsub();
        scenario.events.extend(dice.pubsub_events(scenario.pubsub, timing.ttl()));
        if dice.rng.random_bool(0.06) {
            // With a takeover or two, the 16-bit numbers wrap.
            scenario.interval = millis(1);
        }
    }
    let (resuming, settling) = if timing == Timing::Relaxed { (24, 28) } else { (11, 10) };
    let majority_at = CHAOS + Duration::from_secs(1);
    let all_at = majority_at + Duration::from_secs(resuming);
    scenario.events.sort_by_key(|event| event.at);
    scenario.events.push(Event { at: majority_at, lasting: None, action: Action::RepairMajority });
    scenario.events.push(Event { at: all_at, lasting: None, action: Action::RepairAll });
    scenario.duration = all_at + Duration::from_secs(settling);
    scenario
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

struct Dice {
    rng: ChaCha8Rng,
    nodes: Vec<String>,
    joins: usize,
}

impl Dice {
    fn weighted<T: Clone>(&mut self, choices: &[(T, u32)]) -> T {
        let choice = choices.choose_weighted(&mut self.rng, |(_, weight)| *weight);
        choice.expect("the weights are positive").0.clone()
    }

    /// As likely to be a little over `low` as a little under `high`, in whole milliseconds.
    fn span(&mut self, low: Duration, high: Duration) -> Duration {
        let (low, high) = (low.as_secs_f64().ln(), high.as_secs_f64().ln());
        millis((self.rng.random_range(low..high).exp() * 1000.0) as u64)
    }

    fn drift(&mut self) -> f64 {
        self.weighted(&[(DRIFT_MAX, 3), (-DRIFT_MAX, 3), (0.01, 1), (-0.01, 1)])
    }

    fn ordinary_links(&mut self) -> Links {
        Links {
            latency: millis(self.weighted(&[(0, 2), (1, 5), (3, 1)])),
            jitter: millis(self.weighted(&[(0, 2), (2, 1)])),
            loss: self.weighted(&[(0.0, 3), (0.001, 1), (0.02, 1)]),
            duplication: self.weighted(&[(0.0, 3), (0.02, 1)]),
            reordering: self.weighted(&[(0.0, 3), (0.01, 1)]),
        }
    }

    fn bad_links(&mut self, ttl: Duration) -> Links {
        Links {
            latency: self.span(millis(1), ttl),
            jitter: self.span(millis(1), ttl * 2),
            loss: self.weighted(&[(0.0, 1), (0.1, 1), (0.3, 1), (0.6, 1)]),
            duplication: self.weighted(&[(0.0, 1), (0.3, 1)]),
            reordering: self.weighted(&[(0.0, 1), (0.3, 1)]),
        }
    }

    fn named(&mut self) -> Target {
        Target::Node(self.nodes.choose(&mut self.rng).cloned().unwrap_or_default())
    }

    fn target(&mut self) -> Target {
        let named = self.named();
        self.weighted(&[(Target::Active, 4), (Target::Leader, 2), (Target::Standby, 1), (named, 3)])
    }

    fn targets(&mut self, all_weight: u32) -> Vec<Target> {
        let (one, two) = (vec![self.target()], vec![self.target(), self.target()]);
        self.weighted(&[(one, 12), (two, 4), (vec![Target::All], all_weight)])
    }

    fn change(&mut self) -> Change {
        use Change::*;
        let changes = [Nothing, Sampling, Interval, MoveWriters, Publisher, Refused, Draft];
        self.weighted(&changes.map(|change| (change, 1)))
    }

    fn pubsub(&mut self) -> PubSub {
        use LeaseScope::{Connection, Group, Instance};
        use Redundancy::{Cold, Hot, Warm};
        PubSub {
            redundancy: self.weighted(&[(Hot, 3), (Warm, 1), (Cold, 1), (Redundancy::None, 1)]),
            lease: self.weighted(&[(Group, 1), (Connection, 1), (Instance, 1)]),
            security: self.weighted(&Security::ALL.map(|security| (security, 1))),
            has_subscriber: self.rng.random_bool(0.6),
        }
    }

    fn pubsub_events(&mut self, pubsub: PubSub, ttl: Duration) -> Vec<Event> {
        let (reads, is_secured) = (pubsub.has_subscriber, !pubsub.security.is_none());
        let mut events = Vec::new();
        for _ in 0..self.rng.random_range(0..8) {
            let at = millis(self.rng.random_range(0..CHAOS.as_millis() as u64));
            let lasting = Some(self.span(ttl / 4, Duration::from_secs(20)));
            let (node, nodes) = (self.target(), self.targets(4));
            let change =
                self.weighted(&[(Change::Lease, 1), (Change::Security, 1), (Change::Fields, 1)]);
            let (lasting, action) = match self.rng.random_range(0..5) {
                0 if reads => (lasting, Action::InputOutage(nodes)),
                1 if reads => (lasting, Action::DispatchOutage(nodes)),
                2 if reads && is_secured => (lasting, Action::Tamper(vec![Target::All])),
                3 if is_secured => {
                    (None, Action::Operate { node, operation: Operation::InvalidateKeys })
                }
                4 => (None, Action::Deploy { node, change }),
                _ => continue,
            };
            events.push(Event { at, lasting, action });
        }
        events
    }

    /// One node is cut off, and both sides deploy; half the time in strong mode.
    fn split_deployments(&mut self) -> Vec<Event> {
        let (mut nodes, at) = (self.nodes.clone(), millis(self.rng.random_range(3000..30_000)));
        nodes.shuffle(&mut self.rng);
        let sides = Vec::from_iter(nodes.into_iter().take(2).map(Target::Node));
        let lasting = Some(self.span(millis(1000), millis(8000)));
        let mut events = vec![Event { at, lasting, action: Action::Isolate(sides[..1].into()) }];
        if self.rng.random_bool(0.5) {
            let operation = Operation::Switch { to: Consistency::Strong, force: false };
            let action = Action::Operate { node: self.target(), operation };
            events.push(Event { at: at - millis(2000), lasting: None, action });
        }
        for node in sides {
            let action = Action::Deploy { node, change: self.change() };
            events.push(Event {
                at: at + self.span(millis(1), millis(1000)),
                lasting: None,
                action,
            });
        }
        events
    }

    fn event(&mut self, kind: usize, ttl: Duration) -> Option<Event> {
        let at = millis(self.rng.random_range(0..CHAOS.as_millis() as u64));
        let mut lasting = Some(self.span(ttl / 4, Duration::from_secs(20)));
        let coin = self.rng.random_bool(0.5);
        let action = match kind {
            0 => Action::Isolate(self.targets(0)),
            1 => Action::Cut { from: self.targets(8), to: self.targets(8) },
            2 => Action::Bridge(self.target()),
            3 => Action::Network(self.bad_links(ttl)),
            4 => Action::Crash(self.targets(2)),
            5 => Action::Stop(self.targets(1)),
            6 => Action::PowerOff { nodes: self.targets(6), tear: coin },
            7 => Action::Pause { nodes: self.targets(1), before_send: coin },
            8 => Action::SlowDisk {
                nodes: self.targets(6),
                sync: self.span(millis(20), millis(10_000)),
            },
            9 => Action::FullDisk(self.targets(6)),
            10 => Action::Drift { nodes: vec![self.target()], rate: self.drift() },
            11 => {
                let year = 365 * 86_400;
                let seconds = self.weighted(&[(1, 1), (3600, 1), (50 * year, 1)]);
                Action::ClockJump {
                    nodes: self.targets(2),
                    seconds: if coin { seconds } else { -seconds },
                }
            }
            12 => Action::PlcOutage { nodes: self.targets(8), source: None, silent: coin },
            13 if self.joins == 2 || self.nodes.len() + self.joins == NODES_MAX => return None,
            13 => {
                self.joins += 1;
                Action::Join {
                    name: node_name(self.nodes.len() + self.joins - 1),
                    witness: self.rng.random_bool(0.3),
                }
            }
            14 => {
                let to = self.weighted(&[
                    (Consistency::Eventual, 2),
                    (Consistency::Strong, 2),
                    (Consistency::StrongPrefix, 1),
                ]);
                Action::Operate {
                    node: self.target(),
                    operation: Operation::Switch { to, force: coin },
                }
            }
            15 => Action::Operate { node: self.target(), operation: Operation::Drain },
            // A mesh that loses nodes all the time would soon have nothing left to show.
            16 if self.rng.random_bool(0.6) => return None,
            16 => {
                use Operation::{OldImage, Remove, SecondCopy, Wipe};
                let operation =
                    self.weighted(&[(Remove, 2), (Wipe, 2), (OldImage, 3), (SecondCopy, 3)]);
                Action::Operate { node: self.target(), operation }
            }
            18 => Action::OutputOutage(self.targets(0)),
            17 => Action::Garble(vec![self.target()]),
            _ => Action::Deploy { node: self.target(), change: self.change() },
        };
        let is_instant = match action {
            Action::Operate { operation, .. } => operation != Operation::Drain,
            _ => matches!(
                action,
                Action::ClockJump { .. } | Action::Join { .. } | Action::Deploy { .. }
            ),
        };
        if is_instant {
            lasting = None;
        }
        Some(Event { at, lasting, action })
    }

    /// Combinations that press on a margin, and that chance alone would seldom make.
    fn worst_cases(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        let mut add = |at, seconds, action| {
            events.push(Event { at, lasting: Some(Duration::from_secs(seconds)), action })
        };
        if self.rng.random_bool(0.25) {
            // The holder's clock is as slow, against the voters', as may be.
            let at = millis(self.rng.random_range(0..30_000));
            add(at, 8, Action::Drift { nodes: vec![Target::All], rate: DRIFT_MAX });
            add(at, 8, Action::Drift { nodes: vec![Target::Active], rate: -DRIFT_MAX });
            add(
                at + millis(self.rng.random_range(2500..3000)),
                4,
                Action::Isolate(vec![Target::Active]),
            );
        }
        if self.rng.random_bool(0.1) {
            // Nothing commits until the reserved numbers may have run out, and then the holder dies.
            let seconds = self.rng.random_range(9..34);
            let at = millis(self.rng.random_range(0..(36 - seconds) * 1000));
            add(at, seconds + 1, Action::FullDisk(vec![Target::All]));
            add(
                at + Duration::from_secs(seconds),
                2,
                Action::PowerOff { nodes: vec![Target::All], tear: false },
            );
        }
        events
    }

    /// Moves some events to just after the start or end of another, where recovery is under way.
    fn bunch(&mut self, events: &mut [Event], ttl: Duration) {
        for index in 1..events.len() {
            if !events[index].at.is_zero() && self.rng.random_bool(0.3) {
                let other = &events[self.rng.random_range(0..index)];
                let edge = other.lasting.filter(|_| self.rng.random_bool(0.5)).unwrap_or_default();
                let at = other.at
                    + edge
                    + millis(self.rng.random_range(0..ttl.as_millis() as u64 * 3 / 2));
                events[index].at = at.min(CHAOS);
            }
        }
    }
}
