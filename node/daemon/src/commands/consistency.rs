//! `plantmesh consistency`.

use std::path::PathBuf;

use anyhow::Result;
use plantmesh_core::diagnostic::printable;
use plantmesh_mesh::store::STRONG_PREFIX;

use super::kv::{cell, tell_fate};
use crate::admin::client::Target;
use crate::admin::store::{ConflictReport, ConsistencyReport, ModeName, SwitchRequest};
use crate::terminal;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").multiple(true))]
pub struct Args {
    /// The mode to switch to; the strong prefixes stay
    #[arg(group = "change", ignore_case = true)]
    mode: Option<ModeName>,

    /// Make the keys that begin with this strong in either mode
    #[arg(long, value_name = "PREFIX", group = "change")]
    strong_prefix: Vec<String>,

    /// Undo a --strong-prefix
    #[arg(long, value_name = "PREFIX", group = "change")]
    drop_prefix: Vec<String>,

    /// Go ahead without members that do not answer; their writes are applied or reported later
    #[arg(long, requires = "change")]
    force: bool,

    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let Args { mode, strong_prefix: strong_prefixes, drop_prefix: drop_prefixes, force, target } =
        args;
    let client = target.client(dir)?;
    let report = if mode.is_none() && strong_prefixes.is_empty() && drop_prefixes.is_empty() {
        client.consistency()?
    } else {
        let spinner = terminal::spinner("Switching");
        let result = client.switch(&SwitchRequest { mode, strong_prefixes, drop_prefixes, force });
        drop(spinner);
        tell_fate(result, json)?
    };
    if json { terminal::print_json(&report) } else { terminal::print(describe(&report)) }
}

fn describe(report: &ConsistencyReport) -> String {
    let names = |names: &[String]| printable(&names.join(", "));
    let prefixes = |named: &[String]| names(&[&[STRONG_PREFIX.to_owned()], named].concat());
    let mut lines = vec![
        format!("Mode: {}", report.mode),
        format!("Strong prefixes: {}", prefixes(&report.strong_prefixes)),
    ];
    if let Some(switch) = &report.switch {
        lines.push(format!(
            "Switching to {} with prefixes {}; waiting for {}",
            switch.mode,
            prefixes(&switch.strong_prefixes),
            names(&switch.awaited)
        ));
    }
    if !report.stragglers.is_empty() {
        lines.push(format!(
            "Stragglers: {} (missed a forced switch; their writes are applied or reported here \
             on their return)",
            names(&report.stragglers)
        ));
    }
    if !report.conflicts.is_empty() {
        let row = |ConflictReport { node, write }: &ConflictReport| {
            [printable(node), printable(&write.key), cell(&write.value)]
        };
        lines.push(
            "\nConflicts: these writes missed a forced switch, and their keys have been written \
             since. To keep one, put it again."
                .into(),
        );
        lines.push(terminal::table(["NODE", "KEY", "VALUE"], report.conflicts.iter().map(row)));
    }
    lines.join("\n")
}
