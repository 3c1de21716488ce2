//! Composes the draft as a plant file, and names the entry of each error.

use std::collections::BTreeMap;
use std::io;

use toml::Value;

use super::path::Path;
use super::report::{EntryError, EntryErrors};
use super::tree::Tree;
use crate::plant::{self, Artifact};

pub(super) fn compose(tree: &Tree) -> Result<Artifact, EntryErrors> {
    let mut text = String::new();
    lay_out(tree, &mut Vec::new(), &mut |_, piece| text.push_str(piece));
    let read_file = |name: &str| match tree.get(&Path(name.split('/').map(Into::into).collect())) {
        Some(Tree::Folded(rows)) => Ok(rows.csv.clone().into()),
        _ => Err(io::Error::other("a draft has no files, so use `draft load`")),
    };
    plant::compose_generated(&text, read_file).map_err(|found| {
        let mut paths = BTreeMap::from_iter(found.errors.iter().map(|error| (error.line, None)));
        let mut line = 1;
        lay_out(tree, &mut Vec::new(), &mut |path, piece| {
            let next = line + piece.matches('\n').count();
            // A line belongs to the entry that starts on it.
            for (_, slot) in paths.range_mut(line..next.max(line + 1)) {
                slot.get_or_insert_with(|| path.join("/"));
            }
            line = next;
        });
        let errors = found.errors.into_iter().map(|error| EntryError {
            path: error.file.or_else(|| paths[&error.line].clone()).unwrap_or_default(),
            cause: error.cause,
            cure: error.cure,
        });
        EntryErrors { errors: errors.collect(), omitted: found.omitted }
    })
}

/// TOML with each entry on a line of its own, in pieces that each come with their entry. Folded
/// tags are a tags file, named by their path.
fn lay_out<'t>(tree: &'t Tree, path: &mut Vec<&'t str>, write: &mut impl FnMut(&[&str], &str)) {
    let (branches, open, close) = match tree {
        Tree::Setting(value) => return write(path, &value.to_string()),
        Tree::Folded(_) => return write(path, &Value::from(path.join("/")).to_string()),
        // What concerns the whole plant is reported on its first line.
        Tree::Part(keys) if path.is_empty() => (keys, "\n", ""),
        Tree::Part(keys) => (keys, "{\n", "}"),
        Tree::List(parts) => (parts, "[\n", "]"),
    };
    let separator = if path.is_empty() { "\n" } else { ",\n" };
    write(path, open);
    for (step, inner) in branches.in_order() {
        path.push(step);
        if matches!(tree, Tree::Part(_)) {
            let key = if matches!(inner, Tree::Folded(_)) { "tags-file" } else { step };
            write(path, &format!("{}=", Value::from(key)));
        }
        lay_out(inner, path, write);
        write(path, separator);
        path.pop();
    }
    write(path, close);
}
