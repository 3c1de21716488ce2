//! This node's document of eventual writes, and its reading of the others'.
//!
//! A write reaches peers only once it is on this node's disk. Otherwise a peer could drop its own
//! older write in favour of one that a power cut then takes back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::index::Index;
use super::keyspace::Keyspace;
use super::watch::News;
use super::{Change, Quota, Stamp, StoreError, Version};
use crate::documents::{Documents, Entries, Position, Serial, Shelf};
use crate::host::Lane;
use crate::links::Links;
use crate::membership::Duty;
use crate::quorum::Quorum;
use crate::{Member, NodeId, Roster, wire};

/// Past this many unsaved bytes a write is refused.
const UNSAVED_BYTES_MAX: usize = 4 << 20;
const GARBAGE_CHECK_EVERY: Duration = Duration::from_secs(2);
/// The entries that say which roster and which routing the writer has followed. No key is empty or
/// has a control character.
const ROSTER_ENTRY: &str = "";
const ERA_ENTRY: &str = "\0";

pub(crate) struct Eventual {
    links: Arc<Links>,
    quorum: Quorum,
    documents: Documents,
    boot: u64,
    book: Mutex<Book>,
    has_unsaved: Notify,
    saved_batches: watch::Sender<u64>,
}

#[derive(Default)]
struct Book {
    index: Index,
    /// How far each other node's document has been read, and the roster version that it states.
    read: BTreeMap<NodeId, (Position, u64)>,
    own_roster: u64,
    /// The latest era that any document states.
    latest_era: u64,
    unsaved: Entries,
    unsaved_bytes: usize,
    /// How many batches have been taken for saving.
    batches: u64,
    /// `None` until this run's first write, since a document has one author.
    generation: Option<Generation>,
    may_have_garbage: bool,
}

/// What the current document may still take before its history outweighs its contents.
struct Generation {
    number: u64,
    changes_left: usize,
    bytes_left: usize,
}

impl Eventual {
    pub fn shelf(node: NodeId) -> Shelf {
        Shelf { name: format!("keys/{node}"), keep: 1, durable: true, owner: Some(node) }
    }

    pub fn start(
        links: Arc<Links>,
        quorum: Quorum,
        documents: Documents,
        boot: u64,
    ) -> Arc<Eventual> {
        let (book, has_unsaved, saved_batches) = Default::default();
        let host = links.host.clone();
        let eventual =
            Arc::new(Eventual { links, quorum, documents, boot, book, has_unsaved, saved_batches });
        eventual.read_document(&mut eventual.book.lock(), eventual.links.me);
        eventual.read_documents();
        host.spawn(Lane::Background, eventual.clone().follow_documents());
        host.spawn(Lane::Background, eventual.clone().save_for_ever());
        eventual
    }

    /// Both layers as of one instant.
    pub(super) fn view<T>(&self, look: impl FnOnce(&Index, &Keyspace) -> T) -> T {
        self.with_book(|book, keyspace, _| look(&book.index, keyspace))
    }

    pub fn versions(&self) -> usize {
        self.view(|index, _| index.len())
    }

    /// A keyspace that alone shows what both layers do now.
    pub fn flattened(&self) -> Keyspace {
        self.view(|index, keyspace| {
            let mut flat = Keyspace { switches: Default::default(), ..keyspace.clone() };
            index
                .live_under("")
                .for_each(|(key, version)| flat.set(key.clone(), version.value.clone()));
            flat
        })
    }

    fn with_book<T>(&self, work: impl FnOnce(&mut Book, &Keyspace, &Roster) -> T) -> T {
        let book = &mut *self.book.lock();
        self.quorum.read(|state| {
            book.index.follow(&state.keyspace);
            work(book, &state.keyspace, &state.roster)
        })
    }

    /// The batch to wait for, or `None` if the key is strong or about to be.
    pub(super) fn write(&self, key: &str, value: Option<Bytes>) -> Result<Option<u64>, StoreError> {
        let wall = self.links.host.clock.wall().duration_since(SystemTime::UNIX_EPOCH);
        let (me, wall_ms) = (self.links.me, wall.unwrap_or_default().as_millis() as u64);
        self.with_book(|book, keyspace, roster| {
            if keyspace.routing.mode.is_strong_key(key) || keyspace.switches.freezes(key) {
                return Ok(None);
            }
            if roster.get(me).ok_or(StoreError::NotCaughtUp)?.duty == Duty::Leaving {
                return Err(StoreError::Leaving);
            }
            if visible(&book.index, keyspace, key) == value.as_ref() {
                // What is visible may be this node's own write that is still unsaved.
                return Ok(Some(book.batches + u64::from(book.unsaved.contains_key(key))));
            }
            if book.unsaved_bytes >= UNSAVED_BYTES_MAX {
                return Err(StoreError::Busy);
            }
            book.index.check_quota(keyspace, key, Quota::of(key, value.as_ref()))?;
            // It must also beat a write from a switch that this node has yet to hear of.
            let seen_era = book.index.live(key).map_or(0, |seen| seen.stamp.era);
            let era = keyspace.routing.era.max(seen_era);
            let count = book.index.count.saturating_add(1);
            let stamp = Stamp { era, count, wall_ms, writer: me };
            self.record(book, key, Version { stamp, value: value.clone() });
            self.quorum.announce(News::Changed(Change { key: key.to_owned(), value }));
            Ok(Some(book.batches + 1))
        })
    }

