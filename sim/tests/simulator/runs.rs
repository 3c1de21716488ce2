//! `run` and `draw`.

use std::fs;

use crate::{Desk, EXAMPLE, count, play};

#[test]
fn the_example_has_takeovers_and_keeps_every_promise() {
    let run = Desk::new().sim(&["run", EXAMPLE, "--json"]).json(0);
    assert!(count(&run["takeovers"]) >= 2 && count(&run["faults"]) >= 5, "{run}");
    assert_eq!((&run["seed"], &run["simulated_s"]), (&1.into(), &60.0.into()));
    assert!(run["wall_s"].as_f64() > Some(0.0));
    assert_eq!(run["violations"], serde_json::json!([]));
}

#[test]
fn every_scenario_that_once_failed_passes() {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/regressions")).unwrap();
    let paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let reply = Desk::new().sim(&["run", path.to_str().unwrap()]);
        assert_eq!(reply.status, Some(0), "{}:\n{}{}", path.display(), reply.out, reply.err);
    }
}

#[test]
fn one_node_resumes_after_a_power_cut() {
    let run = play("nodes = 1\nevent = [{ at = '5s', power-off = 'a', for = '2s' }]");
    assert_eq!((count(&run["nodes"]), count(&run["fired"]["power-loss"])), (1, 1));
    assert!(count(&run["checks"]["liveness"]) > 0, "{run}");
}

#[test]
fn a_hundred_nodes_have_a_takeover() {
    let run = play("nodes = 100\nduration = '3s'\nevent = [{ at = '500ms', crash = 'active' }]");
    assert_eq!((count(&run["nodes"]), count(&run["takeovers"])), (100, 1));
}

#[test]
fn a_promise_that_never_came_up_is_not_said_to_hold() {
    let desk = Desk::new();
    desk.write("quiet.toml", "duration = '5s'");
    let said = desk.sim(&["run", "quiet.toml"]).expect(0).out;
    let verdict = |promise| said.lines().find(|line| line.trim().starts_with(promise)).unwrap();
    assert!(verdict("P4").contains(" held "), "{said}");
    assert!(verdict("P8").contains("not put to the test"), "{said}");
}

#[test]
fn clocks_beyond_the_assumption_break_a_promise() {
    let desk = Desk::new();
    let scenario = "duration = '5s'\nevent = [
        { at = '0s', drift = 'all', rate = 0.5 },
        { at = '0s', drift = 'active', rate = -0.5 },
        { at = '2s', isolate = 'active' },
    ]";
    desk.write("drift.toml", scenario);
    let said = desk.sim(&["run", "drift.toml"]).expect(1).out;
    assert!(said.contains("P1          BROKEN") && said.contains("P1 at 2."), "{said}");
    assert!(said.contains("more than one primary"), "{said}");
}

#[test]
fn a_printed_scenario_replays_its_seed() {
    let desk = Desk::new();
    desk.write("drawn.toml", desk.sim(&["draw", "--seed", "9", "--nodes", "4"]).expect(0).out);
    let hash = |arguments: &[&str]| {
        desk.sim(&[&["run", "--json"], arguments].concat()).json(0)["trace_hash"].clone()
    };
    assert_eq!(hash(&["drawn.toml"]), hash(&["--seed", "9", "--nodes", "4"]));
    assert_ne!(hash(&["drawn.toml"]), hash(&["drawn.toml", "--seed", "10"]));
}

#[test]
fn logs_show_the_faults_and_leave_the_trace_alone() {
    let desk = Desk::new();
    let logged = desk.sim(&["run", EXAMPLE, "--json", "--log", "info"]);
    assert!(logged.err.contains("cut off from the rest"), "{}", logged.err);
    let quiet = desk.sim(&["run", EXAMPLE, "--json"]).json(0);
    assert_eq!(logged.json(0)["trace_hash"], quiet["trace_hash"]);
}

fn cell(name: &str, id: u16) -> String {
    format!(
        "[[source]]
        name = '{name}'
        cell = '{name}'
        endpoint = 'opc.tcp://{name}:4840'
        security = 'none'
        tags-file = 'tags.csv'
        [[publisher]]
        name = '{name}'
        cell = '{name}'
        url = 'opc.udp://239.0.0.{id}:4840'
        publisher-id = {id}
        [[publisher.group]]
        name = 'all'
        id = 1
        interval = '50ms'
        writer = [{{ name = 'all', id = 1, tags = ['{name}/*'] }}]
        "
    )
}

#[test]
fn a_plant_with_two_cells_has_a_takeover_in_each() {
    let desk = Desk::new();
    desk.write("site/plant.toml", cell("oven", 1) + &cell("mill", 2));
    desk.write("site/tags.csv", "name,node,type\nSpeed,ns=2;s=Speed,Double\n");
    let scenario = "nodes = 4\nduration = '30s'\nevent = [
        { at = '1s', plc-outage = 'all', source = 'mill', for = '3s' },
        { at = '8s', crash = 'a', for = '2s' },
        { at = '13s', crash = 'b', for = '2s' },
        { at = '18s', crash = 'c', for = '2s' },
        { at = '23s', crash = 'd', for = '2s' },
    ]";
    desk.write("scenario.toml", scenario);
    let run = desk.sim(&["run", "scenario.toml", "--plant", "site/plant.toml", "--json"]).json(0);
    assert!(count(&run["takeovers"]) >= 2 && count(&run["checks"]["P8"]) > 0, "{run}");

    let said = desk.sim(&["run", "scenario.toml"]).expect(1).err;
    assert!(said.contains("the plant has no source `mill`"), "{said}");

    let sweep = |more: &[&str]| {
        desk.sim(&[&["sweep", "--seeds", "4", "--nodes", "4", "--json"], more].concat())
    };
    let with_plant = ["--plant", "site/plant.toml"];
    assert_ne!(sweep(&with_plant).json(0)["trace_hash"], sweep(&[]).json(0)["trace_hash"]);

    desk.write("site/tags.csv", "name,node,type\nSpeed,ns=2;s=Speed,Dubble\n");
    let refused = sweep(&with_plant).expect(1);
    assert!(refused.err.contains("site/tags.csv:2:") && refused.out.is_empty(), "{refused:?}");
}

#[test]
fn a_report_is_a_page_about_this_run() {
    let desk = Desk::new();
    let run = desk.sim(&["run", EXAMPLE, "--report", "out.html", "--json"]).json(0);
    let page = desk.read("out.html");
    assert!(page.to_lowercase().starts_with("<!doctype html>"));
    assert!(page.contains(run["trace_hash"].as_str().unwrap()) && page.contains("office"));

    let said = desk.sim(&["run", EXAMPLE, "--report", "missing/out.html"]).expect(1).err;
    assert!(said.contains("cannot write the report missing/out.html"), "{said}");
}

#[test]
fn wrong_usage_exits_with_2() {
    for arguments in [
        &["run", "--nodes", "101"][..],
        &["run", EXAMPLE, "--nodes", "3"],
        &["run", "--log", "mesh=loud"],
        &["sweep"],
        &["sweep", "--seeds", "0"],
        &["sweep", "--seeds", "2", "--first-seed", "18446744073709551615"],
    ] {
        Desk::new().sim(arguments).expect(2);
    }
}
