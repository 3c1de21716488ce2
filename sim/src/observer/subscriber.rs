//! What the observer makes of each published datagram, and of the lack of one.

use std::time::Duration;

use plantmesh_core::tags::QUIET_LIMIT;
use plantmesh_pubsub::Value;
use plantmesh_pubsub::uadp::{Envelope, NetworkMessage};

use super::Observer;
use crate::checks::continuity::Silence;
use crate::checks::{Counter, Heard};
use crate::record::Promise;
use crate::world::{Machine, World};

/// A datagram, reduced to what is judged.
pub(crate) struct Published {
    /// The writers' numbers and then the group's, each with whether it covers a Bad field.
    numbers: Vec<(Counter, u16, bool)>,
    interval: Duration,
    keep_alive: Duration,
}

impl Observer {
    /// Called at the instant of the lease check, which for a frozen node is long before the send.
    pub fn note_lease_check(
        &mut self,
        world: &World,
        sender: &Machine,
        datagram: &[u8],
    ) -> Option<Published> {
        if Envelope::read(datagram).is_ok_and(|envelope| envelope.is_discovery()) {
            return None;
        }
        let message = NetworkMessage::decode(datagram).ok();
        let Some(numbers) = message.as_ref().and_then(numbers_of) else {
            let detail =
                format!("{} sent a datagram without readable sequence numbers", sender.name);
            self.findings.violated(Promise::P2, world.now(), detail);
            return None;
        };
        self.judge_freshness(world, sender, &message?);
        let first = &numbers.first()?.0;
        // A revision can bring a new lease key for the same writer.
        if self.views.get(&sender.index).is_none_or(|view| !sender.runs_revision(&view.revision)) {
            self.note_revision(world, sender);
        }
        self.judge_fencing(world, sender, first);
        let (group, _) = self.views.get(&sender.index)?.groups.get(first)?;
        Some(Published { interval: group.interval, keep_alive: group.keep_alive, numbers })
    }

    pub fn hear(
        &mut self,
        world: &World,
        sender: &Machine,
        published: &Published,
        was_frozen: bool,
    ) {
        let Published { numbers, interval, keep_alive } = published;
        if let Some((first, ..)) = numbers.first() {
            self.judge_silence(world, first);
            let bounced =
                self.judge.latest(first).is_some_and(|l| world.now() > l.until + *interval * 2);
            if world.faults.lock().any_in_force() {
                self.findings.checked(if bounced { Promise::Liveness } else { Promise::P3 });
            } else if bounced {
                self.findings.checked(Promise::Liveness);
            }
        }
        for (counter, number, has_bad_field) in numbers {
            let heard = Heard {
                at: world.now(),
                sender: &sender.name,
                counter,
                number: *number,
                has_bad_field: *has_bad_field,
                was_frozen,
                interval: *interval,
                keep_alive: *keep_alive,
            };
            self.judge.hear(&heard, &mut self.findings);
        }
    }

    /// P8. The simulated PLCs put the time of sampling in their values.
    fn judge_freshness(&mut self, world: &World, sender: &Machine, message: &NetworkMessage) {
        let fields = message.data_sets.iter().flat_map(|data_set| &data_set.fields);
        let sampled = fields.clone().filter_map(|field| match field.data.value {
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
        if age > QUIET_LIMIT / 2 || fields.into_iter().any(|field| is_bad(&field.data.value)) {
            self.findings.checked(Promise::P8);
        }
        if age > QUIET_LIMIT.div_f64(1.0 - self.drift_max) + Duration::from_millis(2) {
            let detail = format!("{} sent a value that was {age:?} old as Good", sender.name);
            self.findings.violated(Promise::P8, world.now(), detail);
        }
    }

    /// P1 from the inside, which sees an overlap even when no two messages happen to fall in it.
    fn judge_fencing(&mut self, world: &World, sender: &Machine, counter: &Counter) {
        let Some(stream) = self.streams.get_mut(counter) else { return };
        let token_of = |machine: &Machine| {
            let node = machine.node()?;
            stream.keys.iter().filter_map(|key| node.mesh().leases().acting_token(key)).max()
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
        stream.latest = Some((sender.index, token));
    }

    pub(super) fn judge_silence(&mut self, world: &World, counter: &Counter) {
        let overdue = |observer: &Observer| {
            let latest = observer
                .judge
                .latest(counter)
                .filter(|_| observer.watched.contains_key(counter))?;
            let (sender, _) = observer.nodes.iter().find(|(_, node)| node.name == latest.sender)?;
            let (group, changed) = observer.views.get(sender)?.groups.get(counter)?;
            Silence::is_overdue(group, latest, world.now(), observer.drift_max)
                .then(|| (world.machine(*sender), group.clone(), *changed, latest.clone()))
        };
        let Some((sender, ..)) = overdue(self) else { return };
        self.note_revision(world, &sender);
        let Some((sender, group, changed, latest)) = overdue(self) else { return };
        let voter_sets = &self.voter_sets(world);
        let Some(watched) = self.watched.get_mut(counter) else { return };
        let (stream, cell) = (counter.to_string(), &watched.cell);
        let silence = Silence { world, stream, cell, group: &group, latest: &latest, voter_sets };
        let [for_sender, for_mesh] = &mut watched.judged;
        if for_sender.replace(latest.until) != Some(latest.until) {
            silence.judge_sender(&sender, changed, &mut self.findings);
        }
        if *for_mesh != Some(latest.until) && silence.judge_mesh(&mut self.findings) {
            *for_mesh = Some(latest.until);
        }
    }
}

fn is_bad(value: &Value) -> bool {
    matches!(value, Value::StatusCode(status) if status.is_bad())
}

fn numbers_of(message: &NetworkMessage) -> Option<Vec<(Counter, u16, bool)>> {
    let (publisher, group) =
        (message.header.publisher_id.as_ref()?.to_string(), message.header.group.as_ref()?);
    let writers = message.data_sets.iter().map(|data_set| {
        let counter = Counter::Writer { publisher: publisher.clone(), id: data_set.writer_id? };
        let has_bad_field = data_set.fields.iter().any(|field| is_bad(&field.data.value));
        Some((counter, data_set.header.sequence_number?, has_bad_field))
    });
    let mut numbers: Vec<_> = writers.collect::<Option<_>>()?;
    numbers.push((
        Counter::Group { publisher, id: group.writer_group_id? },
        group.sequence_number?,
        false,
    ));
    Some(numbers)
}
