//! `plantmesh draft`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use console::{style, truncate_str};
use plantmesh_core::diagnostic::{printable, quoted};
use plantmesh_core::draft::{Conflict, DraftChange, DraftReport, Side, Value};

use super::{deploy, diff, validate};
use crate::admin::client::Target;
use crate::terminal::{self, counted, short_revision};

const VALUE_COLUMNS_MAX: usize = 60;
/// For the edits, and for the errors.
const LINES_MAX: usize = 50;

const EXAMPLES: &str = r#"Examples:
  plantmesh draft set source/press/sampling 100ms
  plantmesh draft set source/press/tags/Count '{ node = "ns=2;s=Count" }'
  plantmesh draft remove publisher/live/group/slow
  plantmesh draft diff
  plantmesh draft deploy"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the edits, conflicts and errors (the default)
    Show,
    /// Print an entry's value
    Get { path: String },
    /// Set an entry, replacing all that is inside it
    Set {
        /// Such as source/press/sampling
        path: String,
        /// As in a plant file; text needs no quotes
        #[arg(allow_negative_numbers = true)]
        value: String,
    },
    /// Take an entry out of the plant
    Remove { path: String },
    /// Take back the edits to an entry and inside it
    Revert { path: String },
    /// Make the draft equal to a plant file, in place of all its edits
    Load { file: PathBuf },
    /// Show what deploying the draft would change
    Diff {
        /// List every change, however many there are
        #[arg(long)]
        all: bool,
    },
    /// Print the draft as a plant file
    Export,
    /// Take back all edits, everyone's
    Discard,
    /// Roll the draft out to all nodes, and wait for the outcome
    Deploy {
        /// Refuse unless the draft's revision starts with this, as when you looked at it
        #[arg(long)]
        revision: Option<String>,

        #[command(flatten)]
        options: deploy::Options,
    },
}

pub fn run(Args { command, target }: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let client = target.client(dir)?;
    let edit = |change, done: String| {
        let edited = client.edit_draft(&change)?;
        if json { terminal::print_json(&edited) } else { terminal::print(printable(&done)) }
    };
    match command.unwrap_or(Command::Show) {
        Command::Show if json => terminal::print_json(&client.draft()?),
        Command::Show => terminal::print(render(&client.draft()?)),
        Command::Get { path } if json => terminal::print_json(&client.draft_entry(&path)?),
        Command::Get { path } => terminal::print(one_line(&client.draft_entry(&path)?)),
        Command::Set { path, value } => {
            let value = parse_value(&value)?;
            let done = format!("In the draft, {path} is {}.", shown(Some(&value)));
            edit(DraftChange::Set(path, value), done)
        }
        Command::Remove { path } => {
            edit(DraftChange::Remove(path.clone()), format!("In the draft, {path} is removed."))
        }
        Command::Revert { path } => {
            edit(DraftChange::Revert(path.clone()), format!("Took back the edits to {path}."))
        }
        Command::Load { file } => {
            let done = format!("Loaded {} into the draft.", file.display());
            edit(DraftChange::Load(validate::compose_file(&file)?), done)
        }
        Command::Discard => edit(DraftChange::Discard, "Discarded the draft's edits.".into()),
        Command::Diff { all } => diff::print(&client.diff_draft()?, all, json),
        Command::Export if json => terminal::print_json(&client.export_draft()?),
        Command::Export => terminal::print(client.export_draft()?.plant.trim_end()),
        Command::Deploy { revision, options } => {
            let author = options.author.as_deref();
            let started = client.deploy_draft(revision.as_deref(), author, options.deadline)?;
            deploy::show(&client, started, options.source_wait, json)
        }
    }
}

/// A shell takes quotes away, so what does not start like TOML is text.
fn parse_value(text: &str) -> Result<Value> {
    match text.trim().parse() {
        Ok(Value::Datetime(_) | Value::Float(_)) => Ok(text.into()),
        Ok(value) => Ok(value),
        Err(error) if text.trim().starts_with(['{', '[', '"', '\'']) => bail!(
            "the value {} is not TOML: {}; put text inside it in double quotes and all of it in \
             single ones, as in '{{ node = \"ns=2;s=Count\" }}'",
            quoted(text),
            error.message().trim_end()
        ),
        Err(_) => Ok(text.into()),
    }
}

fn render(DraftReport { base, revision, edits, conflicts, invalid }: &DraftReport) -> String {
    let base = base.as_deref().map(|base| format!("revision {}", short_revision(base)));
    let base = base.unwrap_or("an empty plant".to_owned());
    if edits.is_empty() && conflicts.is_empty() {
        return format!("The draft has no edits over {base}. `plantmesh draft --help` shows how.");
    }
    let more = |count: usize| format!("and {count} more; --json lists them");
    let mut lines = Vec::new();
    if !edits.is_empty() {
        let rows = edits.iter().take(LINES_MAX).map(|edit| {
            let by = printable(&format!("{} on {}", edit.author, edit.node));
            [printable(&edit.path), shown(edit.value.as_ref()), shown(edit.was.as_ref()), by]
        });
        lines.push(format!("{} over {base}:", counted(edits.len(), "edit")));
        lines.push(terminal::table(["ENTRY", "VALUE", "WAS", "BY"], rows));
        lines.extend(edits.len().checked_sub(LINES_MAX).filter(|n| *n > 0).map(more));
        lines.push(String::new());
    }
    lines.extend(conflicts.iter().map(describe));
    let errors = invalid.errors.iter().take(LINES_MAX);
    lines.extend(errors.map(|error| format!("{} {error}", style("error:").red().bold())));
    lines.extend(invalid.errors.len().checked_sub(LINES_MAX).filter(|n| *n > 0).map(more));
    lines.push(match revision {
        Some(revision) => {
            format!("`plantmesh draft deploy` rolls out revision {}.", short_revision(revision))
        }
        None if conflicts.is_empty() => format!(
            "The draft cannot be deployed with {}.",
            counted(invalid.errors.len() + invalid.omitted, "error")
        ),
        None => format!(
            "The draft cannot be deployed with {}. Settle each with `plantmesh draft set`, \
             `remove` or `revert`.",
            counted(conflicts.len(), "conflict")
        ),
    });
    lines.join("\n")
}

fn describe(conflict: &Conflict) -> String {
    let side = |Side { path, value, author, node, deployment }: &Side| {
        let who = match (node, deployment) {
            (Some(node), _) => format!("{author} on {node}"),
            (None, Some(id)) => format!("deployment {id} by {author}"),
            (None, None) => "the empty plant".to_owned(),
        };
        let entry = if *path == conflict.path { String::new() } else { format!("{path} is ") };
        format!("  {}\n", printable(&format!("{who}: {entry}{}", shown(value.as_ref()))))
    };
    let sides: String = conflict.sides.iter().map(side).collect();
    format!("{} {}\n{sides}", style("Conflict:").red().bold(), printable(&conflict.path))
}

fn shown(value: Option<&Value>) -> String {
    let text = value.map_or("absent".to_owned(), one_line);
    truncate_str(&text, VALUE_COLUMNS_MAX, "…").into_owned()
}

fn one_line(value: &Value) -> String {
    printable(&value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_needs_no_quotes() {
        for text in ["100ms", "opc.tcp://plc:4840", "ns=2;s=A", "2027-01-02", "1.10", "inf"] {
            assert_eq!(parse_value(text).unwrap(), text.into());
        }
        assert_eq!(parse_value("7").unwrap(), 7.into());
        assert_eq!(parse_value("\"7\"").unwrap(), "7".into());
        assert!(parse_value("[press/*]").is_err());
    }
}
