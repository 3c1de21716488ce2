//! One subscription to all of a source's tags.
//!
//! The publish requests are sent from here, not by the library, which hides keep-alives. They are
//! the only proof that a subscription with unchanging values is alive.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use opcua::client::services::{
    CreateMonitoredItems, CreateSubscription, ModifySubscription, Publish,
};
use opcua::client::{Session, UARequest};
use opcua::types::{
    DataChangeNotification, ExtensionObject, MonitoredItemCreateRequest, MonitoringMode,
    MonitoringParameters, NodeId, StatusChangeNotification, StatusCode, TimestampsToReturn,
    VariableId,
};
use plantmesh_core::plant::Source;
use plantmesh_core::tags::{Granted, Refusal, SourceTags};
use plantmesh_pubsub::DataValue;

use super::convert;

const PUBLISHING_INTERVAL_MAX: Duration = Duration::from_millis(250);
/// A quarter of the tag table's quiet limit.
const KEEP_ALIVE: Duration = Duration::from_millis(500);
/// How long the PLC keeps the subscription without a publish request, as while items are added.
const LIFETIME: Duration = Duration::from_secs(60);
const ITEMS_PER_REQUEST_MAX: usize = 500;
/// Bounds how long one response holds up the thread and the tag table, which publishers share.
const NOTIFICATIONS_PER_RESPONSE_MAX: u32 = 1000;

/// Returns the subscription's id, and what the PLC granted.
pub async fn create(session: &Session, source: &Source) -> Result<(u32, Granted)> {
    let namespaces = read_namespaces(session).await.context("cannot read the PLC's namespaces")?;
    let (id, keep_alive) = (create_empty(session, source.sampling).await)
        .context("the PLC did not grant a subscription")?;
    let mut granted = Granted { keep_alive, ..Granted::default() };
    let mut next = 0;
    let mut batch_size = ITEMS_PER_REQUEST_MAX;
    while next < source.tags.len() {
        let batch = next..source.tags.len().min(next + batch_size);
        let mut items = Vec::new();
        let mut unresolved = Vec::new();
        for index in batch.clone() {
            match convert::node_id(&source.tags[index].node, &namespaces) {
                Ok(node) => items.push(item(index, node, source.sampling)),
                Err(reason) => unresolved
                    .push(Refusal { reason, ..refusal(index, StatusCode::BadNodeIdUnknown) }),
            }
        }
        match add_items(session, id, items, &mut granted).await {
            Ok(()) => next = batch.end,
            Err(error) if batch.len() > 1 && asks_for_less(error.status()) => {
                batch_size = batch.len() / 2;
                continue;
            }
            Err(error) => return Err(error).context("cannot subscribe to the tags"),
        }
        granted.refused.append(&mut unresolved);
        // Resolving takes time even where no request follows.
        tokio::task::yield_now().await;
    }
    Ok((id, granted))
}

async fn read_namespaces(session: &Session) -> Result<Vec<String>> {
    let node = NodeId::from(VariableId::Server_NamespaceArray);
    let read = session.read(&[node.into()], TimestampsToReturn::Neither, 0.0).await?;
    let value = read.into_iter().next().and_then(|data| data.value).context("it gave none")?;
    Ok(value.try_cast_to()?)
}

/// Returns the id and the granted time between keep-alives.
async fn create_empty(session: &Session, sampling: Duration) -> Result<(u32, Duration)> {
    let asked = sampling.min(PUBLISHING_INTERVAL_MAX);
    let created = CreateSubscription::new(session)
        .publishing_interval(asked)
        .max_keep_alive_count(intervals_in(KEEP_ALIVE, asked))
        .max_lifetime_count(intervals_in(LIFETIME, asked))
        .max_notifications_per_publish(NOTIFICATIONS_PER_RESPONSE_MAX)
        .send(session.channel())
        .await?;
    let mut interval = from_millis(created.revised_publishing_interval).unwrap_or(asked);
    let mut count = created.revised_max_keep_alive_count;
    // Keep-alives are counted in intervals, so a PLC that slows those down delays them as well.
    if interval > asked && count > intervals_in(KEEP_ALIVE, interval) {
        let modified = ModifySubscription::new(created.subscription_id, session)
            .publishing_interval(interval)
            .max_keep_alive_count(intervals_in(KEEP_ALIVE, interval))
            .max_lifetime_count(intervals_in(LIFETIME, interval).max(3))
            .max_notifications_per_publish(NOTIFICATIONS_PER_RESPONSE_MAX)
            .send(session.channel())
            .await?;
        interval = from_millis(modified.revised_publishing_interval).unwrap_or(interval);
        count = modified.revised_max_keep_alive_count;
    }
    Ok((created.subscription_id, interval.saturating_mul(count.max(1))))
}

