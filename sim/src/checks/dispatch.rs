//! Subscribers, judged by what reaches each node's input and what reaches the application.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use plantmesh_core::plant::{Plant, Reader, Redundancy};
use plantmesh_core::ports::Post;
use plantmesh_pubsub::json;
use plantmesh_pubsub::redundancy::KeyStore;

use super::Findings;
use crate::record::Promise;
use crate::world::{Machine, World};

/// What arrived in the last moments of a run need not have been dispatched yet.
const UNDER_WAY: Duration = Duration::from_secs(3);

/// When replicas begin to listen within this time of each other, the active's start counts.
const STARTING: Duration = Duration::from_secs(1);

/// A datagram, as only the simulator knows it.
pub(crate) enum Arrival {
    /// `key` is its security group and token id.
    Genuine {
        reader: String,
        number: u64,
        key: Option<(String, u32)>,
    },
    Forged {
        reader: String,
        is_replay: bool,
    },
}

#[derive(Default)]
pub(crate) struct Dispatches {
    /// By machine and reader, for the machine's present process.
    heard: BTreeMap<(usize, String), Heard>,
    /// By reader: the numbers that the application has, or that a listening node has missed. If that
    /// was the active, the standbys give them up after a while.
    settled: BTreeMap<String, BTreeSet<u64>>,
    /// By reader: the token of the latest dispatch.
    tokens: BTreeMap<String, u64>,
}

#[derive(Default)]
struct Heard {
    /// The genuine messages that the node had the key for, and when they arrived.
    readable: Vec<(Duration, u64)>,
    genuine: u64,
    replays: u64,
    other_forgeries: u64,
    /// The token and number of its latest dispatch that was confirmed to it.
    confirmed: Option<(Option<u64>, u64)>,
}

impl Dispatches {
    pub fn forget_process(&mut self, machine: usize) {
        self.heard.retain(|(index, _), _| *index != machine);
    }

    pub fn settle(&mut self, reader: &str, number: u64) {
        self.settled.entry(reader.to_owned()).or_default().insert(number);
    }

    pub fn note_arrival(&mut self, world: &World, machine: &Machine, arrival: Arrival) {
        match arrival {
            Arrival::Genuine { reader, number, key } => {
                let heard = self.heard.entry((machine.index, reader.clone())).or_default();
                heard.genuine += 1;
                let has = |(group, token): (String, u32)| {
                    machine.node().is_some_and(|it| it.security_groups().key(&group, token).is_ok())
                };
                match key.is_none_or(has) {
                    true => heard.readable.push((world.now(), number)),
                    false => self.settle(&reader, number),
                }
            }
            Arrival::Forged { reader, is_replay } => {
                let heard = self.heard.entry((machine.index, reader)).or_default();
                *if is_replay { &mut heard.replays } else { &mut heard.other_forgeries } += 1;
            }
        }
    }

    /// The application takes a request. Unless it `is_answered`, the node does not learn so.
    pub fn take(
        &mut self,
        world: &World,
        sender: &Machine,
        post: &Post,
        is_answered: bool,
        findings: &mut Findings,
    ) {
        let name = &sender.name;
        findings.checked(Promise::Dispatch);
        let mut fail = |detail| findings.violated(Promise::Dispatch, world.now(), detail);
        let token = post.lease.as_ref().map(|(_, token)| *token);
        if let (Some((key, _)), Some(node)) = (&post.lease, sender.node())
            && node.mesh().leases().acting_token(key) != token
        {
            fail(format!("{name} dispatched without a lease that the voters support"));
        }
        let Some(artifact) = sender.node().and_then(|node| node.artifact()) else { return };
        let Some(messages) = messages_of(artifact.plant(), &post.body) else {
            return fail(format!("{name} dispatched a body that is not a JSON NetworkMessage"));
        };
        for (reader, number) in messages {
            if let Some(token) = token
                && let Some(before) = self.tokens.insert(reader.clone(), token)
                && token < before
            {
                fail(format!("{name} dispatched {reader} with token {token}, after {before}"));
            }
            self.settle(&reader, number);
            let heard = self.heard.entry((sender.index, reader.clone())).or_default();
            if heard.confirmed.is_some_and(|(under, last)| under == token && number <= last) {
                fail(format!(
                    "{name} dispatched message {number} of {reader} again or out of order"
                ));
            }
            if is_answered {
                heard.confirmed = Some((token, number));
            }
        }
    }

