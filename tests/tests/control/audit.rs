//! The audit log, as `plantmesh audit` shows it.

use std::collections::BTreeSet;

use plantmesh_core::audit::Event;
use plantmesh_core::report::NodeState;
use plantmesh_tests::{Api, Cluster, Line, Machine, Node, wait_for, wait_until};

fn details(node: &Node, flags: &[&str]) -> Vec<String> {
    node.audit(flags).into_iter().map(|event| event.detail).collect()
}

fn wait_until_alike(cluster: &Cluster) -> Vec<Event> {
    wait_for("the same log on all nodes", || {
        let logs: Vec<_> = cluster.running().map(|node| node.audit(&[])).collect();
        logs.iter().all(|log| *log == logs[0]).then(|| logs[0].clone())
    })
}

#[test]
fn each_acknowledged_action_outlives_kill_9_of_every_node_once() {
    let machine = Machine::loopback();
    let machines =
        [("a", machine.clone()), ("b", machine.in_year(1970)), ("c", machine.in_year(2099))];
    let mut cluster =
        Cluster::form(machines.map(|(name, on)| Node::new(name, &on)).into(), "relaxed");
    let mut keys = Vec::new();
    for (number, node) in cluster.nodes.iter().cycle().take(9).enumerate() {
        keys.push(format!("recipes/{number}"));
        node.plantmesh(&["kv", "put", &keys[number], "a-private-value"]).success();
        wait_until("the others to hear of it", || {
            cluster.running().all(|node| details(node, &["--action", "kv-put"]) == keys)
        });
    }
    // What c does last has no quorum and no witness, and is followed at once by its death.
    ["a", "b"].iter().for_each(|name| cluster[name].kill());
    cluster["c"].plantmesh(&["kv", "delete", "recipes/0"]).success();
    cluster["c"].plantmesh(&["kv", "put", "=1+1;\"@Öl\",x", "1"]).success();
    cluster["c"].kill();
    cluster["a"].plantmesh(&["config", "set", "cell", "oven"]).success();
    // Gossip needs 8 s to tell that the others are dead.
    cluster["a"].start();
    let states = cluster["a"].status().nodes.into_iter().map(|node| node.state);
    assert_eq!(Vec::from_iter(states.skip(1)), [NodeState::Stale; 2]);
    ["b", "c"].iter().for_each(|name| cluster[name].start());

    let b = &cluster["b"];
    assert_eq!(b.wait_for_event("config-set", "oven").node, "a");
    b.wait_for_event("kv-put", "öl");
    wait_until("every start", || b.audit(&["--action", "node-start"]).len() == 6);
    let log = wait_until_alike(&cluster);
    let count = |action: &str| log.iter().filter(|event| event.action == action).count();
    assert_eq!(["init", "join", "kv-put", "kv-delete", "config-set"].map(count), [1, 2, 10, 1, 1]);
    let by_a = log.iter().filter(|event| event.node == "a").map(|event| &event.action);
    assert_eq!(Vec::from_iter(by_a.take(2)), ["init", "node-start"]);
    assert_eq!(BTreeSet::from_iter(log.iter().map(|event| &event.id)).len(), log.len());
    assert!(log.iter().all(|event| !event.detail.contains("private")));

    let puts = |flags: &[&str]| details(b, &[&["--action", "KV-put"], flags].concat());
    let by_b = ["recipes/1", "recipes/4", "recipes/7"];
    assert_eq!(puts(&["--node", "B"]), by_b);
    assert_eq!(puts(&["--until", "1971-01-01"]), by_b);
    assert_eq!(puts(&["--since", "2098-01-01 12:00"]), puts(&["--node", "c"]));
    assert_eq!(puts(&["--text", "recipes", "--limit", "2"]), ["recipes/7", "recipes/8"]);
    let delete = b.wait_for_event("kv-delete", "recipes/0");
    assert_eq!(b.audit(&["--action", "kv", "--actor", &delete.actor]).len(), 11);
    assert_eq!([puts(&["--actor", "nobody"]), details(b, &["--action", "k"])], [[""; 0]; 2]);
    assert_eq!(b.plantmesh(&["audit", "--since", "yesterday"]).status.code(), Some(2));
    assert_eq!(Api::of(b).ask("GET", "/api/audit?limit=9999", "").status, 400);
    let earlier = Api::of(b).ask("GET", &format!("/api/audit?action=kv&before={}", delete.id), "");
    assert_eq!(earlier.json().as_array().unwrap().len(), keys.len());

    let table = b.plantmesh(&["audit", "--action", "kv-delete"]);
    let row = Vec::from_iter(table.success().lines().nth(1).unwrap().split_whitespace());
    assert_eq!(row, [&delete.time, "c", &delete.actor, "kv-delete", "recipes/0"]);
    let csv = b.plantmesh(&["audit", "--csv", "--text", "öl"]);
    assert!(csv.success().starts_with("\u{feff}id,time,actor,node,action,detail\r\n"));
    assert!(csv.stdout.ends_with(",c,kv-put,\"'=1+1;\"\"'@Öl\"\",x\"\r\n"), "{}", csv.stdout);
}

