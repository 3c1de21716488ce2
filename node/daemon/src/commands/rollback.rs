//! `plantmesh rollback`.

use std::path::PathBuf;

use anyhow::Result;

use super::deploy::{self, Options};

#[derive(clap::Args)]
pub struct Args {
    /// The deployment whose revision to deploy again, or the number that its id starts with
    /// [default: the last sealed one of another revision]
    id: Option<String>,

    #[command(flatten)]
    options: Options,
}

pub fn run(Args { id, options }: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let client = options.target.client(dir)?;
    let started = client.roll_back(id.as_deref(), options.author.as_deref(), options.deadline)?;
    deploy::show(&client, started, options.source_wait, json)
}
