//! What has been seen of each writer, and the lines that tell of it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use console::style;
use plantmesh_pubsub::uadp::{DataSetMessage, MessageKind};
use plantmesh_pubsub::{DataValue, PublisherId, StreamId, Value, Verdict};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::listener::Arrival;
use super::text;

/// Further writers are printed, but left out of the summary.
const WRITERS_MAX: usize = 1024;

pub struct Summary {
    started: Instant,
    now: Instant,
    keep_alive: Duration,
    messages: u64,
    undecodable: u64,
    writers: BTreeMap<StreamId, Writer>,
}

struct Writer {
    counts: Counts,
    sender: SocketAddr,
    accepted_at: Instant,
    longest_silence: Duration,
    silence_reported: bool,
    sequence_number: Option<u16>,
    values: BTreeMap<u16, DataValue>,
}

#[derive(Default, Serialize)]
struct Counts {
    accepted: u64,
    gaps: u64,
    /// The numbers in those gaps. A takeover skips numbers that were never sent.
    skipped: u64,
    duplicates: u64,
    old: u64,
    invalid: u64,
    /// How often the numbering was forgotten after a silence.
    resets: u64,
}

impl Summary {
    pub fn new(started: Instant, keep_alive: Duration) -> Self {
        let writers = BTreeMap::new();
        Self { started, now: started, keep_alive, messages: 0, undecodable: 0, writers }
    }

    /// How many datagrams were decoded.
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// Lets time pass, and returns a line for each writer that has just fallen silent.
    pub fn advance(&mut self, now: Instant) -> Vec<String> {
        self.now = now;
        let mut lines = Vec::new();
        for (id, writer) in &mut self.writers {
            let silence = now - writer.accepted_at;
            writer.longest_silence = writer.longest_silence.max(silence);
            // A keep-alive is due just as its time ends, so it gets some grace.
            if silence > self.keep_alive.mul_f64(1.5) && !writer.silence_reported {
                writer.silence_reported = true;
                lines.push(notice(id, format!("silent for {}", text::span(silence))));
            }
        }
        lines
    }

    /// Counts a datagram, and returns the lines that show it.
    pub fn record(&mut self, arrival: Arrival) -> Vec<String> {
        let Arrival { at, sender, message, verdicts } = arrival;
        let message = match message {
            Ok(message) => message,
            Err(error) => {
                self.undecodable += 1;
                return vec![format!("cannot decode a datagram from {sender}: {error}")];
            }
        };
        self.messages += 1;
        let mut lines = Vec::new();
        for (data_set, verdict) in message.data_sets.into_iter().zip(verdicts) {
            let id = StreamId::of(&message.header, &data_set);
            let content = text::data_set(&data_set);
            if self.writers.len() < WRITERS_MAX || self.writers.contains_key(&id) {
                let writer = self.writers.entry(id.clone()).or_insert(Writer::new(sender, at));
                let news = writer.record(data_set, verdict, sender, at);
                lines.extend(news.map(|news| notice(&id, news)));
            }
            lines.push(match verdict {
                Verdict::Duplicate => notice(&id, format!("duplicate from {sender}: {content}")),
                Verdict::Old => notice(&id, format!("old, from {sender}: {content}")),
                Verdict::Invalid => notice(&id, format!("invalid, from {sender}: {content}")),
                _ => format!("{}  {content}", text::stream(&id)),
            });
        }
        lines
    }

    pub fn to_json(&self) -> Json {
        json!({
            "duration_s": (self.now - self.started).as_secs_f64(),
            "messages": self.messages,
            "undecodable": self.undecodable,
            "writers": self.writers.iter().map(|(id, writer)| writer.to_json(id)).collect::<Json>(),
        })
    }
}

impl Writer {
    fn new(sender: SocketAddr, at: Instant) -> Self {
        Self {
            counts: Counts::default(),
            sender,
            accepted_at: at,
            longest_silence: Duration::ZERO,
            silence_reported: false,
            sequence_number: None,
            values: BTreeMap::new(),
        }
    }

    /// Returns what is remarkable about an accepted message.
    fn record(
        &mut self,
        message: DataSetMessage,
        verdict: Verdict,
        sender: SocketAddr,
        at: Instant,
    ) -> Option<String> {
        let is_first = self.counts.accepted == 0;
        self.counts.add(verdict);
        if !verdict.is_accepted() {
            return None;
        }
        let since = || format!("after {}, from {sender}", text::span(at - self.accepted_at));
        let news = match verdict {
            _ if is_first => Some(format!("first message, from {sender}")),
            Verdict::Gap(skipped) => Some(format!("gap of {skipped} {}", since())),
            Verdict::First => Some(format!("numbering starts afresh {}", since())),
            _ if sender != self.sender => Some(format!("new sender {}", since())),
            _ if self.silence_reported => Some(format!("resumed {}", since())),
            _ => None,
        };
        (self.sender, self.accepted_at, self.silence_reported) = (sender, at, false);
        self.sequence_number = message.header.sequence_number;
        if matches!(message.header.kind, MessageKind::KeyFrame | MessageKind::Event) {
            self.values.clear();
        }
        self.values.extend(message.fields.into_iter().map(|field| (field.index, field.data)));
        news
    }

    fn to_json(&self, id: &StreamId) -> Json {
        let mut writer = json!(self.counts);
        writer["publisher_id"] = json!(id.publisher_id.as_ref().map(publisher_json));
        writer["writer_id"] = json!(id.writer_id);
        writer["sender"] = json!(self.sender);
        writer["sequence_number"] = json!(self.sequence_number);
        writer["longest_silence_ms"] = json!(self.longest_silence.as_secs_f64() * 1e3);
        writer["values"] =
            self.values.iter().map(|(&index, data)| field_json(index, data)).collect();
        writer
    }
}

