//! Which message a writer owes in an interval, whatever the mapping.

use std::time::Duration;

use crate::uadp::MessageKind;

#[derive(Debug)]
pub(super) struct Cadence {
    key_frame_count: u32,
    interval: Duration,
    /// The keep-alive time in whole intervals, since only an interval can end a silence.
    silence_max: Duration,
    /// `None` while subscribers may lack the last values.
    progress: Option<Progress>,
}

#[derive(Clone, Copy, Debug)]
struct Progress {
    sent_at: Duration,
    latest_interval_at: Duration,
    intervals_since_key_frame: u32,
}

impl Cadence {
    pub fn new(key_frame_count: u32, interval: Duration, keep_alive: Duration) -> Self {
        let intervals = keep_alive.as_nanos().checked_div(interval.as_nanos());
        let silence_max = intervals.map_or(keep_alive, |count| {
            interval.saturating_mul(count.max(1).try_into().unwrap_or(u32::MAX))
        });
        Self { key_frame_count, interval, silence_max, progress: None }
    }

    pub fn restart(&mut self) {
        self.progress = None;
    }

    pub fn has_beat_of(&self, other: &Self) -> bool {
        (self.interval, self.silence_max) == (other.interval, other.silence_max)
    }

    /// The kind of message that has all fields.
    pub fn whole(&self) -> MessageKind {
        if self.key_frame_count == 0 { MessageKind::Event } else { MessageKind::KeyFrame }
    }

    /// `has_changed` is asked only if the answer matters.
    pub fn owed(&self, now: Duration, has_changed: impl FnOnce() -> bool) -> Option<MessageKind> {
        let whole = self.whole();
        let Some(progress) = self.progress else { return Some(whole) };
        if self.intervals_to_key_frame(progress) == Some(1) {
            return Some(whole);
        }
        if has_changed() {
            return Some(if whole == MessageKind::Event { whole } else { MessageKind::DeltaFrame });
        }
        // Timers wobble, so the interval nearest to the limit is the one that counts.
        let silence = now.saturating_sub(progress.sent_at);
        (silence + self.interval / 2 >= self.silence_max).then_some(MessageKind::KeepAlive)
    }

    /// Ends an interval in which this has left.
    pub fn advance(&mut self, now: Duration, sent: Option<MessageKind>) {
        let before = self.progress.filter(|_| sent != Some(MessageKind::KeyFrame));
        self.progress = Some(Progress {
            sent_at: before.filter(|_| sent.is_none()).map_or(now, |before| before.sent_at),
            latest_interval_at: now,
            intervals_since_key_frame: before
                .map_or(0, |before| before.intervals_since_key_frame.saturating_add(1)),
        });
    }

    /// When a message is due even if nothing changes, or `None` for at once.
    pub fn due(&self) -> Option<Duration> {
        let progress = self.progress?;
        let keep_alive = progress.sent_at.saturating_add(self.silence_max);
        let key_frame = self.intervals_to_key_frame(progress).map(|count| {
            progress.latest_interval_at.saturating_add(self.interval.saturating_mul(count))
        });
        Some(key_frame.map_or(keep_alive, |key_frame| key_frame.min(keep_alive)))
    }

    fn intervals_to_key_frame(&self, progress: Progress) -> Option<u32> {
        (self.key_frame_count > 0)
            .then(|| self.key_frame_count - progress.intervals_since_key_frame)
    }
}
