//! PCs whose clock, disk or data directory is not as it should be.

use std::fs;

use plantmesh_tests::{Cluster, Line, Machine, Mounts, Node, wait_until};

#[test]
fn a_mesh_works_with_clocks_in_1970_and_2099() {
    let machine = Machine::loopback();
    let years = [("a", 1970), ("b", 2099), ("c", 1970)];
    let nodes = years.map(|(name, year)| Node::new(name, &machine.in_year(year)));
    let mut line = Line::around(Cluster::form(nodes.into(), "standard"), machine);
    line.start();

    // Each start also sets the node's clock back.
    line.cluster.nodes.iter_mut().for_each(Node::kill);
    line.cluster.nodes.iter_mut().for_each(Node::start);
    line.cluster.wait_until_whole();
    let steps = [(&["drain a", "drain c"], 2099), (&["resume a", "drain b --force"], 1970)];
    for (commands, year) in steps {
        for command in commands {
            line.cluster["a"].plantmesh(&Vec::from_iter(command.split(' '))).success();
        }
        line.subscriber.wait_for(&format!("a message of {year}"), |m| m.data_sets[0].year == year);
        assert_eq!(line.wait_for_fresh_values().data_sets[0].year, year);
    }
    line.takeovers();
    line.check_contents();
}

/// With `relaxed`, so that any change of sender is the disk's doing.
#[test]
fn a_full_disk_stops_no_stream_and_loses_nothing_acknowledged() {
    const DISK_BYTES: usize = 16 << 20;
    let mounts = Mounts::create();
    let nodes = ["a", "b", "c"].map(|name| Node::new(name, mounts.machine()));
    let disks = nodes.each_ref().map(|node| mounts.add_disk(&node.dir, DISK_BYTES));
    let mut line = Line::around(Cluster::form(nodes.into(), "relaxed"), mounts.machine().clone());
    line.start();
    let active = line.cluster.active();
    let ballast = disks.iter().find(|disk| disk.ends_with(&active)).unwrap().join("ballast");

    let value = "v".repeat(30_000);
    let put = |line: &Line, key: &str| line.cluster[&active].plantmesh(&["kv", "put", key, &value]);
    let mut acknowledged = vec!["log/before".to_owned(), "strong/before".to_owned()];
    acknowledged.iter().for_each(|key| _ = put(&line, key).success());
    let overflow = fs::write(&ballast, vec![1; DISK_BYTES]).unwrap_err();
    assert_eq!(overflow.kind(), std::io::ErrorKind::StorageFull);

    // The state file has some room of its own.
    let refusal = (0..100).find_map(|number| {
        let key = format!("log/{number}");
        let output = put(&line, &key);
        acknowledged.extend(output.status.success().then_some(key));
        (!output.status.success()).then_some(output)
    });
    refusal.expect("the disk never filled").assert_refused(&["disk"]);
    line.cluster[&active].wait_for_warning(&["cannot write to its disk", "No space left"]);
    line.wait_for_fresh_values();
    let standby = line.cluster.nodes.iter().find(|node| node.name != active).unwrap();
    let strong = "strong/during".to_owned();
    wait_until("the others to commit", || {
        standby.plantmesh(&["kv", "put", &strong, &value]).status.success()
    });
    acknowledged.push(strong);
    line.wait_for_fresh_values();

    fs::remove_file(ballast).unwrap();
    line.cluster[&active].wait_for_status("no warning", |status| status.warnings.is_empty());
    put(&line, "log/after").success();
    acknowledged.push("log/after".into());
    assert_eq!(line.takeovers(), []);

    // Alone, it has nothing but its own disk to go by.
    line.cluster.nodes.iter_mut().for_each(Node::kill);
    line.cluster[&active].start();
    assert!(line.cluster[&active].status().revision.is_some());
    let (strong, eventual): (Vec<_>, Vec<_>) =
        acknowledged.iter().partition(|key| key.starts_with("strong/"));
    let check = |line: &Line, key: &str| {
        let got = line.cluster[&active].plantmesh(&["kv", "get", key]);
        assert!(got.success().trim() == value, "{key} has changed");
    };
    eventual.iter().for_each(|key| check(&line, key));
    line.cluster.nodes.iter_mut().filter(|node| !node.is_running()).for_each(Node::start);
    line.cluster.wait_until_whole();
    strong.iter().for_each(|key| check(&line, key));
}

#[test]
fn a_newer_data_directory_is_refused_and_left_alone() {
    let node = Node::new("a", &Machine::loopback());
    node.init("standard");
    let (settings, state) = (node.dir.join("node.toml"), node.dir.join("state.redb"));
    let newer = fs::read_to_string(&settings).unwrap().replace("format = 1", "format = 2");
    fs::write(&settings, &newer).unwrap();
    let before = fs::read(&state).unwrap();
    for command in [&["run"][..], &["recover"], &["config", "set", "cell", "oven"]] {
        node.plantmesh(command).assert_refused(&["format 2", "upgrade plantmesh"]);
    }
    assert!(fs::read(state).unwrap() == before && fs::read_to_string(settings).unwrap() == newer);
}
