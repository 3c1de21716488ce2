//! The checks bite: with one safeguard removed, a sweep fails.

use serde_json::Value;

use crate::{Desk, count};

const SEEDS: u64 = 1000;

/// A stream that merely stalls does not show that a safeguard is missing.
fn is_unsafe(run: &Value) -> bool {
    let mut violations = run["violations"].as_array().unwrap().iter();
    violations.any(|it| matches!(it["promise"].as_str(), Some("P1" | "P2" | "P4")))
}

/// Sweeps until a run is unsafe, since which seed finds a bug changes with the code.
fn first_failure(desk: &Desk, bug: &str, more: &[&str]) -> Value {
    let mut first = 1;
    loop {
        let seeds = format!("--first-seed {first} --seeds {}", SEEDS + 1 - first);
        let sweep = format!("sweep {seeds} --nodes 3 --stop-after 1 --json --plant-bug {bug}");
        let arguments = Vec::from_iter(sweep.split(' ').chain(more.iter().copied()));
        let failure = desk.sim(&arguments).json(1)["failures"][0].take();
        if is_unsafe(&failure) {
            return failure;
        }
        first = count(&failure["seed"]) + 1;
    }
}

/// The printed command shows the same violations, and shows none without the bug.
#[track_caller]
fn assert_found(bug: &str) {
    let desk = Desk::new();
    let failure = first_failure(&desk, bug, &["--no-shrink"]);
    let replay = failure["replay"].as_str().unwrap();
    assert_eq!(
        desk.shell(&format!("{replay} --json")).json(1)["violations"],
        failure["violations"]
    );
    desk.shell(replay.strip_suffix(&format!("--plant-bug {bug}")).unwrap()).expect(0);
    assert_eq!(desk.path().read_dir().unwrap().count(), 0);
}

#[test]
fn no_drift_margin_is_found() {
    assert_found("no-drift-margin");
}

#[test]
fn no_lease_check_at_send_is_found() {
    assert_found("no-lease-check-at-send");
}

#[test]
fn unreserved_numbers_are_found() {
    assert_found("unreserved-numbers");
}

#[test]
fn acknowledge_before_sync_is_found() {
    assert_found("acknowledge-before-sync");
}

#[test]
fn lapse_not_final_is_found() {
    assert_found("lapse-not-final");
}

#[test]
fn revokes_any_epoch_is_found() {
    assert_found("revokes-any-epoch");
}

#[track_caller]
fn assert_shown_by(scenario: &str, bug: &str) {
    let desk = Desk::new();
    desk.write("scenario.toml", scenario);
    let run = desk.sim(&["run", "scenario.toml", "--json", "--plant-bug", bug]).json(1);
    assert!(is_unsafe(&run), "{run}");
    desk.sim(&["run", "scenario.toml"]).expect(0);
}

#[test]
fn a_slow_clock_that_is_cut_off_shows_no_drift_margin() {
    let scenario = "duration = '10s'\ntiming = 'relaxed'\ninterval = '10ms'\nevent = [
        { at = '0s', drift = 'all', rate = 0.024 },
        { at = '0s', drift = 'active', rate = -0.024 },
        { at = '3s', isolate = 'active' },
    ]";
    assert_shown_by(scenario, "no-drift-margin");
}

#[test]
fn a_power_cut_after_stalled_disks_shows_unreserved_numbers() {
    let scenario = "duration = '40s'\ninterval = '2ms'\nevent = [
        { at = '1s', slow-disk = 'all', sync = '20s', for = '15s' },
        { at = '15s', power-off = 'all', for = '2s' },
    ]";
    assert_shown_by(scenario, "unreserved-numbers");
}

#[test]
fn a_failure_shrinks_to_a_short_file_that_replays_it() {
    let desk = Desk::new();
    let failure = first_failure(&desk, "no-lease-check-at-send", &["--out", "it's new"]);
    let (shrunk, seed) = (&failure["shrunk"], failure["seed"].to_string());
    let file = shrunk["file"].as_str().unwrap();
    let drawn = desk.sim(&["draw", "--seed", &seed, "--nodes", "3"]).expect(0).out;
    let events = |text: &str| text.matches("[[event]]").count() as u64;
    assert_eq!(events(&desk.read(file)), count(&shrunk["events"]));
    assert!(count(&shrunk["events"]) < events(&drawn).min(5), "{}", desk.read(file));

    let run = desk.shell(&format!("{} --json", shrunk["replay"].as_str().unwrap())).json(1);
    assert!(run["simulated_s"].as_f64() < Some(60.0));
    assert_eq!(run["seed"], failure["seed"]);
    let promise = &failure["violations"][0]["promise"];
    assert!(run["violations"].as_array().unwrap().iter().any(|it| it["promise"] == *promise));
    desk.sim(&["run", file]).expect(0);
}
