//! A machine's clocks, which drift and jump.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use plantmesh_mesh::host::{Clock, Mono};
use tokio::time::Instant;

/// The start of 2027, in seconds since 1970.
const WALL_AT_START: i64 = 1_798_761_600;
/// A timer is checked at least this often, in case the clock's rate has changed.
const TIMER_STEP_MAX: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(super) struct SimClock(Arc<Mutex<Setting>>);

struct Setting {
    /// The monotonic clock showed `reading` at `at`.
    at: Instant,
    reading: Mono,
    rate: f64,
    started: Instant,
    wall_seconds: i64,
}

impl Setting {
    fn now(&self) -> Mono {
        Mono(self.reading.0 + (self.at.elapsed().as_nanos() as f64 * self.rate) as u64)
    }
}

impl SimClock {
    pub fn new(reading: Mono) -> SimClock {
        let at = Instant::now();
        let setting = Setting { at, reading, rate: 1.0, started: at, wall_seconds: WALL_AT_START };
        SimClock(Arc::new(Mutex::new(setting)))
    }

    pub fn set_drift(&self, drift: f64) {
        let mut setting = self.0.lock();
        (setting.reading, setting.at, setting.rate) = (setting.now(), Instant::now(), 1.0 + drift);
    }

    /// The machine has been off, and counts from the beginning again.
    pub fn reboot(&self) {
        let mut setting = self.0.lock();
        (setting.reading, setting.at) = (Mono(0), Instant::now());
    }

    pub fn jump(&self, seconds: i64) {
        let mut setting = self.0.lock();
        setting.wall_seconds = setting.wall_seconds.saturating_add(seconds).clamp(0, 1 << 36);
    }
}

impl Clock for SimClock {
    fn now(&self) -> Mono {
        self.0.lock().now()
    }

    fn wall(&self) -> SystemTime {
        let setting = self.0.lock();
        let since_1970 = Duration::from_secs(setting.wall_seconds.unsigned_abs());
        SystemTime::UNIX_EPOCH + since_1970 + setting.started.elapsed()
    }

    fn sleep_until(&self, deadline: Mono) -> BoxFuture<'static, ()> {
        let clock = self.0.clone();
        Box::pin(async move {
            loop {
                let (left, rate) = {
                    let setting = clock.lock();
                    (deadline - setting.now(), setting.rate)
                };
                if left.is_zero() {
                    return;
                }
                let nanos = left.min(TIMER_STEP_MAX).as_nanos() as f64 / rate;
                tokio::time::sleep(Duration::from_nanos(nanos.ceil() as u64)).await;
            }
        })
    }
}