impl Counts {
    fn add(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::First => self.resets += u64::from(self.accepted > 0),
            Verdict::Gap(skipped) => {
                self.gaps += 1;
                self.skipped += u64::from(skipped);
            }
            Verdict::Duplicate => self.duplicates += 1,
            Verdict::Old => self.old += 1,
            Verdict::Invalid => self.invalid += 1,
            Verdict::Next | Verdict::Unchecked => {}
        }
        self.accepted += u64::from(verdict.is_accepted());
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = (self.now - self.started).as_secs_f64();
        write!(
            f,
            "In {seconds:.1} s: messages {}, undecodable {}",
            self.messages, self.undecodable
        )?;
        if self.messages + self.undecodable == 0 {
            f.write_str("\nNothing arrived. Check the publisher's url, and this PC's firewall.")?;
        }
        for (id, writer) in &self.writers {
            let Counts { accepted, gaps, skipped, duplicates, old, invalid, resets } =
                writer.counts;
            write!(
                f,
                "\n{}: accepted {accepted}, gaps {gaps} (numbers skipped {skipped}), duplicates \
                 {duplicates}, old {old}, invalid {invalid}, resets {resets}, longest silence {}",
                text::stream(id),
                text::span(writer.longest_silence),
            )?;
        }
        Ok(())
    }
}

fn notice(id: &StreamId, news: String) -> String {
    // The line may go to either output, so both must be terminals.
    let line = style(format!("{}  {news}", text::stream(id))).yellow();
    line.force_styling(console::colors_enabled() && console::colors_enabled_stderr()).to_string()
}

fn publisher_json(id: &PublisherId) -> Json {
    let value = match id {
        PublisherId::Byte(id) => Value::Byte(*id),
        PublisherId::UInt16(id) => Value::UInt16(*id),
        PublisherId::UInt32(id) => Value::UInt32(*id),
        PublisherId::UInt64(id) => Value::UInt64(*id),
        PublisherId::String(id) => Value::String(Some(id.as_str().into())),
    };
    value.to_typed_json()
}

/// A Variant field carries a Bad or Uncertain status in place of its value.
fn field_json(index: u16, data: &DataValue) -> Json {
    let (value, status) = match &data.value {
        Value::StatusCode(status) if status.is_bad() => (&Value::Null, *status),
        Value::DataValue(inner) => (&inner.value, inner.status),
        value => (value, data.status),
    };
    let mut field = value.to_typed_json();
    field["index"] = json!(index);
    field["status"] = json!(text::status(status));
    field
}

#[cfg(test)]
mod tests {
    use plantmesh_core::ports::{Destination, Output};
    use plantmesh_pubsub::{StatusCode, uadp};

    use super::*;
    use crate::adapters::udp::UdpOutput;
    use crate::subscribe::Listener;

    #[test]
    fn a_faulty_stream_is_shown_and_counted() {
        let hour = Duration::from_hours(1);
        let mut listener = Listener::bind("opc.udp://127.0.0.1:0").unwrap().with_keep_alive(hour);
        let url = format!("opc.udp://{}", listener.address().unwrap());
        assert!(
            Listener::bind(&url).is_err_and(|error| format!("{error:#}").contains("has the port"))
        );
        let output = UdpOutput::open(&Destination { url, ..Destination::default() }).unwrap();
        let mut summary = Summary::new(Instant::now(), hour);
        let mut show = |datagram: &[u8]| {
            output.send(datagram).unwrap();
            summary.record(listener.next(Duration::from_secs(60)).unwrap().unwrap()).join("\n")
        };

        assert!(show(b"hello").contains("cannot decode"));
        for (number, expected) in [
            (1, "first message"),
            (2, "#2  2  BadNoCommunication"),
            (2, "duplicate"),
            (10, "gap of 7 after"),
            (3, "old"),
            (30_000, "invalid"),
        ] {
            let fields =
                [Value::UInt64(number), Value::StatusCode(StatusCode::BAD_NO_COMMUNICATION)];
            let fields =
                (0..).zip(fields).map(|(index, it)| uadp::Field { index, data: it.into() });
            let mut data_set = uadp::DataSetMessage {
                writer_id: Some(7),
                fields: fields.collect(),
                ..Default::default()
            };
            data_set.header.sequence_number = Some(number as u16);
            let mut message =
                uadp::NetworkMessage { data_sets: vec![data_set], ..Default::default() };
            message.header.publisher_id = Some(PublisherId::String("a\x1b[2J".into()));
            let lines = show(&message.encode().unwrap());
            assert!(lines.contains(expected) && !lines.contains("\x1b[2J"), "{lines}");
        }
        let later = Instant::now() + 2 * hour;
        assert!(summary.advance(later)[0].contains("silent for"));
        assert!(summary.advance(later).is_empty());

        let json = summary.to_json();
        assert_eq!([&json["messages"], &json["undecodable"]], [6, 1]);
        let writer = &json["writers"][0];
        let counts = ["accepted", "gaps", "skipped", "duplicates", "old", "invalid", "resets"];
        assert_eq!(counts.map(|name| &writer[name]), [3, 1, 7, 1, 1, 1, 0]);
        let values = json!([
            {"index": 0, "type": "UInt64", "value": "10", "status": "Good"},
            {"index": 1, "type": "Null", "value": null, "status": "BadNoCommunication"},
        ]);
        assert_eq!(writer["values"], values);
    }
}
