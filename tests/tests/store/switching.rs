//! Switches of mode lose no acknowledged write, and do not disturb a stream.

use std::sync::Mutex;

use plantmesh_tests::{Api, Cluster, Line, Machine, Node, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{Contents, contents, insist, listed, report, run, wait_until_all_list};

const WRITES_PER_NODE_MAX: usize = 10_000;

#[test]
fn switches_under_load_lose_no_write_and_skip_no_number() {
    let mut line = Line::running("relaxed");
    let nodes = &line.cluster.nodes;
    let acknowledged = Mutex::new(Contents::new());
    let written_by = |node: &Node| -> usize {
        let last = acknowledged.lock().unwrap().get(&format!("last/{}", node.name)).cloned();
        last.map_or(0, |last| last.parse().unwrap())
    };
    let let_all_write = || {
        for (node, before) in Vec::from_iter(nodes.iter().map(|node| (node, written_by(node)))) {
            wait_until("more writes", || written_by(node) >= before + 3);
        }
    };
    let switch = || {
        let steps = [
            ("strong", "strong", json!([])),
            ("eventual", "eventual", json!([])),
            ("--strong-prefix last/ --strong-prefix x/", "eventual", json!(["last/", "x/"])),
            ("strong --drop-prefix x/", "strong", json!(["last/"])),
            ("eventual", "eventual", json!(["last/"])),
            ("--drop-prefix last/", "eventual", json!([])),
        ];
        for ((flags, mode, prefixes), node) in steps.into_iter().zip(nodes.iter().cycle()) {
            let_all_write();
            let switched = report(node, &format!("consistency {flags}"));
            assert_eq!([&switched["mode"], &switched["consistency"]], [mode; 2]);
            assert_eq!(switched["strong_prefixes"], prefixes);
            for node in nodes {
                assert_eq!(report(node, "consistency"), switched);
                let is_strong = mode == "strong" || prefixes != json!([]);
                let answer = if is_strong { "swap was lost" } else { "eventual key" };
                run(node, "kv cas last/a --absent 0").assert_refused(&[answer]);
            }
        }
        let_all_write();
    };
    let write = |node: &Node, is_over: &dyn Fn() -> bool| {
        let api = Api::of(node);
        for count in (1..=WRITES_PER_NODE_MAX).take_while(|_| !is_over()) {
            for key in [format!("each/{}/{count}", node.name), format!("last/{}", node.name)] {
                let reply = api.ask("PUT", &format!("/api/kv/{key}"), count.to_string());
                assert_eq!(reply.status, 200, "{}", reply.json());
                acknowledged.lock().unwrap().insert(key, count.to_string());
            }
        }
    };
    std::thread::scope(|scope| {
        let switcher = scope.spawn(switch);
        std::thread::scope(|scope| {
            for node in nodes {
                scope.spawn(|| write(node, &|| switcher.is_finished()));
            }
        });
    });
    let acknowledged = acknowledged.into_inner().unwrap();
    for node in nodes {
        wait_until("every acknowledged write", || listed(node).as_ref() == Some(&acknowledged));
    }

    line.wait_for_fresh_values();
    assert_eq!(line.takeovers(), []);
    let messages = line.subscriber.messages();
    for pair in messages.windows(2) {
        assert_eq!(pair[1].sequence, pair[0].sequence.wrapping_add(1));
    }
    let silence = messages.windows(2).map(|pair| pair[1].time_since(&pair[0])).max().unwrap();
    println!("{} keys; the stream's longest silence was {silence:?}", acknowledged.len());
}

#[test]
fn a_dead_member_stops_a_switch_unless_it_is_forced() {
    let mut cluster = Cluster::of_three(&Machine::loopback(), "standard");
    run(&cluster["a"], "kv put doomed old").success();
    wait_until_all_list(&cluster, &contents([("doomed", "old")]));

    // Only c is up while it writes, so no other node has these.
    ["a", "b"].iter().for_each(|name| cluster[name].kill());
    for line in ["kv put untouched from-c", "kv put contested from-c", "kv delete doomed"] {
        run(&cluster["c"], line).success();
    }
    cluster["c"].kill();
    ["a", "b"].iter().for_each(|name| cluster[name].start());
    let a = &cluster["a"];
    insist(a, "kv put strong/ready yes");

    run(a, "consistency strong").assert_refused(&["because c did not answer", "--force"]);
    assert_eq!(report(a, "consistency")["mode"], "eventual");
    let forced = report(a, "consistency strong --force");
    assert_eq!((&forced["mode"], &forced["stragglers"]), (&json!("strong"), &json!(["c"])));
    assert!(run(a, "consistency").success().contains("Stragglers: c"));
    insist(a, "kv put contested from-a");

    cluster["c"].start();
    let a = &cluster["a"];
    let settled = wait_for("the straggler to hand in", || {
        Some(report(a, "consistency")).filter(|report| report["stragglers"] == json!([]))
    });
    assert_eq!(settled["conflicts"], json!([{"node": "c", "key": "contested", "value": "from-c"}]));
    assert!(run(a, "consistency").success().contains("contested  from-c"));
    cluster["c"].wait_for_log(&["overtaken", "contested", "from-c"]);
    assert!(a.wait_for_event("kv-conflict", "contested").detail.ends_with("value: from-c"));
    let expected = [("contested", "from-a"), ("strong/ready", "yes"), ("untouched", "from-c")];
    wait_until_all_list(&cluster, &contents(expected));
}

/// With `relaxed`, so that the frozen member still counts as alive when the switch begins.
#[test]
fn the_others_end_a_switch_whose_starter_is_killed() {
    let mut cluster = Cluster::of_three(&Machine::loopback(), "relaxed");
    let leader = cluster.leader();
    let followers = Vec::from_iter(["a", "b", "c"].into_iter().filter(|name| *name != leader));
    let (starter, sleeper) = (followers[0], followers[1]);
    for node in &cluster.nodes {
        run(node, &format!("kv put {} kept", node.name)).success();
    }

    cluster[sleeper].freeze();
    let command = cluster[starter].start_plantmesh(&["consistency", "strong", "--json"]);
    wait_until("the switch to wait for the frozen member alone", || {
        report(&cluster[&leader], "consistency")["switch"]["awaited"] == json!([sleeper])
    });
    cluster[starter].kill();
    cluster[sleeper].thaw();
    let orphaned = command.finish();
    orphaned.assert_refused(&["was sent", "may or may not"]);
    assert_eq!(orphaned.json::<Value>()["fate_unknown"], true);

    let ended = wait_for("the end of the switch", || {
        Some(report(&cluster[&leader], "consistency")).filter(|report| report["switch"].is_null())
    });
    // They finish it, or abandon it if the thawed member is slow. Either is right, if all agree.
    println!("the switch ended in {} mode", ended["mode"]);
    assert_eq!(ended["stragglers"], json!([]));
    cluster[starter].start();
    for node in &cluster.nodes {
        wait_until("all to agree on the mode", || report(node, "consistency") == ended);
    }
    wait_until_all_list(&cluster, &contents([("a", "kept"), ("b", "kept"), ("c", "kept")]));
}
