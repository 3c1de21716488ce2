//! How long `plantmesh deploy` takes to seal a large plant on many nodes.

use std::thread::sleep;
use std::time::Duration;

use plantmesh_tests::{Cluster, Machine, Node, Port};
use serde_json::Value;

use crate::report::{self, Spread, ms};
use crate::stopwatch::timed;

const TAGS_PER_SOURCE: usize = 1000;
const TARGET_MS: f64 = 1000.0;
/// Lets the leases of the last plant find their holders.
const SETTLE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..))]
    nodes: u8,

    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    tags: u32,

    /// How many plants to deploy
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

pub fn run(&Args { nodes, tags, rounds }: &Args) {
    let machine = Machine::loopback();
    let members = (0..nodes).map(|node| Node::new(&format!("n{node}"), &machine)).collect();
    let cluster = Cluster::form(members, "standard");
    // Nothing listens there, as a PLC or as a subscriber.
    let port = Port::reserve();

    let times = (1..=rounds).zip(cluster.nodes.iter().cycle()).map(|(round, node)| {
        let file = write_plant(&machine, &port, tags as usize, round);
        sleep(SETTLE);
        let time = time_deployment(node, &file, nodes.into());
        eprintln!("deployment {round}/{rounds}: {time:.1?}");
        ms(time)
    });
    let Spread { median, worst, .. } = Spread::of(times);

    let mut table = report::table(["", "Measure", "Median", "Worst", "Target", "Met"]);
    table.add_row([
        "T11",
        "From starting `deploy` until sealed, ms",
        &report::figure(median),
        &report::figure(worst),
        &format!("worst {TARGET_MS}"),
        report::verdict(worst <= TARGET_MS),
    ]);
    println!("{tags} tags, {nodes} nodes on loopback, `standard` timing, {rounds} plants\n");
    println!("{table}");
}

fn time_deployment(node: &Node, file: &str, node_count: usize) -> Duration {
    let (time, output) =
        timed(|| node.start_plantmesh(&["deploy", file, "--json", "--source-wait", "1ms"]));
    let report: Value = output.json();
    assert_eq!(report["outcome"], "sealed");
    assert_eq!(report["nodes"].as_object().unwrap().len(), node_count);
    time
}

/// No tag is the same in two rounds, and every tag is published.
pub fn write_plant(machine: &Machine, port: &Port, tag_count: usize, round: u16) -> String {
    let address = format!("{}:{}", machine.ip, port.number);
    let mut text = String::new();
    for (first, id) in (0..tag_count).step_by(TAGS_PER_SOURCE).zip(1..) {
        let rows = (first..tag_count.min(first + TAGS_PER_SOURCE)).map(|tag| {
            let name = format!("Line{round}.Drive{tag}.Speed");
            format!("{name},nsu=urn:example:press;s={name},Double\n")
        });
        let csv = format!("name,node,type\n{}", rows.collect::<String>());
        machine.scratch.write(&format!("plc{id}.csv"), csv);
        text += &format!(
            r#"
            [[source]]
            name = "plc{id}"
            endpoint = "opc.tcp://{address}"
            security = "none"
            tags-file = "plc{id}.csv"

            [[publisher]]
            name = "plc{id}"
            url = "opc.udp://{address}"
            publisher-id = {id}

            [[publisher.group]]
            name = "all"
            id = 1
            interval = "1s"
            writer = [{{ name = "all", id = 1, tags = ["plc{id}/*"] }}]
            "#
        );
    }
    machine.scratch.write("plant.toml", text)
}
