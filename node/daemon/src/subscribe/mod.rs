//! `plantmesh subscribe`: prints a UADP stream with its gaps, silences and duplicates.

mod keys;
mod listener;
mod summary;
pub mod text;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use plantmesh_pubsub::FieldMetaData;
use tokio::signal::unix::{SignalKind, signal};

use crate::admin::client::Target;
use crate::{decode, durations, terminal};
pub use keys::Keys;
pub use listener::{Listener, Options};
use summary::Summary;

/// How soon Ctrl-C and silences are noticed.
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Where the stream arrives: an address of this PC or a multicast group, such as
    /// opc.udp://0.0.0.0:4840
    #[arg(value_name = "URL")]
    stream: String,
    /// The network card to listen on, by its name or an address
    #[arg(long, value_name = "CARD")]
    interface: Option<String>,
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
    /// The types of raw fields that are not announced, such as Double,Float[],String(16)
    #[arg(long, value_name = "TYPES", value_delimiter = ',', value_parser = decode::types::field)]
    types: Vec<FieldMetaData>,
    /// Ask publishers for the names and types of their fields. Without it, nothing is sent
    #[arg(long)]
    probe: bool,
    /// Read a secured stream with this key: signing key, encrypting key and key nonce, joined
    #[arg(long, value_name = "HEX")]
    key_data: Option<String>,
    /// Read a secured stream with the keys that the running node has for this security group
    #[arg(long, value_name = "NAME", conflicts_with = "key_data")]
    security_group: Option<String>,

    #[command(flatten)]
    target: Target,
}

/// Blocks until the stream has been followed for as long as asked, or until Ctrl-C.
pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let interrupted = watch_for_interrupt().context("cannot watch for Ctrl-C")?;
    let keys = match (&args.key_data, args.security_group.clone()) {
        (Some(hex), _) => Keys::from_hex(hex)?,
        (None, Some(name)) => Keys::from_node(args.target.clone().client(dir)?, name)?,
        (None, None) => Keys::None,
    };
    let (interface, types) = (args.interface.clone(), args.types.clone());
    let options = Options { interface, keep_alive: args.keep_alive, types, keys };
    let mut listener = Listener::bind(&args.stream, options)?;
    terminal::note(format_args!("Listening on {}. Ctrl-C ends.", listener.address()?));
    let printed = if json {
        follow(&mut listener, &args, &interrupted, &mut io::stderr())
            .and_then(|summary| writeln!(io::stdout(), "{:#}", summary.to_json()))
    } else {
        follow(&mut listener, &args, &interrupted, &mut io::stdout())
            .and_then(|summary| writeln!(io::stdout(), "\n{summary}"))
    };
    match printed {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.with_context(|| format!("cannot follow {}", args.stream)),
    }
}

fn follow(
    listener: &mut Listener,
    args: &Args,
    interrupted: &AtomicBool,
    out: &mut impl Write,
) -> io::Result<Summary> {
    let started = Instant::now();
    let mut summary = Summary::new(started, args.keep_alive);
    let mut probed_at = started;
    loop {
        let left = args.duration.map_or(POLL, |all| all.saturating_sub(started.elapsed()));
        let counted_out = args.count.is_some_and(|count| summary.messages() >= count);
        if left.is_zero() || counted_out || interrupted.load(Ordering::Relaxed) {
            return Ok(summary);
        }
        let overdue = listener.expire();
        let arrival = listener.next(left.min(POLL))?;
        let now = arrival.as_ref().map_or_else(Instant::now, |arrival| arrival.at);
        let mut lines = summary.advance(now);
        lines.extend(summary.record_overdue(overdue));
        lines.extend(arrival.into_iter().flat_map(|arrival| summary.record(arrival)));
        if args.probe && now - probed_at >= POLL {
            probed_at = now;
            let failures = listener.probe().into_iter();
            lines.extend(failures.map(|error| format!("cannot ask for metadata: {error:#}")));
        }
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
