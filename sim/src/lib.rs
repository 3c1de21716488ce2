//! Runs plantmesh's production code on a simulated network, disk and clock, injects faults, and
//! checks each promise.

pub mod checks;
mod determinism;
mod draw;
pub mod model_check;
mod observer;
mod plant;
pub mod record;
pub mod report;
mod run;
pub mod scenario;
mod world;

pub use determinism::log_to_stderr;
pub use draw::draw;
pub use plant::cells;
pub use run::{SetupError, run};
