//! Resolves a writer's `source/tag` and `source/*`.

use std::collections::BTreeMap;

use crate::diagnostic::{Problem, nearest, quoted};
use crate::plant::limits::{FIELDS_MAX, SUGGESTIONS_MAX};
use crate::plant::{Source, Subscriber, rules};

pub struct TagIndex<'p> {
    sources: BTreeMap<&'p str, SourceTags<'p>>,
    /// Some source's name could not be read, so an unknown one is no news.
    sources_unread: bool,
    suggestions_left: usize,
    fields_left: usize,
}

struct SourceTags<'p> {
    by_name: BTreeMap<&'p str, usize>,
    /// What `*` stands for.
    all: Vec<usize>,
    /// All of them could be read, so an unknown one is an error of its own.
    complete: bool,
}

impl<'p> TagIndex<'p> {
    pub fn new(sources: &'p [Source], complete: &[bool], sources_unread: bool) -> Self {
        let mut index = BTreeMap::new();
        for (source, &complete) in sources.iter().zip(complete) {
            index.entry(source.name.as_str()).or_insert_with(|| SourceTags {
                by_name: source.tags.iter().map(|tag| tag.name.as_str()).zip(0..).collect(),
                all: Vec::from_iter(0..source.tags.len()),
                complete,
            });
        }
        Self {
            sources: index,
            sources_unread,
            suggestions_left: SUGGESTIONS_MAX,
            fields_left: FIELDS_MAX,
        }
    }

    pub fn add_readers(&mut self, subscribers: &'p [Subscriber], complete: bool) {
        for reader in subscribers.iter().flat_map(|s| &s.groups).flat_map(|g| &g.readers) {
            let all = reader.tag_of_field();
            let names = reader.fields.iter().map(|field| field.name.as_str());
            let by_name = names.zip(all.iter().copied()).collect();
            self.sources.entry(&reader.name).or_insert(SourceTags { by_name, all, complete });
        }
    }

    /// The source's name and the indices of the tags; none where an earlier error hides them.
    pub fn resolve<'a>(&mut self, reference: &'a str) -> Result<(&'a str, Vec<usize>), Problem> {
        let Some((source_name, tag_name)) = reference.split_once('/') else {
            let cause = format!("{} names no source", quoted(reference));
            return Err(Problem::new(cause, "write source/tag, or source/* for all its tags"));
        };
        let tags = match self.sources.get(source_name) {
            None if self.sources_unread => &[][..],
            None => {
                let cure = suggest(source_name, &self.sources, &mut self.suggestions_left);
                return Err(Problem::new(
                    format!("there is no source {}", quoted(source_name)),
                    cure,
                ));
            }
            Some(source) if tag_name == "*" => &source.all,
            Some(source) => match source.by_name.get(tag_name) {
                Some(tag) => std::slice::from_ref(tag),
                None if !source.complete => &[],
                None => {
                    let cause = format!("{} has no tag {}", quoted(source_name), quoted(tag_name));
                    let cure = suggest(tag_name, &source.by_name, &mut self.suggestions_left);
                    return Err(Problem::new(cause, cure));
                }
            },
        };
        self.fields_left =
            self.fields_left.checked_sub(tags.len()).ok_or_else(rules::too_many_fields)?;
        Ok((source_name, tags.to_vec()))
    }
}

fn suggest<T>(name: &str, known: &BTreeMap<&str, T>, suggestions_left: &mut usize) -> String {
    let candidates = known.keys().copied().take_while(|_| *suggestions_left > 0);
    let nearest = nearest(name, candidates);
    *suggestions_left = suggestions_left.saturating_sub(1);
    match nearest {
        Some(nearest) => {
            format!("define it, or correct the name; the nearest is {}", quoted(nearest))
        }
        None => "define it, or correct the name".into(),
    }
}
