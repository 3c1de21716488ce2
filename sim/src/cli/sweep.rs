//! `plantmesh-sim sweep`

use std::ffi::OsString;
use std::fs;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use futures_util::{StreamExt, stream};
use plantmesh_core::diagnostic::printable;
use plantmesh_sim::record::Violation;
use plantmesh_sim::{draw, scenario};

use super::child::{Outcome, Runner};
use super::options::{DEFAULT_SEED, Subject, node_count};
use super::screen::{self, Progress};
use super::shrink::shrink;
use super::summary::describe;
use super::tally::{Failure, Shrunk, Tally};

const SHRUNK_MAX: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// How many seeds to run
    #[arg(long, value_name = "N")]
    seeds: NonZeroU64,
    /// The seed to begin with
    #[arg(long, value_name = "K", default_value_t = DEFAULT_SEED)]
    first_seed: u64,
    /// Start every run with this many nodes [default: drawn from each seed]
    #[arg(long, value_name = "N", value_parser = node_count())]
    nodes: Option<usize>,
    #[command(flatten)]
    subject: Subject,
    /// How many runs at once [default: one for each core]
    #[arg(long, value_name = "J")]
    jobs: Option<NonZeroUsize>,
    /// Stop at this many failures
    #[arg(long, value_name = "N")]
    stop_after: Option<NonZeroUsize>,
    /// A run that takes longer has failed [default: 2m, and more for a large mesh]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    timeout: Option<Duration>,
    /// Do not shrink the first failures to short scenario files
    #[arg(long)]
    no_shrink: bool,
    /// Where the short scenario files go
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let Some(last_seed) = args.first_seed.checked_add(args.seeds.get() - 1) else {
        let message = format!("the last seed is past {}; lower --first-seed\n", u64::MAX);
        clap::Error::raw(ErrorKind::ValueValidation, message).exit();
    };
    // A wrong plant file is one error, not a failure of every run.
    args.subject.prepare()?;
    let jobs = args.jobs.or_else(|| std::thread::available_parallelism().ok());
    let runner =
        Runner { subject: &args.subject, timeout: args.timeout, jobs: jobs.map_or(1, usize::from) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut tally = runtime.block_on(sweep(args, last_seed, &runner))?;

    let broken = tally.failures.iter_mut().filter(|failure| !failure.violations.is_empty());
    for failure in broken.take(if args.no_shrink { 0 } else { SHRUNK_MAX }) {
        let (seed, violation) = (failure.seed, &failure.violations[0]);
        match runtime.block_on(save_shrunk(args, seed, violation, &runner)) {
            Ok(shrunk) => failure.shrunk = Some(shrunk),
            // The sweep's own result is worth more than the file.
            Err(error) => screen::note(printable(&format!("error: {error:#}"))),
        }
    }
    screen::print(if args.json { serde_json::to_string(&tally)? } else { tally.to_string() })?;
    Ok(if tally.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn sweep(args: &Args, last_seed: u64, runner: &Runner<'_>) -> Result<Tally> {
    let (started, mut progress) = (Instant::now(), Progress::new(args.seeds.get()));
    let mut tally = Tally::new(args.first_seed);
    let runs = stream::iter(args.first_seed..=last_seed).map(|seed| async move {
        let scenario = draw(seed, args.nodes);
        (seed, scenario.nodes.len(), runner.run(&scenario).await)
    });
    let mut runs = runs.buffer_unordered(runner.jobs);
    while let Some((seed, nodes, outcome)) = runs.next().await {
        tally.runs += 1;
        *tally.runs_by_nodes.entry(nodes).or_default() += 1;
        let (violations, error) = match outcome? {
            Outcome::Ended(summary) => {
                tally.add(&summary);
                (summary.violations, None)
            }
            Outcome::Crashed(words) => (Vec::new(), Some(format!("the run crashed: {words}"))),
            Outcome::TimedOut(patience) => {
                let patience = humantime::format_duration(patience);
                (Vec::new(), Some(format!("the run took over {patience}; --timeout allows more")))
            }
        };
        if error.is_some() || !violations.is_empty() {
            let replay = replay_command(args, seed);
            let failure = Failure { seed, violations, error, replay, shrunk: None };
            progress.note(&failure);
            tally.failures.push(failure);
        }
        progress.advance(tally.failures.len());
        if args.stop_after.is_some_and(|enough| tally.failures.len() == enough.get()) {
            break;
        }
    }
    tally.failures.sort_by_key(|failure| failure.seed);
    tally.wall_s = started.elapsed().as_secs_f64();
    Ok(tally)
}

fn replay_command(args: &Args, seed: u64) -> String {
    let mut arguments = vec![OsString::from("--seed"), seed.to_string().into()];
    arguments.extend(args.nodes.iter().flat_map(|n| ["--nodes".into(), n.to_string().into()]));
    arguments.extend(args.subject.arguments());
    screen::run_command(&arguments)
}

async fn save_shrunk(
    args: &Args,
    seed: u64,
    violation: &Violation,
    runner: &Runner<'_>,
) -> Result<Shrunk> {
    let path = args.out.join(format!("failure-{seed}.toml"));
    let cannot_write = || format!("cannot write {}; choose another --out", path.display());
    fs::create_dir_all(&args.out).with_context(cannot_write)?;
    screen::note(format_args!("Shrinking seed {seed}"));
    let (scenario, violation) = shrink(draw(seed, args.nodes), violation.clone(), runner).await?;
    let replay =
        screen::run_command(&[vec![path.clone().into()], args.subject.arguments()].concat());
    let text = format!("# {}\n# {replay}\n{}", describe(&violation), scenario::write(&scenario));
    fs::write(&path, text).with_context(cannot_write)?;
    Ok(Shrunk {
        file: path.to_string_lossy().into_owned(),
        events: scenario.events.len(),
        simulated_s: scenario.duration.as_secs_f64(),
        replay,
    })
}

fn timeout(text: &str) -> Result<Duration> {
    // humantime panics on a sum of exactly 2^64 seconds, which takes more text than this.
    anyhow::ensure!(text.len() <= 20, "write it like 90s or 10m");
    Ok(humantime::parse_duration(text)?)
}
