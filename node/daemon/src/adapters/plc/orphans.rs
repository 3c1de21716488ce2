//! Keeps a node that crashes again and again from filling its PLCs' session slots.
//!
//! A run that is killed leaves its sessions behind until they time out. A record on disk tells the
//! next run how many of those orphans there may be.

use std::sync::Once;
use std::time::{Duration, SystemTime};

use plantmesh_core::tags::SourceTags;
use plantmesh_mesh::{Storage, StorageError};
use tokio::time::{Instant, sleep_until};

use super::handshake::SESSION_TIMEOUT;

/// How many killed runs may still have sessions when this one opens its own.
const ORPHANS_MAX: usize = 2;
/// When the sessions of earlier runs time out. It is `Some` while its writer may have sessions too.
const KEY: &str = "daemon/orphaned-sessions";
type Record = Option<Vec<SystemTime>>;

pub struct Orphans {
    storage: Option<Storage>,
    expiries: Vec<SystemTime>,
    room_at: Instant,
    recorded: Once,
}

/// Remembers nothing.
impl Default for Orphans {
    fn default() -> Self {
        Self { storage: None, expiries: Vec::new(), room_at: Instant::now(), recorded: Once::new() }
    }
}

impl Orphans {
    pub fn recall(storage: &Storage) -> Result<Self, StorageError> {
        let (now, mut expiries) = (SystemTime::now(), Vec::new());
        if let Some(earlier) = storage.take::<Record>(KEY)?.flatten() {
            // Only the wall clock outlives a run. A time too far ahead shows that it has stepped.
            let latest = now + SESSION_TIMEOUT;
            expiries.extend(earlier.into_iter().filter(|expiry| (now..=latest).contains(expiry)));
            expiries.push(latest);
        }
        let last_too_many = expiries.iter().rev().nth(ORPHANS_MAX);
        let wait = last_too_many.and_then(|expiry| expiry.duration_since(now).ok());
        let room_at = Instant::now() + wait.unwrap_or(Duration::ZERO);
        expiries.drain(..expiries.len().saturating_sub(ORPHANS_MAX));
        Ok(Self { storage: Some(storage.clone()), expiries, room_at, recorded: Once::new() })
    }

    pub async fn wait_for_room(&self, tags: &SourceTags) {
        if Instant::now() < self.room_at {
            tags.warn(Some(
                "this node keeps being killed, and waits for its old sessions to time out; see \
                 its log for why"
                    .into(),
            ));
            sleep_until(self.room_at).await;
            tags.warn(None);
        }
    }

    /// Does not wait for the disk.
    pub fn note_session(&self) {
        if let Some(storage) = &self.storage {
            self.recorded.call_once(|| _ = storage.put(KEY, &Some(&self.expiries)));
        }
    }

    pub async fn note_all_closed(&self) {
        if let Some(storage) = self.storage.as_ref().filter(|_| self.recorded.is_completed()) {
            _ = storage.put(KEY, &Record::None).or_fault().await;
        }
    }
}
