//! A plant file's content, addressed by path. It knows no setting but names and tags, so that a new
//! one needs nothing here.

use std::collections::{BTreeMap, BTreeSet};

use toml::{Table, Value};

use super::log::EditId;
use super::path::Path;
use super::rows::Rows;
use crate::plant::{self, Plant, Source};

/// A list with more differences than this is replaced whole.
const LIST_DIFFERENCES_MAX: usize = 1000;

/// A place in a list. What edits have added follows what was there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Given(usize),
    Added(EditId),
}

#[derive(Clone)]
pub(super) enum Tree {
    Setting(Value),
    /// The whole plant or one of its parts, by key.
    Part(Branches),
    /// Parts, by name.
    List(Branches),
    /// A list of tags that no edit has changed.
    Folded(Box<Rows>),
}

#[derive(Clone, Default)]
pub(super) struct Branches(BTreeMap<String, (Rank, Tree)>);

impl Branches {
    fn of(trees: impl Iterator<Item = (String, Tree)>) -> Branches {
        Branches(trees.zip(0..).map(|((name, tree), at)| (name, (Rank::Given(at), tree))).collect())
    }

    pub fn in_order(&self) -> impl Iterator<Item = (&str, &Tree)> {
        let mut branches = Vec::from_iter(&self.0);
        branches.sort_by_key(|(_, (rank, _))| *rank);
        branches.into_iter().map(|(name, (_, tree))| (name.as_str(), tree))
    }

    fn get(&self, name: &str) -> Option<&Tree> {
        self.0.get(name).map(|(_, tree)| tree)
    }

    /// Whether removing some and appending others can turn this order into that of `new`.
    fn can_grow_into(&self, new: &Branches) -> bool {
        let staying = self.in_order().filter(|(name, _)| new.get(name).is_some());
        staying.zip(new.in_order()).all(|((old, _), (new, _))| old == new)
    }
}

impl Tree {
    /// The lists of sources and publishers are always there.
    pub fn of(plant: &Plant) -> Tree {
        let (text, mut files) = plant::export_files(plant);
        let mut table: Table = text.parse().expect("an export is TOML");
        table.entry("publisher").or_insert(Value::Array(Vec::new()));
        let sources: Vec<Table> =
            table.remove("source").and_then(|list| list.try_into().ok()).unwrap_or_default();
        let source = |(mut source, model): (Table, &Source)| {
            let file = source.remove("tags-file").and_then(|name| files.remove(name.as_str()?));
            let rows = match (file.map(|csv| Rows::new(csv, model)), source.get_mut("tags")) {
                (Some(rows), Some(Value::Array(inline))) => {
                    inline.extend(rows.tags());
                    None
                }
                (rows, _) => rows,
            };
            let tags = rows.map(|rows| ("tags".into(), Tree::Folded(rows.into())));
            (model.name.clone(), Tree::part_with(source, tags))
        };
        let sources = Branches::of(sources.into_iter().zip(&plant.sources).map(source));
        Tree::part_with(table, Some(("source".into(), Tree::List(sources))))
    }

    fn part_with(table: Table, list: Option<(String, Tree)>) -> Tree {
        let keys = table.into_iter().map(|(key, value)| (key, Tree::of_key(value)));
        Tree::Part(Branches::of(keys.chain(list)))
    }

    /// Of parts with different names.
    pub fn list(parts: impl Iterator<Item = Value>) -> Tree {
        let named = |part| (name_of(&part).unwrap_or_default().to_owned(), Tree::of_item(part));
        Tree::List(Branches::of(parts.map(named)))
    }

    fn of_key(value: Value) -> Tree {
        let Value::Array(items) = value else { return Tree::Setting(value) };
        if BTreeSet::from_iter(items.iter().map_while(name_of)).len() < items.len() {
            return Tree::Setting(Value::Array(items));
        }
        Tree::list(items.into_iter())
    }

    fn of_item(value: Value) -> Tree {
        match value {
            Value::Table(table) => Tree::part_with(table, None),
            other => Tree::Setting(other),
        }
    }

    pub fn value(&self) -> Value {
        match self {
            Tree::Setting(value) => value.clone(),
            Tree::Part(keys) => Value::Table(
                keys.in_order().map(|(key, tree)| (key.into(), tree.value())).collect(),
            ),
            Tree::List(parts) => Value::Array(parts.in_order().map(|(_, p)| p.value()).collect()),
            Tree::Folded(rows) => Value::Array(rows.tags().collect()),
        }
    }

    pub fn get(&self, path: &Path) -> Option<&Tree> {
        path.0.iter().try_fold(self, |tree, step| tree.branches()?.get(step))
    }

    fn branches(&self) -> Option<&Branches> {
        match self {
            Tree::Setting(_) => None,
            Tree::Part(branches) | Tree::List(branches) => Some(branches),
            Tree::Folded(rows) => rows.tree().branches(),
        }
    }

