//! `plantmesh deployments`.

use std::path::PathBuf;

use anyhow::Result;
use console::style;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::report::{DeploymentReport, Outcome, Progress};

use super::deploy::names;
use crate::admin::client::Target;
use crate::terminal::{self, short_revision};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let history = args.target.client(dir)?.deployments()?;
    if json {
        return terminal::print_json(&history);
    }
    if history.is_empty() {
        return terminal::print("Nothing is deployed yet; start with `plantmesh deploy FILE`.");
    }
    let headings = ["ID", "TIME", "AUTHOR", "REVISION", "OUTCOME", "NODES"];
    terminal::print(terminal::table(headings, history.iter().map(row)))
}

fn row(report: &DeploymentReport) -> [String; 6] {
    let outcome = match report.outcome {
        Outcome::Sealed | Outcome::NoChanges => style(report.outcome).green(),
        Outcome::PartiallyFailed | Outcome::TimedOut => style(report.outcome).red(),
        Outcome::Applying | Outcome::Superseded => style(report.outcome).yellow(),
    };
    let states = [
        (Progress::Applied, "applied by"),
        (Progress::Failed, "refused by"),
        (Progress::Applying, "not applied by"),
    ];
    let nodes = states.into_iter().filter_map(|(progress, words)| {
        Some(names(report, progress)).filter(|n| !n.is_empty()).map(|n| format!("{words} {n}"))
    });
    [
        printable(&report.id),
        printable(&report.time),
        printable(&report.author),
        short_revision(&report.revision),
        outcome.to_string(),
        printable(&Vec::from_iter(nodes).join("; ")),
    ]
}
