//! The sending side of the connection to one peer.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use quinn::Connection;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::host::{Delivery, MESSAGE_BYTES_MAX};

/// While there is no connection, the oldest message is dropped to make room.
const WAITING_MAX: usize = 16;
/// What a short message counts for against the budget, which bounds their number too.
const MESSAGE_COST_MIN: usize = 16 << 10;

pub(super) struct Link {
    connection: Option<Connection>,
    waiting: VecDeque<(Delivery, Bytes)>,
    pub is_dialling: bool,
    /// Bytes that may be on their way at once; a message past that is dropped. Each kind has its
    /// own, so that bulk cannot crowd out Raft.
    urgent_budget: Arc<Semaphore>,
    bulk_budget: Arc<Semaphore>,
}

impl Default for Link {
    fn default() -> Link {
        Link {
            connection: None,
            waiting: VecDeque::new(),
            is_dialling: false,
            urgent_budget: Arc::new(Semaphore::new(MESSAGE_BYTES_MAX)),
            bulk_budget: Arc::new(Semaphore::new(MESSAGE_BYTES_MAX)),
        }
    }
}

impl Link {
    /// The newest connection wins: a peer that has restarted knows nothing of the older one.
    pub fn connected(&mut self, runtime: &Handle, connection: Connection) {
        self.connection = Some(connection);
        for (delivery, message) in std::mem::take(&mut self.waiting) {
            self.send(runtime, delivery, message);
        }
    }

    pub fn is_connected(&mut self) -> bool {
        self.connection.take_if(|connection| connection.close_reason().is_some());
        self.connection.is_some()
    }

    pub fn is_in_use(&mut self) -> bool {
        self.is_dialling || self.is_connected()
    }

    pub fn give_up_waiting(&mut self) {
        self.waiting.clear();
    }

    pub fn send(&mut self, runtime: &Handle, delivery: Delivery, message: Bytes) {
        let Some(connection) = self.connection.clone() else {
            if self.waiting.len() == WAITING_MAX {
                self.waiting.pop_front();
            }
            return self.waiting.push_back((delivery, message));
        };
        let (budget, priority) = match delivery {
            Delivery::Datagram => return drop(connection.send_datagram(message)),
            Delivery::Urgent => (&self.urgent_budget, 1),
            Delivery::Bulk => (&self.bulk_budget, 0),
        };
        let cost = u32::try_from(message.len().max(MESSAGE_COST_MIN)).unwrap_or(u32::MAX);
        let Ok(permit) = budget.clone().try_acquire_many_owned(cost) else { return };
        runtime.spawn(async move {
            let _permit = permit;
            let mut stream = connection.open_uni().await.ok()?;
            stream.set_priority(priority).ok()?;
            stream.write_chunk(message).await.ok()?;
            stream.finish().ok()
        });
    }
}
