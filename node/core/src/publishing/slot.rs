//! One group under a lease: its beat, what stops it, and what it leaves for a successor.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use plantmesh_mesh::host::Mono;
use plantmesh_pubsub::PublishError;
use plantmesh_pubsub::redundancy::{
    Checkpoint, Denied, KeyError, Lease, PubSubState, RuntimeStateStore,
};
use serde::{Deserialize, Serialize};

use super::Context;
use super::charter::{Part, Writing};
use super::stream::Stream;

/// Also how long a failed send stays on show, so that a flaky output cannot flood the log.
pub(super) const OUTPUT_RETRY: Duration = Duration::from_secs(1);
/// Besides these, a checkpoint is written at a tenure's first message and after its last.
const CHECKPOINT_PERIOD: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error("{}", PublishError::Denied(*.0))]
    Denied(Denied),
    #[error("{}", PublishError::Key(*.0))]
    Key(KeyError),
    #[error("{0}")]
    Encoding(String),
    #[error("{0}")]
    Output(String),
    /// What a reader group has reported.
    #[error("{0}")]
    Trouble(String),
    #[error(
        "after a recovery, or several takeovers in a row, it stays silent until subscribers forget \
         the old numbering"
    )]
    Silence,
}

/// A hot writer group's checkpoint. The times are milliseconds since 1970 on the sender's clock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub last_sent_ms: u64,
    /// The number in the last group header, before it was cut to 16 bits.
    pub last_number: u64,
    pub keep_alive_due_ms: u64,
}

impl Progress {
    pub(crate) fn read(states: &dyn RuntimeStateStore, group: &str) -> Option<Progress> {
        serde_json::from_slice(&states.checkpoint(group)?.data).ok()
    }
}

#[derive(Default)]
pub(super) enum Output {
    #[default]
    Closed,
    /// With the stream of the revision before, if there is one.
    Opening(Option<Stream>),
    Open(Stream),
    Failed(String),
}

pub(super) struct Slot {
    pub part: Arc<Part>,
    /// A reader group's stays closed.
    pub output: Output,
    pub due: Mono,
    /// What the role says of it, and until when it keeps saying so.
    shown: Option<(Result<(), Fault>, Mono)>,
    /// Since when every send has failed.
    failing_since: Option<Mono>,
    /// Its sends keep failing, or did when it was last active.
    cannot_send: bool,
    stored: Option<PubSubState>,
    /// When it last sent in this tenure, and when the checkpoint should next say so.
    last_sent: Option<SystemTime>,
    checkpoint_due: Mono,
}

impl Slot {
    pub fn new(part: Arc<Part>) -> Slot {
        let (output, due, shown, failing_since, stored, last_sent, checkpoint_due) =
            Default::default();
        let cannot_send = false;
        Slot {
            part,
            output,
            due,
            shown,
            failing_since,
            cannot_send,
            stored,
            last_sent,
            checkpoint_due,
        }
    }

    /// Goes on as the same group under a new revision.
    pub fn revise(mut self, part: Arc<Part>) -> Slot {
        let claims = |part: &Part| part.writing.as_ref().map(|writing| writing.plan.claims.clone());
        if claims(&self.part) != claims(&part) {
            self.due = Mono(0);
        }
        let earlier = match self.output {
            Output::Open(stream) | Output::Opening(Some(stream)) => Some(stream),
            _ => None,
        };
        let output = match earlier.filter(|_| part.writing.is_some()) {
            Some(stream) => Output::Opening(Some(stream)),
            None => Output::Closed,
        };
        Slot { part, output, stored: None, ..self }
    }

    pub fn install(&mut self, opened: Result<Stream, String>) {
        self.output = match (opened, std::mem::take(&mut self.output)) {
            (Ok(mut stream), Output::Opening(Some(earlier))) => {
                stream.succeed(earlier);
                Output::Open(stream)
            }
            (Ok(stream), _) => Output::Open(stream),
            (Err(problem), _) => Output::Failed(problem),
        };
    }

    /// Its next message will be metadata and key frames.
    pub fn stand_by(&mut self) {
        if let Output::Open(stream) | Output::Opening(Some(stream)) = &mut self.output {
            stream.stand_by();
        }
        // A standby looks at its keys for itself.
        if matches!(self.result(), Some(Err(Fault::Key(_)))) {
            (self.failing_since, self.cannot_send) = (None, false);
        }
        self.due = Mono(0);
    }

    pub fn begin(&mut self, lease: &dyn Lease, limit_of: impl Fn(usize) -> u64, now: Mono) {
        // A group that keeps its beat may not send for a while, and is until then as it was.
        self.shown.take_if(|(shown, _)| self.due <= now || shown.is_err());
        (self.stored, self.last_sent) = (None, None);
        self.checkpoint_due = now;
        let Some(Writing { plan, claims, .. }) = &self.part.writing else { return self.due = now };
        self.due = self.due.max(now);
        if claims.positions().any(|claim| lease.skipped(claim) >= limit_of(claim)) {
            // A little more than subscribers need, since their clocks may run slower.
            self.due = now + plan.settings.keep_alive * 9 / 4;
            self.shown = Some((Err(Fault::Silence), now));
        }
    }

    pub fn result(&self) -> Option<&Result<(), Fault>> {
        self.shown.as_ref().map(|(result, _)| result)
    }

    pub fn cannot_send(&self, context: &Context) -> bool {
        match self.part.writing {
            Some(_) => self.cannot_send || matches!(self.output, Output::Failed(_)),
            None => context.coordinator.troubles.borrow().contains_key(&self.part.name),
        }
    }

