//! `plantmesh audit`: who did what.

use std::path::PathBuf;

use anyhow::Result;
use plantmesh_core::audit::Event;
use plantmesh_core::diagnostic::{is_hidden, printable};

use crate::admin::audit::parse_time;
use crate::admin::client::Target;
use crate::terminal;

const TABLE_EVENTS_DEFAULT: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Only what this user or token did
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,

    /// Only what this node recorded
    #[arg(long, value_name = "NAME")]
    node: Option<String>,

    /// Only this action, such as kv-put, or all that begin with this word, such as kv
    #[arg(long)]
    action: Option<String>,

    /// Only from this time on: 2h (ago), 2027-01-31, "2027-01-31 14:30" (UTC), or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = checked_time)]
    since: Option<String>,

    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = checked_time)]
    until: Option<String>,

    /// Only events with this in their actor, action or detail
    #[arg(long)]
    text: Option<String>,

    /// Only the newest N [default: 100 in the table, otherwise all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,

    /// Print CSV for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,

    #[command(flatten)]
    target: Target,
}

/// Left as text, so that "ago" counts on the node's clock.
fn checked_time(text: &str) -> Result<String, String> {
    parse_time(text).map(|_| text.to_owned())
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let Args { actor, node, action, since, until, text, limit, csv, target } = args;
    let conditions = [
        ("actor", actor),
        ("node", node),
        ("action", action),
        ("since", since),
        ("until", until),
        ("text", text),
    ];
    let conditions: Vec<_> = conditions.into_iter().filter_map(|(k, v)| Some((k, v?))).collect();
    let default_limit = if json || csv { usize::MAX } else { TABLE_EVENTS_DEFAULT };
    let spinner = terminal::spinner("Reading the audit log");
    let events =
        target.client(dir)?.audit(&conditions, limit.map_or(default_limit, |n| n as usize))?;
    drop(spinner);
    if json {
        return terminal::print_json(&events);
    } else if csv {
        return terminal::print(as_csv(&events)?.trim_end_matches('\n'));
    } else if events.is_empty() {
        return terminal::print("No event matches.");
    }
    let rows = events.iter().map(|Event { time, actor, node, action, detail, .. }| {
        [time, node, actor, action, detail].map(|text| printable(text))
    });
    terminal::print(terminal::table(["TIME", "NODE", "ACTOR", "ACTION", "DETAIL"], rows))?;
    if limit.is_none() && events.len() == default_limit {
        terminal::note(format_args!("These are the newest {default_limit}; --limit shows more."));
    }
    Ok(())
}

fn as_csv(events: &[Event]) -> Result<String> {
    // Without this mark Excel takes the file for the PC's code page.
    let start = "\u{feff}".as_bytes().to_vec();
    let mut csv = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(start);
    csv.write_record(["id", "time", "actor", "node", "action", "detail"])?;
    for Event { id, time, actor, node, action, detail } in events {
        csv.write_record([id, time, actor, node, action, detail].map(|text| inert(text)))?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

/// The text with an apostrophe wherever a spreadsheet could see the start of a formula. One that
/// is set to split at semicolons or tabs starts a cell there too, and at each line break.
fn inert(text: &str) -> String {
    let (mut cell, mut may_start_cell) = (String::with_capacity(text.len()), true);
    for c in text.chars() {
        if may_start_cell && "=+-@＝＋－＠".contains(c) {
            cell.push('\'');
        }
        let is_separator = ";\t\r\n".contains(c);
        may_start_cell = is_separator || may_start_cell && (c.is_whitespace() || c == '"');
        cell.push(if is_hidden(c) && !is_separator { char::REPLACEMENT_CHARACTER } else { c });
    }
    cell
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_starts_a_formula_whatever_the_separator() {
        assert_eq!(inert("=1+1"), "'=1+1");
        assert_eq!(inert(" @SUM(A1)"), " '@SUM(A1)");
        assert_eq!(inert("a;\"+1\r\n-2\t=3"), "a;\"'+1\r\n'-2\t'=3");
        assert_eq!(inert("kv-put a=b, Öl\u{1b}"), "kv-put a=b, Öl\u{fffd}");
    }
}
