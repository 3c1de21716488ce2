//! Durable compare-and-swap on three nodes, and the same on three members of etcd.

mod etcd;
mod grpc;

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use plantmesh_tests::{Cluster, Machine};
use rustix::time::{ClockId, clock_gettime};

use crate::api::{self, Api, VALUE_BYTES};
use crate::report::{Comparison, Spread, Target, ms};
use crate::{block_on, peer};

const MEMBERS: usize = 3;
/// Ends a run in which a server has stopped answering.
const OVERRUN_MAX: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// How many clients the rate is measured with
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    clients: u16,

    /// How long each of the eight loads is measured, after a fifth of that to warm up
    #[arg(long = "for", default_value = "5s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

trait Servers {
    fn leader(&self) -> usize;
    async fn connect(&self, member: usize) -> impl Client;
}

trait Client {
    /// Panics unless the swap wins. `None` expects the key to be absent.
    async fn swap(&mut self, key: &str, expected: Option<&str>, value: &str);
}

#[derive(Clone, Copy, Debug)]
enum Placement {
    Leader,
    /// On each member in turn, the leader last.
    Spread,
}

struct Figures {
    per_second: f64,
    latency_ms: Spread,
}

pub fn run(args: &Args) {
    let etcd = peer::program("etcd");
    let machine = Machine::loopback();
    let ours = measure("plantmesh", &Cluster::of_three(&machine, "standard"), args);
    let theirs = measure("etcd", &etcd::Etcd::start(&etcd, &machine), args);

    let Args { clients, duration } = args;
    let mut table = Comparison::with("etcd");
    let mut add = |load: usize, measure: &str, figure: fn(&Figures) -> f64, target| {
        table.add("T6", measure, [figure(&ours[load]), figure(&theirs[load])], target);
    };
    for (load, place) in [(0, "on the leader"), (1, "spread evenly")] {
        let measure = format!("Swaps a second, {clients} clients {place}");
        add(load, &measure, |load| load.per_second, Target::RatioMin(3.0));
    }
    for (load, place) in [(2, "on the leader"), (3, "on a follower")] {
        let [p50, p99] = ["p50", "p99"].map(|rank| format!("One client {place}, {rank}, ms"));
        add(load, &p50, |load| load.latency_ms.median, Target::RatioMax(1.0));
        add(load, &p99, |load| load.latency_ms.p99, Target::RatioMax(0.5));
    }
    println!(
        "Three members on loopback, a key and a connection per client, {VALUE_BYTES}-byte values, \
         {duration:?} a load; plantmesh over HTTP, etcd over gRPC\n\n{}",
        table.0
    );
}

fn measure(name: &str, servers: &impl Servers, args: &Args) -> [Figures; 4] {
    let loads = [usize::from(args.clients), 1]
        .map(|clients| [(clients, Placement::Leader), (clients, Placement::Spread)]);
    std::array::from_fn(|load| {
        let (clients, placement) = loads.as_flattened()[load];
        let leader = servers.leader();
        let swappers = (0..clients).map(|client| async move {
            let member = match placement {
                Placement::Leader => leader,
                Placement::Spread => (leader + 1 + client) % MEMBERS,
            };
            let key = format!("strong/bench/{load}/{client}");
            swap_for(args.duration, servers.connect(member).await, &key).await
        });
        let cpu_before = own_cpu_time();
        let all = async {
            tokio::time::timeout(args.duration * 2 + OVERRUN_MAX, join_all(swappers)).await
        };
        let latencies = block_on(all).expect("a swap was never answered").concat();
        let per_second = latencies.len() as f64 / args.duration.as_secs_f64();
        eprintln!(
            "{name}, {clients} clients, {placement:?}: {per_second:.0}/s; the clients used {:.1?} of CPU",
            own_cpu_time() - cpu_before
        );
        if servers.leader() != leader {
            eprintln!("warning: the leader of {name} changed during that load");
        }
        Figures { per_second, latency_ms: Spread::of(latencies) }
    })
}

/// The latencies, in ms, of the swaps that ended within `duration` after the warm-up.
async fn swap_for(duration: Duration, mut client: impl Client, key: &str) -> Vec<f64> {
    let start = Instant::now() + duration / 5;
    let (mut latencies, mut previous) = (Vec::new(), None);
    for value in (0..).map(api::value) {
        let sent = Instant::now();
        client.swap(key, previous.as_deref(), &value).await;
        let answered = Instant::now();
        if answered > start + duration {
            break;
        }
        if answered > start {
            latencies.push(ms(answered - sent));
        }
        previous = Some(value);
    }
    latencies
}

fn own_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

impl Servers for Cluster {
    fn leader(&self) -> usize {
        let leader = Cluster::leader(self);
        self.nodes.iter().position(|node| node.name == leader).unwrap()
    }

    async fn connect(&self, member: usize) -> impl Client {
        Api::connect(&self.nodes[member]).await.unwrap()
    }
}

impl Client for Api {
    async fn swap(&mut self, key: &str, expected: Option<&str>, value: &str) {
        #[derive(serde::Serialize)]
        struct Swap<'a> {
            key: &'a str,
            expect: Option<&'a str>,
            value: &'a str,
        }
        let body = serde_json::to_string(&Swap { key, expect: expected, value }).unwrap();
        let reply = self.call("POST", "/api/cas", &body).await;
        assert_eq!(reply.status, 200, "a swap of {key} did not win: {}", reply.body);
    }
}
