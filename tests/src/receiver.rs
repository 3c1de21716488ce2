//! The application of tests/peers/receiver.py, which a subscriber posts to.

use std::net::SocketAddr;

use serde::Deserialize;
use serde_json::Value;

use crate::{Machine, Port, Process, Signal, wait_for};

#[derive(Clone, Debug, Deserialize)]
pub struct Post {
    pub sender: SocketAddr,
    pub path: String,
    pub lease: Option<String>,
    pub token: Option<u64>,
    /// Of the answer.
    pub status: u16,
    pub body: Value,
}

impl Post {
    /// Its DataSetMessages.
    pub fn messages(&self) -> &[Value] {
        self.body["Messages"].as_array().expect("a POST without Messages")
    }
}

pub struct Receiver {
    /// Any path may follow.
    pub url: String,
    posts: Vec<Post>,
    process: Process,
    _port: Port,
}

impl Receiver {
    pub fn start(machine: &Machine) -> Self {
        let port = Port::reserve();
        let arguments = [&*machine.ip.to_string(), &port.number.to_string()];
        let mut process = machine.start_peer("receiver.py", &arguments);
        wait_for("the receiver to listen", || {
            process.assert_running();
            process.next_line()
        });
        let url = format!("http://{}:{}", machine.ip, port.number);
        Self { url, posts: Vec::new(), process, _port: port }
    }

    /// All that it has answered so far, in order.
    pub fn posts(&mut self) -> &[Post] {
        self.process.assert_running();
        while let Some(line) = self.process.next_line() {
            self.posts.push(serde_json::from_str(&line).unwrap());
        }
        &self.posts
    }

    /// From now on it answers 503 to the machine that the latest request came from.
    pub fn refuse_latest_sender(&mut self) {
        self.process.signal(Signal::USR1);
    }
}
