//! `plantmesh diff`, and how a diff is shown to people.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use console::style;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::plant::{Action, Change, Diff, Disturbance, Effect, Part};
use plantmesh_core::report::DiffReport;
use toml::Value;

use super::validate;
use crate::admin::client::Target;
use crate::terminal::{self, counted, short_revision};

/// For each kind of part and each action, and for what is disturbed.
const LINES_MAX: usize = 20;
const LIST_ITEMS_MAX: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// The plant file
    file: PathBuf,

    /// List every change, however many there are
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let artifact = validate::compose_file(&args.file)?;
    print(&args.target.client(dir)?.diff(&artifact)?, args.all, json)
}

/// Prints the report, and its warnings on standard error.
pub fn print(report: &DiffReport, all: bool, json: bool) -> Result<()> {
    report.warnings.iter().for_each(|warning| terminal::warn(warning));
    if json {
        return terminal::print_json(report);
    }
    let to = short_revision(&report.to);
    let heading = match report.from.as_deref() {
        Some(from) if from == report.to => {
            return terminal::print(format_args!("No changes: the mesh's revision is {to}."));
        }
        Some(from) => format!("From revision {} to {to}:", short_revision(from)),
        None => format!("Nothing is deployed yet. Revision {to} brings:"),
    };
    terminal::print(format_args!("{heading}\n{}", render(&report.diff, all)))
}

/// The changes, their totals and what they disturb. Long lists are cut short, unless `all` is set.
pub fn render(diff: &Diff, all: bool) -> String {
    let (lines_max, items_max) =
        if all { (usize::MAX, usize::MAX) } else { (LINES_MAX, LIST_ITEMS_MAX) };
    let (mut lines, mut totals) = (Vec::new(), BTreeMap::new());
    for change in &diff.changes {
        let total: &mut usize = totals.entry((change.kind, change.action)).or_default();
        *total += 1;
        if *total <= lines_max {
            lines.push(describe(change, items_max));
        }
    }
    lines.push(String::new());
    lines.extend(totals.into_iter().map(|((kind, action), total)| {
        let verb = match action {
            Action::Added => "added",
            Action::Removed => "removed",
            Action::Changed => "changed",
        };
        let cut = format!(" ({lines_max} are shown; --all or --json lists them all)");
        let cut = if total > lines_max { &cut } else { "" };
        format!("{} {verb}{cut}", counted(total, noun(kind)))
    }));

    lines.push(match diff.disturbed.len() {
        0 => "\nNothing that runs is disturbed.".to_owned(),
        _ => format!("\n{}", style("Disturbed:").bold()),
    });
    for kind in [Part::Source, Part::Group, Part::ReaderGroup, Part::SecurityGroup] {
        let mut disturbed = diff.disturbed.iter().filter(|disturbed| disturbed.kind == kind);
        lines.extend(disturbed.by_ref().take(lines_max).map(explain));
        lines.extend(Some(disturbed.count()).filter(|n| *n > 0).map(|n| format!("  and {n} more")));
    }
    lines.join("\n")
}

fn noun(kind: Part) -> &'static str {
    match kind {
        Part::Source => "source",
        Part::Tag => "tag",
        Part::Publisher => "publisher",
        Part::Group => "group",
        Part::Writer => "writer",
        Part::Subscriber => "subscriber",
        Part::ReaderGroup => "reader group",
        Part::Reader => "reader",
        Part::SecurityGroup => "security group",
    }
}

fn describe(Change { action, kind, name, old, new }: &Change, items_max: usize) -> String {
    let show = |value: Option<&Value>| match value {
        Some(Value::Array(items)) => listed(items.iter().filter_map(Value::as_str), items_max),
        Some(Value::String(text)) => text.clone(),
        Some(value) => value.to_string(),
        None => "none".to_owned(),
    };
    let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let settings = keys.into_iter().map(|key| match (action, old.get(key), new.get(key)) {
        (Action::Changed, Some(Value::Array(old)), Some(Value::Array(new))) => {
            format!("{key} {}", list_change(old, new, items_max))
        }
        (Action::Changed, old, new) => format!("{key} {} -> {}", show(old), show(new)),
        (_, old, new) => format!("{key} {}", show(old.or(new))),
    });
    let settings = printable(&Vec::from_iter(settings).join(", "));
    let part = |sign| style(format!("{sign} {} {}", noun(*kind), printable(name)));
    let part = match action {
        Action::Added => part('+').green(),
        Action::Removed => part('-').red(),
        Action::Changed => part('~').yellow(),
    };
    format!("  {part}: {settings}")
}

fn list_change(old: &[Value], new: &[Value], items_max: usize) -> String {
    let lists = [old, new].map(|items| items.iter().filter_map(Value::as_str));
    let sets = lists.clone().map(BTreeSet::from_iter);
    let [(kept_old, lost), (kept_new, gained)] = [0, 1].map(|side| {
        lists[side].clone().partition::<Vec<_>, _>(|item| sets[1 - side].contains(item))
    });
    let mut parts = Vec::new();
    for (verb, items) in [("gain", gained), ("lose", lost)] {
        if !items.is_empty() {
            parts.push(format!("{verb} {}", listed(items.into_iter(), items_max)));
        }
    }
    if let Some((was, is)) = kept_old.iter().zip(&kept_new).find(|(was, is)| was != is) {
        parts.push(format!("now has {is} before {was}"));
    }
    format!("({})", parts.join("; "))
}

fn listed<'a>(mut items: impl Iterator<Item = &'a str>, items_max: usize) -> String {
    let shown = Vec::from_iter(items.by_ref().take(items_max)).join(", ");
    match items.count() {
        0 => format!("[{shown}]"),
        more => format!("[{shown} and {more} more]"),
    }
}

fn explain(Disturbance { kind, name, effect }: &Disturbance) -> String {
    let effect = match effect {
        Effect::Stops => "stops",
        Effect::Moves => "moves to the nodes of another cell",
        Effect::Reconnects => "reconnects to its PLC",
        Effect::Changes => "changes; check its subscribers",
        Effect::SourceReconnects => "keeps its form, and switches to its source's new session",
        Effect::ReadsAnew => "changes; its tags may be Bad until the next key frame",
        Effect::NewKeys => "gets new keys; its outside users must fetch them",
    };
    let noun = if *kind == Part::Group { "stream" } else { noun(*kind) };
    format!("  {noun} {} {effect}", printable(name))
}
