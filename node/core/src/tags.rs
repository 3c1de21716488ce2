//! The tag table: the latest value of each tag, and whether it may still be believed.
//!
//! A value is never shown as Good once its source has gone quiet or away (P8). That is decided here
//! at each read, so it holds even if the adapter hangs.

mod journal;
mod link;
mod switch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use plantmesh_mesh::host::{Clock, Mono};
use plantmesh_pubsub::{DataValue, StatusCode, Value};
use tokio::sync::{Notify, watch};

pub use self::journal::Changes;
use self::journal::Journal;
use self::link::Link;
use self::switch::Switch;
use crate::plant::Source;
use crate::report::{BadTag, SourceState, SourceStatus};
use crate::types::SourceTypes;

/// How long a subscription may be silent, unless the PLC grants only slower signs of life.
pub const QUIET_LIMIT: Duration = Duration::from_secs(2);

/// How many of a source's bad tags `status` lists in JSON, and how many it names in words.
pub(crate) const BAD_TAGS_LISTED_MAX: usize = 20;
const BAD_TAGS_NAMED_MAX: usize = 5;

static WAITING: DataValue = DataValue::new(Value::Null, StatusCode::BAD_WAITING_FOR_INITIAL_DATA);
static UNREACHABLE: DataValue = DataValue::new(Value::Null, StatusCode::BAD_NO_COMMUNICATION);

/// What a PLC granted for one connection. It accepted every tag that it did not refuse.
#[derive(Clone, Debug, Default)]
pub struct Granted {
    pub refused: Vec<Refusal>,
    /// The slowest sampling interval among the accepted tags.
    pub sampling: Option<Duration>,
    /// The longest time between two signs of life of a healthy subscription.
    pub keep_alive: Duration,
    /// How many tags are read without their deadband.
    pub deadbands_refused: usize,
    /// The server's place in [`Source::endpoints`].
    pub endpoint: usize,
    /// A reader's receive timeout, which takes the place of the limit that follows from the above.
    pub timeout: Option<Duration>,
}

impl Granted {
    /// How long the subscription may be silent.
    pub fn quiet_limit(&self) -> Duration {
        self.timeout.unwrap_or(QUIET_LIMIT.max(self.keep_alive.saturating_mul(3)))
    }
}

/// A tag that the PLC would not subscribe to.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub index: usize,
    /// What the tag reads as: a Bad code.
    pub status: StatusCode,
    pub reason: String,
}

/// One source's part of the tag table. A tag's index is its position in [`Source::tags`].
pub struct SourceTags {
    source: Source,
    clock: Arc<dyn Clock>,
    table: Mutex<Table>,
    /// By endpoint.
    clock_skews_s: Mutex<BTreeMap<String, i64>>,
    changes: watch::Sender<()>,
    types: Mutex<SourceTypes>,
}

struct Table {
    state: SourceState,
    /// Why it is down.
    detail: Option<String>,
    warning: Option<String>,
    overflows: u64,
    link: Option<Link>,
    /// The endpoint and values of a redundant PLC's last connection. They are never shown.
    ended: Option<(usize, Vec<Option<DataValue>>)>,
    /// Whatever changes what a tag reads as must be recorded here.
    journal: Journal,
}

impl SourceTags {
    pub fn new(source: &Source, clock: Arc<dyn Clock>) -> Self {
        let table = Table {
            state: SourceState::Connecting,
            detail: None,
            warning: None,
            overflows: 0,
            link: None,
            ended: None,
            journal: Journal::default(),
        };
        let changes = watch::Sender::new(());
        Self {
            source: source.clone(),
            clock,
            table: Mutex::new(table),
            clock_skews_s: Mutex::default(),
            changes,
            types: Mutex::default(),
        }
    }

    /// The types of the source's structures and enumerations. Drop the guard soon.
    pub fn types(&self) -> MutexGuard<'_, SourceTypes> {
        self.types.lock()
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Starts or stops recording changes for [`SourceTags::take_changes`], and waking the table's
    /// one follower. To learn of a silence, that looks again when [`SourceTags::patience`] ends.
    pub fn follow(&self, follower: Option<Arc<Notify>>) {
        self.table.lock().journal.follow(follower, self.source.tags.len());
    }

    pub fn take_changes(&self) -> Changes {
        self.lock().0.journal.take()
    }

