//! openraft's log and vote: read from memory, and written through to storage in order.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;

use super::Types;
use super::vetting::share_a_log;
use crate::{Saved, Storage, StorageError, wire};

pub(super) const ENTRY_PREFIX: &str = "raft/entry/";
pub(super) const VOTE_KEY: &str = "raft/vote";
pub(super) const PURGED_KEY: &str = "raft/purged";
const COMMITTED_KEY: &str = "raft/committed";

#[derive(Clone)]
pub(crate) struct Log {
    contents: Arc<Mutex<Contents>>,
    storage: Storage,
}

struct Contents {
    entries: BTreeMap<u64, EntryOf<Types>>,
    vote: Option<VoteOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    /// As a rule saved with the next append, so that it costs no sync of its own.
    committed: Option<LogIdOf<Types>>,
}

fn entry_key(index: u64) -> String {
    format!("{ENTRY_PREFIX}{index:016x}")
}

impl Log {
    pub fn load(storage: Storage) -> Result<Log, StorageError> {
        let entries = storage.take_all::<EntryOf<Types>>(ENTRY_PREFIX)?;
        let contents = Contents {
            entries: entries.into_iter().map(|entry| (entry.log_id.index, entry)).collect(),
            vote: storage.take(VOTE_KEY)?,
            purged: storage.take(PURGED_KEY)?,
            committed: storage.take(COMMITTED_KEY)?.flatten(),
        };
        Ok(Log { contents: Arc::new(Mutex::new(contents)), storage })
    }

    /// Once this is saved, a restart replays at least what has been applied by now.
    pub fn save_progress(&self) -> Saved {
        self.storage.put(COMMITTED_KEY, &self.contents.lock().committed)
    }

    /// Whether these could be in the log of the leader with `vote`. Unless that leader has been
    /// replaced, its log holds all that is committed here, and all up to any entry of its own.
    pub fn can_be_leaders(&self, vote: &VoteOf<Types>, ids: &[LogIdOf<Types>]) -> bool {
        let Contents { entries, vote: own_vote, purged, committed } = &*self.contents.lock();
        let last = entries.values().next_back().map(|entry| entry.log_id);
        let shared =
            last.filter(|last| last.leader_id == vote.leader_id).max(*committed).max(*purged);
        let Some(shared) = shared.filter(|_| Some(vote) >= own_vote.as_ref()) else { return true };
        ids.iter().all(|id| match entries.get(&id.index) {
            Some(entry) if id.index <= shared.index => entry.log_id == *id,
            _ => share_a_log(id, &shared),
        })
    }

    pub fn len(&self) -> usize {
        self.contents.lock().entries.len()
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.contents.lock().entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.contents.lock().vote)
    }
}

/// Truncating and purging do not wait for the disk. Whatever is acknowledged later is behind them
/// in the queue, and a crash before that only brings back entries that Raft would drop again.
impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents.lock();
        let last = contents.entries.values().next_back().map(|entry| entry.log_id);
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id: last.or(contents.purged) })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.contents.lock().vote = Some(*vote);
        self.storage.put(VOTE_KEY, vote).wait().await;
        Ok(())
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.contents.lock().committed = committed;
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.contents.lock().committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let mut contents = self.contents.lock();
        let mut edits = vec![(COMMITTED_KEY.to_owned(), Some(wire::encode(&contents.committed)))];
        for entry in entries {
            edits.push((entry_key(entry.log_id.index), Some(wire::encode(&entry))));
            contents.entries.insert(entry.log_id.index, entry);
        }
        self.storage.write(edits, Some(Box::new(|| flushed.io_completed(Ok(())))));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let dropped = self.contents.lock().entries.split_off(&last.map_or(0, |id| id.index + 1));
        self.storage.write(dropped.into_keys().map(|index| (entry_key(index), None)), None);
        Ok(())
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        let mut contents = self.contents.lock();
        contents.purged = Some(last);
        let kept = contents.entries.split_off(&(last.index + 1));
        let dropped = std::mem::replace(&mut contents.entries, kept).into_keys();
        let mark = (PURGED_KEY.to_owned(), Some(wire::encode(&last)));
        self.storage.write(dropped.map(|index| (entry_key(index), None)).chain([mark]), None);
        Ok(())
    }
}
