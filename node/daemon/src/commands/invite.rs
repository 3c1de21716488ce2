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

    /// How many tokens to print, one to a line; each admits one PC
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=10))]
    count: Option<u8>,

    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let client = args.target.client(dir)?;
    let replies = (0..args.count.unwrap_or(1)).map(|_| client.invite(args.valid_for));
    let replies = replies.collect::<Result<Vec<_>>>()?;
    match args.count {
        None if json => terminal::print_json(&replies[0]),
        Some(_) if json => terminal::print_json(&replies),
        _ => replies.iter().try_for_each(|reply| terminal::print(printable(&reply.token))),
    }
}
