//! Each command and route, and each refusal, on one node.

use plantmesh_tests::{Api, Cluster, Machine, Node, Process, wait_for};
use serde_json::{Value, json};

use crate::{contents, listed, report, run};

fn lone_node() -> Node {
    Cluster::form(vec![Node::new("a", &Machine::loopback())], "relaxed").nodes.remove(0)
}

#[test]
fn keys_and_values_survive_whatever_they_hold() {
    let node = lone_node();
    let pairs = [
        ("..", "-5"),
        ("a/../b", "--not-a-flag"),
        ("/a//b/", ""),
        ("100%2F?x=1&y#z+", "two\nlines"),
        (" Größe 温度 ", "\"é\" "),
    ];
    for (key, value) in pairs {
        assert_eq!(node.plantmesh(&["kv", "put", key, value]).success(), "");
        assert_eq!(node.plantmesh(&["kv", "get", key]).success(), format!("{value}\n"));
        let entry = json!({"key": key, "value": value});
        assert_eq!(node.plantmesh(&["kv", "get", key, "--json"]).json::<Value>(), entry);
        assert_eq!(node.plantmesh(&["kv", "list", key, "--json"]).json::<Value>(), json!([entry]));
    }
    assert_eq!(listed(&node), Some(contents(pairs)));
    for (key, _) in pairs {
        node.plantmesh(&["kv", "delete", key]).success();
        node.plantmesh(&["kv", "get", key]).assert_refused(&["no key"]);
    }
    assert_eq!(report(&node, "kv delete never"), json!({"key": "never"}));

    let api = Api::of(&node);
    assert_eq!(api.ask("PUT", "/api/kv/raw/bytes", [0xff, 0]).status, 200);
    assert_eq!(api.ask("GET", "/api/kv/raw%2Fbytes", "").body, [0xff, 0]);
    let listing = api.ask("GET", "/api/kv?prefix=raw/", "").json();
    assert_eq!(listing, json!([{"key": "raw/bytes", "value_base64": "/wA="}]));

    run(&node, "kv put escape \x1b[2J").success();
    let remote = format!("kv list --url http://{} --token {}", node.admin, api.token);
    let table = run(&node, &remote).success().to_owned();
    assert!(table.contains("[2J") && table.contains("/wA=") && !table.contains('\x1b'), "{table}");
}

#[test]
fn a_swap_wins_only_on_the_expected_value_of_a_strong_key() {
    let node = lone_node();
    run(&node, "kv cas strong/n --expect 0 1").assert_refused(&["lost", "does not exist"]);
    assert_eq!(report(&node, "kv cas strong/n --absent -1"), json!({"won": true}));
    run(&node, "kv cas strong/n --expect -1 -2").success();
    let lost = run(&node, "kv cas strong/n --absent 3 --json");
    lost.assert_refused(&["lost", "-2"]);
    assert_eq!(lost.json::<Value>(), json!({"won": false, "found": "-2"}));
    run(&node, "kv cas plain --absent 1").assert_refused(&["eventual key", "strong/"]);
    for usage in ["kv cas strong/n 1", "kv cas strong/n --absent --expect 1 2"] {
        assert_eq!(run(&node, usage).status.code(), Some(2));
    }

    let api = Api::of(&node);
    let swap = |body: Value| api.ask("POST", "/api/cas", body.to_string());
    assert_eq!(swap(json!({"key": "strong/n", "expect": "-2"})).status, 400);
    assert_eq!(swap(json!({"key": "plain", "expect": null, "value": "1"})).status, 400);
    assert_eq!(
        swap(json!({"key": "strong/n", "expect": "-2", "value_base64": "/w=="})).status,
        200
    );
    let lost = swap(json!({"key": "strong/n", "expect": null, "value": "1"}));
    assert_eq!((lost.status, lost.json()), (409, json!({"won": false, "found_base64": "/w=="})));
    assert_eq!(
        swap(json!({"key": "strong/n", "expect_base64": "/w==", "value": null})).status,
        200
    );
    assert_eq!(listed(&node), Some(contents([])));
}

