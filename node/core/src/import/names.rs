//! Names that a plant file accepts, each once.

use std::collections::BTreeMap;

use crate::diagnostic::is_hidden;
use crate::plant::limits::{NAME_CHARS_MAX, TAG_NAME_CHARS_MAX};
use crate::plant::names::{check_name, check_tag_name};

/// For `_` and a number.
const SUFFIX_CHARS: usize = 7;
/// Leaves room for a suffix, and for what the name of its secret adds.
const SOURCE_BYTES_MAX: usize = NAME_CHARS_MAX - 3 * SUFFIX_CHARS;

/// Each name that is taken, with the last number that was put after it.
#[derive(Default)]
pub struct Names(BTreeMap<String, usize>);

impl Names {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Takes this name, or else the first free one of `name_2`, `name_3` and so on.
    pub fn take(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        if let Some(mut number) = self.0.get(wanted).copied() {
            let stem = clipped(wanted, TAG_NAME_CHARS_MAX - SUFFIX_CHARS);
            // Long names that differ only at their ends share one count.
            number = number.max(self.0.get(stem).copied().unwrap_or(1));
            self.0.entry(stem.to_owned()).or_insert(1);
            while self.has(&name) {
                number += 1;
                name = format!("{stem}_{number}");
            }
            self.0.insert(stem.to_owned(), number);
        }
        self.0.insert(name.clone(), 1);
        name
    }
}

pub fn for_tag(wanted: &str) -> String {
    if check_tag_name(wanted).is_ok() {
        return wanted.to_owned();
    }
    let mend = |c| match c {
        '/' => '.',
        c if c == '*' || is_hidden(c) => '_',
        c => c,
    };
    let name = String::from_iter(wanted.trim().chars().take(TAG_NAME_CHARS_MAX).map(mend));
    if name.is_empty() { "tag".into() } else { name.trim_end().to_owned() }
}

/// For a tag that has only its canonical node id.
pub fn from_node(node: &str) -> String {
    let has_namespace = node.starts_with("ns");
    let identifier = node.split_once(';').filter(|_| has_namespace).map_or(node, |(_, rest)| rest);
    for_tag(&match identifier.strip_prefix("s=") {
        Some(text) => text.replace('"', ""),
        None => identifier.replacen('=', "", 1),
    })
}

pub fn for_source(wanted: &str) -> String {
    let wanted = wanted.trim_matches(|c: char| !c.is_alphanumeric());
    let mend = |c: char| if check_name(&format!("a{c}")).is_ok() { c } else { '-' };
    let name =
        String::from_iter(wanted[..wanted.floor_char_boundary(SOURCE_BYTES_MAX)].chars().map(mend));
    if name.is_empty() { "plc".into() } else { name }
}

/// The first label of a canonical endpoint's host, unless that is an IP address.
pub fn from_endpoint(endpoint: &str) -> String {
    let label = endpoint.trim_start_matches("opc.tcp://").split(['.', ':']).next();
    for_source(label.filter(|label| label.starts_with(char::is_alphabetic)).unwrap_or_default())
}

fn clipped(text: &str, chars_max: usize) -> &str {
    text.char_indices().nth(chars_max).map_or(text, |(end, _)| &text[..end])
}
