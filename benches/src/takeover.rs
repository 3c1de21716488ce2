//! What an outside UDP subscriber sees when the active node of three is killed or stopped.

use std::thread::sleep;
use std::time::Duration;

use plantmesh_tests::stream::Takeover;
use plantmesh_tests::{Cluster, INTERVAL, Line};

use crate::report::{self, Spread, ms};

/// Lets a restarted node finish catching up, so that each round starts from a quiet mesh.
const SETTLE: Duration = Duration::from_millis(500);
/// Longer than the period of any heartbeat that the fault could otherwise keep step with.
const PHASE_MAX: Duration = Duration::from_millis(100);
/// Each restart has about an even chance of bringing the two roles together.
const RESTARTS_MAX: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "standard", value_parser = ["standard", "fast"])]
    timing: String,

    /// How many kills, and how many handovers
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

pub fn run(args: &Args) {
    let mut line = Line::running(&args.timing);
    let mut measure = |what: &str, round: fn(&mut Line) -> Takeover| -> Vec<Takeover> {
        let rounds = (1..=args.rounds).map(|number| {
            let takeover = round(&mut line);
            let Takeover { silence, skipped, .. } = takeover;
            eprintln!("{what} {number}/{}: {silence:.1?} silent, {skipped} skipped", args.rounds);
            takeover
        });
        rounds.collect()
    };
    let kills = measure("kill -9", kill_round);
    let handovers = measure("SIGTERM", handover_round);
    line.check_contents();

    let silence = Spread::of(kills.iter().map(|kill| ms(kill.silence)));
    let skipped = Spread::of(handovers.iter().map(|handover| handover.skipped as f64));
    let late = Spread::of(handovers.iter().map(|h| ms(h.silence.saturating_sub(INTERVAL))));
    let silence_target = match args.timing.as_str() {
        "fast" => ("median 120", silence.median <= 120.0),
        _ => ("median 300, worst under 500", silence.median <= 300.0 && silence.worst < 500.0),
    };
    let late_target = format!("worst {}, one interval", ms(INTERVAL));

    let mut table = report::table(["", "Measure", "Median", "Worst", "Target", "Met"]);
    for (id, measure, spread, (target, is_met)) in [
        ("T1", "Silence after kill -9 of the active leader, ms", silence, silence_target),
        ("T3", "Numbers skipped on SIGTERM", skipped, ("none", skipped.worst == 0.0)),
        ("T3", "Lateness on SIGTERM, ms", late, (&late_target, late.worst <= ms(INTERVAL))),
    ] {
        let [median, worst] = [spread.median, spread.worst].map(|value| format!("{value:.1}"));
        table.add_row([id, measure, &median, &worst, target, report::verdict(is_met)]);
    }
    let Args { timing, rounds } = args;
    println!(
        "Three nodes on loopback, `{timing}` timing, {INTERVAL:?} interval, {rounds} rounds\n"
    );
    println!("{table}");
}

/// Kills a node that is both active and Raft leader.
fn kill_round(line: &mut Line) -> Takeover {
    for _ in 0..RESTARTS_MAX {
        sleep(SETTLE);
        if let Some(victim) = active_leader(&line.cluster) {
            return fault_round(line, &victim, |cluster| cluster[&victim].kill());
        }
        // Always moving the same role could send it back and forth between the same two nodes.
        let name = if rand::random() { line.cluster.active() } else { line.cluster.leader() };
        line.cluster[&name].terminate();
        bring_back(line, &name);
    }
    panic!("no node became both active and leader in {RESTARTS_MAX} restarts");
}

fn handover_round(line: &mut Line) -> Takeover {
    sleep(SETTLE);
    let active = line.cluster.active();
    fault_round(line, &active, |cluster| cluster[&active].terminate())
}

fn fault_round(line: &mut Line, victim: &str, fault: impl FnOnce(&mut Cluster)) -> Takeover {
    let takeover = line.takeover_after(|cluster| {
        sleep(PHASE_MAX.mul_f64(rand::random()));
        fault(cluster);
    });
    bring_back(line, victim);
    takeover
}

fn bring_back(line: &mut Line, name: &str) {
    line.cluster[name].start();
    line.cluster.wait_until_whole();
    line.wait_for_fresh_values();
}

/// The node that every node names as both active and leader, if there is one.
fn active_leader(cluster: &Cluster) -> Option<String> {
    let candidate = Some(cluster.active());
    let mut views = cluster.running().map(|node| node.status());
    let agreed = views.all(|view| {
        view.quorum.available
            && view.quorum.leader == candidate
            && view.streams[0].active == candidate
    });
    candidate.filter(|_| agreed)
}
