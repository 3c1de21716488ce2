//! Every redundancy mode and lease scope, and the states that they keep in the shared store.

mod takeovers;
mod tap;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use plantmesh_core::report::Status;
use plantmesh_pubsub::redundancy::PubSubState::{Operational, Paused};
use plantmesh_tests::{Cluster, Machine, Node, Port, wait_until};
use serde_json::Value;
use tap::{Heard, StreamId, Tap};

const KEEP_ALIVE: Duration = Duration::from_millis(500);
const SECURED: &str = "security-group = 'line'";
const STATES: &str = "system/pubsub/state/";
const CHECKPOINTS: &str = "system/pubsub/checkpoint/";

/// Plant files whose PLC is off, since only the headers of their messages matter.
struct Plants {
    machine: Machine,
    plc: Port,
    destination: SocketAddr,
    keep_alive: Duration,
}

impl Plants {
    fn new(machine: &Machine, destination: SocketAddr) -> Plants {
        Plants {
            machine: machine.clone(),
            plc: Port::reserve(),
            destination,
            keep_alive: KEEP_ALIVE,
        }
    }

    /// Each publisher is a name, which is also its id, and settings. It has the groups 1 and 2.
    fn file(&self, publishers: &[(impl AsRef<str>, impl AsRef<str>)]) -> String {
        let Plants { plc, destination, keep_alive, .. } = self;
        let mut text = format!(
            "[[source]]
            name = 'press'
            endpoint = 'opc.tcp://127.0.0.1:{}'
            security = 'none'
            tags = [{{ name = 'Count', node = 'ns=2;s=Count' }}]
            [[security-group]]
            name = 'line'\n",
            plc.number
        );
        for (name, settings) in publishers {
            let (name, settings) = (name.as_ref(), settings.as_ref());
            let id = if name == "each" { "each-{node}" } else { name };
            text += &format!(
                "[[publisher]]\nname = '{name}'\nurl = 'opc.udp://{destination}'\npublisher-id = '{id}'\n{settings}\n"
            );
            for (id, interval) in [(1, 25), (2, 50)] {
                text += &format!(
                    "[[publisher.group]]
                    name = 'g{id}'
                    id = {id}
                    interval = '{interval}ms'
                    keep-alive = '{keep_alive:?}'
                    writer = [{{ name = 'w{id}', id = {id}, tags = ['press/Count'] }}]\n"
                );
            }
        }
        self.machine.scratch.write("plant.toml", text)
    }
}

fn settings(mode: &str, scope: &str) -> String {
    format!("redundancy = '{mode}'\nlease = '{scope}'")
}

fn streams_of<'a>(publishers: impl IntoIterator<Item = &'a str>) -> Vec<StreamId> {
    publishers.into_iter().flat_map(|name| [1, 2].map(|id| (name.to_owned(), id))).collect()
}

/// How many leases of publishers each holder has.
fn loads(status: &Status) -> BTreeMap<&str, usize> {
    let mut loads = BTreeMap::new();
    for lease in status.leases.iter().filter(|lease| lease.key.starts_with("lease/pubsub/")) {
        *loads.entry(lease.holder.as_str()).or_default() += 1;
    }
    loads
}

/// Waits until these nodes, and no others, hold the leases, and every lease is at work.
#[track_caller]
fn wait_for_holders(node: &Node, holders: &[&str], count: usize) -> Status {
    node.wait_for_status(&format!("{count} leases, spread over {holders:?}"), |status| {
        let loads = loads(status);
        let mut leased = status.streams.iter().filter(|it| !it.reason.contains("is none"));
        loads.keys().eq(holders)
            && loads.values().sum::<usize>() == count
            && loads.values().all(|load| loads.values().all(|other| *load < other + 2))
            && leased.all(|it| it.active.as_deref().is_some_and(|it| holders.contains(&it)))
    })
}

#[track_caller]
fn wait_for_standby(cluster: &Cluster, name: &str, roles: usize) {
    for node in cluster.running() {
        node.wait_for_status(&format!("{name} to stand by"), |status| {
            let is_ready = |it: &plantmesh_core::report::NodeStatus| {
                it.roles.values().all(|it| *it != plantmesh_core::publishing::Activity::Blocked)
            };
            status.nodes.iter().any(|it| {
                it.name == name
                    && it.roles.len() == roles
                    && it.service_level >= 200
                    && is_ready(it)
            })
        });
    }
}

/// By what follows the prefix.
fn stored(node: &Node, prefix: &str) -> BTreeMap<String, String> {
    let listed: Vec<Value> = node.plantmesh(&["kv", "list", prefix, "--json"]).json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    listed
        .iter()
        .map(|it| (text(&it["key"])[prefix.len()..].to_owned(), text(&it["value"])))
        .collect()
}

#[track_caller]
fn wait_for_states(node: &Node, count: usize) {
    wait_until(&format!("{count} Operational states"), || {
        let states = stored(node, STATES);
        states.len() == count && states.values().all(|state| state == "Operational")
    });
}