#[test]
fn what_is_past_a_limit_is_refused_with_the_cause() {
    let node = lone_node();
    for prefix in ["lease/", "mesh/", "secret/", "system/"] {
        for line in ["put KEY v", "get KEY", "delete KEY", "cas KEY --absent v"] {
            let line = format!("kv {}", line.replace("KEY", &format!("{prefix}x")));
            run(&node, &line).assert_refused(&[prefix, "mesh's own"]);
        }
    }
    let (key, value) = ("k".repeat(512), "v".repeat(64 << 10));
    run(&node, &format!("kv put {key} {value}")).success();
    run(&node, &format!("kv put {key}k v")).assert_refused(&["512 bytes"]);
    run(&node, &format!("kv put k {value}v")).assert_refused(&["65537", "65536"]);
    run(&node, "kv put a\tb v").assert_refused(&["control character"]);
    node.plantmesh(&["kv", "get", ""]).assert_refused(&["1 to 512"]);

    for prefix in ["few/", "strong/"] {
        let quota = report(&node, &format!("kv quota {prefix} --keys 2"));
        assert_eq!(quota[0]["bytes_max"], 8 << 20);
        run(&node, &format!("kv quota {prefix} --bytes 1KiB")).success();
        run(&node, &format!("kv put {prefix}1 a")).success();
        run(&node, &format!("kv put {prefix}2 {}", &value[..1024])).assert_refused(&["quota"]);
        run(&node, &format!("kv put {prefix}2 b")).success();
        run(&node, &format!("kv put {prefix}3 c")).assert_refused(&[prefix, "2 keys", "kv quota"]);
        run(&node, &format!("kv delete {prefix}1")).success();
        run(&node, &format!("kv put {prefix}3 c")).success();
    }
    let few = json!({"prefix": "few/", "keys": 2, "keys_max": 2, "bytes": 12, "bytes_max": 1024});
    assert_eq!(report(&node, "kv quota few/"), json!([few]));
    assert!(run(&node, "kv quota").success().contains("2 of 2"));
    run(&node, "kv quota few --keys 1").assert_refused(&["with its slash"]);
    run(&node, "kv quota few/ --bytes 17MiB").assert_refused(&["16MiB"]);

    run(&node, "consistency --drop-prefix strong/").assert_refused(&["every mode"]);
    run(&node, "consistency --drop-prefix other/").assert_refused(&["not one of"]);
    run(&node, "consistency --strong-prefix a\tb").assert_refused(&["control character"]);
    for usage in ["kv quota --keys 1", "consistency --force", "consistency weak"] {
        assert_eq!(run(&node, usage).status.code(), Some(2));
    }
    let overflow = node.plantmesh(&["invite", "--valid-for", "18446744073709551615s 1000ms"]);
    assert_eq!(overflow.status.code(), Some(2));

    let mut api = Api::of(&node);
    for (method, path, body, status) in [
        ("GET", "/api/kv/absent", "", 404),
        ("PUT", "/api/kv/", "v", 400),
        ("PUT", "/api/kv/%FF", "v", 400),
        ("PUT", "/api/kv/mesh/x", "v", 403),
        ("PUT", "/api/kv/k", &format!("{value}v"), 413),
        ("PUT", "/api/kv/few/4", "v", 507),
        ("POST", "/api/kv/k", "", 405),
        ("GET", "/api/kv?prefx=a", "", 400),
        ("POST", "/api/consistency", r#"{"mod": "strong"}"#, 400),
        ("POST", "/api/invitations?valid-for=18446744073709551615s+1000ms", "", 400),
    ] {
        let reply = api.ask(method, path, body);
        assert_eq!(
            (reply.status, &reply.json()["fate_unknown"]),
            (status, &json!(false)),
            "{path}"
        );
    }
    api.token = "wrong".into();
    for path in ["kv", "kv/k", "cas", "watch", "quotas", "consistency", "secrets/s", "keys"] {
        for method in ["GET", "POST", "PUT"] {
            assert_eq!(api.ask(method, &format!("/api/{path}"), "").status, 401);
        }
    }
}

#[test]
fn a_watch_shows_each_change_once_and_watchers_are_bounded() {
    let mut node = lone_node();
    let next = |watch: &mut Process| wait_for("a change", || watch.next_line());
    for prefix in ["plain/", "strong/"] {
        let key = format!("{prefix}k");
        run(&node, &format!("kv put {key} 1")).success();
        let mut watch = node.start_plantmesh(&["kv", "watch", prefix, "--json"]);
        let mut expect = |value: Value| {
            assert_eq!(next(&mut watch), json!({"key": key, "value": value}).to_string());
        };
        expect("1".into());
        for line in ["put KEY 1", "put other 1", "delete KEY-never", "put KEY 2"] {
            run(&node, &format!("kv {}", line.replace("KEY", &key))).success();
        }
        expect("2".into());
        run(&node, &format!("kv delete {key}")).success();
        expect(Value::Null);
    }

    let api = Api::of(&node);
    let open = || Some(api.open("GET", "/api/watch", "")).filter(|reply| reply.status() == 200);
    let mut watchers = Vec::from_iter((0..64).map(|_| wait_for("a place", open)));
    run(&node, "kv watch x").assert_refused(&["64 watchers"]);
    watchers.pop();
    let watch = wait_for("the place to come free", || {
        let mut watch = node.start_plantmesh(&["kv", "watch", ""]);
        let first = wait_for("a first line or a refusal", || {
            watch.next_line().map(Some).or_else(|| watch.has_ended().then_some(None))
        });
        assert_eq!(first?, "put other 1");
        Some(watch)
    });
    node.kill();
    watch.finish().assert_refused(&["watch has ended"]);
    let unsent = run(&node, "kv put k v --json");
    unsent.assert_refused(&["not running"]);
    assert_eq!(unsent.json::<Value>()["fate_unknown"], false);
}
