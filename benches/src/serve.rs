//! What it takes to browse, read and subscribe to every tag of one node's OPC UA server.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use opcua::client::{ClientBuilder, DataChangeCallback, IdentityToken, Session};
use opcua::server::address_space::Variable;
use opcua::server::diagnostics::NamespaceMetadata;
use opcua::server::node_manager::memory::{SimpleNodeManager, simple_node_manager};
use opcua::server::{ServerBuilder, ServerHandle};
use opcua::types::{
    BrowseDescription, BrowseDirection, BrowseResultMask, DataValue, EndpointDescription,
    MonitoredItemCreateRequest, NodeId, ReadValueId, ReferenceTypeId, TimestampsToReturn,
};
use plantmesh_tests::{Cluster, Machine, Node, Port};
use tokio::net::TcpListener;

use crate::block_on;
use crate::history::resident_mb;
use crate::report::{self, figure, ms};

const NAMESPACE: &str = "urn:example:big";
/// Of the PLC's tags, and of the node's.
const NAMESPACE_INDEX: u16 = 2;
const BATCH: usize = 5000;
const CHANGES: usize = 100;
const PATIENCE: Duration = Duration::from_secs(300);
const NO_PKI_DIR: &str = "/dev/null";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_delimiter = ',', default_values_t = [1000, 100_000])]
    #[arg(value_parser = clap::value_parser!(u32).range(CHANGES as i64..=250_000))]
    tags: Vec<u32>,
}

pub fn run(args: &Args) {
    let mut table = report::table([
        "Tags",
        "Connect, ms",
        "Browse, ms",
        "Read, ms",
        "Subscribe, ms",
        "100 changes, ms",
        "Memory before, MB",
        "Connected, MB",
        "Subscribed, MB",
    ]);
    let plc_thread =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let plc_thread = plc_thread.unwrap();
    for &tags in &args.tags {
        let (machine, port) = (Machine::loopback(), Port::reserve());
        let plc = plc_thread.block_on(start_plc(port.number, tags));
        let mut cluster = Cluster::form(vec![Node::new("a", &machine).insecure()], "relaxed");
        cluster.deploy(&plant_file(&machine, port.number, tags));
        cluster.wait_until_whole();
        let figures = block_on(measure(&mut cluster["a"], &plc, tags as usize));
        table.add_row([tags.to_string()].into_iter().chain(figures.map(figure)));
        plc.cancel();
    }
    println!("One node, one unsecured async-opcua client, and one run of each step\n\n{table}");
}

async fn start_plc(port: u16, tags: u32) -> ServerHandle {
    let namespace = NamespaceMetadata { namespace_uri: NAMESPACE.into(), ..Default::default() };
    let mut builder = ServerBuilder::new_anonymous("Big PLC")
        .application_uri("urn:example:big:plc")
        .pki_dir(NO_PKI_DIR)
        .subscription_poll_interval_ms(10)
        .with_node_manager(simple_node_manager(namespace, "big"));
    let limits = &mut builder.limits_mut().subscriptions;
    (limits.max_monitored_items_per_sub, limits.max_queued_notifications) = (0, 10_000);
    (limits.max_notifications_per_publish, limits.min_publishing_interval_ms) = (1000, 10.0);
    let (server, plc) = builder.build().unwrap();
    for number in 0..tags {
        let variable = Variable::new(&NodeId::new(NAMESPACE_INDEX, number), "Tag", "Tag", 0.5);
        variables(&plc).address_space().write().insert::<_, NodeId>(variable, None);
    }
    tokio::spawn(server.run_with(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.unwrap()));
    plc
}

fn variables(plc: &ServerHandle) -> Arc<SimpleNodeManager> {
    plc.node_managers().get_of_type().unwrap()
}

fn plant_file(machine: &Machine, port: u16, tags: u32) -> String {
    let rows = (0..tags).map(|number| format!("Tag{number},nsu={NAMESPACE};i={number}\n"));
    machine.scratch.write("tags.csv", format!("name,node\n{}", String::from_iter(rows)));
    let text = format!(
        "[[source]]\nname = 'big'\nendpoint = 'opc.tcp://127.0.0.1:{port}'\nsecurity = 'none'\n\
         sampling = '100ms'\ntags-file = 'tags.csv'\n"
    );
    machine.scratch.write("plant.toml", text)
}

