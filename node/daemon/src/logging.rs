//! The node's log, on standard error. A reader that stalls costs log lines, never the node's time.

use std::io;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

/// Libraries stay quiet: they report every failover as a string of errors, and the node's own
/// lines already say what happened.
const DEFAULT_FILTER: &str = "warn,plantmesh=info,openraft=off,chitchat=off,quinn=off,rustls=off,\
                              opcua=off,async_opcua=off";

/// When this many lines wait for standard error, further ones are dropped and counted.
const QUEUED_LINES_MAX: usize = 4096;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub struct Log {
    flush_on_drop: WorkerGuard,
}

impl Log {
    /// Writes the queued lines, unless standard error has stalled.
    pub async fn finish(self) {
        // A guard that cannot flush says so on standard output, which may be the same stalled pipe.
        let flush = tokio::task::spawn_blocking(move || drop(self.flush_on_drop));
        let _ = tokio::time::timeout(Duration::from_secs(1), flush).await;
    }
}

/// Starts logging for the whole process. Needs a tokio runtime.
pub fn start(format: Format) -> Result<Log> {
    let chosen = std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty());
    let filter =
        EnvFilter::try_new(chosen.as_deref().unwrap_or(DEFAULT_FILTER)).map_err(|error| {
            anyhow!("RUST_LOG: {error}; write it like `plantmesh=debug`, or unset it")
        })?;
    let (writer, flush_on_drop) = NonBlockingBuilder::default()
        .lossy(true)
        .buffered_lines_limit(QUEUED_LINES_MAX)
        .thread_name("log")
        .finish(io::stderr());
    tokio::spawn(report_dropped_lines(writer.error_counter()));

    let subscriber = tracing_subscriber::fmt().with_env_filter(filter).with_writer(writer);
    match format {
        Format::Text => subscriber.with_ansi(console::colors_enabled_stderr()).init(),
        Format::Json => subscriber.json().flatten_event(true).init(),
    }
    // The standard hook writes to standard error directly, and would wait for a stalled reader.
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = std::backtrace::Backtrace::capture();
        tracing::error!(%backtrace, "{panic}");
    }));
    Ok(Log { flush_on_drop })
}

async fn report_dropped_lines(counter: ErrorCounter) {
    let mut reported = 0;
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        // While the stall lasts this line is dropped too, which makes the next round repeat it.
        let dropped_total = counter.dropped_lines();
        if dropped_total > reported {
            reported = dropped_total;
            tracing::warn!(
                dropped_total,
                "log lines were dropped: standard error is read too slowly"
            );
        }
    }
}
