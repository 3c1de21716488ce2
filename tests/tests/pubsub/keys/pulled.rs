//! Keys from an outside service.

use std::collections::BTreeMap;
use std::time::Instant;

use plantmesh_tests::{Client, Cluster, Machine, Node, Port, tag_id, wait_until};
use serde_json::Value;

use super::{assert_kept_secret, exported, run};

fn plant(service: &str, own_server: &str, port: u16, groups: &[&str]) -> String {
    let groups = groups.iter().map(|name| {
        format!(
            r#"
            [[security-group]]
            name = "{name}"
            future-keys = 1
            key-service = "{service}"
            user = "gateway"
            password-secret = "sks"
            "#
        )
    });
    let streams = format!(
        r#"
        [[source]]
        name = "own"
        endpoint = "{own_server}"
        security = "none"
        tags = [{{ name = "Support", node = "i=3709" }}]

        [[publisher]]
        name = "live"
        url = "opc.udp://127.0.0.1:{port}"
        publisher-id = 7
        security-group = "line"

        [[publisher.group]]
        name = "fast"
        id = 1
        interval = "50ms"
        writer = [{{ name = "own", id = 1, tags = ["own/Support"] }}]

        [[subscriber]]
        name = "back"
        url = "opc.udp://127.0.0.1:{port}"
        security-group = "line"

        [[subscriber.group]]
        name = "all"
        keep-alive = "200ms"
        reader = [{{ name = "echo", publisher-id = 7, writer-id = 1, fields = ["Support"] }}]
        "#
    );
    groups.chain([streams]).collect()
}

#[test]
fn a_publisher_and_a_subscriber_use_pulled_keys_until_the_service_is_gone() {
    let (machine, ports) = (Machine::loopback(), [Port::reserve(), Port::reserve()]);
    let url = format!("opc.tcp://127.0.0.1:{}", ports[0].number);
    let folder = machine.scratch.path().to_str().unwrap();
    let mut service = machine.start_peer("key_service.py", &[&url, folder, "hunter2"]);
    let mut cluster = Cluster::form(vec![Node::new("a", &machine).insecure()], "standard");
    cluster.add(Node::new("w", &machine), &["--witness"]);
    let (a, witness) = (&cluster["a"], &cluster["w"]);
    let mut client = Client::connected(&machine, &a.endpoint());
    a.plantmesh_with_input(&["secret", "set", "sks"], "hunter2").success();
    wait_until("the service to listen", || {
        service.assert_running();
        service.next_line().is_some()
    });
    let deploy = |groups: &[&str]| {
        let plant = plant(&url, &a.endpoint(), ports[1].number, groups);
        cluster.deploy(&machine.scratch.write("plant.toml", plant));
    };

    let started = Instant::now();
    deploy(&["line", "weak", "long", "none"]);
    a.wait_for_warning(&["Security group line has no valid key", "trust accept"]);
    wait_until("the service's certificate", || run(a, "trust list").to_string().contains("line"));
    run(a, "trust accept line");
    a.wait_for_warning(&["Security group weak", "Aes128", "policy"]);
    a.wait_for_warning(&["Security group long", "76 bytes"]);
    a.wait_for_warning(&["has no security group none"]);
    deploy(&["line"]);
    a.plantmesh(&["keys", "invalidate", "line"]).assert_refused(&["come from", &url]);

    let echo = tag_id("echo/Support");
    let first_token = *exported(a, "line").keys().next_back().unwrap();
    let token = || run(a, "keys groups")[0]["current_token"].as_u64();
    wait_until("a key of a later pull", || token() > Some(first_token));
    wait_until("the value", || {
        let reading = client.read(&echo);
        reading.status == "Good" && reading.value == 3
    });
    let held = exported(witness, "line");
    let answers = std::iter::from_fn(|| service.next_line());
    let answers: Vec<BTreeMap<u64, String>> =
        answers.map(|line| serde_json::from_str(&line).unwrap()).collect();
    assert!(answers.len() as f64 <= started.elapsed().as_secs_f64() * 2.0);
    let given = BTreeMap::from_iter(answers.into_iter().flatten());
    assert!(held.iter().all(|(token, key)| given[token] == *key));
    assert_kept_secret(witness, given.values());

    drop(service);
    a.wait_for_warning(&["Security group line has no valid key", "cannot reach"]);
    a.wait_for_status("the publisher to stop", |status| {
        status.streams[0].active.is_none() && status.streams[0].reason.contains("key")
    });
    wait_until("the value to go bad", || client.read(&echo).status.starts_with("Bad"));
    let findings = a.plantmesh(&["doctor", "--json"]).json::<Value>()["findings"].take();
    let finding = findings.as_array().unwrap().iter().find(|it| it["check"] == "keys").unwrap();
    assert!(finding["severity"] == "broken" && finding.to_string().contains(&url), "{finding}");
}
