//! A plant file's content, addressed by path. It knows no setting but `name`, so that a new one
//! needs nothing here.

use std::collections::{BTreeMap, BTreeSet};

use toml::{Table, Value};

use super::log::EditId;
use super::path::Path;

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
    pub fn part(table: Table) -> Tree {
        Tree::Part(Branches::of(table.into_iter().map(|(key, value)| (key, Tree::of_key(value)))))
    }

    fn of_key(value: Value) -> Tree {
        let name = |item: &Value| Some(item.get("name")?.as_str()?.to_owned());
        let Value::Array(items) = value else { return Tree::Setting(value) };
        let names: Vec<String> = items.iter().map_while(name).collect();
        if BTreeSet::from_iter(&names).len() < items.len() {
            return Tree::Setting(Value::Array(items));
        }
        Tree::List(Branches::of(names.into_iter().zip(items.into_iter().map(Tree::of_item))))
    }

    fn of_item(value: Value) -> Tree {
        match value {
            Value::Table(table) => Tree::part(table),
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
        }
    }

    pub fn get(&self, path: &Path) -> Option<&Tree> {
        path.0.iter().try_fold(self, |tree, step| match tree {
            Tree::Setting(_) => None,
            Tree::Part(branches) | Tree::List(branches) => branches.get(step),
        })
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
            let (Tree::Part(branches) | Tree::List(branches)) = tree else { return };
            if is_part && depth == holders.len() && value.is_some() {
                let empty = (Rank::Added(rank), Tree::List(Branches::default()));
                branches.0.entry(step.clone()).or_insert(empty);
            }
            let Some((_, inner)) = branches.0.get_mut(step) else { return };
            tree = inner;
        }
        let (Tree::Part(branches) | Tree::List(branches)) = tree else { return };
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
            [.., key] if key == "group" => false,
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
            (Tree::Part(old), Tree::Part(new)) => (old, new),
            (Tree::List(old), Tree::List(new)) if !is_ordered(path) || old.can_grow_into(new) => {
                (old, new)
            }
            _ => return whole(),
        };
        let mut edits = Vec::new();
        let no_parts = Tree::List(Branches::default());
        for (name, tree) in new.in_order() {
            let absent_list = matches!(tree, Tree::List(_)).then_some(&no_parts);
            match old.get(name).or(absent_list) {
                Some(before) => {
                    edits.extend(before.differences(tree, &path.join(name), is_ordered))
                }
                None => edits.push((path.join(name), Some(tree.value()))),
            }
        }
        let removed = old.in_order().filter(|(name, _)| new.get(name).is_none());
        edits.extend(removed.map(|(name, _)| (path.join(name), None)));
        let is_list = matches!(self, Tree::List(_));
        if is_list && edits.len() > LIST_DIFFERENCES_MAX { whole() } else { edits }
    }
}
