//! A source's monitored items in one session, in as many subscriptions as the PLC needs.

mod upkeep;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use anyhow::{Context, Result};
use opcua::client::services::{CreateMonitoredItems, DeleteSubscriptions};
use opcua::client::{Session, UARequest};
use opcua::types::{
    DataChangeFilter, DataChangeTrigger, DeadbandType, ExtensionObject, MonitoredItemCreateRequest,
    MonitoredItemCreateResult, MonitoringMode, MonitoringParameters, NodeId, StatusCode,
    TimestampsToReturn, VariableId,
};
use plantmesh_core::plant::Source;
use plantmesh_core::tags::{Granted, Refusal};
use tokio::time::Instant;

use super::pace::{self, Pace};
use super::{convert, subscription};

/// Without a `queue-size`, the PLC is asked to hold the changes of this long.
const QUEUE_SPAN: Duration = Duration::from_secs(1);
const QUEUE_SIZE_DEFAULT_MAX: u32 = 100;
const FULL: StatusCode = StatusCode::BadTooManyMonitoredItems;

pub struct Items<'a> {
    session: &'a Session,
    source: &'a Source,
    pace: &'a mut Pace,
    limits: Limits,
    pub namespaces: Vec<String>,
    subscriptions: Vec<Subscription>,
    /// By tag.
    items: Vec<Option<Item>>,
    deadbands_refused: BTreeSet<usize>,
    sampling: Option<Duration>,
    keep_alive: Duration,
    is_plc_full: bool,
    upkeep: upkeep::Upkeep,
}

/// As the PLC states them. It may have others that it does not state.
struct Limits {
    items_per_call: usize,
    items_per_subscription: usize,
    nodes_per_read: usize,
}

struct Subscription {
    id: u32,
    item_count: usize,
}

#[derive(Clone, Copy)]
struct Item {
    /// An index into `subscriptions`.
    subscription: usize,
    id: u32,
    created: Instant,
}

/// The tags that are being added.
#[derive(Default)]
struct Work {
    waiting: VecDeque<(usize, NodeId)>,
    refused: Vec<Refusal>,
}

impl Work {
    fn put_back(&mut self, tags: Vec<(usize, NodeId)>) {
        tags.into_iter().rev().for_each(|tag| self.waiting.push_front(tag));
    }

    fn refuse_all(&mut self, status: StatusCode) {
        self.refused.extend(self.waiting.drain(..).map(|(tag, _)| refusal(tag, status)));
    }
}

impl<'a> Items<'a> {
    /// Subscribes to every tag that the PLC will give.
    pub async fn subscribe(
        session: &'a Session,
        source: &'a Source,
        pace: &'a mut Pace,
    ) -> Result<(Self, Granted)> {
        let namespaces = (subscription::read_namespaces(session).await)
            .context("cannot read the PLC's namespaces")?;
        let limits = Limits::read(session).await.context("cannot read the PLC's limits")?;
        let (id, keep_alive) = (subscription::create(session, source).await)
            .context("the PLC did not grant a subscription")?;
        let mut items = Self {
            session,
            source,
            pace,
            limits,
            namespaces,
            subscriptions: vec![Subscription { id, item_count: 0 }],
            items: vec![None; source.tags.len()],
            deadbands_refused: BTreeSet::new(),
            sampling: None,
            keep_alive,
            is_plc_full: false,
            upkeep: upkeep::Upkeep::default(),
        };
        let granted = items.add((0..source.tags.len()).collect()).await?;
        Ok((items, granted))
    }

    /// Whether the last [`add`](Self::add) ran out of room.
    pub fn is_plc_full(&self) -> bool {
        self.is_plc_full
    }

    /// Takes tags that have no item. Fails only if the session does.
    pub async fn add(&mut self, tags: Vec<usize>) -> Result<Granted> {
        let mut work = Work::default();
        for tag in tags {
            match convert::node_id(&self.source.tags[tag].node, &self.namespaces) {
                Ok(node) => work.waiting.push_back((tag, node)),
                Err(reason) => (work.refused)
                    .push(Refusal { reason, ..refusal(tag, StatusCode::BadNodeIdUnknown) }),
            }
            // Publishers share this thread.
            tokio::task::coop::consume_budget().await;
        }
        self.spread(&mut work).await.context("cannot subscribe to the tags")?;
        self.is_plc_full = !work.waiting.is_empty();
        work.refuse_all(FULL);
        Ok(self.granted(work.refused))
    }

    fn granted(&self, refused: Vec<Refusal>) -> Granted {
        Granted {
            refused,
            sampling: self.sampling,
            keep_alive: self.keep_alive,
            deadbands_refused: self.deadbands_refused.len(),
            ..Granted::default()
        }
    }

    /// Fills the subscriptions that there are, then new ones, until one of those takes nothing.
    async fn spread(&mut self, work: &mut Work) -> Result<()> {
        for subscription in 0..self.subscriptions.len() {
            self.fill(subscription, work).await?;
        }
        while !work.waiting.is_empty() {
            let id = match subscription::create(self.session, self.source).await {
                Ok((id, _)) => id,
                Err(error) if pace::is_fatal(error.status()) => return Err(error.into()),
                Err(_) => break,
            };
            self.subscriptions.push(Subscription { id, item_count: 0 });
            self.fill(self.subscriptions.len() - 1, work).await?;
            if self.subscriptions.pop_if(|new| new.item_count == 0).is_some() {
                let request = DeleteSubscriptions::new(self.session).subscription(id);
                _ = request.send(self.session.channel()).await;
                break;
            }
        }
        Ok(())
    }

