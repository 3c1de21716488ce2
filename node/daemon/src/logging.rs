//! The node's log, on standard error. A reader that stalls costs log lines, never the node's time.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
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

/// Dropping it writes the queued lines, and gives up after about a second.
pub struct Log {
    _flush: WorkerGuard,
}

/// Starts logging for the whole process. Needs a tokio runtime.
pub fn start(format: Format) -> Result<Log> {
    let chosen = std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = EnvFilter::try_new(chosen.as_deref().unwrap_or(DEFAULT_FILTER))
        .context("cannot use RUST_LOG (write it like `plantmesh=debug`, or unset it)")?;
    let (writer, flush) = NonBlockingBuilder::default()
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
    Ok(Log { _flush: flush })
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
