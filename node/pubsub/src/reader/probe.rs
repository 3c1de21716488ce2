//! When to ask for metadata.

use std::time::Duration;

/// A random delay keeps many subscribers from asking at once.
const DELAY_MS: std::ops::RangeInclusive<u32> = 100..=500;
const WAIT_FIRST: Duration = Duration::from_millis(500);
const WAIT_MAX: Duration = Duration::from_secs(64);

#[derive(Debug, Default)]
pub(super) enum Probing {
    #[default]
    Idle,
    WantedSince(Duration),
    Due {
        at: Duration,
        /// For the answer, before the next try.
        wait: Duration,
    },
}

impl Probing {
    pub fn set_wanted(&mut self, is_wanted: bool, now: Duration) {
        match self {
            _ if !is_wanted => *self = Self::Idle,
            Self::Idle => *self = Self::WantedSince(now),
            _ => {}
        }
    }

    /// Whether to send a probe now.
    pub fn poll(&mut self, now: Duration, random: impl FnOnce() -> u32) -> bool {
        if let Self::WantedSince(since) = *self {
            let delay_ms = DELAY_MS.start() + random() % (DELAY_MS.end() - DELAY_MS.start() + 1);
            let at = since + Duration::from_millis(delay_ms.into());
            *self = Self::Due { at, wait: WAIT_FIRST };
        }
        match *self {
            Self::Due { at, wait } if at <= now => {
                *self = Self::Due { at: now + wait, wait: WAIT_MAX.min(2 * wait) };
                true
            }
            _ => false,
        }
    }
}
