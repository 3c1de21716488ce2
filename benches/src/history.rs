//! Whether a node's memory, disk use and start-up time depend on how much was ever written.

use std::cell::Cell;
use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use plantmesh_tests::{Cluster, Machine, Node, wait_for};

use crate::api::{self, Api, VALUE_BYTES};
use crate::block_on;
use crate::report::{self, Spread, figure, ms};

const KEYS: u64 = 1000;
const RATIO_MAX: f64 = 1.5;
/// How long a node may go on refusing one write, or the first read.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The second mark; the first is a tenth of it
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(KEYS * 10..))]
    writes: u64,

    #[arg(long, default_value_t = 192, value_parser = clap::value_parser!(u16).range(1..))]
    clients: u16,

    /// How often each node is restarted at each mark
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    restarts: u16,

    #[arg(long, value_delimiter = ',', default_value = "eventual,strong", value_parser = ["eventual", "strong"])]
    mode: Vec<String>,
}

pub fn run(args: &Args) {
    let marks = [args.writes / 10, args.writes];
    let [first, second] = marks.map(|mark| format!("After {mark}"));
    let mut table =
        report::table(["Mode", "Measure", "Node", &first, &second, "Ratio", "Limit", "Met"]);
    for mode in &args.mode {
        // A restart would hide growth, so the first mark's restarts get a mesh of their own.
        let early_start_up = {
            let mut mesh = Mesh::start(mode, args);
            mesh.overwrite(0..marks[0]);
            mesh.start_up_ms()
        };
        let mut mesh = Mesh::start(mode, args);
        let [early, late] = [0..marks[0], marks[0]..marks[1]].map(|numbers| {
            mesh.overwrite(numbers);
            (mesh.each(resident_mb), mesh.each(|node| allocated_bytes(&node.dir) as f64 / 1e6))
        });
        for (measure, early, late) in [
            ("Memory, MB", early.0, late.0),
            ("Disk, MB", early.1, late.1),
            ("Start-up, ms", early_start_up, mesh.start_up_ms()),
        ] {
            for (node, (early, late)) in mesh.cluster.nodes.iter().zip(early.into_iter().zip(late))
            {
                let met = report::verdict(late / early <= RATIO_MAX);
                let [early, late, ratio, limit] =
                    [early, late, late / early, RATIO_MAX].map(figure);
                table.add_row([mode, measure, &node.name, &early, &late, &ratio, &limit, met]);
            }
        }
    }
    let Args { clients, restarts, .. } = args;
    println!(
        "Three nodes on loopback, {KEYS} keys, {VALUE_BYTES}-byte values, {clients} clients, the \
         median of {restarts} restarts\n\n{table}"
    );
}

struct Mesh<'a> {
    cluster: Cluster,
    mode: &'a str,
    args: &'a Args,
    /// What all nodes hold, by key.
    values: Vec<String>,
}

impl<'a> Mesh<'a> {
    fn start(mode: &'a str, args: &'a Args) -> Self {
        let cluster = Cluster::of_three(&Machine::loopback(), "standard");
        cluster.any().plantmesh(&["consistency", mode]).success();
        Self { cluster, mode, args, values: Vec::new() }
    }

    fn each(&mut self, measure: impl FnMut(&mut Node) -> f64) -> Vec<f64> {
        self.cluster.nodes.iter_mut().map(measure).collect()
    }

    /// Clients take the next number as they come free, so every node writes every key.
    fn overwrite(&mut self, numbers: Range<u64>) {
        let (start, next, refusals) = (Instant::now(), Cell::new(numbers.start), Cell::new(0));
        let nodes = self.cluster.nodes.iter().cycle().take(self.args.clients.into());
        let clients = nodes.map(async |node| {
            let mut api = Api::connect(node).await.unwrap();
            while next.get() < numbers.end {
                let number = next.replace(next.get() + 1);
                refusals.set(write(&mut api, number).await + refusals.get());
                if (number + 1) % (self.args.writes / 10) == 0 {
                    let rate = (number - numbers.start) as f64 / start.elapsed().as_secs_f64();
                    let (mode, done, refusals) = (self.mode, number + 1, refusals.get());
                    eprintln!("{mode}: {done} writes, {rate:.0}/s, {refusals} sent again");
                }
            }
        });
        block_on(join_all(clients));

        let values = wait_for("all nodes to hold the same values", || {
            let mut views = block_on(join_all(self.cluster.nodes.iter().map(read_all)));
            let view = views.pop()??;
            views.iter().all(|other| other.as_ref() == Some(&view)).then_some(view)
        });
        for (index, value) in (0..).zip(&values) {
            let number: u64 = value.parse().unwrap();
            assert!(numbers.contains(&number) && number % KEYS == index, "{}: {value}", key(index));
        }
        self.values = values;
    }

    /// For each node, the median time from starting it after `kill -9` until a correct read.
    fn start_up_ms(&mut self) -> Vec<f64> {
        let medians = (0..self.cluster.nodes.len()).map(|index| {
            let times = (0..self.args.restarts).map(|_| {
                let node = &mut self.cluster.nodes[index];
                node.kill();
                let start = Instant::now();
                node.launch();
                let read = async { tokio::time::timeout(PATIENCE, first_read(node)).await };
                let value = block_on(read).expect("the node serves no read");
                let time = ms(start.elapsed());
                assert_eq!(value, self.values[0], "node {} lost a write", node.name);
                self.cluster.wait_until_whole();
                time
            });
            let times: Vec<_> = times.collect();
            eprintln!(
                "{}: {} started in {times:.0?} ms",
                self.mode, self.cluster.nodes[index].name
            );
            Spread::of(times).median
        });
        medians.collect()
    }
}

fn key(number: u64) -> String {
    format!("bench/{}", number % KEYS)
}

/// Returns how often the node was too busy to confirm it.
async fn write(api: &mut Api, number: u64) -> u64 {
    let (start, mut refusals) = (Instant::now(), 0);
    while let Err(reply) = api.put(&key(number), &api::value(number)).await {
        let is_busy = matches!(reply.status, 503 | 504);
        assert!(is_busy && start.elapsed() < PATIENCE, "write {number}: {reply:?}");
        refusals += 1;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    refusals
}

async fn read_all(node: &Node) -> Option<Vec<String>> {
    let (mut api, mut values) = (Api::connect(node).await.unwrap(), Vec::new());
    for index in 0..KEYS {
        values.push(api.get(&key(index)).await?);
    }
    Some(values)
}

async fn first_read(node: &Node) -> String {
    loop {
        if let Ok(mut api) = Api::connect(node).await
            && let Some(value) = api.get(&key(0)).await
        {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

pub fn resident_mb(node: &mut Node) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", node.process().id())).unwrap();
    let mut words = status.split_whitespace().skip_while(|word| *word != "VmRSS:");
    words.nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

fn allocated_bytes(path: &Path) -> u64 {
    // A running node may remove a file between the listing and this look at it.
    let own = path.symlink_metadata().map_or(0, |metadata| metadata.blocks() * 512);
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    own + entries.map(|entry| allocated_bytes(&entry.path())).sum::<u64>()
}
