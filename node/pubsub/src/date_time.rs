use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A wall-clock time, in ticks of 100 ns since 1601-01-01 UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DateTime(pub i64);

pub(crate) const UNIX_EPOCH_TICKS: i64 = 116_444_736_000_000_000;
pub(crate) const TICKS_PER_SECOND: u64 = 10_000_000;

impl DateTime {
    /// The time since 1970-01-01 UTC, or `None` before then.
    pub fn since_unix_epoch(self) -> Option<Duration> {
        let ticks = u64::try_from(self.0.checked_sub(UNIX_EPOCH_TICKS)?).ok()?;
        Some(Duration::new(ticks / TICKS_PER_SECOND, (ticks % TICKS_PER_SECOND) as u32 * 100))
    }
}

impl From<SystemTime> for DateTime {
    /// A time outside the range becomes the nearest end of it.
    fn from(time: SystemTime) -> Self {
        let ticks = |span: Duration| i64::try_from(span.as_nanos() / 100).unwrap_or(i64::MAX);
        Self(match time.duration_since(UNIX_EPOCH) {
            Ok(after) => UNIX_EPOCH_TICKS.saturating_add(ticks(after)),
            Err(before) => (UNIX_EPOCH_TICKS - ticks(before.duration())).max(0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converts_to_and_from_unix_time() {
        let span = Duration::new(1_767_225_600, 123_456_000);
        let time = DateTime::from(UNIX_EPOCH + span);
        assert_eq!(time, DateTime(134_116_992_001_234_560));
        assert_eq!(time.since_unix_epoch(), Some(span));
        assert_eq!(DateTime(i64::MIN).since_unix_epoch(), None);
    }
}
