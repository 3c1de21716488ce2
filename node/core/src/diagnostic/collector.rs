//! Gathers problems by byte offset, and turns the offsets into lines and columns at the end.

use std::borrow::Cow;

use toml::de::DeTable;

use super::{Diagnostic, Diagnostics, Problem, printable};

/// Errors past this many are only counted.
pub const DIAGNOSTICS_MAX: usize = 1000;

/// An excerpt reaches this many characters to either side of its place.
const EXCERPT_REACH: usize = 70;

/// A byte offset in one of a collector's files. The default is the start of the main file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    file: usize,
    offset: usize,
}

impl Place {
    pub fn offset(self) -> usize {
        self.offset
    }

    /// The place that is `bytes` further on in the same file.
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// The problems found so far in a TOML file and the files that it names.
pub struct Collector<'t> {
    main: &'t str,
    files: Vec<(Option<String>, Cow<'t, str>)>,
    problems: Vec<(Place, Problem)>,
    omitted: usize,
}

impl<'t> Collector<'t> {
    pub fn new(text: &'t str) -> Self {
        let main = text.trim_start_matches('\u{feff}');
        Self { main, files: vec![(None, main.into())], problems: Vec::new(), omitted: 0 }
    }

    /// Parses the main file. Only its first syntax error is reported, as the rest follow from it.
    pub fn parse_toml(&mut self) -> Option<DeTable<'t>> {
        let error = match DeTable::parse(self.main) {
            Ok(document) => return Some(document.into_inner()),
            Err(error) => error,
        };
        let offset = error.span().map_or(0, |span| span.start);
        let (nearby, _) = excerpt(self.main, self.main.floor_char_boundary(offset));
        let cure = if nearby.contains('\u{a0}') {
            "this line holds a non-breaking space; type its spaces again"
        } else if error.message().contains("carriage return") {
            "save the file with Windows or Unix line ends"
        } else if error.message().contains("duplicate") {
            "give each key once; a table that repeats needs double brackets, as in [[name]]"
        } else if error.message().contains("escape") || error.message().contains("unicode") {
            "put text that holds a backslash in 'single quotes'"
        } else {
            "write `key = value` with text in straight quotes, and close every quote and bracket"
        };
        let place = Place::default().plus(offset);
        self.report(place, Problem::new(format!("this is not TOML: {}", error.message()), cure));
        None
    }

    /// Adds a file that the main file names, and returns its start.
    pub fn add_file(&mut self, name: &str, text: String) -> Place {
        self.files.push((Some(name.to_owned()), text.into()));
        Place { file: self.files.len() - 1, offset: 0 }
    }

    pub fn report(&mut self, place: Place, problem: Problem) {
        if self.problems.len() < DIAGNOSTICS_MAX {
            self.problems.push((place, problem));
        } else {
            self.omitted += 1;
        }
    }

    /// How many problems have been reported.
    pub fn count(&self) -> usize {
        self.problems.len() + self.omitted
    }

    /// `value` if there is one and nothing was reported, or else the errors.
    pub fn finish<T>(mut self, value: Option<T>) -> Result<T, Diagnostics> {
        if let Some(value) = value.filter(|_| self.problems.is_empty()) {
            return Ok(value);
        }
        // In order, so that one pass over each file finds all lines and columns.
        self.problems.sort_by_key(|(place, _)| *place);
        let (mut reached, mut line, mut column) = (Place::default(), 1, 1);
        let mut errors = Vec::new();
        for (place, Problem { cause, cure }) in self.problems {
            let (file, text) = &self.files[place.file];
            if place.file != reached.file {
                (reached, line, column) = (Place { offset: 0, ..place }, 1, 1);
            }
            let offset = text.floor_char_boundary(place.offset);
            for (index, c) in text[reached.offset..offset].char_indices() {
                let rest = &text[reached.offset + index..];
                let ends_line = c == '\n' || (c == '\r' && !rest.starts_with("\r\n"));
                (line, column) = if ends_line { (line + 1, 1) } else { (line, column + 1) };
            }
            reached.offset = offset;
            let (excerpt, excerpt_column) = excerpt(text, offset);
            let file = file.clone();
            errors.push(Diagnostic { file, line, column, cause, cure, excerpt, excerpt_column });
        }
        Err(Diagnostics { errors, omitted: self.omitted })
    }
}

fn excerpt(text: &str, offset: usize) -> (String, usize) {
    let on_line = |c: &char| !matches!(c, '\r' | '\n');
    let (before, after) = text.split_at(offset);
    let before: Vec<_> = before.chars().rev().take_while(on_line).take(EXCERPT_REACH).collect();
    let after = after.chars().take_while(on_line).take(EXCERPT_REACH);
    let excerpt: String = before.iter().rev().copied().chain(after).collect();
    (printable(&excerpt), before.len() + 1)
}