async fn measure(node: &mut Node, plc: &ServerHandle, tags: usize) -> [f64; 8] {
    let memory_before = resident_mb(node);
    let (connect, session) = timed(connect(node.endpoint())).await;
    let memory_connected = resident_mb(node);
    let (browse, ids) = timed(browse(&session)).await;
    assert_eq!(ids.len(), tags);
    // The node may still be taking in the PLC's first values.
    timed(async { while read(&session, &ids).await < tags {} }).await;
    let (read, good) = timed(read(&session, &ids)).await;
    assert_eq!(good, tags);
    let received = Arc::new(AtomicUsize::new(0));
    let (subscribe, ()) = timed(subscribe(&session, &ids, &received)).await;
    let (change, ()) = timed(async {
        let ids = Vec::from_iter((0..CHANGES as u32).map(|n| NodeId::new(NAMESPACE_INDEX, n)));
        let values = ids.iter().map(|id| (id, None, DataValue::new_now(1.5)));
        variables(plc).set_values(plc.subscriptions(), values).unwrap();
        wait_for_count(&received, tags + CHANGES).await;
    })
    .await;
    let memory = resident_mb(node);
    [connect, browse, read, subscribe, change, memory_before, memory_connected, memory]
}

async fn timed<T>(step: impl Future<Output = T>) -> (f64, T) {
    let started = Instant::now();
    let result = tokio::time::timeout(PATIENCE, step).await.expect("a step took too long");
    (ms(started.elapsed()), result)
}

async fn connect(url: String) -> Arc<Session> {
    let builder = ClientBuilder::new().application_name("bench").application_uri("urn:bench");
    let builder = builder.pki_dir(NO_PKI_DIR).max_array_length(BATCH);
    let mut client = builder.max_message_size(16 << 20).max_chunk_count(0).client().unwrap();
    let endpoint = EndpointDescription::from(url.as_str());
    let connected = client.connect_to_matching_endpoint(endpoint, IdentityToken::Anonymous).await;
    let (session, events) = connected.unwrap();
    events.spawn();
    assert!(session.wait_for_connection().await);
    session
}

async fn browse(session: &Session) -> Vec<ReadValueId> {
    let folder = BrowseDescription {
        node_id: NodeId::new(NAMESPACE_INDEX, "big"),
        browse_direction: BrowseDirection::Forward,
        reference_type_id: ReferenceTypeId::HierarchicalReferences.into(),
        include_subtypes: true,
        node_class_mask: 0,
        result_mask: BrowseResultMask::All as u32,
    };
    let (mut page, mut ids) = (session.browse(&[folder], 0, None).await.unwrap().remove(0), vec![]);
    loop {
        ids.extend(page.references.into_iter().flatten().map(|tag| tag.node_id.node_id.into()));
        if page.continuation_point.is_null() {
            return ids;
        }
        page = session.browse_next(false, &[page.continuation_point]).await.unwrap().remove(0);
    }
}

/// Returns how many have the PLC's value.
async fn read(session: &Session, ids: &[ReadValueId]) -> usize {
    let mut good = 0;
    for batch in ids.chunks(BATCH) {
        let values = session.read(batch, TimestampsToReturn::Both, 0.0).await.unwrap();
        good += values.iter().filter(|data| data.value == Some(0.5.into())).count();
    }
    good
}

/// Returns when every first value has arrived.
async fn subscribe(session: &Session, ids: &[ReadValueId], received: &Arc<AtomicUsize>) {
    let counter = received.clone();
    let count = DataChangeCallback::new(move |data, _| {
        assert!(data.status().is_good(), "{data:?}");
        counter.fetch_add(1, Ordering::Relaxed);
    });
    let interval = Duration::from_millis(10);
    let created = session.create_subscription(interval, 60_000, 100, 0, 0, true, count);
    let subscription = created.await.unwrap();
    for batch in ids.chunks(BATCH) {
        let items = batch.iter().map(|id| MonitoredItemCreateRequest::from(id.node_id.clone()));
        let created =
            session.create_monitored_items(subscription, TimestampsToReturn::Both, items.collect());
        assert!(created.await.unwrap().iter().all(|item| item.result.status_code.is_good()));
    }
    wait_for_count(received, ids.len()).await;
}

async fn wait_for_count(received: &AtomicUsize, count: usize) {
    while received.load(Ordering::Relaxed) < count {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
