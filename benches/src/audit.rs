//! What a large audit log costs: a node's memory and start-up, and the time to read it.

use std::fs;
use std::sync::Arc;
use std::time::Instant;

use plantmesh_core::audit::{Action, Audit};
use plantmesh_mesh::system::{FileDisk, Quic, Threads};
use plantmesh_mesh::{Identity, Mesh, NodeOptions, Storage};
use plantmesh_tests::{Machine, Node};

use crate::block_on;
use crate::history::resident_mb;
use crate::report::{self, figure, ms};

/// The actions in the proportion of what the log keeps of them.
const ACTIONS: [&str; 6] = ["drain", "drain", "deploy", "deploy", "takeover", "kv-put"];

#[derive(clap::Args)]
pub struct Args {
    /// How many events are written, and how many of them at a time
    #[arg(long, value_delimiter = ',', value_parser = parse_case)]
    #[arg(default_value = "0x1,1000x1,100000x500,15000x1")]
    cases: Vec<(usize, usize)>,
}

fn parse_case(text: &str) -> Result<(usize, usize), &'static str> {
    let parse = |(events, batch): (&str, &str)| events.parse().ok().zip(batch.parse().ok());
    text.split_once('x').and_then(parse).ok_or("write EVENTSxBATCH, such as 1000x10")
}

pub fn run(args: &Args) {
    let mut table = report::table([
        "Written",
        "At a time",
        "Kept",
        "Start-up, ms",
        "Memory, MB",
        "Newest 100, ms",
        "Search, ms",
        "All as JSON, ms",
        "Memory after, MB",
    ]);
    for &(events, batch) in &args.cases {
        let mut node = Node::new("a", &Machine::loopback());
        node.init("standard");
        block_on(fill(&node, events, batch));
        let started = Instant::now();
        node.start();
        let (start_up, memory) = (ms(started.elapsed()), resident_mb(&mut node));
        let time = |flags: &[&str]| {
            let started = Instant::now();
            let output = node.plantmesh(&[&["audit"], flags].concat());
            output.success();
            (ms(started.elapsed()), output)
        };
        let (newest, search) = (time(&[]).0, time(&["--text", "nowhere"]).0);
        let (all, output) = time(&["--json"]);
        let counts = [events, batch, output.json::<Vec<serde_json::Value>>().len()];
        let figures = [start_up, memory, newest, search, all, resident_mb(&mut node)];
        table.add_row(counts.map(|n| n.to_string()).into_iter().chain(figures.map(figure)));
    }
    println!("One node, and one run of each command\n\n{table}");
}

/// No command makes events fast enough, so the node's own code writes them, in this process.
async fn fill(node: &Node, events: usize, batch: usize) {
    let identity = Identity::from_pem(&fs::read_to_string(node.dir.join("node.key")).unwrap());
    let (threads, identity) = (Threads::start().unwrap(), identity.unwrap());
    let network = Quic::bind(&threads, &identity, "127.0.0.1:0".parse().unwrap()).unwrap();
    let disk = Arc::new(FileDisk::new(node.dir.join("state.redb")).unwrap());
    let storage = Storage::open(&threads.host(), disk).await.unwrap();
    let options = NodeOptions { sealing: identity.sealing_key(), address: None, cell: None };
    let mesh = Mesh::start(threads.host(), storage, network, options).await.unwrap();
    let audit = Audit::start(&mesh);
    for number in 1..=events {
        let detail = format!("recipes/line-{}/order {:016x}", number % 7, rand::random::<u64>());
        audit.note(Action::new("ada@line-pc-1", ACTIONS[number % ACTIONS.len()], detail));
        if number % batch.max(1) == 0 || number == events {
            audit.flush().await.unwrap();
        }
    }
}
