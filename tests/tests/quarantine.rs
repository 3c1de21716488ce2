//! A node that comes back with less than it had, or twice, is turned away and can be replaced.

use std::fs;
use std::path::Path;

use plantmesh_tests::{Cluster, INTERVAL, Line, Machine, Node};
use serde_json::Value;

fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for file in from.read_dir().unwrap().map(Result::unwrap).filter(|file| file.path().is_file()) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

fn take_image(node: &mut Node, image: &Path) {
    node.terminate();
    copy(&node.dir, image);
    node.start();
}

/// With `relaxed`, so that a busy PC does not make the original seem to have gone.
#[test]
fn a_second_copy_and_an_old_image_are_turned_away() {
    let mut line = Line::running("relaxed");
    let (image, mut twin) =
        (line.machine.scratch.path().join("image"), Node::new("twin", &line.machine));
    take_image(&mut line.cluster["c"], &image);
    line.cluster.wait_until_whole();
    // From here c has numbers and a revision that its image knows nothing of.
    let revision = Some(line.cluster.deploy(&line.plant_file(INTERVAL * 2)).revision);
    for (command, name) in [("drain", "a"), ("drain", "b"), ("resume", "a"), ("resume", "b")] {
        line.cluster["c"].plantmesh(&[command, name]).success();
        line.cluster.active();
    }
    assert_eq!(line.cluster.active(), "c");

    copy(&image, &twin.dir);
    let listen = twin.listen.to_string();
    twin.plantmesh_with_addresses(&["config", "set"]).success();
    line.wait_for_fresh_values();
    let takeovers = line.takeovers().len();
    twin.launch();
    twin.wait_for_failure(&["quarantined", "second copy", "--replace c"]);
    twin.plantmesh(&["run"]).assert_refused(&["quarantined"]);
    for node in &line.cluster.nodes {
        node.wait_for_warning(&["second copy of node c", &listen, "Delete that data directory"]);
    }
    line.wait_for_fresh_values();
    assert_eq!(line.takeovers().len(), takeovers, "the copy disturbed the stream");

    line.cluster["c"].terminate();
    line.cluster["c"].wipe();
    copy(&image, &line.cluster["c"].dir);
    line.cluster["c"].launch();
    line.cluster["c"].wait_for_failure(&["quarantined", "old image", "--replace c"]);
    line.cluster["c"].plantmesh(&["run"]).assert_refused(&["quarantined", "--replace c"]);
    for node in line.cluster.running() {
        node.wait_for_warning(&["Node c", "quarantined", "old image", "--replace c"]);
        assert_eq!(node.status().revision, revision);
        node.wait_for_event("member-quarantined", "second copy of node c");
    }

    let c = line.cluster.take("c");
    c.wipe();
    line.cluster.add(c, &["--replace", "c"]);
    for node in &line.cluster.nodes {
        node.wait_for_status("the revision, and no warning", |status| {
            status.revision == revision && status.warnings.is_empty()
        });
    }
    line.wait_for_fresh_values();
    line.takeovers();
    line.check_contents();
}

#[test]
fn a_wiped_node_returns_only_as_a_replacement() {
    let machine = Machine::loopback();
    let nodes = ["a", "b"].map(|name| Node::new(name, &machine));
    let mut cluster = Cluster::form(nodes.into(), "standard");
    cluster.add(Node::new("c", &machine), &["--cell", "oven", "--witness"]);
    cluster.wait_until_whole();
    cluster["c"].plantmesh(&["kv", "put", "strong/recipe", "7"]).success();

    let (mut spare, token) = (Node::new("spare", &machine), cluster["a"].invite());
    let spare_address = spare.listen.to_string();
    let replace =
        |name| spare.plantmesh_with_addresses(&["join", &token, "--replace", name, "--json"]);
    replace("c").assert_refused(&["c is running"]);
    replace("z").assert_refused(&["no node named z"]);
    spare.enrol(&["join", &token, "--replace", "c"]).assert_refused(&["leave out --name"]);

    let mut c = cluster.take("c");
    c.kill();
    fs::remove_file(c.dir.join("state.redb")).unwrap();
    c.plantmesh(&["run"]).assert_refused(&["lost its state", "--replace"]);
    c.wipe();
    c.plantmesh(&["run"]).assert_refused(&["holds no node", "--replace"]);
    c.join(&token).assert_refused(&["already has a node named c", "--replace c"]);
    c.init("standard");
    c.start();
    cluster.nodes.iter().for_each(|node| node.wait_for_warning(&["wiped", "--replace c"]));
    c.kill();

    let joined: Value = replace("c").json();
    assert!(joined["node"] == "c" && joined["cell"] == "oven" && joined["witness"] == true);
    spare.start();
    cluster.nodes.push(spare);
    cluster.wait_for_voters(&["a", "b", "c"]);
    let c = cluster["spare"].status().nodes.pop().unwrap();
    assert_eq!((c.cell.as_str(), c.witness, c.address), ("oven", true, spare_address));
    assert_eq!(cluster["spare"].plantmesh(&["kv", "get", "strong/recipe"]).success().trim(), "7");
}