    /// Does what is due, and sets `due` anew. Returns whether the role has something new to say.
    pub fn beat(&mut self, context: &Context, lease: &mut dyn Lease, is_hot: bool) -> bool {
        let (clock, ttl) = (&context.mesh.host().clock, context.mesh.timing().ttl());
        let Some(Writing { plan, claims, .. }) = &self.part.writing else {
            return self.check_lease(context, lease);
        };
        let (interval, own) = (plan.settings.interval, claims.positions().next().unwrap_or(0));
        let (number, wall) = (lease.next(own), clock.wall());
        let result = match &mut self.output {
            Output::Open(stream) => {
                let permit = &mut claims.permit(lease);
                stream.publish(clock.now(), wall, &*context.keys, permit).map_err(Fault::from)
            }
            Output::Failed(problem) => Err(Fault::Output(problem.clone())),
            Output::Closed | Output::Opening(_) => {
                Err(Fault::Output("its output is not open".into()))
            }
        };
        let is_retried = matches!(result, Err(Fault::Denied(_) | Fault::Key(_)));
        let (now, interval) =
            (clock.now(), if is_retried { interval.min(ttl / 4) } else { interval });
        self.due = match result {
            _ if is_retried => now + interval,
            // After a stall the beat starts afresh: live data is never caught up in a burst.
            _ if self.due + interval <= now => now + interval,
            _ => self.due + interval,
        };
        if is_hot && result.is_ok() && lease.next(own) != number {
            self.last_sent = Some(wall);
            if now >= self.checkpoint_due {
                self.write_checkpoint(context, lease);
            }
        }
        self.note_sending(&result, now, interval, ttl) | self.show(result, now)
    }

    /// All that a reader group needs of its lease's task.
    fn check_lease(&mut self, context: &Context, lease: &dyn Lease) -> bool {
        let (remaining, now) = (lease.remaining(), context.mesh.host().clock.now());
        self.due = now
            + remaining.unwrap_or(context.mesh.timing().ttl() / 4).max(Duration::from_millis(1));
        let trouble = context.coordinator.troubles.borrow().get(&self.part.name).cloned();
        let result = match (remaining, trouble) {
            (None, _) => Err(Fault::Denied(Denied::NoSupport)),
            (_, Some(trouble)) => Err(Fault::Trouble(trouble)),
            _ => Ok(()),
        };
        self.show(result, now)
    }

    /// One failure may be a full socket buffer. Half a TTL of them is a dead output.
    fn note_sending(
        &mut self,
        result: &Result<(), Fault>,
        now: Mono,
        interval: Duration,
        ttl: Duration,
    ) -> bool {
        let cannot_send = match result {
            Err(Fault::Output(_) | Fault::Key(_)) => {
                now - *self.failing_since.get_or_insert(now) + interval > ttl / 2
            }
            Ok(()) => {
                self.failing_since = None;
                false
            }
            Err(_) => return false,
        };
        let has_changed = std::mem::replace(&mut self.cannot_send, cannot_send) != cannot_send;
        if has_changed {
            self.shown = None;
        }
        has_changed
    }

    fn show(&mut self, result: Result<(), Fault>, now: Mono) -> bool {
        if self.shown.as_ref().is_some_and(|(shown, until)| *shown == result || now < *until) {
            return false;
        }
        let is_sticky = matches!(result, Err(Fault::Output(_) | Fault::Encoding(_)));
        self.shown = Some((result, if is_sticky { now + OUTPUT_RETRY } else { now }));
        true
    }

    /// Records the state of the group and its writers, and returns it. Until the group has tried to
    /// send, it is the state that the predecessor left.
    pub fn store_state(&mut self, states: &dyn RuntimeStateStore, token: u64) -> PubSubState {
        let state = match self.result() {
            Some(Ok(())) => PubSubState::Operational,
            None => (self.stored.or_else(|| states.state(&self.part.name)))
                .filter(|state| *state != PubSubState::Paused)
                .unwrap_or(PubSubState::PreOperational),
            Some(Err(Fault::Silence)) => PubSubState::PreOperational,
            Some(Err(_)) => PubSubState::Error,
        };
        self.set_state(states, token, state);
        state
    }

    pub fn set_state(&mut self, states: &dyn RuntimeStateStore, token: u64, state: PubSubState) {
        if self.stored.replace(state) != Some(state) {
            let writers = self.part.writing.iter().flat_map(|writing| &writing.writers);
            writers.chain([&self.part.name]).for_each(|name| states.set_state(name, token, state));
        }
    }

    pub fn write_checkpoint(&mut self, context: &Context, lease: &dyn Lease) {
        let (Some(last_sent), Some(writing), Output::Open(stream)) =
            (self.last_sent, &self.part.writing, &self.output)
        else {
            return;
        };
        let clock = &context.mesh.host().clock;
        let now = clock.now();
        let millis = |time: SystemTime| {
            time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
        };
        let own = writing.claims.positions().next().unwrap_or(0);
        let progress = Progress {
            last_sent_ms: millis(last_sent),
            last_number: lease.next(own).saturating_sub(1),
            keep_alive_due_ms: millis(clock.wall() + (stream.due().unwrap_or(now) - now)),
        };
        let data = serde_json::to_vec(&progress).expect("it has only numbers");
        context.states.set_checkpoint(&self.part.name, Checkpoint { token: lease.token(), data });
        // All groups keep the same period, so that they share one write.
        let period = CHECKPOINT_PERIOD.as_nanos() as u64;
        self.checkpoint_due = Mono((now.0 / period + 1) * period);
    }
}

impl From<PublishError> for Fault {
    fn from(error: PublishError) -> Fault {
        match error {
            PublishError::Denied(denied) => Fault::Denied(denied),
            PublishError::Key(cause) => Fault::Key(cause),
            PublishError::Encoding(_) => Fault::Encoding(error.to_string()),
            PublishError::Output(_) => Fault::Output(error.to_string()),
        }
    }
}
