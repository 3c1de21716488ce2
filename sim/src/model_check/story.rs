//! Tells a counterexample in words.

use std::collections::BTreeSet;

use plantmesh_mesh::NodeId;
use plantmesh_mesh::host::Mono;
use plantmesh_mesh::lease::{EpochId, LeaseCommand, Promise};
use stateright::{Model, Path};

use super::State;
use super::node::NODES;
use super::scope::{Scope, first_voters};
use super::world::{Exchange, Reply, Step, World};

/// One line per step, without the steps that play no part in breaking `property`.
pub fn tell(scope: &Scope, property: &'static str, steps: Vec<Step>) -> Vec<String> {
    let mut world = World::new(scope);
    let start = format!("A holds the lease in epoch A1, with voters {}", list(&first_voters()));
    let mut lines = vec![(world.now, start)];
    for step in shorten(scope, property, steps) {
        let before = world.clone();
        world.take(scope, &step);
        let events = describe(scope, &step, &before, &world).into_iter();
        lines.extend(events.chain(consequences(&before, &world)).map(|text| (world.now, text)));
    }
    let actors = (0..NODES.len()).filter_map(|node| {
        Some(format!("{} acts under token {}", name(NODES[node]), world.acting_token(node)?))
    });
    let ending: Vec<String> = actors.chain([ownership(&world)]).collect();
    lines.push((world.now, format!("Now {}", ending.join("; "))));
    lines.into_iter().map(|(at, text)| format!("{:>4} ms  {text}.", millis(at))).collect()
}

fn shorten(scope: &Scope, property: &'static str, mut steps: Vec<Step>) -> Vec<Step> {
    let holds = scope.property(property).condition;
    for index in (0..steps.len()).rev() {
        let mut fewer = steps.clone();
        fewer.remove(index);
        let path = Path::from_actions(scope, State::new(scope, World::new(scope)), &fewer);
        if path.is_some_and(|path| !holds(scope, path.last_state())) {
            steps = fewer;
        }
    }
    steps
}

fn describe(scope: &Scope, step: &Step, before: &World, after: &World) -> Option<String> {
    Some(match *step {
        Step::Tick => return None,
        Step::RequestArrives(exchange) => {
            let Exchange { node, voter, request } = exchange;
            let (node, epoch, sent) =
                (name(NODES[node]), epoch(request.epoch), millis(request.sent));
            let event = match before.clone().reply_to(exchange) {
                Reply::Promised => format!("heartbeat of {sent} ms for {epoch}, and promises"),
                Reply::Answer(promise) => {
                    format!("query of {sent} ms about {epoch}, and answers {}", answer(promise))
                }
            };
            let arrival = if scope.slow_replies { "" } else { "; the reply arrives" };
            format!("Voter {} gets {node}'s {event}{arrival}", voter + 1)
        }
        Step::ReplyArrives(exchange) => {
            let reply = if exchange.is_heartbeat() { "promise" } else { "answer" };
            format!("{} gets voter {}'s {reply}", name(NODES[exchange.node]), exchange.voter + 1)
        }
        Step::Propose { node } => {
            let proposal =
                before.nodes[node].holder.clone().proposal(before.now, before.view(node));
            format!("{} proposes {}", name(NODES[node]), command(&proposal?))
        }
        Step::Commit(ref committed) => {
            format!("The quorum commits {}: {}", command(committed), ownership(after))
        }
        Step::Learn { node, commands } => {
            let plural = if commands == 1 { "" } else { "s" };
            format!("{} catches up by {commands} command{plural}", name(NODES[node]))
        }
        Step::Restart { voter } => {
            format!("Voter {} restarts, and forgets its promises", voter + 1)
        }
    })
}

fn consequences(before: &World, after: &World) -> Vec<String> {
    let mut events = Vec::new();
    for (node, id) in NODES.into_iter().enumerate() {
        let proven = |world: &World| {
            let probe = world.nodes[node].probe.as_ref();
            probe.filter(|probe| probe.has_lapsed()).map(|probe| probe.epoch().id)
        };
        if let Some(lapsed) = proven(after).filter(|lapsed| proven(before) != Some(*lapsed)) {
            events.push(format!("{} concludes that {} has lapsed", name(id), epoch(lapsed)));
        }
        match (before.acting_token(node), after.acting_token(node)) {
            (Some(_), None) => events.push(format!("{} stops acting", name(id))),
            (None, Some(token)) => events.push(format!("{} acts under token {token}", name(id))),
            _ => {}
        }
    }
    events
}

fn ownership(world: &World) -> String {
    match world.lease() {
        Some(lease) => format!("the lease is {}'s under token {}", name(lease.holder), lease.token),
        None => "the lease is free".into(),
    }
}

fn command(command: &LeaseCommand) -> String {
    match command {
        LeaseCommand::Open { epoch: new, .. } => format!("the opening of {}", epoch(new.id)),
        LeaseCommand::Renew { old, new } => {
            format!("the renewal of {} as {}", epoch(*old), epoch(new.id))
        }
        LeaseCommand::Acquire { lapsed, by, .. } => match (lapsed.first(), by) {
            (Some(old), Some(by)) => format!("{}'s takeover from {}", name(by.node), epoch(*old)),
            (Some(old), None) => format!("the revocation of {}", epoch(*old)),
            (None, _) => "a bid for the free lease".into(),
        },
        LeaseCommand::SetVoters(voters) => format!("the change to voters {}", list(voters)),
        LeaseCommand::Reserve(_) | LeaseCommand::Transfer(_) => format!("{command:?}"),
    }
}

fn answer(promise: Promise) -> String {
    match promise {
        Promise::Live { left } => format!("\"{} ms left\"", left.as_millis()),
        Promise::RanOut { ago } if ago == std::time::Duration::MAX => "\"never promised\"".into(),
        Promise::RanOut { ago } => format!("\"ran out {} ms ago\"", ago.as_millis()),
    }
}

/// Nodes are numbered 0xA and 0xB, and voters from 1.
fn name(node: NodeId) -> String {
    format!("{:X}", node.0)
}

fn list(voters: &BTreeSet<NodeId>) -> String {
    voters.iter().copied().map(name).collect::<Vec<_>>().join(", ")
}

fn epoch(id: EpochId) -> String {
    format!("{}{}", name(id.node), id.serial)
}

fn millis(time: Mono) -> u128 {
    (time - Mono(0)).as_millis()
}
