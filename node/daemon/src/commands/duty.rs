//! `plantmesh drain`, `resume` and `remove`.

use std::path::PathBuf;

use anyhow::Result;
use plantmesh_core::diagnostic::printable;

use crate::admin::client::Target;
use crate::admin::life::{DutyChange, DutyReply};
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The node, as `plantmesh status` names it
    name: String,

    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct ForcibleArgs {
    /// Go ahead even if its cell's streams stop for want of another node
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    node: Args,
}

pub fn drain(args: ForcibleArgs, dir: Option<PathBuf>, json: bool) -> Result<()> {
    run(DutyChange::Drain, args.node, args.force, dir, json)
}

pub fn resume(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    run(DutyChange::Resume, args, false, dir, json)
}

pub fn remove(args: ForcibleArgs, dir: Option<PathBuf>, json: bool) -> Result<()> {
    run(DutyChange::Remove, args.node, args.force, dir, json)
}

fn run(
    change: DutyChange,
    args: Args,
    force: bool,
    dir: Option<PathBuf>,
    json: bool,
) -> Result<()> {
    let client = args.target.client(dir)?;
    let spinner = terminal::spinner("Waiting for the mesh");
    let reply = client.change_duty(&args.name, change, force)?;
    drop(spinner);
    reply.warnings.iter().for_each(|warning| terminal::warn(warning));
    if json { terminal::print_json(&reply) } else { terminal::print(describe(change, &reply)) }
}

fn describe(change: DutyChange, reply: &DutyReply) -> String {
    let name = printable(&reply.node);
    match change {
        DutyChange::Drain => format!(
            "Node {name} is in maintenance, and publishes nothing. End that with `plantmesh \
             resume {name}`."
        ),
        DutyChange::Resume => format!("Node {name} is back in service."),
        DutyChange::Remove => format!(
            "Node {name} is removed from the mesh: it stops, and cannot start again. To use its PC \
             again, join from an empty data directory."
        ),
    }
}
