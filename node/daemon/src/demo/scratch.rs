//! A temporary directory and child processes that end with the demo, even if it is killed.
//!
//! A killed process cleans nothing up, but its pipes close. So a child, the keeper, makes the
//! directory and deletes it when the demo and all its other children have let go of one pipe.

use std::io::{self, BufRead, BufReader, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::commands::run::wait_for_stdin_to_close;
use crate::terminal;

pub struct Scratch {
    path: PathBuf,
    // Fields drop in this order, and the keeper ends only after the pipe has closed.
    in_use: PipeWriter,
    _keeper: Keeper,
}

struct Keeper(Child);

impl Scratch {
    pub fn create() -> Result<Self> {
        let (watched, in_use) = io::pipe()?;
        let mut keeper = this_program()?
            .args(["demo", "--keep-scratch"])
            .stdin(watched)
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start a child process")?;
        let mut path = String::new();
        BufReader::new(keeper.stdout.take().expect("it is piped")).read_line(&mut path)?;
        let scratch = Self { path: path.trim_end().into(), in_use, _keeper: Keeper(keeper) };
        ensure!(!path.is_empty(), "the demo cannot run without a temporary directory");
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `plantmesh`, as a child that may use the directory. Its standard input closes when the demo
    /// ends, and its standard output is discarded.
    pub fn command(&self) -> Result<Command> {
        let mut command = this_program()?;
        command.stdin(Stdio::piped()).stdout(self.in_use.try_clone()?);
        Ok(command)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // It reports its own failure, on the standard error that it shares with the demo.
        let _ = self.0.wait();
    }
}

/// The keeper's part.
pub fn keep() -> Result<()> {
    let dir = tempfile::Builder::new()
        .prefix("plantmesh-demo-")
        .tempdir()
        .context("cannot make a temporary directory (TMPDIR chooses where)")?;
    terminal::print(dir.path().display())?;
    wait_for_stdin_to_close();
    Ok(dir.close()?)
}

fn this_program() -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    // A process group of its own keeps Ctrl-C away, so that the demo decides the order of the end.
    command.process_group(0);
    Ok(command)
}