/// All publishers share one socket on a node, and there the one of `each` names the node.
#[track_caller]
fn assert_only_the_active_send(heard: &[Heard], status: &Status) {
    let own = heard.iter().filter_map(|it| Some((it.sender, it.publisher.strip_prefix("each-")?)));
    let nodes = BTreeMap::from_iter(own);
    for it in heard.iter().filter(|it| !it.publisher.starts_with("each-")) {
        let mut streams = status.streams.iter().filter(|stream| {
            stream.publisher == it.publisher
                && it.group.is_none_or(|(id, _)| stream.group == format!("g{id}"))
        });
        assert!(
            streams.any(|stream| stream.active.as_deref() == Some(nodes[&it.sender])),
            "{it:?}"
        );
    }
}

#[test]
fn every_mode_and_scope_survives_a_crash_and_a_handover() {
    let (machine, tap) = (Machine::loopback(), Tap::start());
    let (mut cluster, plants) =
        (Cluster::of_three(&machine, "relaxed"), Plants::new(&machine, tap.address));
    let mut publishers = Vec::new();
    for mode in ["cold", "warm", "hot"] {
        publishers.extend(
            ["group", "connection"].map(|scope| (format!("{mode}-{scope}"), settings(mode, scope))),
        );
    }
    // Two ids under one lease and one key, and two groups that must share a nonce counter.
    let instance = format!("{}\n{SECURED}", settings("hot", "instance"));
    publishers.extend([("left".into(), instance.clone()), ("right".into(), instance)]);
    publishers.push(("secured".into(), SECURED.into()));
    let (leased, leases) = (streams_of(publishers.iter().map(|(name, _)| &**name)), 11);
    publishers.push(("each".into(), "redundancy = 'none'".into()));
    publishers.push(("pinned".into(), format!("redundancy = 'none'\nnode = 'c'\n{SECURED}")));
    let all = [&leased[..], &streams_of(["each-a", "each-b", "each-c", "pinned"])].concat();
    cluster.deploy(&plants.file(&publishers[..0]));
    for name in ["a", "b", "c"] {
        wait_for_standby(&cluster, name, 0);
    }
    cluster.deploy(&plants.file(&publishers));

    wait_for_holders(&cluster["a"], &["a", "b", "c"], leases);
    wait_for_states(&cluster["b"], (publishers.len() + 2) * 5);
    tap.hear(&all);
    let (status, heard) = (cluster["a"].status(), tap.hear(&all));
    assert_only_the_active_send(&heard, &status);
    for stream in status.streams.iter().filter(|it| it.publisher.contains('-')) {
        let name = format!("{0}/{1}/w{2}", stream.publisher, stream.group, &stream.group[1..]);
        let writer = status.components.iter().find(|it| it.name == name).unwrap();
        let here = if stream.active.as_deref() == Some("a") { Operational } else { Paused };
        assert_eq!((writer.state, writer.here), (Some(Operational), here), "{name}");
    }
    cluster["a"].plantmesh(&["drain", "c"]).assert_refused(&["only c runs pinned", "--force"]);

    for name in ["a", "b"] {
        cluster["c"].plantmesh(&["drain", name]).success();
    }
    wait_for_holders(&cluster["c"], &["c"], leases);
    tap.hear(&leased);
    for name in ["a", "b"] {
        cluster["c"].plantmesh(&["resume", name]).success();
        wait_for_standby(&cluster, name, leases + 2);
    }
    let mark = tap.mark();
    cluster["c"].kill();
    let before = wait_for_holders(&cluster["a"], &["a", "b"], leases);
    tap.hear(&leased);
    let changes = tap.judge(mark, KEEP_ALIVE);
    assert!(leased.iter().all(|it| (1..=4096).contains(&changes[it][0].skipped)), "{changes:?}");

    cluster["c"].start();
    wait_for_standby(&cluster, "c", leases + 3);
    tap.hear(&all);
    assert_eq!(loads(&cluster["c"].status()), loads(&before), "there is no failback");

    let mark = tap.mark();
    cluster["c"].plantmesh(&["drain", "b"]).success();
    wait_for_holders(&cluster["a"], &["a", "c"], leases);
    cluster["a"].terminate();
    wait_for_holders(&cluster["c"], &["c"], leases);
    tap.hear(&leased);
    let changes = tap.judge(mark, KEEP_ALIVE);
    assert!(leased.iter().all(|it| changes[it].iter().all(|it| it.skipped == 0)), "{changes:?}");

    cluster["b"].kill();
    let alone = streams_of(["each-c", "pinned"]);
    wait_until("all but mode none to stop", || {
        let heard = BTreeSet::from_iter(tap.hear(&alone).iter().filter_map(Heard::stream));
        heard.iter().eq(&alone)
    });
    assert!(!cluster["c"].status().quorum.available);
    tap.hear(&alone);
    tap.judge(0, KEEP_ALIVE);
}

