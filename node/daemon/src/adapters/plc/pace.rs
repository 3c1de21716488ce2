//! How many items to put in one request, and what a PLC means when it refuses one.

use std::time::Duration;

use opcua::types::StatusCode;

use super::subscription::asks_for_less;

const ITEMS_MAX: usize = 500;
/// A request that times out may only have met a broken link, so that never shrinks them below this.
const SLOW_ITEMS_MIN: usize = 25;
/// A limit may be shared with other clients, so requests grow again after so many in a row.
const SUCCESSES_TO_GROW: u32 = 8;
/// How often a PLC is asked again that is too busy for even one item.
pub const BUSY_TRIES_MAX: u32 = 20;

/// It outlives a connection, since a request that is too slow ends one.
pub struct Pace {
    items: usize,
    items_max: usize,
    successes: u32,
}

impl Default for Pace {
    fn default() -> Self {
        Self { items: ITEMS_MAX, items_max: ITEMS_MAX, successes: 0 }
    }
}

impl Pace {
    pub fn items(&self) -> usize {
        self.items.min(self.items_max)
    }

    pub fn succeeded(&mut self) {
        self.successes += 1;
        if self.successes == SUCCESSES_TO_GROW {
            (self.items, self.successes) = (ITEMS_MAX.min(self.items * 2), 0);
        }
    }

    pub fn refused(&mut self, items: usize) {
        (self.items, self.successes) = (items.div_ceil(2), 0);
    }

    pub fn timed_out(&mut self) {
        self.items_max = SLOW_ITEMS_MIN.max(self.items_max / 2);
    }
}

/// Keeps the requests of a session's concurrent jobs apart, since a PLC's limit may cover all that
/// are outstanding.
#[derive(Default)]
pub struct Turns(tokio::sync::Mutex<()>);

impl Turns {
    pub async fn take<T>(&self, requests: impl Future<Output = T>) -> T {
        let _turn = self.0.lock().await;
        requests.await
    }
}

/// Random, so that the nodes of a cell take turns.
pub async fn wait_while_busy() {
    tokio::time::sleep(Duration::from_millis(rand::random_range(25..175))).await;
}

/// Whether the same request may succeed in a moment.
pub fn is_busy(status: StatusCode) -> bool {
    let busy = [
        StatusCode::BadResourceUnavailable,
        StatusCode::BadOutOfMemory,
        StatusCode::BadServerTooBusy,
        StatusCode::BadTcpServerTooBusy,
    ];
    busy.contains(&status) || asks_for_less(status)
}

/// Whether the session is of no more use. After a timeout, nobody knows what the PLC has done.
pub fn is_fatal(status: StatusCode) -> bool {
    [
        StatusCode::BadTimeout,
        StatusCode::BadRequestTimeout,
        StatusCode::BadCommunicationError,
        StatusCode::BadConnectionClosed,
        StatusCode::BadNotConnected,
        StatusCode::BadSecureChannelClosed,
        StatusCode::BadSecureChannelIdInvalid,
        StatusCode::BadSessionClosed,
        StatusCode::BadSessionIdInvalid,
        StatusCode::BadSessionNotActivated,
        StatusCode::BadSubscriptionIdInvalid,
        StatusCode::BadServerHalted,
        StatusCode::BadShutdown,
    ]
    .contains(&status)
}

pub fn refuses_deadband(status: StatusCode) -> bool {
    [
        StatusCode::BadFilterNotAllowed,
        StatusCode::BadDeadbandFilterInvalid,
        StatusCode::BadMonitoredItemFilterInvalid,
        StatusCode::BadMonitoredItemFilterUnsupported,
        StatusCode::BadNotSupported,
        StatusCode::BadNotImplemented,
    ]
    .contains(&status)
}
