//! Errors in files that people write: each with its place, its cause and its cure.
//!
//! A reader opens a [`Collector`], walks the document as [`Table`]s, which report what is wrong and
//! let it go on, and ends with [`Collector::finish`].

mod collector;
mod table;
mod text;

use std::fmt::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use collector::{Collector, DIAGNOSTICS_MAX, Place};
pub use table::{Schema, Table, Value};
pub use text::{is_hidden, is_typo_of, nearest, parse_duration, printable, quoted};

/// What is wrong and what to do about it, before its place is known.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {cure}")]
pub struct Problem {
    pub cause: String,
    pub cure: String,
}

impl Problem {
    pub fn new(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { cause: cause.into(), cure: cure.into() }
    }

    /// A setting that plantmesh knows of but cannot honour.
    pub fn unavailable(what: &str, cure: impl Into<String>) -> Self {
        Self::new(format!("{what} is not available in this version"), cure)
    }
}

/// One error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    /// A file that the main file names, spelled as it is there; `None` for the main file itself.
    pub file: Option<String>,
    /// Counts from 1.
    pub line: usize,
    /// Counts characters, from 1.
    pub column: usize,
    pub cause: String,
    pub cure: String,
    /// The text around the place, on one line.
    pub excerpt: String,
    /// The place within `excerpt`. Counts characters, from 1.
    pub excerpt_column: usize,
}

/// Every error of a file, in the order of their places.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostics {
    pub errors: Vec<Diagnostic>,
    /// How many more there were, past [`DIAGNOSTICS_MAX`].
    pub omitted: usize,
}

impl Diagnostics {
    /// Text for a terminal. Other files are shown relative to the folder of `file_name`.
    pub fn render(&self, file_name: &str) -> String {
        let mut out = String::new();
        for error in &self.errors {
            let path = match &error.file {
                Some(file) => Path::new(file_name).with_file_name(file),
                None => file_name.into(),
            };
            let Diagnostic { line, column, excerpt_column, .. } = error;
            let margin = " ".repeat(line.to_string().len());
            let lines = [
                format!("error: {}", error.cause),
                format!("{margin}--> {}:{line}:{column}", path.display()),
                format!("{line} | {}", error.excerpt),
                format!("{margin} | {}^", " ".repeat(excerpt_column.saturating_sub(1))),
                format!("{margin} = cure: {}", error.cure),
                String::new(),
            ];
            for line in lines {
                let _ = writeln!(out, "{}", printable(&line));
            }
        }
        let count = self.errors.len() + self.omitted;
        let plural = if count == 1 { "" } else { "s" };
        let _ = write!(out, "{} has {count} error{plural}", printable(file_name));
        if self.omitted > 0 {
            let _ = write!(out, ", of which {} are shown", self.errors.len());
        }
        out
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render("the file"))
    }
}

impl std::error::Error for Diagnostics {}
