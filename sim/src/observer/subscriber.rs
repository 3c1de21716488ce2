//! What the observer makes of each published datagram, and of the lack of one.

use std::time::Duration;

use plantmesh_core::plant::Redundancy;
use plantmesh_core::tags::QUIET_LIMIT;
use plantmesh_pubsub::uadp::{DataSetMessage, Envelope};
use plantmesh_pubsub::{DataSetMetaData, Value};

use super::wire::{self, Reading};
use super::{Duty, Observer};
use crate::checks::continuity::Silence;
use crate::checks::{Counter, Findings, Heard};
use crate::record::{FaultKind, Promise};
use crate::world::{Machine, World};

/// A datagram, reduced to what is judged.
pub(crate) struct Published {
    /// The writers' numbers and then the group's.
    numbers: Vec<Numbered>,
    keep_alive: Duration,
}

struct Numbered {
    counter: Counter,
    number: u16,
    is_keep_alive: bool,
    has_bad_field: bool,
    pace: Duration,
}

impl Observer {
    /// Called at the instant of the lease check, which for a frozen node is long before the send.
    pub fn note_lease_check(
        &mut self,
        world: &World,
        sender: &Machine,
        datagram: &[u8],
    ) -> Option<Published> {
        // A revision can bring a new lease key for the same writer.
        if self.views.get(&sender.index).is_none_or(|view| !sender.runs_revision(&view.revision)) {
            self.note_revision(world, sender);
        }
        let Some((publisher, reading)) = self.open(world, sender, datagram) else {
            let detail = format!("{} sent a datagram that subscribers cannot read", sender.name);
            self.findings.violated(Promise::P2, world.now(), detail);
            return None;
        };
        self.judge_freshness(world, sender, &reading.data_sets);
        let writer = |id| Counter::Writer { publisher: publisher.clone(), id };
        if let Some((id, meta_data)) = reading.announced {
            self.judge_fencing(world, sender, &writer(id));
            self.judge_meta_data(world, sender, writer(id), *meta_data);
        }
        let mut published = Published { numbers: Vec::new(), keep_alive: Duration::ZERO };
        for wire::Number { writer: id, number, is_keep_alive, has_bad_field } in reading.numbers {
            let counter = writer(id);
            self.judge_fencing(world, sender, &counter);
            let duty = self.views.get(&sender.index)?.duties.get(&counter)?;
            published.keep_alive = duty.group().keep_alive;
            let pace = duty.pace;
            published.numbers.push(Numbered {
                counter,
                number,
                is_keep_alive,
                has_bad_field,
                pace,
            });
        }
        if let Some((id, number)) = reading.group {
            let (counter, pace) = (Counter::Group { publisher, id }, Duration::MAX / 4);
            let (is_keep_alive, has_bad_field) = (false, false);
            published.numbers.push(Numbered {
                counter,
                number,
                is_keep_alive,
                has_bad_field,
                pace,
            });
        }
        Some(published)
    }

    /// Returns the publisher's id too.
    fn open(
        &mut self,
        world: &World,
        sender: &Machine,
        datagram: &[u8],
    ) -> Option<(String, Reading)> {
        let envelope = Envelope::read(datagram).ok()?;
        let (publisher, mut keys) = (envelope.header.publisher_id?.to_string(), Vec::new());
        if let Some(header) = envelope.security {
            let candidates = self.security_groups.iter().filter_map(|group| {
                Some((group, self.keys.key(world, sender, group, header.token_id)?))
            });
            let Some((group, key)) = { candidates }.find(|(_, key)| key.verify(datagram).is_ok())
            else {
                let detail = format!("{} signed with another key than its token had", sender.name);
                self.findings.violated(Promise::Keys, world.now(), detail);
                return None;
            };
            if let Some(problem) = self.keys.note_nonce(group, &publisher, &header) {
                self.findings.violated(
                    Promise::P2,
                    world.now(),
                    format!("{} {problem}", sender.name),
                );
            }
            self.findings.checked(Promise::P2);
            keys.push((*key).clone());
        }
        Some((
            publisher,
            wire::read(datagram, &keys, self.chunks.entry(sender.index).or_default())?,
        ))
    }

    pub fn hear(
        &mut self,
        world: &World,
        sender: &Machine,
        published: &Published,
        was_frozen: bool,
    ) {
        for Numbered { counter, number, is_keep_alive, has_bad_field, pace } in &published.numbers {
            if self.watched.contains_key(counter) {
                self.judge_silence(world, counter);
                let bounced =
                    self.judge.latest(counter).is_some_and(|l| world.now() > l.until + *pace * 2);
                if bounced {
                    self.findings.checked(Promise::Liveness);
                } else if world.faults.lock().any_in_force() {
                    self.findings.checked(Promise::P3);
                }
            }
            let heard = Heard {
                at: world.now(),
                sender: &sender.name,
                counter,
                number: *number,
                has_bad_field: *has_bad_field,
                was_frozen,
                interval: *pace,
                keep_alive: published.keep_alive,
            };
            let wraps = |it: &Observer| it.judge.latest(counter).map(|latest| latest.last >> 16);
            let before = wraps(self);
            match (self.is_under_lease(sender, counter), is_keep_alive) {
                (true, false) => _ = self.judge.hear(&heard, &mut self.findings),
                (true, true) => self.judge.hear_keep_alive(&heard, &mut self.findings),
                (false, false) => self.judge.hear_unleased(&heard),
                (false, true) => self.judge.hear_keep_alive(&heard, &mut Findings::default()),
            }
            if before.is_some_and(|before| Some(before) < wraps(self)) {
                world.count(FaultKind::SequenceWrap);
            }
        }
    }

