//! A thread for each lane, the system's clocks, and its randomness.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use rand::RngCore;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::host::{Clock, Entropy, Host, Lane, Mono, Tasks, Timer};

/// Owns the lanes. Dropping it stops every task of its host.
pub struct Threads {
    runtimes: Vec<Runtime>,
    lanes: Arc<Lanes>,
    host: Host,
}

struct Lanes {
    control: Handle,
    background: Handle,
    data: Handle,
}

impl Threads {
    pub fn start() -> io::Result<Threads> {
        let mut runtimes = Vec::new();
        let mut lane = |name: &str| {
            let mut builder = Builder::new_multi_thread();
            let runtime = builder.worker_threads(1).thread_name(name).enable_all().build()?;
            let handle = runtime.handle().clone();
            runtimes.push(runtime);
            io::Result::Ok(handle)
        };
        let (control, background, data) = (lane("control")?, lane("background")?, lane("data")?);
        let lanes = Arc::new(Lanes { control, background, data });
        let host = Host::new(Arc::new(SystemClock), lanes.clone(), Arc::new(SystemEntropy));
        Ok(Threads { runtimes, lanes, host })
    }

    pub fn host(&self) -> Host {
        self.host.clone()
    }

    /// The lane's runtime, for libraries that need one.
    pub fn handle(&self, lane: Lane) -> Handle {
        self.lanes.handle(lane).clone()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // Unlike a plain drop, this is allowed inside another runtime.
        self.runtimes.drain(..).for_each(Runtime::shutdown_background);
    }
}

impl Lanes {
    fn handle(&self, lane: Lane) -> &Handle {
        match lane {
            Lane::Control => &self.control,
            Lane::Background => &self.background,
            Lane::Data => &self.data,
        }
    }
}

impl Tasks for Lanes {
    fn spawn(&self, lane: Lane, task: BoxFuture<'static, ()>) {
        self.handle(lane).spawn(task);
    }
}

struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Mono {
        // Unlike the clock behind `Instant`, this one counts the time that a machine is suspended.
        let time = clock_gettime(ClockId::Boottime);
        Mono(0) + Duration::try_from(time).unwrap_or_default()
    }

    fn wall(&self) -> SystemTime {
        SystemTime::now()
    }

    fn sleep_until(&self, deadline: Mono) -> BoxFuture<'static, ()> {
        Box::pin(sleep_until(deadline))
    }

    fn set(&self, timer: &mut Timer, deadline: Mono) {
        timer.set(sleep_until(deadline));
    }
}

async fn sleep_until(deadline: Mono) {
    tokio::time::sleep(deadline - SystemClock.now()).await;
}

struct SystemEntropy;

impl Entropy for SystemEntropy {
    fn fill(&self, bytes: &mut [u8]) {
        rand::rng().fill_bytes(bytes);
    }
}
