//! `plantmesh-sim run`

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use plantmesh_core::diagnostic::printable;
use plantmesh_sim::scenario::{NODES_MAX, Scenario};
use tracing_subscriber::EnvFilter;

use super::options::{DEFAULT_SEED, Subject, node_count};
use super::summary::Summary;
use super::{files, screen};

#[derive(clap::Args)]
pub struct Args {
    /// A scenario file; without one, the seed draws the faults
    scenario: Option<PathBuf>,
    /// Decides all that is left to chance [default: the scenario's, or 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Start with this many nodes [default: drawn from the seed]
    #[arg(long, value_name = "N", value_parser = node_count(), conflicts_with = "scenario")]
    nodes: Option<usize>,
    #[command(flatten)]
    subject: Subject,
    /// Write the run as one HTML page
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print the nodes' logs, such as `info` or `plantmesh_mesh=debug`
    #[arg(long, value_name = "FILTER", value_parser = log_filter)]
    log: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let plant = args.subject.prepare()?;
    let scenario = match &args.scenario {
        Some(path) => files::scenario(path, plant.as_ref())?,
        None => {
            let cells = plant.as_ref().map_or(1, |plant| plantmesh_sim::cells(plant).len());
            let nodes = args.nodes.or((cells > 1).then(|| (2 * cells).min(NODES_MAX)));
            plantmesh_sim::draw(args.seed.unwrap_or(DEFAULT_SEED), nodes)
        }
    };
    if args.scenario.is_some()
        && plant.is_some()
        && scenario.interval != Scenario::default().interval
    {
        screen::note("note: the plant file's intervals replace the scenario's `interval`");
    }
    let seed = args.seed.or(scenario.seed).unwrap_or(DEFAULT_SEED);
    let spinner = match &args.log {
        Some(filter) => {
            plantmesh_sim::log_to_stderr(filter);
            None
        }
        None => {
            let nodes = screen::counted(scenario.nodes.len(), "node");
            Some(screen::spinner(format!("Simulating {nodes}")))
        }
    };
    let record = plantmesh_sim::run(&scenario, plant, seed)?;
    drop(spinner);

    let summary = Summary::of(&record);
    screen::print(if args.json { serde_json::to_string(&summary)? } else { summary.to_string() })?;
    if let Some(path) = &args.report {
        fs::write(path, plantmesh_sim::report::html(&record))
            .with_context(|| format!("cannot write the report {}", path.display()))?;
        screen::note(format_args!("Wrote {}", printable(&path.to_string_lossy())));
    }
    Ok(if record.violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn log_filter(text: &str) -> Result<String> {
    EnvFilter::try_new(text)?;
    Ok(text.to_owned())
}
