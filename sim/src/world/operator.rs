//! What an operator does to a running mesh. Like a person, it tries again until a command works.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use plantmesh_core::Node;
use plantmesh_mesh::store::Mode;

use super::machine::{Fate, Kind};
use super::{Machine, World};
use crate::checks::eventual::PREFIX;
use crate::record::{FaultKind, Promise};
use crate::scenario::Consistency;

const RETRY: Duration = Duration::from_millis(200);
const COMMAND_PATIENCE: Duration = Duration::from_secs(30);
const INVITATION_LIFE: Duration = Duration::from_secs(3600);
/// How old an image is when it is used. By then every peer has saved what it heard since.
const IMAGE_AGE: Duration = Duration::from_secs(4);
/// In a larger mesh some peers hear from a node too seldom to remember it in that time.
const REMEMBERING_NODES_MAX: usize = 8;
/// A second copy is watched for five seconds before it is turned away for good.
const QUARANTINE_BOUND: Duration = Duration::from_secs(8);

/// Runs a command on the machine's node. `None` if the node is down, dies or takes too long.
pub(super) async fn command<T: Send + 'static>(
    machine: &Machine,
    work: impl FnOnce(Node) -> BoxFuture<'static, Option<T>>,
) -> Option<T> {
    let (process, node) = machine.process().zip(machine.node())?;
    let ((answer, answered), work) = (tokio::sync::oneshot::channel(), work(node));
    process.run(async move { drop(answer.send(work.await)) });
    tokio::time::timeout(COMMAND_PATIENCE, answered).await.ok()?.ok()?
}

/// Tries on one member after another.
async fn insist<T: Send + 'static>(
    world: &World,
    work: impl Fn(&Machine, Node) -> BoxFuture<'static, Option<T>>,
) -> T {
    loop {
        let machine = world.machine(world.random(world.machines().len()));
        if machine.is_member()
            && let Some(result) = command(&machine, |node| work(&machine, node)).await
        {
            return result;
        }
        tokio::time::sleep(RETRY).await;
    }
}

pub(super) async fn join(world: Arc<World>, machine: Arc<Machine>) {
    let (newcomer, is_replacement) = (machine.member(), matches!(machine.kind, Kind::Replacement));
    let enrolment = insist(&world, |inviter, node| {
        let is_cut = world.is_cut(machine.index, inviter.index)
            || world.is_cut(inviter.index, machine.index);
        let endpoint =
            inviter.process().and_then(|process| process.endpoint.get().and_then(Weak::upgrade));
        let newcomer = newcomer.clone();
        Box::pin(async move {
            let endpoint = endpoint.filter(|_| !is_cut)?;
            let invitation = node.mesh().invite(INVITATION_LIFE).await.ok()?;
            endpoint.admit(newcomer.key, invitation.request(newcomer, is_replacement)).await.ok()
        })
    })
    .await;
    machine.enrol(&world, Some(enrolment)).await;
    if world.zero.get().is_some() {
        let detail = match machine.kind {
            Kind::Witness => "joins as a witness".into(),
            Kind::Replacement => format!("joins in place of {}", machine.member_name),
            _ => "joins the mesh".into(),
        };
        world.note_event(FaultKind::Join, vec![machine.name.clone()], detail);
    }
}

pub(super) async fn switch(world: Arc<World>, machine: Arc<Machine>, to: Consistency, force: bool) {
    let (mode, words) = match to {
        Consistency::Eventual => (Mode::default(), "eventual"),
        Consistency::Strong => (Mode { is_strong: true, ..Mode::default() }, "strong"),
        Consistency::StrongPrefix => {
            (Mode { is_strong: false, strong_prefixes: [PREFIX.into()].into() }, "a strong prefix")
        }
    };
    let detail = format!("{} to {words}", if force { "forces a switch" } else { "switches" });
    world.note_event(FaultKind::ModeSwitch, vec![machine.name.clone()], detail);
    world.observer.lock().last_change = world.now();
    command(&machine, |node| {
        Box::pin(
            async move { node.mesh().store().switch(|before| *before = mode, force).await.ok() },
        )
    })
    .await;
}

pub(super) async fn invalidate_keys(world: Arc<World>, machine: Arc<Machine>) {
    let own_group = machine.node().and_then(|node| node.artifact()).and_then(|artifact| {
        artifact.plant().security_groups.iter().find(|it| it.key_service.is_none()).cloned()
    });
    let Some(group) = own_group else {
        return world.pass_over("an invalidation, as the node was down or had no security group");
    };
    let invalidate =
        |node: Node| async move { node.security_groups().invalidate(&group.name).await.ok() };
    if command(&machine, |node| Box::pin(invalidate(node))).await.is_some() {
        let detail = "invalidates the keys".into();
        world.note_event(FaultKind::KeyInvalidation, vec![machine.name.clone()], detail);
    }
}

