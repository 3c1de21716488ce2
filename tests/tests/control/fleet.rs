//! Service levels, each cell's primary, the event stream and `status --watch`.

use std::fs;
use std::io::{BufRead, BufReader};

use plantmesh_core::events::{Event, Redundancy};
use plantmesh_core::publishing::Activity;
use plantmesh_core::report::{NodeState, NodeStatus, Outcome, Progress, SourceState, Status};
use plantmesh_tests::{
    Api, Cluster, Cut, INTERVAL, Line, Machine, Network, Node, Port, Process, binary, wait_for,
    wait_until,
};

fn row<'a>(status: &'a Status, name: &str) -> &'a NodeStatus {
    status.nodes.iter().find(|node| node.name == name).unwrap()
}

/// Waits until every running node shows these levels, and checks who holds the primaries' leases.
#[track_caller]
fn wait_for_levels(cluster: &Cluster, levels: &[(&str, u8)]) {
    for node in cluster.running() {
        node.wait_for_status(&format!("the levels {levels:?}"), |status| {
            let primaries = status.nodes.iter().filter(|node| node.primary);
            let expected = primaries.map(|it| (format!("lease/primary/{}", it.cell), &it.name));
            let leases = status.leases.iter().filter(|it| !it.key.starts_with("lease/pubsub/"));
            let mut expected = Vec::from_iter(expected);
            expected.sort();
            levels.iter().all(|(name, level)| row(status, name).service_level == *level)
                && leases.map(|lease| (lease.key.clone(), &lease.holder)).eq(expected)
        });
    }
}

/// The running node that says itself that it is the primary.
#[track_caller]
fn primary(cluster: &Cluster) -> String {
    let is_primary = |node: &&Node| row(&node.status(), &node.name).primary;
    wait_for("a primary", || cluster.running().find(is_primary)).name.clone()
}

/// With `relaxed`, so that a busy PC moves no lease.
#[test]
fn only_a_healthy_data_node_is_primary_and_there_is_no_failback() {
    let mut network = Network::create();
    let nodes = ["a", "b"].map(|name| Node::new(name, &network.add_machine())).into();
    let mut line = Line::around(Cluster::form(nodes, "relaxed"), network.add_machine());
    line.cluster.add(Node::new("w", &network.add_machine()), &["--witness"]);
    wait_for_levels(&line.cluster, &[("a", 1), ("b", 1), ("w", 1)]);

    let file = line.plant_file(INTERVAL);
    let cluster = &mut line.cluster;
    cluster.deploy(&file);
    let (first, second) = if primary(cluster) == "a" { ("a", "b") } else { ("b", "a") };
    wait_for_levels(cluster, &[(first, 250), (second, 240), ("w", 240)]);
    assert!(cluster["w"].plantmesh(&["status"]).success().contains("250 (primary)"));

    cluster["w"].plantmesh(&["drain", first]).success();
    wait_for_levels(cluster, &[(first, 0), (second, 250)]);
    cluster["w"].plantmesh(&["drain", second, "--force"]).success();
    wait_for_levels(cluster, &[(first, 0), (second, 0), ("w", 240)]);
    cluster["w"].plantmesh(&["resume", second]).success();
    wait_for_levels(cluster, &[(second, 250)]);
    cluster["w"].plantmesh(&["resume", first]).success();
    wait_for_levels(cluster, &[(first, 240), (second, 250)]);

    network.cut(&[Cut::Unplug(&cluster[second], &line.machine)]);
    wait_for_levels(cluster, &[(first, 250), (second, 2)]);
    network.heal();
    wait_for_levels(cluster, &[(first, 250), (second, 240)]);

    cluster.wait_for_voters(&["a", "b", "w"]);
    cluster[first].plantmesh(&["config", "set", "cell", "paint"]).success();
    cluster[first].terminate();
    assert!(cluster["w"].status().leases.iter().all(|lease| lease.holder != first));

    // It misses a revision that it then cannot apply. The namespaces have no way to a name server.
    cluster["w"].plantmesh(&["drain", first]).success();
    let unusable = r#"
        [[source]]
        name = "oven"
        cell = "paint"
        endpoint = "opc.tcp://127.0.0.1:4840"
        security = "none"
        tags = [{ name = "Heat", node = "nsu=urn:example:oven;s=Heat" }]

        [[publisher]]
        name = "paint"
        cell = "paint"
        url = "opc.udp://nowhere.invalid:4840"
        publisher-id = 7

        [[publisher.group]]
        name = "slow"
        id = 1
        interval = "1s"
        writer = [{ name = "heat", id = 1, tags = ["oven/Heat"] }]
    "#;
    cluster.deploy(
        &line.machine.scratch.write("bad.toml", fs::read_to_string(&file).unwrap() + unusable),
    );
    cluster[first].start();
    cluster["w"].plantmesh(&["resume", first]).success();
    wait_for_levels(cluster, &[(first, 150), (second, 250)]);
    cluster.deploy(&file);
    wait_for_levels(cluster, &[(first, 250), (second, 250)]);
}

