//! A CSV list of tags, as people and spreadsheets save it.

use csv::{ReaderBuilder, StringRecord};

use super::{node_id, schema};
use crate::diagnostic::{Collector, Place, Problem, quoted};

const SEPARATORS: [u8; 4] = *b",;\t|";
pub const COLUMNS: [&str; 4] = ["name", "node", "type", "deadband"];
/// The columns that make a row the header.
pub const HEADER: [&str; 2] = ["name", "node"];
/// How many rows may stand above the header.
const TITLE_ROWS_MAX: usize = 20;

pub type Cell<'a> = (&'a str, Place);

/// Hands each row to `take` as its name, node, type and deadband. A missing cell is empty.
pub fn read(
    file_name: &str,
    bytes: &[u8],
    errors: &mut Collector,
    mut take: impl FnMut([Cell; 4], &mut Collector),
) {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let start = errors.add_file(file_name, String::from_utf8_lossy(bytes).into_owned());
    let text = match str::from_utf8(bytes) {
        Ok(text) => text,
        Err(error) => {
            let problem = Problem::new("this file is not UTF-8", r#"save it as "CSV UTF-8""#);
            return errors.report(start.plus(error.valid_up_to()), problem);
        }
    };
    let Some(separator) = separator(text, &HEADER) else {
        let cause = "this file has no header row with the columns `name` and `node`";
        return errors.report(start, Problem::new(cause, "start it with the row name,node,type"));
    };

    let mut layout = None;
    for row in rows(text, separator, start) {
        match &layout {
            Some(layout) => match row.stray_cell(layout) {
                Some((place, problem)) => errors.report(place, problem),
                None => take(layout.indices.map(|index| row.cell(index)), errors),
            },
            None if row.has(&HEADER) => layout = Some(Layout::of(&row, errors)),
            // Sorting a sheet can move its header down; the rows above it are then no title.
            None if row.texts().any(|cell| node_id::canonical(cell).is_ok()) => {
                let problem = Problem::new("this tag stands above the header row", "move it below");
                errors.report(row.place, problem);
            }
            None => {}
        }
    }
}

/// The one with which a row near the top has these headings.
pub fn separator(text: &str, headings: &[&str]) -> Option<u8> {
    SEPARATORS.into_iter().find(|separator| {
        let mut top = rows(text, *separator, Place::default()).take(TITLE_ROWS_MAX + 1);
        top.any(|row| row.has(headings))
    })
}

struct Layout {
    /// Where each of `COLUMNS` is.
    indices: [Option<usize>; 4],
    /// Whether each column has a heading.
    headed: Vec<bool>,
}

impl Layout {
    fn of(header: &Row, errors: &mut Collector) -> Self {
        let headings: Vec<_> = header.texts().map(str::to_lowercase).collect();
        let indices = COLUMNS.map(|column| headings.iter().position(|heading| heading == column));
        let lacks_type = indices[2].is_none();
        for (index, heading) in headings.iter().enumerate() {
            // Other columns are for people, unless skipping one could lose what it was meant to do.
            let (fault, cure) = if indices.contains(&Some(index)) {
                continue;
            } else if COLUMNS.contains(&heading.as_str()) {
                ("is there twice", "remove one")
            } else if schema::SOURCE.optional.contains(&heading.as_str()) {
                ("is a setting of the whole source", "set it in the plant file, and remove it here")
            } else if lacks_type && heading.contains("typ") {
                ("may be meant as `type`", "call it `type`, or `comment` to have it skipped")
            } else {
                continue;
            };
            let cause = format!("the column {} {fault}", quoted(heading));
            errors.report(header.place, Problem::new(cause, cure));
        }
        Self { indices, headed: header.texts().map(|heading| !heading.is_empty()).collect() }
    }
}

pub struct Row<'a> {
    cells: StringRecord,
    /// The row as it stands in the file.
    raw: &'a str,
    pub place: Place,
}

impl Row<'_> {
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(str::trim)
    }

    pub fn has(&self, headings: &[&str]) -> bool {
        headings.iter().all(|name| self.texts().any(|cell| cell.eq_ignore_ascii_case(name)))
    }

    pub fn cell(&self, index: Option<usize>) -> Cell<'_> {
        let Some((index, text)) = index.and_then(|index| Some((index, self.cells.get(index)?)))
        else {
            return ("", self.place);
        };
        // The parser gives no offsets within a row, but quotes can only push a cell to the right.
        let earliest = self.cells.range(index).map_or(0, |range| range.start + index);
        let shift = self.raw.get(earliest..).and_then(|rest| rest.find(text.trim()));
        (text.trim(), self.place.plus(earliest + shift.unwrap_or(0)))
    }

    fn stray_cell(&self, layout: &Layout) -> Option<(Place, Problem)> {
        let headed = layout.headed.iter().chain(std::iter::repeat(&false));
        let index =
            self.texts().zip(headed).position(|(text, headed)| !headed && !text.is_empty())?;
        let (text, place) = self.cell(Some(index));
        let cause = format!("{} stands in a column without a heading", quoted(text));
        let cure = "put a node id that holds the separator in double quotes, or remove the cell";
        Some((place, Problem::new(cause, cure)))
    }
}

/// The rows that are not empty.
pub fn rows(text: &str, separator: u8, start: Place) -> impl Iterator<Item = Row<'_>> {
    let mut reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text.as_bytes());
    let next = move || {
        let mut cells = StringRecord::new();
        let from = reader.position().byte() as usize;
        // Reading valid UTF-8 from memory, with any number of cells, cannot fail.
        reader.read_record(&mut cells).ok().filter(|found| *found)?;
        let to = reader.position().byte() as usize;
        let raw = text.get(from..to).unwrap_or_default().trim_start_matches(['\r', '\n']);
        Some(Row { cells, raw, place: start.plus(to - raw.len()) })
    };
    std::iter::from_fn(next).filter(|row| row.texts().any(|cell| !cell.is_empty()))
}
