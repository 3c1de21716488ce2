//! `plantmesh subscribe`: prints a UADP stream with its gaps, silences and duplicates.

mod listener;
mod summary;
mod text;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::{durations, terminal};
pub use listener::Listener;
use summary::Summary;

/// How soon Ctrl-C and silences are noticed.
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Where the stream arrives: an address of this PC or a multicast group, such as
    /// opc.udp://0.0.0.0:4840
    url: String,
    /// End after this long, such as 10s
    #[arg(long = "for", value_name = "DURATION", value_parser = durations::parse)]
    duration: Option<Duration>,
    /// End after this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The publisher's keep-alive time. A longer silence is reported, and after twice as long any
    /// sequence number is accepted
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    #[arg(value_parser = durations::parse)]
    keep_alive: Duration,
}

/// Blocks until the stream has been followed for as long as asked, or until Ctrl-C.
pub fn run(args: Args, json: bool) -> Result<()> {
    let interrupted = watch_for_interrupt().context("cannot watch for Ctrl-C")?;
    let listener = Listener::bind(&args.url)?.with_keep_alive(args.keep_alive);
    terminal::note(format_args!("Listening on {}. Ctrl-C ends.", listener.address()?));
    let printed = if json {
        follow(listener, &args, &interrupted, &mut io::stderr())
            .and_then(|summary| writeln!(io::stdout(), "{:#}", summary.to_json()))
    } else {
        follow(listener, &args, &interrupted, &mut io::stdout())
            .and_then(|summary| writeln!(io::stdout(), "\n{summary}"))
    };
    match printed {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.with_context(|| format!("cannot follow {}", args.url)),
    }
}

fn follow(
    mut listener: Listener,
    args: &Args,
    interrupted: &AtomicBool,
    out: &mut impl Write,
) -> io::Result<Summary> {
    let started = Instant::now();
    let mut summary = Summary::new(started, args.keep_alive);
    loop {
        let left = args.duration.map_or(POLL, |all| all.saturating_sub(started.elapsed()));
        let counted_out = args.count.is_some_and(|count| summary.messages() >= count);
        if left.is_zero() || counted_out || interrupted.load(Ordering::Relaxed) {
            return Ok(summary);
        }
        let arrival = listener.next(left.min(POLL))?;
        let now = arrival.as_ref().map_or_else(Instant::now, |arrival| arrival.at);
        let mut lines = summary.advance(now);
        lines.extend(arrival.into_iter().flat_map(|arrival| summary.record(arrival)));
        for line in lines {
            // One write, as standard error has no buffer.
            let line = format!("{:9.3}  {line}\n", (now - started).as_secs_f64());
            out.write_all(line.as_bytes())?;
        }
    }
}

/// The flag rises on SIGINT or SIGTERM. It works with or without a runtime around the caller.
fn watch_for_interrupt() -> io::Result<Arc<AtomicBool>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (mut interrupt, mut terminate) = {
        let _inside = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    let interrupted = Arc::new(AtomicBool::new(false));
    let flag = interrupted.clone();
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        });
        flag.store(true, Ordering::Relaxed);
    })?;
    Ok(interrupted)
}