    /// By a node's own counters. A replay of what it has not read before cannot be told from news.
    pub fn judge_forgeries(&self, world: &World, machine: &Machine, findings: &mut Findings) {
        let Some((node, artifact)) =
            machine.node().and_then(|it| Some((it.clone(), it.artifact()?)))
        else {
            return;
        };
        for status in node.readers() {
            let Some(heard) = self.heard.get(&(machine.index, status.name.clone())) else {
                continue;
            };
            if heard.replays + heard.other_forgeries == 0 {
                continue;
            }
            findings.checked(Promise::Forgery);
            let mode = mode_of(artifact.plant(), &status.name);
            let always_reads = matches!(mode, Some(Redundancy::Hot | Redundancy::None));
            let refused = status.refused.values().sum::<u64>() + status.duplicates;
            let arrived = heard.genuine + heard.replays + heard.other_forgeries;
            let has_read_all = machine.can_hear_since(Duration::ZERO)
                && machine.runs_since(Duration::from_millis(1))
                && heard.readable.len() as u64 == heard.genuine;
            let believable =
                heard.genuine + if always_reads && has_read_all { 0 } else { heard.replays };
            let problem = if status.received > believable {
                format!("accepted {} messages, of {believable} genuine ones", status.received)
            } else if always_reads && status.received + refused < arrived {
                format!("counted {} of {arrived} datagrams", status.received + refused)
            } else {
                continue;
            };
            let detail = format!("{}'s reader {} {problem}", machine.name, status.name);
            findings.violated(Promise::Forgery, world.now(), detail);
        }
    }

    /// At the end, the application must have all that a hot active has heard since it started.
    pub fn judge(&self, world: &World, settled: &[usize], findings: &mut Findings) {
        for machine in settled.iter().map(|index| world.machine(*index)) {
            let Some(node) = machine.node() else { continue };
            let Some(artifact) = node.artifact() else { continue };
            for status in node.readers().into_iter().filter(|it| it.active && it.lost == 0) {
                let mut readers = artifact.plant().readers();
                let is_owed = readers.any(|(subscriber, group, reader)| {
                    reader.name == status.name
                        && group.dispatch_url.is_some()
                        && matches!(subscriber.redundancy, Redundancy::Hot | Redundancy::None)
                });
                let heard = self.heard.get(&(machine.index, status.name.clone()));
                let since = world.now().saturating_sub(UNDER_WAY * 2);
                let (Some(heard), true) = (heard, is_owed && machine.can_dispatch_since(since))
                else {
                    continue;
                };
                let is_taken = |n| self.settled.get(&status.name).is_some_and(|it| it.contains(n));
                let began = heard.readable.first().map_or(Duration::ZERO, |(at, _)| *at);
                let due = heard
                    .readable
                    .iter()
                    .filter(|(at, _)| *at > began + STARTING && *at + UNDER_WAY < world.now());
                if let Some((at, number)) = due.into_iter().find(|(_, number)| !is_taken(number)) {
                    let (name, reader) = (&machine.name, &status.name);
                    let detail = format!(
                        "{name} heard message {number} of {reader}, and nobody dispatched it"
                    );
                    findings.violated(Promise::Dispatch, *at, detail);
                }
            }
        }
    }
}

fn mode_of(plant: &Plant, name: &str) -> Option<Redundancy> {
    plant.readers().find(|(.., reader)| reader.name == name).map(|(it, ..)| it.redundancy)
}

/// The reader and the number of each. JSON 1.04 has ids and no names.
fn messages_of(plant: &Plant, body: &[u8]) -> Option<Vec<(String, u64)>> {
    let json::Message::Data(message) = json::Message::decode(body).ok()? else { return None };
    let name_of = |writer: u16| {
        let mut readers = plant.readers().map(|(.., reader)| reader);
        let is_meant = |it: &&Reader| {
            it.writer_id == writer
                && Some(it.publisher_id.to_string()) == message.header.publisher_id
        };
        readers.find(is_meant).map(|reader| reader.name.clone())
    };
    let read = |header: &json::DataSetHeader| {
        let name = header.writer_name.clone().or_else(|| name_of(header.writer_id?))?;
        Some((name, header.timestamp?.0 as u64))
    };
    message.data_sets.iter().map(|data_set| read(&data_set.header)).collect()
}
