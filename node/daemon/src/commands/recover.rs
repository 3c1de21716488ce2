//! `plantmesh recover`: a new quorum from one survivor.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use plantmesh_core::diagnostic::printable;
use plantmesh_mesh::system::{self, Threads};

use crate::admin::client::{Client, Target};
use crate::admin::life::RecoveryReply;
use crate::data_dir::{DataDir, Lock};
use crate::{offline_audit, terminal};

const RESTART_PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

const QUESTION: &str = "\
This makes this node the mesh's only member, and removes all others for good. Strong writes that
never reached it are lost. If other nodes still run, two nodes may publish one stream.
Are all other nodes switched off?";

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask whether the other nodes are off
    #[arg(long)]
    yes: bool,

    /// On a stopped node, go ahead even if it was quarantined, it cannot read the secrets, or other
    /// nodes answer
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let mut stopped = None;
    if !args.target.has_url() {
        let dir = DataDir::locate(dir.clone())?;
        dir.settings()?;
        stopped = dir.try_lock()?.map(|lock| (dir, lock));
    }
    if !args.yes && terminal::is_attended() {
        ensure!(terminal::confirm(QUESTION)?, "nothing was changed");
    }
    let spinner = terminal::spinner("Recovering");
    let reply = match &stopped {
        Some((dir, lock)) => {
            let removed = rebuild_quorum(dir, lock, args.force).await?;
            let how = if args.force { "by force, " } else { "" };
            let detail = format!("{how}on the stopped node; removed: {}", removed.join(", "));
            offline_audit::record(dir, "recover", detail).context("the node has recovered")?;
            RecoveryReply { removed }
        }
        None => recover_running(&args.target.client(dir)?)?,
    };
    drop(spinner);
    if json {
        let result = serde_json::json!({"removed": reply.removed, "running": stopped.is_none()});
        return terminal::print_json(&result);
    }
    let removed = match reply.removed.as_slice() {
        [] => "It had no others to remove.".to_owned(),
        names => format!(
            "Removed: {}.\nTo bring a PC back, empty its data directory, and run `plantmesh join \
             TOKEN` there with a token from `plantmesh invite`.",
            printable(&names.join(", "))
        ),
    };
    terminal::print(format_args!("Recovered: this node is the mesh's only member. {removed}"))?;
    stopped.map_or(Ok(()), |(dir, _)| {
        terminal::print(format_args!("Start this node with: {}", printable(&dir.command("run"))))
    })
}

/// Returns the names of the removed nodes. The state stays open until the process ends.
pub async fn rebuild_quorum(dir: &DataDir, _: &Lock, force: bool) -> Result<Vec<String>> {
    let threads = Threads::start().context("cannot start the node's threads")?;
    let host = threads.host();
    let storage = dir.storage(&host).await?;
    let (identity, peers) = (dir.identity()?, plantmesh_mesh::recorded_peers(&storage)?);
    let answers = join_all(peers.iter().map(|peer| system::is_running(&identity, peer))).await;
    let running = peers.iter().zip(answers).filter(|(_, is_running)| *is_running);
    let running: Vec<&str> = running.map(|(peer, _)| peer.profile.name.as_str()).collect();
    ensure!(
        running.is_empty() || force,
        "nothing was changed, because {} still running and would be removed for good; if the mesh \
         works, join this PC again with --replace, and otherwise switch the others off first",
        printable(&running.join(", ")) + if running.len() == 1 { " is" } else { " are" }
    );
    let mut removed = plantmesh_mesh::recover(&host, &storage, force).await?;
    removed.sort();
    Ok(removed)
}

fn recover_running(client: &Client) -> Result<RecoveryReply> {
    let (reply, asked) = (client.recover()?, Instant::now());
    while !client.status().is_ok_and(|status| status.quorum.available && status.nodes.len() == 1) {
        ensure!(
            asked.elapsed() < RESTART_PATIENCE,
            "the node has not come back with a quorum of its own; its log says why"
        );
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(reply)
}
