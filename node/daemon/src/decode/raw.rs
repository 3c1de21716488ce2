//! Fits `--types` to raw fields.
//!
//! Plain type names do not say which fields are arrays, which strings are padded, or where one
//! DataSetMessage ends. So this searches for the reading that explains every byte with the fewest
//! assumptions, and refuses if two such readings give different values.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use anyhow::{Result, bail};
use plantmesh_pubsub::uadp::{DataSetMessage, DataSets, Field, MessageKind};
use plantmesh_pubsub::{BuiltInType, FieldMetaData, Value};

use super::types::{Types, spelling};
use crate::terminal;

/// What each assumption costs. Zeros at the end are the least surprising.
const TRAILING_ZEROS: u32 = 1;
/// Another DataSetMessage in the middle of a list, with the same flags as the first or with others.
const LIKE_HEADER: u32 = 2;
const OTHER_HEADER: u32 = 3;
const ARRAY_OR_PADDED_STRING: u32 = 3;
const MATRIX: u32 = 4;

/// Bounds time and memory. It counts the bytes that are read, and a few for each attempt.
const EFFORT_MAX: usize = 8 << 20;
const EFFORT_PER_ATTEMPT: usize = 16;
/// An attempt that fails may have looked at all the bytes that are left.
const UNREAD_BYTES_PER_EFFORT: usize = 8;
/// More than one way to a position is followed, so that an ambiguity shows.
const WAYS_PER_POSITION_MAX: u8 = 4;

/// A DataSetMessage with its fields, and for a raw one the layout that gave them.
pub struct Resolved {
    pub message: DataSetMessage,
    pub types: Vec<FieldMetaData>,
    pub configured_size: Option<usize>,
}

/// A message that is marked as not valid is undecoded too, but has no raw fields to fit.
pub fn body_of(message: &DataSetMessage) -> Option<&[u8]> {
    message.undecoded.as_deref().filter(|_| message.header.kind != MessageKind::Invalid)
}

pub fn resolve(messages: Vec<DataSetMessage>, types: &Types) -> Result<Vec<Resolved>> {
    let bodies: Vec<_> = messages.iter().filter_map(body_of).collect();
    if bodies.is_empty() {
        return Ok(messages.into_iter().map(Resolved::from).collect());
    }
    let mut search = Search::new(bodies, types, &messages[0]);
    let ends = search.run();
    let mut readings = ends.iter().map(|&end| search.reading(end, &messages));
    let Some(reading) = readings.next() else {
        bail!(
            "--types does not fit its {} bytes of raw fields; list every field of each raw \
             DataSetMessage in order, with arrays as Float[] and padded strings as String(16)",
            search.bodies.iter().map(|body| body.len()).sum::<usize>()
        );
    };
    // As text, since NaN differs from itself.
    let content =
        |all: &[Resolved]| format!("{:?}", Vec::from_iter(all.iter().map(|it| &it.message)));
    if let Some(other) = readings.find(|other| content(other) != content(&reading)) {
        bail!(
            "--types fits in several ways that give different values, such as '{}' and '{}'; \
             give the one that the publisher uses",
            layout(&reading),
            layout(&other)
        );
    }
    if search.steps[ends[0]].cost > 0 {
        let is_padded = reading.iter().any(|it| it.configured_size.is_some());
        let padding = if is_padded { ", followed by zeros as padding" } else { "" };
        terminal::warn(&format!("the raw fields were read as '{}'{padding}", layout(&reading)));
    }
    Ok(reading)
}

fn layout(reading: &[Resolved]) -> String {
    let list = |it: &Resolved| Vec::from_iter(it.types.iter().map(spelling)).join(",");
    Vec::from_iter(reading.iter().filter(|it| !it.types.is_empty()).map(list)).join("/")
}

