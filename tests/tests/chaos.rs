//! Real nodes in network namespaces, judged by the simulator's judge.

use plantmesh_judges::Promise;
use plantmesh_tests::chaos::{self, Fault, JUDGED, Witness};
use plantmesh_tests::{Cluster, Cut, INTERVAL, Line, Network, Node, wait_until};

const SEED: u64 = 1;

#[test]
fn the_promises_hold_under_every_kind_of_fault() {
    let episodes = Vec::from_iter(chaos::schedule(SEED).take(2 * Fault::ALL.len()));
    assert!(episodes.iter().any(|it| it.is_brief && it.fault.disables_its_target()));
    assert!(episodes.iter().any(|it| it.deploys && it.fault.disables_its_target()));

    let report = chaos::run(episodes.into_iter());

    assert_eq!(report.fired, Fault::ALL.iter().map(|fault| (*fault, 2)).collect());
    // The first round aims each of these at the active node.
    let forced = Fault::ALL.iter().filter(|fault| fault.disables_its_target()).count();
    assert!(report.takeover_gaps.len() >= forced, "{:?}", report.takeover_gaps);
    for promise in JUDGED {
        assert!(report.findings.checks.contains_key(&promise), "{promise:?} was never tested");
    }
}

/// A second mesh stands for a split brain. If a cut also stopped the stream, or the judge heard
/// nothing, the test above would pass whatever the nodes did.
#[test]
fn a_second_publisher_is_caught_even_while_the_first_is_cut_off() {
    let mut network = Network::create();
    let [a, b, rival] = ["a", "b", "rival"].map(|name| Node::new(name, &network.add_machine()));
    // Of two nodes the first is the only voter, so it goes on publishing when it is cut off.
    let cluster = Cluster::form(vec![a, b], "relaxed");
    let mut line = Line::multicast_around(cluster, network.add_machine());
    let file = line.plant_file(INTERVAL);
    line.cluster.deploy(&file);
    network.cut(&[Cut::Isolate(&line.cluster["a"])]);
    let cut_off = line.cluster["a"].listen.ip();
    line.subscriber.wait_for("the cut-off node", |message| message.sender.ip() == cut_off);

    line.cluster.nodes.extend(Cluster::form(vec![rival], "relaxed").nodes);
    let mut witness = Witness::new(&line.cluster, INTERVAL);
    witness.hear(line.subscriber.catch_up());
    assert_eq!(witness.findings.violations, []);

    line.cluster["rival"].plantmesh(&["deploy", &file]).success();
    wait_until("the judge to object", || {
        witness.hear(line.subscriber.messages());
        !witness.findings.violations.is_empty()
    });
    assert!(matches!(witness.findings.violations[0].promise, Promise::P1 | Promise::P2));
}
