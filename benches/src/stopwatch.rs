//! Times a whole command.

use std::thread::sleep;
use std::time::{Duration, Instant};

use plantmesh_tests::{Output, Process};

/// The harness's own wait looks too seldom to time anything by.
const EXIT_POLL: Duration = Duration::from_micros(500);

/// From its start to its exit, which must be a success.
pub fn timed(start: impl FnOnce() -> Process) -> (Duration, Output) {
    let began = Instant::now();
    let mut command = start();
    while !command.has_ended() {
        sleep(EXIT_POLL);
    }
    let time = began.elapsed();
    let output = command.finish();
    output.success();
    (time, output)
}
