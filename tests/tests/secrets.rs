//! Secrets reach every node, and no disk, log or reply in clear.

use plantmesh_tests::search::{files_under, holds};
use plantmesh_tests::{Api, Cluster, Machine, Node, wait_until};
use serde_json::{Value, json};

const PRESS: &str = "correct horse-battery staple 7";
const OVEN: &str = "Tr0ub4dor&3-für-den-Ofen";
const WRONG: &str = "a guess that is not the password";
const NO_SECRET: &str = "an ordinary value in the store";

#[test]
fn secrets_are_readable_on_every_node_and_nowhere_in_clear() {
    let mut machine = Machine::loopback();
    machine.prefix = vec!["env".into(), "RUST_LOG=info,plantmesh=trace".into()];
    let mut cluster = Cluster::of_three(&machine, "relaxed");
    let mut said = Vec::new();
    let mut run = |node: &Node, line: &str, input: &str| {
        let output = node.plantmesh_with_input(&Vec::from_iter(line.split(' ')), input);
        said.extend([output.stdout.as_bytes(), output.stderr.as_bytes()].concat());
        output
    };

    let [a, b, c] = ["a", "b", "c"].map(|name| &cluster[name]);
    wait_until("all to hold the ring", || {
        run(a, "keys --json", "").json::<Value>()["holders"] == json!(["a", "b", "c"])
    });
    run(a, "secret set press", WRONG).success();
    let set = run(b, "secret set press --json", &format!("{PRESS}\n"));
    assert_eq!(set.json::<Value>(), json!({"name": "press"}));
    run(c, "secret set oven", &format!("{OVEN}\r\n")).success();
    a.plantmesh(&["kv", "put", "strong/plain", NO_SECRET]).success();

    assert_eq!(run(a, &format!("secret set oven {OVEN}"), "").status.code(), Some(2));
    run(a, "secret set empty", "\n").assert_refused(&["1 to 8192 bytes"]);
    run(a, "secret set long", &PRESS.repeat(300)).assert_refused(&["1 to 8192 bytes"]);
    run(a, "secret set a/b", PRESS).assert_refused(&["name"]);
    run(a, "secret check absent", PRESS).assert_refused(&["no secret named absent"]);
    run(a, "secret check press", &format!("{PRESS}\n\n")).assert_refused(&["another value"]);
    run(a, "kv get secret/press", "").assert_refused(&["mesh's own"]);

    for key_id in 1..=2 {
        if key_id == 2 {
            assert!(run(b, "keys rotate", "").success().starts_with("Key 2, held by a, b, c"));
        }
        let secrets =
            ["oven", "press"].map(|name| json!({"name": name, "key_id": key_id, "verifies": true}));
        for node in [a, b, c] {
            run(node, "secret check press", PRESS).success();
            run(node, "secret check oven", OVEN).success();
            let wrong = run(node, "secret check press --json", WRONG);
            wrong.assert_refused(&["another value"]);
            assert_eq!(wrong.json::<Value>()["matches"], false);
            assert_eq!(run(node, "secret list --json", "").json::<Value>(), json!(secrets));
            let ring = json!({"key_id": key_id, "holders": ["a", "b", "c"], "secrets": secrets});
            assert_eq!(run(node, "keys --json", "").json::<Value>(), ring);
        }
    }
    run(c, "secret delete oven", "").success();
    run(a, "secret delete oven", "").assert_refused(&["no secret named oven"]);
    let list = run(b, "secret list", "");
    assert!(list.success().contains("press") && !list.stdout.contains("oven"));

    let mut replies = Vec::new();
    for api in [a, b, c].map(Api::of) {
        for path in
            "status kv quotas consistency keys secrets secrets/press kv/secret/press".split(' ')
        {
            replies.extend(api.ask("GET", &format!("/api/{path}"), "").body);
        }
        let too_long = api.ask("PUT", "/api/secrets/long", PRESS.repeat(300));
        assert_eq!(too_long.status, 400);
        replies.extend(too_long.body);
    }

    // A node reads its own copy, even after a power cut and without a quorum.
    cluster.nodes.iter_mut().for_each(Node::kill);
    cluster["b"].start();
    run(&cluster["b"], "secret check press", PRESS).success();
    cluster["b"].kill();

    // The scratch directory holds every data directory and log.
    let files = files_under(machine.scratch.path());
    assert!(holds(&files, NO_SECRET) && holds(&replies, NO_SECRET), "the search is blind");
    assert!(holds(&files, "the node is running"), "the search misses the logs");
    for (place, bytes) in [("files", files), ("replies", replies), ("output", said)] {
        for secret in [PRESS, OVEN, WRONG] {
            assert!(!holds(&bytes, secret), "{secret:?} is in the {place}");
        }
    }
}
