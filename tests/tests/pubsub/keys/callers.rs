//! Who gets keys over OPC UA, and what becomes of the keys as the plant and the mesh change.

use plantmesh_tests::{Client, Cluster, Login, Machine, Node, Port, tag_id, wait_until};
use serde_json::{Value, json};

use super::{assert_kept_secret, enter, exported, run, text, trusted_login};

const PLANT: &str = r#"
    [[source]]
    name = "press"
    endpoint = "opc.tcp://127.0.0.1:PORT"
    security = "none"
    tags = [{ name = "Count", node = "ns=2;s=Count" }]

    [[security-group]]
    name = "closed"
    "#;
const LINE: &str = r#"
    [[security-group]]
    name = "line"
    allowed-callers = ["urn:example:client:oven"]
    allowed-roles = ["scada"]
    "#;

fn keys(client: &mut Client, group: &str, token: u32, count: u32) -> Result<Value, String> {
    client.try_ask(json!(["security_keys", group, token, count]))
}

#[track_caller]
fn assert_refused(client: &mut Client, group: &str, status: &str) {
    let error = keys(client, group, 0, 1).unwrap_err();
    assert!(error.contains(status), "{error}");
}

#[track_caller]
fn wait_for_tokens(node: &Node, wanted: &[u64]) {
    wait_until("other token ids", || exported(node, "line").keys().eq(wanted));
}

