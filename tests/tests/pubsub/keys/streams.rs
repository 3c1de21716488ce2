//! Secured streams, as an independent decoder reads them with keys from our service.

use std::collections::{BTreeMap, BTreeSet};

use plantmesh_tests::{Client, Cluster, Machine, Plc, Port, Process, wait_until};
use serde::Deserialize;

use super::{assert_kept_secret, enter, run, trusted_login};

/// Of the PublisherIds 1 to 4.
const STREAMS: [(&str, &str); 4] = [
    ("aes128-ctr", "sign"),
    ("aes128-ctr", "sign-and-encrypt"),
    ("aes256-ctr", "sign"),
    ("aes256-ctr", "sign-and-encrypt"),
];

#[derive(Debug, Deserialize)]
struct Message {
    publisher: usize,
    is_encrypted: bool,
    token: u32,
    key: String,
    nonce: String,
    count: Option<i64>,
}

struct Decoder {
    process: Process,
    messages: Vec<Message>,
}

impl Decoder {
    /// For each stream, a message with the PLC's count for which `accept` holds.
    #[track_caller]
    fn wait_for_all(&mut self, what: &str, accept: impl Fn(&Message) -> bool) {
        let start = self.messages.len();
        wait_until(what, || {
            self.process.assert_running();
            let lines = std::iter::from_fn(|| self.process.next_line());
            self.messages.extend(lines.map(|line| serde_json::from_str::<Message>(&line).unwrap()));
            let fitting =
                self.messages[start..].iter().filter(|it| it.count.is_some() && accept(it));
            BTreeSet::from_iter(fitting.map(|it| it.publisher)).len() == STREAMS.len()
        });
    }

    fn highest_tokens(&self) -> BTreeMap<usize, u32> {
        self.messages.iter().map(|it| (it.publisher, it.token)).collect()
    }
}

fn plant(plc: &Plc, port: u16) -> String {
    let groups = ["aes128-ctr", "aes256-ctr"].map(|policy| {
        format!(
            r#"
            [[security-group]]
            name = "{policy}"
            policy = "{policy}"
            key-lifetime = "2s"
            future-keys = 60
            allowed-callers = ["urn:example:client:oven"]
            "#
        )
    });
    let publishers = (1..).zip(STREAMS).map(|(id, (group, mode))| {
        format!(
            r#"
            [[publisher]]
            name = "p{id}"
            url = "opc.udp://127.0.0.1:{port}"
            publisher-id = {id}
            lease = "instance"
            security-group = "{group}"
            security-mode = "{mode}"

            [[publisher.group]]
            name = "fast"
            id = 1
            interval = "50ms"
            writer = [{{ name = "count", id = 1, tags = ["press/Count"] }}]
            "#
        )
    });
    let source = format!(
        r#"
        [[source]]
        name = "press"
        endpoint = "{}"
        security = "none"
        tags = [{{ name = "Count", node = "nsu=urn:example:press;s=Count" }}]
        "#,
        plc.endpoint
    );
    [source].into_iter().chain(groups).chain(publishers).collect()
}

#[test]
fn both_policies_and_modes_are_read_through_rotation_invalidation_and_a_takeover() {
    let (machine, port) = (Machine::loopback(), Port::reserve());
    let (mut client, mut plc) = (Client::start(&machine), Plc::start(&machine));
    let mut cluster = Cluster::of_three(&machine, "standard");
    cluster.deploy(&machine.scratch.write("plant.toml", plant(&plc, port.number)));
    let active = cluster.active();
    let other = cluster.nodes.iter().find(|node| node.name != active).unwrap();
    let login = trusted_login(&machine, &mut client, other, "oven");
    enter(&mut client, other, &login);
    let (port_number, url) = (port.number.to_string(), other.endpoint());
    let arguments = [&*port_number, &url, login.certificate.as_ref().unwrap().to_str().unwrap()];
    let arguments = [&arguments[..], &STREAMS.map(|(group, _)| group)].concat();
    let mut process = machine.start_peer("secured_subscriber.py", &arguments);
    wait_until("the decoder to listen", || {
        process.assert_running();
        process.next_line().is_some()
    });
    let mut decoder = Decoder { process, messages: Vec::new() };

    decoder.wait_for_all("the first messages", |_| true);
    let before = decoder.highest_tokens();
    decoder.wait_for_all("a rotation", |it| it.token > before[&it.publisher]);
    let token = |group| run(other, &format!("keys invalidate {group}"))["current_token"].as_u64();
    let fresh = BTreeMap::from(["aes128-ctr", "aes256-ctr"].map(|it| (it, token(it).unwrap())));
    assert!(fresh.values().all(|token| *token > 60));
    let is_fresh = |it: &Message| u64::from(it.token) >= fresh[STREAMS[it.publisher - 1].0];
    decoder.wait_for_all("the keys after an invalidation", is_fresh);

    let lease = |cluster: &Cluster| {
        let status = cluster.any().status();
        status.leases.into_iter().find(|lease| lease.key == status.streams[0].lease).unwrap()
    };
    let held = lease(&cluster);
    cluster[&held.holder].kill();
    let count = plc.count();
    decoder.wait_for_all("a takeover", |it| it.count > Some(count));
    wait_until("the successor's lease", || lease(&cluster).token > held.token);
    let before = decoder.highest_tokens();
    decoder.wait_for_all("a rotation among the survivors", |it| it.token > before[&it.publisher]);

    let mut nonces = BTreeSet::new();
    for message in &decoder.messages {
        let (policy, mode) = STREAMS[message.publisher - 1];
        assert_eq!(message.is_encrypted, mode == "sign-and-encrypt");
        assert_eq!(message.key.len() / 2, if policy == "aes128-ctr" { 52 } else { 68 });
        assert!(message.count.is_none_or(|count| plc.has_counted(count)), "{message:?}");
        assert!(nonces.insert((&message.key, &message.nonce)), "a nonce repeats in {message:?}");
    }
    assert_kept_secret(cluster.any(), BTreeSet::from_iter(nonces.iter().map(|(key, _)| *key)));
}
