//! Finds the tags that have vanished and asks again for those that are not delivered, while the
//! subscriptions run on.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use opcua::client::UARequest;
use opcua::client::services::DeleteMonitoredItems;
use opcua::types::{AttributeId, ReadValueId, StatusCode, TimestampsToReturn};
use plantmesh_core::tags::SourceTags;

use super::super::types::Types;
use super::{Items, convert, pace, refusal, subscription};

/// How many tags one round looks for. Some servers do not tell a subscriber that a node is gone.
const PATROL_TAGS_MAX: usize = 100;
const RETRY_ROUNDS_MAX: u32 = 8;
/// With two sampling intervals, how long an item has to deliver before it is replaced.
const ITEM_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Upkeep {
    /// The tags at which the patrol and the retries go on.
    patrol_from: usize,
    retry_from: usize,
    /// How many rounds pass between retries, and how many have since the last.
    retry_rounds: u32,
    rounds: u32,
}

impl Items<'_> {
    /// One round, for once a second. Fails if the subscriptions must be built afresh.
    pub async fn tend(&mut self, tags: &SourceTags, types: &Types<'_>) -> Result<()> {
        let Ok(namespaces) = subscription::read_namespaces(self.session).await else {
            return Ok(());
        };
        ensure!(namespaces.starts_with(&self.namespaces), "the PLC renumbered its namespaces");
        self.namespaces = namespaces;
        self.patrol(types).await;
        self.upkeep.rounds += 1;
        if self.upkeep.rounds >= self.upkeep.retry_rounds {
            let is_in_vain = self.retry(tags, types).await?;
            let longer = (self.upkeep.retry_rounds * 2).clamp(1, RETRY_ROUNDS_MAX);
            self.upkeep.retry_rounds = if is_in_vain { longer } else { 0 };
            self.upkeep.rounds = 0;
        }
        Ok(())
    }

    async fn patrol(&mut self, types: &Types<'_>) {
        let from = self.upkeep.patrol_from;
        let to = self.items.len().min(from + PATROL_TAGS_MAX.min(self.limits.nodes_per_read));
        let read = (from..to).filter(|tag| self.items[*tag].is_some()).filter_map(|tag| {
            let node = convert::node_id(&self.source.tags[tag].node, &self.namespaces).ok()?;
            Some((tag, ReadValueId::new(node, AttributeId::NodeClass)))
        });
        let (asked, nodes): (Vec<_>, Vec<_>) = read.unzip();
        if !nodes.is_empty() {
            match self.session.read(&nodes, TimestampsToReturn::Neither, 0.0).await {
                Ok(answers) => {
                    let answers = asked.into_iter().zip(answers.iter().map(|data| data.status()));
                    let gone = answers.filter(|(_, s)| *s == StatusCode::BadNodeIdUnknown);
                    types.revise(self.granted(gone.map(|(tag, s)| refusal(tag, s)).collect()));
                }
                Err(error) if subscription::asks_for_less(error.status()) => {
                    self.limits.nodes_per_read = nodes.len().div_ceil(2);
                    return;
                }
                Err(_) => {}
            }
        }
        self.upkeep.patrol_from = if to == self.items.len() { 0 } else { to };
    }

    /// Asks for one batch, and for more while that helps. Returns whether it asked in vain.
    async fn retry(&mut self, tags: &SourceTags, types: &Types<'_>) -> Result<bool> {
        let patience = ITEM_PATIENCE + 2 * self.source.sampling;
        let mut lacking = tags.lacking();
        lacking.retain(|tag| self.items[*tag].is_none_or(|i| i.created.elapsed() >= patience));
        let start = lacking.partition_point(|tag| *tag < self.upkeep.retry_from);
        lacking.rotate_left(start);
        let mut is_in_vain = !lacking.is_empty();
        for batch in lacking.chunks(self.pace.items().min(self.limits.items_per_call)) {
            self.upkeep.retry_from = batch.last().map_or(0, |last| last + 1);
            let without_item = |items: &Self| {
                Vec::from_iter(batch.iter().copied().filter(|tag| items.items[*tag].is_none()))
            };
            let lacked = without_item(self);
            self.remove(batch).await?;
            types.revise(self.add(without_item(self)).await?);
            if lacked.iter().all(|tag| self.items[*tag].is_none()) {
                break;
            }
            is_in_vain = false;
        }
        Ok(is_in_vain)
    }

    /// An item that the PLC will not delete is kept, so that no tag ever has two.
    async fn remove(&mut self, tags: &[usize]) -> Result<()> {
        let mut by_subscription: BTreeMap<usize, Vec<(usize, u32)>> = BTreeMap::new();
        for (tag, item) in tags.iter().filter_map(|tag| Some((*tag, self.items[*tag]?))) {
            by_subscription.entry(item.subscription).or_default().push((tag, item.id));
        }
        for (subscription, items) in by_subscription {
            let subscription = &mut self.subscriptions[subscription];
            let request = DeleteMonitoredItems::new(subscription.id, self.session)
                .items_to_delete(items.iter().map(|(_, id)| *id).collect());
            match request.send(self.session.channel()).await {
                Ok(_) => {
                    subscription.item_count -= items.len();
                    items.iter().for_each(|(tag, _)| self.items[*tag] = None);
                }
                Err(error) if pace::is_fatal(error.status()) => return Err(error.into()),
                Err(_) => self.pace.refused(items.len()),
            }
        }
        Ok(())
    }
}
