//! What a node costs while three publish and nothing goes wrong.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use plantmesh_tests::{INTERVAL, Line, Node};

use crate::history::resident_mb;
use crate::report;

/// Linux counts a process's CPU time in hundredths of a second.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
}

pub fn run(args: &Args) {
    let mut line = Line::running("standard");
    // Lets the writes that follow a start and a deployment end, their audit batch included.
    sleep(Duration::from_secs(10));
    let before = Vec::from_iter(line.cluster.nodes.iter_mut().map(usage));
    sleep(Duration::from_secs(args.seconds));
    let (active, seconds) = (line.cluster.active(), args.seconds as f64);
    let mut table =
        report::table(["Node", "Role", "Memory, MB", "CPU, % of a core", "Written, MB a day"]);
    for (node, (cpu_before, bytes_before)) in line.cluster.nodes.iter_mut().zip(before) {
        let (cpu, bytes) = usage(node);
        let figures = [
            resident_mb(node),
            (cpu - cpu_before) / seconds * 100.0,
            (bytes - bytes_before) / seconds * 86_400.0 / 1e6,
        ];
        let [memory, cpu, written] = figures.map(|figure| format!("{figure:.1}"));
        let role = if node.name == active { "active" } else { "standby" };
        table.add_row([&node.name, role, &memory, &cpu, &written]);
    }
    println!("Three nodes, publishing every {INTERVAL:?} for {seconds} s\n\n{table}");
}

/// Seconds of CPU time, and bytes sent to the disk, since the node started.
fn usage(node: &mut Node) -> (f64, f64) {
    let pid = node.process().id();
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let number = |word: &str| word.parse::<f64>().unwrap();
    let (stat, io) = (read("stat"), read("io"));
    let ticks: f64 =
        stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2).map(number).sum();
    let written = io.lines().find_map(|line| line.strip_prefix("write_bytes: ")).unwrap();
    (ticks / TICKS_PER_SECOND, number(written))
}
