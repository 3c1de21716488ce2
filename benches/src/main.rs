//! Benchmarks of plantmesh. `benches/run` builds and starts them.

mod takeover;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "benches/run")]
enum Benchmark {
    /// The silence after kill -9 (T1), and the cost of a planned handover (T3)
    Takeover(takeover::Args),
}

fn main() {
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, whose figures mean little; use benches/run");
    }
    match Benchmark::parse() {
        Benchmark::Takeover(args) => takeover::run(&args),
    }
}
