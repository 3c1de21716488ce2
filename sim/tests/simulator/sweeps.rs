//! `sweep`, and that a seed replays.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::thread;

use plantmesh_sim::record::{FaultKind, Promise};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Desk, count};

const SEEDS: u64 = 200;
/// These draw no large mesh, of which one takes as long as all the others together.
const FIRST_SEED: u64 = 301;

static SWEEP: LazyLock<Value> = LazyLock::new(|| {
    let sweep = format!("sweep --seeds {SEEDS} --first-seed {FIRST_SEED} --no-shrink --json");
    let reply = Desk::new().sim(&Vec::from_iter(sweep.split(' ')));
    serde_json::from_str(&reply.out).expect(&reply.err)
});

#[test]
fn a_short_sweep_fires_every_fault_and_finds_nothing() {
    let sweep = &*SWEEP;
    assert_eq!((count(&sweep["runs"]), &sweep["failures"]), (SEEDS, &json!([])));
    assert!(sweep["simulated_s"].as_f64() >= Some(SEEDS as f64 * 60.0));
    assert!(count(&sweep["takeovers"]) > SEEDS);
    assert_eq!(sweep["runs_by_nodes"].as_object().unwrap().values().map(count).sum::<u64>(), SEEDS);
    for &kind in FaultKind::ALL {
        assert!(count(&sweep["fired"][json!(kind).as_str().unwrap()]) > 0, "{kind:?}");
    }
    for &promise in Promise::ALL {
        assert!(count(&sweep["checks"][json!(promise).as_str().unwrap()]) > 0, "{promise:?}");
    }
}

#[test]
fn each_seed_replays_the_trace_that_it_had_in_the_sweep_and_no_two_are_alike() {
    let cores = thread::available_parallelism().unwrap().get();
    let trace_of = |seed: u64| {
        let run = Desk::new().sim(&["run", "--seed", &seed.to_string(), "--json"]).json(0);
        run["trace_hash"].as_str().unwrap().to_owned()
    };
    let traces: BTreeSet<String> = thread::scope(|scope| {
        let share =
            |first| Vec::from_iter((first..FIRST_SEED + SEEDS).step_by(cores).map(trace_of));
        let workers: Vec<_> =
            (FIRST_SEED..).take(cores).map(|k| scope.spawn(move || share(k))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert_eq!(traces.len() as u64, SEEDS);
    let mut combined = [0; 32];
    for trace in traces {
        combined.iter_mut().zip(Sha256::digest(trace)).for_each(|(sum, byte)| *sum ^= byte);
    }
    assert_eq!(SWEEP["trace_hash"], hex::encode(combined));
}

#[test]
fn a_run_that_takes_too_long_is_a_failure_with_its_command() {
    let options =
        "sweep --seeds 50 --first-seed 7 --nodes 100 --timeout 50ms --stop-after 2 --json";
    let sweep = Desk::new().sim(&Vec::from_iter(options.split(' ').chain(["--jobs", "1"]))).json(1);
    assert_eq!(count(&sweep["runs"]), 2);
    let failure = &sweep["failures"][1];
    assert!(failure["error"].as_str().unwrap().contains("took over 50ms"), "{failure}");
    assert!(failure["replay"].as_str().unwrap().ends_with(" run --seed 8 --nodes 100"));
}

#[test]
fn a_run_that_crashes_is_a_failure() {
    // The kernel ends a process that has used up its second of CPU time.
    let limits = "ulimit -c 0; ulimit -t 1";
    let command = format!("{limits}; '{}' sweep --seeds 1 --nodes 100 --json", crate::PROGRAM);
    let failure = &Desk::new().shell(&command).json(1)["failures"][0];
    assert!(failure["error"].as_str().unwrap().contains("crashed: signal"), "{failure}");
}
