//! The chaos run, for as long as one likes. `tests/chaos` builds and starts it.

use std::time::{Duration, Instant};

use clap::Parser;
use plantmesh_tests::chaos;

/// Every message is kept in memory and on disk.
const LENGTH_MAX: Duration = Duration::from_secs(2 * 60 * 60);

/// Partitions, kills and redeploys three real nodes, and gives a verdict on each promise
#[derive(Parser)]
#[command(bin_name = "tests/chaos")]
struct Args {
    /// How long to go on starting faults, up to 2h
    #[arg(long = "for", value_name = "DURATION", default_value = "5m", value_parser = length)]
    length: Duration,

    /// Decides the faults and their order [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

fn length(text: &str) -> Result<Duration, String> {
    let length = humantime::parse_duration(text).ok();
    (length.filter(|length| !length.is_zero() && *length <= LENGTH_MAX))
        .ok_or_else(|| "write a duration of up to 2h, such as 90s or 30m".into())
}

fn main() {
    let Args { length, seed } = Args::parse();
    let seed = seed.unwrap_or_else(|| rand::random::<u32>().into());
    println!("The same faults again: tests/chaos --for {}s --seed {seed}\n", length.as_secs());
    let mut start = None;
    let has_time = |_: &_| start.get_or_insert_with(Instant::now).elapsed() < length;
    chaos::run(chaos::schedule(seed).take_while(has_time));
}