    /// Locks the table for a consistent look at its values. Drop the reader soon.
    pub fn read(&self) -> TagReader<'_> {
        TagReader(self.lock().0)
    }

    /// The state becomes Connected when every accepted tag has its first value, or when none has
    /// come for the quiet limit on a live connection. Until then it stays as it was.
    pub fn status(&self) -> SourceStatus {
        self.status_listing(BAD_TAGS_LISTED_MAX)
    }

    pub(crate) fn status_listing(&self, bad_tags_max: usize) -> SourceStatus {
        let (table, _) = self.lock();
        let (link, tags) = (table.link.as_ref(), &self.source.tags);
        let bad_count = link.map_or(tags.len(), |link| link.bad_tags.len());
        let bad_tags = link.iter().flat_map(|link| &link.bad_tags).take(bad_tags_max);
        let bad_tags = Vec::from_iter(bad_tags.map(|(index, reason)| BadTag {
            name: tags[*index].name.clone(),
            reason: reason.clone(),
        }));
        let named = &bad_tags[..bad_tags.len().min(BAD_TAGS_NAMED_MAX)];
        let notes = [
            (!named.is_empty())
                .then(|| format!("cannot read {}", describe_bad_tags(named, bad_count))),
            link.map(|link| link.deadbands_refused).filter(|count| *count > 0).map(|count| {
                format!(
                    "the PLC refused the deadband of {count} of the tags, and sends every change"
                )
            }),
            table.warning.clone(),
        ];
        let notes = Vec::from_iter(notes.into_iter().flatten());
        let is_redundant = self.source.backup_endpoint.is_some();
        let endpoint = link.filter(|_| is_redundant).and_then(|link| self.url(link.endpoint));
        SourceStatus {
            name: self.source.name.clone(),
            is_reader: false,
            state: table.state,
            detail: table.detail.clone().or((!notes.is_empty()).then(|| notes.join("; "))),
            endpoint: endpoint.map(str::to_owned),
            tags_requested: tags.len() as u32,
            tags_accepted: (tags.len() - bad_count) as u32,
            bad_tags,
            queue_overflows: table.overflows,
            sampling_ms: link.and_then(|link| link.sampling).map(|span| span.as_secs_f64() * 1e3),
            clock_skew_s: self
                .clock_skews_s
                .lock()
                .values()
                .copied()
                .max_by_key(|s| s.unsigned_abs()),
        }
    }

    /// Notes how far the clock of one of the source's servers is ahead. `status` shows the worst.
    pub fn note_clock_skew(&self, endpoint: &str, seconds: i64) {
        let mut skews = self.clock_skews_s.lock();
        // One second may be rounding, which is worth no heartbeat.
        if skews.get(endpoint).is_none_or(|known| known.abs_diff(seconds) > 1) {
            skews.insert(endpoint.to_owned(), seconds);
            self.changes.send_replace(());
        }
    }

    /// Fires when the status changes, and not on values. There is no timer here: a
    /// silence is announced by the first call of any method after the limit.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Starts a connection, with no values of its own. Call it before its first `update`.
    ///
    /// After one to the other endpoint, no value is repeated or goes back while the new server
    /// catches up. If that connection is still alive, its values bridge the wait for the new ones.
    pub fn connected(&self, granted: Granted) {
        let (mut table, now) = self.lock();
        let bridge_until = table.link.as_ref().map(|link| link.heard_at + link.quiet_limit);
        self.retire_link(&mut table);
        let before = table.ended.take().filter(|(endpoint, _)| *endpoint != granted.endpoint);
        let switch = before.map(|(_, values)| Switch::new(values, bridge_until));
        let mut link = Link::new(self.source.tags.len(), &granted, switch, now);
        table.journal.record_wholesale();
        link.revise(granted, &mut table.journal, now);
        table.link = Some(link);
        self.settle(&mut table, now);
    }

    /// Notes what the PLC has refused and granted since the connection began. A refused tag is
    /// Bad until its next value.
    pub fn revise(&self, granted: Granted) {
        let (mut table, now) = self.lock();
        if let Table { link: Some(link), journal, .. } = &mut *table {
            link.revise(granted, journal, now);
        }
    }

    /// The tags to ask the PLC for again, in order.
    pub fn lacking(&self) -> Vec<usize> {
        let (table, _) = self.lock();
        let Some(link) = &table.link else { return Vec::new() };
        let arrives = |index: &usize| {
            link.values[*index].as_ref().is_some_and(|d| d.status == StatusCode::BAD_TYPE_MISMATCH)
        };
        link.bad_tags.keys().copied().filter(|index| !arrives(index)).collect()
    }

    /// Sets what the status says beside its own findings, while the source is not down.
    pub fn warn(&self, warning: Option<String>) {
        let mut table = self.table.lock();
        if table.warning != warning {
            table.warning = warning;
            self.changes.send_replace(());
        }
    }

    /// Stores values by index, and counts as a sign of life. It holds the lock throughout, so the
    /// batch should be ready. Without a connection it does nothing.
    pub fn update(&self, batch: impl IntoIterator<Item = (usize, DataValue)>) {
        let (mut table, now) = self.lock();
        if let Some(link) = &mut table.link {
            link.heard_at = now;
        }
        drop(table);
        self.store(batch);
    }

    /// Stores values that arrived earlier, and so are no sign of life.
    pub fn store(&self, batch: impl IntoIterator<Item = (usize, DataValue)>) {
        let (mut table, now) = self.lock();
        let Table { link: Some(link), journal, .. } = &mut *table else { return };
        for (index, data) in batch {
            let Some(tag) = self.source.tags.get(index) else { continue };
            link.store(index, tag, data, journal, now);
        }
        let overflows = std::mem::take(&mut link.overflows);
        table.overflows += overflows;
        self.settle(&mut table, now);
    }

    /// Notes a sign of life of the subscription itself, such as its keep-alive.
    pub fn heard(&self) {
        self.update([]);
    }

    /// Ends the connection, or reports a failed attempt at one.
    pub fn down(&self, reason: impl Into<String>) {
        self.end_link(&mut self.table.lock(), reason.into());
    }

    /// How much longer the subscription may stay silent, or `None` if there is no connection.
    ///
    /// A silence past the limit ends the connection for good, as what arrives after it may be old.
    /// The adapter must then subscribe afresh and call [`SourceTags::connected`] again.
    pub fn patience(&self) -> Option<Duration> {
        let (table, now) = self.lock();
        table.link.as_ref().map(|link| link.heard_at + link.quiet_limit - now)
    }

    /// Locks the table, having first ended a connection that has gone quiet.
    fn lock(&self) -> (MutexGuard<'_, Table>, Mono) {
        let mut table = self.table.lock();
        let now = self.clock.now();
        if let Some(link) = table.link.as_ref().filter(|l| now - l.heard_at >= l.quiet_limit) {
            let limit = humantime::format_duration(link.quiet_limit);
            let url = self.url(link.endpoint).unwrap_or_default();
            self.end_link(&mut table, format!("nothing was heard from {url} for {limit}"));
        }
        if let Table { link: Some(link), journal, .. } = &mut *table {
            link.expire(&self.source.tags, journal, now);
        }
        (table, now)
    }

    fn end_link(&self, table: &mut Table, reason: String) {
        if table.link.is_some() || table.state == SourceState::Connecting {
            table.journal.record_wholesale();
        }
        self.retire_link(table);
        self.announce(table, SourceState::Down, Some(reason));
    }

    fn retire_link(&self, table: &mut Table) {
        if let Some(link) = table.link.take().filter(|_| self.source.backup_endpoint.is_some()) {
            table.ended = Some((link.endpoint, link.into_last_values()));
        }
    }

    fn url(&self, endpoint: usize) -> Option<&str> {
        self.source.endpoints().nth(endpoint)
    }

    /// Declares the source Connected once the initial values are in, or overdue.
    fn settle(&self, table: &mut Table, now: Mono) {
        let Some(link) = &mut table.link else { return };
        if link.settle(now) && link.news_due <= now {
            link.news_due = Mono::NEVER;
            (table.state, table.detail) = (SourceState::Connected, None);
            self.changes.send_replace(());
        }
    }

    fn announce(&self, table: &mut Table, state: SourceState, detail: Option<String>) {
        if (table.state, &table.detail) != (state, &detail) {
            (table.state, table.detail) = (state, detail);
            self.changes.send_replace(());
        }
    }
}

/// Names some of `count` bad tags, each with its reason.
pub(crate) fn describe_bad_tags(named: &[BadTag], count: usize) -> String {
    let names = Vec::from_iter(named.iter().map(|tag| format!("{} ({})", tag.name, tag.reason)));
    match count.saturating_sub(named.len()) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

/// A locked view of one source's tags.
pub struct TagReader<'a>(MutexGuard<'a, Table>);

impl TagReader<'_> {
    /// What it shows includes every change before this [`Changes::position`].
    pub fn position(&self) -> u64 {
        self.0.journal.position()
    }

    /// The tag's value. It is BadWaitingForInitialData before the connection's first one, and
    /// BadNoCommunication while the source is away.
    #[inline]
    pub fn get(&self, index: usize) -> &DataValue {
        match &self.0.link {
            Some(link) => link.get(index).unwrap_or(&WAITING),
            None if self.0.state == SourceState::Connecting => &WAITING,
            None => &UNREACHABLE,
        }
    }
}
