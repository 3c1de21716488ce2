//! asyncua's publisher, three hot subscribers on machines of their own, and an HTTP receiver.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use plantmesh_core::report::Status;
use plantmesh_pubsub::redundancy::PubSubState;
use plantmesh_tests::{
    Client, Cluster, Cut, MULTICAST_GROUP, Network, Node, Post, Process, Receiver, Signal,
    Subscriber, tag_id, wait_for, wait_until,
};
use serde_json::json;

use super::{assert_has, counts, readers, wait_for_reader};

const LEASE: &str = "lease/pubsub/upstream/ovens";

fn plant(receiver: &Receiver, republished: &Subscriber) -> String {
    format!(
        r#"
        [[subscriber]]
        name = "upstream"
        url = "opc.udp://{MULTICAST_GROUP}:4840"
        dispatch-url = "{}/ovens"
        [[subscriber.group]]
        name = "ovens"
        [[subscriber.group.reader]]
        name = "oven"
        publisher-id = 7
        writer-id = 1
        receive-timeout = "1s"
        fields = ["Count", "Batch"]
        [[subscriber.group.reader]]
        name = "probe"
        publisher-id = 7
        writer-id = 2
        receive-timeout = "1s"
        fields = ["Count", {{ name = "Temperature", type = "Double" }}]

        [[publisher]]
        name = "onward"
        url = "opc.udp://{}"
        publisher-id = 8
        [[publisher.group]]
        name = "slow"
        id = 1
        interval = "50ms"
        writer = [{{ name = "oven", id = 1, tags = ["oven/Batch"] }}]
        "#,
        receiver.url, republished.address
    )
}

/// Waits for a request that is accepted from a running node other than this one.
fn next_dispatcher(receiver: &mut Receiver, cluster: &Cluster, not: &str) -> String {
    let start = receiver.posts().len();
    wait_for("a dispatch", || {
        let post = receiver.posts()[start..].last().filter(|post| post.status == 204)?;
        let node = cluster.running().find(|node| node.machine.ip == post.sender.ip())?;
        (node.name != not).then(|| node.name.clone())
    })
}

/// Returns the last count that it has sent.
fn stop(publisher: &mut Process) -> u64 {
    publisher.signal(Signal::USR1);
    let mut last = 0;
    wait_for("the publisher to stop", || {
        loop {
            let Ok(count) = publisher.next_line()?.parse() else { return Some(last) };
            last = count;
        }
    })
}

