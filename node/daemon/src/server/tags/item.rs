//! Puts a value in the queue of one monitored item, exactly as it is.
//!
//! async-opcua keeps the queue and applies the client's filter, with two faults that a gateway
//! cannot live with. Without a filter it compares values alone, and so misses a change of status.
//! And it times samples by their source timestamps, and gives one that comes early another.

use opcua::server::{CreateMonitoredItem, MonitoredItem, Subscription};
use opcua::types::{DataValue, DateTime, NumericRange, StatusCode, Variant};

use super::range;
use super::value::status_only;

/// What we know of the value that the library compares the next one with.
pub struct Previous {
    status: StatusCode,
    value: Option<Variant>,
    /// Not earlier than its source timestamp, and `None` only if it has none.
    source_time: Option<DateTime>,
}

impl Previous {
    /// Also returns the item's first value.
    pub fn start(request: &mut CreateMonitoredItem, data: DataValue) -> (Self, DataValue) {
        if request.sampling_interval() < 0.0 {
            // One sample in each publishing interval, which the library lets nobody revise.
            request.revise_queue_size(1);
        } else if request.sampling_interval() > 0.0 {
            // We keep the interval ourselves. The library takes this for zero.
            request.revise_sampling_interval(f64::MIN_POSITIVE);
        }
        let data = sliceable(data, &request.item_to_monitor().index_range);
        let (status, source_time) = (data.status(), data.source_timestamp);
        (Self { status, value: data.value.clone(), source_time }, data)
    }

    pub fn follow_with(&mut self, data: DataValue, subscription: &mut Subscription, id: u32) {
        let Some(item) = subscription.get(&id).filter(|item| item.is_sampling()) else { return };
        let range = &item.item_to_monitor().index_range;
        let is_whole = *range == NumericRange::None;
        let mut data = sliceable(data, range);
        let status = data.status();
        let is_news = status != self.status;
        if is_whole && status.is_bad() && is_news != (self.value == Some(Variant::Empty)) {
            // Two forms of null, which differ only to the library, tell two Bad codes apart.
            data.value = Some(Variant::Empty);
        }
        let looks_unchanged = data.value == self.value || !is_whole && self.value.is_some();
        let mut needs_bridge = is_news && !status.is_bad() && looks_unchanged;
        let is_early = self.is_early(&data, item);
        let (is_alone, was_empty) = (item.queue_size() == 1, !item.has_notifications());
        (self.status, self.value) = (status, data.value.clone());

        let now = data.server_timestamp.unwrap_or_default();
        let mut offer = |data| {
            subscription.notify_data_value(&id, data, &now);
            subscription.get(&id).is_some_and(MonitoredItem::has_notifications)
        };
        if is_early && !needs_bridge {
            // No timestamp is better than a false one. A queue of one lets us replace it unseen.
            let timeless = DataValue { source_timestamp: None, ..data.clone() };
            let is_queued = offer(timeless);
            needs_bridge = is_queued && is_alone;
            if !needs_bridge {
                self.source_time.take_if(|_| is_news || is_queued && was_empty);
                return;
            }
        }
        if needs_bridge {
            offer(bridge_to(&data));
        }
        let source_time = data.source_timestamp;
        let is_taken = offer(data) && was_empty || is_news || needs_bridge;
        self.source_time = if is_taken { source_time } else { self.source_time.max(source_time) };
    }

    /// Whether the library would change its source timestamp.
    fn is_early(&self, data: &DataValue, item: &MonitoredItem) -> bool {
        let interval_ms = item.sampling_interval();
        self.source_time.zip(data.source_timestamp).is_some_and(|(previous, next)| {
            interval_ms < 0.0 || next - previous < item.sampling_interval_as_time_delta()
        })
    }
}

/// A timeless null that passes every filter, and after which `data` does too.
fn bridge_to(data: &DataValue) -> DataValue {
    let status = match data.status() {
        StatusCode::UncertainInitialValue => StatusCode::Uncertain,
        _ => StatusCode::UncertainInitialValue,
    };
    DataValue { value: data.value.is_none().then_some(Variant::Empty), ..status_only(status) }
}

fn sliceable(data: DataValue, range: &NumericRange) -> DataValue {
    match &data.value {
        Some(value) if !range::suits_library(value, range) => {
            status_only(StatusCode::BadIndexRangeNoData)
        }
        _ => data,
    }
}
