//! `plantmesh invite`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use plantmesh_core::diagnostic::printable;

use crate::admin::VALID_FOR_DEFAULT;
use crate::admin::client::Target;
use crate::{durations, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// How long the token can be used
    #[arg(long, value_name = "DURATION", default_value = VALID_FOR_DEFAULT)]
    #[arg(value_parser = durations::parse)]
    valid_for: Duration,

    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let reply = args.target.client(dir)?.invite(args.valid_for)?;
    if json { terminal::print_json(&reply) } else { terminal::print(printable(&reply.token)) }
}
