//! Resolves a writer's `source/tag` and `source/*`.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::diagnostic::{Problem, nearest, quoted};
use crate::plant::limits::FIELDS_MAX;
use crate::plant::{Source, rules};

/// Each search for a near name reads all names, so only the first few errors get one.
const SUGGESTIONS_MAX: usize = 10;

pub struct TagIndex<'p> {
    sources: BTreeMap<&'p str, SourceTags<'p>>,
    /// Some source's name could not be read, so an unknown one is no news.
    sources_unread: bool,
    suggestions_left: usize,
    fields_left: usize,
}

struct SourceTags<'p> {
    by_name: BTreeMap<&'p str, usize>,
    count: usize,
    /// All of them could be read, so an unknown one is an error of its own.
    complete: bool,
}

impl<'p> TagIndex<'p> {
    pub fn new(sources: &'p [Source], complete: &[bool], sources_unread: bool) -> Self {
        let mut index = BTreeMap::new();
        for (source, &complete) in sources.iter().zip(complete) {
            index.entry(source.name.as_str()).or_insert_with(|| SourceTags {
                by_name: source.tags.iter().map(|tag| tag.name.as_str()).zip(0..).collect(),
                count: source.tags.len(),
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

    /// The source's name and the indices of the tags; none where an earlier error hides them.
    pub fn resolve<'a>(&mut self, reference: &'a str) -> Result<(&'a str, Range<usize>), Problem> {
        let Some((source_name, tag_name)) = reference.split_once('/') else {
            let cause = format!("{} names no source", quoted(reference));
            return Err(Problem::new(cause, "write source/tag, or source/* for all its tags"));
        };
        let tags = match self.sources.get(source_name) {
            None if self.sources_unread => 0..0,
            None => {
                let cure = suggest(source_name, &self.sources, &mut self.suggestions_left);
                return Err(Problem::new(
                    format!("there is no source {}", quoted(source_name)),
                    cure,
                ));
            }
            Some(source) if tag_name == "*" => 0..source.count,
            Some(source) => match source.by_name.get(tag_name) {
                Some(&tag) => tag..tag + 1,
                None if !source.complete => 0..0,
                None => {
                    let cause = format!("{} has no tag {}", quoted(source_name), quoted(tag_name));
                    let cure = suggest(tag_name, &source.by_name, &mut self.suggestions_left);
                    return Err(Problem::new(cause, cure));
                }
            },
        };
        self.fields_left =
            self.fields_left.checked_sub(tags.len()).ok_or_else(rules::too_many_fields)?;
        Ok((source_name, tags))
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
