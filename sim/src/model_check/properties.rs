//! What must always hold, and what must be reachable for that to mean anything.

use plantmesh_mesh::lease::Origin;
use stateright::Property;

use super::State;
use super::node::NODES;
use super::scope::{Scope, second_voters};
use super::world::World;

pub fn properties(scope: &Scope) -> Vec<Property<Scope>> {
    let always = |name, holds| Some(Property::<Scope>::always(name, holds));
    let sometimes = |applies: bool, name, holds| applies.then(|| Property::sometimes(name, holds));
    let properties = [
        always("at most one node has authority", |_, State { world, .. }| {
            world.acting_token(0).is_none() || world.acting_token(1).is_none()
        }),
        always("only the committed holder has authority", |_, State { world, .. }| {
            let committed = world.lease().map(|lease| (lease.holder, lease.token));
            (0..NODES.len()).all(|node| {
                world.acting_token(node).is_none_or(|token| committed == Some((NODES[node], token)))
            })
        }),
        always("tokens only rise", |_, State { world, .. }| !world.history.token_failed_to_rise),
        sometimes(true, "a takeover", |_, State { world, .. }| has_taken_over(world, 1)),
        sometimes(scope.restarts, "a takeover after a voter restart", |_, State { world, .. }| {
            world.history.takeover_followed_restart && has_taken_over(world, 1)
        }),
        sometimes(
            scope.holder_epochs > 1,
            "a renewal that keeps the token",
            |_, State { world, .. }| has_renewed(world),
        ),
        sometimes(scope.voter_change, "a renewal onto new voters", |_, State { world, .. }| {
            let epoch = world.view(0).current_epoch(NODES[0]);
            has_renewed(world) && epoch.is_some_and(|epoch| epoch.voters == second_voters())
        }),
        sometimes(
            scope.standby_epochs.is_some(),
            "a takeover back again",
            |_, State { world, .. }| has_taken_over(world, 0),
        ),
    ];
    properties.into_iter().flatten().collect()
}

fn has_taken_over(world: &World, node: usize) -> bool {
    world.acting_token(node).is_some()
        && world.lease().is_some_and(|lease| lease.origin == Origin::TakenFrom(NODES[1 - node]))
}

/// Node A acts under its first token, but no longer in its first epoch.
fn has_renewed(world: &World) -> bool {
    let authority = world.nodes[0].holder.authority(world.now);
    world.acting_token(0) == Some(1) && authority.is_some_and(|it| it.epoch.serial > 1)
}
