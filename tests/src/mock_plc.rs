//! The misbehaving PLC of tests/peers/mock_plc.py, which lists its faults and figures.

use std::io::{PipeWriter, Write};

use serde_json::{Value, json};

use crate::{Machine, Port, Process, wait_for};

pub struct MockPlc {
    pub endpoint: String,
    process: Process,
    orders: PipeWriter,
    _port: Port,
}

impl MockPlc {
    /// Switched off.
    pub fn new(machine: &Machine) -> Self {
        let (port, (reader, orders)) = (Port::reserve(), std::io::pipe().unwrap());
        let mut command = machine.peer_command("mock_plc.py");
        command.args([machine.ip.to_string(), port.number.to_string()]).stdin(reader);
        let process = Process::start("mock_plc.py", &mut command, &machine.scratch);
        let endpoint = format!("opc.tcp://{}:{}", machine.ip, port.number);
        Self { endpoint, process, orders, _port: port }
    }

    #[track_caller]
    pub fn set(&mut self, faults: Value) {
        self.order(json!(["set", faults]));
    }

    /// Returns the wall clock just before its port opened, in nanoseconds.
    #[track_caller]
    pub fn switch_on(&mut self) -> u64 {
        self.order(json!(["on"])).as_u64().unwrap()
    }

    /// Resets its connections, and forgets its sessions.
    #[track_caller]
    pub fn switch_off(&mut self) {
        self.order(json!(["off"]));
    }

    /// Each session's last, without telling its client.
    #[track_caller]
    pub fn drop_subscription(&mut self) {
        self.order(json!(["drop_subscription"]));
    }

    /// One of each subscription.
    #[track_caller]
    pub fn lose_message(&mut self) {
        self.order(json!(["lose_message"]));
    }

    /// What it holds now, a peak, or how often it has served a service or given a status.
    #[track_caller]
    pub fn figure(&mut self, name: &str) -> u64 {
        self.order(json!(["figures"]))[name].as_u64().unwrap_or(0)
    }

    #[track_caller]
    fn order(&mut self, order: Value) -> Value {
        writeln!(self.orders, "{order}").unwrap();
        let answer = wait_for(&format!("the mock PLC's answer to {order}"), || {
            self.process.assert_running();
            self.process.next_line()
        });
        serde_json::from_str(&answer).unwrap()
    }
}
