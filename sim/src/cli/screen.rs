//! Results go to standard output, and all else to standard error.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use plantmesh_core::diagnostic::printable;

/// Between two lines of progress, where there is no terminal for a bar.
const LINE_PACE: Duration = Duration::from_secs(10);

/// A reader that has gone away, as `head` does, is no error.
pub fn print(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A command that a shell would pass on to `run` as these arguments.
pub fn run_command(arguments: &[OsString]) -> String {
    let program = std::env::args_os().next().unwrap_or_else(|| "plantmesh-sim".into());
    let is_plain = |c: char| c.is_alphanumeric() || "-_./".contains(c);
    let words = [&[program, "run".into()], arguments].concat().into_iter().map(|word| {
        let word = printable(&word.to_string_lossy());
        if word.chars().all(is_plain) { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
    });
    words.collect::<Vec<_>>().join(" ")
}

/// Shows only on a terminal, and until it is dropped.
pub fn spinner(message: String) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_style(style("{spinner} {msg}, {elapsed}"));
    spinner.set_message(message);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// A bar on a terminal, and a line now and then elsewhere.
pub struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub fn new(runs: u64) -> Progress {
        let template = "{bar:30} {pos} of {len} runs, {msg}, {eta} left";
        let bar = ProgressBar::new(runs).with_style(style(template)).with_message("0 failures");
        bar.enable_steady_tick(Duration::from_millis(250));
        Progress { bar, last_line: Instant::now() }
    }

    pub fn advance(&mut self, failures: usize) {
        let (bar, failures) = (&self.bar, counted(failures, "failure"));
        bar.inc(1);
        if !io::stderr().is_terminal() && self.last_line.elapsed() >= LINE_PACE {
            self.last_line = Instant::now();
            let runs = bar.length().unwrap_or_default();
            note(format_args!("{} of {runs} runs, {failures}", bar.position()));
        }
        bar.set_message(failures);
    }

    pub fn note(&self, text: impl Display) {
        self.bar.suspend(|| note(text));
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}
