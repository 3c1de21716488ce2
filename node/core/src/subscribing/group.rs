//! One reader group on this node: what it takes in, and what it does as the active or a standby.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plantmesh_mesh::host::Mono;
use plantmesh_pubsub::reader::{
    Counts, DropCause, Dropped, Event, GroupReader, GroupReaderConfig, PublisherFilter,
    ReaderConfig, ReaderSecurity,
};
use plantmesh_pubsub::redundancy::{Activation, Checkpoint, KeyStore, RuntimeStateStore};
use plantmesh_pubsub::{BuiltInType, DataSetMetaData, PublisherId};
use tokio::sync::Notify;

use super::Task;
use super::feed::Feed;
use super::inlet::{Address, Hearing};
use super::progress::{Progress, Seen};
use crate::plant::{Reader, ReaderGroup, Redundancy, Subscriber};
use crate::publishing::Seat;

/// A receiver that has failed for this long is a dead output.
const FAILURE_LIMIT: Duration = Duration::from_secs(2);

/// A warm or cold group listens for this long without its lease, since a deployment may take it
/// away for a moment.
const PAUSE_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Group {
    /// `subscriber/group`.
    pub name: String,
    pub config: ReaderGroup,
    pub address: Address,
    pub mode: Redundancy,
    /// In the order of the configured readers, which is that of their names.
    pub feeds: Vec<Feed>,
    pub seat: Option<Seat>,
    /// It is Standby while the lease check fails.
    pub role: Activation,
    /// When it was last found to hold the lease.
    seated_at: Option<Mono>,
    /// There is none while it is paused.
    reader: Option<GroupReader>,
    /// Of whole datagrams, whose reader is not known, with the last cause and its time.
    pub refused: Counts,
    pub refusal: Option<(Mono, DropCause)>,

    pub wake_dispatcher: Arc<Notify>,
    _dispatcher: Task,
    /// Since when every dispatch has failed, and why the last one did.
    pub failure: Option<(Mono, String)>,
    pub has_logged_rejection: bool,

    /// The token under which it has made progress that is in no checkpoint yet.
    pub unreported: Option<u64>,
    written: Option<Progress>,
    /// The checkpoint in the store when it last looked.
    stored: Option<Checkpoint>,
    seen: Option<Seen>,
    /// The token of an active that lacks a stretch of messages which this node has.
    pub holds_outage_of: Option<u64>,
}

impl Group {
    /// What was in the store before it listened is not about its messages.
    pub fn new(
        name: &str,
        store: &dyn RuntimeStateStore,
        dispatcher: (Arc<Notify>, Task),
    ) -> Group {
        Group {
            name: name.to_owned(),
            config: ReaderGroup::default(),
            address: Address { url: String::new(), interface: None },
            mode: Redundancy::default(),
            seat: None,
            feeds: Vec::new(),
            role: Activation::Standby,
            seated_at: None,
            reader: None,
            refused: Counts::default(),
            refusal: None,
            wake_dispatcher: dispatcher.0,
            _dispatcher: dispatcher.1,
            failure: None,
            has_logged_rejection: false,
            unreported: None,
            written: None,
            stored: store.checkpoint(name),
            seen: None,
            holds_outage_of: None,
        }
    }

    /// `feeds` must be in place. What it knows of numbers and nonces carries over.
    pub fn configure(&mut self, subscriber: &Subscriber, config: &ReaderGroup, now: Mono) {
        let Subscriber { url, interface, redundancy, .. } = subscriber;
        self.address = Address { url: url.clone(), interface: interface.clone() };
        self.mode = *redundancy;
        if self.config.dispatch_url != config.dispatch_url {
            self.failure = None;
        }
        if self.config != *config {
            self.config = config.clone();
            if let Some(before) = &self.reader {
                self.start_reader(Some(&before.checkpoint()), now);
            }
        }
        self.wake_dispatcher.notify_one();
    }

    pub fn feed_named(&mut self, name: &str) -> Option<&mut Feed> {
        let index = self.feeds.binary_search_by(|feed| feed.reader.name.as_str().cmp(name)).ok()?;
        self.feeds.get_mut(index)
    }

    /// While it is active.
    pub fn token(&self) -> Option<u64> {
        match self.role {
            Activation::Active { token } => Some(token),
            Activation::Standby => None,
        }
    }

    pub fn is_listening(&self) -> bool {
        self.reader.is_some()
    }

    pub fn needs_input(&self) -> bool {
        self.mode != Redundancy::Cold || self.is_listening()
    }

    /// Why another node should be active.
    pub fn trouble<'a>(&'a self, hearing: &'a Hearing, now: Mono) -> Option<&'a str> {
        match (hearing, &self.failure) {
            (Hearing::Failed(cause), _) => Some(cause),
            (_, Some((since, cause))) if now - *since >= FAILURE_LIMIT => Some(cause),
            _ => None,
        }
    }

    pub fn receive(&mut self, datagram: &[u8], keys: &dyn KeyStore, has_callback: bool, now: Mono) {
        let Some(reader) = &mut self.reader else { return };
        let events = reader.receive(datagram, keys, now - Mono(0));
        self.note(events, has_callback || self.config.dispatch_url.is_some(), now);
    }

