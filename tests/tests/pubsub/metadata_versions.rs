//! The metadata versions on the wire come from the deployment.

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, SystemTime};

use plantmesh_core::plant::compose;
use plantmesh_core::report::{DeploymentReport, Outcome};
use plantmesh_pubsub::uadp::NetworkMessage;
use plantmesh_tests::{Api, Cluster, Machine, Node, Port, wait_for};

const YEAR_2000: Duration = Duration::from_secs(946_684_800);

/// Major and minor.
type Version = (u32, u32);

struct Heard {
    sender: SocketAddr,
    version: Version,
    field_count: usize,
}

struct Listener {
    socket: UdpSocket,
    /// Nothing listens there, so every field is Bad, which does not matter here.
    plc: Port,
}

impl Listener {
    /// One data set, sent by the active node as `line` and by each node under its own name.
    fn plant(&self, tags: &str) -> String {
        let url = format!("url = 'opc.udp://{}'", self.socket.local_addr().unwrap());
        let writer = format!("writer = [{{ name = 'w', id = 1, tags = [{tags}] }}]");
        let group = format!("group = [{{ name = 'g', id = 1, interval = '20ms', {writer} }}]");
        format!(
            "[[source]]\nname = 's'\nendpoint = 'opc.tcp://127.0.0.1:{}'\nsecurity = 'none'\n\
             tags = [{{ name = 'a', node = 'i=1' }}, {{ name = 'b', node = 'i=2' }}]\n\
             [[publisher]]\nname = 'line'\npublisher-id = 'line'\n{url}\n{group}\n\
             [[publisher]]\nname = 'own'\npublisher-id = '{{node}}'\nredundancy = 'none'\n{url}\n{group}\n",
            self.plc.number
        )
    }

    fn receive(&self) -> impl Iterator<Item = (String, Heard)> {
        let mut buffer = [0; 2048];
        let datagrams = std::iter::from_fn(move || {
            let (size, sender) = self.socket.recv_from(&mut buffer).ok()?;
            Some((NetworkMessage::decode(&buffer[..size]), sender))
        });
        datagrams.filter_map(|(message, sender)| {
            let message = message.ok()?;
            let set = message.data_sets.first()?;
            let version = (set.header.major_version.unwrap(), set.header.minor_version.unwrap());
            let heard = Heard { sender, version, field_count: set.fields.len() };
            Some((message.header.publisher_id?.to_string(), heard))
        })
    }

    /// Waits until all these publishers send the same version, in messages that `accept` likes.
    #[track_caller]
    fn agreed(&self, publishers: &[&str], accept: impl Fn(&Heard) -> bool) -> Heard {
        self.receive().for_each(drop);
        let mut last = BTreeMap::new();
        wait_for(&format!("{publishers:?} to agree"), || {
            last.extend(self.receive());
            let version = last.get(publishers[0])?.version;
            let agrees = |id: &&str| last.get(*id).is_some_and(|it| it.version == version && accept(it));
            publishers.iter().all(agrees).then(|| last.remove(publishers[0]))?
        })
    }
}

/// Does not wait for the outcome.
fn begin(node: &Node, text: &str) {
    let artifact = compose(text, |_| unreachable!("it names no tags file")).unwrap();
    assert_eq!(Api::of(node).ask("POST", "/api/deployments", artifact.bytes()).status, 200);
}

#[test]
fn all_nodes_send_one_version_which_changes_only_with_the_data_set() {
    const ALL: &[&str] = &["line", "a", "b", "c"];
    let machine = Machine::loopback();
    let nodes = [("a", &machine), ("b", &machine.in_year(1971)), ("c", &machine)];
    let nodes = nodes.map(|(name, machine)| Node::new(name, machine));
    let mut cluster = Cluster::form(nodes.into(), "standard");
    let wire = Listener { socket: UdpSocket::bind("127.0.0.1:0").unwrap(), plc: Port::reserve() };
    wire.socket.set_nonblocking(true).unwrap();
    let write = |text: &str| machine.scratch.write("plant.toml", text);
    let with_fields = |count| wire.agreed(ALL, |heard| heard.field_count == count).version;
    let (one, two) = (wire.plant("'s/a'"), wire.plant("'s/a', 's/b'"));

    cluster.deploy(&write(&one));
    let first = with_fields(1);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap() - YEAR_2000;
    assert!(first.0 == first.1 && now.as_secs().abs_diff(first.0.into()) < 120, "{first:?}");

    // Neither a takeover nor a restart changes it.
    let (active, sender) = (cluster.active(), wire.agreed(&["line"], |_| true).sender);
    cluster[&active].kill();
    assert_eq!(wire.agreed(&["line"], |heard| heard.sender != sender).version, first);
    cluster[&active].start();
    assert_eq!(with_fields(1), first);

    // Nor does a refused data set, or more other changes than are kept.
    cluster.wait_until_whole();
    let refused = write(&two.replace("url", "interface = 'absent0'\nurl"));
    let report: DeploymentReport = cluster["a"].plantmesh(&["deploy", &refused, "--json"]).json();
    assert_eq!(report.outcome, Outcome::PartiallyFailed);
    (21..=42).for_each(|ms| begin(&cluster["a"], &one.replace("20ms", &format!("{ms}ms"))));
    cluster.deploy(&write(&one));
    assert_eq!(with_fields(1), first);

    // Node b's clock is decades behind.
    let on_b = |arguments: &[&str]| cluster["b"].plantmesh(arguments).success().len();
    on_b(&["deploy", &write(&two)]);
    let appended = with_fields(2);
    assert!(appended.0 == first.0 && appended.1 > first.1, "{first:?} {appended:?}");
    on_b(&["rollback"]);
    let undone = with_fields(1);
    assert!(undone.0 == undone.1 && undone.0 > appended.1, "{appended:?} {undone:?}");
    on_b(&["deploy", &write("source = []")]);
    on_b(&["rollback"]);
    let back = wire.agreed(ALL, |heard| heard.version > undone).version;

    // Two nodes deploy one file, each while it is alone. The loser takes the winner's version.
    cluster.nodes.iter_mut().for_each(Node::kill);
    let rivals = ["a", "b"].map(|name| {
        cluster[name].start();
        assert_eq!(wire.agreed(&[name], |_| true).version, back);
        begin(&cluster[name], &two);
        let version = wire.agreed(&[name], |heard| heard.field_count == 2).version;
        cluster[name].kill();
        version
    });
    assert_ne!(rivals[0], rivals[1]);
    cluster.nodes.iter_mut().for_each(Node::start);
    cluster.wait_for_voters(&["a", "b", "c"]);
    cluster.add(Node::new("d", &machine), &[]);
    let settled = wire.agreed(&[ALL, &["d"]].concat(), |heard| heard.field_count == 2).version;
    assert!(rivals.contains(&settled), "{rivals:?} {settled:?}");
}