impl From<DataSetMessage> for Resolved {
    fn from(message: DataSetMessage) -> Self {
        Self { message, types: Vec::new(), configured_size: None }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    body: usize,
    offset: usize,
    next_type: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Attempt {
    AsGiven,
    Array { rank: i32 },
    PaddedString { limit: u32 },
    EndOfMessage,
}

/// What an attempt found.
enum Found {
    Start,
    Field(Box<FieldMetaData>, Value),
    /// The next DataSetMessage, if any, begins after `padding`.
    End {
        padding: usize,
    },
}

struct Step {
    previous: usize,
    found: Found,
    after: Position,
    cost: u32,
}

struct Search<'a> {
    bodies: Vec<&'a [u8]>,
    /// Each with whether its list ends there.
    types: Vec<(&'a FieldMetaData, bool)>,
    has_one_list: bool,
    /// Without a payload header, the one body also holds the DataSetMessages after it.
    is_unlisted: bool,
    first_flags: Option<u8>,
    steps: Vec<Step>,
    /// Cost, the step that it follows, and what to try.
    pending: BinaryHeap<Reverse<(u32, usize, Attempt)>>,
    effort: usize,
}

impl<'a> Search<'a> {
    fn new(bodies: Vec<&'a [u8]>, given: &'a Types, first: &DataSetMessage) -> Self {
        let marked = |list: &'a Vec<_>| (1..).zip(list).map(|(nth, it)| (it, nth == list.len()));
        Self {
            bodies,
            types: given.0.iter().flat_map(marked).collect(),
            has_one_list: given.0.len() == 1,
            is_unlisted: first.writer_id.is_none(),
            first_flags: first.encode(None).ok().and_then(|bytes| bytes.first().copied()),
            steps: Vec::new(),
            pending: BinaryHeap::new(),
            effort: 0,
        }
    }

    /// Returns the last step of each cheapest reading.
    fn run(&mut self) -> Vec<usize> {
        let (mut ends, mut ways) = (Vec::new(), BTreeMap::new());
        self.add(Step { previous: 0, found: Found::Start, after: Position::default(), cost: 0 });
        while let Some(Reverse((cost, previous, attempt))) = self.pending.pop() {
            self.effort += EFFORT_PER_ATTEMPT;
            let is_dearer = ends.first().is_some_and(|&end: &usize| cost > self.steps[end].cost);
            if is_dearer || self.effort > EFFORT_MAX {
                break;
            }
            let Some((found, after)) = self.attempt(attempt, previous, cost) else { continue };
            let count = ways.entry((after, matches!(found, Found::End { .. }))).or_insert(0);
            let is_end = after.body == self.bodies.len();
            if *count < WAYS_PER_POSITION_MAX && (!is_end || after.next_type == 0) {
                *count += 1;
                ends.extend(is_end.then_some(self.steps.len()));
                self.add(Step { previous, found, after, cost });
            }
        }
        ends
    }

    /// Records a step, and plans what may follow it.
    fn add(&mut self, step: Step) {
        let (Position { body, offset, next_type }, cost) = (step.after, step.cost);
        let mut plan = |more, attempt| {
            self.pending.push(Reverse((cost + more, self.steps.len(), attempt)));
        };
        let is_after_field = matches!(step.found, Found::Field(..));
        let list_has_ended = is_after_field && self.types[next_type - 1].1;
        if list_has_ended || is_after_field && self.has_one_list {
            let assumed = match self.bodies[body].get(offset) {
                Some(0) if list_has_ended => TRAILING_ZEROS,
                Some(flags) if !list_has_ended && self.first_flags == Some(*flags) => LIKE_HEADER,
                Some(_) if !list_has_ended => OTHER_HEADER,
                _ => 0,
            };
            plan(assumed, Attempt::EndOfMessage);
        }
        if !list_has_ended && body < self.bodies.len() {
            plan(0, Attempt::AsGiven);
            let given = self.types[next_type].0;
            if given.value_rank == FieldMetaData::SCALAR {
                plan(ARRAY_OR_PADDED_STRING, Attempt::Array { rank: 1 });
                plan(MATRIX, Attempt::Array { rank: 2 });
                if matches!(given.built_in_type, BuiltInType::String | BuiltInType::ByteString)
                    && given.max_string_length == 0
                    && let Some(length) = self.bodies[body][offset..].first_chunk()
                {
                    let limit = i32::from_le_bytes(*length).max(0).unsigned_abs() + 1;
                    plan(ARRAY_OR_PADDED_STRING, Attempt::PaddedString { limit });
                }
            }
        }
        self.steps.push(step);
    }

    fn attempt(&mut self, attempt: Attempt, from: usize, cost: u32) -> Option<(Found, Position)> {
        let at = self.steps[from].after;
        let rest = &self.bodies[at.body][at.offset..];
        let given = || self.types[at.next_type].0.clone();
        let field = match attempt {
            Attempt::EndOfMessage => return self.end_of_message(at, rest),
            Attempt::AsGiven => given(),
            Attempt::Array { rank } => FieldMetaData { value_rank: rank, ..given() },
            Attempt::PaddedString { limit } => {
                FieldMetaData { max_string_length: limit, ..given() }
            }
        };
        let Ok((value, size)) = field.read_raw(rest) else {
            self.effort += rest.len() / UNREAD_BYTES_PER_EFFORT;
            return None;
        };
        self.effort += size;
        match (attempt, &value) {
            (Attempt::PaddedString { limit }, _) => {
                // The bytes before this one were checked by the shorter attempts.
                rest.get(size - 1).filter(|&&byte| byte == 0)?;
                self.pending.push(Reverse((
                    cost,
                    from,
                    Attempt::PaddedString { limit: limit + 1 },
                )));
            }
            // Any eight bytes that begin with a zero would pass for an empty matrix.
            (Attempt::Array { rank: 2 }, Value::Array(array)) => drop(array.items()?.first()?),
            _ => {}
        }
        let after = Position { offset: at.offset + size, next_type: at.next_type + 1, ..at };
        Some((Found::Field(field.into(), value), after))
    }

    /// The types begin again once they are used up.
    fn end_of_message(&mut self, at: Position, rest: &[u8]) -> Option<(Found, Position)> {
        let padding = rest.iter().take_while(|&&byte| byte == 0).count();
        self.effort += rest.len() / UNREAD_BYTES_PER_EFFORT;
        let next_type = at.next_type % self.types.len();
        let mut after = Position { body: at.body + 1, offset: 0, next_type };
        if padding < rest.len() {
            let following = self.is_unlisted.then(|| unlisted(&rest[padding..]))??;
            if let Some(body) = &following.last()?.undecoded {
                let offset = self.bodies[at.body].len() - body.len();
                after = Position { body: at.body, offset, next_type };
            }
        }
        Some((Found::End { padding }, after))
    }

    fn reading(&self, end: usize, messages: &[DataSetMessage]) -> Vec<Resolved> {
        let earlier = |&step: &usize| (step != 0).then(|| self.steps[step].previous);
        let path = Vec::from_iter(std::iter::successors(Some(end), earlier));
        let mut all: Vec<Resolved> = messages.iter().cloned().map(Resolved::from).collect();
        let mut place = 0;
        for step in path.into_iter().rev().map(|step| &self.steps[step]) {
            while body_of(&all[place].message).is_none() {
                place += 1;
            }
            let Resolved { message, types, configured_size } = &mut all[place];
            match &step.found {
                Found::Start => {}
                Found::Field(field, value) => {
                    let index = types.len() as u16;
                    message.fields.push(Field { index, data: value.clone().into() });
                    types.push((**field).clone());
                }
                Found::End { padding } => {
                    let at = self.steps[step.previous].after;
                    let following = &self.bodies[at.body][at.offset + padding..];
                    let fields = std::mem::take(&mut message.fields);
                    let size = message.encode(None).map(|bytes| bytes.len() - following.len());
                    *configured_size = size.ok().filter(|_| *padding > 0);
                    (message.fields, message.undecoded) = (fields, None);
                    all.extend(unlisted(following).into_iter().flatten().map(Resolved::from));
                }
            }
        }
        all
    }
}

/// The valid DataSetMessages that `bytes` begins with, up to the first raw one.
fn unlisted(bytes: &[u8]) -> Option<Vec<DataSetMessage>> {
    let mut messages = Vec::new();
    DataSets::unlisted(bytes).read_all(&[], &mut messages).ok()?;
    let is_valid = |message: &DataSetMessage| message.header.kind != MessageKind::Invalid;
    messages.iter().all(is_valid).then_some(messages)
}
