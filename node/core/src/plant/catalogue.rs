//! The variables of a live server as tags: what `browse` is asked, and what it writes.

use std::collections::{BTreeMap, BTreeSet};

use plantmesh_pubsub::BuiltInType;
use serde::{Deserialize, Serialize};

use super::limits::{TAG_NAME_CHARS_MAX, TAGS_MAX};
use super::{Security, Source, names, node_id, url};
use crate::diagnostic::{Problem, is_hidden, quoted};

/// As many as a plant can have.
pub const VARIABLES_MAX: usize = TAGS_MAX;
/// Leaves room for what `tag_name` puts before a name, and `finish` after it.
const PATH_CHARS_MAX: usize = TAG_NAME_CHARS_MAX - 10;
const EXAMPLES_MAX: usize = 3;
const FORMULA_STARTS: [char; 4] = ['=', '+', '-', '@'];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub endpoint: String,
    #[serde(default)]
    pub security: Security,
    pub user: Option<String>,
    pub password_secret: Option<String>,
    /// Without one, the Objects folder.
    pub root: Option<String>,
    #[serde(default)]
    pub properties: bool,
}

impl Request {
    /// Holds it to the rules of a plant file, and gives it that spelling.
    pub fn checked(self) -> Result<Self, Problem> {
        match (&self.user, &self.password_secret) {
            (Some(user), Some(secret)) => {
                names::check_user(user)?;
                names::check_secret_name(secret)?;
            }
            (None, None) => {}
            _ => {
                return Err(Problem::new(
                    "a user and a password's secret go together",
                    "give both",
                ));
            }
        }
        Ok(Self {
            endpoint: url::canonical_endpoint(&self.endpoint)?,
            root: self.root.as_deref().map(node_id::canonical).transpose()?,
            ..self
        })
    }

