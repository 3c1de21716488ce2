//! Promises P4 and P5, with real processes.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use plantmesh_tests::{Api, Cluster, Cut, Machine, Network, Node, repository};
use serde_json::{Value, json};

use crate::{contents, insist, listed, run, wait_until_all_list};

#[test]
fn strong_keys_are_linearizable_and_all_writes_survive_the_death_of_all() {
    const ROUNDS: usize = 60;
    let mut cluster = Cluster::of_three(&Machine::loopback(), "relaxed");
    run(cluster.any(), "kv put strong/count 0").success();
    let (highest_seen, wins) = (AtomicU64::new(0), AtomicU64::new(0));
    let count = |api: Api| {
        let number = |text: &[u8]| str::from_utf8(text).unwrap().parse::<u64>().unwrap();
        for _ in 0..ROUNDS {
            let floor = highest_seen.load(SeqCst);
            let read = number(&api.ask("GET", "/api/kv/strong/count", "").body);
            assert!(read >= floor, "read {read} after {floor} had been seen");
            highest_seen.fetch_max(read, SeqCst);
            let [expect, value] = [read, read + 1].map(|number| number.to_string());
            let swap = json!({"key": "strong/count", "expect": expect, "value": value});
            let reply = api.ask("POST", "/api/cas", swap.to_string());
            if reply.status == 200 {
                wins.fetch_add(1, SeqCst);
                highest_seen.fetch_max(read + 1, SeqCst);
            } else {
                assert_eq!(reply.status, 409, "{}", reply.json());
                assert!(number(reply.json()["found"].as_str().unwrap().as_bytes()) > read);
            }
        }
    };
    std::thread::scope(|scope| {
        cluster.nodes.iter().map(Api::of).for_each(|api| _ = scope.spawn(move || count(api)));
    });
    let wins = wins.into_inner();
    assert!(wins < 3 * ROUNDS as u64, "no two swaps ever met");

    // A node that slept through a write must not answer from its own copy.
    let leader = cluster.leader();
    let sleeper = if leader == "a" { "b" } else { "a" };
    let api = Api::of(&cluster[sleeper]);
    cluster[sleeper].freeze();
    run(&cluster[&leader], "kv put strong/news fresh").success();
    cluster[sleeper].thaw();
    assert_eq!(api.ask("GET", "/api/kv/strong/news", "").body, b"fresh");

    // Each node dies straight after its last acknowledgement.
    let mut expected = contents([("strong/count", &wins.to_string()), ("strong/news", "fresh")]);
    for (prefix, is_last) in [("strong/", false), ("plain/", true)] {
        for node in &mut cluster.nodes {
            let key = format!("{prefix}{}", node.name);
            assert_eq!(Api::of(node).ask("PUT", &format!("/api/kv/{key}"), "kept").status, 200);
            expected.insert(key, "kept".into());
            if is_last {
                node.kill();
            }
        }
    }
    cluster.nodes.iter_mut().for_each(Node::start);
    wait_until_all_list(&cluster, &expected);
}

#[test]
fn a_node_cut_off_takes_only_eventual_writes_and_all_agree_after_healing() {
    let mut network = Network::create();
    let nodes = ["a", "b", "c"].map(|name| Node::new(name, &network.add_machine()));
    let cluster = Cluster::form(nodes.into(), "standard");
    let lone = &cluster[cluster.leader()];
    let other = cluster.nodes.iter().find(|node| node.name != lone.name).unwrap();
    let mut refusal_times = Vec::new();
    let mut is_fate_unknown = |line: &str| {
        let start = Instant::now();
        let output = run(lone, &format!("{line} --json"));
        refusal_times.push(start.elapsed());
        let is_unknown = output.json::<Value>()["fate_unknown"].as_bool().unwrap();
        let words = if is_unknown { "may or may not" } else { "nothing was changed" };
        output.assert_refused(&["quorum", words]);
        is_unknown
    };
    insist(other, "kv put doomed 1");
    wait_until_all_list(&cluster, &contents([("doomed", "1")]));

    network.cut(&[Cut::Isolate(lone)]);
    let may_appear = is_fate_unknown("kv put strong/early 1");
    run(lone, "kv put from-lone 1").success();
    run(lone, "kv delete doomed").success();
    assert_eq!(run(lone, "kv get from-lone").success(), "1\n");
    run(other, "kv put from-other 1").success();
    run(other, "kv get from-lone").assert_refused(&["no key"]);
    insist(other, "kv put strong/majority 1");
    run(lone, "kv get strong/majority").assert_refused(&["no quorum"]);
    assert!(!is_fate_unknown("kv put strong/late 1"), "by now it knows that it is alone");
    assert!(network.heal() > 0);

    cluster.wait_until_whole();
    if may_appear {
        insist(lone, "kv delete strong/early");
    }
    let expected = contents([("from-lone", "1"), ("from-other", "1"), ("strong/majority", "1")]);
    wait_until_all_list(&cluster, &expected);

    insist(other, "consistency strong");
    lone.wait_for_status("the strong mode", |status| status.consistency == "strong");
    network.cut(&[Cut::Isolate(lone)]);
    let plant = repository().join("examples/plant.toml");
    lone.plantmesh(&["deploy", plant.to_str().unwrap()]).assert_refused(&["strong mode"]);
    assert!(!is_fate_unknown("kv put plain 1"));
    assert!(!is_fate_unknown("kv put strong/late 1"));
    assert_eq!(listed(lone), None);
    assert!(network.heal() > 0);
    wait_until_all_list(&cluster, &expected);

    // The median, since a busy PC can hold up any one command.
    refusal_times.sort();
    println!("refused after {refusal_times:?}");
    assert!(refusal_times[refusal_times.len() / 2] < Duration::from_secs(3));
}
