//! Learns the types of a source's structures and enumerations while its values flow.

mod describe;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use opcua::client::Session;
use opcua::types::{self as ua, AttributeId, BrowseDirection, ReferenceTypeId};
use parking_lot::Mutex;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::tags::{Granted, SourceTags};
use plantmesh_core::types::{Answers, Gate, Questions, SourceTypes};
use plantmesh_pubsub::DataValue;
use tokio::sync::Notify;
use tracing::warn;

use super::convert;
use super::pace::Turns;
use describe::Asker;

const RETRY_MIN: Duration = Duration::from_millis(250);
const RETRY_MAX: Duration = Duration::from_secs(60);

/// One connection's way into the tag table.
pub struct Types<'a> {
    tags: &'a SourceTags,
    namespaces: Vec<String>,
    gate: Mutex<Gate>,
    asked: Notify,
}

impl<'a> Types<'a> {
    /// Forgets the types of the connection before.
    pub fn new(tags: &'a SourceTags, namespaces: Vec<String>) -> Self {
        let source = tags.source();
        *tags.types() = SourceTypes::default();
        let gate = Mutex::new(Gate::new(&source.name, source.tags.len(), namespaces.clone()));
        Self { tags, namespaces, gate, asked: Notify::new() }
    }

    /// The values that may be stored now. [`Types::learn`] stores the others.
    pub fn admit(&self, mut batch: Vec<(usize, DataValue)>) -> Vec<(usize, DataValue)> {
        let mut gate = self.gate.lock();
        gate.admit(&mut batch);
        if gate.has_questions() {
            self.asked.notify_one();
        }
        batch
    }

    /// A tag that the PLC has refused must not get a value that was held from before.
    pub fn revise(&self, granted: Granted) {
        granted.refused.iter().for_each(|refusal| self.gate.lock().forget(refusal.index));
        self.tags.revise(granted);
    }

    /// Must run in the task that stores the admitted values, so that a tag's values stay in order.
    pub async fn learn(&self, session: &Session, turns: &Turns) -> Infallible {
        let mut asker = Asker::new(session, turns);
        let mut retry = RETRY_MIN;
        loop {
            while !self.gate.lock().has_questions() {
                self.asked.notified().await;
            }
            let questions = self.gate.lock().questions();
            match self.answer(&mut asker, &questions).await {
                Ok(answers) => {
                    let released =
                        self.gate.lock().answered(questions, answers, &mut self.tags.types());
                    self.tags.store(released);
                    retry = RETRY_MIN;
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    // The first failure is most often the end of the connection.
                    if retry > RETRY_MIN {
                        let (source, error) =
                            (&self.tags.source().name, printable(&error.to_string()));
                        warn!(source, error, "the PLC gives no types; its structures are opaque");
                        self.tags.store(self.gate.lock().unanswered());
                    }
                    tokio::time::sleep(retry).await;
                    retry = RETRY_MAX.min(retry * 4);
                }
            }
        }
    }

    async fn answer(&self, asker: &mut Asker<'_>, questions: &Questions) -> Result<Answers> {
        let mut answers = Answers::default();
        let mut indexes = questions.structures.clone();
        if !questions.numbers.is_empty() && asker.has_enumerations().await? {
            indexes.extend(&questions.numbers);
        }
        if indexes.is_empty() && questions.encodings.is_empty() {
            return Ok(answers);
        }
        // A PLC may add namespaces while it runs.
        let namespaces = asker.namespaces().await?;
        ensure!(namespaces.starts_with(&self.namespaces), "it renumbered its namespaces");
        let tags = &self.tags.source().tags;
        let node = |index: usize| {
            let node = convert::node_id(&tags[index].node, &namespaces).ok()?;
            Some((index, ua::ReadValueId::new(node, AttributeId::DataType)))
        };
        let (indexes, reads): (Vec<_>, Vec<_>) = indexes.into_iter().filter_map(node).unzip();
        for (index, value) in indexes.into_iter().zip(asker.read(&reads).await?) {
            if let Some(ua::Variant::NodeId(id)) = value {
                let id = convert::our_node_id(&id);
                answers.survey.want(&id);
                answers.tags.push((index, id));
            }
        }

        // A value may be of a subtype of its tag's type, which only its encoding tells.
        let owner = |encoding| {
            let encoding = convert::their_node_id(encoding);
            describe::along(encoding, BrowseDirection::Inverse, ReferenceTypeId::HasEncoding)
        };
        let asked: Vec<_> = questions.encodings.iter().map(owner).collect();
        for owner in asker.browse(&asked).await?.iter().filter_map(|found| found.first()) {
            answers.survey.want(&convert::our_node_id(&owner.node_id.node_id));
        }

        loop {
            let level = answers.survey.next_level(self.gate.lock().registry());
            if level.is_empty() {
                break;
            }
            for ids in level.chunks(describe::ITEMS_PER_REQUEST_MAX) {
                for (id, described) in ids.iter().zip(asker.describe(ids).await?) {
                    answers.survey.add(id.clone(), described);
                }
            }
        }
        Ok(Answers { namespaces, ..answers })
    }
}
