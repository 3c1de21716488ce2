//! The demo's subscriber. It knows only what arrives on the wire.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use plantmesh_pubsub::Value;
use plantmesh_pubsub::reader::{Dropped, Event};
use tokio::sync::watch;

use crate::subscribe::{Listener, Options};

#[derive(Clone)]
pub struct Message {
    pub at: Instant,
    sender: SocketAddr,
    pub sequence_number: u16,
    pub fields: Vec<Value>,
}

/// The two messages on either side of a change of sender.
#[derive(Clone)]
pub struct Switch {
    pub last: Message,
    pub first: Message,
}

#[derive(Clone, Default)]
pub struct Seen {
    pub messages: u64,
    /// Messages whose number was a repeat, or out of order.
    pub out_of_sequence: u64,
    pub latest: Option<Message>,
    pub latest_switch: Option<Switch>,
}

pub struct Stream {
    pub url: String,
    seen: watch::Receiver<Seen>,
}

impl Stream {
    /// Listens on a thread of its own, so that nothing else in the demo distorts arrival times.
    pub fn listen() -> Result<Self> {
        let listener = Listener::bind("opc.udp://127.0.0.1:0", Options::default())?;
        let url = format!("opc.udp://{}", listener.address()?);
        let (publish, seen) = watch::channel(Seen::default());
        std::thread::spawn(move || receive(listener, &publish));
        Ok(Self { url, seen })
    }

    pub fn seen(&self) -> Seen {
        self.seen.borrow().clone()
    }

    pub async fn wait_for(&self, condition: impl FnMut(&Seen) -> bool) -> Result<Seen> {
        let mut seen = self.seen.clone();
        Ok(seen.wait_for(condition).await.context("the subscriber's socket failed")?.clone())
    }
}

fn receive(mut listener: Listener, publish: &watch::Sender<Seen>) -> io::Result<()> {
    while !publish.is_closed() {
        let Some(arrival) = listener.next(Duration::from_secs(1))? else { continue };
        for event in arrival.events {
            let (data_set, in_sequence) = match event {
                Event::Accepted(accepted) => (accepted.message, true),
                Event::Dropped(Dropped { message: Some(message), .. }) => (*message, false),
                _ => continue,
            };
            let Some(sequence_number) = data_set.header.sequence_number else { continue };
            let fields = data_set.fields.into_iter().map(|field| field.data.value).collect();
            let message =
                Message { at: arrival.at, sender: arrival.sender, sequence_number, fields };
            publish.send_modify(|seen| seen.record(message, in_sequence));
        }
    }
    Ok(())
}

impl Seen {
    fn record(&mut self, message: Message, in_sequence: bool) {
        self.messages += 1;
        if !in_sequence {
            self.out_of_sequence += 1;
            return;
        }
        let before = self.latest.replace(message.clone());
        if let Some(last) = before.filter(|last| last.sender != message.sender) {
            self.latest_switch = Some(Switch { last, first: message });
        }
    }
}
