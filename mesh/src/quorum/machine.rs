//! openraft's state machine. The state lives in memory, so applying an entry waits for no disk;
//! a restart loads the last snapshot and replays the log behind it.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StoredMembership};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Types;
use super::state::{Command, Reply, State};
use crate::lease::LeaseTable;
use crate::{Roster, Storage, StorageError, wire};

const SNAPSHOT_KEY: &str = "snapshot";

/// The state and the log position that it stands for, saved as one record.
type Image = (SnapshotMetaOf<Types>, Bytes);

pub(super) struct Applied {
    pub contents: Mutex<Contents>,
    pub leases: watch::Sender<Arc<LeaseTable>>,
    /// The number of entries that `leases` stands for. A copy from a peer can put it ahead.
    pub leases_count: watch::Sender<u64>,
    /// The number of entries applied. It moves after everything else.
    pub count: watch::Sender<u64>,
    roster: watch::Sender<Arc<Roster>>,
}

impl Applied {
    /// Takes the table as it is after `count` entries, unless a newer one is known.
    pub fn offer_leases(&self, count: u64, changed: Option<Arc<LeaseTable>>) {
        self.leases_count.send_if_modified(|known| {
            let is_newer = count > *known;
            if is_newer {
                *known = count;
                changed.into_iter().for_each(|table| drop(self.leases.send_replace(table)));
            }
            is_newer
        });
    }

    /// The table and its count, if that is above `count`.
    pub fn leases_after(&self, count: u64) -> Option<(u64, Arc<LeaseTable>)> {
        let known = self.leases_count.borrow();
        (*known > count).then(|| (*known, self.leases.borrow().clone()))
    }
}

#[derive(Default)]
pub(super) struct Contents {
    pub state: State,
    position: SnapshotMetaOf<Types>,
    image: Option<Image>,
}

#[derive(Clone)]
pub(crate) struct Machine {
    applied: Arc<Applied>,
    storage: Storage,
}

impl Machine {
    pub(super) fn load(
        storage: Storage,
        roster: watch::Sender<Arc<Roster>>,
    ) -> Result<Machine, StorageError> {
        let (contents, leases, leases_count, count) = Default::default();
        let applied = Arc::new(Applied { contents, leases, leases_count, count, roster });
        let machine = Machine { applied, storage };
        if let Some(image) = machine.storage.take(SNAPSHOT_KEY)? {
            machine.restore(image).map_err(|_| StorageError::Damaged(SNAPSHOT_KEY.into()))?;
        }
        Ok(machine)
    }

    pub(super) fn applied(&self) -> Arc<Applied> {
        self.applied.clone()
    }

    fn restore(&self, image: Image) -> io::Result<()> {
        let state = wire::decode(&image.1).map_err(io::Error::other)?;
        *self.applied.contents.lock() =
            Contents { state, position: image.0.clone(), image: Some(image) };
        self.publish(true);
        Ok(())
    }

    fn publish(&self, leases_changed: bool) {
        let Contents { state, position, .. } = &*self.applied.contents.lock();
        if state.roster.version() > self.applied.roster.borrow().version() {
            self.applied.roster.send_replace(Arc::new(state.roster.clone()));
        }
        let count = position.last_log_id.map_or(0, |id| id.index + 1);
        self.applied.offer_leases(count, leases_changed.then(|| Arc::new(state.leases.clone())));
        self.applied.count.send_replace(count);
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Machine;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let position = &self.applied.contents.lock().position;
        Ok((position.last_log_id, position.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut leases_changed = false;
        while let Some((entry, responder)) = entries.try_next().await? {
            let Contents { state, position, .. } = &mut *self.applied.contents.lock();
            position.last_log_id = Some(entry.log_id);
            let reply = match entry.payload {
                EntryPayload::Blank => Reply::Done,
                EntryPayload::Normal(proposal) => {
                    leases_changed |=
                        matches!(proposal.command, Command::Lease(_) | Command::Found(_));
                    state.apply(proposal)
                }
                EntryPayload::Membership(membership) => {
                    position.last_membership =
                        StoredMembership::new(Some(entry.log_id), membership);
                    Reply::Done
                }
            };
            if let Some(responder) = responder {
                responder.send(reply);
            }
        }
        self.publish(leases_changed);
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Machine {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        data: Bytes,
    ) -> io::Result<()> {
        let image = (meta.clone(), data);
        self.restore(image.clone())?;
        self.storage.put(SNAPSHOT_KEY, &image).wait().await;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Bytes>>> {
        let image = self.applied.contents.lock().image.clone();
        Ok(image.map(|(meta, snapshot)| Snapshot { meta, snapshot }))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Bytes>> {
        // Queued under the lock, so that it cannot overwrite a newer one that is being installed.
        let ((meta, snapshot), saved) = {
            let mut contents = self.applied.contents.lock();
            let image = (contents.position.clone(), wire::encode(&contents.state));
            contents.image = Some(image.clone());
            let saved = self.storage.put(SNAPSHOT_KEY, &image);
            (image, saved)
        };
        saved.wait().await;
        Ok(Snapshot { meta, snapshot })
    }
}