    pub(super) async fn saved(&self, batch: u64) {
        let _ = self.saved_batches.subscribe().wait_for(|saved| *saved >= batch).await;
    }

    /// Waits until everything written so far is on disk.
    pub async fn flush(&self) {
        let batch = {
            let book = self.book.lock();
            book.batches + u64::from(!book.unsaved.is_empty())
        };
        self.saved(batch).await;
    }

    fn record(&self, book: &mut Book, key: &str, version: Version) {
        let entry = wire::encode(&version);
        book.unsaved_bytes += key.len() + entry.len();
        book.unsaved.insert(key.to_owned(), entry);
        book.index.set(self.links.me, key, Some(version));
        book.may_have_garbage = true;
        self.has_unsaved.notify_one();
    }

    async fn follow_documents(self: Arc<Self>) {
        let mut last_departure = 0;
        let (mut digest, mut roster) = (self.documents.digest(), self.links.roster.clone());
        loop {
            // In this order, since nothing more arrives from a node once the roster has lost it.
            let known = roster.borrow_and_update().clone();
            self.read_documents();
            if std::mem::replace(&mut last_departure, known.last_departure())
                != known.last_departure()
            {
                self.adopt_from_the_departed(&known).await;
            }
            tokio::select! {
                biased;
                Ok(()) = roster.changed() => {}
                Ok(()) = digest.changed() => {}
                else => return,
            }
        }
    }

    fn read_documents(&self) {
        let book = &mut *self.book.lock();
        let others = self.documents.take_changed_owners().into_iter();
        let others = others.filter(|owner| *owner != self.links.me);
        // Watchers hear only the outcome: half-way, a deletion may be gone and what it hid not yet.
        let winners = Vec::from_iter(others.flat_map(|owner| self.read_document(book, owner)));
        self.quorum.read(|state| {
            book.index.follow(&state.keyspace);
            for key in winners {
                let value = visible(&book.index, &state.keyspace, &key).cloned();
                self.quorum.announce(News::Changed(Change { key, value }));
            }
        });
    }

    /// Returns the keys whose winner has changed.
    fn read_document(&self, book: &mut Book, owner: NodeId) -> Vec<String> {
        let (known, mut roster) = book.read.get(&owner).copied().unwrap_or_default();
        let Some((position, entries)) = self.documents.read_after(&Eventual::shelf(owner), known)
        else {
            return Vec::new();
        };
        let mut versions: BTreeMap<String, Option<Version>> = BTreeMap::new();
        if position.serial != known.serial {
            versions.extend(book.index.owned_by(owner).map(|(key, _)| (key.clone(), None)));
        }
        let (mut winners, mut era) = (Vec::new(), book.latest_era);
        let mut set = |key: String, version| {
            if book.index.set(owner, &key, version) {
                winners.push(key);
            }
        };
        for (key, entry) in entries {
            if key == ROSTER_ENTRY {
                roster = wire::decode(&entry).unwrap_or(roster);
            } else if key == ERA_ENTRY {
                era = era.max(wire::decode(&entry).unwrap_or(0));
            } else if let Ok(version) = wire::decode(&entry) {
                versions.remove(&key);
                set(key, Some(version));
            } else {
                self.links.drop_malformed(owner, "an eventual write");
            }
        }
        versions.into_keys().for_each(|key| set(key, None));
        book.latest_era = era;
        if owner == self.links.me {
            book.own_roster = roster;
        } else {
            book.read.insert(owner, (position, roster));
        }
        book.may_have_garbage = true;
        winners
    }

    /// Every node whose copy of a departed member's document is as new as the remover's takes over
    /// the writes that still win. An older copy may hold what was deleted and forgotten since.
    async fn adopt_from_the_departed(&self, roster: &Roster) {
        let me = self.links.me;
        let departed: Vec<NodeId> = {
            let book = &mut *self.book.lock();
            let owners = book.read.keys().filter(|owner| roster.has_lost(**owner));
            let departed: Vec<NodeId> = owners.copied().collect();
            for owner in &departed {
                let seen = roster.departure(*owner).map(|departure| departure.keys);
                if seen.is_some_and(|seen| book.read[owner].0 >= seen) {
                    for (key, version) in book.index.orphans(*owner, me) {
                        self.record(book, &key, version);
                    }
                }
            }
            // Under the same lock, or the next generation would leave an adopted write to the
            // departed copy, which has the same stamp.
            for owner in &departed {
                book.read.remove(owner);
                for key in Vec::from_iter(book.index.owned_by(*owner).map(|(key, _)| key.clone())) {
                    book.index.set(*owner, &key, None);
                }
                self.quorum.announce(News::Anything);
            }
            if book.own_roster < roster.last_departure() {
                book.own_roster = roster.last_departure();
                book.unsaved.insert(ROSTER_ENTRY.into(), wire::encode(&book.own_roster));
                self.has_unsaved.notify_one();
            }
            departed
        };
        if !departed.is_empty() {
            self.flush().await;
        }
        self.documents.discard_shelves_of(|owner| roster.has_lost(owner));
    }

