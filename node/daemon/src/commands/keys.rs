//! `plantmesh keys`.

use std::path::PathBuf;

use anyhow::Result;
use plantmesh_core::diagnostic::printable;

use super::kv::tell_fate;
use super::secret;
use crate::admin::client::Target;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a new key, encrypt every secret with it, and drop the old one
    Rotate,
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let client = args.target.client(dir)?;
    let ring = match args.action {
        None => client.key_ring()?,
        Some(Action::Rotate) => tell_fate(client.rotate_keys(), json)?,
    };
    if json {
        return terminal::print_json(&ring);
    }
    terminal::print(format_args!(
        "Key {}, held by {}\n\n{}",
        ring.key_id,
        printable(&ring.holders.join(", ")),
        secret::table(&ring.secrets)
    ))
}
