//! What one node sees at its door, for an application that keeps a record.

use tokio::sync::broadcast;

use crate::NodeId;

/// A listener that falls further behind misses the oldest.
const UNREAD_MAX: usize = 256;

/// Each text is in whole sentences.
#[derive(Clone, Debug)]
pub enum Incident {
    /// A peer was turned away. It is told once while that peer keeps calling.
    PeerRefused(String),
    Quarantined {
        node: NodeId,
        text: String,
    },
    /// `name` is what the caller called itself.
    JoinRefused {
        name: String,
        cause: String,
    },
}

pub(crate) fn channel() -> broadcast::Sender<Incident> {
    broadcast::Sender::new(UNREAD_MAX)
}
