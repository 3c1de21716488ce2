//! Holds a structure back until its type has a name, and lets every other value pass.
//!
//! The values themselves raise the questions, so a tag of a plain type costs no request.

use std::collections::{BTreeMap, BTreeSet};

use plantmesh_pubsub::{BuiltInType, DataValue, NodeId, StatusCode, Value};

use super::{Registry, SourceTypes, Survey, TYPES_MAX, standard_number};

/// Int32 tags are asked about in portions, so that a structure never waits for all of them.
const NUMBERS_PER_ROUND_MAX: usize = 1000;

/// What to ask the PLC. The numbers are indexes of tags.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Questions {
    pub structures: BTreeSet<usize>,
    /// Tags with Int32 values, which may be enumerations.
    pub numbers: BTreeSet<usize>,
    pub encodings: BTreeSet<NodeId>,
}

#[derive(Default)]
pub struct Answers {
    /// The DataType of each tag that has one.
    pub tags: Vec<(usize, NodeId)>,
    pub survey: Survey,
    /// The PLC's, read after the questions arose. Empty if nothing needed them.
    pub namespaces: Vec<String>,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    is_asked: bool,
    is_in_table: bool,
}

/// Stands between one connection and the tag table.
pub struct Gate {
    registry: Registry,
    tags: Vec<Progress>,
    open: Questions,
    /// The latest value of each tag that waits for an answer, with the PLC's ids.
    held: BTreeMap<usize, DataValue>,
    /// The PLC failed to answer, so held values also pass as opaque ones.
    is_unanswered: bool,
}

impl Gate {
    pub fn new(source: &str, tag_count: usize, namespaces: Vec<String>) -> Self {
        let mut registry = Registry::new(source);
        registry.namespaces = namespaces;
        let (open, held, is_unanswered) = Default::default();
        Self { registry, tags: vec![Progress::default(); tag_count], open, held, is_unanswered }
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Leaves in `batch` what may enter the tag table now, with our type ids.
    pub fn admit(&mut self, batch: &mut Vec<(usize, DataValue)>) {
        batch.retain_mut(|(index, data)| {
            if *index >= self.tags.len() {
                return false;
            }
            self.held.remove(index);
            if self.raise_questions(*index, &mut data.value) {
                self.held.insert(*index, data.clone());
                if !self.is_unanswered {
                    // The value before this one is outdated, and must not stay Good.
                    *data = DataValue::new(Value::Null, StatusCode::BAD_WAITING_FOR_INITIAL_DATA);
                    return self.tags[*index].is_in_table;
                }
            }
            rename(&self.registry, &mut data.value);
            self.tags[*index].is_in_table = true;
            true
        });
    }

    /// For a tag that is gone. If it returns, it may be of another type.
    pub fn forget(&mut self, index: usize) {
        self.held.remove(&index);
        self.tags[index].is_asked = false;
    }

    pub fn has_questions(&self) -> bool {
        self.open != Questions::default()
    }

    /// They stay open until they are given to [`Gate::answered`].
    pub fn questions(&self) -> Questions {
        Questions {
            structures: self.open.structures.clone(),
            numbers: self.open.numbers.iter().copied().take(NUMBERS_PER_ROUND_MAX).collect(),
            encodings: self.open.encodings.clone(),
        }
    }

    /// Adds the new types to `served`, and returns the values that no longer wait.
    pub fn answered(
        &mut self,
        asked: Questions,
        answers: Answers,
        served: &mut SourceTypes,
    ) -> Vec<(usize, DataValue)> {
        if !answers.namespaces.is_empty() {
            self.registry.namespaces = answers.namespaces;
        }
        self.registry.add(answers.survey, served);
        for (index, id) in answers.tags {
            let is_built_in = |id: &NodeId| {
                standard_number(id).is_some_and(|number| number as usize <= BuiltInType::ALL.len())
            };
            let ours = self.registry.our_type(&id).filter(|ours| !is_built_in(ours));
            served.by_tag.extend(ours.map(|ours| (index, ours)));
        }
        for index in asked.structures.iter().chain(&asked.numbers) {
            self.open.structures.remove(index);
            self.open.numbers.remove(index);
        }
        for encoding in asked.encodings {
            self.open.encodings.remove(&encoding);
            self.registry.close(encoding);
        }
        self.is_unanswered = false;
        self.readmit()
    }

    /// Returns the held values as opaque ones. They get their types if an answer comes later.
    pub fn unanswered(&mut self) -> Vec<(usize, DataValue)> {
        self.is_unanswered = true;
        self.readmit()
    }

    fn readmit(&mut self) -> Vec<(usize, DataValue)> {
        let mut released: Vec<_> = std::mem::take(&mut self.held).into_iter().collect();
        self.admit(&mut released);
        released
    }

    /// Returns whether the value has to wait for an answer.
    fn raise_questions(&mut self, index: usize, value: &mut Value) -> bool {
        let Self { registry, tags, open, .. } = self;
        let mut has_open_encoding = false;
        value.for_each_structure(&mut |structure| {
            if registry.is_open(&structure.type_id) {
                has_open_encoding = true;
                if open.encodings.len() < TYPES_MAX {
                    open.encodings.insert(structure.type_id.clone());
                }
            }
        });
        let questions = match value.built_in_type() {
            Some(BuiltInType::ExtensionObject) => Some(&mut open.structures),
            Some(BuiltInType::Int32) => Some(&mut open.numbers),
            _ => None,
        };
        if let Some(questions) = questions.filter(|_| !tags[index].is_asked) {
            questions.insert(index);
            tags[index].is_asked = true;
        }
        let is_structure = value.built_in_type() == Some(BuiltInType::ExtensionObject);
        has_open_encoding || is_structure && open.structures.contains(&index)
    }
}

fn rename(registry: &Registry, value: &mut Value) {
    value.for_each_structure(&mut |it| it.type_id = registry.our_encoding(&it.type_id));
}
