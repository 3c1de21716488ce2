//! How long `plantmesh browse` takes over a small and a large server.

use std::time::Duration;

use opcua::server::ServerBuilder;
use opcua::server::address_space::Variable;
use opcua::server::diagnostics::NamespaceMetadata;
use opcua::server::node_manager::memory::{SimpleNodeManager, simple_node_manager};
use opcua::types::{NodeId, ObjectId};
use plantmesh_tests::Machine;
use tokio::net::TcpListener;

use crate::report::{self, Spread, figure, ms};
use crate::stopwatch::timed;

const NAMESPACE: &str = "urn:example:plant";
const TAGS_PER_FOLDER: u32 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// The sizes of the servers
    #[arg(long, value_delimiter = ',', default_values_t = [1000, 100_000])]
    pub tags: Vec<u32>,

    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,
}

pub fn run(args: &Args) {
    let machine = Machine::loopback();
    let mut table = report::table(["Tags", "Median, ms", "Worst, ms", "Median per tag, µs"]);
    for &tags in &args.tags {
        let server = tokio::runtime::Runtime::new().unwrap();
        let url = server.block_on(serve(tags));
        let times = (0..args.rounds).map(|_| ms(time_browse(&machine, &url, tags)));
        let Spread { median, worst, .. } = Spread::of(times);
        let per_tag = median * 1e3 / f64::from(tags);
        table.add_row([tags.to_string(), figure(median), figure(worst), figure(per_tag)]);
    }
    println!("`browse --security none` of an async-opcua server on loopback\n\n{table}");
}

fn time_browse(machine: &Machine, url: &str, tags: u32) -> Duration {
    let (time, output) =
        timed(|| machine.start_plantmesh("browse", &["browse", url, "--security", "none"]));
    let rows = output.success().lines().filter(|row| row.ends_with(",Double"));
    assert_eq!(rows.count(), tags as usize);
    time
}

/// Returns the URL. The server lasts as long as the runtime.
pub async fn serve(tags: u32) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let namespace = NamespaceMetadata { namespace_uri: NAMESPACE.into(), ..Default::default() };
    let mut builder = ServerBuilder::new_anonymous("Large plant")
        .application_uri("urn:example:plant:plc")
        .host(address.ip().to_string())
        .port(address.port())
        .pki_dir("/dev/null")
        .with_node_manager(simple_node_manager(namespace, "plant"));
    // Each holds 1,000 items.
    builder.limits_mut().subscriptions.max_subscriptions_per_session = tags as usize;
    let (server, handle) = builder.build().unwrap();
    let namespace = handle.get_namespace_index(NAMESPACE).unwrap();
    let plant = handle.node_managers().get_of_type::<SimpleNodeManager>().unwrap();
    let mut nodes = plant.address_space().write();
    for first in (0..tags).step_by(TAGS_PER_FOLDER as usize) {
        let line = format!("Line{}", first / TAGS_PER_FOLDER);
        let folder = NodeId::new(namespace, line.clone());
        nodes.add_folder(&folder, line.as_str(), line.as_str(), &ObjectId::ObjectsFolder.into());
        let variables = (first..tags.min(first + TAGS_PER_FOLDER)).map(|tag| {
            let name = format!("Drive{tag}.Speed");
            let id = NodeId::new(namespace, format!("{line}.{name}"));
            Variable::new(&id, name.as_str(), name.as_str(), 0.0)
        });
        nodes.add_variables(variables.collect(), &folder);
    }
    tokio::spawn(server.run_with(listener));
    format!("opc.tcp://{address}")
}
