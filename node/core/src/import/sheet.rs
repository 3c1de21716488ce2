//! What both CSV formats share, and the reader of our own.

use super::listing::{Item, Listing, Notes, Server};
use crate::diagnostic::{Collector, Place, Problem, quoted};
use crate::plant::tags_file::{self, Row};

/// The header, and the rows below it.
pub fn rows<'t>(text: &'t str, headings: &[&str]) -> (Header, impl Iterator<Item = Row<'t>>) {
    let separator = tags_file::separator(text, headings).unwrap_or(b',');
    let mut rows = tags_file::rows(text, separator, Place::default());
    let header = rows.find(|row| row.has(headings));
    (Header(header.iter().flat_map(Row::texts).map(str::to_owned).collect()), rows)
}

pub struct Header(Vec<String>);

impl Header {
    pub fn column(&self, heading: &str) -> Option<usize> {
        self.0.iter().position(|given| given.eq_ignore_ascii_case(heading))
    }

    pub fn ignore_all_but(&self, used: &[&str], notes: &mut Notes) {
        let is_used = |given: &str| used.iter().any(|used| used.eq_ignore_ascii_case(given));
        let others = self.0.iter().filter(|given| !given.is_empty() && !is_used(given));
        let others = Vec::from_iter(others.map(|heading| quoted(heading)));
        if !others.is_empty() {
            notes.ignore("the header", format!("a plant file has no {}", others.join(", ")));
        }
    }
}

/// Names the lines of places that come in order.
pub struct Lines<'t> {
    text: &'t str,
    offset: usize,
    line: usize,
}

impl<'t> Lines<'t> {
    pub fn of(text: &'t str) -> Self {
        Self { text, offset: 0, line: 1 }
    }

    pub fn entry(&mut self, place: Place) -> String {
        let (bytes, end) = (self.text.as_bytes(), place.offset().min(self.text.len()));
        let ends_line = |at: &usize| match bytes[*at] {
            b'\r' => bytes.get(at + 1) != Some(&b'\n'),
            byte => byte == b'\n',
        };
        self.line += (self.offset..end).filter(ends_line).count();
        self.offset = self.offset.max(end);
        format!("line {}", self.line)
    }
}

pub fn read_ours(text: &str, listing: &mut Listing) -> Result<(), Problem> {
    rows(text, &tags_file::HEADER).0.ignore_all_but(&tags_file::COLUMNS, &mut listing.notes);
    let mut server = Server { entry: "the file".into(), ..Server::default() };
    let (mut errors, mut lines, mut room) = (Collector::new(""), Lines::of(text), Ok(()));
    tags_file::read("", text.as_bytes(), &mut errors, |[name, node, kind, deadband], _| {
        room = listing.count_tag();
        if room.is_err() {
            return;
        }
        let entry = lines.entry(node.1);
        let filled = |cell: &str| (!cell.is_empty()).then(|| cell.to_owned());
        let data_type = kind.0.parse().ok();
        if data_type.is_none() && !kind.0.is_empty() {
            listing.notes.ignore(&entry, format!("{} is no OPC UA type", quoted(kind.0)));
        }
        server.items.push(Item {
            entry,
            name: filled(name.0),
            node: node.0.to_owned(),
            data_type,
            deadband: filled(deadband.0),
            ..Item::default()
        });
    });
    room?;
    // Where the cells are in doubt, so is every row.
    let first = errors.finish(Some(())).err().and_then(|found| found.errors.into_iter().next());
    if let Some(error) = first {
        return Err(Problem::new(format!("line {}: {}", error.line, error.cause), error.cure));
    }
    listing.servers.push(server);
    Ok(())
}
