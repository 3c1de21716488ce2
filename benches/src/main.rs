//! Benchmarks of plantmesh. `benches/run` builds and starts them.

mod allocations;
mod api;
mod audit;
mod browse;
mod cas;
mod codec;
mod commands;
mod deploy;
mod gossip;
mod history;
mod import;
mod peer;
mod publish;
mod report;
mod serve;
mod sources;
mod steady;
mod stopwatch;
mod takeover;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "benches/run")]
enum Benchmark {
    /// The silence after kill -9 (T1), and the cost of a planned handover (T3)
    Takeover(takeover::Args),
    /// The CPU time and allocations of one message, beside a bare send (T4)
    Publish(publish::Args),
    /// The time to encode and to decode one message (T5)
    Codec,
    /// Durable compare-and-swap, beside etcd (T6)
    Cas(cas::Args),
    /// How soon an eventual write reaches every node, beside Serf (T7)
    Spread(gossip::Args),
    /// How soon every node sees a killed one as dead, beside Serf (T8)
    Detect(gossip::Args),
    /// Both spread and detect, on the same nodes
    Gossip(gossip::Args),
    /// How soon a deployment of a large plant is sealed (T11)
    Deploy(deploy::Args),
    /// How long validate, deploy, diff, export, rollback and the draft take, at two sizes
    Commands,
    /// How long `browse` takes over a small and a large server
    Browse(browse::Args),
    /// How soon after `deploy` every tag of a small and a large source has its value
    Sources(browse::Args),
    /// How long `import` takes for each format, at 1,000 and 100,000 tags
    Import(import::Args),
    /// Whether memory, disk use and start-up time grow with the number of writes
    History(history::Args),
    /// A node's memory and start-up with a large audit log, and the time to read it
    Audit(audit::Args),
    /// A node's memory, CPU time and disk writes while it publishes
    Steady(steady::Args),
    /// The time to browse, read and subscribe to every tag of a node's OPC UA server
    Serve(serve::Args),
}

fn main() {
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, whose figures mean little; use benches/run");
    }
    match Benchmark::parse() {
        Benchmark::Takeover(args) => takeover::run(&args),
        Benchmark::Publish(args) => publish::run(&args),
        Benchmark::Codec => codec::run(),
        Benchmark::Cas(args) => cas::run(&args),
        Benchmark::Spread(args) => gossip::run(&gossip::Args { kills: 0, ..args }),
        Benchmark::Detect(args) => gossip::run(&gossip::Args { writes: 0, ..args }),
        Benchmark::Gossip(args) => gossip::run(&args),
        Benchmark::Deploy(args) => deploy::run(&args),
        Benchmark::Commands => commands::run(),
        Benchmark::Browse(args) => browse::run(&args),
        Benchmark::Sources(args) => sources::run(&args),
        Benchmark::Import(args) => import::run(&args),
        Benchmark::Steady(args) => steady::run(&args),
        Benchmark::Serve(args) => serve::run(&args),
        Benchmark::Audit(args) => audit::run(&args),
        Benchmark::History(args) => history::run(&args),
    }
}

/// All clients share the calling thread, which leaves the other cores to the servers.
fn block_on<T>(clients: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(clients)
}