pub(super) async fn drain(world: Arc<World>, machine: Arc<Machine>, lasting: Option<Duration>) {
    // A second drain would make it unclear when the first has ended.
    if !machine.go_off_duty(world.now()) {
        return world.pass_over("a drain of a node that was not serving");
    }
    world.note_event(FaultKind::Drain, vec![machine.name.clone()], "drained".into());
    for is_on in [true, false] {
        let name = &machine.member_name;
        insist(&world, |_, node| {
            let name = name.clone();
            Box::pin(async move { node.mesh().set_maintenance(&name, is_on).await.ok() })
        })
        .await;
        match lasting {
            Some(lasting) if is_on => tokio::time::sleep(lasting).await,
            Some(_) => machine.return_to_duty(world.now()),
            None => return,
        }
    }
}

pub(super) async fn remove(world: Arc<World>, machine: Arc<Machine>) {
    if !world.can_spare_one(2) {
        return;
    }
    machine.doom(&world, Fate::Removed);
    world.note_event(FaultKind::Removal, vec![machine.name.clone()], "removed".into());
    let id = machine.member().id();
    insist(&world, |_, node| {
        Box::pin(async move {
            let name =
                node.mesh().roster().borrow().get(id).map(|member| member.profile.name.clone());
            match name {
                Some(name) => node.mesh().remove(&name).await.ok(),
                None => node.mesh().roster().borrow().has_lost(id).then_some(()),
            }
        })
    })
    .await;
    world.note_departure(&machine);
}

/// The disk is lost, and a new machine takes the node's place.
pub(super) async fn wipe(world: Arc<World>, machine: Arc<Machine>) {
    if world.can_spare_one(3) {
        machine.doom(&world, Fate::Removed);
        machine.retire(&world);
        world.note_event(FaultKind::WipedDisk, vec![machine.name.clone()], "disk wiped".into());
        replace(world, machine).await;
    }
}

async fn replace(world: Arc<World>, old: Arc<Machine>) {
    let new = world.add_machine_beside(&old, Kind::Replacement);
    join(world.clone(), new).await;
    world.note_departure(&old);
}

/// Takes an image of the disk, and a little later either puts it back or, with `beside`, runs it as
/// a second copy. Only peers that remember the node can tell, so it is passed over unless the whole
/// mesh is healthy meanwhile.
pub(super) async fn use_old_image(world: Arc<World>, machine: Arc<Machine>, beside: bool) {
    let (taken, image) = (world.now(), machine.disk.image());
    let key = format!("strong/image-{}", machine.index);
    let value = Bytes::from(world.elapsed().as_millis().to_string());
    let moved_on = command(&machine, |node| {
        Box::pin(async move { node.mesh().store().put(&key, value).await.ok() })
    })
    .await;
    tokio::time::sleep(IMAGE_AGE.max(world.timing.gossip() * 8)).await;
    let members = world.members();
    let is_remembered = moved_on.is_some()
        && members.contains(&machine.index)
        && members.len() <= REMEMBERING_NODES_MAX
        && world.are_healthy_since(&members, taken);
    if !is_remembered {
        return world.pass_over("an old image, as not every peer could remember the node");
    } else if !world.can_spare_one(3) {
        return;
    }
    let suspect =
        if beside { world.add_machine_beside(&machine, Kind::Copy) } else { machine.clone() };
    suspect.doom(&world, Fate::Quarantined);
    suspect.kill(&world);
    suspect.disk.replace_with(image);
    suspect.note_enrolled(&world);
    let (kind, detail) = match beside {
        true => (FaultKind::SecondCopy, format!("starts as a second copy of {}", machine.name)),
        false => (FaultKind::OldImage, "restored from an old image".to_owned()),
    };
    world.note_event(kind, vec![suspect.name.clone()], detail);
    let began = world.now();
    tokio::time::sleep(QUARANTINE_BOUND).await;
    let peers: Vec<usize> = members.into_iter().filter(|index| *index != suspect.index).collect();
    if !world.faults.lock().any_since(began) && world.are_healthy_since(&peers, began) {
        let is_told = |index: &usize| {
            let warnings = world.machine(*index).node().map(|node| node.mesh().refusals());
            warnings.iter().flatten().any(|warning| warning.contains("quarantined"))
        };
        let (is_out, is_told) = (suspect.is_retired(), peers.iter().any(is_told));
        let findings = &mut world.observer.lock().findings;
        findings.checked(Promise::Quarantine);
        if !is_out || !is_told {
            let detail = format!(
                "{} runs on an old image, and no peer has turned it away and said so",
                suspect.name
            );
            findings.violated(Promise::Quarantine, world.now(), detail);
        }
    }
    suspect.retire(&world);
    if !beside {
        replace(world, machine).await;
    }
}

impl World {
    /// The machines that are meant to be in the mesh.
    pub fn members(&self) -> Vec<usize> {
        self.machines()
            .iter()
            .filter(|machine| machine.is_member())
            .map(|machine| machine.index)
            .collect()
    }

    /// One node is lost at a time, and only from a mesh of at least this size.
    fn can_spare_one(&self, size_min: usize) -> bool {
        let can = self.members().len() >= size_min
            && self.machines().iter().all(|machine| !machine.is_departing());
        if !can {
            self.pass_over("the loss of a node that the mesh could not spare");
        }
        can
    }

    fn note_departure(&self, machine: &Machine) {
        machine.note_departed();
        self.observer.lock().last_change = self.now();
    }
}