    /// One that connects in this way, with no tags.
    pub fn source(&self) -> Source {
        let Self { endpoint, security, user, password_secret, .. } = self.clone();
        Source { endpoint, security, user, password_secret, ..Source::default() }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Catalogue {
    pub tags: Vec<Row>,
    /// By reason.
    pub skipped: BTreeMap<String, Skipped>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub node: String,
    #[serde(rename = "type")]
    pub data_type: Option<BuiltInType>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Skipped {
    pub count: usize,
    /// The paths of the first few.
    pub examples: Vec<String>,
}

/// The path of a child. One that is too long for a name loses its start, which says the least.
pub fn path(parent: &str, browse_name: &str) -> String {
    // A spreadsheet may start a new cell at a `;`, and run it.
    let safe = |c| if is_hidden(c) || matches!(c, '/' | '*' | ';') { '_' } else { c };
    let own = Some(browse_name.trim()).filter(|name| !name.is_empty()).unwrap_or("_");
    let dot = if parent.is_empty() { "" } else { "." };
    let all = parent.chars().chain(dot.chars()).chain(own.chars().map(safe));
    let excess = all.clone().count().saturating_sub(PATH_CHARS_MAX);
    all.skip(excess).collect()
}

/// A spreadsheet would run `=1+1`, and save `007`, `true` or `Mar-1` back as something else.
fn tag_name(path: &str) -> String {
    const MONTHS: &str =
        "january february march april may june july august september october november december";
    let word = path.trim_end_matches(|c: char| c.is_ascii_digit() || "-., ".contains(c));
    let is_date = (3..path.len()).contains(&word.len())
        && MONTHS.split(' ').any(|month| month.starts_with(&word.to_ascii_lowercase()));
    let is_truth = ["true", "false"].iter().any(|truth| path.eq_ignore_ascii_case(truth));
    let is_text =
        path.starts_with(|c: char| c.is_alphabetic() || c == '_') && !is_date && !is_truth;
    if is_text { path.to_owned() } else { format!("_{path}") }
}

impl Catalogue {
    /// Takes a variable, or skips it if its row would not read back as it was written.
    pub fn add(&mut self, path: &str, node: String, data_type: Option<BuiltInType>) {
        let is_faithful = node.trim() == node
            && node_id::canonical(&node).is_ok_and(|canonical| canonical == node)
            && !node.split(';').any(|part| part.starts_with(FORMULA_STARTS));
        match is_faithful {
            true => self.tags.push(Row { name: tag_name(path), node, data_type }),
            false => self.skip("a tags file cannot hold the node id safely", path),
        }
    }

    pub fn skip(&mut self, reason: &str, path: &str) {
        let skipped = self.skipped.entry(reason.to_owned()).or_default();
        skipped.count += 1;
        if skipped.examples.len() < EXAMPLES_MAX {
            skipped.examples.push(path.to_owned());
        }
    }

    /// Sorts the tags and numbers those of one name, whatever order the server gave them in.
    pub fn finish(mut self) -> Self {
        self.tags.sort_by(|a, b| (&a.name, &a.node).cmp(&(&b.name, &b.node)));
        let taken: BTreeSet<_> = self.tags.iter().map(|row| row.name.clone()).collect();
        let (mut stem, mut number) = (String::new(), 1);
        for row in &mut self.tags {
            if row.name != stem {
                (stem, number) = (row.name.clone(), 1);
                continue;
            }
            while taken.contains(&row.name) {
                number += 1;
                row.name = format!("{stem}_{number}");
            }
        }
        self
    }

    pub fn to_csv(&self) -> String {
        let mut writer = csv::Writer::from_writer(b"name,node,type\n".to_vec());
        for Row { name, node, data_type } in &self.tags {
            let row = [name.as_str(), node, data_type.map_or("", BuiltInType::name)];
            writer.write_record(row).expect("it writes to memory");
        }
        let bytes = writer.into_inner().expect("it writes to memory");
        String::from_utf8(bytes).expect("every cell is text")
    }

    /// A line for each reason.
    pub fn describe_skipped(&self) -> impl Iterator<Item = String> {
        self.skipped.iter().map(|(reason, Skipped { count, examples })| {
            let more = if *count > examples.len() { ", …" } else { "" };
            let examples: Vec<_> = examples.iter().map(|path| quoted(path)).collect();
            format!("skipped {count} ({}{more}): {reason}", examples.join(", "))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plant::compose;

    fn catalogue<S: AsRef<str>>(browse_names: &[S]) -> Catalogue {
        let mut catalogue = Catalogue::default();
        for (index, name) in browse_names.iter().enumerate() {
            catalogue.add(&path("", name.as_ref()), format!("i={index}"), None);
        }
        catalogue.finish()
    }

    #[test]
    fn a_number_never_takes_the_name_of_another_tag() {
        let tags =
            catalogue(&["a", "a", "a_2", "a", "007", "True", "Mar-1", "Marker1", "May"]).tags;
        let names: Vec<_> = tags.iter().map(|row| row.name.as_str()).collect();
        assert_eq!(names, ["Marker1", "May", "_007", "_Mar-1", "_True", "a", "a_3", "a_4", "a_2"]);
    }

    proptest! {
        #[test]
        fn any_browse_names_read_back_as_written(
            names in prop::collection::vec("(?s)[a_2 ,\"=;/]{0,4}|.{0,9}|[ é]{240,300}x", 1..20),
        ) {
            let catalogue = catalogue(&names);
            let text = "[[source]]\nname = 'a'\nendpoint = 'opc.tcp://a'\ntags-file = 'a.csv'";
            let artifact = compose(text, |_| Ok(catalogue.to_csv().into())).unwrap();
            let tags = &artifact.plant().sources[0].tags;
            let read: BTreeSet<_> = tags.iter().map(|tag| (&tag.name, &tag.node)).collect();
            prop_assert_eq!(read.len(), names.len());
            prop_assert_eq!(read, catalogue.tags.iter().map(|row| (&row.name, &row.node)).collect());
        }
    }
}
