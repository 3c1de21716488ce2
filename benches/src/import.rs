//! How long `plantmesh import` takes for each format, and whether that grows linearly.

use plantmesh_tests::Machine;

use crate::report::{self, Spread, ms};
use crate::stopwatch::timed;

/// Of the time per tag. Sorted maps and colder caches cost a little.
const GROWTH_MAX: f64 = 2.0;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    few: u32,

    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    many: u32,

    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

struct Format {
    name: &'static str,
    start: &'static str,
    /// `#` stands for the tag's number.
    tag: &'static str,
    end: &'static str,
    flags: &'static [&'static str],
}

const FORMATS: [Format; 4] = [
    Format {
        name: "Our CSV",
        start: "name,node,type\n",
        tag: "Drive#.Speed,ns=2;s=Drive#.Speed,Double\n",
        end: "",
        flags: &[],
    },
    Format {
        name: "Kepware CSV",
        start: "Tag Name,Address,Data Type,Respect Data Type,Client Access,Scan Rate,Scaling\n",
        tag: "\"Drive#.Speed\",\"4#\",Double,1,RO,100,\n",
        end: "",
        flags: &["--channel", "Line", "--device", "Press"],
    },
    Format {
        name: "OPC Publisher JSON",
        start: r#"[{"EndpointUrl": "opc.tcp://127.0.0.1", "OpcNodes": ["#,
        tag: r#"{"Id": "ns=2;s=Drive#.Speed", "DisplayName": "Drive#.Speed", "OpcSamplingInterval": 100},"#,
        end: "]}]",
        flags: &[],
    },
    Format {
        name: "Telegraf TOML",
        start: "[[inputs.opcua]]\nnodes = [\n",
        tag: "{name='Drive#.Speed', namespace='2', identifier_type='s', identifier='Drive#.Speed'},\n",
        end: "]\n",
        flags: &[],
    },
];

pub fn run(&Args { few, many, rounds }: &Args) {
    let machine = Machine::loopback();
    let [small, large] = [few, many].map(|tags| format!("{tags} tags, ms"));
    let mut table = report::table(["Format", &small, &large, "Growth of time per tag", "Linear"]);
    for format in &FORMATS {
        let [small, large] = [few, many].map(|tags| median_ms(&machine, format, tags, rounds));
        let growth = (large / f64::from(many)) / (small / f64::from(few));
        let [small, large, shown] = [small, large, growth].map(report::figure);
        table.add_row([format.name, &small, &large, &shown, report::verdict(growth <= GROWTH_MAX)]);
    }
    println!("The whole command with --publish, median of {rounds}\n\n{table}");
}

fn median_ms(machine: &Machine, format: &Format, tags: u32, rounds: u16) -> f64 {
    let rows: String = (0..tags).map(|tag| format.tag.replace('#', &tag.to_string())).collect();
    let file = machine.scratch.write("tags", [format.start, &rows, format.end].concat());
    let common =
        ["import", &file, "--endpoint", "opc.tcp://127.0.0.1", "--publish", "opc.udp://127.0.0.1"];
    let mut plant = String::new();
    let times = (0..rounds).map(|_| {
        let (time, output) =
            timed(|| machine.start_plantmesh("import", &[&common, format.flags].concat()));
        plant = output.success().to_owned();
        ms(time)
    });
    let median = Spread::of(times).median;
    let validated =
        machine.plantmesh(&["validate", &machine.scratch.write("plant.toml", plant), "--json"]);
    assert_eq!(validated.json::<serde_json::Value>()["tags"], tags);
    median
}
