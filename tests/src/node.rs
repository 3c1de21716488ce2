//! One node: its data directory, its addresses and its `plantmesh run`.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use plantmesh_core::report::Status;
use serde_json::Value;

use crate::{Machine, Output, Port, Process, Signal, wait_for};

pub struct Node {
    pub name: String,
    pub dir: PathBuf,
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub opcua: SocketAddr,
    is_insecure: bool,
    state: State,
    /// Every `run` so far, for its log. Only the last can be alive.
    runs: Vec<Process>,
    pub machine: Machine,
    _ports: [Port; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Down,
    Running,
    Frozen,
}

impl Node {
    /// A node that has yet to `init` or `join`.
    pub fn new(name: &str, machine: &Machine) -> Self {
        // One number serves both, since the mesh is UDP and the admin API is TCP.
        let (port, opcua_port) = (Port::reserve(), Port::reserve());
        Self {
            name: name.to_owned(),
            dir: machine.scratch.path().join(name),
            listen: (machine.ip, port.number).into(),
            admin: (Ipv4Addr::LOCALHOST, port.number).into(),
            opcua: (machine.ip, opcua_port.number).into(),
            is_insecure: false,
            state: State::Down,
            runs: Vec::new(),
            machine: machine.clone(),
            _ports: [port, opcua_port],
        }
    }

    /// It will enrol with `--opcua-insecure`.
    pub fn insecure(self) -> Self {
        Self { is_insecure: true, ..self }
    }

    /// The URL of its OPC UA server.
    pub fn endpoint(&self) -> String {
        format!("opc.tcp://{}", self.opcua)
    }

    /// Runs a command with this node's `--dir`.
    #[track_caller]
    pub fn plantmesh(&self, arguments: &[&str]) -> Output {
        self.machine.plantmesh(&[arguments, &["--dir", self.dir.to_str().unwrap()]].concat())
    }

    /// The same, without waiting for its end.
    pub fn start_plantmesh(&self, arguments: &[&str]) -> Process {
        let arguments = [arguments, &["--dir", self.dir.to_str().unwrap()]].concat();
        self.machine.start_plantmesh(arguments[0], &arguments)
    }

    /// The same, with this on its standard input, which passes through no file.
    #[track_caller]
    pub fn plantmesh_with_input(&self, arguments: &[&str], input: &str) -> Output {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let mut command = self.machine.command(&crate::scratch::binary());
        command.args(arguments).arg("--dir").arg(&self.dir).stdin(reader);
        let process = Process::start(arguments[0], &mut command, &self.machine.scratch);
        writer.write_all(input.as_bytes()).unwrap();
        drop(writer);
        process.finish()
    }

    #[track_caller]
    pub fn init(&self, timing: &str) {
        self.enrol(&["init", "--timing", timing]).success();
    }

    #[track_caller]
    pub fn join(&self, token: &str) -> Output {
        self.enrol(&["join", token])
    }

    /// Runs `init`, `join` or `restore` with this node's name and addresses.
    #[track_caller]
    pub fn enrol(&self, command: &[&str]) -> Output {
        let insecure: &[&str] = if self.is_insecure { &["--opcua-insecure"] } else { &[] };
        self.plantmesh_with_addresses(&[command, &["--name", &self.name], insecure].concat())
    }

    /// Runs a command with the flags that give this node's addresses.
    #[track_caller]
    pub fn plantmesh_with_addresses(&self, command: &[&str]) -> Output {
        let [listen, admin, opcua] = [self.listen, self.admin, self.opcua].map(|at| at.to_string());
        let flags = ["--listen", &listen, "--admin", &admin, "--opcua", &opcua];
        self.plantmesh(&[command, &flags].concat())
    }

    #[track_caller]
    pub fn invite(&self) -> String {
        self.plantmesh(&["invite"]).success().trim_end().to_owned()
    }

    /// Starts `run`, and waits until it answers.
    #[track_caller]
    pub fn start(&mut self) {
        self.launch();
        wait_for(&format!("node {} to answer", self.name), || {
            self.process().assert_running();
            self.plantmesh(&["status"]).status.success().then_some(())
        });
    }

