//! The CPU time of one message of 100 Doubles, from the tag table to the socket.
//!
//! A real node publishes many such groups under one lease, so in each interval their messages
//! follow each other with no wait. The time from one send to the next is then all that a message
//! costs, apart from the timer that starts the interval.

mod node;
/// The daemon's own sockets.
#[expect(unused, reason = "only the sending side is measured")]
#[path = "../../../node/daemon/src/adapters/udp/mod.rs"]
mod udp;

use std::net::{SocketAddr, UdpSocket};
use std::thread::sleep;
use std::time::{Duration, Instant};

use plantmesh_core::plant::{Artifact, compose};
use plantmesh_mesh::system::Threads;
use plantmesh_pubsub::uadp::Envelope;
use plantmesh_tests::Scratch;

use self::node::{Mark, Marks};
use crate::report::{self, Comparison, Spread, Target};

const FIELDS: usize = 100;
const GROUPS: usize = 32;
const INTERVAL: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// How many intervals to time, in each case
    #[arg(long, default_value_t = 250, value_parser = clap::value_parser!(u16).range(2..=2000))]
    intervals: u16,
}

pub fn run(args: &Args) {
    let count = usize::from(args.intervals) * GROUPS;
    let mut times = Comparison::with("bare send");
    let mut allocations = report::table(["", "Bytes", "Allocations a message", "An interval"]);
    for (case, security, ratio_max) in
        [("plain", "", 1.9), ("Aes256-CTR", "security-group = 'line'", 2.6)]
    {
        let sink = Sink::bind();
        let (ours, message) = publish(&sink, security, count);
        let bare = send_bare(&sink, &message, count);
        let micros = |marks| median_step(marks, |a, b| (b.at - a.at).as_secs_f64() * 1e6);
        let measure = format!("us a message, {case}");
        times.add("T4", &measure, [micros(&ours), micros(&bare)], Target::RatioMax(ratio_max));

        let each = median_step(&ours, |a, b| (b.allocations - a.allocations) as f64);
        let all = (ours[count - 1].allocations - ours[0].allocations) as f64;
        let figures = [each, all / f64::from(args.intervals)].map(report::figure);
        allocations.add_row([case, &message.len().to_string(), &figures[0], &figures[1]]);
    }
    println!("{GROUPS} groups of {FIELDS} Doubles, medians of {count} messages\n");
    println!("{}\n\n{allocations}", times.0);
}

fn median_step(marks: &[Mark], step: impl Fn(Mark, Mark) -> f64) -> f64 {
    Spread::of(marks.windows(2).map(|pair| step(pair[0], pair[1]))).median
}

/// Returns the marks of `count` messages in the steady state, and the last message.
fn publish(sink: &Sink, security: &str, count: usize) -> (Vec<Mark>, Vec<u8>) {
    let (threads, scratch, marks) =
        (Threads::start().unwrap(), Scratch::create(), Marks::default());
    let _node = crate::block_on(async {
        let node = node::start(&threads, &scratch, marks.clone()).await;
        node.deploy(plant(sink.address(), security), "bench".into(), PATIENCE).await.unwrap();
        node
    });
    let mut message = Vec::new();
    let mut take = |count: usize| {
        *marks.lock().unwrap() = Vec::with_capacity(count);
        let deadline = Instant::now() + PATIENCE + INTERVAL * (count / GROUPS) as u32;
        while marks.lock().unwrap().len() < count {
            assert!(Instant::now() < deadline, "the node does not publish");
            sleep(INTERVAL / 2);
            sink.drain(&mut message);
        }
        std::mem::take(&mut *marks.lock().unwrap())
    };
    // Lets the announcements pass, and the buffers grow.
    take(25 * GROUPS);
    let marks = take(count);
    let is_secured = Envelope::read(&message).unwrap().security.is_some();
    assert!(message.len() > 9 * FIELDS && is_secured != security.is_empty());
    (marks, message)
}

/// In the same bursts, and with the same marks.
fn send_bare(sink: &Sink, message: &[u8], count: usize) -> Vec<Mark> {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.connect(sink.address()).unwrap();
    let marks = Marks::new(Vec::with_capacity(count).into());
    for _ in 0..count / GROUPS {
        sink.drain(&mut Vec::new());
        sleep(INTERVAL);
        for _ in 0..GROUPS {
            socket.send(message).unwrap();
            node::mark(&marks);
        }
    }
    std::mem::take(&mut marks.lock().unwrap())
}

fn plant(destination: SocketAddr, security: &str) -> Artifact {
    let tags = (0..FIELDS).map(|n| format!("{{ name = 'T{n}', node = 'i={}' }},", n + 1));
    let groups = (1..=GROUPS).map(|id| {
        let writer = format!("{{ name = 'w', id = {id}, tags = ['press/*'] }}");
        format!("{{ name = 'g{id}', id = {id}, interval = '{INTERVAL:?}', writer = [{writer}] }},")
    });
    let (tags, groups) = (String::from_iter(tags), String::from_iter(groups));
    let text = format!(
        "[[security-group]]
         name = 'line'
         policy = 'aes256-ctr'

         [[source]]
         name = 'press'
         endpoint = 'opc.tcp://127.0.0.1:1'
         tags = [{tags}]

         [[publisher]]
         name = 'live'
         url = 'opc.udp://{destination}'
         publisher-id = 1
         lease = 'connection'
         {security}
         group = [{groups}]"
    );
    compose(&text, |_| unreachable!("the plant has no tags file")).unwrap()
}

/// Nobody waits on it, so that no send pays for waking a reader.
struct Sink(UdpSocket);

impl Sink {
    fn bind() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_nonblocking(true).unwrap();
        Self(socket)
    }

    fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    fn drain(&self, last: &mut Vec<u8>) {
        let mut buffer = [0; 2048];
        while let Ok(length) = self.0.recv(&mut buffer) {
            buffer[..length].clone_into(last);
        }
    }
}
