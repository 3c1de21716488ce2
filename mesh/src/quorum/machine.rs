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
use tokio::sync::{broadcast, watch};

use super::Types;
use super::log::Log;
use super::state::{Command, Proposal, Reply, State};
use crate::lease::LeaseTable;
use crate::store::keyspace::KeyCommand;
use crate::store::{News, SwitchCommand};
use crate::{Roster, Storage, StorageError, wire};

pub(super) const SNAPSHOT_KEY: &str = "snapshot";

/// What an entry costs in memory beside its command.
const ENTRY_OVERHEAD_BYTES: usize = 200;
/// A watcher that falls this far behind compares everything instead.
const NEWS_MAX: usize = 1024;

/// The state and the log position that it stands for, saved as one record.
pub(super) type Image = (SnapshotMetaOf<Types>, Bytes);

pub(super) struct Applied {
    pub contents: Mutex<Contents>,
    pub leases: watch::Sender<Arc<LeaseTable>>,
    /// The number of entries that `leases` stands for. A copy from a peer can put it ahead.
    pub leases_count: watch::Sender<u64>,
    /// The number of entries applied. It moves after everything else.
    pub count: watch::Sender<u64>,
    pub roster: watch::Sender<Arc<Roster>>,
    pub key_news: broadcast::Sender<News>,
    pub switch_news: watch::Sender<()>,
    pub vault_news: watch::Sender<()>,
}

/// Which parts of the state some entries may have changed.
#[derive(Clone, Copy, Default)]
struct Touched {
    leases: bool,
    switches: bool,
    vault: bool,
}

impl Touched {
    const ALL: Touched = Touched { leases: true, switches: true, vault: true };

    fn note(&mut self, command: &Command) {
        match command {
            Command::Member(_) => *self = Touched::ALL,
            Command::Lease(_) => self.leases = true,
            Command::Keys(command) => self.switches |= matches!(command, KeyCommand::Switch(_)),
            Command::Vault(_) => self.vault = true,
        }
    }
}

impl Applied {
    /// Takes a roster that the quorum has committed, unless a newer one is known.
    pub fn offer_roster(&self, roster: &Roster) {
        self.roster.send_if_modified(|known| {
            let is_newer = roster.version() > known.version();
            if is_newer {
                *known = Arc::new(roster.clone());
            }
            is_newer
        });
    }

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
    /// Roughly how many bytes of log have been applied since the image was made.
    logged_since: usize,
}

#[derive(Clone)]
pub(crate) struct Machine {
    applied: Arc<Applied>,
    storage: Storage,
    log: Log,
}

impl Machine {
    pub(super) fn load(
        storage: Storage,
        log: Log,
        roster: watch::Sender<Arc<Roster>>,
    ) -> Result<Machine, StorageError> {
        let (contents, leases, leases_count, count, switch_news, vault_news) = Default::default();
        let key_news = broadcast::Sender::new(NEWS_MAX);
        let applied = Arc::new(Applied {
            contents,
            leases,
            leases_count,
            count,
            roster,
            key_news,
            switch_news,
            vault_news,
        });
        let machine = Machine { applied, storage, log };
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
            Contents { state, position: image.0.clone(), image: Some(image), logged_since: 0 };
        self.publish(Touched::ALL);
        let _ = self.applied.key_news.send(News::Anything);
        Ok(())
    }

    fn execute(&self, state: &mut State, proposal: Proposal) -> Reply {
        let is_late = matches!(
            proposal.command,
            Command::Keys(KeyCommand::Switch(SwitchCommand::Late { .. }))
        );
        let era = state.keyspace.routing.era;
        let reply = state.apply(proposal);
        if era != state.keyspace.routing.era {
            // Ahead of any eventual write of the new era, so that no restart finds one without it.
            self.log.save_progress();
        }
        let written = state.keyspace.written.drain(..).map(News::Changed);
        let anything = (is_late || era != state.keyspace.routing.era).then_some(News::Anything);
        written.chain(anything).for_each(|news| drop(self.applied.key_news.send(news)));
        reply
    }

    fn publish(&self, touched: Touched) {
        // Offered without the lock, for which a thread that has borrowed one of them may be waiting.
        let known = self.applied.roster.borrow().version();
        let (roster, leases, count) = {
            let Contents { state, position, .. } = &*self.applied.contents.lock();
            (
                (state.roster.version() > known).then(|| state.roster.clone()),
                touched.leases.then(|| Arc::new(state.leases.clone())),
                position.last_log_id.map_or(0, |id| id.index + 1),
            )
        };
        roster.iter().for_each(|roster| self.applied.offer_roster(roster));
        for (news, is_due) in [
            (&self.applied.switch_news, touched.switches),
            (&self.applied.vault_news, touched.vault),
        ] {
            news.send_if_modified(|()| is_due);
        }
        self.applied.offer_leases(count, leases);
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
        let mut touched = Touched::default();
        while let Some((entry, responder)) = entries.try_next().await? {
            let Contents { state, position, logged_since, .. } = &mut *self.applied.contents.lock();
            position.last_log_id = Some(entry.log_id);
            let reply = match entry.payload {
                EntryPayload::Blank => Reply::Done,
                EntryPayload::Normal(proposal) => {
                    touched.note(&proposal.command);
                    *logged_since += ENTRY_OVERHEAD_BYTES + wire::size_of(&proposal);
                    self.execute(state, proposal)
                }
                EntryPayload::Membership(membership) => {
                    state.raft_voters = membership.get_joint_config().clone();
                    position.last_membership =
                        StoredMembership::new(Some(entry.log_id), membership);
                    Reply::Done
                }
            };
            if let Some(responder) = responder {
                responder.send(reply);
            }
        }
        self.publish(touched);
        Ok(())
    }

    /// A snapshot costs as much as the state, so a large state is given a longer log.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Machine> {
        let contents = self.applied.contents.lock();
        let size = contents.image.as_ref().map_or(0, |(_, bytes)| bytes.len());
        (force || contents.logged_since >= size / 2).then(|| self.clone())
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
        // Queued first, so that it is on disk before anything that is done in the light of it.
        let saved = self.storage.put(SNAPSHOT_KEY, &image);
        self.restore(image)?;
        saved.wait().await;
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
            (contents.image, contents.logged_since) = (Some(image.clone()), 0);
            let saved = self.storage.put(SNAPSHOT_KEY, &image);
            (image, saved)
        };
        saved.wait().await;
        Ok(Snapshot { meta, snapshot })
    }
}
