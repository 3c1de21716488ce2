//! `plantmesh-sim model`

use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use plantmesh_sim::model_check::{Exploration, Scope, explore};
use serde::Serialize;

use super::options::PlantBug;
use super::screen;

#[derive(clap::Args)]
pub struct Args {
    /// Explore only this scope
    #[arg(long, value_name = "NAME", value_parser = scope_names())]
    scope: Option<String>,
    /// Use larger bounds, which takes minutes
    #[arg(long)]
    deep: bool,
    /// Use this many threads [default: one per core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    threads: Option<u8>,
    #[command(flatten)]
    bug: PlantBug,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Outcome {
    verdict: Verdict,
    states: usize,
    wall_s: f64,
    scopes: Vec<Exploration>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Safe,
    Counterexample,
    /// A protocol that never lets anyone act would be safe too.
    Inconclusive,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    args.bug.plant();
    let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let threads = args.threads.map_or_else(cores, usize::from);
    let is_chosen = |scope: &Scope| args.scope.as_ref().is_none_or(|name| name == scope.name);
    let scopes: Vec<Scope> = Scope::all(args.deep).into_iter().filter(is_chosen).collect();
    ensure!(!scopes.is_empty(), "that scope is one of the larger ones: add `--deep`");
    let mut outcome = Outcome { verdict: Verdict::Safe, states: 0, wall_s: 0.0, scopes: vec![] };
    for scope in scopes {
        let spinner = screen::spinner(format!("Exploring {}", scope.name));
        let exploration = explore(scope, threads);
        drop(spinner);
        if !args.json {
            screen::print(describe(&exploration))?;
        }
        if exploration.counterexample.is_some() {
            outcome.verdict = Verdict::Counterexample;
        } else if !exploration.unreached.is_empty() {
            outcome.verdict = Verdict::Inconclusive;
        }
        outcome.states += exploration.states;
        outcome.wall_s += exploration.wall_s;
        outcome.scopes.push(exploration);
        if outcome.verdict == Verdict::Counterexample {
            break;
        }
    }
    screen::print(if args.json { serde_json::to_string(&outcome)? } else { conclude(&outcome) })?;
    Ok(if outcome.verdict == Verdict::Safe { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(exploration: &Exploration) -> String {
    let Exploration { scope, states, wall_s, reached, unreached, counterexample } = exploration;
    let mut lines = vec![format!("{}: {states} states in {wall_s:.1} s", scope.name)];
    if let Some(counterexample) = counterexample {
        lines.push(format!("broken: {}", counterexample.property));
        lines.extend(counterexample.story.iter().cloned());
    } else {
        lines.extend(reached.iter().map(|situation| format!("reached {situation}")));
        lines.extend(unreached.iter().map(|situation| format!("never reached {situation}")));
    }
    lines.join("\n  ")
}

fn conclude(Outcome { verdict, states, wall_s, .. }: &Outcome) -> String {
    let verdict = match verdict {
        Verdict::Safe => "Safe: no counterexample",
        Verdict::Counterexample => "Not safe: a counterexample",
        Verdict::Inconclusive => "Inconclusive: a situation was never reached",
    };
    format!("{verdict} in {states} states, {wall_s:.1} s")
}

fn scope_names() -> PossibleValuesParser {
    Scope::all(true).iter().map(|scope| scope.name).into()
}
