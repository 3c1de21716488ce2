//! The library through its public interface. Apart from the example, nodes run on a network and
//! disks in memory, under a clock that jumps ahead whenever every task waits.
#![allow(clippy::disallowed_methods)]

mod disk;
mod disk_faults;
mod elections;
mod history;
mod keys;
mod malformed;
mod network;
mod node;
mod records;
mod repair;
#[path = "../../examples/three_nodes.rs"]
mod three_nodes;

#[test]
fn the_example_runs_to_its_end() {
    three_nodes::main().unwrap();
}
