//! Deployments and the draft on both sides of a partition, in both modes.

use serde_json::Value;

use crate::life::{assert_checked, play_events};
use crate::{Desk, count};

fn split(mode: &str, change: &str) -> Vec<String> {
    vec![
        format!("at = '1s', switch = 'a', mode = '{mode}'"),
        "at = '5s', isolate = 'c', for = '20s'".into(),
        format!("at = '15s', deploy = 'a', change = '{change}'"),
        "at = '15s', deploy = 'c', change = 'interval'".into(),
    ]
}

/// The authors of the deployments that were acknowledged after the set-up.
fn authors(run: &Value) -> Vec<&str> {
    let deployments = run["deployments"].as_array().unwrap().iter().skip(1);
    let mut authors = Vec::from_iter(deployments.map(|it| it["author"].as_str().unwrap()));
    authors.sort();
    authors
}

#[test]
fn in_eventual_mode_both_sides_deploy_and_agree_afterwards() {
    for change in ["sampling", "refused", "draft"] {
        let run = play_events("duration = '40s'", split("eventual", change));
        assert_eq!(authors(&run), ["a", "c"], "{run}");
        assert_checked(&run, &["P6", "draft", "audit", "tokens", "primary"]);
        assert_eq!(count(&run["checks"]["strong-mode"]), 0);
    }
}

#[test]
fn in_strong_mode_only_the_majority_deploys() {
    for change in ["sampling", "refused", "draft"] {
        let run = play_events("duration = '40s'", split("strong", change));
        assert_eq!(authors(&run), ["a"], "{run}");
        assert_checked(&run, &["P6", "strong-mode", "draft", "audit", "tokens", "primary"]);
    }
}

/// b and c both reach a, which leads the quorum, and neither hears the other's deployment at once.
#[test]
fn in_strong_mode_a_later_deployment_outranks_one_that_its_node_has_not_seen() {
    let desk = Desk::new();
    let events = "{ at = '1s', switch = 'b', mode = 'strong' },
        { at = '5s', bridge = 'a', for = '10s' },
        { at = '8s', deploy = 'b' },
        { at = '8050ms', deploy = 'c', change = 'interval' },";
    desk.write("scenario.toml", format!("duration = '30s'\nevent = [\n{events}\n]"));
    for seed in 1..=5 {
        let run =
            desk.sim(&["run", "scenario.toml", "--seed", &seed.to_string(), "--json"]).json(0);
        let deployments = run["deployments"].as_array().unwrap();
        let counts = deployments.iter().map(|it| it["id"].as_str().unwrap().split('-').next());
        assert_eq!(Vec::from_iter(counts.flatten()), ["1", "2", "3"], "{run}");
    }
}

#[test]
fn service_levels_follow_a_plc_outage_of_one_node_and_of_all() {
    for (nodes, takeovers) in [("active", 1), ("all", 0)] {
        for silent in [false, true] {
            let outage = format!("at = '1s', plc-outage = '{nodes}', silent = {silent}");
            let run = play_events("duration = '30s'", [outage]);
            assert_checked(&run, &["level", "certificate"]);
            assert_eq!(count(&run["takeovers"]), takeovers, "{run}");
        }
    }
}
