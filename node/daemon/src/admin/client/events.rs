//! Listening to a node's event stream.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use humantime::format_duration;
use plantmesh_core::events::Event;

use super::Client;
use crate::admin::{EVENTS, EVENTS_KEEP_ALIVE};

const SILENCE_MAX: Duration = EVENTS_KEEP_ALIVE.saturating_mul(10);

pub struct Events {
    origin: String,
    lines: mpsc::Receiver<Result<String>>,
}

impl Client {
    pub fn events(&self) -> Events {
        let (client, (sender, lines)) = (self.clone(), mpsc::sync_channel(0));
        // A read cannot time out, so it has a thread of its own.
        std::thread::spawn(move || match client.endless(EVENTS) {
            Ok(mut lines) => lines.try_for_each(|line| sender.send(Ok(line))),
            Err(error) => sender.send(Err(error)),
        });
        Events { origin: self.origin.clone(), lines }
    }
}

impl Events {
    /// `None` is a keep-alive.
    pub fn next(&self) -> Result<Option<Event>> {
        let origin = &self.origin;
        loop {
            let line = match self.lines.recv_timeout(SILENCE_MAX) {
                Ok(line) => line?,
                Err(RecvTimeoutError::Disconnected) => bail!(
                    "the node at {origin} has gone away: it stopped, or the token was revoked; \
                     watch another node, or this one when it is back"
                ),
                Err(RecvTimeoutError::Timeout) => bail!(
                    "the node at {origin} has gone away: it has said nothing for {}; check that \
                     its process is not suspended, or watch another node",
                    format_duration(SILENCE_MAX)
                ),
            };
            match line.split_once(':') {
                Some(("", _)) => return Ok(None),
                Some(("data", json)) => {
                    return serde_json::from_str(json).with_context(|| {
                        format!("cannot understand an event from {origin} (is it another version?)")
                    });
                }
                _ => {}
            }
        }
    }
}