    async fn save_for_ever(self: Arc<Self>) {
        let (clock, shelf) = (&self.links.host.clock, Eventual::shelf(self.links.me));
        let (mut next_check, mut news) = (clock.now(), self.quorum.switch_news());
        loop {
            tokio::select! {
                biased;
                () = self.has_unsaved.notified() => {}
                Ok(()) = news.changed() => self.book.lock().may_have_garbage = true,
                () = clock.sleep_until(next_check) => {}
            }
            let is_check_due = clock.now() >= next_check;
            if is_check_due {
                next_check = clock.now() + GARBAGE_CHECK_EVERY;
            }
            let Some((batch, serial, entries)) = self.take_batch(is_check_due) else { continue };
            if let Err(error) = self.documents.put_once_saved(&shelf, serial, entries).await {
                return self.links.host.fail(format!("cannot save eventual writes: {error}"));
            }
            self.saved_batches.send_replace(batch);
        }
    }

    fn take_batch(&self, is_check_due: bool) -> Option<(u64, Serial, Entries)> {
        let me = self.links.me;
        let book = &mut *self.book.lock();
        let is_full = book.generation.as_ref().is_none_or(|generation| {
            generation.changes_left == 0 || generation.bytes_left < book.unsaved_bytes
        });
        let must_renew = is_full && !book.unsaved.is_empty();
        let mut garbage = Vec::new();
        if must_renew || (is_check_due && std::mem::take(&mut book.may_have_garbage)) {
            garbage = self.quorum.read(|state| {
                book.index.follow(&state.keyspace);
                // Others drop what a switch has imported. To a node that has missed the switch, its
                // own deletions then only seem to have nothing left to hide.
                let is_up_to_date = book.latest_era <= state.keyspace.routing.era;
                let may_forget = is_up_to_date && book.all_have_adopted(me, &state.roster);
                book.index.garbage(me, &state.keyspace, may_forget)
            });
        }
        let is_worth_renewing =
            !garbage.is_empty() && garbage.len() * 4 >= book.index.owned_by(me).count();
        let entries = if must_renew || is_worth_renewing {
            garbage.iter().for_each(|key| _ = book.index.set(me, key, None));
            book.begin_generation(me)
        } else if let (Some(generation), false) = (&mut book.generation, book.unsaved.is_empty()) {
            generation.changes_left -= 1;
            generation.bytes_left -= book.unsaved_bytes;
            std::mem::take(&mut book.unsaved)
        } else {
            return None;
        };
        (book.batches, book.unsaved_bytes) = (book.batches + 1, 0);
        Some((book.batches, Serial(self.boot, book.generation.as_ref()?.number), entries))
    }
}

impl Book {
    fn all_have_adopted(&self, me: NodeId, roster: &Roster) -> bool {
        let last = roster.last_departure();
        let has_adopted = |member: &Member| {
            let followed = self.read.get(&member.id()).map_or(0, |(_, roster)| *roster);
            member.id() == me || member.since.max(followed) >= last
        };
        roster.members().all(has_adopted)
    }

    /// Its first change holds everything. Starting one costs as much as the contents, so larger
    /// contents are given a longer history.
    fn begin_generation(&mut self, me: NodeId) -> Entries {
        self.unsaved.clear();
        let own =
            self.index.owned_by(me).map(|(key, version)| (key.clone(), wire::encode(version)));
        let entries: Entries = own
            .chain(
                [(ROSTER_ENTRY, self.own_roster), (ERA_ENTRY, self.index.era())]
                    .map(|(key, number)| (key.into(), wire::encode(&number))),
            )
            .collect();
        let bytes: usize = entries.iter().map(|(key, entry)| key.len() + entry.len()).sum();
        self.generation = Some(Generation {
            number: self.generation.as_ref().map_or(0, |generation| generation.number + 1),
            changes_left: (entries.len() / 4).clamp(200, 4000),
            bytes_left: bytes.clamp(64 << 10, 8 << 20),
        });
        entries
    }
}

/// What a reader of this node sees, for a key of either kind.
pub(super) fn visible<'a>(
    index: &'a Index,
    keyspace: &'a Keyspace,
    key: &str,
) -> Option<&'a Bytes> {
    index.live(key).map_or_else(|| keyspace.values.get(key), |version| version.value.as_ref())
}
