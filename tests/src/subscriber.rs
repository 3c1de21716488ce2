//! The outside subscriber of tests/peers/subscriber.py.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::Deserialize;

use crate::{Machine, Port, Process, Signal, wait_for, wait_until};

/// One NetworkMessage as asyncua decoded it. One that lacks any of these members fails the test.
#[derive(Clone, Debug, Deserialize)]
pub struct Message {
    /// The kernel's wall clock, so a slow decoder does not change it.
    pub arrival_ns: u64,
    /// Differs from one node's process to the next.
    pub sender: SocketAddr,
    pub publisher_id: serde_json::Value,
    pub publisher_id_type: String,
    pub group_id: u16,
    pub sequence: u16,
    pub data_sets: Vec<DataSet>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct DataSet {
    pub writer_id: u16,
    pub sequence: u16,
    /// Of its timestamp, which is the sender's wall clock.
    pub year: u16,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Field {
    #[serde(rename = "type")]
    pub data_type: String,
    pub value: serde_json::Value,
}

impl Message {
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.data_sets.iter().flat_map(|data_set| &data_set.fields)
    }

    pub fn time_since(&self, earlier: &Self) -> Duration {
        Duration::from_nanos(self.arrival_ns.saturating_sub(earlier.arrival_ns))
    }
}

impl Field {
    pub fn is_bad(&self) -> bool {
        self.data_type == "StatusCode" && self.value.as_u64().is_some_and(|code| code >> 31 == 1)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Report {
    Listening,
    Mark,
    Message(Message),
    Undecodable(String),
}

pub struct Subscriber {
    pub address: SocketAddr,
    messages: Vec<Message>,
    is_listening: bool,
    mark_count: usize,
    process: Process,
    _port: Port,
}

impl Subscriber {
    pub fn start(machine: &Machine) -> Self {
        Self::start_at(machine, machine.ip)
    }

    /// `ip` is the machine's own, or a multicast group.
    pub(crate) fn start_at(machine: &Machine, ip: IpAddr) -> Self {
        let port = Port::reserve();
        let arguments = [&*ip.to_string(), &port.number.to_string()];
        let mut subscriber = Self {
            address: (ip, port.number).into(),
            messages: Vec::new(),
            is_listening: false,
            mark_count: 0,
            process: machine.start_peer("subscriber.py", &arguments),
            _port: port,
        };
        wait_until("the subscriber to listen", || {
            subscriber.messages();
            subscriber.is_listening
        });
        subscriber
    }

    /// All that it has decoded so far, in the order of arrival.
    pub fn messages(&mut self) -> &[Message] {
        self.process.assert_running();
        while let Some(line) = self.process.next_line() {
            match serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error} in {line}")) {
                Report::Listening => self.is_listening = true,
                Report::Mark => self.mark_count += 1,
                Report::Message(message) => self.messages.push(message),
                Report::Undecodable(why) => panic!("asyncua cannot decode a datagram: {why}"),
            }
        }
        &self.messages
    }

    /// All that has arrived by now, however far the decoder lags.
    pub fn catch_up(&mut self) -> &[Message] {
        let wanted = self.mark_count + 1;
        self.process.signal(Signal::USR1);
        wait_until("the subscriber to catch up", || {
            self.messages();
            self.mark_count == wanted
        });
        &self.messages
    }

    /// The first message that arrives after this call and that `accept` likes.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, accept: impl Fn(&Message) -> bool) -> Message {
        let start = self.catch_up().len();
        wait_for(what, || self.messages()[start..].iter().find(|message| accept(message)).cloned())
    }
}