    /// P8. The simulated PLCs put the time of sampling in their values.
    fn judge_freshness(&mut self, world: &World, sender: &Machine, data_sets: &[DataSetMessage]) {
        let fields = data_sets.iter().flat_map(|data_set| &data_set.fields);
        let good = fields.filter(|field| field.data.status.is_good());
        let sampled = good.filter_map(|field| match field.data.value {
            Value::Double(millis) => Some(millis as u64),
            Value::Float(millis) => Some(millis as u64),
            Value::Int64(millis) => Some(millis as u64),
            Value::UInt64(millis) => Some(millis),
            Value::Int32(millis) => Some(millis as u64),
            Value::UInt32(millis) => Some(millis.into()),
            _ => None,
        });
        let oldest = sampled.filter(|millis| *millis > 0).min().map(Duration::from_millis);
        let age = oldest.map_or(Duration::ZERO, |at| world.elapsed().saturating_sub(at));
        if age > QUIET_LIMIT / 2 || data_sets.iter().any(wire::has_bad_field) {
            self.findings.checked(Promise::P8);
        }
        if age > QUIET_LIMIT.div_f64(1.0 - self.drift_max) + Duration::from_millis(2) {
            let detail = format!("{} sent a value that was {age:?} old as Good", sender.name);
            self.findings.violated(Promise::P8, world.now(), detail);
        }
    }

    fn judge_meta_data(
        &mut self,
        world: &World,
        sender: &Machine,
        writer: Counter,
        new: DataSetMetaData,
    ) {
        let version = (writer, new.version.major, new.version.minor);
        let Some(known) = self.meta_data.insert(version.clone(), new.clone()) else { return };
        self.findings.checked(Promise::Metadata);
        if known.fields != new.fields {
            let detail = format!("{} gave other fields the version of {}", sender.name, version.0);
            self.findings.violated(Promise::Metadata, world.now(), detail);
        }
    }

    /// In mode none a stream has one sender and no lease.
    fn is_under_lease(&self, sender: &Machine, counter: &Counter) -> bool {
        let (Counter::Writer { publisher, id } | Counter::Group { publisher, id }) = counter;
        let is_meant = |(writer, duty): &(&Counter, &Duty)| match (counter, writer) {
            (Counter::Group { .. }, Counter::Writer { publisher: of, .. }) => {
                of == publisher && duty.group().id == *id
            }
            _ => counter == *writer,
        };
        let mut duties = self.views.get(&sender.index).into_iter().flat_map(|view| &view.duties);
        !self.has_mode_none
            || duties.find(is_meant).is_some_and(|(_, it)| it.lease.redundancy != Redundancy::None)
    }

    /// P1 from the inside, which sees an overlap even when no two messages happen to fall in it.
    fn judge_fencing(&mut self, world: &World, sender: &Machine, counter: &Counter) {
        let Some(stream) = self.streams.get_mut(counter) else { return };
        let token_of = |machine: &Machine| {
            let node = machine.node()?;
            let (leases, table) = (node.mesh().leases(), node.mesh().leases().table());
            let claims_it = |key: &&String| {
                let table = table.borrow();
                stream.keys.len() == 1
                    || table
                        .lease(key)
                        .is_some_and(|it| it.grants.iter().any(|it| it.claim.name == stream.claim))
            };
            stream.keys.iter().filter(claims_it).filter_map(|key| leases.acting_token(key)).max()
        };
        let name = &sender.name;
        let Some(token) = token_of(sender) else {
            let detail =
                format!("{name} sent on {counter} without a lease that the voters support");
            return self.findings.violated(Promise::P1, world.now(), detail);
        };
        if let Some((_, before)) = stream.latest.filter(|latest| *latest != (sender.index, token)) {
            if token <= before {
                let detail =
                    format!("{name} sent on {counter} with token {token}, after token {before}");
                self.findings.violated(Promise::P1, world.now(), detail);
            }
            let machines = world.machines();
            for other in
                machines.iter().filter(|m| m.index != sender.index && token_of(m).is_some())
            {
                let detail = format!("{name} sent on {counter} while {} could too", other.name);
                self.findings.violated(Promise::P1, world.now(), detail);
            }
        }
        if stream.latest.replace((sender.index, token)) != stream.latest {
            stream.gained.insert(sender.index, world.now());
        }
    }

    pub(super) fn judge_silence(&mut self, world: &World, counter: &Counter) {
        let overdue = |observer: &Observer| {
            let latest = observer.judge.latest(counter)?;
            let (sender, _) = observer.nodes.iter().find(|(_, node)| node.name == latest.sender)?;
            let duty = observer.views.get(sender)?.duties.get(counter)?;
            Silence::is_overdue(duty, latest, world.now(), observer.drift_max)
                .then(|| (world.machine(*sender), duty.clone(), latest.clone()))
        };
        let Some((sender, ..)) = overdue(self) else { return };
        self.note_revision(world, &sender);
        let Some((sender, duty, latest)) = overdue(self) else { return };
        let voter_sets = &self.voter_sets(world);
        let gained = self.streams.get(counter).and_then(|it| it.gained.get(&sender.index)).copied();
        let Some([for_sender, for_mesh]) = self.watched.get_mut(counter) else { return };
        let stream = counter.to_string();
        let silence = Silence { world, stream, duty: &duty, latest: &latest, voter_sets };
        if for_sender.replace(latest.until) != Some(latest.until) {
            silence.judge_sender(&sender, gained, &mut self.findings);
        }
        if *for_mesh != Some(latest.until) && silence.judge_mesh(&mut self.findings) {
            *for_mesh = Some(latest.until);
        }
    }
}
