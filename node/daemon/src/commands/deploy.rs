//! `plantmesh deploy`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use console::style;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::report::{DeploymentReport, Outcome, Progress, SourceTrouble, SourcesReport};
use serde::Serialize;

use super::validate;
use crate::admin::DEADLINE_DEFAULT;
use crate::admin::client::{Client, Target};
use crate::durations;
use crate::terminal::{self, counted, short_revision};

const POLL_INTERVAL: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
pub struct Args {
    /// The plant file
    file: PathBuf,

    #[command(flatten)]
    options: Options,
}

/// The flags of every command that starts a deployment.
#[derive(clap::Args)]
pub struct Options {
    /// How long the nodes have to apply it
    #[arg(long, value_name = "DURATION", default_value = DEADLINE_DEFAULT)]
    #[arg(value_parser = durations::parse)]
    pub deadline: Duration,

    /// How long to wait after the outcome for the nodes' first attempts to read their PLCs
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = durations::parse)]
    pub source_wait: Duration,

    /// Who to record as the author [default: the token's name, or USER@HOST]
    #[arg(long)]
    pub author: Option<String>,

    #[command(flatten)]
    pub target: Target,
}

pub fn run(Args { file, options }: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let artifact = validate::compose_file(&file)?;
    let client = options.target.client(dir)?;
    let started = client.deploy(&artifact, options.author.as_deref(), options.deadline)?;
    show(&client, started, options.source_wait, json)
}

/// Shows a deployment's progress until it ends, then its outcome and what the PLCs lack.
pub fn show(
    client: &Client,
    started: DeploymentReport,
    source_wait: Duration,
    json: bool,
) -> Result<()> {
    if started.outcome != Outcome::NoChanges {
        terminal::note(format_args!(
            "Deploying revision {} to {}, as deployment {}",
            short_revision(&started.revision),
            counted(started.nodes.len(), "node"),
            printable(&started.id)
        ));
    }
    let spinner = terminal::spinner("");
    let report = follow(client, started, |before, now| {
        spinner.suspend(|| show_changes(before, now));
        spinner.set_message(format!("Waiting for {}", printable(&names(now, Progress::Applying))));
    })?;
    spinner.set_message("Waiting for the PLCs");
    let sources = await_sources(client, &report, source_wait);
    drop(spinner);

    // The outcome stands, whatever becomes of this question.
    let sources = sources.map(|found| found.sources).unwrap_or_else(|error| {
        terminal::warn(&format!("What the PLCs delivered is not known: {error:#}."));
        Vec::new()
    });
    sources.iter().flat_map(|source| &source.warnings).for_each(|text| terminal::warn(text));
    if json {
        terminal::print_json(&Shown { report: &report, sources: &sources })?;
    }
    let success = verdict(&report)?;
    match sources.len() {
        _ if json => Ok(()),
        0 => terminal::print(success),
        count => terminal::print(format_args!(
            "{success}\n{} {} not fully read: {}.",
            style(counted(count, "source")).yellow().bold(),
            if count == 1 { "is" } else { "are" },
            printable(&Vec::from_iter(sources.iter().map(|source| &*source.name)).join(", "))
        )),
    }
}

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    report: &'a DeploymentReport,
    sources: &'a [SourceTrouble],
}

fn await_sources(
    client: &Client,
    report: &DeploymentReport,
    patience: Duration,
) -> Result<SourcesReport> {
    if matches!(report.outcome, Outcome::PartiallyFailed | Outcome::Superseded) {
        return Ok(SourcesReport::default());
    }
    let started = Instant::now();
    loop {
        let found = client.deployment_sources(&report.id)?;
        if found.is_complete || started.elapsed() >= patience {
            return Ok(found);
        }
        // A PLC with many tags takes seconds, and each answer may list them all.
        std::thread::sleep((started.elapsed() / 20).max(POLL_INTERVAL));
    }
}

/// Waits for the outcome, and shows `observe` each report beside the one before it.
pub fn follow(
    client: &Client,
    mut report: DeploymentReport,
    mut observe: impl FnMut(Option<&DeploymentReport>, &DeploymentReport),
) -> Result<DeploymentReport> {
    observe(None, &report);
    while report.outcome == Outcome::Applying {
        std::thread::sleep(POLL_INTERVAL);
        let next = client.deployment(&report.id).with_context(|| {
            format!(
                "lost sight of deployment {}, which may still go on (`plantmesh status` on any \
                 node shows what each runs)",
                report.id
            )
        })?;
        observe(Some(&report), &next);
        report = next;
    }
    Ok(report)
}

fn show_changes(before: Option<&DeploymentReport>, now: &DeploymentReport) {
    for warning in &now.warnings {
        if before.is_none_or(|before| !before.warnings.contains(warning)) {
            terminal::warn(warning);
        }
    }
    if now.outcome == Outcome::NoChanges {
        return;
    }
    for (node, progress) in &now.nodes {
        let reason = now.reasons.get(node);
        let unchanged = before.is_some_and(|before| {
            before.nodes.get(node) == Some(progress) && before.reasons.get(node) == reason
        });
        let word = match progress {
            _ if unchanged => continue,
            Progress::Applying if reason.is_none() => continue,
            Progress::Applying => style("waiting").yellow(),
            Progress::Applied => style("applied").green(),
            Progress::Failed => style("failed").red().bold(),
        };
        let reason = reason.map(|reason| format!(": {}", printable(reason))).unwrap_or_default();
        terminal::note(format_args!("  {} {}{reason}", printable(node), word.for_stderr()));
    }
}

/// The closing sentence of a deployment that succeeded, or the error of one that did not.
pub fn verdict(report: &DeploymentReport) -> Result<String> {
    let revision = short_revision(&report.revision);
    match report.outcome {
        Outcome::Sealed => {
            Ok(format!("{}: every node runs revision {revision}.", style("Sealed").green().bold()))
        }
        Outcome::NoChanges => Ok(format!("No changes: revision {revision} is already deployed.")),
        Outcome::PartiallyFailed => {
            let reasons =
                report.reasons.iter().map(|(node, reason)| format!("\n  {node}: {reason}"));
            bail!(
                "the deployment partially failed: revision {revision} was refused by {}, where \
                 the last good revision keeps running; remove the cause and deploy again{}",
                names(report, Progress::Failed),
                reasons.collect::<String>()
            )
        }
        Outcome::TimedOut | Outcome::Applying => bail!(
            "the deployment timed out waiting for {}; a node that is down applies revision \
             {revision} when it returns, and `plantmesh status` shows what each runs",
            names(report, Progress::Applying)
        ),
        Outcome::Superseded => bail!(
            "the deployment was superseded by a newer one; see what runs with `plantmesh \
             status`, and deploy again if this file should win"
        ),
    }
}

pub fn names(report: &DeploymentReport, wanted: Progress) -> String {
    let nodes = report.nodes.iter().filter(|(_, progress)| **progress == wanted);
    nodes.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
}