/// A `status --watch --json`.
struct Watcher(Process);

impl Watcher {
    /// Passes over other events, and checks that none of them shows two nodes in one role.
    #[track_caller]
    fn wait_for<T>(&mut self, what: &str, mut find: impl FnMut(Event) -> Option<T>) -> T {
        wait_for(what, || {
            std::iter::from_fn(|| self.0.next_line()).find_map(|line| {
                let event = serde_json::from_str(&line).unwrap();
                if let Event::Redundancy(state) = &event {
                    let primaries = state.nodes.iter().filter(|node| node.service_level == 250);
                    assert!(primaries.count() <= 1 && actives(state).len() <= 1, "{state:?}");
                }
                find(event)
            })
        })
    }
}

fn actives(state: &Redundancy) -> Vec<&str> {
    let nodes = state.nodes.iter();
    let nodes = nodes.filter(|node| node.roles.values().any(|role| *role == Activity::Active));
    nodes.map(|node| node.name.as_str()).collect()
}

#[track_caller]
fn wait_for_line(process: &mut Process, words: &str) {
    wait_until(&format!("a line with {words:?}"), || {
        std::iter::from_fn(|| process.next_line()).any(|line| line.contains(words))
    });
}

/// `script` gives the command a terminal.
fn watch_on_a_terminal(node: &Node, machine: &Machine) -> Process {
    let command = format!(
        "stty rows 40 cols 120; exec '{}' status --watch --dir '{}'",
        binary().display(),
        node.dir.display()
    );
    machine.start("terminal", "script".as_ref(), &["-qefc", &command, "/dev/null"])
}

#[test]
fn watchers_follow_a_deployment_and_a_takeover_in_both_modes() {
    let mut line = Line::running("standard");
    for (mode, interval) in [("eventual", INTERVAL * 2), ("strong", INTERVAL * 3)] {
        line.cluster.any().plantmesh(&["consistency", mode]).success();
        let (file, cluster) = (line.plant_file(interval), &mut line.cluster);
        let (active, before) = (cluster.active(), primary(cluster));
        let viewer = cluster.running().find(|it| it.name != active && it.name != before).unwrap();
        let mut json = Watcher(viewer.start_plantmesh(&["status", "--watch", "--json"]));
        let mut text = viewer.start_plantmesh(&["status", "--watch"]);
        let mut screen = watch_on_a_terminal(viewer, &line.machine);
        let viewer = viewer.name.clone();
        json.wait_for("the present state", |event| {
            matches!(event, Event::Status(status) if status.consistency == mode).then_some(())
        });
        wait_for_line(&mut text, &format!("consistency: {mode}"));

        let id = cluster.deploy(&file).id;
        let sealed = json.wait_for("the outcome", |event| match event {
            Event::Deployment(it) if it.id == id && it.outcome != Outcome::Applying => Some(it),
            _ => None,
        });
        assert_eq!(sealed.outcome, Outcome::Sealed);
        assert_eq!(Vec::from_iter(sealed.nodes.into_values()), [Progress::Applied; 3]);
        wait_for_line(&mut text, &format!("deployment {id} on {active}: applied"));
        wait_for_line(&mut text, &format!("deployment {id}: sealed"));
        wait_for_line(&mut screen, "sealed (a applied, b applied, c applied)");

        cluster[&active].kill();
        json.wait_for("the takeover", |event| {
            let Event::Redundancy(state) = event else { return None };
            let lost = state.nodes.iter().find(|node| node.name == active).unwrap();
            let has_primary = state.nodes.iter().any(|node| node.primary);
            (lost.service_level == 0 && has_primary && actives(&state).len() == 1).then_some(())
        });
        wait_for_line(&mut text, &format!("node {active}: dead"));
        wait_for_line(&mut screen, "s ago");
        let status = cluster[&viewer].status();
        assert_eq!(row(&status, &active).state, NodeState::Dead);
        assert!(row(&status, &active).last_heard_ms >= Some(1000));
        assert_eq!(row(&status, &viewer).last_heard_ms, Some(0));

        // Alone, it is cut off from the quorum.
        if mode == "strong" {
            let other = cluster.running().find(|node| node.name != viewer).unwrap().name.clone();
            cluster[other].kill();
            json.wait_for("the quorum's loss", |event| {
                let Event::Status(status) = event else { return None };
                (!status.quorum.available && row(&status, &viewer).service_level == 100)
                    .then_some(())
            });
            wait_for_line(&mut text, &format!("service level of {viewer}: 100"));
        }
        cluster[&viewer].kill();
        json.0.finish().assert_refused(&["has gone away"]);
        text.finish().assert_refused(&["has gone away"]);
        let screen = screen.finish();
        assert_eq!(screen.status.code(), Some(1));
        assert!(screen.stdout.matches("\x1b[1;1H").count() > 1, "no redraw: {}", screen.stdout);
        if mode == "eventual" {
            [&viewer, &active].into_iter().for_each(|name| cluster[name].start());
            cluster.wait_until_whole();
        }
    }
}

