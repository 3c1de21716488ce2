//! The `plantmesh-sim` command.

mod cli;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use plantmesh_core::diagnostic::printable;

/// Runs plantmesh's own code on a simulated network, disk and clock, and checks its promises.
#[derive(Parser)]
#[command(name = "plantmesh-sim", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Play one scenario, or the faults that a seed draws
    Run(cli::run::Args),
    /// Play many seeds on all cores, and shrink those that fail
    Sweep(cli::sweep::Args),
    /// Print the scenario that a seed draws
    Draw(cli::draw::Args),
    /// Check the lease protocol in every order of events, within bounds
    Model(cli::model::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(args) => cli::run::run(&args),
        Command::Sweep(args) => cli::sweep::run(&args),
        Command::Draw(args) => cli::draw::run(&args),
        Command::Model(args) => cli::model::run(&args),
    };
    result.unwrap_or_else(|error| {
        cli::screen::note(format_args!("error: {}", printable(&format!("{error:#}"))));
        ExitCode::FAILURE
    })
}
