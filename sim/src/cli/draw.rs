//! `plantmesh-sim draw`

use std::process::ExitCode;

use anyhow::Result;
use plantmesh_sim::{draw, scenario};

use super::options::{DEFAULT_SEED, node_count};
use super::screen;

#[derive(clap::Args)]
pub struct Args {
    /// The seed that draws it
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SEED)]
    seed: u64,
    /// Start with this many nodes [default: drawn from the seed]
    #[arg(long, value_name = "N", value_parser = node_count())]
    nodes: Option<usize>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    screen::print(scenario::write(&draw(args.seed, args.nodes)).trim_end())?;
    Ok(ExitCode::SUCCESS)
}
