//! Where a process runs.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::scratch::{self, repository};
use crate::{Output, Process, Scratch};

/// This PC's loopback, or a network namespace that stands for a PC of its own.
#[derive(Clone)]
pub struct Machine {
    pub ip: IpAddr,
    /// Stands before every command, as `ip netns exec NAME` does. It must end in an `exec`, so
    /// that signals reach the command itself.
    pub prefix: Vec<String>,
    pub scratch: Scratch,
}

impl Machine {
    /// With a new scratch directory, which its clones share.
    pub fn loopback() -> Self {
        Self { ip: Ipv4Addr::LOCALHOST.into(), prefix: Vec::new(), scratch: Scratch::create() }
    }

    /// The same machine, where every process finds the wall clock at the start of this year.
    pub fn in_year(&self, year: u16) -> Self {
        self.with_clock(&format!("@{year}-01-01 00:00:01"))
    }

    /// The same machine, with a wall clock as libfaketime takes it, such as `-10m` or `+3y`.
    pub fn with_clock(&self, clock: &str) -> Self {
        let faketime = [
            "env",
            // The loader replaces $LIB.
            "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
            "TZ=UTC",
            &format!("FAKETIME={clock}"),
        ];
        Self { prefix: [&self.prefix[..], &faketime.map(String::from)].concat(), ..self.clone() }
    }

    /// Runs `plantmesh` to its end.
    #[track_caller]
    pub fn plantmesh(&self, arguments: &[&str]) -> Output {
        self.start_plantmesh(arguments[0], arguments).finish()
    }

    /// `label` names its log.
    pub fn start_plantmesh(&self, label: &str, arguments: &[&str]) -> Process {
        self.start(label, &scratch::binary(), arguments)
    }

    /// Starts any program. `label` names its log.
    pub fn start(&self, label: &str, program: &Path, arguments: &[&str]) -> Process {
        Process::start(label, self.command(program).args(arguments), &self.scratch)
    }

    /// Starts a script of tests/peers.
    pub fn start_peer(&self, script: &str, arguments: &[&str]) -> Process {
        Process::start(script, self.peer_command(script).args(arguments), &self.scratch)
    }

    pub(crate) fn peer_command(&self, script: &str) -> Command {
        let python = repository().join("target/venv/bin/python");
        assert!(python.exists(), "the outside peers are missing; run tests/peers/install");
        let mut command = self.command(&python);
        command.arg(repository().join("tests/peers").join(script));
        command
    }

    pub(crate) fn command(&self, program: &Path) -> Command {
        // The kernel ends the child with the thread that started it, however that thread ends.
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).args(&self.prefix).arg(program);
        // A command that is given no --dir must never find the user's own node.
        command.env_remove("PLANTMESH_DIR").env("HOME", self.scratch.path());
        command.env_remove("PLANTMESH_URL").env("TMPDIR", self.scratch.path());
        command.env("NO_COLOR", "1").stdin(Stdio::null());
        command
    }
}