#[test]
fn every_node_gives_the_same_keys_to_allowed_callers_only_and_no_token_id_comes_back() {
    let (machine, no_plc) = (Machine::loopback(), Port::reserve());
    let mut client = Client::start(&machine);
    let mut cluster = Cluster::of_three_insecure(&machine, "standard");
    let deploy = |cluster: &Cluster, more: &str| {
        let plant = PLANT.replace("PORT", &no_plc.number.to_string()) + more;
        cluster.deploy(&machine.scratch.write("plant.toml", plant));
    };
    deploy(&cluster, LINE);
    let a = &cluster["a"];
    let first = exported(a, "line");
    assert!(first.keys().eq(&[1, 2, 3]));
    a.wait_for_event("security-group-export", "line: token ids 1 to 3");

    // With its certificate alone.
    let oven = trusted_login(&machine, &mut client, a, "oven");
    for node in cluster.nodes.iter().rev() {
        enter(&mut client, node, &oven);
        let answer = keys(&mut client, "line", 0, 9).unwrap();
        assert_eq!(answer["keys"], json!(Vec::from_iter(first.values())));
        assert_eq!((&answer["first_token"], &answer["lifetime"]), (&json!(1), &json!(3.6e6)));
        assert!(text(&answer["policy"]).ends_with("#PubSub-Aes256-CTR"));
        assert!((3e6..3.6e6).contains(&answer["left"].as_f64().unwrap()));
    }
    assert_refused(&mut client, "closed", "BadUserAccessDenied");
    assert_refused(&mut client, "lime", "BadNotFound");
    let count = tag_id("press/Count");
    assert_eq!(client.read(&count).status, "BadUserAccessDenied");
    assert_eq!(client.ask::<Value>(json!(["subscribe", [count], {}]))[0], "BadUserAccessDenied");
    let objects = client.ask::<Value>(json!(["references", "i=85"])).to_string();
    assert!(objects.contains("Server") && !objects.contains("ns=2"), "{objects}");

    let id: String = client.ask(json!(["security_group", "line"]));
    let tree = client.tree("i=15443");
    let path = tree.iter().find(|(_, node)| node["NodeId"] == id).unwrap().0;
    let lifetime = text(&tree[&format!("{path}/0:KeyLifetime")]["NodeId"]);
    assert_eq!(client.read(&lifetime).value, 3.6e6);
    let error = client.try_ask::<Value>(json!(["security_group", "lime"])).unwrap_err();
    assert!(error.contains("BadNoMatch"), "{error}");
    let mut call = |object, method| client.ask::<String>(json!(["call", object, method]));
    assert_eq!(call("i=14443", "i=15215"), "BadArgumentsMissing");
    assert_eq!(
        [call("i=15443", "i=15444"), call("i=15443", "i=15447")],
        ["BadUserAccessDenied"; 2]
    );

    assert_eq!(run(a, "keys rotate line")["current_token"], 2);
    a.wait_for_event("security-group-rotate", "line");
    assert_eq!(keys(&mut client, "line", 0, 0).unwrap()["keys"], json!([first[&2]]));
    assert_eq!(keys(&mut client, "line", 99, 1).unwrap()["keys"], json!([first[&1], first[&2]]));

    // Another trusted client, which only claims the oven's URI, and then has a user.
    let hmi = trusted_login(&machine, &mut client, a, "hmi");
    let claiming = json!({"certificate": hmi.certificate, "uri": "urn:example:client:oven"});
    client.ask::<()>(json!(["connect", a.endpoint(), claiming]));
    assert_refused(&mut client, "line", "BadUserAccessDenied");
    a.plantmesh_with_input(&["user", "add", "anna", "--role", "scada"], "first").success();
    a.plantmesh_with_input(&["user", "passwd", "anna"], "second").success();
    enter(&mut client, a, &Login { user: Some(("anna".into(), "second".into())), ..hmi });
    assert_eq!(keys(&mut client, "line", 0, 0).unwrap()["first_token"], 2);
    assert_ne!(client.read(&count).status, "BadUserAccessDenied");
    a.plantmesh(&["user", "roles", "anna", "no/role"]).assert_refused(&["role", "letters"]);
    run(a, "user roles anna viewer");
    assert_eq!(run(a, "user list")[0]["roles"], json!(["viewer"]));
    assert_refused(&mut client, "line", "BadUserAccessDenied");
    client.subscribe(&[&count], json!({}));
    let error = client.try_ask::<()>(json!(["drop_user"])).unwrap_err();
    assert!(error.contains("BadUserAccessDenied"), "{error}");
    enter(&mut client, a, &Login::default());
    assert_refused(&mut client, "line", "BadSecurityModeInsufficient");

    assert_eq!(run(&cluster["b"], "keys invalidate line")["current_token"], 5);
    a.plantmesh(&["keys", "invalidate", "lime"]).assert_refused(&["no security group"]);
    deploy(&cluster, &format!("{LINE}policy = \"aes128-ctr\""));
    wait_for_tokens(a, &[8, 9, 10]);
    deploy(&cluster, "");
    wait_until("the group to go", || run(a, "keys groups").as_array().unwrap().len() == 1);
    wait_until("its object to go", || client.read(&lifetime).status == "BadNodeIdUnknown");
    deploy(&cluster, LINE);
    wait_for_tokens(a, &[11, 12, 13]);
    run(a, "remove c");
    wait_for_tokens(a, &[14, 15, 16]);
    wait_for_tokens(&cluster["b"], &[14, 15, 16]);
    let last = exported(a, "line");
    for name in ["a", "b"] {
        assert_kept_secret(&cluster[name], first.values().chain(last.values()));
    }
    a.wait_for_event("keys-refused", "urn:example:client:hmi");
    a.wait_for_event("security-group-invalidate", "line: a node was removed");

    let voter = cluster["a"].status().quorum.voters.remove(0);
    let learner = if voter == "a" { "b" } else { "a" };
    cluster[&voter].kill();
    cluster[learner].kill();
    let alone = &mut cluster[learner];
    alone.start();
    assert_eq!(exported(alone, "line"), last);
    alone.terminate();
    alone.plantmesh(&["recover"]).success();
    alone.start();
    let recovered = exported(alone, "line");
    assert!(recovered.iter().all(|(token, key)| *token > 1 << 24 && last[&14] != *key));

    let backup = machine.scratch.path().join("backup").display().to_string();
    let passphrase = text(&run(alone, &format!("backup {backup}"))["passphrase"]);
    let passphrase = machine.scratch.write("passphrase", passphrase);
    let mut restored = Node::new("x", &machine);
    restored.enrol(&["restore", &backup, "--passphrase-file", &passphrase]).success();
    restored.start();
    let highest = recovered.keys().next_back().unwrap();
    let is_new =
        |(token, key)| token > highest + (1 << 24) && recovered.values().all(|it| *it != key);
    assert!(exported(&restored, "line").into_iter().all(is_new));
}
