//! How long each command on a whole plant takes, for a small and a large one.

use std::time::Duration;

use plantmesh_tests::{Cluster, Machine, Node, Port};

use crate::deploy::write_plant;
use crate::report::{self, ms};
use crate::stopwatch::timed;

const SIZES: [usize; 2] = [1000, 100_000];
const NO_WAIT: [&str; 2] = ["--source-wait", "1ms"];

pub fn run() {
    let [small, large] = SIZES.map(measure);
    let mut table = report::table(["Command", "1,000 tags, ms", "100,000 tags, ms"]);
    for ((label, small), (_, large)) in small.into_iter().zip(large) {
        table.add_row([label, &report::figure(ms(small)), &report::figure(ms(large))]);
    }
    println!("One node, one run of each command in turn\n\n{table}");
}

fn measure(tags: usize) -> Vec<(&'static str, Duration)> {
    let (machine, port) = (Machine::loopback(), Port::reserve());
    let cluster = Cluster::form(vec![Node::new("a", &machine)], "standard");
    let time = |parts: &[&[&str]]| timed(|| cluster.any().start_plantmesh(&parts.concat())).0;
    let file = write_plant(&machine, &port, tags, 1);
    let mut times = vec![
        ("validate", time(&[&["validate", &file]])),
        ("deploy", time(&[&["deploy", &file], &NO_WAIT])),
        ("export", time(&[&["export"]])),
    ];
    let file = write_plant(&machine, &port, tags, 2);
    let tag = "source/plc1/tags/Line1.Drive7.Speed/type";
    times.extend([
        ("diff, every tag changed", time(&[&["diff", &file]])),
        ("draft set", time(&[&["draft", "set", tag, "Float"]])),
        ("draft diff", time(&[&["draft", "diff"]])),
        ("draft deploy", time(&[&["draft", "deploy"], &NO_WAIT])),
        ("rollback", time(&[&["rollback"], &NO_WAIT])),
    ]);
    times
}
