//! A child process whose output goes to files, so that it never waits for the test to read.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde::de::DeserializeOwned;

use crate::{Scratch, wait_for};

const LOG_LINES_SHOWN: usize = 40;

/// Dropping it kills it. It also ends with the thread that started it.
pub struct Process {
    label: String,
    child: Child,
    stdout_path: PathBuf,
    stderr_path: PathBuf,
    stdout: BufReader<File>,
    unfinished_line: Vec<u8>,
    _scratch: Scratch,
}

impl Process {
    pub(crate) fn start(label: &str, command: &mut Command, scratch: &Scratch) -> Self {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let label = format!("{label}-{}", STARTED.fetch_add(1, Ordering::Relaxed));
        let [stdout_path, stderr_path] =
            ["out", "log"].map(|end| scratch.path().join(format!("{label}.{end}")));
        command.stdout(File::create(&stdout_path).unwrap());
        command.stderr(File::create(&stderr_path).unwrap());
        Self {
            label,
            child: command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")),
            stdout: BufReader::new(File::open(&stdout_path).unwrap()),
            stdout_path,
            stderr_path,
            unfinished_line: Vec::new(),
            _scratch: scratch.clone(),
        }
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // This also makes sure that the pid is still this child's.
        self.assert_running();
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Whether a SIGSTOP has taken effect, on every thread.
    pub fn is_stopped(&self) -> bool {
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), stopped).unwrap().is_some()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.child.try_wait().unwrap() {
            panic!("{} has ended by itself ({status})", self.label);
        }
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("{} to end", self.label), || self.child.try_wait().unwrap())
    }

    /// Waits for its end, and takes its output off the disk.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        let status = self.wait();
        let stdout = fs::read_to_string(&self.stdout_path).unwrap();
        let output = Output { status, stdout, stderr: self.log() };
        for path in [&self.stdout_path, &self.stderr_path] {
            fs::remove_file(path).unwrap();
        }
        output
    }

    /// The next whole line of its standard output, if it has written one.
    pub fn next_line(&mut self) -> Option<String> {
        self.stdout.read_until(b'\n', &mut self.unfinished_line).unwrap();
        self.unfinished_line.pop_if(|last| *last == b'\n')?;
        Some(String::from_utf8(std::mem::take(&mut self.unfinished_line)).unwrap())
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr_path).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let shown = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("---- end of the log of {} ----\n{}", self.label, shown.join("\n"));
        }
    }
}

/// What a finished command left behind.
#[derive(Debug)]
#[must_use]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Its standard output, after exit status 0.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert!(self.status.success(), "{}:\n{}{}", self.status, self.stdout, self.stderr);
        &self.stdout
    }

    /// Asserts exit status 1, and an error that has all these words, in any letter case.
    #[track_caller]
    pub fn assert_refused(&self, words: &[&str]) {
        assert_eq!(self.status.code(), Some(1), "{}{}", self.stdout, self.stderr);
        for word in words {
            let said = self.stderr.to_lowercase().contains(&word.to_lowercase());
            assert!(said, "{word:?} is not in:\n{}", self.stderr);
        }
    }

    /// Its standard output as one JSON value, whatever the exit status.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("{error} in:\n{}{}", self.stdout, self.stderr),
        }
    }
}
