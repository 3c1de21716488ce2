use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio_util::sync::ReusableBoxFuture;

/// A sleep that can be [set](Clock::set) again and again.
pub type Timer = ReusableBoxFuture<'static, ()>;

/// A reading of one machine's monotonic clock, in nanoseconds. It means nothing on another machine.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Mono(pub u64);

impl Mono {
    /// Later than any reading.
    pub const NEVER: Mono = Mono(u64::MAX);
}

impl Add<Duration> for Mono {
    type Output = Mono;

    fn add(self, span: Duration) -> Mono {
        Mono(self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl Sub for Mono {
    type Output = Duration;

    /// Zero when `earlier` is in fact later.
    fn sub(self, earlier: Mono) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A machine's clocks and timers.
pub trait Clock: Send + Sync + 'static {
    /// Never goes back, and keeps counting while the process is frozen or the machine suspended.
    fn now(&self) -> Mono;

    /// For timestamps that people and subscribers read. No decision may rest on it.
    fn wall(&self) -> SystemTime;

    /// Completes no earlier than `deadline`.
    fn sleep_until(&self, deadline: Mono) -> BoxFuture<'static, ()>;

    /// Makes `timer` a [`sleep_until`](Clock::sleep_until). On a real machine, it reuses its memory.
    fn set(&self, timer: &mut Timer, deadline: Mono) {
        timer.set(self.sleep_until(deadline));
    }

    /// Completes no earlier than `span` from now.
    fn sleep(&self, span: Duration) -> BoxFuture<'static, ()> {
        self.sleep_until(self.now() + span)
    }
}

impl dyn Clock {
    /// The result of `work`, or `None` if `span` passes first.
    pub async fn timeout<T>(&self, span: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            result = work => Some(result),
            () = self.sleep(span) => None,
        }
    }
}