async fn add_items(
    session: &Session,
    subscription_id: u32,
    items: Vec<MonitoredItemCreateRequest>,
    granted: &mut Granted,
) -> Result<(), opcua::types::Error> {
    if items.is_empty() {
        return Ok(());
    }
    let created = CreateMonitoredItems::new(subscription_id, session)
        .timestamps_to_return(TimestampsToReturn::Both)
        .items_to_create(items)
        .send(session.channel())
        .await?;
    for item in created.results {
        if item.result.status_code.is_bad() {
            let index = index_of(item.requested_parameters.client_handle);
            granted.refused.push(refusal(index, item.result.status_code));
        } else {
            let sampling = from_millis(item.result.revised_sampling_interval);
            granted.sampling = granted.sampling.max(sampling);
        }
    }
    Ok(())
}

/// Stores what the PLC reports. Returns only with the reason why it no longer can.
pub async fn receive(session: &Session, subscription_id: u32, tags: &SourceTags) -> Result<()> {
    let mut last_data = None;
    let mut last_number = 0;
    while let Some(patience) = tags.patience() {
        let mut request = Publish::new(session);
        if last_data == Some(last_number) {
            request = request.ack(subscription_id, last_number);
        }
        let Ok(response) = tokio::time::timeout(patience, request.send(session.channel())).await
        else {
            break;
        };
        let message = response
            .map_err(|error| anyhow!("the link to the PLC broke: {}", error.status()))?
            .notification_message;
        let notifications = message.notification_data.unwrap_or_default();
        let number = message.sequence_number;
        if !notifications.is_empty() {
            // A lost change would leave the value before it Good. Some servers let a keep-alive use
            // up a number, so the message may follow either.
            let follows = |last: u32| number == last.wrapping_add(1).max(1);
            let unbroken = last_data.is_none_or(follows) || follows(last_number);
            ensure!(unbroken, "the PLC skipped a message of the subscription");
            last_data = Some(number);
        }
        last_number = number;
        tags.update(changes(session, &notifications)?);
    }
    bail!("the PLC's subscription went silent; check the PLC and the network to it")
}

fn changes(
    session: &Session,
    notifications: &[ExtensionObject],
) -> Result<Vec<(usize, DataValue)>> {
    let context = session.encoding_context().read();
    let (context, mut scratch) = (context.context(), Vec::new());
    let mut changes = Vec::new();
    for notification in notifications {
        if let Some(change) = notification.inner_as::<StatusChangeNotification>() {
            bail!("the PLC ended the subscription: {}", change.status);
        }
        let Some(change) = notification.inner_as::<DataChangeNotification>() else { continue };
        changes.extend(change.monitored_items.iter().flatten().map(|item| {
            (index_of(item.client_handle), convert::data_value(&item.value, &context, &mut scratch))
        }));
    }
    Ok(changes)
}

fn item(index: usize, node: NodeId, sampling: Duration) -> MonitoredItemCreateRequest {
    let parameters = MonitoringParameters {
        // The library replaces a handle of 0.
        client_handle: index as u32 + 1,
        sampling_interval: sampling.as_secs_f64() * 1e3,
        queue_size: 1,
        discard_oldest: true,
        ..Default::default()
    };
    MonitoredItemCreateRequest::new(node.into(), MonitoringMode::Reporting, parameters)
}

fn index_of(client_handle: u32) -> usize {
    client_handle.wrapping_sub(1) as usize
}

fn refusal(index: usize, status: StatusCode) -> Refusal {
    Refusal {
        index,
        status: plantmesh_pubsub::StatusCode(status.bits()),
        reason: status.to_string(),
    }
}

pub fn asks_for_less(status: StatusCode) -> bool {
    [
        StatusCode::BadTooManyOperations,
        StatusCode::BadRequestTooLarge,
        StatusCode::BadResponseTooLarge,
        StatusCode::BadEncodingLimitsExceeded,
    ]
    .contains(&status)
}

/// At least one.
fn intervals_in(span: Duration, interval: Duration) -> u32 {
    (span.div_duration_f64(interval) as u32).max(1)
}

/// `None` for a number that is no duration.
fn from_millis(millis: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(millis / 1e3).ok()
}