#[test]
fn a_stream_changes_its_mode_scope_and_security_and_its_state_follows() {
    let (machine, tap) = (Machine::loopback(), Tap::start());
    let (mut cluster, plants) =
        (Cluster::of_three(&machine, "standard"), Plants::new(&machine, tap.address));
    let live = streams_of(["live"]);
    let deploy = |cluster: &Cluster, settings: &str| {
        cluster.deploy(&plants.file(&[("live", settings)]));
        cluster
            .any()
            .wait_for_status("both groups", |it| it.streams.iter().all(|it| it.active.is_some()));
        tap.hear(&live);
    };
    cluster.deploy(&plants.file(&[("live", ""), ("brief", "")]));
    wait_for_states(cluster.any(), 10);
    for node in &cluster.nodes {
        node.wait_for_status("a checkpoint", |it| {
            it.components.iter().any(|it| it.checkpoint.is_some())
        });
    }
    assert_eq!(stored(cluster.any(), CHECKPOINTS), BTreeMap::new(), "they stay off the disk");
    wait_until("the state in the text of `status`", || {
        let text = cluster.any().plantmesh(&["status"]).stdout;
        text.lines().any(|line| line.starts_with("live/g1/w1") && line.contains("Operational"))
    });
    let key = format!("{STATES}live");
    cluster.any().plantmesh(&["kv", "put", &key, "Error"]).assert_refused(&["the mesh's own"]);

    cluster.any().plantmesh(&["consistency", "--strong-prefix", CHECKPOINTS]).success();
    deploy(&cluster, &format!("{}\n{SECURED}", settings("hot", "connection")));
    wait_for_states(cluster.any(), 5);
    wait_until("strong checkpoints with the holder's token", || {
        let (status, checkpoints) = (cluster.any().status(), stored(cluster.any(), CHECKPOINTS));
        let lease = status.leases.iter().find(|lease| lease.key == "lease/pubsub/live");
        let is_its =
            |value: &String| lease.is_some_and(|it| value.starts_with(&format!("{} ", it.token)));
        checkpoints.keys().eq(["live/g1", "live/g2"]) && checkpoints.values().all(is_its)
    });

    cluster.any().plantmesh(&["consistency", "strong"]).success();
    for (mode, security) in [("cold", SECURED), ("warm", "")] {
        deploy(&cluster, &format!("{}\n{security}", settings(mode, "instance")));
        let (mark, first) = (tap.mark(), cluster.active());
        cluster[&first].kill();
        let second = cluster.active();
        tap.hear(&live);
        cluster[&first].start();
        wait_for_standby(&cluster, &first, 1);
        cluster.any().plantmesh(&["drain", &second]).success();
        wait_until("a handover", || cluster.active() != second);
        tap.hear(&live);
        cluster.any().plantmesh(&["resume", &second]).success();
        let changes = tap.judge(mark, KEEP_ALIVE);
        assert!(live.iter().all(|it| changes[it].len() >= 2), "{mode}: {changes:?}");
    }

    let pinned = "redundancy = 'none'\nnode = 'c'";
    cluster.deploy(&plants.file(&[("live", pinned), ("later", "")]));
    wait_for_states(&cluster["a"], 10);
    deploy(&cluster, pinned);
    wait_for_states(&cluster["a"], 5);

    // Node c may only be cut off, and then it is still sending.
    cluster["c"].kill();
    let file = plants.file(&[("live", "")]);
    let pinned_revision = cluster["a"].status().revision;
    let _waits_for_c = cluster["a"].start_plantmesh(&["deploy", &file]);
    let is_blocked = |it: &Status| {
        it.revision != pinned_revision
            && it.streams.iter().all(|it| it.reason.contains("if c is off, drain"))
    };
    cluster["a"].wait_for_status("the stream to wait for c", is_blocked);
    cluster["a"].plantmesh(&["drain", "c"]).success();
    tap.hear(&live);
    tap.judge(0, KEEP_ALIVE);
}

#[test]
fn mode_none_starts_without_a_quorum() {
    let (machine, tap) = (Machine::loopback(), Tap::start());
    let nodes = ["a", "b"].map(|name| Node::new(name, &machine));
    let (mut cluster, plants) =
        (Cluster::form(nodes.into(), "standard"), Plants::new(&machine, tap.address));
    cluster.deploy(&plants.file(&[("each", "redundancy = 'none'")]));
    let stream = streams_of(["each-b"]);
    tap.hear(&stream);
    let before = cluster["a"].status().leases.iter().map(|it| it.token).max().unwrap();
    for name in ["a", "b"] {
        cluster[name].kill();
    }
    let mark = tap.mark();
    cluster["b"].start();
    let status = cluster["b"]
        .wait_for_status("its own stream", |it| it.streams.iter().any(|it| it.active.is_some()));
    assert!(!status.quorum.available && loads(&status).is_empty(), "{status:?}");
    tap.hear(&stream);
    cluster["a"].start();
    cluster["b"].wait_for_status("its record", |it| {
        it.leases.iter().any(|it| it.key.starts_with("lease/solo/b/") && it.token > before)
    });
    tap.hear(&stream);
    assert_eq!(tap.judge(mark, KEEP_ALIVE)[&stream[0]].len(), 1);
}