#[test]
fn no_message_is_left_undispatched_by_a_crash_a_deaf_active_a_lost_quorum_or_a_failing_post() {
    let mut network = Network::create();
    let nodes = ["a", "b", "c"].map(|name| Node::new(name, &network.add_machine()).insecure());
    let outside = network.add_machine();
    let (mut receiver, mut client) = (Receiver::start(&outside), Client::start(&outside));
    let mut republished = Subscriber::start(&outside);
    let mut cluster = Cluster::form(nodes.into(), "standard");
    cluster.deploy(&outside.scratch.write("plant.toml", plant(&receiver, &republished)));

    // A stream that nobody hears lowers no level, and holds up no publisher.
    let is_silent_and_healthy = |status: &Status| {
        let silent =
            readers(status, "oven").into_iter().filter(|(_, it)| it.state == PubSubState::Error);
        silent.count() == 3 && status.nodes.iter().all(|node| node.service_level >= 240)
    };
    cluster.any().wait_for_status("three silent readers", is_silent_and_healthy);
    republished.wait_for("a Bad batch", |message| message.fields().all(|field| field.is_bad()));
    let doctor = cluster.any().plantmesh(&["doctor"]).stdout;
    assert_has(&doctor, &["Reader oven on nodes a, b and c: nothing arrives at opc.udp://239."]);

    let url = format!("opc.udp://{MULTICAST_GROUP}:4840");
    let mut publisher = outside.start_peer("publisher.py", &[&url, "10"]);
    let first = next_dispatcher(&mut receiver, &cluster, "");
    let standby = cluster.running().find(|node| node.name != first).unwrap();
    client.connect(&standby.endpoint(), &Default::default()).unwrap();
    let temperature = tag_id("probe/Temperature");
    let reading =
        wait_for("a value", || Some(client.read(&temperature)).filter(|it| it.value == 180.5));
    assert_eq!(reading.status, "UncertainSensorNotAccurate");
    assert!(reading.source_time.unwrap().starts_with("2020-02-03"));
    republished.wait_for("the batch", |message| message.fields().all(|it| it.value == "Tür 7"));
    let trimmed = wait_for_reader(standby, "oven", |it| it.received > 2 * it.backlog as u64 + 20);
    assert_eq!((trimmed.active, trimmed.dispatched, trimmed.gaps), (false, 0, 0));

    let killed = next_dispatcher(&mut receiver, &cluster, "");
    cluster[&killed].kill();
    let second = next_dispatcher(&mut receiver, &cluster, &killed);
    let successors = |post: &&Post| post.sender.ip() == cluster[&second].machine.ip;
    let before =
        receiver.posts().iter().rposition(|it| it.sender.ip() == cluster[&killed].machine.ip);
    let takeover = receiver.posts()[before.unwrap()..].iter().find(successors).unwrap().clone();
    assert!(counts([&takeover], "oven").len() > 1, "the backlog was not used: {takeover:?}");

    network.cut(&[Cut::Multicast(&cluster[&second])]);
    let third = next_dispatcher(&mut receiver, &cluster, &second);
    assert!(network.heal() > 0);
    wait_for_reader(&cluster[&second], "oven", |it| it.state == PubSubState::Operational);

    // Only one node hears the time without a quorum, and another gets the lease after it.
    cluster[&third].plantmesh(&["drain", &second]).success();
    cluster[&second].wait_for_log(&["the node is in maintenance", LEASE]);
    cluster[&third].kill();
    wait_for_reader(&cluster[&second], "oven", |it| it.backlog > 50);
    cluster[&killed].start();
    assert_eq!(next_dispatcher(&mut receiver, &cluster, ""), killed);
    cluster[&killed].plantmesh(&["resume", &second]).success();
    next_dispatcher(&mut receiver, &cluster, &killed);
    cluster[&killed].wait_for_log(&["it lacked messages"]);

    receiver.refuse_latest_sender();
    next_dispatcher(&mut receiver, &cluster, &second);
    assert!(receiver.posts().iter().any(|post| post.status == 503));

    let sent = BTreeSet::from_iter(1..=stop(&mut publisher));
    for reader in ["oven", "probe"] {
        let mut missing = Missing(Vec::new());
        wait_until("every message", || {
            let dispatched = BTreeSet::from_iter(counts(receiver.posts(), reader));
            missing.0 = sent.difference(&dispatched).copied().collect();
            missing.0.is_empty()
        });
        let dispatched = counts(receiver.posts(), reader).len();
        println!("{reader}: {} messages, {} repeats", sent.len(), dispatched - sent.len());
        assert!(dispatched < sent.len() * 3 / 2, "{dispatched} dispatches of {}", sent.len());
    }
    check_tenures(receiver.posts(), &cluster);
    let message = &receiver.posts()[0].messages()[0];
    assert_eq!(message["Payload"]["Batch"], json!({"UaType": 12, "Value": "Tür 7"}));

    client.connect(&cluster[&second].endpoint(), &Default::default()).unwrap();
    wait_until("a Bad tag", || client.read(&temperature).status == "BadNoCommunication");
    republished.wait_for("a Bad batch", |message| message.fields().all(|field| field.is_bad()));
}

/// Each token is used only by the node that was granted it, and in order.
fn check_tenures(posts: &[Post], cluster: &Cluster) {
    let granted = cluster.nodes.iter().flat_map(|node| {
        let lines =
            node.log().into_iter().filter(|it| it["lease"] == LEASE && it["role"] != "standby");
        lines.filter_map(|line| Some((line["token"].as_u64()?, node.machine.ip)))
    });
    let holders: BTreeMap<u64, IpAddr> = granted.collect();
    let (mut tenures, mut late) = (BTreeMap::<u64, Vec<&Post>>::new(), BTreeSet::new());
    for post in posts {
        let token = post.token.unwrap();
        assert_eq!((&*post.path, post.lease.as_deref()), ("/ovens", Some(LEASE)));
        assert_eq!(holders.get(&token), Some(&post.sender.ip()), "a standby has dispatched");
        let is_late = tenures.last_key_value().is_some_and(|(newest, _)| *newest > token);
        assert!(!is_late || late.insert(token), "more than one request of token {token} was late");
        tenures.entry(token).or_default().push(post);
    }
    assert!(tenures.len() >= 6, "the tokens are {:?}", tenures.keys());
    let connections = BTreeSet::from_iter(posts.iter().map(|post| post.sender));
    assert!(connections.len() * 5 < posts.len(), "connections are not kept alive");
    for posts in tenures.into_values() {
        assert!(counts(posts, "oven").is_sorted_by(|a, b| a < b));
    }
}

struct Missing(Vec<u64>);

impl Drop for Missing {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            eprintln!("not dispatched: {:?}", self.0);
        }
    }
}