    fn note(&mut self, events: Vec<Event>, is_dispatched: bool, now: Mono) {
        for mut event in events {
            if let Event::Accepted(accepted) = &event
                && self.feeds[accepted.reader].has_guessed_types(accepted)
            {
                let stream = Some((accepted.reader, accepted.stream.clone()));
                event = Event::Dropped(Dropped { stream, ..DropCause::NoMetadata.into() });
            }
            match event {
                Event::Accepted(ref accepted) => {
                    self.feeds[accepted.reader].ledger.counts.add(&event);
                }
                Event::Dropped(Dropped { cause, stream: Some((reader, _)), .. }) => {
                    self.feeds[reader].ledger.counts.add(&event);
                    self.feeds[reader].refuse(cause, now);
                }
                Event::Dropped(Dropped { cause, .. }) => {
                    self.refused.add(&event);
                    self.refusal = Some((now, cause));
                }
                Event::MetaData(..) => {}
            }
            if let Event::Accepted(accepted) = event {
                let is_kept = self.feeds[accepted.reader].accept(accepted, is_dispatched, now);
                if is_kept && self.token().is_some() {
                    self.wake_dispatcher.notify_one();
                }
                if self.pauses() {
                    self.unreported = self.token();
                }
            }
        }
    }

    fn pauses(&self) -> bool {
        matches!(self.mode, Redundancy::Warm | Redundancy::Cold)
    }

    fn follows_checkpoints(&self) -> bool {
        self.mode == Redundancy::Hot
    }

    /// Takes up its role, and exchanges checkpoints.
    pub fn review(
        &mut self,
        seat: Option<Seat>,
        role: Activation,
        store: &dyn RuntimeStateStore,
        now: Mono,
    ) {
        let events = self.reader.as_mut().map(|reader| reader.expire(now - Mono(0)));
        self.note(events.unwrap_or_default(), false, now);
        self.write_checkpoint(store, now);
        if std::mem::replace(&mut self.role, role) != role && self.token().is_some() {
            // Only trying shows whether the receiver is back.
            (self.failure, self.written) = (None, None);
            self.wake_dispatcher.notify_one();
        }
        self.seated_at = seat.as_ref().map(|_| now).or(self.seated_at);
        self.seat = seat;
        let is_paused = self.pauses() && self.seated_at.is_none_or(|at| now - at >= PAUSE_AFTER);
        if is_paused == self.is_listening() {
            self.feeds.iter_mut().for_each(|feed| feed.restart(now));
            if is_paused {
                self.reader = None;
                self.feeds.iter_mut().for_each(|feed| feed.ledger.backlog.abandon());
            } else {
                let stored = store.checkpoint(&self.name);
                let streams = stored.and_then(|it| Seen::new(&it, None, now)?.progress.streams);
                self.start_reader(streams.as_ref(), now);
            }
        }
        if self.follows_checkpoints() {
            self.trim(store, now);
        }
    }

    fn write_checkpoint(&mut self, store: &dyn RuntimeStateStore, now: Mono) {
        let may_change = self.follows_checkpoints()
            && self.feeds.iter().any(|feed| feed.ledger.backlog.has_holes());
        let token = self.unreported.take().or(self.token().filter(|_| may_change));
        let Some(token) = token else { return };
        let (mut readers, mut streams) = (BTreeMap::new(), None);
        if self.follows_checkpoints() {
            readers.extend(
                self.feeds
                    .iter_mut()
                    .map(|feed| (feed.reader.name.clone(), feed.ledger.backlog.confirmed(now))),
            );
            if self.written.as_ref().is_some_and(|written| written.readers == readers) {
                return;
            }
        } else {
            streams = self.reader.as_ref().map(GroupReader::checkpoint);
        }
        let checkpoint =
            self.written.insert(Progress { written: now, readers, streams }).checkpoint(token);
        self.stored = Some(checkpoint.clone());
        store.set_checkpoint(&self.name, checkpoint);
    }

    /// A checkpoint is applied again and again, since it may arrive before its messages.
    fn trim(&mut self, store: &dyn RuntimeStateStore, now: Mono) {
        self.holds_outage_of = None;
        if self.feeds.iter().all(|feed| feed.ledger.backlog.len() == 0) {
            return;
        }
        if let Some(newer) =
            store.checkpoint(&self.name).filter(|it| Some(it) != self.stored.as_ref())
            && Some(newer.token) != self.token()
        {
            self.seen = Seen::new(&newer, self.seen.as_ref(), now);
            self.stored = Some(newer);
        }
        let Some(seen) = &self.seen else { return };
        for Feed { reader, ledger, .. } in &mut self.feeds {
            if let Some(confirmed) = seen.progress.readers.get(&reader.name)
                && ledger.backlog.trim(confirmed, |time| seen.localise(time), now)
            {
                self.holds_outage_of = Some(seen.token);
            }
        }
    }

    fn start_reader(&mut self, before: Option<&plantmesh_pubsub::reader::Checkpoint>, now: Mono) {
        let ReaderGroup { keep_alive, security, readers, .. } = &self.config;
        let security =
            security.clone().map(|it| ReaderSecurity { security_group: it.group, mode: it.mode });
        let readers = readers.iter().map(reader_config).collect();
        let config = GroupReaderConfig { readers, security, keep_alive: *keep_alive };
        let reader = self.reader.insert(GroupReader::new(config, now - Mono(0)));
        if let Some(before) = before {
            reader.restore(before, now - Mono(0));
        }
    }
}

fn reader_config(reader: &Reader) -> ReaderConfig {
    let types = reader.fields.iter().map(|field| field.data_type.unwrap_or(BuiltInType::Variant));
    ReaderConfig {
        publisher: match reader.publisher_id.clone() {
            PublisherId::UInt64(number) if reader.is_any_width => PublisherFilter::Number(number),
            id => PublisherFilter::Exact(id),
        },
        group_id: reader.group_id,
        writer_id: Some(reader.writer_id),
        metadata: Some(Arc::new(DataSetMetaData::of_types(types))),
        receive_timeout: Some(reader.receive_timeout),
    }
}
