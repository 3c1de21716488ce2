//! Types the commands of docs/first-hour.md into shells on three PCs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use plantmesh_core::report::Status;
use plantmesh_tests::{
    Machine, Message, Network, Process, Subscriber, binary, repository, stream, wait_for,
    wait_until,
};

const TAGS: u64 = 5000;

/// Each with the name of its PC, which a comment above it gives.
fn commands() -> Vec<(String, String)> {
    let page = fs::read_to_string(repository().join("docs/first-hour.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let (mut pc, mut commands) = (None, Vec::new());
    for line in blocks.flat_map(str::lines).filter(|line| !line.is_empty()) {
        if let Some(comment) = line.strip_prefix("# On PC ") {
            pc = comment.get(..1);
        } else {
            assert!(line.starts_with("plantmesh ") && !line.contains(['&', ';', '|', '$', '`']));
            commands.push((pc.unwrap().to_owned(), line.to_owned()));
        }
    }
    commands
}

/// In a home directory of that PC's own.
fn shell(name: &str, machine: &Machine, line: &str) -> Process {
    let (home, binary) = (machine.scratch.path().join(name), binary());
    fs::create_dir_all(&home).unwrap();
    let script = format!(r#"cd "$1" && export HOME="$1" PATH="$2:$PATH" && exec {line}"#);
    let [home, folder] = [&home, binary.parent().unwrap()].map(|path| path.to_str().unwrap());
    machine.start(name, "/bin/sh".as_ref(), &["-c", &script, "sh", home, folder])
}

/// Waits for a message of each group, sent by none of `dead`, that together hold every tag's value.
fn wait_for_all_tags(subscriber: &mut Subscriber, dead: Option<SocketAddr>) -> Vec<Message> {
    let mut seen = subscriber.catch_up().len();
    let mut latest = BTreeMap::new();
    wait_for("every tag at the subscriber", || {
        let fresh = &subscriber.messages()[seen..];
        seen += fresh.len();
        let alive = fresh.iter().filter(|m| dead.is_none_or(|dead| m.sender.ip() != dead.ip()));
        latest.extend(alive.map(|message| (message.group_id, message.clone())));
        let fields = latest.values().flat_map(Message::fields).filter(|f| f.data_type == "Double");
        let values = BTreeSet::from_iter(fields.map(|field| field.value.as_f64().unwrap() as u64));
        values.into_iter().eq(0..TAGS).then(|| latest.values().cloned().collect())
    })
}

#[test]
fn under_ten_commands_lead_from_5000_tags_to_a_stream_that_outlives_its_node() {
    let commands = commands();
    assert!(commands.len() < 10, "{commands:#?}");

    let mut network = Network::create();
    let pcs = BTreeMap::from(["a", "b", "c"].map(|name| (name, network.add_machine())));
    let (plc_machine, receiver) = (network.add_machine(), network.add_machine());
    let endpoint = format!("opc.tcp://{}:4840", plc_machine.ip);
    let mut plc = plc_machine.start_peer("large_plc.py", &[&endpoint, &TAGS.to_string()]);
    let mut subscriber = Subscriber::start(&receiver);
    let status = |name| shell(name, &pcs[name], "plantmesh status --json").finish();

    let (mut nodes, mut tokens) = (BTreeMap::new(), Vec::<String>::new());
    let mut is_plc_up = false;
    for (name, line) in &commands {
        let mut line = line.replace("opc.tcp://192.168.0.10:4840", &endpoint);
        line = line.replace("192.168.0.20:4840", &subscriber.address.to_string());
        for (token, number) in tokens.iter().zip(1..) {
            line = line.replace(&format!("TOKEN{number}"), token);
        }
        let machine = &pcs[name.as_str()];
        if line.contains(&endpoint) {
            wait_until("the PLC to listen", || {
                plc.assert_running();
                is_plc_up |= plc.next_line().is_some();
                is_plc_up
            });
        }
        if line.contains("--run") {
            let node = nodes.entry(machine.ip).or_insert(shell(name, machine, &line));
            wait_until("the node to run", || {
                node.assert_running();
                node.log().contains("the node is running")
            });
        } else if line.contains("doctor") {
            // The page says to give the nodes a moment.
            wait_until("a clean bill of health", || {
                let output = shell(name, machine, &line).finish();
                let has = |words| output.stdout.contains(words);
                output.status.success()
                    && has("gives all 5000 tags on nodes a, b and c")
                    && has("voters are nodes a, b and c")
            });
        } else {
            let output = shell(name, machine, &line).finish();
            let printed = output.success().lines().map(str::to_owned);
            tokens.extend(printed.filter(|_| line.contains("invite")));
        }
    }
    assert_eq!((nodes.len(), tokens.len()), (3, 2));
    let again = format!("plantmesh join {} --name d --listen {}:7400", tokens[0], receiver.ip);
    shell("d", &receiver, &again).finish().assert_refused(&["invitation"]);

    let active = wait_for_all_tags(&mut subscriber, None)[0].sender;
    drop(nodes.remove(&active.ip()).unwrap());
    wait_for_all_tags(&mut subscriber, Some(active));
    let group = subscriber.messages().iter().filter(|message| message.group_id == 1).cloned();
    let takeovers = stream::judge(&Vec::from_iter(group), Duration::from_secs(1)).unwrap();
    assert!(!takeovers.is_empty());
    let (survivor, _) = pcs.iter().find(|(_, machine)| machine.ip != active.ip()).unwrap();
    assert_eq!(status(*survivor).json::<Status>().streams.len(), 5);
}
