//! Makes a run in a process of its own, since only the first run of a process replays exactly.

use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use plantmesh_core::diagnostic::printable;
use plantmesh_sim::scenario::{self, Scenario};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::options::Subject;
use super::summary::Summary;

/// Still this very program after a build has replaced its file.
const THIS_PROGRAM: &str = "/proc/self/exe";
const LAST_WORDS_CHARS_MAX: usize = 500;

pub enum Outcome {
    Ended(Summary),
    /// With its last words.
    Crashed(String),
    TimedOut(Duration),
}

pub struct Runner<'a> {
    pub subject: &'a Subject,
    pub timeout: Option<Duration>,
    /// How many runs may be under way at once.
    pub jobs: usize,
}

impl Runner<'_> {
    /// Dropping the future ends the process.
    pub async fn run(&self, scenario: &Scenario) -> Result<Outcome> {
        let mut arguments = ["run", "/dev/stdin", "--json"].map(OsString::from).to_vec();
        arguments.extend(self.subject.arguments());
        let mut command = Command::new(THIS_PROGRAM);
        command.arg0("plantmesh-sim").args(arguments).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context("cannot start a run; try fewer --jobs")?;
        let finished = async {
            if let Some(mut input) = child.stdin.take() {
                // A run that does not read it has crashed, which shows below.
                let _ = input.write_all(scenario::write(scenario).as_bytes()).await;
            }
            child.wait_with_output().await
        };
        let patience = self.timeout.unwrap_or_else(|| self.patience(scenario));
        let Ok(output) = tokio::time::timeout(patience, finished).await else {
            return Ok(Outcome::TimedOut(patience));
        };
        let output = output.context("cannot read the result of a run")?;
        Ok(match serde_json::from_slice(&output.stdout) {
            Ok(summary) if matches!(output.status.code(), Some(0 | 1)) => Outcome::Ended(summary),
            _ => {
                let said = String::from_utf8_lossy(&output.stderr);
                let said = printable(&said.split_whitespace().collect::<Vec<_>>().join(" "));
                Outcome::Crashed(format!("{}; {said:.LAST_WORDS_CHARS_MAX$}", output.status))
            }
        })
    }

    /// Far more than a run needs on a busy machine. Gossip grows with the square of the mesh.
    fn patience(&self, scenario: &Scenario) -> Duration {
        let nodes = scenario.nodes.len() as u64;
        let for_build = if cfg!(debug_assertions) { 20 } else { 1 };
        let for_plant = if self.subject.plant.is_some() { 10 } else { 1 };
        Duration::from_secs(120 + nodes * nodes / 4) * for_build * for_plant
    }
}
