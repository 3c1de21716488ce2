//! A session's subscriptions, and the messages that they send.
//!
//! The publish requests are sent from here, not by the library, which hides keep-alives. They are
//! the only proof that a subscription with unchanging values is alive.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use opcua::client::services::{CreateSubscription, ModifySubscription, Publish};
use opcua::client::{Session, UARequest};
use opcua::types::{
    DataChangeNotification, Error, ExtensionObject, NodeId, StatusChangeNotification, StatusCode,
    TimestampsToReturn, TryFromVariant, VariableId,
};
use plantmesh_core::plant::Source;
use plantmesh_core::tags::SourceTags;
use plantmesh_pubsub::DataValue;
use tokio::time::{Instant, timeout_at};

use super::types::Types;
use super::{convert, pace};

const PUBLISHING_INTERVAL_MAX: Duration = Duration::from_millis(250);
/// A quarter of the tag table's quiet limit.
const KEEP_ALIVE: Duration = Duration::from_millis(500);
/// How long the PLC keeps a subscription without a publish request. That must last while the items
/// are added, and is also how long one outlives a node that died.
const LIFETIME_MIN: Duration = Duration::from_secs(15);
const LIFETIME_PER_TAG: Duration = Duration::from_millis(5);
/// Bounds how long one response holds up the thread and the tag table, which publishers share.
const NOTIFICATIONS_PER_RESPONSE_MAX: u32 = 1000;

const SKIPPED: &str = "the PLC skipped a message of the subscription";

pub async fn read_namespaces(session: &Session) -> Result<Vec<String>> {
    read_value(session, VariableId::Server_NamespaceArray).await?.context("it gave none")
}

/// `None` if the PLC has no such value. Fails only if the session does.
pub async fn read_value<T: TryFromVariant>(
    session: &Session,
    variable: VariableId,
) -> Result<Option<T>, Error> {
    let node = [NodeId::from(variable).into()];
    for _ in 0..pace::BUSY_TRIES_MAX {
        match session.read(&node, TimestampsToReturn::Neither, 0.0).await {
            Ok(read) => {
                let data = read.into_iter().next().filter(|data| !data.status().is_bad());
                return Ok(data.and_then(|data| data.value?.try_cast_to().ok()));
            }
            Err(error) if pace::is_fatal(error.status()) => return Err(error),
            Err(error) if pace::is_busy(error.status()) => pace::wait_while_busy().await,
            Err(_) => break,
        }
    }
    Ok(None)
}

/// Returns the id of an empty subscription, and the granted time between its keep-alives.
pub async fn create(session: &Session, source: &Source) -> Result<(u32, Duration), Error> {
    let asked = source.sampling.min(PUBLISHING_INTERVAL_MAX);
    let lifetime = LIFETIME_MIN + LIFETIME_PER_TAG * source.tags.len() as u32;
    let created = CreateSubscription::new(session)
        .publishing_interval(asked)
        .max_keep_alive_count(intervals_in(KEEP_ALIVE, asked))
        .max_lifetime_count(intervals_in(lifetime, asked))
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
            .max_lifetime_count(intervals_in(lifetime, interval).max(3))
            .max_notifications_per_publish(NOTIFICATIONS_PER_RESPONSE_MAX)
            .send(session.channel())
            .await?;
        interval = from_millis(modified.revised_publishing_interval).unwrap_or(interval);
        count = modified.revised_max_keep_alive_count;
    }
    Ok((created.subscription_id, interval.saturating_mul(count.max(1))))
}

/// The messages of one subscription that has delivered values.
struct Feed {
    last_data: u32,
    last_number: u32,
    heard_at: Instant,
}

/// Stores what the PLC reports. Returns only with the reason why it no longer can.
pub async fn receive(
    session: &Session,
    tags: &SourceTags,
    types: &Types<'_>,
    quiet_limit: Duration,
) -> Result<Infallible> {
    let mut feeds: BTreeMap<u32, Feed> = BTreeMap::new();
    let mut request = Publish::new(session);
    while let Some(patience) = tags.patience() {
        // One subscription can die while the others go on.
        let limits = feeds.values().map(|feed| feed.heard_at + quiet_limit);
        let deadline = limits.fold(Instant::now() + patience, Instant::min);
        let answer = timeout_at(deadline, request.send(session.channel())).await;
        let Some(response) = answer.ok().filter(|_| Instant::now() < deadline) else { break };
        let response = response.map_err(|error| match error.status() {
            StatusCode::BadNoSubscription => anyhow!("the PLC dropped the subscription"),
            status => anyhow!("the link to the PLC broke: {status}"),
        })?;
        let (id, message) = (response.subscription_id, response.notification_message);
        let notifications = message.notification_data.unwrap_or_default();
        let (number, heard_at) = (message.sequence_number, Instant::now());
        request = Publish::new(session);
        if !notifications.is_empty() {
            // A lost change would leave the value before it Good. Some servers let a keep-alive use
            // up a number, so the message may follow either.
            let follows = |last: u32| number == last.wrapping_add(1).max(1);
            let last = feeds.insert(id, Feed { last_data: number, last_number: number, heard_at });
            let unbroken = last.is_none_or(|l| follows(l.last_data) || follows(l.last_number));
            ensure!(unbroken, SKIPPED);
            request = request.ack(id, number);
        } else if let Some(feed) = feeds.get_mut(&id) {
            // A keep-alive bears the next number, and so shows the loss of a last message.
            let is_ahead = number.wrapping_sub(feed.last_number).cast_signed() > 1;
            let has_wrapped = number == 1 || feed.last_number == 0;
            ensure!(!is_ahead || has_wrapped, SKIPPED);
            (feed.last_number, feed.heard_at) = (number, heard_at);
        }
        tags.update(types.admit(changes(session, &notifications)?));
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

/// The library replaces a handle of 0.
pub fn handle_of(index: usize) -> u32 {
    index as u32 + 1
}

fn index_of(client_handle: u32) -> usize {
    client_handle.wrapping_sub(1) as usize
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
pub fn intervals_in(span: Duration, interval: Duration) -> u32 {
    (span.div_duration_f64(interval) as u32).max(1)
}

/// `None` for a number that is no duration.
pub fn from_millis(millis: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(millis / 1e3).ok()
}
