//! How fast news crosses many nodes, and the same for as many agents of Serf.

mod mesh;
mod serf;

use std::collections::BTreeSet;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use plantmesh_tests::Machine;

use crate::report::{Comparison, Spread, Target, ms};
use crate::{api, peer};

/// Lets the gossip about a node that has joined die down.
const SETTLE: Duration = Duration::from_secs(3);
/// Long enough for Serf's full exchange of state, which repairs what its gossip missed.
const PATIENCE: Duration = Duration::from_secs(90);
/// When this many sightings are unread, the listeners wait.
const SIGHTINGS_MAX: usize = 65_536;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(3..))]
    pub nodes: u16,

    /// How many writes are timed, each on the next node
    #[arg(long, default_value_t = 30)]
    pub writes: u16,

    /// How many kills are timed, each of the next node
    #[arg(long, default_value_t = 3)]
    pub kills: u16,
}

trait Fleet {
    /// Reports each value that reaches a node, until that node is killed.
    fn listen(&mut self, sightings: &Sightings);
    /// Returns when the write was sent.
    fn write(&mut self, node: usize, value: &str) -> Instant;
    /// Returns how long the last of the others took to see it as dead.
    fn kill(&mut self, node: usize) -> Duration;
    /// Waits until every node sees all as alive again.
    fn restart(&mut self, node: usize);
}

pub fn run(args: &Args) {
    let serf = peer::program("serf");
    let (machine, nodes) = (Machine::loopback(), usize::from(args.nodes));
    let mut mesh = mesh::Mesh::start(&machine, nodes);
    let ours = measure("plantmesh", &mut mesh, args);
    let false_alarms = mesh.false_alarms();
    drop(mesh);
    let theirs = measure("Serf", &mut serf::Serf::start(serf, &machine, nodes), args);

    let mut table = Comparison::with("Serf");
    let measures = [
        ("T7", "A write reaches all nodes", Target::RatioMax(0.1)),
        ("T8", "All see a killed node as dead", Target::ValueMax(1500.0)),
    ];
    for ((id, measure, target), pair) in measures.into_iter().zip(ours.into_iter().zip(theirs)) {
        let (Some(ours), Some(theirs)) = pair else { continue };
        table.add(id, &format!("{measure}, median, ms"), [ours.median, theirs.median], target);
        table.add(id, &format!("{measure}, worst, ms"), [ours.worst, theirs.worst], Target::None);
    }
    let Args { writes, kills, .. } = args;
    println!("{nodes} nodes on loopback, {writes} writes, {kills} kills\n\n{}\n", table.0);
    println!("Times that a plantmesh node took a running one for dead: {false_alarms}");
}

/// The times of the writes and of the kills, in ms.
fn measure(name: &str, fleet: &mut impl Fleet, args: &Args) -> [Option<Spread>; 2] {
    let nodes = usize::from(args.nodes);
    let sightings = Sightings::new();
    fleet.listen(&sightings);
    sleep(SETTLE);
    let rounds = |what: &str, count: u16, round: &mut dyn FnMut(u16) -> Duration| {
        let times = (0..count).map(|number| {
            let time = round(number);
            eprintln!("{name}, {what} {}/{count}: {time:.1?}", number + 1);
            ms(time)
        });
        (count > 0).then(|| Spread::of(times))
    };
    let writes = rounds("write", args.writes, &mut |round| {
        // The pauses are random, so that no round keeps step with the gossip.
        sleep(Duration::from_millis(rand::random_range(50..250)));
        let value = api::value(round.into());
        let sent = fleet.write(usize::from(round) % nodes, &value);
        sightings.last_of(nodes, &value, sent)
    });
    let kills = rounds("kill -9", args.kills, &mut |round| {
        if let Some(previous) = round.checked_sub(1) {
            fleet.restart(usize::from(previous) % nodes);
            sleep(SETTLE);
        }
        sleep(Duration::from_millis(rand::random_range(0..1000)));
        fleet.kill(usize::from(round) % nodes)
    });
    [writes, kills]
}

/// What the nodes' streams have said, and when.
struct Sightings {
    sender: SyncSender<Sighting>,
    receiver: Receiver<Sighting>,
}

struct Sighting {
    node: usize,
    at: Instant,
    text: String,
}

impl Sightings {
    fn new() -> Self {
        let (sender, receiver) = mpsc::sync_channel(SIGHTINGS_MAX);
        Self { sender, receiver }
    }

    /// Reads a node's stream on a thread that sleeps between its lines.
    fn follow(&self, node: usize, mut stream: impl Iterator<Item = String> + Send + 'static) {
        let sender = self.sender.clone();
        thread::spawn(move || {
            stream.try_for_each(|text| sender.send(Sighting { node, at: Instant::now(), text }))
        });
    }

    /// The time from `start` until `nodes` different nodes have said `words`.
    fn last_of(&self, nodes: usize, words: &str, start: Instant) -> Duration {
        let (mut seen, mut last) = (BTreeSet::new(), start);
        while seen.len() < nodes {
            let left = PATIENCE.saturating_sub(start.elapsed());
            let Ok(Sighting { node, at, text }) = self.receiver.recv_timeout(left) else {
                panic!("after {PATIENCE:?}, only nodes {seen:?} have seen {words:?}");
            };
            if at >= start && text.contains(words) && seen.insert(node) {
                last = last.max(at);
            }
        }
        last - start
    }
}

/// All names have one length, so that none contains another.
fn node_name(node: usize) -> String {
    format!("n{node:05}")
}
