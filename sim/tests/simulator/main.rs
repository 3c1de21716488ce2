//! Tests the simulator through its command.

mod actions;
mod control;
mod files;
mod life;
#[cfg(feature = "planted-bugs")]
mod planted;
mod pubsub;
mod runs;
mod sweeps;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_plantmesh-sim");
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/scenario.toml");

/// A scratch directory in which the command runs.
struct Desk(TempDir);

#[derive(Debug)]
struct Reply {
    status: Option<i32>,
    out: String,
    err: String,
}

impl Desk {
    fn new() -> Desk {
        Desk(TempDir::new().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    fn sim(&self, arguments: &[&str]) -> Reply {
        self.execute(PROGRAM, arguments)
    }

    /// Runs a command that a sweep has printed.
    fn shell(&self, command: &str) -> Reply {
        self.execute("sh", &["-c", command])
    }

    fn execute(&self, program: &str, arguments: &[&str]) -> Reply {
        let output = Command::new(program).args(arguments).current_dir(self.path()).output();
        let output = output.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Reply { status: output.status.code(), out, err }
    }
}

impl Reply {
    #[track_caller]
    fn expect(self, status: i32) -> Reply {
        assert_eq!(self.status, Some(status), "{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn json(self, status: i32) -> Value {
        serde_json::from_str(&self.expect(status).out).unwrap()
    }
}

/// Runs a scenario that must keep every promise.
#[track_caller]
fn play(scenario: &str) -> Value {
    let desk = Desk::new();
    desk.write("scenario.toml", scenario);
    desk.sim(&["run", "scenario.toml", "--json"]).json(0)
}

#[track_caller]
fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}
