//! The tag table: the latest value of each tag, and whether it may still be believed.
//!
//! A value is never shown as Good once its source has gone quiet or away (P8). That is decided here
//! at each read, so it holds even if the adapter hangs.

use std::collections::BTreeMap;
mod journal;

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use plantmesh_mesh::host::{Clock, Mono};
use plantmesh_pubsub::{BuiltInType, DataValue, StatusCode, Value};
use tokio::sync::{Notify, watch};

pub use self::journal::Changes;
use self::journal::Journal;
use crate::plant::Source;
use crate::report::{SourceState, SourceStatus};

/// How long a subscription may be silent, unless the PLC grants only slower signs of life.
pub const QUIET_LIMIT: Duration = Duration::from_secs(2);

/// How many refused tags `status` names.
const REFUSALS_NAMED_MAX: usize = 5;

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
}

struct Table {
    state: SourceState,
    detail: Option<String>,
    link: Option<Link>,
    /// Whatever changes what a tag reads as must be recorded here.
    journal: Journal,
}

/// One connection. Its values end with it, so that a later one cannot revive them.
struct Link {
    values: Vec<Option<DataValue>>,
    values_missing: usize,
    accepted: usize,
    sampling: Option<Duration>,
    refusals: Option<String>,
    quiet_limit: Duration,
    connected_at: Mono,
    heard_at: Mono,
}

impl SourceTags {
    pub fn new(source: &Source, clock: Arc<dyn Clock>) -> Self {
        let table = Table {
            state: SourceState::Connecting,
            detail: None,
            link: None,
            journal: Journal::default(),
        };
        let changes = watch::Sender::new(());
        Self {
            source: source.clone(),
            clock,
            table: Mutex::new(table),
            clock_skews_s: Mutex::default(),
            changes,
        }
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

    /// The state becomes Connected when every accepted tag has its first value, or when the quiet
    /// limit has passed on a live connection without that. Until then it stays as it was.
    pub fn status(&self) -> SourceStatus {
        let (table, _) = self.lock();
        let link = table.link.as_ref();
        SourceStatus {
            name: self.source.name.clone(),
            state: table.state,
            detail: table.detail.clone(),
            tags_requested: self.source.tags.len() as u32,
            tags_accepted: link.map_or(0, |link| link.accepted as u32),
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

    /// Fires when the state or its detail changes, and not on values. There is no timer here: a
    /// silence is announced by the first call of any method after the limit.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Starts a connection, with no values. Call it before the connection's first `update`.
    pub fn connected(&self, granted: Granted) {
        let mut values = vec![None; self.source.tags.len()];
        for refusal in &granted.refused {
            values[refusal.index] = Some(DataValue::new(Value::Null, refusal.status));
        }
        let accepted = values.iter().filter(|value| value.is_none()).count();
        let refusals = self.describe(&granted.refused);
        let (mut table, now) = self.lock();
        table.journal.record_wholesale();
        table.link = Some(Link {
            values,
            values_missing: accepted,
            accepted,
            sampling: granted.sampling,
            refusals,
            quiet_limit: QUIET_LIMIT.max(granted.keep_alive.saturating_mul(3)),
            connected_at: now,
            heard_at: now,
        });
        self.settle(&mut table, now);
    }

    /// Stores values by index, and counts as a sign of life. It holds the lock throughout, so the
    /// batch should be ready. Without a connection it does nothing.
    pub fn update(&self, batch: impl IntoIterator<Item = (usize, DataValue)>) {
        let (mut table, now) = self.lock();
        let Table { link: Some(link), journal, .. } = &mut *table else { return };
        link.heard_at = now;
        for (index, data) in batch {
            let Some(tag) = self.source.tags.get(index) else { continue };
            let data = checked(data, tag.data_type);
            journal.record(index, &data);
            if link.values[index].replace(data).is_none() {
                link.values_missing -= 1;
            }
        }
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
            let reason = format!("nothing was heard from {} for {limit}", self.source.endpoint);
            self.end_link(&mut table, reason);
        }
        (table, now)
    }

    fn end_link(&self, table: &mut Table, reason: String) {
        if table.link.take().is_some() || table.state == SourceState::Connecting {
            table.journal.record_wholesale();
        }
        self.announce(table, SourceState::Down, Some(reason));
    }

    /// Declares the source Connected once the initial values are in, or overdue.
    fn settle(&self, table: &mut Table, now: Mono) {
        let Some(link) = &table.link else { return };
        let ready = link.values_missing == 0 || now - link.connected_at >= link.quiet_limit;
        if ready && (table.state != SourceState::Connected || table.detail != link.refusals) {
            let detail = link.refusals.clone();
            self.announce(table, SourceState::Connected, detail);
        }
    }

    fn announce(&self, table: &mut Table, state: SourceState, detail: Option<String>) {
        if (table.state, &table.detail) != (state, &detail) {
            (table.state, table.detail) = (state, detail);
            self.changes.send_replace(());
        }
    }

    fn describe(&self, refused: &[Refusal]) -> Option<String> {
        if refused.is_empty() {
            return None;
        }
        let name = |refusal: &Refusal| {
            format!("{} ({})", self.source.tags[refusal.index].name, refusal.reason)
        };
        let named: Vec<_> = refused.iter().take(REFUSALS_NAMED_MAX).map(name).collect();
        let mut text = format!("the PLC refused {}", named.join(", "));
        if refused.len() > named.len() {
            let _ = write!(text, " and {} more", refused.len() - named.len());
        }
        Some(text)
    }
}

/// Replaces a value that is not of the declared type. An array counts as the type of its items.
fn checked(data: DataValue, declared: Option<BuiltInType>) -> DataValue {
    match (declared, data.value.built_in_type()) {
        (Some(declared), Some(actual))
            if declared != actual && declared != BuiltInType::Variant && !data.status.is_bad() =>
        {
            DataValue { value: Value::Null, status: StatusCode::BAD_TYPE_MISMATCH, ..data }
        }
        _ => data,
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
            Some(link) => link.values[index].as_ref().unwrap_or(&WAITING),
            None if self.0.state == SourceState::Connecting => &WAITING,
            None => &UNREACHABLE,
        }
    }
}