#[test]
fn a_frozen_primary_is_replaced_even_while_the_plc_is_down_for_everyone() {
    let (machine, nobody) = (Machine::loopback(), Port::reserve());
    let mut cluster = Cluster::of_three(&machine, "standard");
    let plant = format!(
        r#"[[source]]
        name = "press"
        endpoint = "opc.tcp://127.0.0.1:{}"
        security = "none"
        tags = [{{ name = "Count", node = "ns=2;s=Count" }}]"#,
        nobody.number
    );
    cluster.deploy(&machine.scratch.write("plant.toml", plant));
    let frozen = primary(&cluster);
    cluster[&frozen].freeze();
    // As a rule this is before gossip misses it, so its last heartbeat still counts, and says 250.
    let status = cluster[primary(&cluster)].status();
    assert!(row(&status, &frozen).service_level < 250);
    cluster[&frozen].thaw();
    cluster[&frozen].wait_for_status("one primary, and no level lowered", |status| {
        let mut levels = Vec::from_iter(status.nodes.iter().map(|node| node.service_level));
        levels.sort();
        levels == [240, 240, 250] && status.nodes[0].sources[0].state == SourceState::Down
    });
}

#[test]
fn the_event_stream_starts_with_the_present_state_and_limits_its_listeners() {
    let cluster = Cluster::form(vec![Node::new("a", &Machine::loopback())], "standard");
    let mut api = Api::of(&cluster["a"]);
    let open = |api: &Api| api.open("GET", "/api/events", "");
    let idle = Vec::from_iter((1..64).map(|_| open(&api)));
    assert!(idle.iter().all(|reply| reply.status() == 200));

    let reply = open(&api);
    assert_eq!(reply.headers()["content-type"], "text/event-stream");
    let mut lines = BufReader::new(reply.into_body().into_reader()).lines().map(Result::unwrap);
    for name in ["status", "redundancy"] {
        let [event, data, end] = std::array::from_fn(|_| lines.next().unwrap());
        let data: Event = serde_json::from_str(data.strip_prefix("data: ").unwrap()).unwrap();
        assert_eq!((event, data.name(), end.as_str()), (format!("event: {name}"), name, ""));
    }
    assert!(lines.any(|line| line.starts_with(':')), "no keep-alive");

    assert_eq!(api.ask("GET", "/api/events", "").status, 429);
    cluster["a"].plantmesh(&["status", "--watch"]).assert_refused(&["limit of 64 listeners"]);
    drop(idle);
    wait_until("a free place", || open(&api).status() == 200);
    api.token = "wrong".into();
    assert_eq!(open(&api).status(), 401);
}
