//! Keeps a node that crashes again and again from filling its PLCs' session slots.
//!
//! A run that is killed leaves its sessions behind until they time out. A record on disk tells the
//! next run how many of those orphans there may be. A node that its cell can do without waits sooner.

use std::sync::Once;
use std::time::{Duration, SystemTime};

use plantmesh_core::is_unread_by_a_peer;
use plantmesh_core::tags::SourceTags;
use plantmesh_mesh::{Mesh, StorageError};
use tokio::time::{Instant, sleep};

use super::handshake::SESSION_TIMEOUT;

/// How many killed runs may still have sessions when this one opens its own.
const ORPHANS_MAX: usize = 2;
/// The same while a peer does not read the source, so that a stream may depend on this node.
const ORPHANS_IN_NEED_MAX: usize = 5;
const LOOK_PERIOD: Duration = Duration::from_millis(50);
/// When the sessions of earlier runs time out. It is `Some` while its writer may have sessions too.
const KEY: &str = "daemon/orphaned-sessions";
type Record = Option<Vec<SystemTime>>;

pub struct Orphans {
    mesh: Option<Mesh>,
    expiries: Vec<SystemTime>,
    room_at: Instant,
    room_in_need_at: Instant,
    recorded: Once,
}

/// Remembers nothing.
impl Default for Orphans {
    fn default() -> Self {
        let (now, recorded) = (Instant::now(), Once::new());
        Self { mesh: None, expiries: Vec::new(), room_at: now, room_in_need_at: now, recorded }
    }
}

impl Orphans {
    pub fn recall(mesh: &Mesh) -> Result<Self, StorageError> {
        let (now, mut expiries) = (SystemTime::now(), Vec::new());
        if let Some(earlier) = mesh.storage().take::<Record>(KEY)?.flatten() {
            // Only the wall clock outlives a run. A time too far ahead shows that it has stepped.
            let latest = now + SESSION_TIMEOUT;
            expiries.extend(earlier.into_iter().filter(|expiry| (now..=latest).contains(expiry)));
            expiries.push(latest);
        }
        let [room_at, room_in_need_at] = [ORPHANS_MAX, ORPHANS_IN_NEED_MAX].map(|orphans_max| {
            let last_too_many = expiries.iter().rev().nth(orphans_max);
            let wait = last_too_many.and_then(|expiry| expiry.duration_since(now).ok());
            Instant::now() + wait.unwrap_or(Duration::ZERO)
        });
        expiries.drain(..expiries.len().saturating_sub(ORPHANS_IN_NEED_MAX));
        Ok(Self { mesh: Some(mesh.clone()), expiries, room_at, room_in_need_at, ..Self::default() })
    }

    pub async fn wait_for_room(&self, tags: &SourceTags) {
        let Some(mesh) = &self.mesh else { return };
        let is_needed = || is_unread_by_a_peer(mesh, &tags.source().name);
        while Instant::now() < self.room_in_need_at
            || (Instant::now() < self.room_at && !is_needed())
        {
            tags.warn(Some(
                "this node keeps being killed, and waits for its old sessions to time out; see \
                 its log for why"
                    .into(),
            ));
            sleep(LOOK_PERIOD).await;
        }
        tags.warn(None);
    }

    /// Does not wait for the disk.
    pub fn note_session(&self) {
        if let Some(mesh) = &self.mesh {
            self.recorded.call_once(|| _ = mesh.storage().put(KEY, &Some(&self.expiries)));
        }
    }

    pub async fn note_all_closed(&self) {
        if let Some(mesh) = self.mesh.as_ref().filter(|_| self.recorded.is_completed()) {
            _ = mesh.storage().put(KEY, &Record::None).or_fault().await;
        }
    }
}