#[test]
fn takeovers_removals_and_floods_show() {
    const FLOOD: usize = 600;
    let mut line = Line::running("standard");
    let first = line.cluster.active();
    line.takeover_after(|cluster| cluster[&first].terminate());
    let (second, handover_token) = (line.cluster.active(), line.token());
    line.cluster[&first].start();
    line.cluster.wait_until_whole();
    line.takeover_after(|cluster| cluster[&second].kill());
    let (third, token) = (line.cluster.active(), line.token());

    let node = &line.cluster[&third];
    node.plantmesh(&["remove", &second]).success();
    let invitation = node.invite();
    Node::new(&first, &Machine::loopback()).join(&invitation).assert_refused(&["already has"]);
    let (api, mut stranger) = (Api::of(node), Api::of(node));
    stranger.token = "a-wrong-token".into();
    for _ in 0..FLOOD {
        assert_eq!(stranger.ask("GET", "/api/audit", "").status, 401);
    }
    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                (0..FLOOD / 20)
                    .for_each(|_| assert_eq!(api.ask("PUT", "/api/kv/n", "").status, 200))
            });
        }
    });

    let stream = "lease/pubsub/live/fast";
    let takeover =
        format!("{stream} from {second} to {third}, token {token}: its support had lapsed");
    node.wait_for_event("takeover", &takeover);
    let handover = format!("{stream} from {first} to {second}, token {handover_token}:");
    node.wait_for_event("handover", &handover);
    assert_eq!(node.wait_for_event("node-stop", "").node, first);
    node.wait_for_event("member-joined", "node c at");
    node.wait_for_event("member-removed", &format!("node {second} at"));
    node.wait_for_event("voters-changed", "a, b, c");
    node.wait_for_event("join-refused", "already has");
    let left_out = |summary: &str| -> usize {
        let count = |detail: &String| detail.split(' ').next().unwrap().parse::<usize>().unwrap();
        details(node, &["--action", summary]).iter().map(count).sum()
    };
    wait_until("every write, listed or counted", || {
        node.audit(&["--action", "kv-put"]).len() + left_out("kv-summary") == FLOOD
    });
    assert!(left_out("kv-summary") > FLOOD / 2);
    let refusals = || node.audit(&["--action", "credential-refused"]).len();
    wait_until("every refusal, listed or counted", || {
        refusals() + left_out("refusal-summary") == FLOOD
    });
    assert!((1..FLOOD / 2).contains(&refusals()));

    let log = wait_until_alike(&line.cluster);
    assert_eq!(log.iter().filter(|event| event.detail == takeover).count(), 1);
    assert!(log.iter().any(|event| event.node == second), "a removed node's events stay");
    assert!(log.iter().all(|event| !event.detail.contains("a-wrong-token")));
}
