//! Output for people: results on standard output, everything else on standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use console::{Alignment, measure_text_width, pad_str, style};
use indicatif::ProgressBar;
use plantmesh_core::diagnostic::printable;
use serde::Serialize;

/// Prints a line of the result. A reader that has seen enough, such as `head`, is no error.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints a line of a stream, and returns whether anyone still reads.
pub fn print_line(mut line: Vec<u8>) -> Result<bool> {
    line.push(b'\n');
    match io::stdout().write_all(&line) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// Prints progress or advice.
pub fn note(line: impl Display) {
    // There is nowhere left to report that standard error is closed.
    let _ = writeln!(io::stderr(), "{line}");
}

pub fn warn(message: &str) {
    note(format_args!("{} {}", style("warning:").for_stderr().yellow().bold(), printable(message)));
}

pub fn error(error: &anyhow::Error) {
    let lines: Vec<_> = format!("{error:#}").lines().map(printable).collect();
    note(format_args!("{} {}", style("error:").for_stderr().red().bold(), lines.join("\n")));
}

/// Whether a person can be asked something.
pub fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Anything but yes is no.
pub fn confirm(question: &str) -> Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Shows on a terminal that something slow is under way, until it is dropped.
pub fn spinner(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(message);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// The start of a revision: enough to tell it from others by eye.
pub fn short_revision(revision: &str) -> String {
    printable(revision).chars().take(12).collect()
}

/// `1 tag`, `2 tags`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Aligns cells, which may be coloured, under their headings.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let headings = headings.map(|heading| style(heading).bold().to_string());
    let rows: Vec<_> = std::iter::once(headings).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(widths);
        let padded = cells.map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_does_not_shift_columns() {
        let coloured = style("a").red().force_styling(true).to_string();
        let text = table(["NODE", "STATE"], [[coloured, "dead".into()]]);
        assert_eq!(console::strip_ansi_codes(&text), "NODE  STATE\na     dead");
    }
}
