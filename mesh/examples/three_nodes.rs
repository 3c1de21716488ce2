//! Three nodes in one process, over QUIC on loopback: shared keys, a watch, an election, and a
//! write that only the leader can make.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use plantmesh_mesh::lease::{Election, Standing};
use plantmesh_mesh::store::{Fence, StoreError, Swap};
use plantmesh_mesh::system::{self, FileDisk, Quic, Threads};
use plantmesh_mesh::{Identity, Mesh, NodeOptions, Profile, Storage, Timing, found};

/// A node runs for as long as its threads are kept.
struct Node {
    mesh: Mesh,
    _threads: Threads,
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let a = start("a", folder.path(), None).await?;
    let b = start("b", folder.path(), Some(&a.mesh)).await?;
    let c = start("c", folder.path(), Some(&a.mesh)).await?;
    share_keys(&a.mesh, &c.mesh).await?;
    change_leader(&b.mesh, &c.mesh).await
}

/// Founds a mesh, or joins the inviter's. A later start would need only the same key and file.
async fn start(name: &str, folder: &Path, inviter: Option<&Mesh>) -> Result<Node> {
    let (threads, identity) = (Threads::start()?, Identity::generate()?);
    let host = threads.host();
    let network = Quic::bind(&threads, &identity, "127.0.0.1:0".parse()?)?;
    let storage = Storage::open(&host, Arc::new(FileDisk::new(folder.join(name))?)).await?;
    let address = network.local_address()?.to_string().parse()?;
    let profile = Profile { name: name.into(), address, cell: "line".into(), is_witness: false };
    match inviter {
        None => found(&host, &storage, identity.member(profile), Timing::Relaxed).await?,
        Some(inviter) => {
            let invitation = inviter.invite(std::time::Duration::from_secs(60)).await?;
            system::join(&identity, &invitation, profile, false).await?.save(&storage).await?;
        }
    }
    let options = NodeOptions { sealing: identity.sealing_key(), address: None, cell: None };
    let mesh = Mesh::start(host, storage, network, options).await?;
    mesh.catch_up(std::time::Duration::from_secs(60)).await?;
    println!("{name} is in the mesh");
    Ok(Node { mesh, _threads: threads })
}

async fn share_keys(writer: &Mesh, reader: &Mesh) -> Result<()> {
    // An eventual write needs only this node's disk, and reaches the others a moment later.
    let mut watch = reader.store().watch("recipes/");
    writer.store().put("recipes/bread", "220 C".into()).await?;
    let change = watch.next().await;
    ensure!(change.value == Some("220 C".into()));
    println!("the watch saw {change:?}");

    // A strong write needs a majority, and every node's next read sees it.
    writer.store().put("strong/batch", "1".into()).await?;
    let next =
        || reader.store().compare_and_swap("strong/batch", Some("1".into()), Some("2".into()));
    let (first, second) = (next().await?, next().await?);
    ensure!(first == Swap::Won && second != Swap::Won);
    println!("the same compare-and-swap, twice: {first:?}, then {second:?}");
    Ok(())
}

async fn change_leader(first: &Mesh, second: &Mesh) -> Result<()> {
    let election = first.leases().elect("scheduler".into());
    let old_fence = lead(first, &election).await?;
    first.store().set_fenced("strong/plan", Some("old".into()), old_fence.clone()).await?;

    let standby = second.leases().elect("scheduler".into());
    drop(election);
    let new_fence = lead(second, &standby).await?;
    second.store().set_fenced("strong/plan", Some("new".into()), new_fence).await?;

    // As if the old leader had been frozen between its check and its write.
    let late = first.store().set_fenced("strong/plan", Some("late".into()), old_fence).await;
    let refusal = late.err().context("a write with the old token was accepted")?;
    ensure!(matches!(refusal, StoreError::Fenced(_)), refusal);
    ensure!(first.store().get("strong/plan").await? == Some("new".into()));
    println!("the old leader's write was refused: {refusal}");
    Ok(())
}

/// Prints each change of role until the node leads.
async fn lead(mesh: &Mesh, election: &Election) -> Result<Fence> {
    let mut events = election.standing();
    loop {
        let standing = *events.borrow_and_update();
        println!("{} is {standing:?}", mesh.me().profile.name);
        if let Standing::Leader { token } = standing {
            return Ok(Fence { lease: "scheduler".into(), token });
        }
        events.changed().await?;
    }
}