    fn branches_mut(&mut self) -> Option<&mut Branches> {
        if let Tree::Folded(rows) = self {
            *self = rows.take_tree();
        }
        let (Tree::Part(branches) | Tree::List(branches)) = self else { return None };
        Some(branches)
    }

    pub fn value_at(&self, path: &Path) -> Option<Value> {
        self.get(path).map(Tree::value)
    }

    /// The entry that would have to exist before `path` can be set, if one does not.
    pub fn missing_holder(&self, path: &Path) -> Option<Path> {
        // A list comes with its first part.
        let holders = path.outer().filter(|holder| match self.get(holder) {
            None => holder.part_name().is_some(),
            Some(tree) => matches!(tree, Tree::Setting(_)),
        });
        holders.last()
    }

    /// Does nothing if a holder is missing. An entry that was there keeps its place.
    pub fn set(&mut self, path: &Path, value: Option<Value>, rank: EditId) {
        let Some((last, holders)) = path.0.split_last() else { return };
        let (mut tree, is_part) = (self, path.part_name().is_some());
        for (step, depth) in holders.iter().zip(1..) {
            let Some(branches) = tree.branches_mut() else { return };
            if is_part && depth == holders.len() && value.is_some() {
                let empty = (Rank::Added(rank), Tree::List(Branches::default()));
                branches.0.entry(step.clone()).or_insert(empty);
            }
            let Some((_, inner)) = branches.0.get_mut(step) else { return };
            tree = inner;
        }
        let Some(branches) = tree.branches_mut() else { return };
        let rank = branches.0.remove(last).map_or(Rank::Added(rank), |(rank, _)| rank);
        let new = value.map(if is_part { Tree::of_item } else { Tree::of_key });
        branches.0.extend(new.map(|new| (last.clone(), (rank, new))));
    }

    /// The narrowest edits that give this plant the revision of `new`, in the order to make them.
    pub fn edits_to(&self, new: &Tree) -> Vec<(Path, Option<Value>)> {
        let mut starred = BTreeSet::new();
        new.find_starred(&mut starred);
        let is_ordered = |list: &Path| match &list.0[..] {
            [_] => false,
            [.., key] if key == "group" || key == "reader" => false,
            [_, source, key] if key == "tags" => starred.contains(source.as_str()),
            _ => true,
        };
        self.differences(new, &Path::default(), &is_ordered)
    }

    /// The sources that a writer takes with `source/*`, and so in the order of their tags.
    fn find_starred<'t>(&'t self, sources: &mut BTreeSet<&'t str>) {
        match self {
            Tree::Setting(value) => {
                let texts = value.as_array().into_iter().flatten().filter_map(Value::as_str);
                sources.extend(texts.filter_map(|text| text.strip_suffix("/*")));
            }
            Tree::Part(branches) | Tree::List(branches) => {
                branches.0.values().for_each(|(_, tree)| tree.find_starred(sources));
            }
            Tree::Folded(_) => {}
        }
    }

    fn differences(
        &self,
        new: &Tree,
        path: &Path,
        is_ordered: &impl Fn(&Path) -> bool,
    ) -> Vec<(Path, Option<Value>)> {
        let whole = || vec![(path.clone(), Some(new.value()))];
        let (old, new) = match (self, new) {
            (Tree::Setting(old), Tree::Setting(new)) if old == new => return Vec::new(),
            (Tree::Folded(old), Tree::Folded(new)) if old.csv == new.csv => return Vec::new(),
            (Tree::Folded(old), _) => return old.to_tree().differences(new, path, is_ordered),
            (_, Tree::Folded(new)) => return self.differences(&new.to_tree(), path, is_ordered),
            (Tree::Part(old), Tree::Part(new)) => (old, new),
            (Tree::List(old), Tree::List(new)) if !is_ordered(path) || old.can_grow_into(new) => {
                (old, new)
            }
            _ => return whole(),
        };
        let mut edits = Vec::new();
        let no_parts = Tree::List(Branches::default());
        for (name, tree) in new.in_order() {
            let absent_list = matches!(tree, Tree::List(_) | Tree::Folded(_)).then_some(&no_parts);
            match old.get(name).or(absent_list) {
                Some(before) => {
                    edits.extend(before.differences(tree, &path.join(name), is_ordered))
                }
                None => edits.push((path.join(name), Some(tree.value()))),
            }
        }
        let removed = old.in_order().filter(|(name, _)| new.get(name).is_none());
        for (name, tree) in removed {
            // The parts of the outer lists are entries of their own, also the last to go.
            match path.0.is_empty() {
                true => edits.extend(tree.differences(&no_parts, &path.join(name), is_ordered)),
                false => edits.push((path.join(name), None)),
            }
        }
        let is_list = matches!(self, Tree::List(_));
        if is_list && edits.len() > LIST_DIFFERENCES_MAX { whole() } else { edits }
    }
}

fn name_of(part: &Value) -> Option<&str> {
    part.get("name")?.as_str()
}
