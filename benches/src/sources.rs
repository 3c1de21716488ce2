//! How long after `plantmesh deploy` every tag of a small and of a large source has its value.

use std::time::Duration;

use plantmesh_core::report::SourceState;
use plantmesh_tests::{Cluster, Machine, Node};

use crate::browse::{Args, serve};
use crate::report::{self, Spread, figure, ms};
use crate::stopwatch::timed;

pub fn run(args: &Args) {
    let mut table = report::table(["Tags", "Median, ms", "Worst, ms", "Median per tag, µs"]);
    for &tags in &args.tags {
        let server = tokio::runtime::Runtime::new().unwrap();
        let url = server.block_on(serve(tags));
        let machine = Machine::loopback();
        let browsed = machine.plantmesh(&["browse", &url, "--security", "none"]);
        machine.scratch.write("tags.csv", browsed.success());
        let source = format!("name = 'plant'\nendpoint = '{url}'\nsecurity = 'none'");
        let text = format!("[[source]]\n{source}\ntags-file = 'tags.csv'\n");
        let file = machine.scratch.write("plant.toml", text);

        let times = (0..args.rounds).map(|round| {
            let node = Node::new(&format!("n{round}"), &machine);
            let mut cluster = Cluster::form(vec![node], "standard");
            let time = time_values(cluster.any(), &file, tags);
            cluster.nodes[0].terminate();
            ms(time)
        });
        let Spread { median, worst, .. } = Spread::of(times);
        let per_tag = median * 1e3 / f64::from(tags);
        table.add_row([tags.to_string(), figure(median), figure(worst), figure(per_tag)]);
    }
    println!("From starting `deploy` until every tag has a value: one node, and an async-opcua");
    println!("server on loopback\n\n{table}");
}

/// `deploy` ends when the source is connected, which it is once its first values are in.
fn time_values(node: &Node, file: &str, tags: u32) -> Duration {
    let (time, _) = timed(|| node.start_plantmesh(&["deploy", file, "--source-wait", "10m"]));
    let source = node.status().nodes.remove(0).sources.remove(0);
    assert_eq!((source.state, source.tags_accepted), (SourceState::Connected, tags), "{source:?}");
    time
}
