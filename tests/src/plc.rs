//! The stand-in PLC of tests/peers/plc.py.

use serde::Deserialize;
use serde_json::json;

use crate::{Field, Machine, Port, Process, wait_until};

/// What its clients have asked of it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Subscriptions {
    /// Of those that are open. No id is used twice.
    pub ids: Vec<u32>,
    /// How many requests have created, changed or deleted monitored items.
    pub item_requests: usize,
}

pub struct Plc {
    pub endpoint: String,
    /// Random, so that only a client that has read this PLC can know the count.
    first_count: i64,
    count: i64,
    subscriptions: Subscriptions,
    process: Option<Process>,
    machine: Machine,
    _port: Port,
}

impl Plc {
    pub fn start(machine: &Machine) -> Self {
        let port = Port::reserve();
        let first_count = rand::random_range(1 << 40..1 << 50);
        let mut plc = Self {
            endpoint: format!("opc.tcp://{}:{}", machine.ip, port.number),
            first_count,
            count: first_count - 1,
            subscriptions: Subscriptions::default(),
            process: None,
            machine: machine.clone(),
            _port: port,
        };
        plc.switch_on();
        plc
    }

    /// The tags after `Count`, whose values never change.
    pub fn constants() -> [(&'static str, Field); 5] {
        let field = |data_type: &str, value| Field { data_type: data_type.to_owned(), value };
        [
            ("Force", field("Double", json!(1234.5678))),
            ("Running", field("Boolean", json!(true))),
            ("Offset", field("Int16", json!(-321))),
            ("Recipe", field("String", json!("Tür 7"))),
            ("Profile", field("Float", json!([0.5, -1.25, 8.0]))),
        ]
    }

    /// It counts on from where it was.
    pub fn switch_on(&mut self) {
        let before = self.count();
        let arguments = [self.endpoint.as_str(), &(before + 1).to_string()];
        self.process = Some(self.machine.start_peer("plc.py", &arguments));
        wait_until("the PLC to listen", || self.count() > before);
    }

    /// Kills it, with no goodbye to its clients.
    pub fn switch_off(&mut self) {
        let process = self.process().expect("the PLC is off");
        process.signal(crate::Signal::KILL);
        process.wait();
        self.read_counts();
        self.process = None;
    }

    /// For signals.
    pub fn process(&mut self) -> Option<&mut Process> {
        self.process.as_mut()
    }

    /// The highest count that a client can have seen.
    pub fn count(&mut self) -> i64 {
        if let Some(process) = self.process() {
            process.assert_running();
        }
        self.read_counts();
        self.count
    }

    /// As they are after this call began.
    pub fn subscriptions(&mut self) -> Subscriptions {
        let before = self.count();
        wait_until("the PLC to count", || self.count() > before + 1);
        self.subscriptions.clone()
    }

    pub fn has_counted(&mut self, count: i64) -> bool {
        (self.first_count..=self.count()).contains(&count)
    }

    fn read_counts(&mut self) {
        while let Some(line) = self.process().and_then(Process::next_line) {
            (self.count, self.subscriptions) = serde_json::from_str(&line).unwrap();
        }
    }
}
