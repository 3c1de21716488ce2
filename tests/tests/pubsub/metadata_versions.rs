//! The metadata versions on the wire come from the deployment.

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
    fn plant(&self, tags: &str) -> String {
        format!(
            "[[source]]\nname = 's'\nendpoint = 'opc.tcp://127.0.0.1:{}'\nsecurity = 'none'\n\
             tags = [{{ name = 'a', node = 'i=1' }}, {{ name = 'b', node = 'i=2' }}]\n\
             [[publisher]]\nname = 'line'\npublisher-id = 1\nurl = 'opc.udp://{}'\n\
             [[publisher.group]]\nname = 'g'\nid = 1\ninterval = '20ms'\n\
             writer = [{{ name = 'w', id = 1, tags = [{tags}] }}]\n",
            self.plc.number,
            self.socket.local_addr().unwrap()
        )
    }

    fn receive(&self) -> impl Iterator<Item = Heard> {
        let mut buffer = [0; 2048];
        let datagrams = std::iter::from_fn(move || {
            let (size, sender) = self.socket.recv_from(&mut buffer).ok()?;
            Some((NetworkMessage::decode(&buffer[..size]), sender))
        });
        datagrams.filter_map(|(message, sender)| {
            let set = message.ok()?.data_sets.pop()?;
            let version = (set.header.major_version.unwrap(), set.header.minor_version.unwrap());
            Some(Heard { sender, version, field_count: set.fields.len() })
        })
    }

    /// The first data set from now on that `accept` likes.
    #[track_caller]
    fn next(&self, accept: impl Fn(&Heard) -> bool) -> Heard {
        self.receive().for_each(drop);
        wait_for("a data set", || self.receive().find(&accept))
    }

    /// What each node sends, as one after the other is made active.
    fn version_of_each(&self, cluster: &Cluster) -> Vec<Version> {
        let (mut heard, mut drained) = (vec![self.next(|_| true)], Vec::new());
        while heard.len() < cluster.nodes.len() {
            let active = wait_for("a successor", || {
                Some(cluster.active()).filter(|it| !drained.contains(it))
            });
            cluster[&active].plantmesh(&["drain", &active]).success();
            heard.push(self.next(|new| heard.iter().all(|old| old.sender != new.sender)));
            drained.push(active);
        }
        drained.iter().for_each(|name| _ = cluster[name].plantmesh(&["resume", name]).success());
        heard.iter().map(|heard| heard.version).collect()
    }
}

/// Gives the revision, and does not wait for the outcome.
fn begin(node: &Node, text: &str) -> String {
    let artifact = compose(text, |_| unreachable!("it names no tags file")).unwrap();
    assert_eq!(Api::of(node).ask("POST", "/api/deployments", artifact.bytes()).status, 200);
    artifact.revision().to_owned()
}

/// Field case 11.
#[test]
fn all_nodes_send_one_version_which_changes_only_with_the_data_set() {
    let machine = Machine::loopback();
    let nodes = [("a", &machine), ("b", &machine.in_year(1971)), ("c", &machine)];
    let nodes = nodes.map(|(name, machine)| Node::new(name, machine));
    let mut cluster = Cluster::form(nodes.into(), "standard");
    let wire = Listener { socket: UdpSocket::bind("127.0.0.1:0").unwrap(), plc: Port::reserve() };
    wire.socket.set_nonblocking(true).unwrap();
    let write = |text: &str| machine.scratch.write("plant.toml", text);
    let with_fields = |count| wire.next(|heard| heard.field_count == count).version;
    let (one, two) = (wire.plant("'s/a'"), wire.plant("'s/a', 's/b'"));

    cluster.deploy(&write(&one));
    let first = with_fields(1);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap() - YEAR_2000;
    assert!(first.0 == first.1 && now.as_secs().abs_diff(first.0.into()) < 120, "{first:?}");

    // Neither a takeover nor a restart changes it.
    let (active, sender) = (cluster.active(), wire.next(|_| true).sender);
    cluster[&active].kill();
    assert_eq!(wire.next(|heard| heard.sender != sender).version, first);
    cluster[&active].start();
    cluster.wait_for_voters(&["a", "b", "c"]);
    assert_eq!(wire.version_of_each(&cluster), [first; 3]);

    // Nor does a refused data set, or more other changes than are kept.
    let refused = write(&two.replace("url", "interface = 'absent0'\nurl"));
    let report: DeploymentReport = cluster["a"].plantmesh(&["deploy", &refused, "--json"]).json();
    assert_eq!(report.outcome, Outcome::PartiallyFailed);
    (21..=42).for_each(|ms| _ = begin(&cluster["a"], &one.replace("20ms", &format!("{ms}ms"))));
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
    let back = with_fields(1);
    assert!(back.0 > undone.0, "{undone:?} {back:?}");

    // Two nodes deploy one file, each while it is alone. The loser takes the winner's version.
    cluster.nodes.iter_mut().for_each(Node::kill);
    for name in ["a", "b"] {
        cluster[name].start();
        let revision = begin(&cluster[name], &two);
        cluster[name].wait_for_status("it to run", |it| it.revision.as_ref() == Some(&revision));
        cluster[name].kill();
    }
    cluster.nodes.iter_mut().for_each(Node::start);
    cluster.wait_for_voters(&["a", "b", "c"]);
    cluster.add(Node::new("d", &machine), &[]);
    let [winner, loser] = wait_for("the winner to be sealed", || {
        let all: Vec<DeploymentReport> = cluster["d"].plantmesh(&["deployments", "--json"]).json();
        let newest = all.first_chunk()?.clone();
        let is_settled = |[a, b]: &[DeploymentReport; 2]| {
            a.revision == b.revision && a.outcome == Outcome::Sealed
        };
        Some(newest).filter(is_settled)
    });
    assert_eq!(winner.id.split('-').next(), loser.id.split('-').next(), "they were not concurrent");
    cluster["d"].wait_for_status("it to run", |it| it.revision.as_ref() == Some(&winner.revision));
    let settled = with_fields(2);
    assert!(settled.0 == back.0 && settled.1 > back.1, "{back:?} {settled:?}");
    assert_eq!(wire.version_of_each(&cluster), [settled; 4]);
}