    /// Starts `run`, and returns at once.
    #[track_caller]
    pub fn launch(&mut self) {
        self.change(State::Down, State::Running);
        let arguments = ["run", "--log-format", "json", "--dir", self.dir.to_str().unwrap()];
        self.runs.push(self.machine.start_plantmesh(&format!("node-{}", self.name), &arguments));
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&mut self) {
        self.state = State::Down;
        self.process().signal(Signal::KILL);
        assert_eq!(self.process().wait().signal(), Some(Signal::KILL.as_raw()));
    }

    /// SIGTERM, and a clean exit.
    #[track_caller]
    pub fn terminate(&mut self) {
        self.change(State::Running, State::Down);
        self.process().signal(Signal::TERM);
        assert_eq!(self.process().wait().code(), Some(0));
    }

    /// Waits until `run` ends by itself, with exit status 1 and all these words in its log.
    #[track_caller]
    pub fn wait_for_failure(&mut self, words: &[&str]) {
        self.change(State::Running, State::Down);
        let (status, stderr) = (self.process().wait(), self.process().log());
        Output { status, stdout: String::new(), stderr }.assert_refused(words);
    }

    /// Deletes its data directory.
    pub fn wipe(&self) {
        std::fs::remove_dir_all(&self.dir).unwrap();
    }

    /// SIGSTOP.
    #[track_caller]
    pub fn freeze(&mut self) {
        self.change(State::Running, State::Frozen);
        self.process().signal(Signal::STOP);
    }

    #[track_caller]
    pub fn thaw(&mut self) {
        self.change(State::Frozen, State::Running);
        self.process().signal(Signal::CONT);
    }

    /// Whether it was started, and neither stopped nor frozen since.
    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        let output = self.plantmesh(&["status", "--json"]);
        output.success();
        output.json()
    }

    /// Waits for a status that `accept` likes, and shows the last one if none comes.
    #[track_caller]
    pub fn wait_for_status(&self, what: &str, accept: impl Fn(&Status) -> bool) -> Status {
        let mut last = ShownOnFailure(None);
        wait_for(&format!("{what}, as node {} sees it", self.name), || {
            Some(last.0.insert(self.status()).clone()).filter(&accept)
        })
    }

    /// Waits for a warning in `status` that has all these words.
    #[track_caller]
    pub fn wait_for_warning(&self, words: &[&str]) {
        self.wait_for_status(&format!("a warning with {words:?}"), |status| {
            status.warnings.iter().any(|text| words.iter().all(|word| text.contains(word)))
        });
    }

    /// The log lines of all its runs.
    pub fn log(&self) -> Vec<Value> {
        let text: String = self.runs.iter().map(Process::log).collect();
        // The last line may be half written.
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The revisions that it has activated, in order, by its log.
    pub fn applied_revisions(&self) -> Vec<String> {
        let lines = self.log().into_iter().filter(|line| line["message"] == "applied a revision");
        lines.map(|line| line["revision"].as_str().unwrap().to_owned()).collect()
    }

    /// Waits for a log line that has all these words, in any of its members and any letter case.
    #[track_caller]
    pub fn wait_for_log(&self, words: &[&str]) -> Value {
        wait_for(&format!("a log line of node {} with {words:?}", self.name), || {
            self.log().into_iter().find(|line| {
                let line = line.to_string().to_lowercase();
                words.iter().all(|word| line.contains(&word.to_lowercase()))
            })
        })
    }

    /// Its latest `run`.
    pub fn process(&mut self) -> &mut Process {
        self.runs.last_mut().expect("the node was never started")
    }

    #[track_caller]
    fn change(&mut self, from: State, to: State) {
        assert_eq!(std::mem::replace(&mut self.state, to), from, "node {}", self.name);
    }
}

struct ShownOnFailure(Option<Status>);

impl Drop for ShownOnFailure {
    fn drop(&mut self) {
        if let Some(status) = self.0.as_ref().filter(|_| std::thread::panicking()) {
            eprintln!("---- the last status ----\n{}", serde_json::json!(status));
        }
    }
}