    /// Adds waiting tags to one subscription, until it is full.
    async fn fill(&mut self, subscription: usize, work: &mut Work) -> Result<()> {
        let (mut fit_max, mut busy_tries) = (self.limits.items_per_call, 0);
        loop {
            let Subscription { id, item_count } = self.subscriptions[subscription];
            let room = self.limits.items_per_subscription.saturating_sub(item_count);
            let count = self.pace.items().min(fit_max).min(room).min(work.waiting.len());
            if count == 0 {
                return Ok(());
            }
            let batch = Vec::from_iter(work.waiting.drain(..count));
            let requests = batch.iter().map(|(tag, node)| self.request(*tag, node)).collect();
            let created = CreateMonitoredItems::new(id, self.session)
                .timestamps_to_return(TimestampsToReturn::Both)
                .items_to_create(requests)
                .send(self.session.channel())
                .await;
            let statuses = match created {
                Ok(created) => {
                    let results = created.results.into_iter().map(|item| item.result);
                    let results = batch.iter().zip(results);
                    Vec::from_iter(results.map(|((tag, _), r)| self.note(*tag, subscription, &r)))
                }
                Err(error) if pace::is_fatal(error.status()) => {
                    if error.status() == StatusCode::BadTimeout {
                        self.pace.timed_out();
                    }
                    return Err(error.into());
                }
                Err(error) if count == 1 || pace::refuses_deadband(error.status()) => {
                    vec![error.status(); count]
                }
                // Halving finds the size that the PLC takes, or the one tag that it stumbles over.
                Err(error) => {
                    match error.status() {
                        FULL => fit_max = count / 2,
                        _ => self.pace.refused(count),
                    }
                    work.put_back(batch);
                    continue;
                }
            };
            let (is_full, is_busy) =
                (statuses.contains(&FULL), statuses.iter().copied().find(|s| pace::is_busy(*s)));
            self.sort_out(batch, &statuses, work);
            if is_full {
                return Ok(());
            }
            if statuses.iter().any(StatusCode::is_good) {
                busy_tries = 0;
            }
            match is_busy {
                None => self.pace.succeeded(),
                Some(status) if busy_tries == pace::BUSY_TRIES_MAX => work.refuse_all(status),
                Some(_) => {
                    busy_tries += 1;
                    self.pace.refused(count);
                    pace::wait_while_busy().await;
                }
            }
        }
    }

    fn note(
        &mut self,
        tag: usize,
        subscription: usize,
        result: &MonitoredItemCreateResult,
    ) -> StatusCode {
        if !result.status_code.is_bad() {
            let (id, created) = (result.monitored_item_id, Instant::now());
            self.items[tag] = Some(Item { subscription, id, created });
            self.subscriptions[subscription].item_count += 1;
            let sampling = subscription::from_millis(result.revised_sampling_interval);
            self.sampling = self.sampling.max(sampling);
        }
        result.status_code
    }

    /// Puts back the tags that are worth another try, and notes the other refusals.
    fn sort_out(&mut self, batch: Vec<(usize, NodeId)>, statuses: &[StatusCode], work: &mut Work) {
        let mut again = Vec::new();
        for ((tag, node), &status) in batch.into_iter().zip(statuses).filter(|(_, s)| s.is_bad()) {
            let drops_deadband = pace::refuses_deadband(status) && self.deadband(tag).is_some();
            if drops_deadband {
                self.deadbands_refused.insert(tag);
            }
            if drops_deadband || status == FULL || pace::is_busy(status) {
                again.push((tag, node));
            } else {
                work.refused.push(refusal(tag, status));
            }
        }
        work.put_back(again);
    }

    fn deadband(&self, tag: usize) -> Option<f64> {
        let deadband = self.source.deadband_of(&self.source.tags[tag]);
        deadband.filter(|_| !self.deadbands_refused.contains(&tag))
    }

    fn request(&self, tag: usize, node: &NodeId) -> MonitoredItemCreateRequest {
        let Source { sampling, queue_size, .. } = *self.source;
        let filter = self.deadband(tag).map(|deadband_value| DataChangeFilter {
            trigger: DataChangeTrigger::StatusValue,
            deadband_type: DeadbandType::Absolute as u32,
            deadband_value,
        });
        // A queue of one never reports that it overflowed.
        let samples = subscription::intervals_in(QUEUE_SPAN, sampling);
        let parameters = MonitoringParameters {
            client_handle: subscription::handle_of(tag),
            sampling_interval: sampling.as_secs_f64() * 1e3,
            filter: filter.map_or_else(ExtensionObject::null, ExtensionObject::from_message),
            queue_size: queue_size.unwrap_or(samples.clamp(2, QUEUE_SIZE_DEFAULT_MAX)),
            discard_oldest: true,
        };
        MonitoredItemCreateRequest::new(node.clone().into(), MonitoringMode::Reporting, parameters)
    }
}

impl Limits {
    async fn read(session: &Session) -> Result<Self> {
        use VariableId::{
            Server_ServerCapabilities_MaxMonitoredItemsPerSubscription as PerSubscription,
            Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall as PerCall,
            Server_ServerCapabilities_OperationLimits_MaxNodesPerRead as PerRead,
        };
        let limit = |stated: Option<u32>| stated.filter(|n| *n > 0).unwrap_or(u32::MAX) as usize;
        Ok(Self {
            items_per_call: limit(subscription::read_value(session, PerCall).await?),
            items_per_subscription: limit(
                subscription::read_value(session, PerSubscription).await?,
            ),
            nodes_per_read: limit(subscription::read_value(session, PerRead).await?),
        })
    }
}

fn refusal(index: usize, status: StatusCode) -> Refusal {
    Refusal {
        index,
        status: plantmesh_pubsub::StatusCode(status.bits()),
        reason: status.to_string(),
    }
}
