//! What clients may ask of the server. docs/opcua-server.md states it.

use std::time::Duration;

use opcua::server::ServerBuilder;

/// Monitored tag values, over all clients.
pub const ITEMS_MAX: usize = 500_000;
pub const SAMPLING_MAX: Duration = Duration::from_hours(1);
/// In one response, over all its nodes. Continuation points lead to the rest.
pub const CHILDREN_PER_BROWSE_MAX: usize = 10_000;

pub const TOKEN_LIFETIME_MS_MAX: u32 = 300_000;
/// The library ends a channel, renewed or not, 4/3 as many *seconds* after it opened: eleven years.
/// It keeps every old key for as many milliseconds, so this must not be much longer.
pub const TOKEN_LIFETIME_MS_OF_LIBRARY: u32 = 3 * 86_400_000;

const OPERATIONS_MAX: usize = 10_000;
const MESSAGE_BYTES_MAX: usize = 16 << 20;
/// Part 6 lets a client choose chunks this small.
const CHUNK_BYTES_MIN: usize = 8192;
const PUBLISHING_MS_MIN: u8 = 10;

pub fn apply(builder: ServerBuilder) -> ServerBuilder {
    let mut builder = builder
        .max_sessions(100)
        .max_session_timeout_ms(60_000)
        .max_secure_channel_token_lifetime_ms(TOKEN_LIFETIME_MS_OF_LIBRARY)
        .max_message_size(MESSAGE_BYTES_MAX)
        .max_chunk_count(MESSAGE_BYTES_MAX / CHUNK_BYTES_MIN)
        // Above the operation limits, so that a request which passes one is told so.
        .max_array_length(10 * OPERATIONS_MAX)
        .max_browse_continuation_points(1000)
        .subscription_poll_interval_ms(PUBLISHING_MS_MIN.into());

    let operations = &mut builder.limits_mut().operational;
    operations.max_nodes_per_read = OPERATIONS_MAX;
    operations.max_nodes_per_register_nodes = OPERATIONS_MAX;
    operations.max_monitored_items_per_call = OPERATIONS_MAX;
    operations.max_nodes_per_browse = 1000;
    operations.max_references_per_browse_node = 1000;
    operations.max_nodes_per_translate_browse_paths_to_node_ids = 1000;
    operations.max_subscriptions_per_call = 100;

    let subscriptions = &mut builder.limits_mut().subscriptions;
    subscriptions.max_subscriptions_per_session = 100;
    subscriptions.max_pending_publish_requests = 200;
    subscriptions.min_publishing_interval_ms = PUBLISHING_MS_MIN.into();
    subscriptions.min_sampling_interval_ms = 0.0;
    subscriptions.max_monitored_items_per_sub = 250_000;
    subscriptions.max_monitored_item_queue_size = 1000;
    subscriptions.max_notifications_per_publish = 1000;
    // Twice the messages that one value of every item needs.
    subscriptions.max_queued_notifications = 500;
    builder
}
