//! `plantmesh demo`: a whole plant on loopback, whose active node is killed again and again.

mod fleet;
mod scratch;
mod screen;
mod show;
mod stream;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use console::style;
use plantmesh_core::plant;
use serde::Serialize;

use self::fleet::Fleet;
use self::scratch::Scratch;
use self::screen::Screen;
use self::show::Show;
use self::stream::Stream;
use crate::commands::run::StopSignals;
use crate::{demo_plc, durations, terminal};

const INTERVAL: &str = "10ms";

#[derive(clap::Args)]
pub struct Args {
    /// End after values have flowed this long, such as 20s [default: go on until Ctrl-C]
    #[arg(long = "for", value_name = "DURATION", value_parser = durations::parse)]
    duration: Option<Duration>,

    /// Be the child that owns the demo's temporary directory
    #[arg(long, hide = true)]
    keep_scratch: bool,
}

#[derive(Serialize)]
struct Summary {
    messages: u64,
    out_of_sequence: u64,
    takeovers: Vec<Takeover>,
}

#[derive(Serialize)]
struct Takeover {
    from: &'static str,
    to: &'static str,
    /// Whether the killed node also led the quorum.
    was_leader: bool,
    /// From the last message of one node to the first of the other, at the subscriber.
    gap_ms: f64,
    last_sequence_number: u16,
    first_sequence_number: u16,
}

pub async fn run(args: Args, json: bool) -> Result<()> {
    if args.keep_scratch {
        return scratch::keep();
    }
    let screen = Screen::new(json);
    let stream = Stream::listen()?;
    let mut takeovers = Vec::new();
    let mut stop = StopSignals::listen()?;
    let scratch = Scratch::create()?;
    let plc = fleet::free_tcp_address()?;
    let play = async {
        let fleet = set_up(screen, &scratch, plc, &stream).await?;
        Show::new(screen, &stream).play(fleet, args.duration, &mut takeovers).await
    };
    tokio::select! {
        _ = stop.received() => {}
        ended = demo_plc::serve(plc) => ended?,
        played = play => played?,
    }

    let seen = stream.seen();
    let summary =
        Summary { messages: seen.messages, out_of_sequence: seen.out_of_sequence, takeovers };
    screen.summary(&summary)?;
    if json {
        terminal::print_json(&summary)?;
    }
    ensure!(
        !summary.takeovers.is_empty(),
        "the demo ended before any takeover was seen; let it run longer, such as --for 20s"
    );
    Ok(())
}

/// Returns once the PLC's values arrive at the subscriber.
async fn set_up<'a>(
    screen: Screen,
    scratch: &'a Scratch,
    plc: SocketAddr,
    stream: &Stream,
) -> Result<Fleet<'a>> {
    screen.title()?;
    screen.ready("PLC", format_args!("a simulated press at opc.tcp://{plc}"))?;
    screen.ready("Subscriber", format_args!("listening at {}", stream.url))?;

    let spinner = terminal::spinner("Starting three nodes");
    let mut fleet = Fleet::start(scratch).await?;
    drop(spinner);
    screen.ready("Nodes", "a, b and c: three processes in one mesh")?;

    let servers = fleet.nodes.iter().map(|node| format!("opc.tcp://{}", node.opcua));
    let servers = servers.collect::<Vec<_>>().join(", ");
    screen.ready("OPC UA", format_args!("open any client, without security, at {servers}"))?;

    let spinner = terminal::spinner("Deploying the plant file");
    let text = plant_file(plc, &stream.url);
    let artifact = plant::compose(&text, |_| Err(std::io::ErrorKind::NotFound.into()))?;
    let path = scratch.path().join("plant.toml");
    std::fs::write(&path, text)?;
    fleet.deploy(artifact).await?;
    fleet.wait_until_redundant().await?;
    tokio::time::timeout(fleet::PATIENCE, stream.wait_for(|seen| seen.latest.is_some()))
        .await
        .context("no message reached the subscriber; does a firewall block UDP on loopback?")??;
    drop(spinner);
    screen.ready("Plant file", format_args!("{}: a message every {INTERVAL}", path.display()))?;

    let status = fleet.nodes[0].dir.command("status");
    screen.line(style(format!("\n  In another terminal, try: {status}")).dim())?;
    Ok(fleet)
}

fn plant_file(plc: SocketAddr, subscriber_url: &str) -> String {
    format!(
        r#"[[source]]
name = "press"
endpoint = "opc.tcp://{plc}"
security = "none"
sampling = "{INTERVAL}"
tags = [
  {{ name = "Count", node = "nsu=urn:example:press;s=Count", type = "Int64" }},
  {{ name = "Force", node = "nsu=urn:example:press;s=Force", type = "Double" }},
]

[[publisher]]
name = "live"
url = "{subscriber_url}"
publisher-id = 2234

[[publisher.group]]
name = "fast"
id = 100
interval = "{INTERVAL}"

[[publisher.group.writer]]
name = "press"
id = 1
tags = ["press/Count", "press/Force"]
"#
    )
}
