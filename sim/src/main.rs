fn main() {
    let seed: u64 = std::env::args().nth(1).unwrap().parse().unwrap();
    let nodes = std::env::args().nth(2).map(|n| n.parse().unwrap());
    let scenario = plantmesh_sim::draw(seed, nodes);
    if let Ok(filter) = std::env::var("RUST_LOG") {
        eprintln!("{:?}", plantmesh_sim::scenario::Scenario { events: vec![], ..scenario.clone() });
        plantmesh_sim::log_to_stderr(&filter);
    }
    let r = plantmesh_sim::run(&scenario, None, seed).unwrap();
    println!(
        "{seed} n={} {:.8} {:?} tk={} {:?}",
        r.nodes.len(),
        r.trace_hash,
        r.wall,
        r.takeovers(),
        r.violations
    );
}
